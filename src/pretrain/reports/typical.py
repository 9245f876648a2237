"""The rows that a model finds most and least typical, with their numbers in the data."""

import numpy as np
import torch
from torch import Tensor

from pretrain.data.kinds.table import TableInputs
from pretrain.data.rows import Rows
from pretrain.reports import previews
from pretrain.reports.content import Report
from pretrain.reports.subject import Subject
from pretrain.reports.tables import ResultTable
from pretrain.studies.reading import Cell
from pretrain.training.outliers import outlier_scores

TITLE = "The most and least typical rows"
MAX_COLUMNS, LISTED_ROWS = 20, 5


def typical_rows(report: Report, subject: Subject) -> None:
    model, inputs, numbers = subject.run.pretrained, subject.inputs, subject.row_numbers
    x, reference = subject.x[: subject.limit // 2], subject.run.reference["codes"]
    scores = Rows(x).map(lambda rows: outlier_scores(model, reference, rows)).tensor()
    drawn = inputs.kind in ("image", "signal")
    count = min(previews.across(inputs) if drawn else LISTED_ROWS, (len(x) + 1) // 2)
    order = scores.argsort()
    ends = {"Most typical": order[:count], "Least typical": order.flip(0)[:count]}
    rebuilds = model.data_family.finds_outliers
    caption = (
        f"By {'reconstruction error' if rebuilds else 'distance from training codes'}, as pretrain "
        f"outliers scores them, among {len(x):,} {subject.split} rows."
    )
    if drawn:
        if numbers is not None:
            listed = ", ".join(map(str, numbers[ends["Least typical"].numpy()]))
            caption += f" Counted from 1, the least typical are rows {listed}."
        canvas = previews.preview([(name, x[rows]) for name, rows in ends.items()], inputs)
        report.add("typical", TITLE, caption, canvas)
        return

    caption += " Rows are counted from 1, and in a file as a spreadsheet would."
    if isinstance(inputs, TableInputs):
        columns = inputs.names[:MAX_COLUMNS]
        caption += " A rare gap in a column of numbers is shown as the median that stood in for it."
        if len(inputs.names) > MAX_COLUMNS:
            caption += f" The first {MAX_COLUMNS} columns."
    else:
        columns = ["Text"]
        caption += " Text is shown as the network reads it."
    lines: list[list[Cell]] = []
    for name, rows in ends.items():
        for row, cells in zip(rows.tolist(), _contents(subject, x[rows]), strict=True):
            number = None if numbers is None else int(numbers[row])
            lines.append([name, number, float(scores[row]), *cells[:MAX_COLUMNS]])
    table = ResultTable(["Rank", "Row", "Score", *columns], lines, caption)
    report.begin(TITLE).tables.append(table)


def _contents(subject: Subject, x: Tensor) -> list[list[Cell]]:
    if isinstance(subject.inputs, TableInputs):
        return table_cells(subject.inputs, x)
    return [[sentence] for sentence in subject.inputs.preview(x)]


def table_cells(inputs: TableInputs, x: Tensor) -> list[list[Cell]]:
    """A table's rows in the user's own units and words."""
    values = inputs.invert(x, bounded=False).numpy()
    numbers = len(inputs.median)
    # Scaling there and back leaves a whole number slightly off, by a tiny part of its spread.
    found = values[:, :numbers]
    whole = np.isclose(found, found.round(), rtol=1e-6, atol=1e-5 * np.array(inputs.scale))
    values[:, :numbers] = np.where(whole, found.round(), found)
    cells = inputs.frame(values).to_numpy(object) if inputs.columns else values
    # A gap sets a number's flag, or leaves all of a category's inputs at 0.
    gaps = sum_by_column(inputs, x).numpy() == 0
    gaps[:, :numbers] = False
    gaps[:, inputs.flagged] = x[:, numbers : numbers + len(inputs.flagged)].numpy() > 0
    cells = np.where(gaps, "", cells.astype(object))
    return [list(map(_cell, row)) for row in cells.tolist()]


def _cell(value: object) -> Cell:
    if not isinstance(value, float):
        return str(value)
    return int(value) if value.is_integer() else value


def sum_by_column(inputs: TableInputs, x: Tensor) -> Tensor:
    """For each row, the sum over the inputs that each of the table's columns became."""
    return x.new_zeros(len(x), len(inputs.names)).index_add_(1, torch.tensor(inputs.owners), x)

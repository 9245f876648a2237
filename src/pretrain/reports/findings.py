"""What a run's model learned, seen by sending a sample of its data through it."""

import re

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from pretrain.data.kinds.table import TableInputs
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.exhibits import ACROSS, Exhibit, Histogram, Pictures
from pretrain.reports import charts, pictures, predictions
from pretrain.reports.canvas import COLOURS, GREY, Canvas, Look, look
from pretrain.reports.content import Report
from pretrain.reports.measures import dead_units, principal_plane
from pretrain.reports.records import target_name
from pretrain.reports.subject import Subject
from pretrain.reports.tables import Cell, Table
from pretrain.training.outliers import outlier_scores

# Some dead units are usual under ReLU; from this share on, the user is told.
DEAD_SHARE = 1 / 3
# On fewer rows, a unit that seldom fires would pass for dead.
DEAD_ROWS = 50
EXHIBIT_ROWS, MAP_ROWS = 256, 800
MAX_COLUMNS, TYPICAL_ROWS = 20, 5
PALE = "#c3c9d1"


def describe_model(report: Report, subject: Subject) -> None:
    images = subject.data.images
    sections = {
        "Predictions": {
            "the predictions": predictions.mistakes,
            "the linear probe": predictions.probe_by_block,
        },
        "What it learned": {
            "the check for dead units": _dead_units,
            **(
                {"the filters": pictures.filters, "the units": pictures.responses} if images else {}
            ),
            "the reconstructions": _reconstructions,
            "the map of the codes": _code_map,
            "the family's own figures": _exhibits,
            "the typical rows": _typical_rows,
        },
    }
    for title, parts in sections.items():
        report.begin(title)
        for what, part in parts.items():
            with report.attempt(what), subject.examined(what):
                part(report, subject)


def _dead_units(report: Report, subject: Subject) -> None:
    if len(subject.x) < DEAD_ROWS:
        return
    moments = {subject.moment: subject.codes}
    if subject.finetuned:
        moments["after fine-tuning"] = subject.final_codes
    worrying = []
    for moment, codes in moments.items():
        shares = {
            f"{int(dead.sum()):,} of {len(dead):,} in block {depth}": dead.float().mean()
            for depth, dead in enumerate(map(dead_units, codes), 1)
        }
        report.sections[-1].facts[f"Dead units {moment}"] = ", ".join(shares)
        if many := [count for count, share in shares.items() if share >= DEAD_SHARE]:
            worrying.append(f"{moment}, {' and '.join(many)}")
    if worrying:
        report.warnings.append(
            f"Dead units: {'; '.join(worrying)}. Each gives one output for all of "
            f"{subject.described}. A lower learning rate or net.activation=leaky_relu may help."
        )


def _reconstructions(report: Report, subject: Subject) -> None:
    family, inputs = subject.run.pretrained.data_family, subject.run.preprocessing
    x = subject.x if isinstance(inputs, TableInputs) else subject.x[:ACROSS]
    corrupted = family.corrupted(x) if subject.data.images else None
    try:
        rebuilt = family.reconstruct(x if corrupted is None else corrupted)
    except UserError:
        return
    if isinstance(inputs, TableInputs):
        _column_errors(report, subject, inputs, rebuilt)
        return
    rows = [("Input", x), *([] if corrupted is None else [("Corrupted", corrupted)])]
    source = "the input" if corrupted is None else "an input corrupted as in training"
    report.add(
        "reconstructions",
        "Reconstructions",
        f"What the decoder makes of {source}, {subject.moment}.",
        pictures.tiles([*rows, ("Rebuilt", rebuilt)], inputs.bounds),
    )


def _column_errors(report: Report, subject: Subject, inputs: TableInputs, rebuilt: Tensor) -> None:
    squares = torch.stack(
        [(subject.x - guess).square().mean(0) for guess in (rebuilt, subject.x.mean(0))]
    )
    errors, variances = torch.stack(
        [part.sum(1) for part in _by_column(inputs, squares)], 1
    ).numpy()
    varying = np.flatnonzero(variances > 1e-8)
    if not len(varying):
        return
    shares = 100 * errors[varying] / variances[varying]
    worst, names = np.argsort(-shares)[:MAX_COLUMNS], inputs.names
    which = f" The worst {len(worst)} of {len(varying):,} columns." * (len(worst) < len(varying))
    report.add(
        "columns",
        "Reconstruction error by column",
        f"On {subject.described}, {subject.moment}. At 100%, the decoder does no better than "
        f"the column's mean.{which}",
        charts.bars(
            [names[k] for k in varying[worst]],
            shares[worst].tolist(),
            "Squared error (% of variance)",
        ),
    )


def _code_map(report: Report, subject: Subject) -> None:
    plane, shares = principal_plane(subject.codes[-1][:MAP_ROWS].flatten(1))
    points, targets = plane.numpy(), subject.sample.targets[:MAP_ROWS].numpy()
    x, y = (f"Component {k} ({share:.0%} of variance)" for k, share in enumerate(shares, 1))
    caption = f"The top block's codes {subject.moment}, on their first two principal components."
    if subject.data.classes is None and not np.isnan(targets).all():
        canvas = Canvas(x, y, height=2.8, right=0.9)
        colours = colormaps["viridis"].with_extremes(bad=PALE)
        dots = canvas.axes.scatter(
            points[:, 0], points[:, 1], 9, targets, cmap=colours, linewidths=0, plotnonfinite=True
        )
        canvas.colour_bar(dots, target_name(subject.config.data.target) or "Target")
    else:
        groups = _class_groups(targets, subject.data.classes or [])
        legend = {name: key for name, key, _ in groups} if len(groups) > 1 else {}
        canvas = Canvas(x, y, height=2.8, legend=legend)
        for _, key, members in reversed(groups):
            canvas.axes.plot(
                *points[members].T, markersize=3.2, markeredgewidth=0, alpha=0.85, **key.style
            )
    canvas.axes.grid(False)
    report.add("codes", "Map of the codes", caption, canvas)


def _class_groups(targets: np.ndarray, classes: list[str]) -> list[tuple[str, Look, np.ndarray]]:
    """The commonest classes, each with its look and its rows; then all other rows together."""
    counts = np.bincount(targets[~np.isnan(targets)].astype(int))
    shown = sorted(k for k in np.argsort(-counts, kind="stable")[: len(COLOURS)] if counts[k])
    groups = [
        (classes[k], look(n)._replace(linestyle=""), targets == k) for n, k in enumerate(shown)
    ]
    if (rest := ~np.isin(targets, shown)).any():
        name = "no label" if np.isnan(targets[rest]).all() else "other classes"
        groups.append((name, Look(PALE if groups else GREY, "o", ""), rest))
    return groups


def _exhibits(report: Report, subject: Subject) -> None:
    """Those of the last objective on the data itself that has any."""
    x = subject.x[: min(EXHIBIT_ROWS, subject.limit // 2)]
    for place, family in reversed(subject.run.pretrained.families.items()):
        if family.span.start == 0 and (exhibits := family.exhibits(x)):
            for index, exhibit in enumerate(exhibits, 1):
                words = re.findall("[a-z0-9]+", exhibit.title.lower())[:6]
                name = "-".join(["family", str(index), *words])
                caption = f"{exhibit.caption} From the stage {place}."
                report.add(name, exhibit.title, caption, _drawn(exhibit, subject))
            return


def _drawn(exhibit: Exhibit, subject: Subject) -> Canvas:
    if isinstance(exhibit, Pictures):
        return pictures.tiles(exhibit.rows, subject.run.preprocessing.bounds)
    values = exhibit.values.flatten().float().numpy()
    if isinstance(exhibit, Histogram):
        canvas = Canvas(exhibit.quantity, "Count")
        canvas.axes.stairs(*np.histogram(values, 50), fill=True, color=COLOURS[0])
        canvas.log_scale("y")
        return canvas
    curve = np.arange(1, len(values) + 1), values
    return charts.lines(
        {"": curve},
        {"": Look(COLOURS[0], "o" * (len(values) <= 8))},
        exhibit.rank,
        exhibit.quantity,
    )


def _typical_rows(report: Report, subject: Subject) -> None:
    model, inputs = subject.run.pretrained, subject.run.preprocessing
    x, reference = subject.x[: subject.limit // 2], subject.run.reference["codes"]
    scores = Rows(x).map(lambda rows: outlier_scores(model, reference, rows)).tensor()
    order = scores.argsort()
    count = min(ACROSS if subject.data.images else TYPICAL_ROWS, (len(order) + 1) // 2)
    ends = {"Most typical": order[:count], "Least typical": order.flip(0)[:count]}
    rebuilds = model.data_family.finds_outliers
    caption = (
        f"By {'reconstruction error' if rebuilds else 'distance from training codes'}, as pretrain "
        f"outliers scores them, among {len(x):,} {subject.split} rows."
    )
    if not isinstance(inputs, TableInputs):
        canvas = pictures.tiles([(name, x[rows]) for name, rows in ends.items()], inputs.bounds)
        report.add("typical", "The most and least typical rows", caption, canvas)
        return
    lines: list[list[Cell]] = [
        [name, score, *cells[:MAX_COLUMNS]]
        for name, rows in ends.items()
        for score, cells in zip(scores[rows].tolist(), _cells(inputs, x[rows]), strict=True)
    ]
    caption += " Blank numbers are shown as the median that stood in for them."
    caption += f" The first {MAX_COLUMNS} columns." * (len(inputs.names) > MAX_COLUMNS)
    report.begin("The most and least typical rows").tables.append(
        Table(["Row", "Score", *inputs.names[:MAX_COLUMNS]], lines, caption)
    )


def _cells(inputs: TableInputs, x: Tensor) -> list[list[Cell]]:
    """A table's rows in the user's own units and words."""
    values = inputs.invert(x, bounded=False).numpy()
    cells = inputs.frame(values).to_numpy(object) if inputs.columns else values
    for column, group in enumerate(_by_column(inputs, x)):
        if column >= len(inputs.median):
            cells[~group.any(1).numpy(), column] = ""
    return [list(map(_cell, row)) for row in cells.tolist()]


def _cell(value: object) -> Cell:
    if not isinstance(value, float):
        return str(value)
    # Scaling there and back leaves a whole number slightly off.
    return round(value) if np.isclose(value, round(value), atol=1e-5) else value


def _by_column(inputs: TableInputs, x: Tensor) -> tuple[Tensor, ...]:
    return x.split([1] * len(inputs.median) + list(inputs.category_sizes), dim=-1)

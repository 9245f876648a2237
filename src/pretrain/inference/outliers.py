"""Scoring new rows as outliers, and naming the columns that are to blame."""

import numpy as np
import torch
from torch import Tensor

from pretrain.data.kinds.table import TableInputs
from pretrain.data.readers.sources import Source
from pretrain.data.rows import Rows
from pretrain.families.base import Family
from pretrain.inference.chunks import collect, evaluating
from pretrain.inference.saved_run import SavedRun
from pretrain.inference.tables import as_table
from pretrain.training.outliers import outlier_scores, percentiles

BLAMED_COLUMNS = 3


def score_outliers(run: SavedRun, source: Source, rows: Rows) -> dict[str, np.ndarray]:
    """The columns of `Model.outliers`, for the prepared `rows` of `source`."""
    model, reference, table = run.pretrained, run.reference, as_table(run.preprocessing)
    blamed = None
    if table and model.data_family.finds_outliers:
        with evaluating(rows.device):
            scores, blamed = _score_and_blame(model.data_family, rows, table)
    else:
        scores = collect(rows.map(lambda x: outlier_scores(model, reference["codes"], x)))

    # The network has no input for a value that training never saw. Each one adds the highest
    # training score, which puts its row above all training rows.
    for name, unfamiliar in run.preprocessing.unfamiliar(source).items():
        scores[unfamiliar] += reference["scores"].max().item()
        if blamed is not None:
            for row in np.flatnonzero(unfamiliar):
                blamed[row] = list(dict.fromkeys([name, *blamed[row]]))[:BLAMED_COLUMNS]

    ranks = percentiles(torch.from_numpy(scores), reference["scores"]).numpy()
    columns = {"score": scores, "percentile": ranks}
    if blamed is not None:
        columns["columns"] = np.array(["; ".join(names) for names in blamed], object)
    return columns


def _score_and_blame(
    family: Family, rows: Rows, inputs: TableInputs
) -> tuple[np.ndarray, list[list[str]]]:
    """Each row's score, and the columns with the largest shares in it."""
    names, owners = np.array(inputs.names, object), torch.tensor(inputs.owners, device=rows.device)
    scores: list[Tensor] = []
    worst: list[Tensor] = []
    for x in rows.chunks():
        errors = family.surprise(x)
        by_column = errors.new_zeros(len(x), len(names)).index_add(1, owners, errors)
        scores.append(errors.sum(1).cpu())
        worst.append(by_column.topk(min(BLAMED_COLUMNS, len(names))).indices.cpu())
    return torch.cat(scores).numpy(), names[torch.cat(worst).numpy()].tolist()

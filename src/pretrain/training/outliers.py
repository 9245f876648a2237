"""How unusual a row is: by its reconstruction error, or by its distance from training codes."""

import torch
from torch import Tensor

from pretrain.data.rows import Rows
from pretrain.training.model import StackedModel

REFERENCE_ROWS = 2000
REFERENCE_CODES = 500
NEIGHBOURS = 5


def outlier_scores(model: StackedModel, codes: Tensor, x: Tensor) -> Tensor:
    if model.data_family.finds_outliers:
        return model.data_family.surprise(x).flatten(1).sum(1)
    distances = torch.cdist(model.stack(x).flatten(1), codes.to(x))
    # The nearest is skipped, since for a training row it may be the row itself.
    nearest = distances.topk(min(NEIGHBOURS + 1, len(codes)), largest=False).values
    return nearest[:, 1:].mean(1)


def build_reference(model: StackedModel, train: Rows) -> dict[str, Tensor]:
    """The training codes that scores are measured from, if any, and sorted training scores."""
    codes = torch.empty(0)
    if not model.data_family.finds_outliers:
        codes = train.spaced(REFERENCE_CODES).map(model.stack).tensor().flatten(1).bfloat16()
    scores = train.spaced(REFERENCE_ROWS).map(lambda x: outlier_scores(model, codes, x)).tensor()
    return {"codes": codes, "scores": scores.sort().values}


def percentiles(scores: Tensor, reference: Tensor) -> Tensor:
    return (
        100 * torch.searchsorted(reference.to(scores), scores, right=True).double() / len(reference)
    )

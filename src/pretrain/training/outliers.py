"""How unusual a row is: by its reconstruction error, or by its distance from training codes."""

import torch
from torch import Tensor

from pretrain.data.kinds import Inputs
from pretrain.data.rows import Rows
from pretrain.training.model import StackedModel

# Percentiles are among this many training rows: as many as the multiply-adds allow, within limits.
MOST_SCORES, FEWEST_SCORES, SCORE_WORK = 2000, 500, 2**35
# Wide codes are kept for fewer rows, so that the file stays small.
MOST_CODES, FEWEST_CODES, CODE_VALUES = 500, 100, 2**22
NEIGHBOURS = 5
# A column's typical size is judged on about this many values in all, and on no fewer rows.
SIZE_VALUES, SIZE_ROWS = 2**18, 50


def outlier_scores(model: StackedModel, codes: Tensor, x: Tensor) -> Tensor:
    if model.data_family.finds_outliers:
        return model.data_family.surprise(x).flatten(1).sum(1)
    features = model.stack.features(x)
    distances = torch.cdist(features, codes.to(features))
    # The nearest is skipped, since for a training row it may be the row itself.
    nearest = distances.topk(min(NEIGHBOURS + 1, len(codes)), largest=False).values
    return nearest[:, 1:].mean(1)


def build_reference(model: StackedModel, train: Rows, inputs: Inputs) -> dict[str, Tensor]:
    """What new rows are judged against: training codes if needed, sorted scores, and ranges."""
    codes = torch.empty(0)
    if not model.data_family.finds_outliers:
        count = min(MOST_CODES, max(FEWEST_CODES, CODE_VALUES // model.stack.feature_count))
        codes = train.spaced(count).map(model.stack.features).tensor().bfloat16()
    count = min(MOST_SCORES, max(FEWEST_SCORES, SCORE_WORK // max(1, model.stack.multiply_adds)))
    scores = train.spaced(count).map(lambda x: outlier_scores(model, codes, x)).tensor()
    reference = {"codes": codes, "scores": scores.sort().values}
    if inputs.quantities:
        reference["ranges"] = value_ranges(_in_own_units(train, inputs))
    return reference


def _in_own_units(prepared: Rows, inputs: Inputs) -> Rows:
    """The measured columns or channels of prepared rows, as they were before the scaling."""
    count = inputs.quantities
    like = inputs.invert(prepared[torch.arange(1)])
    zero = inputs(torch.zeros_like(like))[:, :count]
    # Rounding would bring a zero back as a tiny number.
    return prepared.map(lambda x: inputs.invert(x)[:, :count].masked_fill(x[:, :count] == zero, 0))


def percentiles(scores: Tensor, reference: Tensor) -> Tensor:
    below = torch.searchsorted(reference.to(scores), scores, right=True)
    return 100 * below.double() / len(reference)


def value_ranges(values: Rows) -> Tensor:
    """The least value, the greatest and the typical size of each column or channel, as 3 rows.

    The typical size is the median magnitude of the values other than zero, which says nothing
    about units. It is NaN where there are none.
    """
    sample = by_channel(values.spaced(max(SIZE_ROWS, SIZE_VALUES // values.size)).tensor()).abs()
    size = sample.where(sample > 0, torch.nan).nanmedian(1).values
    low, high = torch.full_like(size, torch.inf), torch.full_like(size, -torch.inf)
    for chunk in map(by_channel, values.chunks()):
        low = low.minimum(chunk.nan_to_num(torch.inf, torch.inf, torch.inf).amin(1))
        high = high.maximum(chunk.nan_to_num(-torch.inf, -torch.inf, -torch.inf).amax(1))
    return torch.stack([low, high, size]).double()


def by_channel(values: Tensor) -> Tensor:
    """(columns, rows) for a table; (channels, all their values) for images and signals."""
    floats = values if values.is_floating_point() else values.float()
    return floats.transpose(0, 1).flatten(1)

"""Noticing inputs that are on another scale than the training rows, by one rule for all kinds."""

import torch
from torch import Tensor

from pretrain.data.kinds import Inputs
from pretrain.data.readers.table import some
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.inference.saved_run import SavedRun
from pretrain.seeding import stream
from pretrain.training.outliers import by_channel, value_ranges

# A column or channel is off scale if its typical size has changed by this factor,
SIZE_FACTOR = 8
# or if this share of its values lie outside the training range by more than half its width.
STRAY_SHARE, STRAY_MARGIN = 0.25, 0.5
# A single value is worth a warning when it lies this many widths outside.
FAR_MARGIN = 2
# Fewer rows than this may simply be unusual ones.
MANY_ROWS = 10


def check_scale(run: SavedRun, values: Rows, origin: str) -> list[str]:
    """Raise `UserError` if most inputs of many rows are off scale; else return any warnings."""
    inputs, count = run.preprocessing, run.preprocessing.quantities
    if not count:
        return []
    trained, found = _training_ranges(run)[:, :count], value_ranges(values)[:, :count].cpu()
    stray, far = _shares_outside(values, trained)
    if "ranges" in run.reference:
        ratio = found[2] / trained[2]
        resized = (ratio > SIZE_FACTOR) | (ratio < 1 / SIZE_FACTOR)
    else:
        # An estimated size is rough for sparse or dark data, so every value must be far below it.
        largest = found[:2].abs().amax(0)
        resized = (largest > 0) & (largest < trained[2] / SIZE_FACTOR)
    off_scale = resized | (stray > STRAY_SHARE)

    # A column with nothing but zeros and gaps looks the same on every scale.
    telling = int((found[2].isfinite() | off_scale).sum()) + len(inputs.names) - count
    most = 2 * int(off_scale.sum()) > telling
    many = len(values) >= MANY_ROWS
    if most and many:
        raise UserError(
            f"{origin} is on another scale than the training data: "
            f"{_contrast(inputs, off_scale, trained, found)}; rescale it, or set check_scale=false"
        )
    # One value can be small by chance, but not a whole column, or most of a wide row.
    suspect = far > 0
    if many or (most and len(values) * values.size >= MANY_ROWS):
        suspect |= off_scale
    if not suspect.any():
        return []
    return [
        f"{origin} has values unlike the training data's, so its results may be wrong: "
        f"{_contrast(inputs, suspect, trained, found)}"
    ]


def example_values(inputs: Inputs, count: int) -> Tensor:
    """Random rows in the data's own units, which are about as large as the training rows."""
    generator = stream(0, "examples")
    prepared = torch.randn(count, *inputs.shape, generator=generator, dtype=torch.float32)
    return inputs.invert(prepared.clamp(*inputs.bounds))


def _training_ranges(run: SavedRun) -> Tensor:
    if "ranges" in run.reference:
        return run.reference["ranges"]
    # Version 0.2.0 saved none, so they are estimated from the scaling.
    inputs = run.preprocessing
    ends = [inputs.invert(torch.full((1, *inputs.shape), float(end))) for end in inputs.bounds]
    return value_ranges(Rows(torch.cat([example_values(inputs, 30), *ends])))


def _shares_outside(values: Rows, trained: Tensor) -> tuple[Tensor, Tensor]:
    """For each column or channel, the shares of its values beyond the two margins."""
    low, high = trained[:2, :, None].to(values.device)
    width = high - low
    # A column that never varied, such as a corner pixel, borrows the others' width.
    width = width.where(width > 0, width.where(width > 0, torch.nan).nanmedian())

    stray, far = torch.zeros(2, len(low), dtype=torch.float64)
    for chunk in values.chunks():
        # An infinity is a gap, as NaN is.
        x = by_channel(chunk)[: len(low)].nan_to_num(torch.nan, torch.nan, torch.nan)
        beyond, weight = torch.maximum(low - x, x - high) / width, len(chunk) / len(values)
        stray += weight * (beyond > STRAY_MARGIN).double().mean(1).cpu()
        far += weight * (beyond > FAR_MARGIN).double().mean(1).cpu()
    return stray, far


def _contrast(inputs: Inputs, chosen: Tensor, trained: Tensor, found: Tensor) -> str:
    """The first chosen column's two ranges, and the names of the others."""
    first, *others = chosen.nonzero()[:, 0].tolist()
    names = inputs.names

    def span(ranges: Tensor) -> str:
        return f"from {ranges[0, first]:.6g} to {ranges[1, first]:.6g}"

    text = f"{names[first]} runs {span(found)}, and in training {span(trained)}"
    return f"{text} (also {some([names[k] for k in others], 4)})" if others else text

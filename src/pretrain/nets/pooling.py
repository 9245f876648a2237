"""What-where pooling (Zhao et al. 2015) over windows that do not overlap.

A pooling returns the "what" of each window and a function that puts any map of the same shape
back at the "where". Maps are (batch, channels, steps) or (batch, channels, height, width).
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.nets import fast_cpu

Unpool = Callable[[Tensor], Tensor]
Pooling = Callable[[Tensor, int], tuple[Tensor, Unpool]]


def max_pool(z: Tensor, size: int) -> Tensor:
    if fast_cpu.suits_pairs(z, size):
        return fast_cpu.pool_by_pairs(z)[0]
    if z.dim() == 3:
        # As an image of one row, which keeps the channels-last layout.
        return F.max_pool2d(z.unsqueeze(2), (1, size)).squeeze(2)
    return F.max_pool2d(z, size)


def hard_pool(z: Tensor, size: int) -> tuple[Tensor, Unpool]:
    if fast_cpu.suits_pairs(z, size):
        return fast_cpu.pool_by_pairs(z)
    pool = F.max_pool1d if z.dim() == 3 else F.max_pool2d
    what, where = pool(z, size, return_indices=True)

    def unpool(maps: Tensor) -> Tensor:
        # torch's own loses the channels-last layout on the way back.
        values, places = (part.movedim(1, -1).flatten(1, -2) for part in (maps, where))
        empty = values.new_zeros(len(z), z.shape[2:].numel(), z.shape[1])
        return empty.scatter_(1, places, values).unflatten(1, z.shape[2:]).movedim(-1, 1)

    return what, unpool


def soft_pool(z: Tensor, size: int, beta: float) -> tuple[Tensor, Unpool]:
    """With w = softmax(βz) in each window, what = Σ w·z and where = Σ w·(row, column)."""
    if z.dim() == 4:
        return _soft_pool(z, (size, size), beta)
    what, unpool = _soft_pool(z[:, :, None], (1, size), beta)
    return what[:, :, 0], lambda maps: unpool(maps[:, :, None])[:, :, 0]


def _soft_pool(z: Tensor, window: tuple[int, int], beta: float) -> tuple[Tensor, Unpool]:
    full, (tall, wide) = z.shape[2:], window
    rows, columns = full[0] // tall, full[1] // wide
    z = z[..., : rows * tall, : columns * wide].to(torch.promote_types(z.dtype, torch.float32))
    # The window's axes go first, so that every operation runs along long vectors.
    windows = z.unflatten(3, (columns, wide)).unflatten(2, (rows, tall)).permute(3, 5, 0, 1, 2, 4)
    weights = (beta * windows).flatten(0, 1).softmax(0).unflatten(0, window)

    def bilinear(marginal: Tensor) -> Tensor:
        offsets = torch.arange(len(marginal), device=z.device, dtype=z.dtype).view(-1, 1, 1, 1, 1)
        return (1 - ((marginal * offsets).sum(0) - offsets).abs()).relu()

    def unpool(maps: Tensor) -> Tensor:
        spread = bilinear(weights.sum(1))[:, None] * bilinear(weights.sum(0)) * maps
        return _pad(spread.permute(2, 3, 4, 0, 5, 1).flatten(4).flatten(2, 3), full)

    return (weights * windows).sum((0, 1)), unpool


def upsample(maps: Tensor, full: Sequence[int], size: int) -> Tensor:
    """Copy each value over its whole window, which gives maps of the size `full` again."""
    if maps.shape[2:] != tuple(side // size for side in full):
        # A user's block may shrink its maps in its own way, such as by a stride.
        return F.interpolate(maps, size=tuple(full))
    return _pad(F.interpolate(maps, scale_factor=size), full)


def _pad(maps: Tensor, full: Sequence[int]) -> Tensor:
    """Give back the last rows and columns, which filled no window."""
    padding = []
    for side, found in zip(full[::-1], maps.shape[:1:-1], strict=True):
        padding += [0, side - found]
    return F.pad(maps, padding) if any(padding) else maps

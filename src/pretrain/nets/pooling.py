"""What-where pooling (Zhao et al. 2015) over windows that do not overlap.

A pooling returns the "what" of each window and a function that puts any map of the same shape
back at the "where". Maps are (batch, channels, height, width).
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Unpool = Callable[[Tensor], Tensor]
Pooling = Callable[[Tensor, int], tuple[Tensor, Unpool]]

# Below this, the many small operations of `_pool_by_pairs` cost more than they save.
MIN_PAIRED_VALUES = 2**20


def max_pool(z: Tensor, size: int) -> Tensor:
    return _pool_by_pairs(z)[0] if _suits_pairs(z, size) else F.max_pool2d(z, size)


def hard_pool(z: Tensor, size: int) -> tuple[Tensor, Unpool]:
    if _suits_pairs(z, size):
        return _pool_by_pairs(z)
    what, where = F.max_pool2d(z, size, return_indices=True)

    def unpool(maps: Tensor) -> Tensor:
        # torch's own loses the channels-last layout on the way back.
        values, places = (part.movedim(1, -1).flatten(1, 2) for part in (maps, where))
        empty = values.new_zeros(len(z), z.shape[2] * z.shape[3], z.shape[1])
        return empty.scatter_(1, places, values).unflatten(1, z.shape[2:]).movedim(-1, 1)

    return what, unpool


def _suits_pairs(z: Tensor, size: int) -> bool:
    return size == 2 and z.requires_grad and z.is_cpu and z.numel() >= MIN_PAIRED_VALUES


def _pool_by_pairs(z: Tensor) -> tuple[Tensor, Unpool]:
    """The larger of each two columns, then of each two rows.

    The result is `max_pool2d`'s, ties included. That goes back through its indices one value at a
    time, where this multiplies whole vectors by masks.
    """
    full = (z.shape[2], z.shape[3])
    what, masks = z.movedim(1, -1), {}
    if full[0] % 2 or full[1] % 2:
        what = what[:, : full[0] // 2 * 2, : full[1] // 2 * 2]
    for axis in (2, 1):
        first, second = _halves(what.detach(), axis)
        masks[axis] = torch.ge(first, second, out=first.new_empty(first.shape))
        what = _Pick.apply(what, masks[axis], axis)

    def unpool(maps: Tensor) -> Tensor:
        maps = maps.movedim(1, -1)
        for axis in (1, 2):
            maps = _Place.apply(maps, masks[axis].to(maps.dtype), axis)
        return _pad(maps.movedim(-1, 1), full)

    return what.movedim(-1, 1), unpool


def _halves(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    pairs = x.unflatten(axis, (-1, 2))
    return pairs.select(axis + 1, 0), pairs.select(axis + 1, 1)


class _Pick(torch.autograd.Function):
    """Of each pair along an axis, the first where the mask is 1 and otherwise the second."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, axis: int) -> Tensor:
        ctx.choice = mask, axis
        first, second = _halves(x, axis)
        return second.lerp(first, mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Place.apply(gradient, *ctx.choice), None, None


class _Place(torch.autograd.Function):
    """The adjoint of `_Pick`: each value goes to the chosen place of a pair of zeros."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, axis: int) -> Tensor:
        ctx.choice = mask, axis
        placed = x.new_empty([n * (1 + (k == axis)) for k, n in enumerate(x.shape)])
        first, second = _halves(placed, axis)
        torch.sub(x, torch.mul(x, mask, out=first), out=second)
        return placed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Pick.apply(gradient, *ctx.choice), None, None


def soft_pool(z: Tensor, size: int, beta: float) -> tuple[Tensor, Unpool]:
    """With w = softmax(βz) in each window, what = Σ w·z and where = Σ w·(row, column)."""
    full = (z.shape[2], z.shape[3])
    rows, columns = full[0] // size, full[1] // size
    z = z[..., : rows * size, : columns * size].to(torch.promote_types(z.dtype, torch.float32))
    # The window's axes go first, so that every operation runs along long vectors.
    windows = z.unflatten(3, (columns, size)).unflatten(2, (rows, size)).permute(3, 5, 0, 1, 2, 4)
    weights = (beta * windows).flatten(0, 1).softmax(0).unflatten(0, (size, size))
    offsets = torch.arange(size, device=z.device, dtype=z.dtype).view(-1, 1, 1, 1, 1)

    def bilinear(marginal: Tensor) -> Tensor:
        return (1 - ((marginal * offsets).sum(0) - offsets).abs()).relu()

    def unpool(maps: Tensor) -> Tensor:
        spread = bilinear(weights.sum(1))[:, None] * bilinear(weights.sum(0)) * maps
        return _pad(spread.permute(2, 3, 4, 0, 5, 1).flatten(4).flatten(2, 3), full)

    return (weights * windows).sum((0, 1)), unpool


def upsample(maps: Tensor, size: int, full: tuple[int, ...]) -> Tensor:
    """Copy each value over its whole window."""
    return _pad(F.interpolate(maps, scale_factor=size), full)


def _pad(maps: Tensor, full: tuple[int, ...]) -> Tensor:
    """Give back the last rows and columns, which filled no window."""
    below, right = full[0] - maps.shape[2], full[1] - maps.shape[3]
    return F.pad(maps, (0, right, 0, below)) if below or right else maps

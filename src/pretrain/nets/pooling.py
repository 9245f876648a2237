"""What-where pooling (Zhao et al. 2015) over windows that do not overlap.

A pooling returns the "what" of each window and a function that puts any map of the same shape
back at the "where". Maps are (batch, channels, height, width).
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

Unpool = Callable[[Tensor], Tensor]
Pooling = Callable[[Tensor, int], tuple[Tensor, Unpool]]


def hard_pool(z: Tensor, size: int) -> tuple[Tensor, Unpool]:
    what, where = F.max_pool2d(z, size, return_indices=True)
    full = list(z.shape[2:])
    return what, lambda maps: F.max_unpool2d(maps, where, [size, size], output_size=full)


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

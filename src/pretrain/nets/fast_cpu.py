"""Faster ways for a CPU to compute what torch's own functions do. Tests hold them equal."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Below this, the many small operations of `pool_by_pairs` cost more than they save.
MIN_PAIRED_VALUES = 2**20
MIN_ROWWISE_VALUES = 2**16
VECTOR_CHANNELS = 16


class _Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.relu().sub_(x.abs().sigmoid_().log_())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0].sigmoid()


def softplus(x: Tensor) -> Tensor:
    """log(1 + eˣ). On a CPU, torch's own spends nine times as long on digits that no loss needs."""
    return _Softplus.apply(x) if x.is_cpu else F.softplus(x)


def suits_rowwise(maps: Tensor, weight: Tensor) -> bool:
    few_channels = weight.shape[1] * weight.shape[-1] <= VECTOR_CHANNELS
    return maps.dim() == 4 and few_channels and maps.is_cpu and maps.numel() >= MIN_ROWWISE_VALUES


def rowwise_transposed_convolution(maps: Tensor, weight: Tensor) -> Tensor:
    """`conv_transpose2d`, padded to keep the size.

    A CPU computes 16 output channels in the time of one. So for an image's few channels, each row
    of the kernel gets channels of its own, and those are then shifted and added.
    """
    size = weight.shape[-1]
    kernel_rows = weight.flatten(1, 2)[:, :, None].contiguous(memory_format=torch.channels_last)
    parts = F.conv_transpose2d(maps, kernel_rows, padding=(0, size // 2)).flatten(2)
    # Folding a column of the kernel shifts and adds the rows.
    return F.fold(parts, maps.shape[2:], (size, 1), padding=(size // 2, 0))


def suits_pairs(z: Tensor, size: int) -> bool:
    # The choice is only made in training, so that an exported graph holds torch's own pooling.
    if not (size == 2 and z.dim() == 4 and z.requires_grad and z.is_cpu):
        return False
    return z.numel() >= MIN_PAIRED_VALUES and not torch._C._are_functorch_transforms_active()


def pool_by_pairs(z: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """2×2 max pooling and its unpooling: the larger of each two columns, then of each two rows.

    The result is `max_pool2d`'s, ties included. That function's backward pass goes through its
    indices one value at a time, whereas this one multiplies whole vectors by masks.
    """
    odd_row, odd_column = z.shape[2] % 2, z.shape[3] % 2
    what, masks = z.movedim(1, -1), {}
    if odd_row or odd_column:
        what = what[:, : z.shape[2] - odd_row, : z.shape[3] - odd_column]
    for axis in (2, 1):
        first, second = _halves(what.detach(), axis)
        masks[axis] = torch.ge(first, second, out=first.new_empty(first.shape))
        what = _Pick.apply(what, masks[axis], axis)

    def unpool(maps: Tensor) -> Tensor:
        maps = maps.movedim(1, -1)
        for axis in (1, 2):
            maps = _Place.apply(maps, masks[axis].to(maps.dtype), axis)
        maps = maps.movedim(-1, 1)
        return F.pad(maps, (0, odd_column, 0, odd_row)) if odd_row or odd_column else maps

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
        placed = x.new_empty([2 * n if k == axis else n for k, n in enumerate(x.shape)])
        first, second = _halves(placed, axis)
        torch.sub(x, torch.mul(x, mask, out=first), out=second)
        return placed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Pick.apply(gradient, *ctx.choice), None, None

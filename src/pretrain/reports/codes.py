"""What a report measures on a stack's codes."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.nets.blocks import Conv
from pretrain.nets.stack import Stack

STRONGEST_ROWS = 6


def principal_plane(codes: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's first two principal components, and the share of the variance in each."""
    centred = codes - codes.mean(0)
    _, values, directions = torch.svd_lowrank(centred, min(16, *centred.shape), niter=6)
    shares = values[:2].square() / centred.square().sum().clamp(min=1e-30)
    missing = (0, 2 - len(shares))
    return F.pad(centred @ directions[:, :2], missing), F.pad(shares, missing)


def receptive_field(stack: Stack) -> tuple[int, int, int] | None:
    """The size, stride and padding of what the top units see; None if all or unknown."""
    size, stride, padding = 1, 1, 0
    for block in stack:
        # A subclass may look further than its kernel.
        if type(block) is not Conv or block.spec.dilation > 1:
            return None
        kernel, pool = block.spec.kernel, block.spec.pool
        size += (kernel + pool - 2) * stride
        padding += kernel // 2 * stride
        stride *= pool
    return (size, stride, padding) if size < max(stack.in_shape[1:]) else None


def preferred_inputs(stack: Stack, x: Tensor, code: Tensor) -> Tensor:
    """For each unit in `code`, the mean of what it sees in the images that excite it most."""
    field = receptive_field(stack)
    if field is None:
        return x[_strongest(code)[0]].mean(0)
    size, stride, padding = field
    # The border is left out if anything else remains, since its padding would pass for an edge.
    border = min(math.ceil(padding / stride), (min(code.shape[2:]) - 1) // 2)
    inner = F.pad(code, [-border] * 4)
    rows, where = _strongest(inner)
    down, along = where // inner.shape[3] + border, where % inner.shape[3] + border
    windows = F.pad(x, [padding] * 4).unfold(2, size, stride).unfold(3, size, stride)
    return windows[rows, :, down, along].mean(0)


def _strongest(code: Tensor) -> tuple[Tensor, Tensor]:
    """For each unit, the rows that excite it most and the position in each, as (rank, unit)."""
    strength, position = code.reshape(*code.shape[:2], -1).max(2)
    rows = strength.topk(min(STRONGEST_ROWS, len(code)), dim=0).indices
    return rows, position.gather(0, rows)

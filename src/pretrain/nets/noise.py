"""Random masks, drawn several times faster than `bernoulli_` or `rand` draws them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def chance(
    probability: float,
    shape: Sequence[int],
    device: torch.device,
    generator: torch.Generator | None = None,
) -> Tensor:
    """A boolean tensor, each entry true with the given probability (to within 2⁻¹⁶)."""
    size = math.prod(shape)
    # One 64-bit draw serves four entries.
    words = torch.empty((size + 3) // 4, dtype=torch.int64, device=device)
    words.random_(-(2**63), None, generator=generator)
    threshold = min(round(probability * 2**16), 2**16 - 1) - 2**15
    return words.view(torch.int16)[:size].view(*shape) < threshold


def chance_like(probability: float, x: Tensor) -> Tensor:
    """`chance` in the shape and memory layout of x, since mixing layouts is slow."""
    if x.dim() == 4 and not x.is_contiguous():
        return chance(probability, x.movedim(1, -1).shape, x.device).movedim(-1, 1)
    return chance(probability, x.shape, x.device)


def chance_patches(rate: float, x: Tensor, size: int) -> Tensor:
    """Squares of a grid, chosen through all channels at once."""
    count, _, height, width = x.shape
    cells = chance(rate, (count, 1, math.ceil(height / size), math.ceil(width / size)), x.device)
    return F.interpolate(cells.float(), scale_factor=size)[..., :height, :width].bool()


def dropout(x: Tensor, rate: float, generator: torch.Generator | None = None) -> Tensor:
    if not rate:
        return x
    return x * chance(1 - rate, x.shape, x.device, generator).to(x.dtype).div_(1 - rate)

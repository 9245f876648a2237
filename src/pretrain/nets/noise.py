"""Random masks, drawn several times faster than `bernoulli_` or `rand` draws them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def chance(
    probability: float | Tensor,
    shape: Sequence[int],
    device: torch.device,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Floats that are 1 with the given probability (to within 2⁻¹⁶), and otherwise 0.

    Arithmetic with booleans is several times slower.
    """
    size = math.prod(shape)
    # One 64-bit draw serves four entries.
    words = torch.empty((size + 3) // 4, dtype=torch.int64, device=device)
    words.random_(-(2**63), None, generator=generator)
    draws = words.view(torch.int16)[:size].view(*shape).float()
    return draws.lt_(probability * 2**16 - (2**15 + 0.5))


def chance_like(probability: float | Tensor, x: Tensor) -> Tensor:
    """`chance` in the shape, type and memory layout of x, since mixing layouts is slow."""
    if x.dim() == 4 and not x.is_contiguous() and not isinstance(probability, Tensor):
        return chance(probability, x.movedim(1, -1).shape, x.device).movedim(-1, 1).to(x.dtype)
    return chance(probability, x.shape, x.device).to(x.dtype)


def chance_patches(rate: float, x: Tensor, size: int) -> Tensor:
    """Squares of an image or runs of a signal, on a grid, chosen through all channels at once."""
    sides = x.shape[2:]
    cells = chance(rate, (len(x), 1, *(math.ceil(side / size) for side in sides)), x.device)
    inside = tuple(slice(length) for length in x.shape)
    return F.interpolate(cells, scale_factor=size)[inside].to(x.dtype)


def masked(x: Tensor, chosen: Tensor) -> Tensor:
    """With zeros where `chosen` is 1."""
    return torch.addcmul(x, x, chosen, value=-1)


def dropout(x: Tensor, rate: float, generator: torch.Generator | None = None) -> Tensor:
    if not rate:
        return x
    return x * chance(1 - rate, x.shape, x.device, generator).div_(1 - rate).to(x.dtype)

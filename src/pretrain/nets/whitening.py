"""Principal axes, from which blocks and families whiten their inputs."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

TINY = 1e-12


class Spectrum(NamedTuple):
    mean: Tensor
    # Largest first.
    variances: Tensor
    # One row for each variance.
    axes: Tensor

    def whitener(self, ridge: float | Tensor) -> Tensor:
        """Each axis divided by √(variance + ridge). The ridge keeps noise from being inflated."""
        return self.axes * (self.variances + ridge + TINY).rsqrt()[:, None]


def spectrum(parts: Iterable[Tensor], center: bool = True) -> Spectrum:
    """The principal axes of vectors that come as several matrices of (vectors, values).

    Without `center`, they are the axes about the origin.
    """
    count, shift = 0, None
    for part in parts:
        if shift is None:
            # Sums about a rough mean lose no digits to a large offset.
            shift = part.mean(0) if center else part.new_zeros(part.shape[1])
            total = shift.new_zeros(len(shift), dtype=torch.float64)
            scatter = total.new_zeros(len(shift), len(shift))
        part = part - shift
        count += len(part)
        total += part.sum(0)
        scatter += part.T @ part
    assert shift is not None
    mean = total / count if center else total.zero_()
    variances, axes = torch.linalg.eigh(scatter / count - mean.outer(mean))
    found = mean + shift, variances.flip(0).clamp_min(0), axes.T.flip(0)
    return Spectrum(*(values.to(shift.dtype) for values in found))

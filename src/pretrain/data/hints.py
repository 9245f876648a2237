"""Hints: random changes to a batch of images that leave their labels true."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.config import HintsConfig


def apply_hints(images: Tensor, hints: HintsConfig, generator: torch.Generator) -> Tensor:
    """Shift, rotate, scale and flip each image by its own uniform draw, in one resampling."""
    count, _, height, width = images.shape
    draws = torch.rand(5, count, generator=generator, device=images.device) * 2 - 1
    angle = draws[0] * math.radians(hints.rotate)
    zoom = 1 + draws[1] * hints.scale
    cos, sin = angle.cos() / zoom, angle.sin() / zoom
    side = torch.where(draws[2] < 0, -1, 1) if hints.flip else 1
    # Grid coordinates run from -1 to 1 on both axes, whatever their lengths.
    across, down = draws[3:] * (2 * hints.shift)
    aspect = height / width
    theta = torch.stack([side * cos, -sin * aspect, across, side * sin / aspect, cos, down], dim=1)
    with torch.autocast(images.device.type, enabled=False):
        grid = F.affine_grid(theta.view(-1, 2, 3), list(images.shape), align_corners=False)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)

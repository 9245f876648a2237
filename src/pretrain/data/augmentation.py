"""Augmentation: random changes to images or signals that leave their labels true."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.config.data import HintsConfig

# An elastic warp is a random sum of this many waves along each side, squared.
WAVES = 3
# What `hints.shift=auto` stands for wherever a shift is safe.
DEFAULT_SHIFT = 0.1
DEFAULT_CLEAN = 0.3


def augment_images(images: Tensor, hints: HintsConfig, generator: torch.Generator | None) -> Tensor:
    """Each image gets its own uniform draws. The share `clean` is at most flipped."""
    count, channels, height, width = images.shape

    def uniform(*shape: int) -> Tensor:
        return images.new_empty(count, *shape).uniform_(-1, 1, generator=generator)

    flips, chances = uniform(2).T
    changed = (chances >= 2 * float(hints.clean) - 1).to(images.dtype).view(count, 1, 1)
    with torch.autocast(images.device.type, enabled=False):
        terms = _affine(images, hints, flips, (uniform(1, 5) * changed)[:, 0].T)
        if hints.elastic:
            terms = torch.cat([terms, uniform(2, WAVES**2) * (2 * hints.elastic * changed)], dim=2)
        basis = _basis(height, width, images.device)[: terms.shape[2]].to(images.dtype)
        grid = (terms @ basis).view(count, 2, height, width).movedim(1, -1)
        images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    if hints.colour:
        changes = uniform(4, channels) * (float(hints.colour) * changed)
        images = _recolour(images, changes.transpose(0, 1)[..., None, None])
    if hints.cutout:
        offsets = (basis[:2] - uniform(2, 1)).abs().amax(1, keepdim=True)
        images = images * (offsets >= hints.cutout * changed).view(count, 1, height, width)
    return images


def augment_signals(
    signals: Tensor, hints: HintsConfig, generator: torch.Generator | None
) -> Tensor:
    """Shift, amplify and mask each row on its own draws. The share `clean` stays as it is."""
    count, channels, steps = signals.shape
    draws = signals.new_empty(4, count, 1, 1).uniform_(-1, 1, generator=generator)
    chance, shift, gain, centre = draws
    changed = chance >= 2 * float(hints.clean) - 1
    positions = torch.arange(steps, device=signals.device)
    # Whole steps, since interpolating would dampen high frequencies. The ends are mirrored.
    moved = positions + (shift * changed * float(hints.shift) * steps).round().long()
    moved = (steps - 1 - (steps - 1 - moved.abs()).abs()).clamp(min=0)
    signals = signals.gather(2, moved.expand(count, channels, steps))
    kept = ((2 * positions + 1) / steps - 1 - centre).abs() >= hints.cutout * changed
    return signals * (1 + gain * changed * hints.gain) * kept


def _affine(images: Tensor, hints: HintsConfig, flips: Tensor, draws: Tensor) -> Tensor:
    """Where each pixel is read from, as (images, 2, 3)."""
    angle = draws[0] * math.radians(hints.rotate)
    zoom = 1 + draws[1] * hints.scale
    # Grid coordinates run from -1 to 1 on both axes, whatever their lengths.
    reach: Tensor | float = 2 * float(hints.shift)
    if hints.crop:
        kept = 1 - hints.crop * draws[2].abs()
        zoom, reach = zoom / kept, reach + 1 - kept
    cos, sin = angle.cos() / zoom, angle.sin() / zoom
    side = torch.where(flips < 0, -1, 1) if hints.flip else 1
    across, down = draws[3:5] * reach
    aspect = images.shape[2] / images.shape[3]
    entries = [side * cos, -sin * aspect, across, side * sin / aspect, cos, down]
    return torch.stack(entries, dim=1).view(-1, 2, 3)


@cache
def _basis(height: int, width: int, device: torch.device) -> Tensor:
    """For each pixel: x, y, 1, then the waves."""
    sides = [(2 * torch.arange(size) + 1) / size - 1 for size in (height, width)]
    y, x = (side.flatten() for side in torch.meshgrid(sides, indexing="ij"))
    frequencies = torch.arange(1, WAVES + 1)[:, None] * math.pi / 2
    waves = (frequencies * (x + 1)).cos()[:, None] * (frequencies * (y + 1)).cos()
    return torch.cat([torch.stack([x, y, torch.ones_like(x)]), waves.flatten(0, 1)]).to(device)


def _recolour(images: Tensor, changes: Tensor) -> Tensor:
    """Scale saturation, contrast, brightness and each channel, within the batch's range."""
    low, high = images.aminmax()
    saturation, contrast, brightness = changes[:3, :, :1]
    changed = torch.lerp(images.mean(1, keepdim=True), images, (1 + 2 * saturation).relu())
    changed = torch.lerp(images.mean((1, 2, 3), keepdim=True), changed, 1 + contrast)
    return (changed * ((1 + brightness) * (1 + changes[3] / 3))).clamp(low, high)

"""Harder digits made from MNIST's, after Larochelle et al. 2007 and Vincent et al. 2010.

Each function takes and returns bytes of shape (rows, 1, height, width). `part` is "train" or
"test": it seeds the draws, so that every run sees the same images.
"""

import math

import numpy as np
import torch
from torch.nn import functional as F

from pretrain.seeding import stream

CHUNK_ROWS = 2000


def noisy_background(pixels: np.ndarray, part: str) -> np.ndarray:
    """Each pixel becomes the larger of itself and uniform noise."""
    noise = torch.randint(256, pixels.shape, dtype=torch.uint8, generator=stream(0, "noise", part))
    return np.maximum(pixels, noise.numpy())


def rotated(pixels: np.ndarray, part: str) -> np.ndarray:
    """Each image is turned about its centre by an angle of its own, uniform over a full turn."""
    angles = 2 * math.pi * torch.rand(len(pixels), generator=stream(0, "angles", part))
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    matrices = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    turned = np.empty_like(pixels)
    for start in range(0, len(pixels), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        images = torch.tensor(pixels[chunk], dtype=torch.float32)
        grid = F.affine_grid(matrices[chunk], list(images.shape), align_corners=False)
        turned[chunk] = F.grid_sample(images, grid, align_corners=False).round().numpy()
    return turned

"""Images: pixels scaled by the training rows."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from pretrain.config.data import HintsConfig
from pretrain.data.augmentation import DEFAULT_CLEAN, DEFAULT_SHIFT, augment_images
from pretrain.data.kinds.base import Inputs, constant, describe
from pretrain.data.readers.arrays import MAX_PIXELS, shape_text
from pretrain.data.readers.sources import Form, Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows
from pretrain.errors import UserError

# Smaller images leave a residual network too little to pool.
PHOTOGRAPH_SIDE = 24
# A deep network soon learns a few photographs by heart, so they are changed more than other images.
PHOTOGRAPH_HINTS = {"colour": 0.25, "clean": 0.1}
# A channel is nearly flat if its standard deviation is below this share of the brightest pixel.
MIN_CONTRAST = 0.03
# The axes over which a channel's statistics are taken.
PIXELS = (0, 2, 3)
FITTED_ROWS = 2000


class ImageInputs(Inputs):
    """(pixel − offset) / scale, with one offset and scale for all channels or one for each."""

    kind: Literal["image"] = "image"
    shape: tuple[int, ...]
    offset: float | list[float] = 0.0
    scale: float | list[float]
    bounds: tuple[float, float] = (0, 1)
    # How image files are read: see `Form`.
    white: Literal[1, 255, 65535] | None = 255
    eight_bit: bool = False

    shown_as = "pictures"

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        # A convolution's weights do not limit the size that an edited file could ask for.
        if math.prod(self.shape[1:]) > MAX_PIXELS:
            raise ValueError(f"images have at most {MAX_PIXELS:,} pixels")
        if any(isinstance(v, list) and len(v) != self.shape[0] for v in (self.offset, self.scale)):
            raise ValueError("there must be one offset and one scale for each channel")
        return self

    @classmethod
    def fit(cls, source: Source, columns: Mapping[str, Any], train: np.ndarray) -> Self:
        """Divide by the brightest pixel, or else standardise each channel.

        Dividing will not do if a pixel is negative, or if a channel would be left nearly flat,
        as it is beside a hot pixel or a much brighter band.
        """
        assert isinstance(source.inputs, np.ndarray)
        check_finite(source.inputs, source.origin)
        rows = Rows(source.inputs).select(torch.from_numpy(train))
        extremes = torch.cat([torch.stack([x.amin(PIXELS), x.amax(PIXELS)]) for x in rows.chunks()])
        low, high = extremes.double().aminmax(dim=0)
        mean, spread = _channel_statistics(rows.spaced(FITTED_ROWS))
        flat = (spread > 0) & (spread < MIN_CONTRAST * high.max())
        read_as = {"shape": source.inputs.shape[1:], "white": source.white}
        if low.min() >= 0 and not flat.any():
            return cls.model_validate(read_as | {"scale": high.max().item() or 1})
        spread = spread.where(spread > 0, 1)
        low, high = ((low - mean) / spread).min(), ((high - mean) / spread).max()
        scaling = {"offset": mean.tolist(), "scale": spread.tolist()}
        return cls.model_validate(read_as | scaling | {"bounds": (min(-1, low), max(1, high))})

    def values(self, source: Source) -> np.ndarray:
        pixels = source.inputs
        if isinstance(pixels, Table) or pixels.shape[1:] != self.shape:
            raise UserError(
                f"the model takes images of {shape_text(self.shape)}; {describe(source)}"
            )
        check_finite(pixels, source.origin)
        return pixels

    def __call__(self, values: Tensor) -> Tensor:
        x = values.float()
        if self.offset:
            x = x - _for_channels(self.offset, x)
        return x / _for_channels(self.scale, x)

    def invert(self, x: Tensor) -> Tensor:
        return x.clamp(*self.bounds) * _for_channels(self.scale, x) + _for_channels(self.offset, x)

    def preview(self, x: Tensor) -> Tensor:
        """(rows, 3, height, width) from 0 to 1. Any number of channels but three is averaged."""
        low, high = self.bounds
        shades = ((x.float() - low) / (high - low)).nan_to_num().clamp(0, 1)
        return shades if x.shape[1] == 3 else shades.mean(1, keepdim=True).expand(-1, 3, -1, -1)

    @property
    def form(self) -> Form:
        return Form("image", self.shape, self.white, self.eight_bit)

    @property
    def photographs(self) -> bool:
        return self.shape[0] >= 3 and min(self.shape[1:]) >= PHOTOGRAPH_SIDE

    @property
    def default_block(self) -> str:
        return "resnet" if self.photographs else "conv"

    def resolve_hints(self, hints: HintsConfig, flips: bool) -> HintsConfig:
        if hints.flip is True and not flips:
            raise UserError(
                "a mirror image may have another label; if it cannot, set data.flips=true"
            )
        # With more than three bands, the values are measurements rather than lighting.
        if self.photographs and self.shape[0] == 3:
            hints = hints.fill(**PHOTOGRAPH_HINTS)
        return hints.fill(shift=DEFAULT_SHIFT, flip=flips, colour=0.0, clean=DEFAULT_CLEAN).but(
            gain=0
        )

    def augment(self, x: Tensor, hints: HintsConfig, generator: torch.Generator | None) -> Tensor:
        return augment_images(x, hints, generator)


def _channel_statistics(rows: Rows) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of each channel, a chunk of rows at a time."""
    mean = rows.mean(lambda x: {"mean": x.double().mean((2, 3))})["mean"]
    squares = rows.mean(lambda x: {"squares": (x - mean.view(-1, 1, 1)).square().mean((2, 3))})
    return mean, squares["squares"].sqrt()


def _for_channels(value: float | list[float], x: Tensor) -> float | Tensor:
    if isinstance(value, list):
        return constant(tuple(value), x.device).float().view(-1, 1, 1)
    return value


def check_finite(pixels: np.ndarray, origin: str) -> None:
    if pixels.dtype.kind == "f" and not all(x.isfinite().all() for x in Rows(pixels).chunks()):
        raise UserError(f"{origin} has pixels that are NaN or infinite; replace them")

"""Images: pixels scaled by the training rows."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from pretrain.config.data import HintsConfig
from pretrain.data.augmentation import DEFAULT_SHIFT, augment_images
from pretrain.data.kinds.base import Inputs, describe, sample_for_fitting
from pretrain.data.readers.arrays import shape_text
from pretrain.data.readers.sources import Form, Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows
from pretrain.errors import UserError

# Smaller images leave a residual network too little to pool.
PHOTOGRAPH_SIDE = 24


class ImageInputs(Inputs):
    """(pixel − offset) / scale, alike for every pixel."""

    kind: Literal["image", "images"] = "image"
    shape: tuple[int, ...]
    offset: float = 0
    scale: float
    bounds: tuple[float, float] = (0, 1)
    # Whether image files of any depth are brought to 8 bits as they are read.
    eight_bit: bool = False

    shown_as = "pictures"

    @classmethod
    def fit(cls, source: Source, columns: Mapping[str, Any] = {}, train: Any = None) -> Self:
        """Pixels that are never negative go to [0, 1]; others are standardised."""
        if isinstance(source, Rows):
            rows = source
        else:
            check_finite(source.inputs, source.origin)
            rows = Rows(source.inputs).select(torch.from_numpy(train))
        shape = tuple(rows.values.shape[1:])
        extremes = torch.cat([torch.stack(x.aminmax()) for x in rows.chunks()])
        low, high = extremes.min().item(), extremes.max().item()
        if low >= 0:
            return cls(shape=shape, scale=high or 1)
        spread, mean = (s.item() for s in torch.std_mean(sample_for_fitting(rows).double()))
        spread = spread or 1
        bounds = (min(-1, (low - mean) / spread), (high - mean) / spread)
        return cls(shape=shape, offset=mean, scale=spread, bounds=bounds)

    def values(self, source: Source) -> np.ndarray:
        pixels = source.inputs
        if isinstance(pixels, Table) or pixels.shape[1:] != self.shape:
            raise UserError(
                f"the model takes images of {shape_text(self.shape)}; {describe(source)}"
            )
        check_finite(pixels, source.origin)
        black, white = float(pixels[:1000].min()), float(pixels[:1000].max())
        as_shares = pixels.dtype.kind == "f" and 0 < white <= 1 < self.scale / 16
        standardised = black < 0 < white < self.scale / 16
        if self.offset == 0 and (white > 16 * self.scale or as_shares or standardised):
            raise UserError(
                f"the model takes pixels from 0 to {self.scale:g}, and those of {source.origin} "
                f"run from {black:g} to {white:g}; rescale them"
            )
        return pixels

    def __call__(self, values: Tensor) -> Tensor:
        x = values.float()
        return (x - self.offset if self.offset else x) / self.scale

    def invert(self, x: Tensor) -> Tensor:
        return x.clamp(*self.bounds) * self.scale + self.offset

    def preview(self, x: Tensor) -> Tensor:
        """(rows, 3, height, width) from 0 to 1. Any number of channels but three is averaged."""
        low, high = self.bounds
        shades = ((x.float() - low) / (high - low)).nan_to_num().clamp(0, 1)
        return shades if x.shape[1] == 3 else shades.mean(1, keepdim=True).expand(-1, 3, -1, -1)

    @property
    def form(self) -> Form:
        return Form("image", self.shape, self.eight_bit)

    @property
    def photographs(self) -> bool:
        return self.shape[0] >= 3 and min(self.shape[1:]) >= PHOTOGRAPH_SIDE

    @property
    def default_block(self) -> str:
        return "conv"

    def resolve_hints(self, hints: HintsConfig, flips: bool) -> HintsConfig:
        if hints.flip is True and not flips:
            raise UserError(
                "a mirror image may have another label; if it cannot, set data.flips=true"
            )
        return hints.but(
            shift=DEFAULT_SHIFT if hints.shift == "auto" else hints.shift,
            flip=flips if hints.flip == "auto" else hints.flip,
            gain=0,
        )

    def augment(self, x: Tensor, hints: HintsConfig, generator: torch.Generator | None) -> Tensor:
        return augment_images(x, hints, generator)


def check_finite(pixels: np.ndarray, origin: str) -> None:
    if pixels.dtype.kind == "f" and not all(x.isfinite().all() for x in Rows(pixels).chunks()):
        raise UserError(f"{origin} has pixels that are NaN or infinite; replace them")

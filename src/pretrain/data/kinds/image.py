"""Images: pixels scaled by the training rows."""

from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from pretrain.config.schema import Section
from pretrain.data.kinds.base import describe, sample_for_fitting, shape_text
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows
from pretrain.errors import UserError


class ImageInputs(Section):
    """(pixel − offset) / scale, alike for every pixel."""

    kind: Literal["images"] = "images"
    shape: tuple[int, ...]
    offset: float = 0
    scale: float
    bounds: tuple[float, float] = (0, 1)

    @property
    def category_sizes(self) -> tuple[int, ...]:
        return ()

    @classmethod
    def fit(cls, rows: Rows) -> Self:
        """Pixels that are never negative go to [0, 1]; others are standardised."""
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


def check_finite(pixels: np.ndarray, origin: str) -> None:
    if pixels.dtype.kind == "f" and not all(x.isfinite().all() for x in Rows(pixels).chunks()):
        raise UserError(f"{origin} has pixels that are NaN or infinite; replace them")

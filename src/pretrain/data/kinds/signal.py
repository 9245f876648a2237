"""Signals: spectra, sensor windows and other evenly spaced readings, scaled channel by channel."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional as F

from pretrain.config.data import NO_HINTS, HintsConfig
from pretrain.data.augmentation import DEFAULT_CLEAN, DEFAULT_SHIFT, augment_signals
from pretrain.data.kinds.base import (
    MAX_FITTED_VALUES,
    Baseline,
    Inputs,
    constant,
    describe,
    flattened,
)
from pretrain.data.readers import cells
from pretrain.data.readers.arrays import check_signals, shape_text
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table, some, without_marks
from pretrain.data.rows import Rows
from pretrain.errors import UserError

# Rows count as aligned if their mean varies along the steps this many times as much as by chance.
ALIGNED_RATIO = 3
MIN_FITTED_ROWS = 16
# A spectrum is averaged over segments a third as long as the signal, and at most this long.
MAX_SEGMENT = 256


class SignalInputs(Inputs):
    """(reading − offset) / scale, with one offset and scale for each channel. A gap becomes 0."""

    kind: Literal["signal"] = "signal"
    # Channels, then steps.
    shape: tuple[int, int]
    offset: list[float]
    scale: list[float]
    bounds: tuple[float, float]
    # Whether a step means the same in every row, as a spectrum's wavelength does.
    aligned: bool
    # The training file's, which settles what is ambiguous in a later one.
    decimal: cells.Decimal = "point"
    # The values that `data.missing` named as gaps.
    missing: list[str] = Field(default_factory=list)

    shown_as = "lines"

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        check_signals(self.shape, "the model")
        if not len(self.offset) == len(self.scale) == self.shape[0]:
            raise ValueError("there must be one offset and one scale for each channel")
        return self

    @classmethod
    def fit(cls, source: Source, columns: Mapping[str, Any], train: np.ndarray) -> Self:
        if others := [name for name, kind in columns.items() if kind != "numeric"]:
            raise UserError(f"a signal's columns are numbers; list {some(others)} in data.ignore")
        readings = _readings(source, columns)
        check_signals(readings.shape[1:], source.origin)
        rows = Rows(readings).select(torch.from_numpy(train))
        sample = rows.spaced(max(MIN_FITTED_ROWS, MAX_FITTED_VALUES // rows.size)).tensor().double()
        sample = sample.where(sample.isfinite(), torch.nan)
        offset = sample.nanmean((0, 2), keepdim=True).nan_to_num()
        scale = (sample - offset).square().nanmean((0, 2), keepdim=True).sqrt()
        scale = scale.where(scale > 0, 1)
        x = ((sample - offset) / scale).nan_to_num()
        return cls(
            columns=columns,
            shape=readings.shape[1:],
            offset=offset.flatten().tolist(),
            scale=scale.flatten().tolist(),
            bounds=(min(-1, x.min().item()), max(1, x.max().item())),
            aligned=_is_aligned(x) or _is_aligned(x.abs()),
            decimal=source.inputs.decimal if isinstance(source.inputs, Table) else "point",
            missing=source.annotations.missing,
        )

    def values(self, source: Source) -> np.ndarray:
        if isinstance(source.inputs, Table) and self.columns:
            source.inputs.usual_decimal = self.decimal
        elif isinstance(source.inputs, Table) or source.inputs.shape[1:] != self.shape:
            raise UserError(
                f"the model takes signals of {shape_text(self.shape)} (channels×steps); "
                f"{describe(source)}"
            )
        source.annotations.add_missing(self.missing)
        readings = _readings(source, self.columns)
        if gaps := sum(int((~x.isfinite()).sum()) for x in Rows(readings).chunks()):
            source.notes.append(f"{source.origin}: {gaps:,} gaps are taken as their channel's mean")
        return readings

    def __call__(self, values: Tensor) -> Tensor:
        # In float64, since a small change in a large reading would otherwise be rounded away.
        values = values.double()
        offset, scale = self._statistics(values)
        return torch.where(values.isfinite(), (values - offset) / scale, 0).float()

    def invert(self, x: Tensor) -> Tensor:
        offset, scale = self._statistics(x)
        return x.double().clamp(*self.bounds) * scale + offset

    def _statistics(self, x: Tensor) -> Tensor:
        return constant((*self.offset, *self.scale), x.device).view(2, -1, 1)

    def preview(self, x: Tensor) -> Tensor:
        """(rows, channels, steps) as scaled, so that the channels can share an axis."""
        return x.float()

    @property
    def default_block(self) -> str:
        return "conv"

    def resolve_hints(self, hints: HintsConfig, flips: bool) -> HintsConfig:
        """By default the only change is a shift, and only of signals that are not aligned."""
        hints, shift = hints.fill(clean=DEFAULT_CLEAN), hints.shift
        if shift == "auto":
            shift = 0.0 if self.aligned else DEFAULT_SHIFT
        return NO_HINTS.but(shift=shift, gain=hints.gain, cutout=hints.cutout, clean=hints.clean)

    def augment(self, x: Tensor, hints: HintsConfig, generator: torch.Generator | None) -> Tensor:
        return augment_signals(x, hints, generator)

    def baselines(self, pool: Rows) -> dict[str, Baseline]:
        return super().baselines(pool) | {"spectrum": Baseline("trees", log_spectrum)}


def log_spectrum(x: Tensor) -> np.ndarray:
    """Each channel's log power spectrum by Welch's method, as it is and relative to its mean."""
    length = min(MAX_SEGMENT, max(4, 2 ** round(math.log2(x.shape[2] / 3))))
    segments = F.pad(x.float(), [length // 2] * 2, mode="reflect").unfold(2, length, length // 4)
    segments = segments - segments.mean(3, keepdim=True)
    power = torch.fft.rfft(segments * torch.hann_window(length, device=x.device)).abs().square()
    spectrum = (power.mean(2) + 1e-8).log()
    relative = spectrum - spectrum.mean(2, keepdim=True)
    # The mean is added, since a sensor's level is lost when the segments are centred.
    return flattened(torch.cat([spectrum, relative, x.mean(2, keepdim=True)], dim=2))


def _readings(source: Source, columns: Mapping[str, Any]) -> np.ndarray:
    """(rows, channels, steps). A table's columns are the steps of one channel."""
    if isinstance(source.inputs, Table):
        return np.column_stack([source.inputs.numbers(name) for name in columns])[:, None]
    missing = source.annotations.missing
    return without_marks(source.inputs, missing) if missing else source.inputs


def _is_aligned(x: Tensor) -> bool:
    """Whether the mean row of any channel has a shape.

    If rows start at arbitrary moments, their mean is flat but for chance: its variance along the
    steps is then that of a single row, divided by the number of rows.
    """
    x = x - x.mean(2, keepdim=True)
    found, by_chance = x.mean(0).square().mean(1), x.square().mean((0, 2)) / len(x)
    return bool((found > ALIGNED_RATIO * by_chance).any())

"""The denoising autoencoder and its corruptions."""

import math
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from pretrain.config.schema import Auto
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.ae import Autoencoder
from pretrain.families.base import Batch, Span, Terms, batch_loss
from pretrain.families.common.likelihood import Mixed
from pretrain.nets.blocks import STATISTICS_ROWS
from pretrain.nets.noise import chance, chance_like, chance_patches, masked

DEFAULT_NOISE = {"mask": 0.3, "patch": 0.5, "gaussian": 0.3, "salt_pepper": 0.25, "swap": 0.2}
# By the kind of input. Any other kind gets `patch`, which is `mask` where there are no maps.
DEFAULT_CORRUPTION = {"table": "swap", "patches": "gaussian"}
# Whitened patches need noise stronger than themselves before the atoms become edges.
WHITENED_NOISE = 1.5
# `patch` cuts an image or a signal into this many parts.
PATCH_COUNT = 16
# An outlier score on a table averages over this many random halves of the columns.
HALVINGS = 6


class DenoisingAutoencoder(Autoencoder):
    """L(x, g(f(corrupt(x)))), with new noise at every step (Vincent et al. 2010).

    With emphasis, corrupted inputs count `corrupted_weight` times and the rest `clean_weight`.
    """

    class Settings(Autoencoder.Settings):
        corruption: Literal["auto", "mask", "patch", "gaussian", "salt_pepper", "swap"]
        noise: NonNegativeFloat | Auto
        patch: PositiveInt | Auto
        corrupted_weight: NonNegativeFloat
        clean_weight: NonNegativeFloat

    extremes: Tensor
    halves: Tensor

    def __init__(self, span: Span, settings: Settings) -> None:
        settings = _resolve(settings, span)
        super().__init__(span, settings)
        self.register_buffer("extremes", torch.tensor([0.0, 1.0]))
        # Drawn once and saved, so that outlier scores never change.
        halves = torch.rand(HALVINGS, span.blocks.in_shape[0], device="cpu") < 0.5
        self.register_buffer("halves", halves.to(self.extremes.device))

    def prepare(self, rows: Rows) -> None:
        super().prepare(rows)
        if self.settings.corruption == "salt_pepper":
            chunks = rows.spaced(STATISTICS_ROWS).chunks()
            seen = torch.cat([torch.stack(x.aminmax()) for x in chunks])
            self.extremes.copy_(torch.stack(seen.aminmax()))

    def corrupt(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The corrupted batch, and 1 for each input that was chosen."""
        corruption, noise = self.settings.corruption, self.settings.noise
        mixed = self.likelihood if isinstance(self.likelihood, Mixed) else None
        # A categorical column is one unit: one draw serves all of its one-hot inputs.
        shape, units = ((len(x), mixed.columns), mixed.column) if mixed else (x.shape, slice(None))

        if corruption == "patch":
            chosen = chance_patches(noise, x, self.settings.patch)
        else:
            chosen = chance(noise, shape, x.device)[:, units] if mixed else chance_like(noise, x)
        chosen = chosen.to(x.dtype)
        if corruption == "swap":
            donors = torch.randint(len(x), shape, device=x.device)[:, units]
            return x.lerp(x.gather(0, donors), chosen), chosen
        if corruption == "gaussian":
            noisy = x + noise * torch.randn_like(x)
        elif corruption == "salt_pepper":
            salt = chance_like(0.5, x)
            noisy = x.lerp(self.extremes[0].lerp(self.extremes[1], salt), chosen)
        else:
            return masked(x, chosen), chosen
        # A category has no neighbourhood and no extremes, so it is masked instead.
        return torch.where(mixed.is_number, noisy, masked(x, chosen)) if mixed else noisy, chosen

    def corrupted(self, x: Tensor) -> Tensor:
        return self.corrupt(x)[0]

    def loss(self, batch: Batch) -> Terms:
        corrupted, chosen = self.corrupt(batch.x)
        errors = self.likelihood.errors(self.autoencode(corrupted), batch.x)
        weights = self.settings.corrupted_weight, self.settings.clean_weight
        if weights != (1, 1):
            errors = errors * (weights[1] + (weights[0] - weights[1]) * chosen)
        return {"reconstruction": batch_loss(errors)}

    def surprise(self, x: Tensor) -> Tensor:
        """A wide denoiser can copy an odd row, so on a table it must guess half of the columns."""
        if self.span.kind != "table":
            return super().surprise(x)
        column = self.likelihood.column if isinstance(self.likelihood, Mixed) else slice(None)
        shown = self.halves[:, column]
        guesses = (self.reconstruct(x * mask) for mask in (*shown, *~shown))
        return sum(((guess - x).square() for guess in guesses), x.new_zeros(())) / (2 * len(shown))


def _resolve(asked: DenoisingAutoencoder.Settings, span: Span) -> DenoisingAutoencoder.Settings:
    shape = span.blocks.in_shape
    corruption: str = asked.corruption
    if corruption == "auto":
        corruption = DEFAULT_CORRUPTION.get(span.kind, "patch")
    if corruption == "patch" and span.kind == "table":
        raise UserError("family.corruption=patch needs images or signals; use mask or swap")
    if corruption == "patch" and len(shape) == 1:
        corruption = "mask"
    noise = asked.noise
    if noise == "auto":
        whitened = span.kind == "patches" and corruption == "gaussian"
        noise = WHITENED_NOISE if whitened else DEFAULT_NOISE[corruption]
    if corruption != "gaussian" and noise >= 1:
        raise UserError(f"family.noise={noise:g} is the share of inputs corrupted; keep it below 1")
    if corruption == "gaussian" and (asked.corrupted_weight, asked.clean_weight) != (1, 1):
        raise UserError(
            "Gaussian noise touches every input, so emphasis has no meaning; "
            "leave family.corrupted_weight and family.clean_weight at 1"
        )
    patch = asked.patch
    if corruption == "patch" and patch == "auto":
        patch = math.ceil(min(shape[1:]) / PATCH_COUNT ** (1 / len(shape[1:])))
    return asked.but(corruption=corruption, noise=noise, patch=patch)

"""Sparse autoencoders: two penalties on the code, and two ways of keeping only its winners."""

from collections.abc import Callable
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from pretrain.config.schema import Auto
from pretrain.errors import UserError
from pretrain.families.ae import Autoencoder, is_tied
from pretrain.families.base import Batch, Span, Terms, batch_loss
from pretrain.families.common.likelihood import full_precision
from pretrain.families.exhibits import Exhibit, Histogram

DEFAULT_WEIGHT = {"kl": 3.0, "l1": 0.1}
DEFAULT_SPARSITY = 0.05
# A wide block has so many atoms that each needs only about three patches of a batch.
PATCH_SPARSITY = 0.012
WINNER_KERNEL = 5
THRESHOLD_MOMENTUM = 0.05


class SparseAutoencoder(Autoencoder):
    """An autoencoder whose top code is made sparse, with ρ = `sparsity`:

    kl    adds weight · Σⱼ KL(ρ ‖ unit j's mean over the batch) (Ng 2011);
    l1    adds weight · ‖h‖₁, and keeps the decoder's atoms at unit norm;
    topk  decodes the largest share ρ of each row's linear code (Makhzani and Frey 2014);
    wta   decodes each unit's largest share ρ over the batch; on maps, only one winner per map
          takes part (Makhzani and Frey 2015).

    Selection belongs to this objective: the blocks above see the whole code.
    """

    class Settings(Autoencoder.Settings):
        penalty: Literal["kl", "l1", "topk", "wta"]
        sparsity: Annotated[float, Field(gt=0, le=1)] | Auto
        weight: NonNegativeFloat | Auto
        decoder_kernel: PositiveInt | Auto | None

    threshold: Tensor

    def __init__(self, span: Span, settings: Settings) -> None:
        if settings.penalty == "kl" and span.blocks.blocks[-1].activation.bounds != (0, 1):
            raise UserError("family.penalty=kl needs units in [0, 1]; use net.activation=sigmoid")
        settings = settings.but(tied=is_tied(settings, span))
        # One winner per map is sparse already, and must rebuild more than its own window.
        spatial = settings.penalty == "wta" and span.blocks.blocks[0].keeps_maps
        kernel = settings.decoder_kernel
        if kernel == "auto":
            kernel = WINNER_KERNEL if spatial and not settings.tied else None
        if kernel and (settings.tied or kernel % 2 == 0):
            raise UserError("family.decoder_kernel must be odd, and needs family.tied=false")
        if settings.sparsity == "auto":
            maps = spatial and len(span.blocks.out_shape) > 1
            of_units = PATCH_SPARSITY if span.kind == "patches" else DEFAULT_SPARSITY
            settings = settings.but(sparsity=1.0 if maps else of_units)
        if settings.penalty == "kl" and settings.sparsity == 1:
            raise UserError("family.penalty=kl needs family.sparsity below 1")
        if settings.weight == "auto":
            settings = settings.but(weight=DEFAULT_WEIGHT.get(settings.penalty, 0.0))
        super().__init__(span, settings.but(decoder_kernel=kernel), kernel)
        self.register_buffer("threshold", torch.zeros(span.blocks.out_shape[0]))

    def sparse_code(self, x: Tensor, progress: float = 1) -> tuple[Tensor, Tensor]:
        """The code, and the decoder's output for it."""
        blocks, sparsity = self.span.blocks, self.settings.sparsity
        if self.settings.penalty == "wta":
            # A winner is decoded from the very place at which it won.
            codes, unpools = blocks.what_where(x)
            code = winner_take_all(codes[-1], self._lifetime)
            return code, self.decoder(code, unpools)
        if self.settings.penalty == "topk":
            # Starting with half of the units gives each a chance to learn before it must win.
            share = max(sparsity, 0.5 + (sparsity - 0.5) * min(1, 2 * progress))
            linear = blocks.blocks[-1].pre_activation(blocks.part(0, -1)(x))
            code = keep_largest(linear, share, dim=1)[0]
        else:
            code = blocks(x)
        return code, self.decoder(code)

    @property
    def finds_outliers(self) -> bool:
        # The places of a map's winners carry much of any image, typical or not.
        return self.settings.penalty != "wta" or not self.span.blocks.blocks[0].keeps_maps

    @property
    def replayable(self) -> bool:
        return self.settings.penalty != "topk"

    def _lifetime(self, peaks: Tensor) -> Tensor:
        """Outside training a unit wins by the threshold it used to need, whatever the batch."""
        if not self.training:
            return peaks * (peaks >= self.threshold)
        kept, least = keep_largest(peaks, self.settings.sparsity, dim=0)
        self.threshold.lerp_(least.to(self.threshold), THRESHOLD_MOMENTUM)
        return kept

    def autoencode(self, x: Tensor) -> Tensor:
        return self.sparse_code(x)[1]

    def loss(self, batch: Batch) -> Terms:
        code, output = self.sparse_code(batch.x, batch.progress)
        terms = {"reconstruction": batch_loss(self.likelihood.errors(output, batch.x))}
        penalty, weight = self.settings.penalty, self.settings.weight
        if penalty == "kl":
            terms["sparsity"] = weight * kl_penalty(full_precision(code), self.settings.sparsity)
        elif penalty == "l1":
            terms["sparsity"] = weight * batch_loss(full_precision(code).abs())
        return terms

    def constrain(self) -> None:
        # Otherwise the code shrinks, the decoder grows, and nothing becomes sparse.
        if self.settings.penalty != "l1":
            return
        for atoms in (
            mirror.weight for mirror in self.decoder.mirrors if mirror.weight.requires_grad
        ):
            axes = tuple(range(1, atoms.dim()))
            atoms /= torch.linalg.vector_norm(atoms, dim=axes, keepdim=True).clamp_min(1e-12)

    def exhibits(self, x: Tensor) -> list[Exhibit]:
        code = self.sparse_code(x)[0].flatten()
        caption = f"Of the values that the decoder gets, {(code == 0).float().mean():.1%} are zero."
        return [Histogram("The sparse code", caption, code, "Activation")]

    def scores(self, x: Tensor) -> dict[str, Tensor]:
        active = self.sparse_code(x)[0].abs() > 0.01
        return super().scores(x) | {"active_share": active.flatten(1).float().mean(1)}


def kl_penalty(code: Tensor, target: float) -> Tensor:
    """A map's channel is one unit, counted once for each of its positions."""
    rate = code.transpose(0, 1).flatten(1).mean(1).clamp(1e-6, 1 - 1e-6)
    divergence = target * (target / rate).log() + (1 - target) * ((1 - target) / (1 - rate)).log()
    return divergence.sum() * code[0, 0].numel()


def keep_largest(code: Tensor, share: float, dim: int) -> tuple[Tensor, Tensor]:
    """Zero all but the largest `share` along `dim`, at least one; also give the least kept."""
    if share == 1:
        return code, code.detach().amin(dim)
    kept, where = code.topk(max(1, round(share * code.shape[dim])), dim, sorted=False)
    return torch.zeros_like(code).scatter(dim, where, kept), kept.detach().amin(dim)


def winner_take_all(code: Tensor, lifetime: Callable[[Tensor], Tensor]) -> Tensor:
    """Keep each map's peak, then let `lifetime` choose among the peaks, given as (rows, units)."""
    if code.dim() == 2:
        return lifetime(code)
    places = code.movedim(1, -1).flatten(1, -2)
    peaks, where = places.max(1, keepdim=True)
    kept = torch.zeros_like(places).scatter_(1, where, lifetime(peaks[:, 0])[:, None])
    return kept.unflatten(1, code.shape[2:]).movedim(-1, 1)

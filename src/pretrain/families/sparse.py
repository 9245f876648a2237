"""Sparse autoencoders: two penalties on the code, and two ways of keeping only its winners."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from pretrain.errors import UserError
from pretrain.families.ae import Autoencoder
from pretrain.families.base import Batch, Span, Terms, batch_loss
from pretrain.families.likelihood import full_precision
from pretrain.schema import Auto, OpenFraction

DEFAULT_WEIGHT = {"kl": 3.0, "l1": 0.1}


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
        sparsity: OpenFraction
        weight: NonNegativeFloat | Auto
        decoder_kernel: PositiveInt | None

    def __init__(self, span: Span, settings: Settings) -> None:
        if settings.penalty == "kl" and span.blocks.blocks[-1].activation.bounds != (0, 1):
            raise UserError("family.penalty=kl needs units in [0, 1]; use net.activation=sigmoid")
        if settings.decoder_kernel and (settings.tied or settings.decoder_kernel % 2 == 0):
            raise UserError("family.decoder_kernel must be odd, and needs family.tied=false")
        if settings.weight == "auto":
            settings = settings.but(weight=DEFAULT_WEIGHT.get(settings.penalty, 0.0))
        super().__init__(span, settings, settings.decoder_kernel)

    def sparse_code(self, x: Tensor, progress: float = 1) -> tuple[Tensor, Tensor]:
        """The code, and the decoder's output for it."""
        blocks, sparsity = self.span.blocks, self.settings.sparsity
        if self.settings.penalty == "wta":
            # A winner is decoded from the very place at which it won.
            codes, unpools = blocks.what_where(x)
            code = winner_take_all(codes[-1], sparsity) if self.training else codes[-1]
            return code, self.decoder(code, unpools)
        if self.settings.penalty == "topk":
            # Starting with half of the units gives each a chance to learn before it must win.
            share = max(sparsity, 0.5 + (sparsity - 0.5) * min(1, 2 * progress))
            linear = blocks.blocks[-1].pre_activation(blocks.part(0, -1)(x))
            code = keep_largest(linear, share, dim=1)
        else:
            code = blocks(x)
        return code, self.decoder(code)

    def autoencode(self, x: Tensor) -> Tensor:
        return self.sparse_code(x)[1]

    def loss(self, batch: Batch) -> Terms:
        code, output = self.sparse_code(batch.x, batch.progress)
        terms = {"reconstruction": batch_loss(self.errors(output, batch.x))}
        penalty, weight = self.settings.penalty, self.settings.weight
        if penalty == "kl":
            terms["sparsity"] = weight * kl_penalty(full_precision(code), self.settings.sparsity)
        elif penalty == "l1":
            terms["sparsity"] = weight * batch_loss(full_precision(code).abs())
        return terms

    def constrain(self) -> None:
        # Otherwise the code shrinks, the decoder grows, and nothing becomes sparse.
        if self.settings.penalty == "l1":
            atoms = self.decoder.mirrors[-1].weight
            axes = tuple(range(1, atoms.dim()))
            atoms /= torch.linalg.vector_norm(atoms, dim=axes, keepdim=True).clamp_min(1e-12)

    def scores(self, x: Tensor) -> dict[str, Tensor]:
        active = self.sparse_code(x)[0].abs() > 0.01
        return super().scores(x) | {"active_share": active.flatten(1).float().mean(1)}


def kl_penalty(code: Tensor, target: float) -> Tensor:
    """A map's channel is one unit, counted once for each of its positions."""
    rate = code.transpose(0, 1).flatten(1).mean(1).clamp(1e-6, 1 - 1e-6)
    divergence = target * (target / rate).log() + (1 - target) * ((1 - target) / (1 - rate)).log()
    return divergence.sum() * code[0, 0].numel()


def keep_largest(code: Tensor, share: float, dim: int) -> Tensor:
    """Zero all but the largest `share` of the values along `dim`, keeping at least one."""
    kept, where = code.topk(max(1, round(share * code.shape[dim])), dim, sorted=False)
    return torch.zeros_like(code).scatter(dim, where, kept)


def winner_take_all(code: Tensor, share: float) -> Tensor:
    if code.dim() == 2:
        return keep_largest(code, share, dim=0)
    positions = code.movedim(1, -1).flatten(1, 2)
    winners, where = positions.max(1, keepdim=True)
    kept = torch.zeros_like(positions).scatter(1, where, keep_largest(winners, share, dim=0))
    return kept.unflatten(1, code.shape[2:]).movedim(-1, 1)

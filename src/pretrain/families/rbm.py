"""The restricted Boltzmann machine; stacked, a deep belief network."""

from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from pretrain.errors import UserError
from pretrain.families.ae import Autoencoder
from pretrain.families.base import Batch, Span, Terms
from pretrain.families.likelihood import LikelihoodName, full_precision
from pretrain.families.one_block import OneBlock

SAMPLING_STEPS = 500


class RestrictedBoltzmannMachine(OneBlock, Autoencoder):
    """F(data) − F(chain), whose gradient is contrastive divergence (Hinton 2002; Tieleman 2008).

    F(v) = −b·v − Σ softplus(c + Wv). Gaussian visible units add ‖v‖²/2, and a linear block has
    Gaussian hidden units, with (c + Wv)²/2 for the softplus (Hinton and Salakhutdinov 2006). The
    visible bias b is that of a tied decoder, from which `unrolled` starts.
    """

    class Settings(Autoencoder.Settings):
        tied: Literal[True] = True
        steps: PositiveInt
        persistent: bool

    skips_norm = True
    loss_measures_fit = False
    chain: Tensor

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        if self.block.spec.activation not in ("sigmoid", "linear"):
            raise UserError("hidden units are binary or Gaussian; use net.activation=sigmoid")
        self.binary = self.block.spec.activation == "sigmoid"
        self.register_buffer("chain", torch.empty(0), persistent=False)

    @classmethod
    def unrolled_likelihood(cls, settings: Any) -> LikelihoodName:
        return settings.likelihood

    @property
    def visible_bias(self) -> Tensor:
        bias = self.decoder.mirrors[0].bias.flatten()
        return bias.repeat_interleave(self.weight.shape[1] // len(bias))

    def hidden_input(self, visible: Tensor) -> Tensor:
        return full_precision(F.linear(visible, self.weight, self.block.linear.bias))

    def visible_input(self, hidden: Tensor) -> Tensor:
        return full_precision(hidden @ self.weight) + self.visible_bias

    def free_energy(self, visible: Tensor) -> Tensor:
        hidden = self.hidden_input(visible)
        from_hidden = F.softplus(hidden) if self.binary else hidden.square() / 2
        from_visible = self.likelihood.energy(visible) - visible * self.visible_bias
        return from_visible.sum(1) - from_hidden.sum(1)

    @torch.no_grad()
    def gibbs(self, visible: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            hidden = self.hidden_input(visible)
            if self.binary:
                hidden = (torch.rand_like(hidden) < hidden.sigmoid()).to(hidden.dtype)
            else:
                hidden = hidden + torch.randn_like(hidden)
            visible = self.likelihood.draw(self.visible_input(hidden))
        return visible

    def loss(self, batch: Batch) -> Terms:
        data = self.vectors(batch.x)
        persists = self.settings.persistent and self.training
        if persists and not len(self.chain):
            self.chain = data.clone()
        chain = self.gibbs(self.chain if persists else data, self.settings.steps)
        if persists:
            self.chain.copy_(chain)
        return {"free_energy_gap": self.free_energy(data).mean() - self.free_energy(chain).mean()}

    def rebuild(self, vectors: Tensor) -> Tensor:
        hidden = self.block.activation.apply(self.hidden_input(vectors))
        return self.likelihood.expected(self.visible_input(hidden))

    def sample(self, count: int) -> Tensor:
        start = self.likelihood.draw(self.visible_bias.expand(count, -1))
        if not self.whole_rows:
            raise UserError("this model describes patches, not images; train it with net=mlp")
        return self.rebuild(self.gibbs(start, SAMPLING_STEPS)).view(count, *self.block.in_shape)

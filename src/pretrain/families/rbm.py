"""The restricted Boltzmann machine; stacked, a deep belief network."""

from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from pretrain.errors import UserError
from pretrain.families.ae import Autoencoder
from pretrain.families.base import Batch, Span, Terms
from pretrain.families.common.likelihood import LikelihoodName, full_precision
from pretrain.families.one_block import OneBlock
from pretrain.nets.fast_cpu import softplus
from pretrain.nets.noise import chance_like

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
    # The persistent chains' hidden units.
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
        return (
            bias if self.whole_rows else bias.repeat_interleave(self.weight[0].numel() // len(bias))
        )

    def hidden_input(self, visible: Tensor) -> Tensor:
        inputs = self.block.standardise(visible)
        return full_precision(F.linear(inputs, self.weight, self.block.linear.bias))

    def visible_input(self, hidden: Tensor) -> Tensor:
        return full_precision((hidden * self.block.gain) @ self.weight) + self.visible_bias

    def free_energy(self, visible: Tensor, hidden_input: Tensor) -> Tensor:
        from_hidden = softplus(hidden_input) if self.binary else hidden_input.square() / 2
        from_visible = self.likelihood.energy(visible) - (visible * self.visible_bias).sum(1)
        return from_visible - from_hidden.sum(1)

    @torch.no_grad()
    def draw_hidden(self, hidden_input: Tensor) -> Tensor:
        if self.binary:
            return chance_like(hidden_input.sigmoid(), hidden_input)
        return hidden_input + torch.randn_like(hidden_input)

    @torch.no_grad()
    def gibbs(self, hidden: Tensor, steps: int) -> Tensor:
        """The visible units, `steps` draws of them after `hidden`."""
        visible = self.likelihood.draw(self.visible_input(hidden))
        for _ in range(steps - 1):
            hidden = self.draw_hidden(self.hidden_input(visible))
            visible = self.likelihood.draw(self.visible_input(hidden))
        return visible

    def loss(self, batch: Batch) -> Terms:
        with torch.no_grad():
            data = self.block.restore(self.vectors(batch.x))
            from_data = self.hidden_input(data)
            persists = self.settings.persistent and self.training
            start = self.chain if persists and len(self.chain) else self.draw_hidden(from_data)
            fantasy = self.gibbs(start, self.settings.steps)
            from_fantasy = self.hidden_input(fantasy)
            if persists:
                self.chain.resize_as_(start).copy_(self.draw_hidden(from_fantasy))
        both = torch.cat([data, fantasy])
        hidden_input = _KnownLinear.apply(
            torch.cat([from_data, from_fantasy]),
            self.block.standardise(both),
            self.weight,
            self.block.linear.bias,
        )
        of_data, of_fantasy = self.free_energy(both, hidden_input).view(2, -1).mean(1)
        return {"free_energy_gap": of_data - of_fantasy}

    def mean_field(self, visible: Tensor) -> Tensor:
        """The expected visible units, given the expected hidden ones."""
        hidden = self.block.activation.apply(self.hidden_input(visible))
        return self.likelihood.expected(self.visible_input(hidden))

    def rebuild(self, vectors: Tensor) -> Tensor:
        return self.block.standardise(self.mean_field(self.block.restore(vectors)))

    def sample(self, count: int) -> Tensor:
        start = self.likelihood.draw(self.visible_bias.expand(count, -1))
        if not self.whole_rows:
            raise UserError("this model describes patches, not images; train it with net=mlp")
        visible = self.gibbs(self.draw_hidden(self.hidden_input(start)), SAMPLING_STEPS)
        return self.mean_field(visible).view(count, *self.block.in_shape)


class _KnownLinear(torch.autograd.Function):
    """The output of a linear map that sampling has already computed, with that map's gradient.

    This saves computing it again, and one product gives the gradient for data and chain together.
    """

    @staticmethod
    def forward(ctx: Any, output: Tensor, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        device = "cuda" if inputs.is_cuda else "cpu"
        if torch.is_autocast_enabled(device):
            inputs = inputs.to(torch.get_autocast_dtype(device))
        ctx.save_for_backward(inputs)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs,) = ctx.saved_tensors
        return None, None, gradient.to(inputs.dtype).T @ inputs, gradient.sum(0)

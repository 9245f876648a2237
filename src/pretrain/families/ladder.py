"""The ladder network."""

import math
from itertools import pairwise
from typing import Annotated, Any, cast

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.config.stages import StageName
from pretrain.errors import UserError
from pretrain.families.base import Batch, Family, Span, Terms
from pretrain.families.common.likelihood import full_precision
from pretrain.nets.blocks import BlockSpec, Dense, LinearBlock


class Ladder(Family):
    """A noisy encoder classifies, and a decoder denoises each of its layers (Rasmus et al. 2015).

    A layer normalises Wh, adds noise, then applies its bias, its scale (fixed under ReLU) and its
    activation. Layer l costs weights[l] · mean(((ẑ − μ)/σ − z)²), with z, μ and σ from the clean
    path; the last weight serves all higher layers. The output layer ends up in the network's head.
    """

    class Settings(Family.Settings):
        noise: NonNegativeFloat
        weights: Annotated[list[NonNegativeFloat], Field(min_length=1)]

    owns_head = True

    def __init__(self, span: Span, settings: Settings) -> None:
        super().__init__(span, settings)
        if span.front:
            raise UserError("the ladder cannot denoise this block's input; use another family")
        if not all(type(block) is Dense and block.spec.batch_norm for block in span.blocks):
            raise UserError(
                "the ladder is dense and normalised; use net.block=dense net.batch_norm=true"
            )
        if span.blocks.readout != "top":
            raise UserError("the ladder classifies from its top layer; use net.readout=top")
        self.top = Dense(BlockSpec(span.blocks.out_shape, span.outputs, "linear", batch_norm=True))
        widths = [math.prod(span.blocks.in_shape), *(layer.out_shape[0] for layer in self.layers)]
        self.down = nn.ModuleList(
            nn.Linear(above, below, bias=False) for below, above in pairwise(widths)
        )
        self.denoisers = nn.ModuleList(map(Denoiser, widths))

    @classmethod
    def for_stage(cls, stage: StageName, span: Span, settings: Any) -> Family:
        if stage != "joint":
            raise UserError(
                "the ladder trains only with labels; use 'stages=[joint]' and a data.target"
            )
        return cls(span, settings)

    @property
    def layers(self) -> tuple[LinearBlock, ...]:
        return cast(tuple[LinearBlock, ...], (*self.span.blocks, self.top))

    @property
    def elements(self) -> int:
        return 1

    def encode(
        self, x: Tensor, noisy: bool
    ) -> tuple[list[Tensor], list[tuple[Tensor, Tensor]], Tensor]:
        """Each layer's z (the input first), the μ and σ that normalised it, and the output."""
        spread = self.settings.noise if noisy and self.training else 0

        def perturbed(z: Tensor) -> Tensor:
            return z.add(torch.randn_like(z), alpha=spread) if spread else z

        h = perturbed(x.flatten(1))
        zs, statistics = [h], []
        for layer in self.layers:
            norm: Any = layer.norm
            pre = full_precision(layer.linear(h))
            mean, variance = norm.running_mean, norm.running_var
            if layer.training:
                mean = pre.mean(0)
                variance = (pre - mean).square().mean(0)
            if layer.training and not noisy:
                norm.running_mean.lerp_(mean.detach(), norm.momentum)
                norm.running_var.lerp_(variance.detach(), norm.momentum)
            std = (variance + norm.eps).sqrt()
            z = perturbed((pre - mean) / std)
            statistics.append((mean, std))
            zs.append(z)
            scale = norm.weight.detach() if layer.spec.activation == "relu" else norm.weight
            h = layer.activation.apply(torch.addcmul(norm.bias, z, scale))
        return zs, statistics, h

    def denoise(self, zs: list[Tensor], output: Tensor) -> list[Tensor]:
        """ẑ of each layer, lowest first."""
        above = output.softmax(1) if self.span.outputs > 1 else output
        estimates = [self.denoisers[-1](zs[-1], above)]
        for k in reversed(range(len(self.down))):
            estimates.append(self.denoisers[k](zs[k], full_precision(self.down[k](estimates[-1]))))
        return estimates[::-1]

    def predict(self, x: Tensor) -> Tensor:
        return self.encode(x, noisy=True)[2]

    def loss(self, batch: Batch) -> Terms:
        clean, statistics, _ = self.encode(batch.x, noisy=False)
        noisy, _, output = self.encode(batch.x, noisy=True)
        first, *higher = self.denoise(noisy, output)
        estimates = [
            first,
            *((z - mean) / std for z, (mean, std) in zip(higher, statistics, strict=True)),
        ]
        weights = self.settings.weights
        return {
            f"layer_{k}": weights[min(k, len(weights) - 1)] * F.mse_loss(estimate, z)
            for k, (estimate, z) in enumerate(zip(estimates, clean, strict=True))
        }

    def finish(self, head: nn.Linear | None) -> None:
        assert head
        norm: Any = self.top.norm
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        head.weight.copy_(gain[:, None] * self.top.linear.weight)
        head.bias.copy_(norm.bias + gain * (self.top.linear.bias - norm.running_mean))

    def reconstruct(self, x: Tensor) -> Tensor:
        zs, _, output = self.encode(x, noisy=False)
        return self.denoise(zs, output)[0].view_as(x)


class Denoiser(nn.Module):
    """ẑ = (z̃ − m(u))·v(u) + m(u), where m and v are each a₁·s(a₂u + a₃) + a₄u + a₅, per unit."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width, affine=False)
        self.coefficients = nn.Parameter(
            torch.tensor([[[[start] * width]] * 2 for start in (0.0, 1.0, 0.0, 0.0, 0.0)])
        )

    def forward(self, noisy: Tensor, above: Tensor) -> Tensor:
        u, (a1, a2, a3, a4, a5) = self.norm(above), self.coefficients
        mean, share = torch.addcmul(a5, a4, u).addcmul(a1, torch.addcmul(a3, a2, u).sigmoid())
        return torch.lerp(mean, noisy, share)

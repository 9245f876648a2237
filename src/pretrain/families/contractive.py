"""The contractive autoencoder."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from pretrain.families.ae import Autoencoder
from pretrain.families.base import Batch, Terms, batch_loss
from pretrain.families.common.likelihood import full_precision
from pretrain.nets.blocks import Block


class ContractiveAutoencoder(Autoencoder):
    """L(x, g(f(x))) + weight · ‖∂f/∂x‖²_F (Rifai et al. 2011).

    The Jacobian is exact for any activation, pooling and padding; batch norm's statistics count as
    constants. Over several blocks, each block's own penalty is added.
    """

    class Settings(Autoencoder.Settings):
        weight: NonNegativeFloat

    def loss(self, batch: Batch) -> Terms:
        code, penalties = batch.x, []
        for block in self.span.blocks:
            code, squares = code_and_jacobian(block, code)
            penalties.append(batch_loss(full_precision(squares)))
        return {
            "reconstruction": batch_loss(self.likelihood.errors(self.decoder(code), batch.x)),
            "contraction": self.settings.weight * torch.stack(penalties).sum(),
        }


def code_and_jacobian(block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
    """The code, and for each input the sum over units of its squared derivative.

    A unit's derivative is its slope times a weight, so the squares are one pass back through the
    block with squared slopes and squared weights.
    """
    pooled, unpool = block.pooled(x)
    code, pull_back = torch.func.vjp(block.activation.apply, full_precision(block.norm(pooled)))[:2]
    slopes = pull_back(torch.ones_like(code))[0].square()
    if isinstance(norm := block.norm, nn.BatchNorm1d | nn.BatchNorm2d):
        by_unit = full_precision(pooled).transpose(0, 1).flatten(1)
        variance = by_unit.var(1, correction=0) if norm.training else norm.running_var
        assert variance is not None
        gains = norm.weight.square() / (variance + norm.eps)
        slopes = slopes * gains.view(-1, *[1] * (code.dim() - 2))
    return code, block.transpose(slopes, block.linear.weight.square(), unpool)

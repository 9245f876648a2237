"""The contractive autoencoder."""

from collections.abc import Callable

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from pretrain.families.ae import Autoencoder
from pretrain.families.base import Batch, Terms, batch_loss
from pretrain.families.common.likelihood import exact, full_precision
from pretrain.nets.blocks import Block, Conv, Dense
from pretrain.nets.convolution import convolve
from pretrain.nets.noise import chance_like

Map = Callable[[Tensor], Tensor]


class ContractiveAutoencoder(Autoencoder):
    """L(x, g(f(x))) + weight · ‖∂f/∂x‖²_F (Rifai et al. 2011).

    For `Dense` and `Conv` the Jacobian is exact, for any activation, pooling and padding; batch
    norm's statistics count as constants. For any other block the penalty is Hutchinson's unbiased
    estimate, ‖vᵀ ∂f/∂x‖² for random signs v. Over several blocks, their penalties are added.
    """

    class Settings(Autoencoder.Settings):
        weight: NonNegativeFloat

    def loss(self, batch: Batch) -> Terms:
        code, penalties = batch.x, []
        for block in self.span.blocks:
            if isinstance(block, Dense | Conv) and type(block) in (Dense, Conv):
                code, penalty = exact_penalty(block, code)
            else:
                code, penalty = estimated_penalty(block, code)
            penalties.append(penalty / len(code))
        return {
            "reconstruction": batch_loss(self.likelihood.errors(self.decoder(code), batch.x)),
            "contraction": self.settings.weight * torch.stack(penalties).sum(),
        }


def exact_penalty(block: Dense | Conv, x: Tensor) -> tuple[Tensor, Tensor]:
    """The code, and the squared norms of the rows' Jacobians, summed.

    A unit's gradient is its slope times its weights, so it adds slope² · ‖weights‖².
    """
    around_norm: list[Tensor] = []
    with block.norm.register_forward_hook(lambda _, inputs, z: around_norm.extend([*inputs, z])):
        code, unpool = block.what_where(x)
    pooled, normalised = map(full_precision, around_norm)
    slopes = _pull_back(block.activation.apply, normalised, torch.ones_like)[1].square()

    norms = (block.linear.weight * block.gain).square().sum(1)
    if unpool:
        # At a border, the weights that fall on the padding have no input to count for.
        with exact():
            inside = norms.new_ones(1, 1, *block.in_shape[1:])
            norms = convolve(inside, norms[:, None], block.spec.dilation)[0]
        slopes = unpool(slopes)
    per_unit = (slopes.sum(0) * norms).reshape(len(norms), -1).sum(1)
    norm = block.norm
    if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
        other_axes = [0, *range(2, pooled.dim())]
        variance = pooled.var(other_axes, correction=0) if norm.training else norm.running_var
        assert variance is not None
        per_unit = per_unit * norm.weight.square() / (variance + norm.eps)
    return code, per_unit.sum()


def estimated_penalty(block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
    """As `exact_penalty`, in expectation, through the block's own forward pass."""
    # The fused attention kernels have no second derivative.
    with sdpa_kernel(SDPBackend.MATH):
        code, gradient = _pull_back(block, x, lambda code: 2 * chance_like(0.5, code) - 1)
    return code, full_precision(gradient).square().sum()


def _pull_back(function: Map, x: Tensor, direction: Map) -> tuple[Tensor, Tensor]:
    """y = function(x), and direction(y)ᵀ ∂y/∂x, which can be differentiated in its turn."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        x = x if x.requires_grad else x.detach().requires_grad_()
        y = function(x)
        return y, torch.autograd.grad(y, x, direction(y), create_graph=differentiable)[0]

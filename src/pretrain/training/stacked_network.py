"""Many dense networks of one shape, computed by batched matrix products.

Tensors are laid out as (members, learners, rows, values).
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from pretrain.nets.blocks import Dense
from pretrain.training.network import Network, smooth_steps


class StackedLinear(nn.Module):
    """The linear maps at one position of every network, as one batched product."""

    def __init__(self, maps: Sequence[nn.Linear], members: int) -> None:
        super().__init__()
        self.maps = tuple(maps)
        # Transposed, so that the product's gradient comes out in the weight's own layout.
        self.weight = nn.Parameter(_stacked([m.weight.T for m in maps], members))
        self.bias = None
        if maps[0].bias is not None:
            self.bias = nn.Parameter(_stacked([m.bias[None] for m in maps], members))

    def forward(self, x: Tensor) -> Tensor:
        rows, weight = x.flatten(0, 1), self.weight.flatten(0, 1)
        if self.bias is None:
            return rows.bmm(weight).unflatten(0, x.shape[:2])
        return self.bias.flatten(0, 1).baddbmm(rows, weight).unflatten(0, x.shape[:2])

    @torch.no_grad()
    def write_back(self) -> None:
        for k, linear in enumerate(self.maps):
            linear.weight.copy_(self.weight.flatten(0, 1)[k].T)
            if self.bias is not None:
                linear.bias.copy_(self.bias.flatten(0, 2)[k])


class StackedNetwork(nn.Module):
    """Computes what each of `networks` does. They are listed member by member."""

    def __init__(self, networks: Sequence[Network], members: int) -> None:
        super().__init__()
        self.numeric_columns = networks[0].numeric_columns
        self.layers = nn.ModuleList()
        self.activations = [block.activation.apply for block in networks[0].stack]
        self.standardisations: list[tuple[Tensor, Tensor] | None] = []
        for blocks in zip(*(network.stack for network in networks), strict=True):
            self.layers.append(StackedLinear([block.linear for block in blocks], members))
            self.standardisations.append(_standardisation(blocks, members))
        self.head = StackedLinear([network.head for network in networks], members)
        if self.numeric_columns:
            self.shortcut = StackedLinear([network.shortcut for network in networks], members)

    def forward(self, x: Tensor, dropout: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        code = x
        parts = zip(self.standardisations, self.layers, self.activations, strict=True)
        for standardisation, linear, activation in parts:
            if standardisation:
                shift, scale = standardisation
                code = shift.addcmul(code, scale)
            code = activation(linear(code))
            code = dropout(code) if dropout else code
        if self.numeric_columns:
            return self.head(code) + self.shortcut(smooth_steps(x[..., : self.numeric_columns]))
        return self.head(code)

    def write_back(self) -> None:
        """Copy the trained weights into the networks."""
        for module in self.modules():
            if isinstance(module, StackedLinear):
                module.write_back()


def _stacked(tensors: Sequence[Tensor], members: int) -> Tensor:
    return torch.stack([t.detach() for t in tensors]).unflatten(0, (members, -1)).contiguous()


def _standardisation(blocks: Sequence[Dense], members: int) -> tuple[Tensor, Tensor] | None:
    """The shift and scale with which the blocks standardise their input, if they do."""
    if not blocks[0].standardises:
        return None
    scale = _stacked([block.scale.view(1, 1) for block in blocks], members)
    return -scale * _stacked([block.centre[None] for block in blocks], members), scale

"""A decoder that mirrors a stack, block by block."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from pretrain.errors import UserError
from pretrain.nets.base import Block, LinearBlock, Shape, as_linear
from pretrain.nets.pooling import Unpool
from pretrain.nets.stack import Stack


class Mirror(nn.Module):
    """The affine way back through one block."""

    def __init__(self, block: Block, tied: bool, kernel: int | None) -> None:
        super().__init__()
        if not block.decodable:
            raise UserError("these blocks have no way back to decode by; use another net or family")
        if tied and not as_linear(block):
            raise UserError(
                "a tied decoder needs blocks with one weight matrix; use family.tied=false"
            )
        # In a tuple, so that the block's parameters are not counted or saved as the decoder's.
        self._block = (block,)
        self.bias = nn.Parameter(torch.zeros(_bias_shape(block)))
        weight = block.decoder_weight()
        if kernel and weight.dim() > 2:
            window = [kernel] * (weight.dim() - 2)
            weight = nn.init.xavier_uniform_(torch.empty(*weight.shape[:2], *window))
        self.own_weight = None if tied else nn.Parameter(weight)

    @property
    def block(self) -> Block:
        return self._block[0]

    @property
    def weight(self) -> Tensor:
        if self.own_weight is None:
            return cast(LinearBlock, self.block).linear.weight
        return self.own_weight

    @property
    def gain(self) -> Tensor | float:
        """A tied decoder is the adjoint of the block's whole affine map, its scaling included."""
        return self.block.gain if self.own_weight is None else 1.0

    def forward(self, code: Tensor, unpool: Unpool | None = None) -> Tensor:
        output = self.block.transpose(code, self.weight, unpool)
        if isinstance(self.gain, Tensor):
            output = output * self.gain
        return output + self.bias.to(output.dtype)

    @torch.no_grad()
    def start_at(self, mean: Tensor) -> None:
        """Set the bias so that an empty code decodes to `mean`, or to its average per channel."""
        self.bias.copy_(mean.sum_to_size(self.bias.shape) * self.bias.numel() / mean.numel())


def _bias_shape(block: Block) -> Shape:
    """One value for each channel of a map, and otherwise for each input."""
    channels, *sides = block.in_shape
    return (channels, *[1] * len(sides)) if block.keeps_maps else block.in_shape


class Decoder(nn.Module):
    """`mirrors[k]` undoes block k. The last output is affine: means, or logits."""

    def __init__(self, stack: Stack, tied: bool = False, kernel: int | None = None) -> None:
        super().__init__()
        self.mirrors = tuple(Mirror(block, tied, kernel) for block in stack)
        for index, mirror in enumerate(self.mirrors):
            self.add_module(str(index), mirror)

    def trace(self, code: Tensor, unpools: Sequence[Unpool | None] = ()) -> list[Tensor]:
        """The reconstruction of every block's input, lowest first."""
        maps = []
        for k in reversed(range(len(self.mirrors))):
            code = self.mirrors[k](code, unpools[k] if unpools else None)
            if k:
                code = self.mirrors[k - 1].block.activation.apply(code)
            maps.append(code)
        return maps[::-1]

    def forward(self, code: Tensor, unpools: Sequence[Unpool | None] = ()) -> Tensor:
        return self.trace(code, unpools)[0]

    @torch.no_grad()
    def adopt(self, earlier: "Decoder", logits: bool) -> None:
        """Go on from what an earlier stage's decoder learned about the same blocks.

        `logits` says whether its last output was one. If not, and a sigmoid now follows it, the
        map is passed through the inverse of that sigmoid's tangent.
        """
        learned = {mirror.block: mirror for mirror in earlier.mirrors}
        for k, mirror in enumerate(self.mirrors):
            if mirror.block not in learned:
                continue
            before = learned[mirror.block]
            mirror.bias.copy_(before.bias)
            if mirror.own_weight is not None:
                mirror.own_weight.copy_(before.weight * before.gain)
            squashed = k and self.mirrors[k - 1].block.spec.activation == "sigmoid"
            was_last = mirror.block is earlier.mirrors[0].block
            if squashed and was_last and not logits and mirror.own_weight is not None:
                mirror.own_weight.mul_(4)
                mirror.bias.mul_(4).sub_(2)

"""The stack of blocks whose weights survive pretraining, and the network that adds a head."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from pretrain.config.net import NetConfig
from pretrain.errors import UserError
from pretrain.nets.blocks import Block, BlockSpec, Conv, Dense, Shape
from pretrain.nets.pooling import Pooling, Unpool, hard_pool
from pretrain.plugins import locate
from pretrain.seeding import seeded

BLOCKS: dict[str, type[Block]] = {"dense": Dense, "conv": Conv}


class Stack(nn.Module):
    def __init__(self, blocks: Iterable[Block]) -> None:
        super().__init__()
        self.blocks = tuple(blocks)
        for index, block in enumerate(self.blocks):
            self.add_module(str(index), block)

    def __iter__(self) -> Iterator[Block]:
        return iter(self.blocks)

    def __len__(self) -> int:
        return len(self.blocks)

    def part(self, start: int, stop: int | None = None) -> "Stack":
        """Some of the blocks, shared rather than copied."""
        return Stack(self.blocks[start:stop])

    @property
    def in_shape(self) -> Shape:
        return self.blocks[0].in_shape

    @property
    def out_shape(self) -> Shape:
        return self.blocks[-1].out_shape

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x

    def what_where(
        self, x: Tensor, pooling: Pooling = hard_pool
    ) -> tuple[list[Tensor], list[Unpool | None]]:
        """Each block's code, and its way back through the pooling."""
        codes, unpools = [], []
        for block in self.blocks:
            x, unpool = block.what_where(x, pooling)
            codes.append(x)
            unpools.append(unpool)
        return codes, unpools


class Network(nn.Module):
    """A stack under a linear head."""

    def __init__(self, stack: Stack, outputs: int) -> None:
        super().__init__()
        self.stack = stack
        # Seeded only to leave the caller's generator as it was.
        with seeded(0):
            self.head = nn.Linear(math.prod(stack.out_shape), outputs)
        # A random head would send random gradients through the pretrained blocks.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, x: Tensor, dropout: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """`dropout` acts wherever a code enters a dense map that is being trained."""
        for index, block in enumerate(self.stack):
            drops = index and block.training and len(block.out_shape) == 1
            x = block(dropout(x) if drops else x)
        return self.head(dropout(x.flatten(1)))


def block_class(name: str) -> type[Block]:
    return BLOCKS.get(name) or locate(name, Block)


def build_stack(net: NetConfig, shape: Shape, seed: int) -> Stack:
    assert net.widths != "auto" and net.batch_norm != "auto"
    kind = block_class(net.block)
    depth = len(net.widths)
    activations = _per_block("activation", net.activation, depth + len(net.dense))
    kernels = _per_block("kernel", net.kernel, depth)
    pools = _per_block("pool", net.pool, depth)
    blocks = []
    for k, width in enumerate([*net.widths, *net.dense]):
        common = (shape, width, activations[k], net.batch_norm)
        try:
            with seeded(seed, "init", k):
                if k < depth:
                    block = kind(BlockSpec(*common, kernels[k], pools[k]), **net.options)
                else:
                    block = Dense(BlockSpec(*common))
        except (UserError, TypeError) as error:
            raise UserError(f"block {k + 1}: {error}") from error
        if not (hasattr(block, "linear") and hasattr(block, "out_shape")):
            raise UserError(f"{net.block} must set `linear` and `out_shape`, as Dense and Conv do")
        blocks.append(block)
        shape = block.out_shape
    return Stack(blocks)


def _per_block(key: str, value: Any, depth: int) -> list[Any]:
    if not isinstance(value, list):
        return [value] * depth
    if len(value) != depth:
        raise UserError(f"net.{key} has {len(value)} values for {depth} blocks; give 1 or {depth}")
    return value

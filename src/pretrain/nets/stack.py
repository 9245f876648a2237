"""The stack of blocks whose weights survive pretraining."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pretrain.config.net import NetConfig, Readout
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.nets.blocks import Block, BlockSpec, Dense, Shape
from pretrain.nets.pooling import Pooling, Unpool, hard_pool
from pretrain.plugins import locate
from pretrain.seeding import seeded

# The short names of `net.block`. A module is imported only when its block is used.
BLOCKS = {
    "dense": "pretrain.nets.blocks.Dense",
    "conv": "pretrain.nets.blocks.Conv",
    "resnet": "pretrain.nets.residual.Residual",
    "wide": "pretrain.nets.wide.Wide",
    "wide_signal": "pretrain.nets.wide_signal.WideSignal",
    "words": "pretrain.nets.words.BagOfWords",
    "identity": "pretrain.nets.blocks.Identity",
    "transformer": "pretrain.nets.transformer.Transformer",
    "recursive": "pretrain.nets.recursive.Recursive",
}
WINDOW_KEYS = ("kernel", "pool", "dilation")


class Stack(nn.Module):
    """Blocks in order. Calling it gives the top block's code; `features` gives what a head sees."""

    def __init__(self, blocks: Iterable[Block], readout: Readout = "top") -> None:
        super().__init__()
        self.blocks = tuple(blocks)
        self.readout = readout
        for index, block in enumerate(self.blocks):
            self.add_module(str(index), block)

    def __iter__(self) -> Iterator[Block]:
        return iter(self.blocks)

    def __len__(self) -> int:
        return len(self.blocks)

    def part(self, start: int, stop: int | None = None) -> "Stack":
        """Some of the blocks, shared rather than copied."""
        return Stack(self.blocks[start:stop], self.readout)

    @property
    def in_shape(self) -> Shape:
        return self.blocks[0].in_shape

    @property
    def out_shape(self) -> Shape:
        return self.blocks[-1].out_shape

    @property
    def multiply_adds(self) -> int:
        """About how many a forward pass of one row takes."""
        return sum(block.multiply_adds for block in self.blocks)

    @property
    def feature_counts(self) -> list[int]:
        """How many of the features come from each block that is read."""
        return [block.feature_count for block in self.blocks[self._first_read :]]

    @property
    def feature_count(self) -> int:
        return sum(self.feature_counts)

    @property
    def _first_read(self) -> int:
        return 0 if self.readout == "all" else len(self.blocks) - 1

    @torch.no_grad()
    def prepare(self, rows: Rows) -> None:
        """Prepare each block in turn, on the codes of those below it."""
        for block in self.blocks:
            block.prepare(rows)
            rows = rows.map(block)

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x

    def features(self, x: Tensor, dropout: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """What a head sees of the batch `x`, as (rows, `feature_count`).

        `dropout` acts wherever a code enters a dense block that is being trained.
        """
        codes = []
        for index, block in enumerate(self.blocks):
            if dropout and index and block.training and len(block.out_shape) == 1:
                x = dropout(x)
            x = block(x)
            codes.append(x)
        return self.read(codes)

    def read(self, codes: Sequence[Tensor]) -> Tensor:
        """The features, given every block's code."""
        pairs = list(zip(self.blocks, codes, strict=True))[self._first_read :]
        parts = [block.read(code) for block, code in pairs]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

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


def block_class(name: str) -> type[Block]:
    return locate(BLOCKS.get(name, name), Block)


def build_stack(net: NetConfig, shape: Shape, seed: int, vocabulary: int = 0) -> Stack:
    """The stack for input rows of `shape`, which are token ids if there is a `vocabulary`.

    Each block is initialised from a random stream of its own.
    """
    net = block_class(net.block).layout(net, shape)
    kind = block_class(net.block)
    assert net.widths != "auto" and net.batch_norm != "auto" and net.readout != "auto"
    depth = len(net.widths)
    activations = _per_block("activation", net.activation, depth + len(net.dense))
    windows = {key: _per_block(key, getattr(net, key), depth) for key in WINDOW_KEYS}
    blocks = []
    for k, width in enumerate([*net.widths, *net.dense]):
        window = {key: values[k] for key, values in windows.items()} if k < depth else {}
        spec = BlockSpec(
            shape,
            width,
            activations[k],
            net.batch_norm,
            standardise=net.standardise,
            index=k,
            vocabulary=0 if k else vocabulary,
            **window,
        )
        try:
            with seeded(seed, "init", k):
                block = kind(spec, **net.options) if k < depth else Dense(spec)
        except (UserError, TypeError) as error:
            raise UserError(f"block {k + 1}: {error}") from error
        if not hasattr(block, "out_shape"):
            raise UserError(f"{net.block} must set `out_shape`, as Dense and Conv do")
        blocks.append(block)
        shape = block.out_shape
    return Stack(blocks, net.readout)


def _per_block(key: str, value: Any, depth: int) -> list[Any]:
    if not isinstance(value, list):
        return [value] * depth
    if len(value) != depth:
        raise UserError(f"net.{key} has {len(value)} values for {depth} blocks; give 1 or {depth}")
    return value

"""What a block is: a module with shapes, one forward pass, and a way to decode its code."""

import math
from dataclasses import dataclass
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from pretrain.config.net import NetConfig
from pretrain.data.rows import Rows
from pretrain.nets.activations import ACTIVATIONS, Bounds
from pretrain.nets.convolution import transposed_convolution
from pretrain.nets.layouts import conv_layout, dense_layout
from pretrain.nets.pooling import Pooling, Unpool, hard_pool, max_pool, upsample

Shape = tuple[int, ...]


@dataclass(frozen=True)
class BlockSpec:
    """One block's share of the `net` settings, and the shape of a row that enters it."""

    in_shape: Shape
    width: int
    activation: str = "relu"
    batch_norm: bool = False
    kernel: int = 3
    pool: int = 2
    dilation: int = 1
    standardise: bool = False
    # How many blocks lie below this one.
    index: int = 0
    # How many token ids there are, where the input is text; otherwise 0.
    vocabulary: int = 0


class Block(nn.Module):
    """One layer of the stack. A subclass sets `out_shape` and writes `pre_activation`.

    Shapes leave out the batch axis, and maps have their channels first. Every family computes the
    code with `forward`, so whatever a subclass adds to it is trained.
    """

    out_shape: Shape
    # False where no decoder can lead from the code back to the input.
    decodable: ClassVar[bool] = True
    # What the rows are that `core` trains on, such as "patches"; see `core`.
    core_kind: ClassVar[str] = ""
    # True where the block is just its front end and its core, so that all stages train the core.
    core_is_whole: ClassVar[bool] = False

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        self.in_shape = spec.in_shape
        self.activation = ACTIVATIONS[spec.activation]
        self._pooling: Pooling | None = None
        self._unpool: Unpool | None = None

    @classmethod
    def layout(cls, net: NetConfig, shape: Shape) -> NetConfig:
        """Return `net` with a value for each key that is `auto`, for input rows of `shape`."""
        return conv_layout(net, shape) if len(shape) > 1 else dense_layout(net, shape)

    def prepare(self, rows: Rows) -> None:
        """Fit statistics of the block's input, without labels, before the block first trains.

        A pretrained arm and its control both get this. Keep the results in buffers.
        """

    def pre_activation(self, x: Tensor) -> Tensor:
        """The code of the batch `x`, before the activation."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.activation.apply(self.pre_activation(x))

    def read(self, code: Tensor) -> Tensor:
        """What a head sees of a batch of codes, as (rows, `feature_count`)."""
        return code.flatten(1)

    @property
    def feature_count(self) -> int:
        """How many values `read` gives for a row."""
        return math.prod(self.out_shape)

    @property
    def bounds(self) -> Bounds:
        """The range of the code."""
        return self.activation.bounds

    @property
    def keeps_maps(self) -> bool:
        """Whether both input and code are maps, over a signal's steps or an image's pixels."""
        return len(self.in_shape) == len(self.out_shape) > 1

    @property
    def multiply_adds(self) -> int:
        """About how many a forward pass of one row takes: each weight, at each position."""
        positions = math.prod(self.in_shape[1:]) if self.keeps_maps else 1
        return positions * sum(p.numel() for p in self.parameters() if p.dim() > 1)

    def filters(self) -> Tensor | None:
        """For reports: the pattern in the input that each unit responds to, as (units, ...)."""
        return None

    def pool_maps(self, maps: Tensor) -> Tensor:
        """Max-pool by `spec.pool`. Pooling through this lets a decoder use the switches."""
        if self._pooling:
            maps, self._unpool = self._pooling(maps, self.spec.pool)
            return maps
        return max_pool(maps, self.spec.pool) if self.spec.pool > 1 else maps

    def what_where(self, x: Tensor, pooling: Pooling = hard_pool) -> tuple[Tensor, Unpool | None]:
        """The forward pass with `pooling`: the code, and the way back through `pool_maps`."""
        self._pooling = pooling
        try:
            return self(x), self._unpool
        finally:
            self._pooling = self._unpool = None

    def decoder_weight(self) -> Tensor:
        """The starting weight of an untied decoder, which `transpose` is given."""
        if linear := as_linear(self):
            # Starting as the transpose keeps what the block has learned when a stack is unrolled.
            weight = linear.linear.weight.detach()
            # Arithmetic on a meta tensor would import torch's compiler, which takes a second.
            return weight.clone() if weight.is_meta else weight * self.gain
        if self.keeps_maps:
            window = [self.spec.kernel] * (len(self.in_shape) - 1)
            shape = [self.out_shape[0], self.in_shape[0], *window]
        else:
            shape = [math.prod(self.out_shape), math.prod(self.in_shape)]
        return nn.init.xavier_uniform_(torch.empty(shape))

    def transpose(self, code: Tensor, weight: Tensor, unpool: Unpool | None = None) -> Tensor:
        """Map a batch of codes linearly to the input's shape, with a decoder's `weight`."""
        if not self.keeps_maps:
            return (code.flatten(1) @ weight).unflatten(1, self.in_shape)
        maps = unpool(code) if unpool else upsample(code, self.in_shape[1:], self.spec.pool)
        return transposed_convolution(maps, weight, self.spec.dilation)

    @property
    def gain(self) -> Tensor | float:
        """The factor by which `standardise` scales the input."""
        return 1.0

    def standardise(self, vectors: Tensor) -> Tensor:
        """Centre and scale flat inputs as the forward pass does."""
        return vectors

    def restore(self, vectors: Tensor) -> Tensor:
        """The inverse of `standardise`."""
        return vectors

    @property
    def core(self) -> "Block | None":
        """Behind a fixed front end, the dense block that a family trains in this one's place."""
        return None

    def core_rows(self, rows: Rows) -> Rows:
        """The front end's output for `rows`, which is what `core` trains on."""
        raise NotImplementedError


class LinearBlock(Block):
    """A block with one weight matrix, `linear`, which tied decoders and one-block families need."""

    linear: nn.Linear | nn.Conv1d | nn.Conv2d
    norm: nn.Module

    def patches(self, x: Tensor, per_row: int | None = None) -> Tensor:
        """The vectors that `linear` acts on: all of them, or `per_row` random ones of each row."""
        raise NotImplementedError

    def initialise(self) -> None:
        """Give `linear` Glorot's random weights, and no bias."""
        nn.init.xavier_uniform_(self.linear.weight)
        if self.linear.bias is not None:
            nn.init.zeros_(self.linear.bias)


def as_linear(block: Block) -> LinearBlock | None:
    """The block if it has one weight matrix: `linear`, and its own `patches` or `transpose`."""
    describes_it = hasattr(block, "patches") or type(block).transpose is not Block.transpose
    return cast(LinearBlock, block) if describes_it and hasattr(block, "linear") else None

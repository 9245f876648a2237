"""One layer of the stack: linear map, pooling, normalisation, activation.

Pooling comes first because the steps after it then touch a quarter of the values; for a rising
activation the result is the same.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.errors import UserError
from pretrain.nets.activations import ACTIVATIONS
from pretrain.nets.pooling import Pooling, Unpool, hard_pool, max_pool, upsample

Shape = tuple[int, ...]

VECTOR_CHANNELS = 16
MIN_ROWWISE_VALUES = 2**16


@dataclass(frozen=True)
class BlockSpec:
    in_shape: Shape
    width: int
    activation: str = "relu"
    batch_norm: bool = False
    kernel: int = 3
    pool: int = 2


class Block(nn.Module):
    """What families may ask of a block. Shapes leave out the batch axis."""

    linear: nn.Linear | nn.Conv2d
    norm: nn.Module
    out_shape: Shape
    # Shape of a bias on the input side: one value per input, or one per channel.
    in_bias_shape: Shape
    # False where the linear map acts on features of the input, so that it has no way back.
    linear_in_input = True

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        self.in_shape = spec.in_shape
        self.activation = ACTIVATIONS[spec.activation]

    def pre_activation(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.activation.apply(self.pre_activation(x))

    def pooled(self, x: Tensor, pooling: Pooling = hard_pool) -> tuple[Tensor, Unpool | None]:
        """What enters the norm, and the way back through the pooling if the block pools."""
        return self.linear(self.patches(x)), None

    def what_where(self, x: Tensor, pooling: Pooling = hard_pool) -> tuple[Tensor, Unpool | None]:
        """The code, and the way back through the pooling."""
        return self(x), None

    def transpose(self, code: Tensor, weight: Tensor, unpool: Unpool | None = None) -> Tensor:
        """Map a code back to the input's shape, by the adjoint of the linear map with `weight`."""
        raise NotImplementedError

    def patches(self, x: Tensor, per_row: int | None = None) -> Tensor:
        """The vectors that the linear map acts on, all or a random few of each row's.

        This is how a dense method fits any block.
        """
        raise NotImplementedError

    def initialise(self) -> None:
        nn.init.xavier_uniform_(self.linear.weight)
        if self.linear.bias is not None:
            nn.init.zeros_(self.linear.bias)


class Dense(Block):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(spec)
        self.linear = nn.Linear(math.prod(spec.in_shape), spec.width)
        self.norm = nn.BatchNorm1d(spec.width) if spec.batch_norm else nn.Identity()
        self.out_shape = (spec.width,)
        self.in_bias_shape = spec.in_shape
        self.initialise()

    def pre_activation(self, x: Tensor) -> Tensor:
        return self.norm(self.linear(x.flatten(1)))

    def transpose(self, code: Tensor, weight: Tensor, unpool: Unpool | None = None) -> Tensor:
        return (code @ weight).unflatten(1, self.in_shape)

    def patches(self, x: Tensor, per_row: int | None = None) -> Tensor:
        return x.flatten(1)


class Conv(Block):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(spec)
        if len(spec.in_shape) != 3:
            raise UserError("a convolution needs images; use net=mlp")
        if spec.kernel % 2 == 0:
            raise UserError(f"net.kernel must be odd, not {spec.kernel}")
        channels, height, width = spec.in_shape
        if min(height, width) < spec.pool:
            raise UserError(
                f"nothing is left of a {height}×{width} map after pooling by {spec.pool}; "
                "use fewer net.widths or net.pool=1"
            )
        self.linear = nn.Conv2d(channels, spec.width, spec.kernel, padding=spec.kernel // 2)
        self.norm = nn.BatchNorm2d(spec.width) if spec.batch_norm else nn.Identity()
        self.out_shape = (spec.width, height // spec.pool, width // spec.pool)
        self.in_bias_shape = (channels, 1, 1)
        self.initialise()
        # Channels-last weights make the maps channels-last too, which about halves a step's time.
        self.linear.weight.data = self.linear.weight.data.to(memory_format=torch.channels_last)

    def pre_activation(self, x: Tensor) -> Tensor:
        z = self.linear(x)
        return self.norm(max_pool(z, self.spec.pool) if self.spec.pool > 1 else z)

    def pooled(self, x: Tensor, pooling: Pooling = hard_pool) -> tuple[Tensor, Unpool | None]:
        return pooling(self.linear(x), self.spec.pool)

    def what_where(self, x: Tensor, pooling: Pooling = hard_pool) -> tuple[Tensor, Unpool | None]:
        what, unpool = self.pooled(x, pooling)
        return self.activation.apply(self.norm(what)), unpool

    def transpose(self, code: Tensor, weight: Tensor, unpool: Unpool | None = None) -> Tensor:
        maps = unpool(code) if unpool else upsample(code, self.spec.pool, self.in_shape[1:])
        return transposed_convolution(maps, weight)

    def patches(self, x: Tensor, per_row: int | None = None) -> Tensor:
        size, (_, height, width) = self.spec.kernel, self.in_shape
        windows = F.pad(x, [size // 2] * 4).unfold(2, size, 1).unfold(3, size, 1).movedim(1, 3)
        if per_row is None:
            return windows.flatten(3).flatten(0, 2)
        rows = torch.arange(len(x), device=x.device).repeat(per_row)
        return windows[
            rows, torch.randint_like(rows, height), torch.randint_like(rows, width)
        ].flatten(1)


def transposed_convolution(maps: Tensor, weight: Tensor) -> Tensor:
    """Padded to keep the size.

    A CPU computes 16 output channels in the time of one. So for an image's few channels, each row
    of the kernel gets channels of its own, and those are then shifted and added.
    """
    _, channels, size, _ = weight.shape
    if channels * size > VECTOR_CHANNELS or not maps.is_cpu or maps.numel() < MIN_ROWWISE_VALUES:
        return F.conv_transpose2d(maps, weight, padding=size // 2)
    kernel_rows = weight.flatten(1, 2)[:, :, None].contiguous(memory_format=torch.channels_last)
    parts = F.conv_transpose2d(maps, kernel_rows, padding=(0, size // 2)).flatten(2)
    # Folding a column of the kernel is that sum.
    return F.fold(parts, maps.shape[2:], (size, 1), padding=(size // 2, 0))

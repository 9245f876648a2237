"""The plain blocks: a linear map, pooling, normalisation and an activation, in that order.

Pooling comes early because the steps after it then touch a quarter of the values; for a rising
activation the result is the same.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.config.net import NetConfig
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.nets.base import Block, BlockSpec, LinearBlock, Shape
from pretrain.nets.convolution import batch_norm, convolution, use_channels_last, windows
from pretrain.nets.layouts import dense_layout

__all__ = ["Block", "BlockSpec", "Conv", "Dense", "Identity", "LinearBlock", "Shape"]

# Enough rows for a mean or a variance that only sets a starting point.
STATISTICS_ROWS = 2000
# Adam moves every weight by about its rate, so a step moves a unit in proportion to the length of
# its input. However many inputs there are, a row is given at most the length of this many.
MAX_SQUARED_LENGTH = 64


class Dense(LinearBlock):
    """A fully connected layer over the flattened input."""

    centre: Tensor
    scale: Tensor

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(spec)
        if spec.vocabulary:
            raise UserError("a dense block cannot read token ids; use net=words")
        inputs = math.prod(spec.in_shape)
        self.linear = nn.Linear(inputs, spec.width)
        self.norm = nn.BatchNorm1d(spec.width) if spec.batch_norm else nn.Identity()
        self.out_shape = (spec.width,)
        self.initialise()
        # Batch norm already removes the input's offset and scale.
        self.standardises = spec.standardise and not spec.batch_norm
        if self.standardises:
            self.register_buffer("centre", torch.zeros(inputs))
            self.register_buffer("scale", torch.ones(()))

    @classmethod
    def layout(cls, net: NetConfig, shape: Shape) -> NetConfig:
        return dense_layout(net, shape)

    def prepare(self, rows: Rows) -> None:
        """Centre each input. The data is also scaled, as a whole, so that no input is inflated."""
        if not self.standardises:
            return
        x = rows.spaced(STATISTICS_ROWS).tensor().flatten(1).double()
        variances = x.var(0, correction=0)
        self.centre.copy_(x.mean(0))
        if self.spec.index == 0 and variances.any():
            # How many inputs of equal variance the row amounts to.
            effective_inputs = variances.sum().square() / variances.square().sum()
            squared_length = effective_inputs.clamp_max(MAX_SQUARED_LENGTH)
            self.scale.copy_((squared_length / variances.sum()).sqrt())

    @property
    def gain(self) -> Tensor | float:
        return self.scale if self.standardises else 1.0

    def standardise(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) * self.scale if self.standardises else vectors

    def restore(self, vectors: Tensor) -> Tensor:
        return vectors / self.scale + self.centre if self.standardises else vectors

    def patches(self, x: Tensor, per_row: int | None = None) -> Tensor:
        return self.standardise(x.flatten(1))

    def pre_activation(self, x: Tensor) -> Tensor:
        return self.norm(self.linear(self.standardise(x.flatten(1))))

    def filters(self) -> Tensor | None:
        return self.linear.weight.unflatten(1, self.in_shape)


class Conv(LinearBlock):
    """A convolution over the pixels of an image, or the steps of a signal, and max pooling."""

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(spec)
        self.out_shape = pooled_shape(spec)
        channels, axes = spec.in_shape[0], len(spec.in_shape) - 1
        self.linear = convolution(axes, channels, spec.width, spec.kernel, spec.dilation)
        self.norm = batch_norm(axes, spec.width) if spec.batch_norm else nn.Identity()
        self.initialise()
        use_channels_last(self)

    def pre_activation(self, x: Tensor) -> Tensor:
        return self.norm(self.pool_maps(self.linear(x)))

    def patches(self, x: Tensor, per_row: int | None = None) -> Tensor:
        kernel, dilation = self.spec.kernel, self.spec.dilation
        padded = F.pad(x, [kernel // 2 * dilation] * 2 * (x.dim() - 2))
        return windows(padded, kernel, dilation, per_row)

    def filters(self) -> Tensor | None:
        return self.linear.weight


class Identity(Block):
    """No parameters: the head sees the input itself, which makes the network a linear model."""

    decodable = False

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(spec)
        self.out_shape = spec.in_shape

    @classmethod
    def layout(cls, net: NetConfig, shape: Shape) -> NetConfig:
        return dense_layout(net.fill(widths=[1]).but(activation="linear"), shape)

    def pre_activation(self, x: Tensor) -> Tensor:
        return x


def check_kernel(spec: BlockSpec) -> None:
    if spec.kernel % 2 == 0:
        raise UserError(f"net.kernel must be odd, not {spec.kernel}")


def pooled_shape(spec: BlockSpec) -> Shape:
    """The shape of a convolutional block's code; raises `UserError` where there is none."""
    sides = spec.in_shape[1:]
    if not sides:
        raise UserError("a convolution needs images or signals; use net=mlp")
    check_kernel(spec)
    if min(sides) < spec.pool:
        raise UserError(
            f"nothing is left of a map of {'×'.join(map(str, sides))} after pooling by "
            f"{spec.pool}; use fewer net.widths or net.pool=1"
        )
    return (spec.width, *(side // spec.pool for side in sides))

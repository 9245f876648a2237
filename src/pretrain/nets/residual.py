"""The residual block of `net=resnet`, made to train quickly on a CPU."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.config.net import NetConfig
from pretrain.data.rows import Rows
from pretrain.nets.blocks import Block, BlockSpec, Shape, pooled_shape
from pretrain.nets.convolution import batch_norm, convolution, use_channels_last, windows
from pretrain.nets.whitening import spectrum

# The top blocks' widths. Larger inputs get further blocks of `LOWEST_WIDTH` below these.
WIDTHS = [64, 128, 128]
LOWEST_WIDTH = 32
# Blocks halve the maps until an image has fewer pixels across, or a signal fewer steps, than this.
TOP_SIDE = 7
TOP_STEPS = 24
SIGNAL_KERNEL = 7
# The side of the windows that the first block whitens, by the number of axes.
STEM_WINDOW = {1: 8, 2: 2}
MAX_STEM_COMPONENTS = 32
STEM_ROWS = 500
# As a share of the mean variance.
STEM_RIDGE = 1e-3


class Residual(Block):
    """h = act(norm(pool(conv x))), and the code is act(h + norm(conv h)).

    The first block starts by whitening small windows of the data (Jordan 2024), which speeds up
    training and removes the data's offset and scale. The head reads each map's maximum.
    """

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(spec)
        self.out_shape = pooled_shape(spec)
        channels, axes = spec.in_shape[0], len(spec.in_shape) - 1
        self.stem = WhiteningStem(channels, axes) if spec.index == 0 else None
        if self.stem:
            channels = self.stem.channels
        shape = (spec.width, spec.kernel, spec.dilation, not spec.batch_norm)
        self.first = convolution(axes, channels, *shape)
        self.second = convolution(axes, spec.width, *shape)
        self.first_norm, self.second_norm = (
            batch_norm(axes, spec.width) if spec.batch_norm else nn.Identity() for _ in range(2)
        )
        # The first units start by passing their inputs on, which trains faster than random ones.
        if not self.first.weight.is_meta:
            nn.init.dirac_(self.first.weight.data[:channels])
        use_channels_last(self)

    @classmethod
    def layout(cls, net: NetConfig, shape: Shape) -> NetConfig:
        signal, side = len(shape) == 2, min(shape[1:], default=0)
        halvings = (side // (TOP_STEPS if signal else TOP_SIDE)).bit_length()
        lowest = [LOWEST_WIDTH] * (halvings - len(WIDTHS))
        net = net.fill(widths=lowest + WIDTHS[: max(2, halvings)])
        # Blocks above those keep the size of their maps, which are small already.
        pools = [2 if k < halvings else 1 for k in range(len(net.widths))]
        kernel = SIGNAL_KERNEL if signal else 3
        return net.fill(kernel=kernel, pool=pools, batch_norm=True, readout="top")

    def prepare(self, rows: Rows) -> None:
        if self.stem:
            self.stem.prepare(rows)

    def pre_activation(self, x: Tensor) -> Tensor:
        if self.stem:
            x = self.stem(x)
        h = self.activation.apply(self.first_norm(self.pool_maps(self.first(x))))
        return h + self.second_norm(self.second(h))

    def read(self, code: Tensor) -> Tensor:
        return code.flatten(2).amax(2)

    @property
    def feature_count(self) -> int:
        return self.spec.width

    @property
    def multiply_adds(self) -> int:
        before, after = math.prod(self.in_shape[1:]), math.prod(self.out_shape[1:])
        return before * self.first.weight.numel() + after * self.second.weight.numel()


class WhiteningStem(nn.Module):
    """Both signs of the whitened principal components of each small window. It is not trained."""

    filters: Tensor
    bias: Tensor

    def __init__(self, channels: int, axes: int) -> None:
        super().__init__()
        self.side = STEM_WINDOW[axes]
        size = channels * self.side**axes
        components = min(size, MAX_STEM_COMPONENTS)
        self.channels = 2 * components
        self.register_buffer("filters", torch.zeros(components, channels, *[self.side] * axes))
        self.register_buffer("bias", torch.zeros(components))

    def padded(self, x: Tensor) -> Tensor:
        sides = [(self.side - 1) // 2, self.side // 2]
        return F.pad(x, sides * (x.dim() - 2), mode="replicate")

    def prepare(self, rows: Rows) -> None:
        chunks = rows.spaced(STEM_ROWS).chunks()
        found = spectrum(windows(self.padded(x), self.side) for x in chunks)
        weight = found.whitener(STEM_RIDGE * found.variances.mean())[: len(self.bias)]
        self.filters.copy_(weight.view_as(self.filters))
        self.bias.copy_(-weight @ found.mean)

    def forward(self, x: Tensor) -> Tensor:
        convolve = F.conv1d if x.dim() == 3 else F.conv2d
        x = self.padded(x)
        if x.dim() == 4:
            x = x.contiguous(memory_format=torch.channels_last)
        filters, bias = (torch.cat([part, -part]) for part in (self.filters, self.bias))
        return convolve(x, filters, bias).relu_()

"""The blocks of `net=wide`: many atoms on whitened patches, trained greedily and then left frozen.

A family sees such a block as a dense layer, its core, over a table of whitened patches. The rows
of that layer's weight are the atoms; only their directions matter to the block.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.config.net import NetConfig
from pretrain.data.rows import Rows, chunk_values
from pretrain.nets.activations import ACTIVATIONS, Bounds
from pretrain.nets.blocks import Block, BlockSpec, Dense, Shape, pooled_shape
from pretrain.nets.convolution import windows
from pretrain.nets.stack import block_class
from pretrain.nets.whitening import TINY, spectrum

# A family's table holds this many patches of each of at most this many rows.
PATCHES_PER_ROW = 64
PATCH_ROWS = 1200
# Short atoms let a tied decoder start with an output of about the patches' size.
ATOM_LENGTH = 0.3

# A block holds at most this many responses at once for each value in a chunk of `Rows`.
RESPONSES_PER_VALUE = 32

COLOUR_WIDTHS = [256, 512, 1024]
GREY_WIDTHS = [128, 256, 512]
# Images fewer pixels across than this have few kinds of patch, and get fewer and smaller atoms.
SMALL_SIDE = 16
SMALL_WIDTHS = [64, 256]
# By default, maps fewer positions across than this are not pooled.
MIN_POOLED_SIDE = 7
# Larger images are first shrunk, by a whole factor, to no fewer pixels across than this.
WORKING_SIDE = 32
# More channels than this are narrowed to their principal components.
MAX_CHANNELS = 32
NARROWING_ROWS = 300


class Level(NamedTuple):
    """What differs between a block on pixels and a block on the maps of another."""

    # Added to a patch's variance before dividing by its root, so that a flat patch stays flat.
    floor: float
    # Added to each principal variance of the patches before whitening.
    ridge: float
    # Responses below this many standard deviations count as none.
    threshold: float
    # Whether pooling takes a window's mean, rather than its maximum.
    averages: bool
    # The head reads each map pooled to this many positions across.
    grid: int


ON_PIXELS = Level(floor=0.03, ridge=0.1, threshold=0.5, averages=True, grid=4)
ON_MAPS = Level(floor=0.1, ridge=1.0, threshold=1.0, averages=False, grid=3)


class PatchBlock(Block):
    """What the wide blocks for images and for signals share."""

    decodable = False
    core_kind = "patches"

    def __init__(self, spec: BlockSpec, patch_size: int) -> None:
        super().__init__(spec)
        # `net.activation` is the core's. The block has its own way of rectifying.
        self.activation = ACTIVATIONS["linear"]
        self.dense = Dense(BlockSpec((patch_size,), spec.width, spec.activation))
        reach = ATOM_LENGTH * math.sqrt(3 / patch_size)
        nn.init.uniform_(self.dense.linear.weight, -reach, reach)

    @property
    def core(self) -> Block:
        return self.dense

    @property
    def atoms(self) -> Tensor:
        return F.normalize(self.dense.linear.weight)

    def whitened_patches(self, x: Tensor) -> Tensor:
        """Some random patches of each row, whitened to a mean variance of 1."""
        raise NotImplementedError

    def encode(self, x: Tensor) -> Tensor:
        """The code of a few rows."""
        raise NotImplementedError

    def pre_activation(self, x: Tensor) -> Tensor:
        """A few rows at a time, since each input value has hundreds of responses in memory."""
        if torch.compiler.is_exporting():
            return self.encode(x)
        responses = self.spec.width * math.prod(self.in_shape[1:])
        rows = max(1, RESPONSES_PER_VALUE * chunk_values(x.device) // responses)
        return torch.cat([self.encode(part) for part in x.split(rows)])

    def core_rows(self, rows: Rows) -> Rows:
        patches = rows.spaced(PATCH_ROWS).map(self.whitened_patches).tensor()
        return Rows(patches, rows.device)


class Wide(PatchBlock):
    """Normalise and whiten each patch, project it on the atoms, rectify both signs, and pool.

    Coates and Ng 2012. The code has two maps for each atom, and the head reads them on a grid.
    """

    channel_mean: Tensor
    narrowing: Tensor
    patch_mean: Tensor
    whitener: Tensor
    variances: Tensor

    def __init__(self, spec: BlockSpec) -> None:
        inputs, *sides = spec.in_shape
        shrink = max(1, min(sides, default=0) // WORKING_SIDE)
        sides = [side // shrink for side in sides]
        out_shape = pooled_shape(replace(spec, in_shape=(inputs, *sides), width=2 * spec.width))
        channels = min(inputs, MAX_CHANNELS)
        size = channels * spec.kernel**2
        super().__init__(spec, size)
        self.shrink, self.sides, self.out_shape = shrink, sides, out_shape
        self.level = ON_MAPS if spec.index else ON_PIXELS
        self.register_buffer("channel_mean", torch.zeros(inputs))
        self.register_buffer("narrowing", torch.zeros(channels, inputs))
        self.register_buffer("patch_mean", torch.zeros(size))
        self.register_buffer("whitener", torch.zeros(size, size))
        # Of the whitened patches, whose coordinates are uncorrelated.
        self.register_buffer("variances", torch.ones(size))

    @classmethod
    def layout(cls, net: NetConfig, shape: Shape) -> NetConfig:
        if len(shape) == 2:
            return block_class("wide_signal").layout(net.but(block="wide_signal"), shape)
        side = min(shape[1:], default=0)
        small = side < SMALL_SIDE
        widths = GREY_WIDTHS if shape[0] == 1 else COLOUR_WIDTHS
        net = net.fill(widths=SMALL_WIDTHS if small else widths)
        depth = range(len(net.widths))
        kernels = [5 if k == 0 and not small else 3 for k in depth]
        pools = [2 if side >> k >= MIN_POOLED_SIDE else 1 for k in depth]
        return net.fill(kernel=kernels, pool=pools, batch_norm=False, readout="all")

    def prepare(self, rows: Rows) -> None:
        chunks = rows.spaced(NARROWING_ROWS).chunks()
        found = spectrum(self.shrunk(x).movedim(1, -1).flatten(0, 2) for x in chunks)
        channels, inputs = self.narrowing.shape
        variances = found.variances[:channels]
        if channels < inputs:
            # Half whitened: full whitening would give the weakest components too much say.
            scales = (variances + 0.05 * variances.mean() + TINY) ** -0.25
            narrowing, variances = found.axes[:channels] * scales[:, None], variances * scales**2
        else:
            narrowing = torch.eye(channels).to(found.mean)
        self.channel_mean.copy_(found.mean)
        self.narrowing.copy_(narrowing / (variances.mean() + TINY).sqrt())

        found = spectrum(map(self.normalised_patches, rows.spaced(PATCH_ROWS // 2).chunks()))
        variances = found.variances / (found.variances + self.level.ridge) + TINY
        self.patch_mean.copy_(found.mean)
        self.whitener.copy_(found.whitener(self.level.ridge) / variances.mean().sqrt())
        self.variances.copy_(variances / variances.mean())

    def shrunk(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, self.shrink) if self.shrink > 1 else x

    def narrowed(self, x: Tensor) -> Tensor:
        """The maps from which patches are cut: few, centred, of variance 1, and padded."""
        bias = -self.narrowing @ self.channel_mean
        x = F.linear(self.shrunk(x).movedim(1, -1), self.narrowing, bias)
        reach = self.spec.kernel // 2
        mode = "reflect" if reach < min(self.sides) else "replicate"
        return F.pad(x.movedim(-1, 1).to(self.narrowing.dtype), [reach] * 4, mode=mode)

    def normalised_patches(self, x: Tensor) -> Tensor:
        patches = windows(self.narrowed(x), self.spec.kernel, per_row=PATCHES_PER_ROW)
        patches = patches - patches.mean(1, keepdim=True)
        return patches * (patches.square().mean(1, keepdim=True) + self.level.floor).rsqrt()

    def whitened_patches(self, x: Tensor) -> Tensor:
        return (self.normalised_patches(x) - self.patch_mean) @ self.whitener.T

    def responses(self, x: Tensor) -> Tensor:
        """Each atom's response to each whitened patch, with a mean variance of 1.

        The whitening and the removal of a patch's mean are folded into one convolution.
        """
        atoms, kernel = self.atoms, self.spec.kernel
        atoms = atoms * (atoms.square() * self.variances).sum(1).mean().rsqrt()
        filters = atoms @ self.whitener
        bias = -filters @ self.patch_mean
        filters = (filters - filters.mean(1, keepdim=True)).view(len(atoms), -1, kernel, kernel)
        x = self.narrowed(x).contiguous(memory_format=torch.channels_last)
        mean, squares = (F.avg_pool2d(v.mean(1, keepdim=True), kernel, 1) for v in (x, x.square()))
        contrast = ((squares - mean.square()).relu() + self.level.floor).rsqrt()
        z = F.conv2d(x, filters.contiguous(memory_format=torch.channels_last))
        return torch.addcmul(bias.to(z.dtype)[:, None, None], z, contrast.to(z.dtype))

    def encode(self, x: Tensor) -> Tensor:
        z, size, threshold = self.responses(x), self.spec.pool, self.level.threshold
        if self.level.averages:
            # Windows overlap their neighbours, so that a small shift changes the maps smoothly.
            margin = size // 2
            window = (size + 2 * margin, size, margin)
            signs = z - threshold, -threshold - z
            pooled = [F.avg_pool2d(sign.relu_(), *window) for sign in signs]
        else:
            pooled = [(F.max_pool2d(sign, size) - threshold).relu_() for sign in (z, -z)]
        # The root evens out strong and weak responses; the offset keeps its slope finite.
        return torch.cat(pooled, 1).add_(1e-4).sqrt_()

    @property
    def bounds(self) -> Bounds:
        return 0, math.inf

    def read(self, code: Tensor) -> Tensor:
        sizes, strides = [], []
        for side in self.out_shape[1:]:
            strides.append(max(1, round(side / (self.level.grid + 1))))
            sizes.append(side - (min(self.level.grid, side) - 1) * strides[-1])
        pool = F.avg_pool2d if self.level.averages else F.max_pool2d
        return pool(code, sizes, strides).flatten(1)

    @property
    def feature_count(self) -> int:
        return self.out_shape[0] * math.prod(
            min(self.level.grid, side) for side in self.out_shape[1:]
        )

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.sides) * (self.narrowing.numel() + self.dense.linear.weight.numel())

    def filters(self) -> Tensor | None:
        """The patch that each atom stands for, with the whitening undone."""
        if self.narrowing.shape[0] != self.in_shape[0]:
            return None
        patches = self.atoms @ torch.linalg.pinv(self.whitener).T
        return patches.view(len(patches), -1, self.spec.kernel, self.spec.kernel)

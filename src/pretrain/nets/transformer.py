"""A vision transformer (Dosovitskiy et al. 2021), with one of torch's layers in each block."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from pretrain.config.net import NetConfig
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.nets.activations import ACTIVATIONS
from pretrain.nets.blocks import STATISTICS_ROWS, Block, BlockSpec, Shape
from pretrain.nets.layouts import dense_layout

DEFAULT_WIDTHS = [128] * 4
# The default patch is the smallest that cuts a row into at most this many.
DEFAULT_TOKENS = 64
# Attention's time and memory grow with the square of their number.
MAX_TOKENS = 1024
# Up to this many, the whole matrix of attention is small enough to keep.
PLAIN_TOKENS = 256
HEAD_WIDTH = 32
EXPANSION = 2


class Transformer(Block):
    """Self-attention and a two-layer network, each after a layer norm and added to its input.

    The lowest block first cuts its input into patches of `pool` along each side, embeds them and
    adds their positions; so does a higher block that pools or changes the width. The code is a map
    with one token at each position, and a head reads the mean of the normalised tokens.
    """

    centre: Tensor
    spread: Tensor
    positions: Tensor

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(spec)
        channels, *sides = spec.in_shape
        if not sides:
            raise UserError("a transformer needs images or signals; use net=mlp")
        grid = tuple(math.ceil(side / spec.pool) for side in sides)
        if math.prod(grid) > MAX_TOKENS:
            raise UserError(
                f"patches of {spec.pool} make {math.prod(grid):,} tokens, and the limit is "
                f"{MAX_TOKENS:,}; use a larger net.pool"
            )
        self.out_shape = (spec.width, *grid)
        self.layer = EncoderLayer(spec.width, spec.activation)
        # The activation acts inside the layer, and the code is left as it is.
        self.activation = ACTIVATIONS["linear"]
        self.embeds = spec.index == 0 or self.out_shape != spec.in_shape
        if self.embeds:
            self.embedding = nn.Linear(channels * spec.pool ** len(sides), spec.width)
            self.register_buffer("centre", torch.zeros(channels, *[1] * len(sides)))
            self.register_buffer("spread", torch.ones(()))
            self.register_buffer("positions", sinusoids(grid, spec.width), persistent=False)

    @classmethod
    def layout(cls, net: NetConfig, shape: Shape) -> NetConfig:
        net, patch = net.fill(widths=DEFAULT_WIDTHS), 1
        while math.prod(math.ceil(side / patch) for side in shape[1:]) > DEFAULT_TOKENS:
            patch += 1
        patch = net.pool if isinstance(net.pool, int) else max(2, patch)
        if not isinstance(net.pool, list):
            # One number is the size of a patch, and not a pooling in every block.
            net = net.but(pool=[patch] + [1] * (len(net.widths) - 1))
        return dense_layout(net, shape)

    def prepare(self, rows: Rows) -> None:
        """Standardise the data, so that the positions do not drown out a patch's content."""
        if self.spec.index == 0:
            x = rows.spaced(STATISTICS_ROWS).tensor()
            self.centre.copy_(x.transpose(0, 1).flatten(1).mean(1).view_as(self.centre))
            self.spread.fill_((x - self.centre).std().item() or 1)

    def cut(self, x: Tensor) -> Tensor:
        """Standardised patches as (rows, tokens, values); the last ones are padded with zeros."""
        size, axes = self.spec.pool, range(2, x.dim())
        padding = [amount for side in reversed(x.shape[2:]) for amount in (0, -side % size)]
        x = F.pad((x - self.centre) / self.spread, padding)
        for axis in axes:
            x = x.unfold(axis, size, size)
        return x.movedim(1, len(axes) + 1).flatten(len(axes) + 1).flatten(1, len(axes))

    def join(self, patches: Tensor) -> Tensor:
        """The inverse of `cut`."""
        (channels, *sides), grid, size = self.in_shape, self.out_shape[1:], self.spec.pool
        x = patches.unflatten(2, [channels] + [size] * len(grid)).unflatten(1, grid)
        x = x.movedim(len(grid) + 1, 1)
        for axis, side in enumerate(sides, start=2):
            x = x.movedim(2 + len(grid), axis + 1).flatten(axis, axis + 1).narrow(axis, 0, side)
        return x * self.spread + self.centre

    def tokens(self, x: Tensor) -> Tensor:
        """What enters `layer`, as (rows, tokens, width)."""
        if self.embeds:
            return self.embedding(self.cut(x)) + self.positions
        return x.movedim(1, -1).flatten(1, -2)

    def pre_activation(self, x: Tensor) -> Tensor:
        return self.layer(self.tokens(x)).unflatten(1, self.out_shape[1:]).movedim(-1, 1)

    def read(self, code: Tensor) -> Tensor:
        return F.layer_norm(code.movedim(1, -1).flatten(1, -2), [self.spec.width]).mean(1)

    @property
    def feature_count(self) -> int:
        return self.spec.width

    @property
    def multiply_adds(self) -> int:
        tokens = math.prod(self.out_shape[1:])
        weights = sum(p.numel() for p in self.parameters() if p.dim() > 1)
        return tokens * (weights + 2 * tokens * self.spec.width)

    def decoder_weight(self) -> Tensor:
        """From a token to its own patch."""
        values = self.in_shape[0] * self.spec.pool ** (len(self.in_shape) - 1)
        return nn.init.xavier_uniform_(torch.empty(self.spec.width, values))

    def transpose(self, code: Tensor, weight: Tensor, unpool: object = None) -> Tensor:
        tokens = code.movedim(1, -1).flatten(1, -2) @ weight
        if self.embeds:
            return self.join(tokens) - self.centre
        return tokens.unflatten(1, self.in_shape[1:]).movedim(-1, 1)

    def filters(self) -> Tensor | None:
        if not self.embeds:
            return None
        channels, *sides = self.in_shape
        return self.embedding.weight.unflatten(1, [channels] + [self.spec.pool] * len(sides))


class EncoderLayer(nn.TransformerEncoderLayer):
    """torch's layer, with the norms first and no dropout, on (rows, tokens, width)."""

    def __init__(self, width: int, activation: str) -> None:
        heads = max(n for n in range(1, max(1, width // HEAD_WIDTH) + 1) if width % n == 0)
        super().__init__(
            width,
            heads,
            EXPANSION * width,
            dropout=0,
            activation=ACTIVATIONS[activation].apply,
            batch_first=True,
            norm_first=True,
        )

    def __call__(self, tokens: Tensor) -> Tensor:
        # On a CPU, the fused attention's backward pass would take over half of a step.
        plain = tokens.is_cpu and torch.is_grad_enabled() and tokens.shape[1] <= PLAIN_TOKENS
        with sdpa_kernel(SDPBackend.MATH) if plain else nullcontext():
            return super().__call__(tokens)


def sinusoids(grid: Shape, width: int) -> Tensor:
    """Fixed positions as (tokens, width): waves along each axis, from 4 tokens long to 4 sides."""
    count = math.ceil(width / (2 * len(grid)))
    places = torch.meshgrid([torch.arange(side) for side in grid], indexing="ij")
    angles = [
        place.reshape(-1, 1) * math.pi / 2 * side ** -torch.linspace(0, 1, count)
        for place, side in zip(places, grid, strict=True)
    ]
    return torch.cat([wave(a) for a in angles for wave in (torch.sin, torch.cos)], 1)[:, :width]

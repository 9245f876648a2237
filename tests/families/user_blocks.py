"""Blocks as a user would write them."""

import math

import torch
from torch import nn

from pretrain.nets.blocks import Block, Conv, Dense


class Gated(Dense):
    def __init__(self, spec):
        super().__init__(spec)
        self.gate = nn.Parameter(torch.full(self.out_shape, 2.0))

    def pre_activation(self, x):
        return super().pre_activation(x) * self.gate.sigmoid()


class Branched(Conv):
    def __init__(self, spec):
        super().__init__(spec)
        self.branch = nn.Conv2d(spec.width, spec.width, 1)

    def forward(self, x):
        code = super().forward(x)
        return code + self.branch(code).relu()


class Strided(Block):
    """Nothing but shapes and a forward pass."""

    def __init__(self, spec):
        super().__init__(spec)
        channels, height, width = spec.in_shape
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 5, 3, stride=2, padding=1), nn.Tanh(), nn.Conv2d(5, spec.width, 1)
        )
        self.out_shape = (spec.width, math.ceil(height / 2), math.ceil(width / 2))

    def pre_activation(self, x):
        return self.layers(x)


class OwnMatrix(Block):
    """It sets `linear` and writes the methods that families call, without `LinearBlock`."""

    def __init__(self, spec):
        super().__init__(spec)
        self.linear = nn.Linear(math.prod(spec.in_shape), spec.width)
        self.out_shape = (spec.width,)

    def pre_activation(self, x):
        return self.linear(x.flatten(1))

    def patches(self, x, per_row=None):
        return x.flatten(1)

    def transpose(self, code, weight, unpool=None):
        return (code @ weight).unflatten(1, self.in_shape)

"""Activations, each with the range of its output."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)


class Activation(NamedTuple):
    apply: Callable[[Tensor], Tensor]
    bounds: Bounds
    # Negative inputs are all but lost, so a feature's sign takes two units to carry.
    rectifies: bool


def _identity(x: Tensor) -> Tensor:
    return x


ACTIVATIONS = {
    "relu": Activation(F.relu, (0, math.inf), rectifies=True),
    "leaky_relu": Activation(F.leaky_relu, UNBOUNDED, rectifies=True),
    "elu": Activation(F.elu, (-1, math.inf), rectifies=True),
    "gelu": Activation(F.gelu, (-0.17, math.inf), rectifies=True),
    "sigmoid": Activation(torch.sigmoid, (0, 1), rectifies=False),
    "tanh": Activation(torch.tanh, (-1, 1), rectifies=False),
    "linear": Activation(_identity, UNBOUNDED, rectifies=False),
}

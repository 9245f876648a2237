"""Activations, each with the range of its output."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

Bounds = tuple[float, float]


class Activation(NamedTuple):
    apply: Callable[[Tensor], Tensor]
    bounds: Bounds
    # Negative inputs are all but lost, so a feature's sign takes two units to carry.
    rectifies: bool


class _Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.relu().sub_(x.abs().sigmoid_().log_())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0].sigmoid()


def softplus(x: Tensor) -> Tensor:
    """log(1 + eˣ). On a CPU, torch's own spends nine times as long on digits that no loss needs."""
    return _Softplus.apply(x) if x.is_cpu else F.softplus(x)


def _identity(x: Tensor) -> Tensor:
    return x


ACTIVATIONS = {
    "relu": Activation(F.relu, (0, math.inf), rectifies=True),
    "leaky_relu": Activation(F.leaky_relu, (-math.inf, math.inf), rectifies=True),
    "elu": Activation(F.elu, (-1, math.inf), rectifies=True),
    "gelu": Activation(F.gelu, (-0.17, math.inf), rectifies=True),
    "sigmoid": Activation(torch.sigmoid, (0, 1), rectifies=False),
    "tanh": Activation(torch.tanh, (-1, 1), rectifies=False),
    "linear": Activation(_identity, (-math.inf, math.inf), rectifies=False),
}

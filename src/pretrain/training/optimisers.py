"""Optimisers, learning-rate schedules and penalties on the weights."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from pretrain.config import StageConfig
from pretrain.families.base import Terms

WARM_UP = 0.2


def build_optimiser(
    rates: Iterable[tuple[nn.Module, float]], settings: StageConfig
) -> torch.optim.Optimizer:
    """One fused optimiser over modules with their own peak rates."""
    groups = []
    for module, lr in rates:
        decayed = weights(module)
        others = [p for p in module.parameters() if all(p is not weight for weight in decayed)]
        for parameters, decay in ((decayed, settings.weight_decay), (others, 0)):
            if parameters:
                groups.append({"params": parameters, "lr": lr, "peak": lr, "weight_decay": decay})
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
    return torch.optim.AdamW(groups, betas=(settings.momentum, 0.999), fused=True)


def weights(module: nn.Module) -> list[nn.Parameter]:
    """The parameters that regularisers act on: matrices and kernels, not biases or scales."""
    return [p for name, p in module.named_parameters() if p.dim() > 1 and name.endswith("weight")]


def rate_share(schedule: str, progress: float) -> float:
    """The share of its peak that the learning rate has, at `progress` between 0 and 1."""
    if schedule == "constant":
        return 1
    if progress < WARM_UP:
        return progress / WARM_UP
    return 0.5 + 0.5 * math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))


def penalties(matrices: Sequence[Tensor], settings: StageConfig) -> Terms:
    """λ Σ w², and weight elimination λ Σ w²/(w₀² + w²) (Weigend et al. 1991)."""
    if not (settings.l2 or settings.weight_elimination):
        return {}
    squares = torch.cat([matrix.flatten() for matrix in matrices]).square()
    terms = {}
    if settings.l2:
        terms["l2"] = settings.l2 * squares.sum()
    if settings.weight_elimination:
        scaled = squares / (settings.elimination_scale**2 + squares)
        terms["weight_elimination"] = settings.weight_elimination * scaled.sum()
    return terms

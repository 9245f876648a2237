"""Optimisers, learning-rate schedules and penalties on the weights."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pretrain.config.stages import StageConfig
from pretrain.families.base import Terms

WARM_UP = 0.2
# About as many tensors as one launch of a fused kernel takes.
SLICES = 28
MIN_SLICE = 4096


class Optimiser:
    """AdamW or SGD with momentum, over modules with their own peak rates.

    It calls torch's fused kernels itself: `torch.optim` takes over a second to import its compiler,
    and longer around each step than a small network's update takes.
    """

    def __init__(
        self, rates: Iterable[tuple[nn.Module, float]], settings: StageConfig, device: torch.device
    ) -> None:
        self.settings = settings
        # By peak rate and weight decay.
        self.groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        for module, lr in rates:
            decayed = set(weights(module))
            for parameter in module.parameters():
                decay = float(settings.weight_decay) if parameter in decayed else 0.0
                self.groups[lr, decay].append(parameter)
        moments = range(2 if settings.optimizer == "adam" else 1)
        self.moments = {
            parameter: [torch.zeros_like(parameter) for _ in moments]
            for group in self.groups.values()
            for parameter in group
        }
        # On the device, where a replayed step reads them anew.
        self.steps = torch.zeros((), device=device)
        self.peaks = torch.tensor([lr for lr, _ in self.groups], device=device)
        self.rates = self.peaks.clone()
        self.each_rate = self.rates.unbind()

    @property
    def state(self) -> list[Tensor]:
        return [self.steps, *(moment for own in self.moments.values() for moment in own)]

    def set_rates(self, share: float) -> None:
        torch.mul(self.peaks, share, out=self.rates)

    def step(self) -> None:
        """Apply the gradients, and drop them."""
        self.steps += 1
        for ((_, decay), group), lr in zip(self.groups.items(), self.each_rate, strict=True):
            if moved := [parameter for parameter in group if parameter.grad is not None]:
                self._update(moved, lr, decay)
            for parameter in moved:
                parameter.grad = None

    def _update(self, parameters: list[Any], lr: Tensor, decay: float) -> None:
        gradients: list[Any] = [parameter.grad for parameter in parameters]
        first, *others = map(list, zip(*(self.moments[p] for p in parameters), strict=True))
        if lr.is_cuda:
            parameters, gradients, first, *others = map(
                _sliced, (parameters, gradients, first, *others)
            )
        momentum = self.settings.momentum
        options: Any = {"lr": lr, "weight_decay": decay, "maximize": False}
        if self.settings.optimizer == "sgd":
            options |= {"dampening": 0, "nesterov": False, "is_first_step": False}
            velocities = first if momentum else []
            torch._fused_sgd_(parameters, gradients, velocities, momentum=momentum, **options)
        else:
            options |= {"beta1": momentum, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            steps = [self.steps] * len(parameters)
            torch._fused_adamw_(parameters, gradients, first, others[0], [], steps, **options)


def _sliced(tensors: list[Any]) -> list[Any]:
    """The fused kernels give each 65,536 values one of a GPU's processors; slices get one each."""
    size = max(MIN_SLICE, sum(tensor.numel() for tensor in tensors) // SLICES)
    # A multiple of four keeps the slices aligned for vector loads.
    size -= size % 4
    return [part for t in tensors for part in t.as_strided([t.numel()], [1]).split(size)]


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

"""Optimisers, learning-rate schedules and penalties on the weights."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pretrain.config.stages import StageConfig
from pretrain.families.base import Terms
from pretrain.training.job import Rate

WARM_UP = 0.2
# About as many tensors as one launch of a fused kernel takes.
SLICES = 28
MIN_SLICE = 4096


class Weight(NamedTuple):
    """A parameter, or one replicate's part of it, with the optimiser's state for it."""

    parameter: nn.Parameter
    part: int | None
    values: Tensor
    moments: list[Tensor]

    @property
    def gradient(self) -> Tensor | None:
        whole = self.parameter.grad
        return whole if whole is None or self.part is None else whole[self.part]


class Optimiser:
    """AdamW or SGD with momentum, over modules with their own peak rates.

    It calls torch's fused kernels itself: `torch.optim` takes over a second to import its compiler,
    and longer around each step than a small network's update takes.
    """

    def __init__(self, rates: Iterable[Rate], settings: StageConfig, device: torch.device) -> None:
        self.settings = settings
        moment_count = 2 if settings.optimizer == "adam" else 1
        # By peak rate and weight decay.
        self.groups: dict[tuple[float, float], list[Weight]] = defaultdict(list)
        for module, lr, own_decay, part in rates:
            decay = float(settings.weight_decay if own_decay is None else own_decay)
            decayed = set(weights(module))
            for parameter in module.parameters():
                values = parameter.detach() if part is None else parameter.detach()[part]
                moments = [torch.zeros_like(values) for _ in range(moment_count)]
                group = self.groups[lr, decay if parameter in decayed else 0.0]
                group.append(Weight(parameter, part, values, moments))
        self.weights = [weight for group in self.groups.values() for weight in group]
        self.parameters = list(dict.fromkeys(weight.parameter for weight in self.weights))
        # On the device, where a replayed step reads them anew.
        self.steps = torch.zeros((), device=device)
        self.peaks = torch.tensor([lr for lr, _ in self.groups], device=device)
        self.rates = self.peaks.clone()
        self.each_rate = self.rates.unbind()

    @property
    def state(self) -> list[Tensor]:
        return [self.steps, *(moment for weight in self.weights for moment in weight.moments)]

    def set_rates(self, share: float) -> None:
        torch.mul(self.peaks, share, out=self.rates)

    def step(self) -> None:
        """Apply the gradients, and drop them."""
        self.steps += 1
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip, foreach=True)
        for ((_, decay), group), lr in zip(self.groups.items(), self.each_rate, strict=True):
            moved = [weight for weight in group if weight.parameter.grad is not None]
            if moved:
                self._update(moved, lr, decay)
        for parameter in self.parameters:
            parameter.grad = None

    def _update(self, moved: list[Weight], lr: Tensor, decay: float) -> None:
        parameters: list[Any] = [weight.values for weight in moved]
        gradients: list[Any] = [weight.gradient for weight in moved]
        first, *others = map(list, zip(*(weight.moments for weight in moved), strict=True))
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
    terms = {}
    if settings.l2:
        norms = torch.stack([torch.linalg.vector_norm(matrix) for matrix in matrices])
        terms["l2"] = settings.l2 * norms.square().sum()
    if settings.weight_elimination:
        squares = torch.cat([matrix.flatten() for matrix in matrices]).square()
        scaled = squares / (settings.elimination_scale**2 + squares)
        terms["weight_elimination"] = settings.weight_elimination * scaled.sum()
    return terms

"""The supervised problem: its loss, its predictions, and how they are scored.

An output has one column for each class, or a single one for a number. Losses also take outputs with
leading axes, such as (networks, rows, columns), and give one value for each network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

TEMPERATURES = np.geomspace(0.01, 20, 200)
# A positive target is modelled by its logarithm if it is more skewed than an exponential
# distribution, and the logarithm removes at least half of that.
LONG_TAIL_SKEW = 2
# How far beyond the labels' range, in standard deviations, a predicted logarithm may go.
LOG_MARGIN = 2


@dataclass(frozen=True)
class Classification:
    """The network's outputs, divided by `temperature`, are the classes' logits."""

    outputs: int
    temperature: float = 1.0

    def encode(self, targets: Tensor) -> Tensor:
        return targets.long()

    def target_matrix(self, targets: Tensor) -> Tensor:
        """The targets in the shape of an output: one-hot."""
        return F.one_hot(self.encode(targets), self.outputs).float()

    def loss(self, output: Tensor, encoded: Tensor, smoothing: float = 0) -> Tensor:
        return cross_entropies(output, encoded, smoothing).mean(-1)

    def decode(self, output: Tensor) -> Tensor:
        return output.argmax(1)

    def probabilities(self, output: Tensor) -> Tensor:
        return (output / self.temperature).softmax(1)

    def predictions(self, output: Tensor) -> np.ndarray:
        """Each row's probability of each class."""
        return self.probabilities(output.double()).cpu().numpy()

    def calibrated(self, outputs: Tensor, targets: Tensor) -> Self:
        """This task with the temperature that best fits rows which the network did not train on."""
        logits, classes = outputs.double().cpu(), self.encode(targets)
        # A few rows that are all right are no proof of certainty (Platt 1999).
        doubt = 1 / (len(classes) + 2)
        losses = [F.cross_entropy(logits / t, classes, label_smoothing=doubt) for t in TEMPERATURES]
        return replace(self, temperature=float(TEMPERATURES[torch.stack(losses).argmin()]))

    @staticmethod
    def row_losses(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.where(predictions == targets, 0.0, 100.0)

    def scores(self, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        classes, sizes = np.unique(targets, return_inverse=True, return_counts=True)[1:]
        recalls = np.bincount(classes, predictions == targets) / sizes
        return {
            "error": float(self.row_losses(predictions, targets).mean()),
            "balanced_accuracy": float(100 * recalls.mean()),
        }

    def constant_scores(self, seen: Tensor, targets: np.ndarray) -> dict[str, float]:
        """The score of always answering the commonest class among the labels `seen`."""
        answer = np.full_like(targets, seen.long().bincount().argmax().item())
        return {"majority_error": self.scores(answer, targets)["error"]}


@dataclass(frozen=True)
class Regression:
    """The network predicts the target, or with `log` its logarithm, in standard units."""

    mean: float
    spread: float
    outputs: int = 1
    log: bool = False
    # Bounds on what the network may predict, in the units of `mean`.
    lowest: float | None = None
    highest: float | None = None

    def encode(self, targets: Tensor) -> Tensor:
        return (((targets.log() if self.log else targets) - self.mean) / self.spread).float()

    def target_matrix(self, targets: Tensor) -> Tensor:
        """The targets in the shape of an output: one column."""
        return self.encode(targets)[:, None]

    def loss(self, output: Tensor, encoded: Tensor, smoothing: float = 0) -> Tensor:
        return (output.float()[..., 0] - encoded).square().mean(-1)

    def decode(self, output: Tensor) -> Tensor:
        values = output[:, 0].to(torch.float64) * self.spread + self.mean
        if self.lowest is not None:
            values = values.clamp(self.lowest, self.highest)
        return values.exp() if self.log else values

    def predictions(self, output: Tensor) -> np.ndarray:
        """Each row's value, in the target's own units."""
        return self.decode(output).cpu().numpy()

    def calibrated(self, outputs: Tensor, targets: Tensor) -> Self:
        """A number has no probabilities to calibrate."""
        return self

    @staticmethod
    def row_losses(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (predictions - targets) ** 2

    def scores(self, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        error = self.row_losses(predictions, targets).mean()
        r2 = 1 - error / targets.var() if targets.var() else 0
        return {"rmse": float(np.sqrt(error)), "r2": float(r2)}

    def constant_scores(self, seen: Tensor, targets: np.ndarray) -> dict[str, float]:
        """The score of always answering the mean of the labels `seen`."""
        answer = np.full_like(targets, seen.mean().item())
        return {"constant_rmse": self.scores(answer, targets)["rmse"]}


Task = Classification | Regression
# The task of outputs that are in the target's own units already.
PLAIN_VALUES = Regression(0.0, 1.0)


def plain_task(classes: Sequence[str] | None, temperature: float | None = None) -> Task:
    """The task of logits, or of values in the target's own units."""
    return Classification(len(classes), temperature or 1.0) if classes else PLAIN_VALUES


def averaged_output(tasks: Sequence[Task], outputs: Sequence[Tensor]) -> Tensor:
    """From several models' outputs, one for `plain_task`: of their mean probability or value."""
    if isinstance(tasks[0], Classification):
        return torch.stack(list(outputs)).log_softmax(2).logsumexp(0)
    values = [task.decode(output) for task, output in zip(tasks, outputs, strict=True)]
    return torch.stack(values).mean(0)[:, None]


def task_for(classes: list[str] | None, targets: Tensor) -> Task:
    """The task for a budget's `targets`. Scaling by any others would spend their labels."""
    if classes is not None:
        return Classification(len(classes))
    if targets.min() > 0 and _skew(targets) > max(LONG_TAIL_SKEW, 2 * abs(_skew(targets.log()))):
        logs = targets.log()
        spread = logs.std(correction=0).item()
        # Without a ceiling, one row far from the training rows could be predicted as infinite.
        low, high = logs.min().item() - LOG_MARGIN * spread, logs.max().item() + LOG_MARGIN * spread
        return Regression(logs.mean().item(), spread, log=True, lowest=low, highest=high)
    spread = targets.std(correction=0).item() or 1.0
    return Regression(targets.mean().item(), spread, lowest=0.0 if targets.min() >= 0 else None)


def cross_entropies(output: Tensor, classes: Tensor, smoothing: float = 0) -> Tensor:
    """The cross-entropy of each row of `output`, which has the shape (..., rows, classes)."""
    classes = classes.expand(output.shape[:-1])
    flat = output.float().flatten(0, -2), classes.flatten()
    return F.cross_entropy(*flat, reduction="none", label_smoothing=smoothing).view(classes.shape)


def _skew(values: Tensor) -> float:
    centred = values - values.mean()
    return (centred.pow(3).mean() / centred.square().mean().pow(1.5)).nan_to_num().item()

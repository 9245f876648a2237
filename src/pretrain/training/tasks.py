"""The supervised problem: its loss, and how predictions are scored."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Classification:
    outputs: int

    def encode(self, targets: Tensor) -> Tensor:
        return targets.long()

    def loss(self, output: Tensor, encoded: Tensor, smoothing: float = 0) -> Tensor:
        return F.cross_entropy(output.float(), encoded, label_smoothing=smoothing)

    def decode(self, output: Tensor) -> Tensor:
        return output.argmax(1)

    @staticmethod
    def row_losses(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 100.0 * (predictions != targets)

    def scores(self, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        classes, sizes = np.unique(targets, return_inverse=True, return_counts=True)[1:]
        recalls = np.bincount(classes, predictions == targets) / sizes
        return {
            "error": float(self.row_losses(predictions, targets).mean()),
            "balanced_accuracy": float(100 * recalls.mean()),
        }

    def constant_scores(self, seen: Tensor, targets: np.ndarray) -> dict[str, float]:
        """Of always answering the commonest class among the labels `seen`."""
        answer = np.full_like(targets, seen.long().bincount().argmax().item())
        return {"majority_error": self.scores(answer, targets)["error"]}


@dataclass(frozen=True)
class Regression:
    """The network predicts the target in standard units."""

    mean: float
    spread: float
    outputs: int = 1

    def encode(self, targets: Tensor) -> Tensor:
        return ((targets - self.mean) / self.spread).float()

    def loss(self, output: Tensor, encoded: Tensor, smoothing: float = 0) -> Tensor:
        return F.mse_loss(output.float()[:, 0], encoded)

    def decode(self, output: Tensor) -> Tensor:
        return output[:, 0].to(torch.float64) * self.spread + self.mean

    @staticmethod
    def row_losses(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (predictions - targets) ** 2

    def scores(self, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        error = self.row_losses(predictions, targets).mean()
        r2 = 1 - error / targets.var() if targets.var() else 0
        return {"rmse": float(np.sqrt(error)), "r2": float(r2)}

    def constant_scores(self, seen: Tensor, targets: np.ndarray) -> dict[str, float]:
        """Of always answering the mean of the labels `seen`."""
        return {
            "constant_rmse": self.scores(np.full_like(targets, seen.mean().item()), targets)["rmse"]
        }


Task = Classification | Regression


def task_for(classes: list[str] | None, targets: Tensor) -> Task:
    """`targets` are the budget's alone, since scaling by the rest would spend their labels."""
    if classes is not None:
        return Classification(len(classes))
    return Regression(targets.mean().item(), targets.std(correction=0).item() or 1.0)

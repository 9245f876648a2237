"""Targets for unlabelled rows in fine-tuning: from labelled neighbours, or from the network."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.config.stages import FinetuneConfig
from pretrain.data.dataset import Split
from pretrain.data.rows import Rows
from pretrain.families.base import Terms
from pretrain.families.common.neighbours import nearest_neighbours, principal_coordinates
from pretrain.nets.stack import Stack
from pretrain.training.tasks import Classification, Task

# The chance that a label takes one more step through the graph.
REACH = 0.99
RESCALINGS = 100
ALIGNMENT_MOMENTUM = 0.02


class SelfTraining(nn.Module):
    """propagation  1 − √p of the class spread to the row from labelled neighbours, a loss that
                 wrong labels cannot dominate (Iscen et al. 2019; Zhang and Sabuncu 2018);
    consistency  the cross-entropy of the class that the network confidently gives the clean row
                 (Sohn et al. 2020).

    Both are taken on a hinted view, and both rescale their guesses to the class proportions of the
    labelled rows. For a numeric target, both are squared errors.
    """

    spread: Tensor
    proportions: Tensor
    usual: Tensor

    def __init__(
        self, stack: Stack, task: Task, settings: FinetuneConfig, labelled: Split, rows: Rows
    ) -> None:
        super().__init__()
        self.settings, self.classifies = settings, isinstance(task, Classification)
        self.codes = [part.map(stack) for part in (labelled.rows, rows)]
        encoded = task.encode(labelled.targets)
        self.known = F.one_hot(encoded, task.outputs) if self.classifies else encoded[:, None]
        proportions = self.known.float().mean(0).to(rows.device)
        self.register_buffer("proportions", proportions, persistent=False)
        self.register_buffer("usual", proportions.clone(), persistent=False)
        spread = encoded.new_zeros(len(rows) if settings.propagation else 0, device=rows.device)
        self.register_buffer("spread", spread, persistent=False)

    def propagate(self) -> None:
        """Over a graph of the stack's present codes, by their angles."""
        coordinates = principal_coordinates(self.codes[1])
        points = F.normalize(torch.cat([part.map(coordinates).tensor() for part in self.codes]))
        graph = nearest_neighbours(points, self.settings.neighbours).cpu().numpy()
        known = self.known.double().numpy()
        if self.classifies:
            mass = spread_labels(graph, known)[len(known) :]
            guesses = rescale(mass, known.mean(0)).argmax(1)
        else:
            sums = spread_labels(graph, np.c_[known, np.ones(len(known))])[len(known) :]
            guesses = sums[:, 0] / np.maximum(sums[:, 1], 1e-12)
        self.spread.copy_(torch.from_numpy(guesses))

    def terms(self, output: Tensor, index: Tensor, clean_output: Callable[[], Tensor]) -> Terms:
        output, terms = output.float(), {}
        if weight := self.settings.propagation:
            terms["propagation"] = weight * self._propagation(output, self.spread[index])
        if weight := self.settings.consistency:
            with torch.no_grad():
                clean = clean_output().float()
            terms["consistency"] = weight * self._consistency(output, clean)
        return terms

    def _propagation(self, output: Tensor, guesses: Tensor) -> Tensor:
        if not self.classifies:
            return F.mse_loss(output[:, 0], guesses)
        return 1 - (-0.5 * F.cross_entropy(output, guesses, reduction="none")).exp().mean()

    def _consistency(self, output: Tensor, clean: Tensor) -> Tensor:
        if not self.classifies:
            return F.mse_loss(output, clean)
        chances = clean.softmax(1)
        self.usual.lerp_(chances.mean(0), ALIGNMENT_MOMENTUM)
        aligned = F.normalize(chances * self.proportions / (self.usual + 1e-9), p=1)
        confidence, guesses = aligned.max(1)
        errors = F.cross_entropy(output, guesses, reduction="none")
        return (errors * (confidence >= self.settings.confidence)).mean()


def spread_labels(neighbours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(I − αS)⁻¹Y, where S is the normalised symmetric graph (Zhou et al. 2004).

    `labels` are the first rows of Y, and the rest is zero.
    """
    # Here, so that a run without propagation does not wait for them.
    from scipy import sparse
    from scipy.sparse.linalg import cg

    count, each = neighbours.shape
    edges = np.ones(neighbours.size), neighbours.ravel(), np.arange(count + 1) * each
    graph = sparse.csr_array(edges, shape=(count, count))
    graph = graph + graph.T
    scale = sparse.diags_array(graph.sum(1) ** -0.5)
    system = sparse.eye_array(count) - REACH * scale @ graph @ scale
    sources = np.pad(labels, ((0, count - len(labels)), (0, 0)))
    return np.stack([cg(system, column, rtol=1e-5)[0] for column in sources.T], axis=1)


def rescale(mass: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """Chances for each row whose mean over the rows is `proportions` (Sinkhorn's iteration)."""
    chances = np.maximum(mass, 1e-12)
    for _ in range(RESCALINGS):
        chances *= proportions / np.maximum(chances.mean(0), 1e-300)
        chances /= chances.sum(1, keepdims=True)
    return chances

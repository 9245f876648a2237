"""Targets for unlabelled rows in fine-tuning: from labelled neighbours, or from the network."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.data.dataset import Split
from pretrain.data.rows import Rows
from pretrain.families.common.neighbours import nearest_neighbours, principal_coordinates
from pretrain.nets.stack import Stack
from pretrain.training.tasks import Classification, Task, cross_entropies

# The chance that a label takes one more step through the graph.
REACH = 0.99
RESCALINGS = 100
ALIGNMENT_MOMENTUM = 0.02


class Propagation(nn.Module):
    """1 − √p of the class that is spread to a row from its labelled neighbours.

    Wrong labels cannot dominate this loss (Iscen et al. 2019; Zhang and Sabuncu 2018). The guesses
    are rescaled to the labelled rows' class proportions. For a number, it is the squared error.
    """

    guesses: Tensor

    def __init__(
        self, stack: Stack, task: Task, neighbours: int, labelled: Split, rows: Rows
    ) -> None:
        super().__init__()
        self.neighbours, self.classifies = neighbours, isinstance(task, Classification)
        self.codes = [part.map(stack.features) for part in (labelled.rows, rows)]
        self.known = task.target_matrix(labelled.targets)
        guesses = task.encode(labelled.targets).new_zeros(len(rows), device=rows.device)
        self.register_buffer("guesses", guesses, persistent=False)

    @torch.no_grad()
    def propagate(self) -> None:
        """Guess anew, over a graph of the angles between the stack's present codes."""
        coordinates = principal_coordinates(self.codes[1])
        points = F.normalize(torch.cat([part.map(coordinates).tensor() for part in self.codes]))
        graph = nearest_neighbours(points, self.neighbours).cpu().numpy()
        known = self.known.double().numpy()
        if self.classifies:
            mass = spread_labels(graph, known)[len(known) :]
            guesses = rescale(mass, known.mean(0)).argmax(1)
        else:
            sums = spread_labels(graph, np.c_[known, np.ones(len(known))])[len(known) :]
            guesses = sums[:, 0] / np.maximum(sums[:, 1], 1e-12)
        self.guesses.copy_(torch.from_numpy(guesses))

    def forward(self, output: Tensor, index: Tensor) -> Tensor:
        if not self.classifies:
            return F.mse_loss(output.float()[:, 0], self.guesses[index])
        return 1 - (-0.5 * cross_entropies(output, self.guesses[index])).exp().mean()


class Consistency(nn.Module):
    """The cross-entropy of the class that the network confidently gives the clean row.

    Its probabilities are first rescaled to the labelled rows' class `proportions` (Sohn et al.
    2020). For a number, it is the squared error. Outputs may have leading axes of replicates, and
    `proportions` then has the same ones.
    """

    proportions: Tensor
    running_mean: Tensor

    def __init__(self, task: Task, proportions: Tensor, confidence: float) -> None:
        super().__init__()
        self.classifies, self.confidence = isinstance(task, Classification), confidence
        self.register_buffer("proportions", proportions.unsqueeze(-2), persistent=False)
        # Of the probabilities that the network gives.
        self.register_buffer("running_mean", self.proportions.clone(), persistent=False)

    def forward(self, output: Tensor, clean_output: Tensor) -> Tensor:
        if not self.classifies:
            return (output.float() - clean_output.float()).square().mean((-2, -1))
        chances = clean_output.float().softmax(-1)
        self.running_mean.lerp_(chances.mean(-2, keepdim=True), ALIGNMENT_MOMENTUM)
        aligned = F.normalize(chances * self.proportions / (self.running_mean + 1e-9), p=1, dim=-1)
        confidence, guesses = aligned.max(-1)
        return (cross_entropies(output, guesses) * (confidence >= self.confidence)).mean(-1)


def spread_labels(neighbours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(I − αS)⁻¹Y, where S is the normalised symmetric graph (Zhou et al. 2004).

    `labels` are the first rows of Y, and the rest is zero.
    """
    # Imported here, so that a run without propagation does not wait for SciPy.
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

"""The `probe` stage: ridge regression from the frozen stack's features to the labels.

Each labelled row is shown in several augmented views. With Z the standardised features of all views
and Y the centred targets (one-hot for classes), the head is W = (ZᵀZ + λ·views·I)⁻¹ZᵀY. With
self-training, it is fitted a second time, with unlabelled rows under the classes that it gave them.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.data.dataset import Dataset, Split
from pretrain.data.rows import Rows
from pretrain.seeding import Streams
from pretrain.training.hardware import autocast
from pretrain.training.inputs import augmented
from pretrain.training.network import Network
from pretrain.training.plan import Plan
from pretrain.training.tasks import Classification, Task

# Each is a little over twice the one before.
STRENGTHS = np.geomspace(1e-4, 1e3, 22).tolist()
# Views that are encoded at once. The first such part also chooses the strength and the scaling.
PART_SIZE = 2048
# Added to a feature's deviation, as a share of its block's mean one, so that none is inflated.
SPREAD_FLOOR = 0.1
# Self-training guesses the classes of at most this many rows.
GUESSED_ROWS = 2000


@torch.no_grad()
def probe(
    network: Network, task: Task, labelled: Split, plan: Plan, data: Dataset, precision: str
) -> float:
    """Fit `network.head` in closed form, and return the strength λ that was used."""
    views, device = int(plan.probe.views), labelled.rows.device
    varied = augmented(labelled.rows, plan, data, Streams.of(plan, "probe")["hints"])
    positions = torch.arange(len(labelled.rows)).split(PART_SIZE // views)
    # An exact mirror image teaches more than another random view does.
    mirrored = labelled.rows.map(lambda images: images.flip(-1))
    fixed = [labelled.rows, mirrored] if plan.hints.flip else [labelled.rows]
    shown = [*fixed[:views], *[varied] * (views - len(fixed))]
    parts = _features(network, shown, positions, precision)
    targets = task.target_matrix(labelled.targets).to(device, torch.float64)
    mean_target = targets.mean(0)
    targets = targets - mean_target

    # Every prefix of a budget is a stratified sample of it.
    first, sample = next(parts), labelled.select(positions[0])
    mean, scale = _standardisation(first.flatten(0, 1), network.stack.feature_counts)

    def design(features: Tensor) -> Tensor:
        # The constant stands for the intercept. Without it, centring would give away a left-out
        # row, which is minus the sum of the others.
        return F.pad((features - mean).mul_(scale), (0, 1), value=1)

    first, parts = design(first), map(design, parts)
    strengths = STRENGTHS if plan.probe.strength == "auto" else [plan.probe.strength]
    left_out = leave_one_out(first, targets[: len(first)], sample.units, strengths)
    best = int((left_out - targets[: len(first)]).square().sum((1, 2)).argmin())
    if isinstance(task, Classification):
        # Squared error rewards shrinking the scores, which only blurs classes. Two steps down
        # `STRENGTHS` is about a fifth of its choice.
        best = max(0, best - 2)
    solution = ridge(chain([first], parts), targets, strengths[best])

    if isinstance(task, Classification):
        # Least squares gives scores between about 0 and 1, which make poor logits until scaled.
        temperature = task.calibrated(left_out[best] + mean_target, sample.targets).temperature
        # The second fit holds every view in memory, so all must be in the first part.
        few_labels = len(positions) == 1 and len(first) <= len(data.pool) / 2
        if plan.probe.self_training and few_labels:
            pool = data.pool.spaced(GUESSED_ROWS)
            whole = [torch.arange(len(pool))]
            unlabelled = design(next(_features(network, [pool], whole, precision)))[:, 0]
            probabilities = ((unlabelled @ solution.float() + mean_target) / temperature).softmax(1)
            guesses, weights = surer_guesses(probabilities, mean_target * len(first))
            guessed = unlabelled, task.target_matrix(guesses) - mean_target, weights
            solution = ridge_with_guesses(first, targets, guessed, strengths[best])

    weight = solution[:-1].T * scale
    bias = solution[-1] + mean_target - weight @ mean.double()
    if isinstance(task, Classification):
        weight, bias = weight / temperature, (bias - bias.mean()) / temperature
    network.head.weight.copy_(weight)
    network.head.bias.copy_(bias)
    return strengths[best]


def leave_one_out(
    features: Tensor, targets: Tensor, units: np.ndarray | None, strengths: Sequence[float]
) -> Tensor:
    """For each strength, each row's first view as predicted without any view of its unit's rows.

    `features` is (rows, views, features), and the result (strengths, rows, outputs). With H the hat
    matrix, leaving out the views g turns their residuals r into (I − H_gg)⁻¹r.
    """
    rows, views, _ = features.shape
    z, y = features.flatten(0, 1).double(), targets.repeat_interleave(views, 0)
    if len(z) < z.shape[1]:
        variances, axes = torch.linalg.eigh(z @ z.T)
    else:
        axes, deviations, _ = torch.linalg.svd(z, full_matrices=False)
        variances = deviations.square()
    groups = _groups_by_size(np.arange(rows) if units is None else units, views)
    predictions = []
    for strength in strengths:
        kept = axes * (variances.clamp_min(0) / (variances.clamp_min(0) + strength * views)).sqrt()
        residuals = y - kept @ (kept.T @ y)
        for group in groups:
            hat = kept[group] @ kept[group].mT
            identity = torch.eye(group.shape[1], device=z.device)
            residuals[group] = torch.linalg.solve(identity - hat, residuals[group])
        predictions.append((y - residuals)[::views])
    return torch.stack(predictions)


def ridge(parts: Iterator[Tensor], targets: Tensor, strength: float) -> Tensor:
    """W, from parts of shape (rows, views, features) that follow the order of `targets`.

    Memory is that of the smaller of two squares: all views by all views, or features by features.
    """
    first = next(parts)
    _, views, width = first.shape
    flat = (part.flatten(0, 1) for part in chain([first], parts))
    y = targets.repeat_interleave(views, 0)
    if len(y) <= width:
        z = torch.cat(list(flat))
        return (z.T @ _solve((z @ z.T).double(), y, strength * views).float()).double()
    square, cross, start = y.new_zeros(width, width), y.new_zeros(width, y.shape[1]), 0
    for z in flat:
        square += z.T @ z
        cross += z.T @ y[start : start + len(z)].float()
        start += len(z)
    return _solve(square, cross, strength * views)


def surer_guesses(probabilities: Tensor, label_counts: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's likeliest class and a weight, which is 0 for the less sure half of each class.

    A class's weights add up to its number of labels, so that no class takes over. The guesses are
    not made to follow the labels' proportions, since people often label as many rows of a rare
    class as of a common one.
    """
    confidence, guesses = probabilities.max(1)
    weights = torch.zeros_like(confidence)
    for label in guesses.unique():
        kept = (guesses == label) & (confidence >= confidence[guesses == label].median())
        weights[kept] = label_counts[label] / kept.sum()
    return guesses, weights


def ridge_with_guesses(
    features: Tensor, targets: Tensor, guessed: tuple[Tensor, Tensor, Tensor], strength: float
) -> Tensor:
    """W, from the labelled rows and from `guessed`: further rows' features, targets and weights."""
    views, (z, y, weights) = features.shape[1], guessed
    kept = weights > 0
    # Scaling a row and its target by √w gives it the weight w, and a label has one for each view.
    root = (views * weights[kept, None]).sqrt()
    z = torch.cat([features.flatten(0, 1), root.float() * z[kept]])
    y = torch.cat([targets.repeat_interleave(views, 0), root * y[kept]])
    return ridge(iter([z[:, None]]), y, strength * views)


def _solve(square: Tensor, right: Tensor, penalty: float) -> Tensor:
    square.diagonal().add_(penalty)
    return torch.cholesky_solve(right, torch.linalg.cholesky(square))


def _features(
    network: Network, views: Sequence[Rows], positions: Iterable[Tensor], precision: str
) -> Iterator[Tensor]:
    """For each part of the rows, its features as (rows, views, features)."""

    def encode(x: Tensor) -> Tensor:
        with autocast(precision, x.device):
            return network.stack.features(x).float()

    for index in positions:
        yield torch.stack([view.select(index).map(encode).tensor() for view in views], 1)


def _standardisation(features: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """A mean and a scale under which blocks count alike, and a row's length is about 1."""
    scales = []
    for spread in features.std(0, correction=0).split(list(counts)):
        floored = spread + SPREAD_FLOOR * spread.mean()
        scales.append(torch.where(spread > 0, 1 / floored, 0) / (len(spread) * len(counts)) ** 0.5)
    return features.mean(0), torch.cat(scales)


def _groups_by_size(units: np.ndarray, views: int) -> list[Tensor]:
    """The positions of each unit's views, with units of equal size in one matrix."""
    _, unit_of, sizes = np.unique(units, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        # Nothing would be left to predict from, so the rows are left out one at a time.
        return _groups_by_size(np.arange(len(units)), views)
    order = unit_of.argsort(kind="stable")
    positions = torch.arange(len(units) * views).view(-1, views)[order]
    size_of = torch.from_numpy(sizes[unit_of[order]])
    return [positions[size_of == size].view(-1, size * views) for size in np.unique(sizes).tolist()]

"""Labels that a side model leaves out, and what is fitted on its outputs for them.

A side model is trained like the run's own model, but without some of the budget's labels. The
run's own model still gets them all.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pretrain.data.dataset import Split
from pretrain.data.holdout import assign_folds
from pretrain.seeding import derive
from pretrain.training.tasks import Task

FOLDS = 5
# Folds are added until this many rows are held out; fewer would give too rough a temperature.
ENOUGH_HELD_OUT = 100
MAX_HELD_OUT = 2000
# From a larger budget, a side model gets this many labels or a quarter, whichever is more.
SIDE_LABELS = 2000
# With fewer labels than this, an even average of the candidates does better than a fitted one.
MIN_LABELS_TO_WEIGH = 150
# The even average counts as much as this many held-out rows for each candidate.
PRIOR_ROWS = 1
WEIGHING_STEPS = 200


class SideSplit(NamedTuple):
    """Positions among the budget's labelled rows."""

    fitted: Tensor
    held_out: Tensor


class Validation(NamedTuple):
    """Outputs for labelled rows, each from a side model that did not see its label."""

    outputs: Tensor
    rows: Split

    @property
    def targets(self) -> Tensor:
        return self.rows.targets


def side_splits(labelled: Split, classifies: bool, seed: int) -> list[SideSplit]:
    """What each side model fits and holds out. Every arm and baseline under one seed gets the same.

    Rows of one group stay together, and no class is held out whole. With too few labels for that,
    the list is empty.
    """
    count, targets = len(labelled.targets), labelled.targets.numpy()
    units = np.arange(count) if labelled.units is None else labelled.units
    strata = targets if classifies else np.zeros(count)
    # Every prefix of the budget is a stratified sample of it.
    used = min(count, max(SIDE_LABELS, count // 4) * FOLDS // (FOLDS - 1))
    units, strata = units[:used], strata[:used]
    folds = assign_folds(units, strata, FOLDS, derive(seed, "side models"))
    splits: list[SideSplit] = []
    for fold in range(FOLDS):
        held = folds == fold
        held &= ~np.isin(units, units[held & ~np.isin(strata, strata[~held])])
        if held.any() and (~held).sum() >= 2:
            fitted, held_out = (torch.from_numpy(np.flatnonzero(part)) for part in (~held, held))
            splits.append(SideSplit(fitted, held_out[:MAX_HELD_OUT]))
        if sum(len(split.held_out) for split in splits) >= ENOUGH_HELD_OUT:
            break
    return splits


def fitted_shares(task: Task, outputs: Tensor, targets: Tensor) -> Tensor:
    """The shares of an average that best fit held-out rows, drawn a little towards even ones.

    `outputs` is (rows, outputs, candidates).
    """
    encoded, logits = task.encode(targets), torch.zeros(outputs.shape[-1], requires_grad=True)
    for _ in range(WEIGHING_STEPS):
        # Its logarithm, so that the prior counts the same however noisy the target is.
        loss = (task.loss(outputs @ logits.softmax(0), encoded) + 1e-12).log()
        loss = loss - PRIOR_ROWS / len(encoded) * logits.log_softmax(0).sum()
        (gradient,) = torch.autograd.grad(loss, logits)
        logits = (logits - gradient.clamp(-0.2, 0.2)).detach().requires_grad_()
    return logits.detach().softmax(0)

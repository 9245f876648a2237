"""From the runs of a comparison to one row, and one verdict, per arm and label budget."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pretrain.studies.statistics import ALPHA, Gain, holm, paired_gain, seed_scores


@dataclass(frozen=True)
class Trial:
    """One arm at one budget and seed."""

    arm: str
    kind: str
    labels: int
    seed: int
    seconds: float
    # None if the run failed.
    row_losses: np.ndarray | None
    balanced_accuracy: float | None = None
    parameters: int | None = None


@dataclass
class Row:
    """A line of summary.csv."""

    arm: str
    control: str | None
    labels: int
    seeds: int
    mean: float | None = None
    sd: float | None = None
    gain: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_adjusted: float | None = None
    verdict: str | None = None
    balanced_accuracy: float | None = None
    kind: str = "control"
    parameters: int | None = None
    failed: int = 0
    # Before the adjustment.
    p: float | None = None


def summarise(
    trials: Sequence[Trial],
    controls: Mapping[str, Sequence[str]],
    root: bool,
    units: np.ndarray | None = None,
) -> list[Row]:
    """`controls` names what each arm must beat, the one that its row shows first."""
    groups: dict[tuple[str, int], list[Trial]] = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: (trial.labels, trial.seed)):
        groups[trial.arm, trial.labels].append(trial)
    rows, losses = [], {}
    for (arm, labels), group in groups.items():
        done = [trial.row_losses for trial in group if trial.row_losses is not None]
        row = Row(arm, next(iter(controls[arm]), None), labels, len(group), kind=group[0].kind)
        rows.append(row)
        row.failed = len(group) - len(done)
        if row.failed:
            # A mean over the seeds that happened to survive would flatter the arm.
            row.verdict = "failed"
            continue
        losses[arm, labels] = np.stack(done)
        scores = seed_scores(losses[arm, labels], root)
        row.parameters = group[0].parameters
        row.mean = float(scores.mean())
        row.sd = float(scores.std(ddof=1)) if len(scores) > 1 else None
        balanced = [
            trial.balanced_accuracy for trial in group if trial.balanced_accuracy is not None
        ]
        row.balanced_accuracy = float(np.mean(balanced)) if balanced else None

    compare = partial(paired_gain, root=root, units=units)
    judged = [row for row in rows if row.control and row.kind != "baseline"]
    p_values = {}
    for row in (row for row in rows if row.control):
        # A control need not run at every budget.
        rivals = [name for name in controls[row.arm] if (name, row.labels) in groups]
        p_values[id(row)] = _compare(row, rivals, losses, compare)
    for row, p in zip(judged, holm([p_values[id(row)] for row in judged]), strict=True):
        if row.gain is None or row.ci_low is None:
            row.verdict = row.verdict or "unclear"
        else:
            row.p, row.p_adjusted = p_values[id(row)], p
            row.verdict = "unclear" if p >= ALPHA else "helps" if row.gain > 0 else "hurts"
    return rows


def _compare(
    row: Row,
    controls: Sequence[str],
    losses: Mapping[tuple[str, int], np.ndarray],
    compare: Callable[[np.ndarray, np.ndarray], Gain],
) -> float:
    """Fill in the gain over the first control, and return the p-value for the row's verdict."""
    if any((name, row.labels) not in losses for name in (row.arm, *controls)):
        return 1.0
    own = losses[row.arm, row.labels]
    gains = [compare(losses[name, row.labels], own) for name in controls]
    row.gain, row.ci_low, row.ci_high, p = gains[0]
    # To help is to beat every control, so the weakest of the tests counts.
    return max(gain.p if gain.value > 0 else 1.0 for gain in gains) if row.gain > 0 else p

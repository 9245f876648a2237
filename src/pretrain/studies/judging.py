"""From the runs of a comparison to one row, and one verdict, for each arm and label budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pretrain.studies.design import ArmRun, Design, Role, ScoredRows
from pretrain.studies.gains import ALPHA, Gain, holm, paired_gain
from pretrain.studies.measures import MEASURES, familiar_measure, score


@dataclass
class SummaryRow:
    """A line of summary.csv. docs/verdicts.md describes the columns."""

    arm: str
    control: str | None
    labels: int
    seeds: int
    # In error or RMSE, and against `control`.
    mean: float | None = None
    sd: float | None = None
    gain: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_adjusted: float | None = None
    verdict: str | None = None
    balanced_accuracy: float | None = None
    kind: Role = "control"
    parameters: int | None = None
    failed: int = 0
    p: float | None = None
    scored_rows: int | None = None
    # In the measure that the verdict tests, and against `measure_control`.
    measure: str = "error"
    measure_mean: float | None = None
    measure_sd: float | None = None
    measure_control: str | None = None
    measure_gain: float | None = None
    measure_ci_low: float | None = None
    measure_ci_high: float | None = None
    seed_share: float | None = None
    # What keeps an arm that is ahead of its controls from `helps`: `linear` or `constant`.
    held_back_by: str | None = None
    control_failed: bool = False
    auc: float | None = None
    f1: float | None = None

    def score(self, measure: str) -> tuple[float | None, float | None]:
        """The mean and the deviation, in the tested measure or in the error or RMSE."""
        if measure == self.measure:
            return self.measure_mean, self.measure_sd
        return self.mean, self.sd


def grouped(design: Design, runs: Sequence[ArmRun]) -> dict[tuple[str, int], list[ArmRun]]:
    """The runs of each arm and budget by seed, in the order of the table."""
    order = list(design.arms)
    groups: dict[tuple[str, int], list[ArmRun]] = {}
    for run in sorted(runs, key=lambda run: (run.labels, order.index(run.arm), run.seed)):
        groups.setdefault((run.arm, run.labels), []).append(run)
    return groups


def mean_rows(design: Design, runs: Sequence[ArmRun]) -> list[SummaryRow]:
    """Means and deviations over seeds, which is all that an unfinished comparison can show."""
    rows = []
    for (name, labels), group in grouped(design, runs).items():
        arm = design.arms[name]
        control = arm.controls[0] if arm.controls else None
        row = SummaryRow(name, control, labels, len(group), kind=arm.role, measure=design.measure)
        rows.append(row)
        row.failed = sum(run.problem is not None for run in group)
        if row.failed:
            # A mean over the seeds that happened to survive would flatter the arm.
            row.verdict = "failed"
            continue
        row.parameters = group[0].parameters
        row.mean, row.sd = _mean_and_sd(group, familiar_measure(design.measure))
        row.measure_mean, row.measure_sd = _mean_and_sd(group, design.measure)
        row.balanced_accuracy = _mean_and_sd(group, "balanced_accuracy")[0]
        row.auc, row.f1 = _mean_and_sd(group, "auc")[0], _mean_and_sd(group, "f1")[0]
    return rows


def _mean_and_sd(runs: Sequence[ArmRun], name: str) -> tuple[float | None, float | None]:
    if any(name not in run.scores for run in runs):
        return None, None
    scores = np.array([run.scores[name] for run in runs])
    return float(scores.mean()), float(scores.std(ddof=1)) if len(scores) > 1 else None


class Evidence:
    """The predictions of a finished comparison, from which any two arms can be compared."""

    def __init__(self, design: Design, scored: ScoredRows, runs: Sequence[ArmRun]) -> None:
        self.design, self.scored = design, scored
        # By arm and budget, stacked over seeds. An arm that failed under any seed has none.
        self.predictions = {
            key: np.stack([np.asarray(run.predictions) for run in group])
            for key, group in grouped(design, runs).items()
            if all(run.problem is None for run in group)
        }

    def gain(self, arm: str, control: str, labels: int, measure: str | None = None) -> Gain:
        """By `measure`, or by the one that the verdict tests."""
        by = MEASURES[measure or self.design.measure]
        control_losses, arm_losses = (
            by.row_losses(self.predictions[name, labels], self.scored.targets)
            for name in (control, arm)
        )
        cross_validated = self.design.folds > 0
        return paired_gain(control_losses, arm_losses, by.root, self.scored.units, cross_validated)

    def beats_constant(self, arm: str, labels: int) -> bool:
        """Whether the arm scores better than giving every row the majority class, or the mean."""
        own, targets = self.predictions[arm, labels], self.scored.targets
        if MEASURES[self.design.measure].for_classes:
            answer = np.bincount(targets, minlength=own.shape[-1]) / len(targets)
        else:
            answer = targets.mean()
        constant = np.broadcast_to(answer, own.shape[1:])
        # The margin is for rounding, so that a tie is a tie.
        bar = score(self.design.measure, constant, targets) * (1 - 1e-6)
        return score(self.design.measure, own, targets) < bar


def summarise(evidence: Evidence, runs: Sequence[ArmRun]) -> list[SummaryRow]:
    """The rows of summary.csv, with their gains and verdicts."""
    rows = mean_rows(evidence.design, runs)
    tested: list[tuple[SummaryRow, str, float]] = []
    for row in rows:
        row.scored_rows = len(evidence.scored.targets)
        if row.control is None:
            continue
        rivals = {other.arm: other for other in rows if other.labels == row.labels}
        claim, p = _compare(row, rivals, evidence)
        if row.kind != "baseline":
            tested.append((row, claim, p))
    # A failed arm still counts as a test, so that failing does not lower the bar for the others.
    for (row, claim, p), adjusted in zip(tested, holm([p for *_, p in tested]), strict=True):
        if row.measure_ci_low is not None:
            row.p, row.p_adjusted = p, adjusted
        if not row.failed:
            row.verdict = claim if adjusted < ALPHA else "unclear"
    return rows


def _compare(
    row: SummaryRow, rivals: Mapping[str, SummaryRow], evidence: Evidence
) -> tuple[str, float]:
    """Fill in the row's gains. Return the verdict that they point to, and its p-value."""
    # A control need not run at every budget.
    controls = [name for name in evidence.design.arms[row.arm].controls if name in rivals]
    if not controls or any(rivals[name].failed for name in (row.arm, *controls)):
        return "unclear", 1.0
    row.control = matched = controls[0]
    familiar = evidence.gain(row.arm, matched, row.labels, familiar_measure(row.measure))
    row.gain, row.ci_low, row.ci_high = familiar.value, familiar.low, familiar.high

    gains = {name: evidence.gain(row.arm, name, row.labels) for name in controls}
    # Only the matched control can show that an arm hurts; to help, it must beat the best.
    behind = gains[matched].value < 0
    row.measure_control = matched if behind else min(gains, key=lambda name: gains[name].value)
    lead = gains[row.measure_control]
    row.measure_gain, row.measure_ci_low, row.measure_ci_high = lead.value, lead.low, lead.high
    row.seed_share = lead.seed_share
    if row.kind == "baseline":
        return "unclear", 1.0

    linear = evidence.design.linear
    if (linear, row.labels) in evidence.predictions:
        row.control_failed = all(
            _p_of_gain(evidence.gain(linear, name, row.labels)) < ALPHA for name in controls
        )
    if behind:
        return ("unclear", 1.0) if evidence.design.arms[row.arm].slower else ("hurts", lead.p)
    # To help is to beat every rival, so the weakest of the tests counts.
    p = max(map(_p_of_gain, gains.values()))
    if not evidence.beats_constant(row.arm, row.labels):
        row.held_back_by = "constant" if p < ALPHA else None
        return "helps", 1.0
    if row.control_failed:
        over_linear = _p_of_gain(evidence.gain(row.arm, linear, row.labels))
        row.held_back_by = "linear" if p < ALPHA <= over_linear else None
        p = max(p, over_linear)
    return "helps", p


def _p_of_gain(gain: Gain) -> float:
    return gain.p if gain.value > 0 else 1.0

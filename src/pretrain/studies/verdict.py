"""A comparison's answer in plain words."""

import math
from collections.abc import Sequence
from itertools import groupby

from pretrain.studies.design import SELF_TRAINING, Choice
from pretrain.studies.gains import Gain
from pretrain.studies.judging import Evidence, SummaryRow
from pretrain.studies.measures import MEASURES, familiar_measure
from pretrain.studies.wording import counted, number

# A gain below this part of the control's score is called small.
SMALL_GAIN = 0.1
# Parts of an interval's width that more seeds could remove.
BARELY_SEEDS, MOSTLY_SEEDS = 0.15, 0.5
MEANINGS = {
    "balanced_error": ", in which every class counts equally",
    "brier": ", the squared error of the predicted probabilities (0 is perfect)",
    "mae": ", which a few extreme rows sway less than they do the RMSE",
}


def verdict(evidence: Evidence, rows: Sequence[SummaryRow]) -> list[str]:
    """A paragraph for each label budget, and one on what was scored."""
    budgets = groupby(rows, key=lambda row: row.labels)
    paragraphs = [_Budget(evidence, list(group)).paragraph() for _, group in budgets]
    return [*paragraphs, _basis(evidence, rows[0].seeds)]


def choice_sentence(choice: Choice) -> str:
    model = f"The saved model is {choice.arm}, trained on {counted(choice.labels, 'label')}"
    if choice.how == "only":
        return f"{model}; there was no other to choose from."
    if choice.how == "cross-validation":
        return (
            f"{model}. Of the models that can be saved, it had the best cross-validated score on "
            "all the labelled rows. "
            "A chosen model's own score flatters it, since luck helped it to be chosen."
        )
    return (
        f"{model}. It scored best on a part of those labels that was set aside, and the scored "
        "rows had no say. A chosen model's own score on that part flatters it."
    )


def _basis(evidence: Evidence, seeds: int) -> str:
    design, scored = evidence.design, evidence.scored
    count = len(scored.targets)
    if design.folds:
        where = f"{counted(count, 'labelled row')} by {design.folds}-fold cross-validation"
    else:
        where = counted(count, f"{design.score_on} row")
    if scored.units is not None and len(set(scored.units.tolist())) < count:
        where += f" ({counted(len(set(scored.units.tolist())), 'independent group')})"
    text = f"Scored on {where}, under {counted(seeds, 'seed')}."
    if design.measure != familiar_measure(design.measure):
        text += (
            f" The verdicts test the {MEASURES[design.measure].words}{MEANINGS[design.measure]}."
        )
    if seeds == 1:
        text += " One seed cannot tell a gain from luck; use seeds=5."
    return text


class _Budget:
    """The sentences about one label budget."""

    def __init__(self, evidence: Evidence, rows: Sequence[SummaryRow]) -> None:
        self.evidence, self.design = evidence, evidence.design
        self.rows = {row.arm: row for row in rows}
        self.labels = rows[0].labels
        self.measure = MEASURES[self.design.measure]
        self.tried = [r for r in rows if r.kind == "pretrained" and r.measure_gain is not None]
        self.helping = [row for row in self.tried if row.verdict == "helps"]

    def paragraph(self) -> str:
        same_rows = self.labels >= (self.design.training_labels or math.inf)
        opening = (
            f"With these {self.labels:,} labelled rows"
            if same_rows
            else f"With {self.labels:,} labels"
        )
        sentences = [f"{opening}, no pretrained arm could be compared with its control."]
        if self.tried:
            lead = min(self.helping or self.tried, key=_tested_score)
            sentences = [f"{opening}, {self._answer(lead)}.", self._figures(lead)]
            sentences += [*self._failed_control(), *self._outlook(lead)]
            if (SELF_TRAINING, self.labels) in self.evidence.predictions:
                sentences.append(self._self_training(lead))
        sentences += self._other_arms()
        if same_rows and not self.design.folds and self.tried:
            sentences.append(
                "Every seed had the same labelled rows, so others might give another answer."
            )
        return " ".join(sentences)

    def _answer(self, lead: SummaryRow) -> str:
        if lead.measure_ci_high is None:
            return "there is no verdict"
        if self.helping:
            return "pretraining helps"
        if all(row.verdict == "hurts" for row in self.tried):
            return "pretraining hurts"
        if any(row.held_back_by for row in self.tried):
            return "pretraining is not shown to help"
        if self._control(lead).mean == 0:
            return "the control already makes no mistake, which leaves pretraining little to gain"
        if self._settled() and not any(row.failed for row in self.rows.values()):
            return "pretraining gains little or nothing"
        if self._settled():
            return "the arms that finished gain little or nothing"
        scarce = "labels" if self.design.folds else f"{self.design.score_on} rows"
        if (lead.seed_share or 0) >= MOSTLY_SEEDS:
            scarce = "seeds"
        return f"there are too few {scarce} to tell whether pretraining helps"

    def _figures(self, row: SummaryRow) -> str:
        control = self._control(row)
        name = row.arm if self.helping or len(self.tried) == 1 else f"the best arm, {row.arm},"
        gain = Gain(row.measure_gain or 0, row.measure_ci_low, row.measure_ci_high)
        text = (
            f"The {self.measure.words} of {name} is {self._score(row)} against "
            f"{self._score(control)} for {control.arm} ({self._gain(gain)})"
        )
        familiar = MEASURES[familiar_measure(row.measure)]
        if familiar is not self.measure:
            own, other = (number(r.mean, like=control.mean) + familiar.unit for r in (row, control))
            text += f"; its {familiar.words} is {own} against {other}"
        return f"{text}."

    def _outlook(self, lead: SummaryRow) -> list[str]:
        """What size of gain is ruled out, and what would narrow the interval."""
        open_rows = [row for row in self.tried if row.verdict == "unclear"]
        if (
            self.helping
            or not open_rows
            or lead.seed_share is None
            or self._control(lead).mean == 0
        ):
            return []
        widest = max(self.tried, key=lambda row: row.measure_ci_high or 0)
        bound, control = widest.measure_ci_high or 0, self._control(widest)
        sentences = []
        if bound <= 0:
            sentences.append("Any gain is ruled out.")
        elif bound < _tested_score(control):
            scope = " for every arm" if len(self.tried) > 1 else ""
            points = " points" if self.measure.unit == "%" else ""
            sentences.append(
                f"A gain above {number(bound, like=self._typical)}{points} "
                f"({math.ceil(100 * bound / _tested_score(control))}% of the control's "
                f"{self.measure.words}) is ruled out{scope}."
            )
        else:
            sentences.append("Not even a large gain is ruled out.")
        if not self._settled() and not any(row.held_back_by for row in self.tried):
            sentences.append(self._remedy(lead.seed_share))
        return sentences

    def _remedy(self, seed_share: float) -> str:
        rows = "labels" if self.design.folds else f"labelled {self.design.score_on} rows"
        if seed_share < BARELY_SEEDS:
            return f"More seeds would barely narrow the interval; only more {rows} would."
        if seed_share < MOSTLY_SEEDS:
            return (
                f"More seeds could narrow the interval by about {round(seed_share, 1):.0%}; "
                f"beyond that, only more {rows} would."
            )
        return "Most of the doubt comes from the seeds, so more seeds would narrow the interval."

    def _failed_control(self) -> list[str]:
        failed = [row for row in self.tried if row.control_failed]
        if not failed:
            return []
        control, linear = self._control(failed[0]), self.rows[self.design.linear]
        return [
            f"The control failed: {control.arm} ({self._score(control)}) is clearly worse than a "
            f"linear model ({self._score(linear)}), so an arm helps only if it beats that too."
        ]

    def _self_training(self, lead: SummaryRow) -> str:
        row = self.rows[SELF_TRAINING]
        text = (
            "Self-training, which uses the unlabelled rows without pretraining, "
            f"scores {self._score(row)}"
        )
        gain = self.evidence.gain(lead.arm, SELF_TRAINING, self.labels)
        if gain.low is None or row.measure_ci_low is None:
            return f"{text}."
        over_control = _standing(row.measure_ci_low, row.measure_ci_high or 0)
        over_arm = _standing(-(gain.high or 0), -gain.low)
        if over_control == over_arm:
            joined = "or" if over_arm.startswith("not") else "and"
            return f"{text}: {over_arm} {row.measure_control} {joined} {lead.arm}."
        return f"{text}: {over_control} {row.measure_control}, and {over_arm} {lead.arm}."

    def _other_arms(self) -> list[str]:
        rows = list(self.rows.values())
        unclear = [row for row in self.tried if row.verdict == "unclear"]
        groups = {
            "Also helping": sorted(self.helping, key=_tested_score)[1:],
            "Clearly worse than the control": [row for row in rows if row.verdict == "hurts"],
            "Behind the control, though a lower fine-tuning rate may be the cause": [
                row
                for row in unclear
                if self.design.arms[row.arm].slower and (row.measure_ci_high or 0) < 0
            ],
            "Ahead of the control, but not clearly of the linear model": [
                row for row in unclear if row.held_back_by == "linear"
            ],
            "Ahead of the control, but no better than giving every row the same answer": [
                row for row in unclear if row.held_back_by == "constant"
            ],
            "Ahead of the control, but not by enough given how many comparisons were made": [
                row for row in unclear if (row.measure_ci_low or 0) > 0 and not row.held_back_by
            ],
            "Ahead of the same network from random weights, but not of a better control": [
                row
                for row in unclear
                if row.measure_control != row.control and (row.ci_low or 0) > 0
            ],
            "Failed": [row for row in rows if row.failed],
        }
        sentences = [
            f"{heading}: {', '.join(row.arm for row in group)}."
            for heading, group in groups.items()
            if group
        ]
        best = min((row for row in rows if not row.failed), key=_tested_score, default=None)
        if best and best.kind != "pretrained" and self.tried:
            sentences.append(
                f"The lowest {self.measure.words} of all, {self._score(best)}, is that of "
                f"{best.arm}, which has no pretraining."
            )
        return sentences

    def _settled(self) -> bool:
        """Whether every arm's interval leaves room for a small gain at most."""
        return all(
            (row.measure_ci_high or 0) < SMALL_GAIN * _tested_score(self._control(row))
            for row in self.tried
        )

    def _control(self, row: SummaryRow) -> SummaryRow:
        return self.rows[row.measure_control or ""]

    @property
    def _typical(self) -> float:
        """The score whose decimals all figures in the paragraph get."""
        return max(map(_tested_score, self.tried))

    def _score(self, row: SummaryRow) -> str:
        return number(row.measure_mean, like=self._typical) + self.measure.unit

    def _gain(self, gain: Gain) -> str:
        value, low, high = (number(v, like=self._typical) for v in gain[:3])
        return f"gain {value}, 95% interval {low} to {high}" if low else f"gain {value}"


def _tested_score(row: SummaryRow) -> float:
    return row.measure_mean or 0.0


def _standing(low: float, high: float) -> str:
    if low > 0:
        return "better than"
    return "worse than" if high < 0 else "not clearly different from"

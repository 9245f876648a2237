"""A comparison's result: what reports draw, and what its folder holds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pretrain.studies.design import ArmRun, Choice, Design, ScoredRows
from pretrain.studies.judging import Evidence, SummaryRow, grouped, mean_rows, summarise
from pretrain.studies.measures import MEASURES, all_scores, calibrated, reliability
from pretrain.studies.verdict import choice_sentence, verdict
from pretrain.studies.wording import counted, typical_size


@dataclass
class ComparisonRecord:
    design: Design
    runs: list[ArmRun]
    # The lines of summary.csv. Until the comparison has finished, they hold only means so far.
    rows: list[SummaryRow]
    # The verdict, without the sentence about the chosen model. Empty until it has finished.
    findings: list[str] = field(default_factory=list)
    chosen: Choice | None = None
    # For each arm at the largest budget: stated probabilities, and how often they came true.
    reliability: dict[str, list[tuple[float, float]]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        design: Design,
        scored: ScoredRows,
        runs: Sequence[ArmRun],
        chosen: Choice | None = None,
    ) -> Self:
        """The result so far, which has a verdict once all the planned runs are there."""
        if MEASURES[design.measure].for_classes:
            scored = ScoredRows(scored.targets.astype(int), scored.units)
        for run in runs:
            if run.predictions is None or run.scores:
                continue
            # Uncalibrated, the Brier score would judge an arm's confidence and not its skill.
            if design.measure == "brier" and not design.folds:
                run.predictions = calibrated(run.predictions, scored.targets)
            run.scores = all_scores(run.predictions, scored.targets)
        if len(runs) < design.planned_runs:
            return cls(design, list(runs), mean_rows(design, runs))
        evidence = Evidence(design, scored, runs)
        rows = summarise(evidence, runs)
        record = cls(design, list(runs), rows, verdict(evidence, rows), chosen)
        if MEASURES[design.measure].for_classes:
            record.reliability = {
                arm: reliability(predictions, scored.targets)
                for (arm, labels), predictions in evidence.predictions.items()
                if labels == rows[-1].labels
            }
        return record

    @classmethod
    def load(cls, folder: Path) -> "ComparisonRecord":
        """Open a comparison's folder, finished or not, of this release or an earlier one."""
        from pretrain.studies.record_files import load_comparison

        return load_comparison(folder)

    def save(self, folder: Path) -> None:
        """Write study.yaml and runs.csv; and, once finished, summary.csv and verdict.txt."""
        from pretrain.studies.record_files import save_comparison

        save_comparison(self, folder)

    @property
    def finished(self) -> bool:
        return bool(self.findings)

    @property
    def paragraphs(self) -> list[str]:
        """The answer in words, as verdict.txt has it."""
        if self.finished and self.chosen:
            return [*self.findings, choice_sentence(self.chosen)]
        return self.findings

    @property
    def failed(self) -> bool:
        return any(run.problem is not None for run in self.runs)

    def typical_score(self, measure: str) -> float:
        """A number whose decimals suit all the scores by `measure`, and their gains."""
        if MEASURES[measure].unit == "%":
            return 1.0
        return typical_size([row.score(measure)[0] or 0 for row in self.rows])

    def groups(self) -> dict[tuple[str, int], list[ArmRun]]:
        """The runs of each arm and budget."""
        return grouped(self.design, self.runs)

    def remarks(self) -> list[str]:
        """Failures and notes, each with its arm and the number of runs that it concerns."""
        counts: Counter[tuple[str, str]] = Counter()
        for run in self.runs:
            texts = run.notes if run.problem is None else [f"failed: {run.problem}"]
            counts.update((run.arm, text) for text in dict.fromkeys(texts))
        return [f"{arm} ({counted(n, 'run')}): {text}" for (arm, text), n in counts.items()]

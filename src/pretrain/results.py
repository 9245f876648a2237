"""What `run`, `compare` and `sweep` return. In a notebook, each shows itself as a table."""

import html
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import RunFailed
from pretrain.inference.model import Model
from pretrain.storage.run_folder import BEST
from pretrain.studies.compare import FinishedComparison
from pretrain.studies.run_warnings import run_warnings
from pretrain.studies.single import FinishedRun, load_model
from pretrain.studies.sweep import FinishedSweep

REPORT = "report.html"


class _Result:
    """Attributes:
    folder: Where the result is saved; None if no `out` was given.
    report: The page that was written there, if any.
    warnings: What the user should check before trusting the result.
    """

    def __init__(self, folder: Path | None, config: RunConfig, warnings: Sequence[str]) -> None:
        self.folder, self.config, self.warnings = folder, config, list(warnings)
        self.report = folder / REPORT if folder and config.report else None

    def _write_report(self, data: Dataset | None = None) -> None:
        if self.folder and self.report:
            # Here, so that report=false does not pay for importing matplotlib.
            from pretrain.reports.page import write_report

            found = write_report(self.folder, data, self.config.imports)
            self.warnings += [warning for warning in found if warning not in self.warnings]


class RunResult(_Result):
    """One trained model.

    Attributes:
        test: The scores on the held-out rows by name; empty if there were none.
        validation: The same, in place of `test`, under `score_on="validation"`.
        record: All that result.json holds, such as each stage's steps and seconds.
        folder, report, warnings: Where it was saved, if anywhere, and what to check.
    """

    def __init__(self, finished: FinishedRun, config: RunConfig) -> None:
        record = self.record = finished.record
        super().__init__(finished.folder, config, run_warnings(record))
        self.test, self.validation = record.test or {}, record.validation or {}
        self._load_model = finished.load_model
        if self.report and not (finished.recalled and self.report.exists()):
            self._write_report(finished.data)

    @cached_property
    def model(self) -> Model:
        """The trained model, as `pretrain.load` gives it."""
        return self._load_model()

    def __repr__(self) -> str:
        scores = "".join(f", {name}={value:.4g}" for name, value in self.record.scores.items())
        return f"RunResult(labels={self.record.labels}{scores})"

    def _repr_html_(self) -> str:
        scores = pd.DataFrame([{"labels": self.record.labels} | self.record.scores])
        stages = pd.DataFrame(
            {"stage": stage.name, "steps": stage.steps, "seconds": stage.seconds}
            for stage in self.record.stages
        )
        return _paragraphs(self.warnings) + _table(scores) + _table(stages)


class _StudyResult(_Result):
    def __init__(self, folder: Path, config: RunConfig, kept: bool) -> None:
        super().__init__(folder if kept else None, config, ())
        self._best_folder = folder / BEST
        # A temporary folder is about to go, so its model is read now.
        self._best = load_model(folder, config) if not kept and self._best_folder.exists() else None
        self._write_report()

    @property
    def best(self) -> Model:
        """The chosen model, trained on every label of the budget."""
        if self._best is None:
            if not self._best_folder.exists():
                raise RunFailed(
                    "this study has no best model; its runs failed, or it is from 0.2.0"
                )
            self._best = load_model(self._best_folder, self.config)
        return self._best


class ComparisonResult(_StudyResult):
    """Whether pretraining helps.

    Attributes:
        summary: A data frame with a row for each arm and label budget, as in summary.csv.
        verdict: The answer in words.
        record: The design, every run, and the choice of `best`.
        folder, report, warnings: Where it was saved, if anywhere, and what to check.
    """

    def __init__(self, finished: FinishedComparison, config: RunConfig, kept: bool) -> None:
        super().__init__(finished.folder, config, kept)
        self.record, self.blocks = finished.record, finished.blocks
        self.summary = pd.DataFrame(map(asdict, self.record.rows))
        self.verdict = "\n\n".join(self.record.paragraphs)
        self.warnings = list(dict.fromkeys([*self.record.design.warnings, *self.warnings]))

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        from pretrain.reports.notebook import comparison_html

        return comparison_html(self.record)


class SweepResult(_StudyResult):
    """A search of one model's settings.

    Attributes:
        trials: A data frame with a row for each trial, as in trials.csv.
        settings: The winner's value for each searched key. They can be passed on as `overrides`.
        score: The winner's score in the search, which flatters it.
        test: The winner's scores on the test rows; empty after cross-validation.
        folder, report, warnings: Where it was saved, if anywhere, and what to check.
    """

    def __init__(self, finished: FinishedSweep, config: RunConfig, kept: bool) -> None:
        super().__init__(finished.folder, config, kept)
        self.record = finished
        self.trials = pd.DataFrame(finished.trials)
        self.settings: dict[str, Any] = finished.winner["settings"]
        self.score: float = finished.winner["validation"]
        self.test: dict[str, float] = finished.winner.get("test", {})

    def __repr__(self) -> str:
        about, trial = self.record.about, self.record.winner["trial"]
        return (
            f"Trial {trial} is best, with a {about['measure']} of {self.score:.4g}{about['unit']}"
        )

    def _repr_html_(self) -> str:
        return _paragraphs([f"{self!r}."]) + _table(self.trials.sort_values(["status", "score"]))


def _paragraphs(texts: Sequence[str]) -> str:
    return "".join(f"<p>{html.escape(text)}</p>" for text in texts)


def _table(frame: pd.DataFrame) -> str:
    return frame.to_html(index=False, border=0, na_rep="", float_format="{:.4g}".format)

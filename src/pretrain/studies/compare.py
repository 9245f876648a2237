"""A comparison: every arm at every label budget under every seed, then the summary."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pretrain.compose import to_yaml
from pretrain.config import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.data.load import load_data
from pretrain.errors import RunFailed, UserError, one_line
from pretrain.folders import claim, write, write_csv
from pretrain.reports import console
from pretrain.reports.progress import Progress
from pretrain.reports.verdict import verdict
from pretrain.studies.arms import BASELINES, CONTROL, Arm
from pretrain.studies.baselines import run_baseline
from pretrain.studies.run import Outcome, Runner, pretraining_key
from pretrain.studies.settings import StudyConfig
from pretrain.studies.summary import Trial, summarise
from pretrain.training import plan

LARGE_DATA_ROWS = 10_000


def run_study(study: StudyConfig, arms: Sequence[Arm]) -> int:
    base = arms[0].config
    data = load_data(base)
    if not (data.label_count and len(data.scored.rows)):
        raise UserError(
            f"compare needs labelled training and test rows in {data.name}; set data.target"
        )
    budgets = choose_budgets(study, data)
    configs = {(arm.name, n): _resolve(arm, n, data) for arm in arms for n in budgets}
    folder = claim(base.out, "compare")
    write(folder / "study.yaml", to_yaml(study.but(labels=budgets).model_dump()))
    console.show_setting(configs[CONTROL, budgets[0]], data)

    baselines = BASELINES if study.baselines else ()
    count = study.seeds * len(budgets) * (len(arms) + len(baselines))
    with Progress(study.seeds * _steps_per_seed(list(configs.values()), data), count) as progress:
        comparison = Comparison(data, folder, base.score_on, progress)
        for seed in range(base.seed, base.seed + study.seeds):
            # A new runner lets go of the previous seed's pretrained stacks.
            runner = Runner(data, progress)
            for arm, budget in itertools.product(arms, budgets):
                comparison.train(runner, arm, configs[arm.name, budget].but(seed=seed), budget)
            for name, budget in itertools.product(baselines, budgets):
                comparison.fit_baseline(name, budget, seed)

    controls = {arm.name: arm.controls for arm in arms} | dict.fromkeys(baselines, (CONTROL,))
    rows = summarise(comparison.trials, controls, data.classes is None, data.scored.units)
    write_csv(folder / "summary.csv", [asdict(row) for row in rows])
    measure = f"{base.score_on} {'error' if data.classes else 'RMSE'}"
    sentences = verdict(rows, controls, measure, "%" if data.classes else "")
    write(folder / "verdict.txt", "\n".join(sentences) + "\n")
    console.show_comparison(rows, measure, comparison.remarks, sentences, folder)
    return int(any(row.failed for row in rows))


def choose_budgets(study: StudyConfig, data: Dataset) -> list[int]:
    if study.labels != "auto":
        return sorted({data.label_count if n == "all" else n for n in study.labels})
    usual = (100, 1000) if len(data.train.rows) >= LARGE_DATA_ROWS else (30, 100)
    classes = len(data.classes or ())
    # Many classes raise the budgets, so that each class still has a few labels.
    factor = max(1, math.ceil(3 * classes / usual[0]))
    return sorted({min(factor * n, data.label_count) for n in usual})


class Comparison:
    """Runs the trials, and keeps runs.csv up to date so that an interruption loses none."""

    def __init__(self, data: Dataset, folder: Path, score_on: str, progress: Progress) -> None:
        self.data, self.folder, self.score_on, self.progress = data, folder, score_on, progress
        self.trials: list[Trial] = []
        self.lines: list[dict[str, Any]] = []
        # Failures and notes, each with the runs that it concerns.
        self.remarks: dict[tuple[str, str], int] = {}

    def train(self, runner: Runner, arm: Arm, config: RunConfig, budget: int) -> None:
        path = Path("runs", arm.name, f"labels-{budget}", f"seed-{config.seed}")
        self.progress.describe(f"{arm.name}, {budget} labels, seed {config.seed}")
        outcome: Outcome | Exception
        try:
            if arm.time_of:
                planned = plan.planned_steps(config, self.data)[1]
                config = self._with_time_of(*arm.time_of, config, budget)
                self.progress.steps += plan.planned_steps(config, self.data)[1] - planned
            outcome = runner.run(config, claim(self.folder / path, "run"))
        except Exception as error:
            outcome = error
        self._add(arm.name, arm.kind, budget, config.seed, outcome, path.as_posix())

    def fit_baseline(self, name: str, budget: int, seed: int) -> None:
        self.progress.describe(f"{name}, {budget} labels, seed {seed}")
        outcome: Outcome | Exception
        try:
            outcome = run_baseline(name, self.data, budget, seed, self.score_on)
        except Exception as error:
            outcome = error
        self._add(name, "baseline", budget, seed, outcome, "")

    def _with_time_of(self, arm: str, control: str, config: RunConfig, budget: int) -> RunConfig:
        """Lengthen `control`'s fine-tuning to the time that `arm` took in all its stages."""
        trials = {t.arm: t for t in self.trials if (t.labels, t.seed) == (budget, config.seed)}
        if trials[arm].row_losses is None or trials[control].row_losses is None:
            raise RunFailed(f"there is no time to match, since {arm} or {control} failed")
        assert config.finetune.epochs != "auto"
        ratio = max(1, trials[arm].seconds / trials[control].seconds)
        return config.but(
            finetune=config.finetune.but(epochs=round(config.finetune.epochs * ratio, 3))
        )

    def _add(
        self, arm: str, kind: str, budget: int, seed: int, outcome: Outcome | Exception, path: str
    ) -> None:
        line: dict[str, Any] = {"arm": arm, "labels": budget, "seed": seed}
        if isinstance(outcome, Exception):
            line |= {"status": "failed", "problem": one_line(outcome)}
            remarks, seconds, losses = [f"failed: {line['problem']}"], 0.0, None
        else:
            result, losses = outcome.result, outcome.row_losses
            seconds = sum(result["seconds"].values())
            scores = {name: v for name, v in result[self.score_on].items() if name != "rows"}
            line |= {
                "status": "done",
                **scores,
                "seconds": round(seconds, 3),
                "parameters": result.get("parameters"),
            }
            remarks = console.notes(result)
        for remark in remarks:
            self.remarks[arm, remark] = self.remarks.get((arm, remark), 0) + 1
        self.trials.append(
            Trial(
                arm,
                kind,
                budget,
                seed,
                seconds,
                losses,
                line.get("balanced_accuracy"),
                line.get("parameters"),
            )
        )
        self.lines.append(line | {"folder": path})
        write_csv(self.folder / "runs.csv", self.lines)
        self.progress.finish_run(line["status"])


def _resolve(arm: Arm, budget: int, data: Dataset) -> RunConfig:
    try:
        return plan.resolve(arm.config.but(labels=budget), data)
    except UserError as error:
        raise UserError(str(error) if arm.name == CONTROL else f"{arm.name}: {error}") from error


def _steps_per_seed(configs: Sequence[RunConfig], data: Dataset) -> int:
    steps = [(pretraining_key(config), *plan.planned_steps(config, data)) for config in configs]
    shared = {key: pretraining for key, pretraining, _ in steps}
    return sum(shared.values()) + sum(supervised for *_, supervised in steps)

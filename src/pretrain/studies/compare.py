"""`pretrain compare`: every arm at every label budget under every seed, then the summary."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pretrain.cli import console
from pretrain.config.compose import to_yaml
from pretrain.config.run import RunConfig
from pretrain.config.study import StudyConfig, WorkersConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import UserError
from pretrain.execution.resources import Resources
from pretrain.execution.workers import Workers
from pretrain.folders import write, write_csv
from pretrain.studies.arms import BASELINES, CONTROL, Arm
from pretrain.studies.bench import DataCache
from pretrain.studies.comparison import Comparison
from pretrain.studies.resume import as_started, occupied
from pretrain.studies.slow_controls import Resolved, with_slow_controls
from pretrain.studies.summary import summarise
from pretrain.studies.tuning import Tuning
from pretrain.studies.verdict import verdict
from pretrain.training.model import meta_model

LARGE_DATA_ROWS = 10_000


def run_study(study: StudyConfig, arms: Sequence[Arm]) -> int:
    base, bench = arms[0].config, DataCache()
    resources = Resources.choose(study, base.device, as_started(base, "threads").threads)
    data = bench.data(base)
    if not (data.label_count and len(data.scored.rows)):
        raise UserError(
            f"compare needs labelled training and test rows in {data.name}; set data.target"
        )
    budgets = choose_budgets(study, data)
    configs: Resolved = {
        (arm.name, n): _resolve(arm, n, resources, data) for arm in arms for n in budgets
    }
    # On images, slow random blocks are no rival; and a tuned control searches its own rate.
    if not (data.images or study.trials):
        arms, configs = with_slow_controls(arms, configs)
    tuning = Tuning(study, arms, budgets, resources, bench)
    own = study.but(labels=budgets).model_dump(exclude=set(WorkersConfig.model_fields))
    # What was typed comes before what follows from it, so that a refusal names the cause.
    settings = resources.identity(base) | own
    settings["arm"] = {arm.name: resources.identity(arm.config) for arm in arms[1:]}
    settings["search"] = tuning.expressions
    settings["resolved"] = {f"{name}.{n}": c.essentials() for (name, n), c in configs.items()}

    with occupied(base.out, "compare", settings, data.digest) as folder:
        comparison = Comparison(study, arms, configs, data, folder)
        measure = f"{base.score_on} {'error' if data.classes else 'RMSE'}"
        about = {"measure": measure, "unit": "%" if data.classes else "", "data": data.name}
        write(folder / "study.yaml", to_yaml(own | about | {"planned_runs": len(comparison.keys)}))
        console.show_setting(configs[CONTROL, budgets[0]], data)
        tuning.open(folder)

        each = (config for (_, n), config in configs.items() if n == budgets[0])
        count = resources.room(meta_model(c, data.preprocessing, data.classes) for c in each)
        with Workers(resources, count, bench, folder) as workers:
            workers.progress.total = comparison.planned_steps()
            comparison.run(workers, tuning.winners(workers, data))
        failed = _conclude(comparison, arms, about, folder)
        console.show_blocks(workers.blocks)
        console.show_saved(folder)
        if base.report:
            console.show_report(
                folder, [text.removeprefix("failed: ") for _, text in comparison.remarks()]
            )
    return int(failed)


def choose_budgets(study: StudyConfig, data: Dataset) -> list[int]:
    if study.labels != "auto":
        return sorted({data.label_count if n == "all" else n for n in study.labels})
    usual = (100, 1000) if len(data.train.rows) >= LARGE_DATA_ROWS else (30, 100)
    classes = len(data.classes or ())
    # Many classes raise the budgets, so that each class still has a few labels.
    factor = max(1, math.ceil(3 * classes / usual[0]))
    return sorted({min(factor * n, data.label_count) for n in usual})


def _resolve(arm: Arm, budget: int, resources: Resources, data: Dataset) -> RunConfig:
    try:
        return resources.resolve(arm.config.but(labels=budget), data)
    except UserError as error:
        raise UserError(str(error) if arm.name == CONTROL else f"{arm.name}: {error}") from error


def _conclude(
    comparison: Comparison, arms: Sequence[Arm], about: dict[str, str], folder: Path
) -> bool:
    """Write and show the summary and the verdict, and say whether any run failed."""
    data = comparison.data
    controls = {arm.name: arm.controls for arm in arms} | dict.fromkeys(BASELINES, (CONTROL,))
    rows = summarise(comparison.trials(), controls, data.classes is None, data.scored.units)
    write_csv(folder / "summary.csv", [asdict(row) for row in rows])
    sentences = verdict(rows, controls, about["measure"], about["unit"])
    write(folder / "verdict.txt", "\n".join(sentences) + "\n")
    console.show_comparison(rows, about["measure"], comparison.remarks(), sentences)
    return any(row.failed for row in rows)

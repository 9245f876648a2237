"""`run -m`: a Hydra grid, in which a bad job is reported and the others still finish."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pretrain.cli import console
from pretrain.config.compose import Composer, Grid, plain, quote
from pretrain.config.run import INCIDENTAL, RunConfig
from pretrain.config.study import WorkersConfig
from pretrain.errors import Unfinished, UserError, one_line
from pretrain.execution.processes import end_with
from pretrain.execution.resources import Resources
from pretrain.execution.workers import Workers
from pretrain.folders import write_csv
from pretrain.studies.bench import DataCache
from pretrain.studies.jobs import Job, Meter, failure, finish, recall, scores
from pretrain.studies.resume import Occupied, as_started, check_data, occupied, started
from pretrain.studies.run import Outcome, Runner
from pretrain.training import plan

QUIET = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]


def run_grid(composer: Composer, grid: Grid, where: WorkersConfig) -> int:
    first = grid.values[0]
    out = Path(first["out"]).expanduser().absolute() if first.get("out") else None
    if any(values.get("out") != first.get("out") for values in grid.values):
        raise UserError("the jobs of a grid share one out; give a single folder")
    given = [values["threads"] for values in grid.values if type(values.get("threads")) is int]
    earlier = started(out).get("settings", {})
    kept = earlier.get("threads") or "auto"
    resources = Resources.choose(where, str(first.get("device")), max(given, default=kept))
    jobs = {
        str(number): {key: value for key, value in values.items() if key not in INCIDENTAL}
        for number, values in enumerate(grid.values)
    }
    # Under a launcher of Hydra's, each job has the threads that the launcher gives it.
    threads = earlier.get("threads", None if given or grid.launcher else resources.threads)

    with occupied(out, "grid", {"jobs": jobs, "threads": threads}, None) as folder:
        rows = _Rows(grid, folder)
        with Workers(resources, resources.room(), DataCache(), folder) as workers:
            workers.progress.total = len(jobs)
            if grid.launcher:
                ended = _launch_with_hydra(composer, grid, workers, threads)
            else:
                ended = _launch(grid, workers)
            for number, outcome in ended:
                rows.add(number, outcome)
        console.show_grid(rows.listed())
        console.show_blocks(workers.blocks)
        console.show_saved(folder)
        if first.get("report", True):
            console.show_report(folder, [row.get("problem", "") for row in rows.listed()])
    statuses = {row["status"] for row in rows.listed()}
    return 1 if "failed" in statuses else 2 if "refused" in statuses else 0


class _Rows:
    """Keeps runs.csv up to date."""

    def __init__(self, grid: Grid, folder: Path) -> None:
        self.grid, self.folder = grid, folder
        self.rows: dict[int, dict[str, Any]] = {}

    def add(self, number: int, outcome: Outcome) -> None:
        result = outcome.result
        row = {"job": number, "settings": self.grid.label(number), "status": result["status"]}
        if result["status"] == "done":
            row |= scores(outcome, self.grid.values[number]["score_on"])
        self.rows[number] = row | ({"problem": result["error"]} if "error" in result else {})
        write_csv(self.folder / "runs.csv", self.listed())

    def listed(self) -> list[dict[str, Any]]:
        return [self.rows[number] for number in sorted(self.rows)]


def _launch(grid: Grid, workers: Workers) -> Iterator[tuple[int, Outcome]]:
    jobs, numbers = [], {}
    for number, values in enumerate(grid.values):
        folder = workers.folder / str(number)
        # A finished job is not worth a wait in the queue.
        if workers.resources.remote and (earlier := recall(folder)):
            check_data(folder, workers.bench.data(RunConfig.parse(values)).digest)
            workers.progress.total -= 1
            yield number, earlier
            continue
        work = partial(_perform, values, folder, workers.resources)
        jobs.append(job := Job(f"job {number} {grid.label(number)}".strip(), 1, work))
        numbers[job.label] = number
    for job, [outcome] in workers.map(jobs):
        yield numbers[job.label], outcome


def _launch_with_hydra(
    composer: Composer, grid: Grid, workers: Workers, threads: int | None
) -> Iterator[tuple[int, Outcome]]:
    settings = [*QUIET, f"hydra.sweep.dir={quote(str(workers.folder))}"]
    owner: int | None = os.getpid()
    with ExitStack() as stack:
        if "Slurm" in grid.launcher:
            from pretrain.execution.slurm import own_jobs, require_slurm

            require_slurm()
            owner, requeues = None, workers.resources.settings.slurm.requeues
            settings.append(f"hydra.launcher.name={stack.enter_context(own_jobs(workers.folder))}")
            settings.append(f"hydra.launcher.max_num_timeout={requeues}")
        task = partial(_hydra_job, sys.path, owner, threads)
        try:
            outcomes = composer.multirun(task, [*settings, *grid.overrides])
        except RuntimeError as error:
            raise Unfinished(f"the launcher failed ({one_line(error)[:300]})") from error
    for number, outcome in enumerate(outcomes):
        workers.count_blocks([outcome])
        yield number, outcome


def _hydra_job(
    paths: Sequence[str], owner: int | None, threads: int | None, composed: DictConfig
) -> Outcome:
    """At module level, so that Hydra's launchers can send it to other processes."""
    sys.path.extend(path for path in paths if path not in sys.path)
    if owner:
        end_with(owner)
    values = plain(composed)[0] | ({"threads": threads} if threads else {})
    return _perform(values, Path(HydraConfig.get().runtime.output_dir), None, DataCache(), Meter())[
        0
    ]


def _perform(
    values: Mapping[str, Any],
    folder: Path,
    resources: Resources | None,
    bench: DataCache,
    meter: Meter,
) -> list[Outcome]:
    try:
        config = as_started(RunConfig.parse({**values, "out": folder}), "threads", "precision")
        config, data, initial = bench.start(resources.place(config) if resources else config)
        config = plan.resolve(config, data)
        meter.steps = sum(plan.planned_steps(config, data))
        with occupied(folder, "run", config.essentials(), data.digest, patient=True):
            if earlier := recall(folder):
                # Its blocks were neither trained nor fetched by this command.
                return [Outcome(earlier.result | {"stages": []})]
            return [Outcome(finish(Runner(data, meter, initial), config, folder).result)]
    except (Unfinished, Occupied):
        raise
    except Exception as error:
        return [failure(error, "refused" if isinstance(error, UserError) else "failed")]

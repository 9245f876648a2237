"""`run -m`: a Hydra grid, in which a bad job is reported and the others still finish."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pretrain.config.compose import Composer, Grid, plain, quote
from pretrain.config.run import INCIDENTAL, RunConfig
from pretrain.config.study import WorkersConfig
from pretrain.errors import Unfinished, UserError, one_line
from pretrain.execution.processes import end_with
from pretrain.execution.resources import Resources
from pretrain.execution.work import StepCounter, WorkItem
from pretrain.execution.workers import Workers
from pretrain.folders import write_csv
from pretrain.storage.record import RunRecord
from pretrain.studies.frontend import Frontend
from pretrain.studies.inputs import DataCache
from pretrain.studies.jobs import JobQueue, Outcome, RunSpec, perform, recall
from pretrain.studies.reading import read_rows
from pretrain.studies.resume import (
    Occupied,
    as_started,
    finished_by_other_release,
    identity_of,
    occupied,
    read_identity,
)
from pretrain.training.plan import planned_steps, resolve

QUIET = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]
TABLE = "runs.csv"


class FinishedGrid(NamedTuple):
    folder: Path
    # The lines of runs.csv.
    rows: list[dict[str, Any]]
    # Pretrained blocks, by whether they came from the cache.
    blocks: Counter[bool]


def run_grid(
    composer: Composer, grid: Grid, where: WorkersConfig, typed: set[str], frontend: Frontend
) -> FinishedGrid:
    first = grid.values[0]
    out = Path(first["out"]).expanduser().absolute() if first.get("out") else None
    if any(values.get("out") != first.get("out") for values in grid.values):
        raise UserError("the jobs of a grid share one out; give a single folder")
    jobs = {
        str(number): {key: value for key, value in values.items() if key not in INCIDENTAL}
        for number, values in enumerate(grid.values)
    }
    of_jobs = {f"jobs.{number}.{key}" for number in jobs for key in (*typed, "data.path")}
    if out and finished_by_other_release(out, "grid", {"jobs": jobs}, of_jobs, frontend):
        return FinishedGrid(out, read_rows(out / TABLE), Counter())

    started = read_identity(out)
    earlier = started.settings if started else {}
    given = [values["threads"] for values in grid.values if type(values.get("threads")) is int]
    wanted = max(given, default=earlier.get("threads") or "auto")
    resources = Resources.choose(where, str(first.get("device")), wanted)
    # Under a launcher of Hydra's, each job has the threads that the launcher gives it.
    threads = earlier.get("threads", None if given or grid.launcher else resources.threads)
    with occupied(out, identity_of("grid", {"jobs": jobs, "threads": threads}, None)) as folder:
        rows: dict[int, dict[str, Any]] = {}
        count, progress = resources.fitting_workers(), frontend.study_progress()
        with Workers(resources, count, DataCache(), folder, progress) as workers:
            queue = JobQueue(progress)
            progress.expect(len(jobs))
            if grid.launcher:
                ended = _launch_with_hydra(composer, grid, workers, queue, threads)
            else:
                ended = _launch(grid, workers, queue)
            for number, record in ended:
                row = {"job": number, "settings": grid.label(number), "status": record.status}
                rows[number] = row | ({"problem": record.error} if record.error else record.scores)
                write_csv(folder / TABLE, [rows[k] for k in sorted(rows)])
    return FinishedGrid(folder, [rows[k] for k in sorted(rows)], queue.blocks)


def _launch(grid: Grid, workers: Workers, queue: JobQueue) -> Iterator[tuple[int, RunRecord]]:
    items, numbers = [], {}
    for number, values in enumerate(grid.values):
        folder = workers.folder / str(number)
        # A finished job is checked here, since it is not worth a wait in the cluster's queue.
        if workers.resources.remote and recall(folder):
            workers.progress.expect(-1)
            here = {**values, "device": "cpu"}
            yield number, _run_job(here, folder, None, workers.shared, StepCounter())[0].record
            continue
        label = f"job {number} {grid.label(number)}".strip()
        items.append(WorkItem(label, 1, partial(_run_job, values, folder, workers.resources)))
        numbers[label] = number
    for item, outcomes in workers.map(items):
        queue.account(item, outcomes)
        yield numbers[item.label], outcomes[0].record


def _launch_with_hydra(
    composer: Composer, grid: Grid, workers: Workers, queue: JobQueue, threads: int | None
) -> Iterator[tuple[int, RunRecord]]:
    settings = [*QUIET, f"hydra.sweep.dir={quote(str(workers.folder))}"]
    owner: int | None = os.getpid()
    with ExitStack() as stack:
        if "Slurm" in grid.launcher:
            from pretrain.execution import slurm

            slurm.require_slurm()
            name = stack.enter_context(slurm.own_jobs(workers.folder, workers.progress))
            stack.enter_context(slurm.own_environment())
            owner, requeues = None, workers.resources.settings.slurm.requeues
            settings += [
                f"hydra.launcher.name={name}",
                f"hydra.launcher.max_num_timeout={requeues}",
            ]
            settings.append("++hydra.launcher.additional_parameters.requeue=true")
        task = partial(_hydra_job, sys.path, owner, threads)
        try:
            outcomes = composer.multirun(task, [*settings, *grid.overrides])
        except RuntimeError as error:
            raise Unfinished(f"the launcher failed ({one_line(error)[:300]})") from error
    for number, outcome in enumerate(outcomes):
        queue.count_blocks([outcome])
        yield number, outcome.record


def _hydra_job(
    paths: list[str], owner: int | None, threads: int | None, composed: DictConfig
) -> Outcome:
    """At module level, so that Hydra's launchers can send it to other processes."""
    sys.path.extend(path for path in paths if path not in sys.path)
    if owner:
        end_with(owner)
    else:
        from pretrain.execution.slurm import exit_if_requeue_fails

        exit_if_requeue_fails()
    values = plain(composed)[0] | ({"threads": threads} if threads else {})
    folder = Path(HydraConfig.get().runtime.output_dir)
    return _run_job(values, folder, None, DataCache(), StepCounter())[0]


def _run_job(
    values: Mapping[str, Any],
    folder: Path,
    resources: Resources | None,
    cache: DataCache,
    counter: StepCounter,
) -> list[Outcome]:
    try:
        config = as_started(RunConfig.parse({**values, "out": folder}), "threads", "precision")
        config = resources.assign(config) if resources else config
        inputs = cache.load(config)
        data = inputs.holdout(config)
        plan = resolve(inputs.with_initial_net(config), data)
        counter.steps = sum(planned_steps(plan, data))
        identity = identity_of("run", plan.settings_on_any_device(), data.digest, [plan])
        with occupied(folder, identity, patient=True):
            earlier = recall(folder)
            if earlier:
                # Its blocks were neither trained nor fetched by this command.
                return [Outcome(earlier.record.model_copy(update={"stages": []}))]
            [outcome] = perform([RunSpec("", config, folder)], cache, counter, lock=False)
            return [Outcome(outcome.record)]
    except (Unfinished, Occupied):
        raise
    except Exception as error:
        status = "refused" if isinstance(error, UserError) else "failed"
        return [Outcome(RunRecord.failure(error, status))]  # type: ignore[arg-type]

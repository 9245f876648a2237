"""The pieces of work that a study hands out, and what a worker does with one."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import one_line
from pretrain.folders import locked
from pretrain.storage.record import RunRecord
from pretrain.storage.run_folder import RunFolder
from pretrain.studies.bench import DataCache
from pretrain.studies.run import Outcome, Runner, saved_outcome
from pretrain.training import plan
from pretrain.training.job import Callback
from pretrain.training.stage_id import StageId

LOSSES = "losses.safetensors"


class Meter(Callback):
    """Tells `listener` what share of a job's `steps` is done."""

    def __init__(self, listener: Callable[[float], None] = lambda _: None) -> None:
        self.listener = listener
        self.steps, self.earlier, self.stage = 1.0, 0, 0

    def begin(self, place: StageId, steps: int) -> None:
        self.earlier, self.stage = self.earlier + self.stage, steps

    def record(self, place: StageId, step: int, values: dict[str, float]) -> None:
        self.listener(min(1, (self.earlier + step) / max(1, self.steps)))


@dataclass(frozen=True)
class Job:
    label: str
    # In proportion to the time that it is expected to take.
    cost: float
    # Must survive pickling, and go on from where an earlier call stopped.
    work: Callable[[DataCache, Meter], list[Outcome]]


@dataclass(frozen=True)
class Run:
    # Runs with one label are one job, and share their pretraining.
    label: str
    config: RunConfig
    folder: Path
    steps: float
    # A classical model, in place of the network.
    baseline: str | None = None
    keeps_weights: bool = True


def failure(error: Exception, status: str = "failed") -> Outcome:
    return Outcome({"status": status, "error": one_line(error)})


def scores(outcome: Outcome, score_on: str) -> dict[str, Any]:
    return {name: v for name, v in outcome.result.get(score_on, {}).items() if name != "rows"}


def recall(folder: Path) -> Outcome | None:
    """The outcome of a finished run, unless a power cut has damaged its files."""
    try:
        outcome = saved_outcome(folder)
        for path in folder.glob("*.safetensors") if outcome else ():
            safe_open(path, "numpy")
        for path in folder.glob("*.json") if outcome else ():
            json.loads(path.read_bytes())
    except (ValueError, KeyError, SafetensorError):
        return None
    return outcome


def finish(runner: Runner, config: RunConfig, folder: Path) -> Outcome:
    """Bring the run in `folder`, which the caller has locked, to its end."""
    if finished := recall(folder):
        return finished
    (folder / "result.json").unlink(missing_ok=True)
    return runner.run(config, folder)


def perform(runs: Sequence[Run], bench: DataCache, meter: Meter) -> list[Outcome]:
    _, data, initial = bench.start(runs[0].config)
    runner = Runner(data, meter, initial)
    meter.steps = sum(run.steps for run in runs)
    return [_attempt(run, runner) for run in runs]


def _attempt(run: Run, runner: Runner) -> Outcome:
    run.folder.mkdir(parents=True, exist_ok=True)
    # A job of an earlier command may still be at work on another machine.
    with locked(run.folder):
        try:
            if run.baseline:
                return recall(run.folder) or _fit_baseline(run, runner.data)
            # Only the machine that has the GPU knows what suits it.
            config = run.config
            config = config if config.device == "cpu" else plan.resolve(config, runner.data)
            outcome = finish(runner, config, run.folder)
        except OSError:
            # A full disk says nothing about the method.
            raise
        except Exception as error:
            outcome = failure(error)
        if not run.keeps_weights:
            pass
        return outcome


def _fit_baseline(run: Run, data: Dataset) -> Outcome:
    # scikit-learn takes a second to import, which only a worker that needs it should pay.
    from pretrain.studies.baselines import run_baseline

    assert run.baseline
    fitted = run_baseline(run.baseline, data, run.config)
    RunFolder(run.folder).save(RunRecord(**fitted.result), {"row_losses": fitted.row_losses})
    return fitted

"""`run`: one model, trained in this process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import RunFailed
from pretrain.inference.model import Model
from pretrain.inference.reader import open_run
from pretrain.storage.cache import StageCache
from pretrain.storage.record import RunRecord
from pretrain.storage.run_folder import RESULT, record_of
from pretrain.studies.frontend import Frontend
from pretrain.studies.inputs import DataCache
from pretrain.studies.jobs import RunSpec, perform, recall
from pretrain.studies.resume import as_started, finished_by_other_release, identity_of, occupied
from pretrain.studies.run_warnings import fit_warnings
from pretrain.training.fit import Run, fit
from pretrain.training.plan import planned_steps, resolve


@dataclass(frozen=True)
class FinishedRun:
    record: RunRecord
    load_model: Callable[[], Model]
    folder: Path | None = None
    data: Dataset | None = None
    # True if the folder held this result already.
    recalled: bool = False


def run_in_memory(config: RunConfig, given: Any, frontend: Frontend) -> FinishedRun:
    """Train without a folder. `given` is data from Python, if any."""
    inputs = DataCache(given).load(config)
    data = inputs.holdout(config)
    plan = resolve(inputs.with_initial_net(config), data)
    frontend.describe(plan, data, 0)
    with frontend.run_progress(sum(planned_steps(plan, data))) as callback:
        [trained] = fit([Run(plan, data, callback, StageCache(plan, None), inputs.initial_stack)])
    if trained.error:
        raise trained.error
    record = record_of(trained)
    record.warnings += fit_warnings(trained)
    return FinishedRun(record, partial(Model.from_fit, trained))


def run_in_folder(
    config: RunConfig, typed: set[str], given: Any, frontend: Frontend
) -> FinishedRun:
    """Train in `out` or in a new folder, going on from whatever an earlier command left there."""
    out = config.out
    if out and finished_by_other_release(out, "run", config.essentials(), typed, frontend):
        # Opening it refuses a damaged run.
        model = load_model(out, config)
        record = RunRecord.model_validate_json((out / RESULT).read_bytes())
        return FinishedRun(record, lambda: model, out, recalled=True)
    config, cache = as_started(config, "threads", "precision"), DataCache(given)
    inputs = cache.load(config)
    data = inputs.holdout(config)
    plan = resolve(inputs.with_initial_net(config), data)
    with occupied(out, identity_of("run", plan.essentials(), data.digest, [plan])) as folder:
        frontend.describe(plan, data, 0)
        earlier = recall(folder)
        with frontend.run_progress(sum(planned_steps(plan, data))) as callback:
            [outcome] = perform(
                [RunSpec("", config, folder, alone=True)], cache, callback, lock=False
            )
    if isinstance(outcome.error, RunFailed):
        raise RunFailed(
            f"{outcome.error}; the last good weights are in {folder}"
        ) from outcome.error
    if outcome.error:
        raise outcome.error
    return FinishedRun(
        outcome.record, partial(load_model, folder, config), folder, data, bool(earlier)
    )


def load_model(folder: Path, config: RunConfig) -> Model:
    return Model(open_run(folder, config.imports))

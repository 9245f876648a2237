"""`sweep`: search one model's settings, then train the winner and score it once."""

import itertools
import json
import shlex
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pretrain.config.compose import flatten, from_yaml, to_yaml
from pretrain.config.request import Request, section_of
from pretrain.config.run import RunConfig
from pretrain.config.space import Tunable, split_space
from pretrain.config.study import SweepConfig
from pretrain.errors import RunFailed
from pretrain.execution.resources import Resources
from pretrain.execution.workers import Workers
from pretrain.folders import write, write_json
from pretrain.storage.run_folder import BEST, CONFIG
from pretrain.studies.frontend import Frontend
from pretrain.studies.inputs import DataCache
from pretrain.studies.jobs import JobQueue, RunSpec
from pretrain.studies.reading import read_rows
from pretrain.studies.resume import as_started, finished_by_other_release, identity_of, occupied
from pretrain.studies.scoring import choose_folds, without_test_rows
from pretrain.studies.search import TRIALS_TABLE, Search, run_searches
from pretrain.training.model import meta_model

ABOUT, WINNER = "sweep.yaml", "best.json"


@dataclass(frozen=True)
class FinishedSweep:
    folder: Path
    # What sweep.yaml, trials.csv and best.json hold.
    about: dict[str, Any]
    trials: list[dict[str, Any]]
    winner: dict[str, Any]
    # Pretrained blocks, by whether they came from the cache.
    blocks: Counter[bool] = field(default_factory=Counter)


def run_sweep(
    request: Request,
    sweep: SweepConfig,
    base: RunConfig,
    tunable: Tunable,
    given: Any,
    frontend: Frontend,
) -> FinishedSweep:
    """`given` is data from Python, if any."""
    out, asked = base.out, base.essentials() | sweep.model_dump()
    if out and finished_by_other_release(out, "sweep", asked, request.keys, frontend):
        winner = json.loads((out / WINNER).read_bytes())
        return FinishedSweep(out, from_yaml(out / ABOUT), read_rows(out / TRIALS_TABLE), winner)
    resources = Resources.choose(sweep, base.device, as_started(base, "threads").threads)
    cache = DataCache(given)
    inputs = cache.load(base)
    sweep = sweep.but(folds=choose_folds(sweep, base, inputs, request.keys))
    search = Search("", tunable, base, sweep, resources, cache)
    # Cross-validation has used every label, so the winner trains on all and is not tested.
    final = without_test_rows(base) if search.folds else base
    data = inputs.holdout(final)
    default = resources.check(inputs.with_initial_net(final), data)
    own = sweep.model_dump(include={"seeds", "folds", "generation"}) | {
        "search": search.expressions
    }
    settings = resources.assign(base).settings_on_any_device() | own | {"measure": search.measure}

    with occupied(out, identity_of("sweep", settings, inputs.corpus.digest, [default])) as folder:
        search.open(folder)
        about = search.about | {"data": data.name, "trials": sweep.trials} | own
        write(folder / ABOUT, to_yaml(about))
        frontend.describe(default, data, search.folds)
        frontend.tell(search.spending([search.labels]))
        count = resources.fitting_workers(
            [meta_model(default, data.preprocessing, data.classes)], data
        )
        with Workers(resources, count, cache, folder, frontend.study_progress()) as workers:
            queue = JobQueue(workers.progress)
            workers.progress.expect(search.steps)
            run_searches([search], workers, queue)
            best = search.best
            config = resources.assign(search.config(best)).but(data=final.data)
            _set_aside_former_best(folder, resources.check(inputs.with_initial_net(config), data))
            spec = RunSpec(f"trial {best.number}, in full", config, folder / BEST, search.steps)
            record = queue.run([spec], workers)[spec.folder].record
        if record.error:
            raise RunFailed(f"trial {best.number} won, but then failed: {record.error}")
        drawn = [*search.overrides(best), f"threads={config.threads}"]
        if search.folds:
            drawn.append("data.test_share=0")
        winner = {
            "trial": best.number,
            "settings": search.values(best),
            "command": shlex.join([*_fixed_command(request), *drawn]),
            "validation": best.score,
            "trials": sweep.trials,
        }
        if config.score_on == "test":
            winner["test"] = record.scores
        write_json(folder / WINNER, winner)
    return FinishedSweep(folder, about, search.rows(), winner, queue.blocks)


def _fixed_command(request: Request) -> list[str]:
    """The `run` command with the settings that were not searched."""
    of_the_sweep = {*SweepConfig.model_fields, "out", "threads", "search"}
    kept = [o for o in split_space(request.typed)[0] if section_of(o) not in of_the_sweep]
    return ["pretrain", "run", *(f"--config-dir={d}" for d in request.composer.folders), *kept]


def _set_aside_former_best(folder: Path, winner: RunConfig) -> None:
    """If more trials have found another winner, keep the former one under another name."""
    best = folder / BEST
    if not (best / CONFIG).is_file():
        return
    earlier = flatten(from_yaml(best / CONFIG))
    if any(
        earlier.get(key) != value for key, value in flatten(winner.settings_on_any_device()).items()
    ):
        names = (folder / f"former-best-{count}" for count in itertools.count(1))
        best.rename(next(name for name in names if not name.exists()))

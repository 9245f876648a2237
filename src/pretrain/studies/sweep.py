"""`pretrain sweep`: search one model's settings, then train the winner and score it once."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pretrain.cli import console
from pretrain.config.compose import to_yaml
from pretrain.config.run import RunConfig
from pretrain.config.space import Tunable
from pretrain.config.study import SweepConfig
from pretrain.errors import RunFailed
from pretrain.execution.resources import Resources
from pretrain.execution.workers import Workers
from pretrain.folders import write, write_json
from pretrain.reports.records import MEASURES
from pretrain.studies.bench import DataCache
from pretrain.studies.jobs import Run, scores
from pretrain.studies.resume import as_started, occupied, started
from pretrain.studies.search import Search, conduct
from pretrain.training.model import meta_model


def run_sweep(sweep: SweepConfig, base: RunConfig, tunable: Tunable, fixed: Sequence[str]) -> int:
    """`fixed` is the command that runs the settings which are not searched."""
    resources = Resources.choose(sweep, base.device, as_started(base, "threads").threads)
    bench = DataCache()
    default, data, _ = bench.start(base)
    default = resources.resolve(default, data)
    search = Search("", tunable, base, sweep, resources, bench)
    name, unit = MEASURES[search.score_name]
    settings = resources.identity(base) | {
        "seeds": sweep.seeds,
        "generation": sweep.generation,
        "search": search.expressions,
        "resolved": default.essentials(),
    }
    with occupied(base.out, "sweep", settings, data.digest) as folder:
        search.open(folder)
        about = {"measure": f"validation {name}", "unit": unit, "data": data.name}
        own = sweep.model_dump(include={"trials", "seeds", "generation"})
        write(folder / "sweep.yaml", to_yaml(about | own | {"search": search.expressions}))
        console.show_setting(default, data)
        console.show_spending(search.data, search.labels)

        count = resources.room([meta_model(default, data.preprocessing, data.classes)])
        with Workers(resources, count, bench, folder) as workers:
            workers.progress.total = search.steps
            conduct([search], workers)
            best = search.best
            config = resources.resolve(bench.start(search.config(best))[0], data)
            _make_way(folder, resources.identity(config))
            run = Run(f"trial {best.number}, in full", config, folder / "best", search.steps)
            [(_, outcome)] = itertools.chain(*workers.run([run]))
        if outcome.result["status"] != "done":
            raise RunFailed(f"trial {best.number} won, but then failed: {outcome.result['error']}")

        command = shlex.join([*fixed, *search.overrides(best), f"threads={config.threads}"])
        winner = {"trial": best.number, "settings": search.values(best), "command": command}
        extent = {"trials": sweep.trials}
        tested = {"test": scores(outcome, "test")} if config.score_on == "test" else {}
        write_json(folder / "best.json", winner | {"validation": best.score} | tested | extent)
        console.show_sweep(search.rows(), winner | tested, about, sweep.trials)
        console.show_blocks(workers.blocks)
        console.show_saved(folder)
        if base.report:
            console.show_report(folder, [trial.problem for trial in search.trials])
    return 0


def _make_way(folder: Path, winner: Mapping[str, Any]) -> None:
    """If more trials have found another winner, keep the former one under another name."""
    best = folder / "best"
    earlier = started(best).get("settings")
    if earlier and any(earlier[key] != value for key, value in winner.items()):
        names = (folder / f"former-best-{count}" for count in itertools.count(1))
        best.rename(next(name for name in names if not name.exists()))

"""`compare trials=N`: the same search for every arm at every budget, the controls included."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pretrain.config.run import RunConfig
from pretrain.config.study import StudyConfig, SweepConfig
from pretrain.errors import RunFailed
from pretrain.execution.resources import Resources
from pretrain.execution.workers import Workers
from pretrain.folders import write_csv
from pretrain.studies.arms import Arm
from pretrain.studies.frontend import Frontend
from pretrain.studies.inputs import DataCache
from pretrain.studies.jobs import JobQueue
from pretrain.studies.search import Search, run_searches

MAX_TRIAL_SEEDS = 3


def trial_seeds(study: StudyConfig) -> int:
    return min(study.seeds, MAX_TRIAL_SEEDS)


class Tuning:
    def __init__(
        self,
        study: StudyConfig,
        arms: Iterable[Arm],
        budgets: Sequence[int],
        resources: Resources,
        cache: DataCache,
    ) -> None:
        self.searches: dict[tuple[str, int], Search] = {}
        if not study.trials:
            return
        shared = study.model_dump(include=set(SweepConfig.model_fields))
        sweep = SweepConfig.parse(shared | {"seeds": trial_seeds(study), "folds": 0})
        # A time-matched control takes the winner of the control that it extends.
        for arm in (arm for arm in arms if not arm.time_of):
            for budget in budgets:
                label, base = f"{arm.name}, {budget} labels: ", arm.config.but(labels=budget)
                search = Search(label, arm.tunable, base, sweep, resources, cache)
                self.searches[arm.name, budget] = search

    @property
    def expressions(self) -> dict[str, dict[str, str]]:
        return {name: search.expressions for (name, _), search in self.searches.items()}

    def open(self, folder: Path, frontend: Frontend) -> None:
        self.folder = folder
        for (name, budget), search in self.searches.items():
            search.open(folder / "search" / name / f"labels-{budget}")
        searches = list(self.searches.values())
        if searches:
            frontend.tell(searches[0].spending(sorted({search.labels for search in searches})))

    def winners(
        self, workers: Workers, queue: JobQueue
    ) -> dict[tuple[str, int], RunConfig | RunFailed]:
        """By arm and budget: the best trial's settings, or why there is none."""
        run_searches(list(self.searches.values()), workers, queue)
        configs: dict[tuple[str, int], RunConfig | RunFailed] = {}
        rows = []
        for (name, budget), search in self.searches.items():
            try:
                best = search.best
            except RunFailed as error:
                configs[name, budget] = error
                continue
            configs[name, budget] = search.config(best)
            row = {"arm": name, "labels": budget, "trial": best.number, "validation": best.score}
            rows.append(row | {"settings": " ".join(search.overrides(best))})
        if rows:
            write_csv(self.folder / "winners.csv", rows)
        return configs

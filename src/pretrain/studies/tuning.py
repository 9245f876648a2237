"""`compare trials=N`: the same search for every arm at every budget, the controls included."""

from collections.abc import Sequence
from pathlib import Path

from pretrain.cli import console
from pretrain.config.run import RunConfig
from pretrain.config.study import StudyConfig, SweepConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import RunFailed, UserError
from pretrain.execution.resources import Resources
from pretrain.execution.workers import Workers
from pretrain.folders import write_csv
from pretrain.studies.arms import Arm
from pretrain.studies.bench import DataCache
from pretrain.studies.search import Search, conduct

MAX_TRIAL_SEEDS = 3


class Tuning:
    def __init__(
        self,
        study: StudyConfig,
        arms: Sequence[Arm],
        budgets: Sequence[int],
        resources: Resources,
        bench: DataCache,
    ) -> None:
        self.resources = resources
        self.searches: dict[tuple[str, int], Search] = {}
        if not study.trials:
            return
        if arms[0].config.score_on == "validation":
            raise UserError("trials choose on the validation rows, so they need score_on=test")
        shared = study.model_dump(include=set(SweepConfig.model_fields))
        sweep = SweepConfig.parse(shared | {"seeds": min(study.seeds, MAX_TRIAL_SEEDS)})
        for arm in arms:
            # A time-matched control takes the winner of the control that it extends.
            for budget in () if arm.time_of else budgets:
                label, base = f"{arm.name}, {budget} labels: ", arm.config.but(labels=budget)
                search = Search(label, arm.tunable, base, sweep, resources, bench)
                self.searches[arm.name, budget] = search

    @property
    def expressions(self) -> dict[str, dict[str, str]]:
        return {name: search.expressions for (name, _), search in self.searches.items()}

    def open(self, folder: Path) -> None:
        self.folder = folder
        for (name, budget), search in self.searches.items():
            search.open(folder / "search" / name / f"labels-{budget}")
        if searches := list(self.searches.values()):
            console.show_spending(searches[0].data, *sorted({search.labels for search in searches}))

    def winners(
        self, workers: Workers, data: Dataset
    ) -> dict[tuple[str, int], RunConfig | RunFailed]:
        conduct(list(self.searches.values()), workers)
        configs: dict[tuple[str, int], RunConfig | RunFailed] = {}
        rows = []
        for (name, budget), search in self.searches.items():
            try:
                best = search.best
            except RunFailed as error:
                configs[name, budget] = error
                continue
            configs[name, budget] = self.resources.resolve(search.config(best), data)
            row = {"arm": name, "labels": budget, "trial": best.number, "validation": best.score}
            rows.append(row | {"settings": " ".join(search.overrides(best))})
        if rows:
            write_csv(self.folder / "winners.csv", rows)
        return configs

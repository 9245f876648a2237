"""The runs of a comparison: which there are, in which waves they go, and how they ended."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.cli import console
from pretrain.config.compose import from_yaml
from pretrain.config.run import RunConfig
from pretrain.config.study import StudyConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import RunFailed
from pretrain.execution.workers import Workers
from pretrain.folders import write_csv
from pretrain.studies.arms import BASELINES, CONTROL, Arm
from pretrain.studies.jobs import Run, failure, scores
from pretrain.studies.run import Outcome
from pretrain.studies.summary import Trial
from pretrain.training import plan

# For the time left: a classical model takes about as long as this many steps.
BASELINE_STEPS = 100
# The settings of an arm at a budget, or the reason why it has none.
Configs = Mapping[tuple[str, int], RunConfig | RunFailed]


class Key(NamedTuple):
    arm: str
    labels: int
    seed: int


class Comparison:
    def __init__(
        self,
        study: StudyConfig,
        arms: Sequence[Arm],
        configs: Mapping[tuple[str, int], RunConfig],
        data: Dataset,
        folder: Path,
    ) -> None:
        self.arms = {arm.name: arm for arm in arms}
        self.configs, self.data, self.folder = configs, data, folder
        base, budgets = arms[0].config, sorted({budget for _, budget in configs})
        self.score_on = base.score_on
        # In the order of runs.csv.
        self.keys = [
            Key(name, budget, seed)
            for seed in range(base.seed, base.seed + study.seeds)
            for name in (*self.arms, *(BASELINES if study.baselines else ()))
            for budget in budgets
            if name in BASELINES or (name, budget) in configs
        ]
        self.steps: dict[tuple[str, int], float] = {}
        for pair, config in configs.items():
            pretraining, supervised = plan.planned_steps(config, data)
            self.steps[pair] = pretraining / len(budgets) + supervised
        self.outcomes: dict[Key, Outcome] = {}

    def planned_steps(self) -> float:
        return sum(map(self._steps, self.keys))

    def run(self, workers: Workers, tuned: Configs) -> None:
        """`tuned` replaces the settings of the arms that it has."""
        configs: Configs = {**self.configs, **tuned}
        timed = {name: arm.time_of for name, arm in self.arms.items() if arm.time_of}
        # A control that gets an arm's time must wait until that time is known.
        for second in (False, True):
            runs, keys = [], {}
            for key in (key for key in self.keys if (key.arm in timed) == second):
                try:
                    run = (
                        self._timed(key, *timed[key.arm], configs)
                        if second
                        else self._run(key, configs)
                    )
                except RunFailed as error:
                    self.outcomes[key] = failure(error)
                    workers.progress.total -= self._steps(key)
                    continue
                workers.progress.total += run.steps - self._steps(key)
                runs.append(run)
                keys[run.folder] = key
            for finished in workers.run(runs):
                self.outcomes |= {keys[run.folder]: outcome for run, outcome in finished}
                if self.outcomes:
                    write_csv(self.folder / "runs.csv", self._lines())

    def trials(self) -> list[Trial]:
        return [
            Trial(
                key.arm,
                self.arms[key.arm].kind if key.arm in self.arms else "baseline",
                key.labels,
                key.seed,
                _seconds(outcome := self.outcomes[key]),
                outcome.row_losses,
                scores(outcome, self.score_on).get("balanced_accuracy"),
                outcome.result.get("parameters"),
            )
            for key in self.keys
        ]

    def remarks(self) -> Counter[tuple[str, str]]:
        """Failures and notes, each with its arm and the number of runs that it concerns."""
        results = [(key.arm, self.outcomes[key].result) for key in self.keys]
        return Counter(
            (arm, remark)
            for arm, result in results
            for remark in (
                [f"failed: {result['error']}"] if "error" in result else console.notes(result)
            )
        )

    def _steps(self, key: Key) -> float:
        return self.steps.get((key.arm, key.labels), BASELINE_STEPS)

    def _path(self, key: Key) -> Path:
        kind = "runs" if key.arm in self.arms else "baselines"
        return Path(kind, key.arm, f"labels-{key.labels}", f"seed-{key.seed}")

    def _run(self, key: Key, configs: Configs) -> Run:
        baseline = None if key.arm in self.arms else key.arm
        config = self.configs[CONTROL, key.labels] if baseline else configs[key.arm, key.labels]
        if isinstance(config, RunFailed):
            raise config
        label = f"{'classical models' if baseline else key.arm}, seed {key.seed}"
        folder = self.folder / self._path(key)
        return Run(label, config.but(seed=key.seed), folder, self._steps(key), baseline)

    def _timed(self, key: Key, arm: str, control: str, configs: Configs) -> Run:
        """`control`, with its fine-tuning lengthened to the time that `arm` took in all."""
        pair = [self.outcomes[key._replace(arm=name)] for name in (arm, control)]
        if any(outcome.row_losses is None for outcome in pair):
            raise RunFailed(f"there is no time to match, since {arm} or {control} failed")
        config = self._run(key._replace(arm=control), configs).config
        assert config.finetune.epochs != "auto"
        ratio = max(1, _seconds(pair[0]) / _seconds(pair[1]))
        epochs, folder = round(config.finetune.epochs * ratio, 3), self.folder / self._path(key)
        # A run that has begun keeps its length, even if the times were measured again since.
        with suppress(FileNotFoundError, LookupError, ValueError):
            epochs = from_yaml(folder / "config.yaml")["finetune"]["epochs"]
        config = config.but(finetune=plan.lengthened(config, self.data, epochs))
        return Run(f"{key.arm}, seed {key.seed}", config, folder, self._steps(key) * ratio)

    def _lines(self) -> list[dict[str, Any]]:
        return [self._line(key) for key in self.keys if key in self.outcomes]

    def _line(self, key: Key) -> dict[str, Any]:
        outcome = self.outcomes[key]
        line = key._asdict() | {"status": outcome.result["status"]}
        if "error" in outcome.result:
            line["problem"] = outcome.result["error"]
        else:
            line |= scores(outcome, self.score_on)
            line["seconds"] = round(_seconds(outcome), 3)
            line["parameters"] = outcome.result.get("parameters")
        return line | {"folder": self._path(key).as_posix() if key.arm in self.arms else ""}


def _seconds(outcome: Outcome) -> float:
    return sum(outcome.result.get("seconds", {}).values())

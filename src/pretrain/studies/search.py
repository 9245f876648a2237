"""A search on validation rows, whose course depends on no timing, order of jobs or interruption.

Trials are drawn a generation at a time and run one seed at a time. Optuna hears of them in the
order of their numbers, so replaying the saved trials puts it back into the same state.
"""

import itertools
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from pretrain.config.compose import flatten
from pretrain.config.run import RunConfig
from pretrain.config.space import Dimension, Space, Tunable, reaches_control
from pretrain.config.study import SweepConfig
from pretrain.errors import RunFailed, UserError, one_line
from pretrain.execution.resources import Resources
from pretrain.execution.workers import Workers
from pretrain.folders import write_csv, write_json
from pretrain.seeding import derive
from pretrain.studies.arms import role_of
from pretrain.studies.inputs import DataCache
from pretrain.studies.jobs import JobQueue, Outcome, RunSpec
from pretrain.studies.measures import MEASURES, choose_measure, score
from pretrain.studies.scoring import scored_rows
from pretrain.training.plan import Plan, label_budget, planned_steps

TRIALS_STATE, TRIALS_TABLE = "trials.json", "trials.csv"
# The score of a search without labels.
RECONSTRUCTION = "squared_error"
RANDOM_TRIALS = 8
# Draws that only repeat earlier trials, after which a finite space counts as exhausted.
MAX_DRAWS = 300


@dataclass
class Trial:
    number: int
    # What was drawn for each key. The first trial keeps the default of a key that is missing.
    draws: dict[str, Any]
    status: str = "running"
    # One for each seed so far.
    scores: list[float] = field(default_factory=list)
    seconds: float = 0
    problem: str = ""

    @property
    def score(self) -> float | None:
        return fmean(self.scores) if self.scores and not self.problem else None


class Search:
    def __init__(
        self,
        label: str,
        tunable: Tunable,
        base: RunConfig,
        settings: SweepConfig,
        resources: Resources,
        cache: DataCache,
    ) -> None:
        """`settings.folds` is resolved: 0 scores trials on validation rows."""
        self.label, self.tunable, self.base, self.settings = label, tunable, base, settings
        self.resources, self.inputs, self.folds = resources, cache.load(base), int(settings.folds)
        tuning = base.but(score_on="validation")
        self.data = self.inputs.whole() if self.folds else self.inputs.holdout(tuning)
        default = self._check(self._for_trial(base))
        self.measure, self.labels, self.scored_count = RECONSTRUCTION, 0, len(self.data.test.rows)
        if default.supervised_stage:
            self.targets = scored_rows(tuning, self.inputs, self.folds).targets
            self.labels, self.scored_count = label_budget(default, self.data), len(self.targets)
        if not self.scored_count:
            raise UserError("a search needs validation rows; set data.test_share above 0")
        if default.supervised_stage:
            classes, folded = self.data.classes, bool(self.folds)
            self.measure = choose_measure(settings.measure, self.targets, classes, folded)
        pretraining, supervised = planned_steps(default, self.data)
        self.steps = max(1, pretraining + supervised * max(1, self.folds))
        typed = base.but(stages=default.stages)
        useful = {k: d for k, d in tunable.default.items() if _matters(k, typed, pretraining)}
        kept = {k: d for k, d in useful.items() if k in tunable.kept or not tunable.own}
        self.space: Space = kept | tunable.own
        if not self.space:
            raise UserError(
                f"{label}there is nothing to search; give a range, as key='interval(0,1)'"
            )
        self.trials: list[Trial] = []

    @property
    def expressions(self) -> dict[str, str]:
        return {key: dimension.expression for key, dimension in self.space.items()}

    @property
    def about(self) -> dict[str, str]:
        """The trials' score in words, and its unit."""
        if self.measure == RECONSTRUCTION:
            return {"measure": "validation squared error", "unit": ""}
        measure, rows = MEASURES[self.measure], "cross-validated" if self.folds else "validation"
        return {"measure": f"{rows} {measure.words}", "unit": measure.unit}

    def spending(self, budgets: Sequence[int]) -> str:
        """Which rows score the trials, and whether their labels come on top of the `budgets`."""
        count = f"{self.scored_count:,}"
        if self.folds:
            return (
                f"Trials are cross-validated on all {count} labels. No test rows are left, "
                "and the winner's own score will flatter it"
            )
        if not any(budgets):
            return f"Trials are scored on {count} validation rows"
        each = " or ".join(f"{budget:,}" for budget in budgets)
        return (
            f"Trials are scored on {count} validation labels, beside the {each} that each trains on"
        )

    @property
    def best(self) -> Trial:
        if not (done := [trial for trial in self.trials if trial.status == "done"]):
            raise RunFailed(f"no trial finished; trial 0: {self.trials[0].problem}")
        return min(done, key=lambda trial: fmean(trial.scores))

    def overrides(self, trial: Trial) -> tuple[str, ...]:
        return tuple(self.space[key].override(drawn) for key, drawn in trial.draws.items())

    def values(self, trial: Trial) -> dict[str, Any]:
        defaults = flatten(self.base.essentials())
        return {
            key: dimension.value(trial.draws[key]) if key in trial.draws else defaults.get(key)
            for key, dimension in self.space.items()
        }

    def config(self, trial: Trial) -> RunConfig:
        return self.tunable.configure(self.overrides(trial)).but(labels=self.base.labels)

    def rows(self) -> list[dict[str, Any]]:
        """The lines of trials.csv."""
        return [
            {"trial": trial.number, "status": trial.status, "score": trial.score}
            | {"seconds": round(trial.seconds, 3), "problem": trial.problem}
            | self.values(trial)
            for trial in self.trials
            if trial.status != "running"
        ]

    def open(self, folder: Path) -> None:
        """Take up the trials that are saved in `folder`."""
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        if (path := folder / TRIALS_STATE).exists():
            self.trials = [Trial(**trial) for trial in json.loads(path.read_bytes())]
        if len(self.trials) > self.settings.trials:
            raise UserError(f"{folder} has {len(self.trials)} trials; ask for at least as many")

    def rounds(self) -> Iterator[list[tuple[Trial, RunSpec]]]:
        """The runs that can go at once. `record` must hear of each before the next round."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2)
        study = optuna.create_study(pruner=pruner)
        numbers = range(self.settings.trials)
        for start in numbers[:: self.settings.generation]:
            drawn = (self._draw(study, n) for n in numbers[start:][: self.settings.generation])
            if not (alive := [pair for pair in itertools.takewhile(bool, drawn) if pair]):
                return
            self._save()
            configs = {trial.number: self._prepare(trial) for trial, _ in alive}
            for step in range(1, self.settings.seeds + 1):
                yield [
                    (trial, self._run(trial, config, step))
                    for trial, _ in alive
                    if len(trial.scores) < step
                    and not trial.problem
                    and (config := configs[trial.number])
                ]
                alive = [pair for pair in alive if self._survives(study, *pair, step)]
                self._save()

    def record(self, trial: Trial, outcome: Outcome) -> None:
        record = outcome.record
        if record.error:
            trial.problem = record.error
            return
        trial.seconds += record.total_seconds
        if self.measure != RECONSTRUCTION:
            found = score(self.measure, outcome.arrays["predictions"], self.targets)
        elif RECONSTRUCTION in record.scores:
            found = record.scores[RECONSTRUCTION]
        else:
            raise UserError(
                "without labels, a search needs a family that reconstructs its input; "
                "choose another family, or set data.target"
            )
        if math.isfinite(found):
            trial.scores.append(found)
        else:
            trial.problem = "the score is not finite"

    def runs_left(self) -> int:
        """At most, since pruning will spare some."""
        running = [trial for trial in self.trials if trial.status == "running"]
        planned = self.settings.trials - len(self.trials) + len(running)
        return planned * self.settings.seeds - sum(len(trial.scores) for trial in running)

    def _draw(self, study: optuna.Study, number: int) -> tuple[Trial, optuna.Trial] | None:
        saved = self.trials[number] if number < len(self.trials) else None
        known: dict[str, Any] = {}
        if saved:
            known, keys = saved.draws, [key for key in self.space if key in saved.draws]
        elif number == 0:
            # A key of the default space keeps its default, even one that lies outside its range.
            known = self._defaults()
            keys = [key for key in self.space if key in known or key in self.tunable.own]
        else:
            keys = list(self.space)
        distributions = {key: _distribution(self.space[key]) for key in keys}
        seen = {frozenset(self.overrides(trial)) for trial in self.trials[:number]}
        for attempt in range(MAX_DRAWS):
            study.sampler = _sampler(derive(self.base.seed, "search", number, attempt), attempt)
            study.enqueue_trial(known)
            asked = study.ask(distributions)
            trial = saved or Trial(number, asked.params)
            if frozenset(self.overrides(trial)) not in seen:
                self.trials[number : number + 1] = [trial]
                return trial, asked
            study.tell(asked, state=TrialState.FAIL)
        return None

    def _defaults(self) -> dict[str, Any]:
        values = flatten(self.base.essentials())
        draws = {key: dimension.locate(values.get(key)) for key, dimension in self.space.items()}
        return {key: drawn for key, drawn in draws.items() if drawn is not None}

    def _prepare(self, trial: Trial) -> RunConfig | None:
        if trial.status != "running":
            return None
        try:
            config = self._for_trial(self.config(trial))
            self._check(config)
        except UserError as error:
            trial.problem = one_line(error)
            return None
        return config

    def _for_trial(self, config: RunConfig) -> RunConfig:
        # A trial's model is thrown away, so it needs no second one to calibrate it.
        config = config.but(score_on="validation", finetune=config.finetune.but(calibrate=False))
        if config.labels != "all" and 0 < self.data.label_count < config.labels:
            # The validation rows have taken some of the labels.
            config = config.but(labels=self.data.label_count)
        return self.resources.assign(config)

    def _check(self, config: RunConfig) -> Plan:
        return self.resources.check(self.inputs.with_initial_net(config), self.data)

    def _run(self, trial: Trial, config: RunConfig, step: int) -> RunSpec:
        seed = self.base.seed + step - 1
        folder = self.folder / "trials" / str(trial.number) / f"seed-{seed}"
        label = f"{self.label}trial {trial.number}, seed {seed}"
        config = config.but(seed=seed)
        return RunSpec(label, config, folder, self.steps, self.folds, keeps_model=False)

    def _survives(self, study: optuna.Study, trial: Trial, asked: optuna.Trial, step: int) -> bool:
        if len(trial.scores) < step and trial.problem:
            trial.status = "failed"
            # Told as the worst score, so that the sampler keeps away from there.
            study.tell(asked, math.inf)
            return False
        mean = fmean(trial.scores[:step])
        if step == self.settings.seeds:
            trial.status = "done"
            study.tell(asked, mean)
            return False
        asked.report(mean, step)
        prunes = asked.should_prune()
        # A saved trial keeps its fate, even if another release of Optuna would judge otherwise.
        if len(trial.scores) > step or trial.problem or (trial.status == "running" and not prunes):
            return True
        trial.status = "pruned"
        study.tell(asked, state=TrialState.PRUNED)
        return False

    def _save(self) -> None:
        trials = [asdict(trial) for trial in self.trials]
        write_json(self.folder / TRIALS_STATE, trials, durable=True)
        if rows := self.rows():
            write_csv(self.folder / TRIALS_TABLE, rows)


def run_searches(searches: Sequence[Search], workers: Workers, queue: JobQueue) -> None:
    """Run the searches side by side, so that the workers have as many jobs as possible."""
    progress = workers.progress
    afterwards = progress.total - progress.finished
    for batches in itertools.zip_longest(*(search.rounds() for search in searches), fillvalue=()):
        left = sum(search.steps * search.runs_left() for search in searches)
        progress.expect(progress.finished + left + afterwards - progress.total)
        outcomes = queue.run([spec for batch in batches for _, spec in batch], workers)
        for search, batch in zip(searches, batches, strict=True):
            for trial, spec in batch:
                search.record(trial, outcomes[spec.folder])
    progress.expect(progress.finished + afterwards - progress.total)


def _matters(key: str, config: RunConfig, pretraining_steps: int) -> bool:
    """Whether a key of the default space has an effect of its own on these settings."""
    section = key.partition(".")[0]
    pretrained = bool(config.pretraining_stages or config.init)
    if section == "family" and not config.supervised_stage:
        # Reconstruction always favours less noise and a weaker penalty, so it cannot judge them.
        return False
    if section == "finetune":
        # The blocks' rate is searched once: as a share for pretrained ones, or else directly.
        return config.supervised_stage in ("finetune", "joint") and {
            "finetune.encoder_share": pretrained and config.finetune.encoder_lr == "auto",
            "finetune.encoder_lr": not pretrained,
            "finetune.effort": config.finetune.epochs == "auto" and not config.finetune.steps,
        }.get(key, True)
    return {
        "layerwise": "layerwise" in config.stages and pretraining_steps > 0,
        "unrolled": "unrolled" in config.stages and pretraining_steps > 0,
        "joint": "joint" in config.stages and config.joint.weight > 0,
        "family": role_of(config) == "pretrained" or reaches_control(key, config),
    }.get(section, True)


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices:
        return CategoricalDistribution(list(dimension.choices))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _sampler(seed: int, attempt: int) -> optuna.samplers.BaseSampler:
    if attempt:
        return optuna.samplers.RandomSampler(seed % 2**32)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        # Key by key, since the first trial may lack some; a generation's trials avoid each other.
        return optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS,
            seed=seed % 2**32,
            multivariate=False,
            constant_liar=True,
        )

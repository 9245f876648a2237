"""`compare`: every arm at every label budget under every seed, then the verdict and the model."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.config.compose import from_yaml
from pretrain.config.run import RunConfig
from pretrain.errors import RunFailed
from pretrain.execution.resources import Resources
from pretrain.execution.workers import Workers
from pretrain.storage.record import RunRecord
from pretrain.storage.run_folder import CONFIG, RunFolder
from pretrain.studies.arms import BACKBONE, CONTROL, ArmComposer
from pretrain.studies.averages import averaged
from pretrain.studies.best import save_best
from pretrain.studies.design import LINEAR, ArmRun
from pretrain.studies.frontend import Frontend
from pretrain.studies.inputs import DataCache
from pretrain.studies.jobs import JobQueue, Outcome, RunSpec
from pretrain.studies.protocol import MAY_GROW, RunKey, StudyProtocol
from pretrain.studies.record import ComparisonRecord
from pretrain.studies.record_files import supervised_curve
from pretrain.studies.resume import as_started, finished_by_other_release, identity_of, occupied
from pretrain.studies.tuning import Tuning
from pretrain.training.model import meta_model

# By arm and budget: the settings that a search chose, or why it found none.
Tuned = Mapping[tuple[str, int], RunConfig | RunFailed]


class FinishedComparison(NamedTuple):
    record: ComparisonRecord
    folder: Path
    # Pretrained blocks, by whether they came from the cache.
    blocks: Counter[bool]


def run_comparison(
    composer: ArmComposer, typed: set[str], given: Any, frontend: Frontend
) -> FinishedComparison:
    """`typed` are the keys that the user set, and `given` is data from Python, if any."""
    study, base = composer.study, composer.base
    asked = base.essentials() | study.model_dump()
    if base.out and finished_by_other_release(base.out, "compare", asked, typed, frontend):
        return FinishedComparison(ComparisonRecord.load(base.out), base.out, Counter())
    cache = DataCache(given)
    inputs = cache.load(base)
    resources = Resources.choose(study, base.device, as_started(base, "threads").threads)
    protocol = StudyProtocol(composer, inputs, resources, typed)
    tuning = Tuning(study, protocol.arms.values(), protocol.budgets, resources, cache)
    settings = protocol.settings() | {"search": tuning.expressions}
    identity = identity_of("compare", settings, inputs.corpus.digest, protocol.plans.values())

    with occupied(base.out, identity, MAY_GROW) as folder:
        data = protocol.data
        frontend.describe(protocol.plans[CONTROL, protocol.budgets[0]], data, protocol.folds)
        tuning.open(folder, frontend)
        models = (
            meta_model(plan, data.preprocessing, data.classes) for plan in protocol.plans.values()
        )
        count = resources.fitting_workers(models, data)
        with Workers(resources, count, cache, folder, frontend.study_progress()) as workers:
            comparison = Comparison(protocol, folder, workers)
            tuned = tuning.winners(workers, comparison.queue)
            comparison.run([k for k in comparison.trained if not comparison.time_of(k)], tuned)
            # A control that gets an arm's time must wait until that time is known.
            comparison.run([k for k in comparison.trained if comparison.time_of(k)], tuned)
        comparison.average()
        record = comparison.record()
        record.chosen = save_best(protocol, comparison.outcomes, inputs, folder)
        record.save(folder)
    return FinishedComparison(record, folder, comparison.queue.blocks)


class Comparison:
    """The runs of a comparison, and how they ended."""

    def __init__(self, protocol: StudyProtocol, folder: Path, workers: Workers) -> None:
        self.protocol, self.folder, self.workers = protocol, folder, workers
        self.design = protocol.design()
        self.queue = JobQueue(workers.progress)
        self.outcomes: dict[RunKey, Outcome] = {}
        self.arm_runs: dict[RunKey, ArmRun] = {}
        self.trained = [key for key in protocol.keys if key.arm not in protocol.averages]
        workers.progress.expect(sum(map(protocol.steps_of, self.trained)))

    def run(self, keys: list[RunKey], tuned: Tuned) -> None:
        specs = {}
        for key in keys:
            try:
                specs[key] = self._spec(key, tuned)
            except RunFailed as error:
                self._add(key, Outcome(RunRecord.failure(error)))
            steps = specs[key].steps if key in specs else 0
            self.workers.progress.expect(steps - self.protocol.steps_of(key))
        by_folder = {spec.folder: key for key, spec in specs.items()}
        finished, items = self.queue.split(list(specs.values()))
        for folder, outcome in finished.items():
            self._add(by_folder[folder], outcome)
        if items:
            self._save_progress()
        for item, outcomes in self.workers.map(items):
            for folder, outcome in self.queue.collect(item, outcomes).items():
                self._add(by_folder[folder], outcome)
            self._save_progress()

    def average(self) -> None:
        """Add the averages, once their members have run."""
        protocol = self.protocol
        for key in (key for key in protocol.keys if key.arm in protocol.averages):
            members = {member.arm: self.outcomes[member] for member in protocol.members_of(key)}
            self._add(key, averaged(members, protocol.data.classes))

    def record(self) -> ComparisonRecord:
        runs = [self.arm_runs[key] for key in self.protocol.keys if key in self.arm_runs]
        return ComparisonRecord.of(self.design, self.protocol.scored, runs)

    def time_of(self, key: RunKey) -> tuple[str, str] | None:
        arm = self.protocol.arms.get(key.arm)
        return arm.time_of if arm else None

    def _save_progress(self) -> None:
        if len(self.arm_runs) < self.design.planned_runs:
            # On Windows, a file that is open in a spreadsheet cannot be replaced.
            with suppress(PermissionError):
                self.record().save(self.folder)

    def _add(self, key: RunKey, outcome: Outcome) -> None:
        record, folder = outcome.record, self.protocol.folder_of(key)
        self.outcomes[key] = outcome
        self.arm_runs[key] = ArmRun(
            *key,
            predictions=outcome.arrays.get("predictions"),
            problem=record.error,
            seconds=record.total_seconds,
            parameters=record.parameters,
            # An average's members have given their notes already.
            notes=[] if record.averaged_with else record.notes,
            curve=supervised_curve(RunFolder(self.folder / folder).curves()),
            folder=folder.as_posix() if key.arm in self.protocol.arms else "",
        )

    def _spec(self, key: RunKey, tuned: Tuned) -> RunSpec:
        protocol = self.protocol
        folder, steps = self.folder / protocol.folder_of(key), protocol.steps_of(key)
        if key.arm not in protocol.arms:
            config, label = protocol.baseline_config(key), f"classical models, seed {key.seed}"
            spec = RunSpec(label, config, folder, steps, protocol.folds, baseline=key.arm)
            if key.arm == BACKBONE:
                return replace(spec, baseline=LINEAR, backbone=protocol.study.backbone_baseline)
            return spec
        arm, control = self.time_of(key) or (key.arm, key.arm)
        chosen = tuned.get((control, key.labels), protocol.arms[control].config_at(key.labels))
        if isinstance(chosen, RunFailed):
            raise chosen
        config = protocol.config_of(key, chosen)
        if arm != control:
            ratio = self._time_ratio(key._replace(arm=arm), key._replace(arm=control))
            config, steps = self._lengthened(config, ratio, folder), steps * ratio
        return RunSpec(f"{key.arm}, seed {key.seed}", config, folder, steps, protocol.folds)

    def _time_ratio(self, arm: RunKey, control: RunKey) -> float:
        longer, shorter = self.outcomes[arm].record, self.outcomes[control].record
        if longer.error or shorter.error:
            raise RunFailed(f"there is no time to match, since {arm.arm} or {control.arm} failed")
        return max(1, longer.total_seconds / shorter.total_seconds)

    def _lengthened(self, config: RunConfig, ratio: float, folder: Path) -> RunConfig:
        plan = self.protocol.resources.check(config, self.protocol.data)
        epochs = round(float(plan.finetune.epochs) * ratio, 3)
        # A run that has begun keeps its length, even if the times were measured again since.
        with suppress(FileNotFoundError, LookupError, TypeError, ValueError):
            epochs = from_yaml(folder / CONFIG)["finetune"]["epochs"]
        return config.but(finetune=config.finetune.but(epochs=epochs, steps=None))

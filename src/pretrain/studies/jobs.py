"""What a worker does: train some runs, score them, and save each in its folder."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.config.run import RunConfig
from pretrain.execution.work import Progress, WorkItem
from pretrain.execution.workers import Workers
from pretrain.folders import locked
from pretrain.storage.cache import StageCache
from pretrain.storage.record import RunRecord
from pretrain.storage.run_folder import RESUME, RunFolder, record_of
from pretrain.storage.tensorboard import TensorBoardLogger
from pretrain.studies.inputs import DataCache, RunInputs
from pretrain.studies.run_warnings import fit_warnings
from pretrain.studies.scoring import Scored, equal_budget, pool_folds, row_arrays
from pretrain.training.fit import Fit, Run, fit, is_machine_fault
from pretrain.training.job import Callback
from pretrain.training.plan import resolve


@dataclass(frozen=True)
class RunSpec:
    """A run that a command wants. Its worker resolves the config, as only it knows its hardware."""

    # Runs with the same label form one job, and share their pretraining.
    label: str
    config: RunConfig
    folder: Path
    steps: float = 0
    # With cross-validation, the score comes from this many further models, which are not saved.
    folds: int = 0
    # The name of a classical model that takes the place of the network.
    baseline: str | None = None
    # For such a model, a pretrained one whose frozen features it is fitted on.
    backbone: str | None = None
    # False for a search's trial, of which only the score is wanted.
    keeps_model: bool = True
    # True for a run that its user looks at by itself, and that is checked for dead units.
    alone: bool = False

    def recall(self) -> "Outcome | None":
        """The run's earlier outcome, unless it lacks the validation outputs that are now wanted."""
        outcome = recall(self.folder)
        if outcome and self.config.finetune.calibrate is True and not (self.folds or self.alone):
            return outcome if "validation_predictions" in outcome.arrays else None
        return outcome


@dataclass
class Outcome:
    record: RunRecord
    # With an entry for each scored row; see `row_arrays`.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    # What a failed run raised. It stays in the process where that happened.
    error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"error": None}


def recall(path: Path) -> Outcome | None:
    """The outcome of the run in this folder; None if it is unfinished, failed or damaged."""
    folder = RunFolder(path)
    record = folder.finished()
    return Outcome(record, folder.row_arrays()) if record else None


def perform(
    specs: Sequence[RunSpec], cache: DataCache, callback: Callback, lock: bool = True
) -> list[Outcome]:
    """Bring each run to its end. `lock` is false if the caller holds the folders' locks."""
    inputs = cache.load(specs[0].config)
    with ExitStack() as stack:
        outcomes: dict[Path, Outcome] = {}
        training = []
        for spec in specs:
            spec.folder.mkdir(parents=True, exist_ok=True)
            if lock:
                # A job of an earlier command may still be at work on another machine.
                stack.enter_context(locked(spec.folder))
            try:
                outcome = spec.recall() or _fit_baseline(spec, inputs)
                if outcome:
                    outcomes[spec.folder] = outcome
                else:
                    training.append(_Training(spec, inputs, callback, stack))
            except Exception as error:
                if is_machine_fault(error):
                    raise
                outcomes[spec.folder] = Outcome(RunRecord.failure(error), error=error)
        fits = fit([run for each in training for run in each.runs])
        for each in training:
            outcomes[each.spec.folder] = each.save([next(fits) for _ in each.runs])
    return [outcomes[spec.folder] for spec in specs]


def _fit_baseline(spec: RunSpec, inputs: RunInputs) -> Outcome | None:
    if not spec.baseline:
        return None
    # scikit-learn takes a second to import, which only a worker that needs it should pay.
    from pretrain.studies.baselines import score_baseline

    if spec.backbone:
        inputs = inputs.through_backbone(spec.backbone)
    record, arrays = score_baseline(spec.baseline, spec.config, inputs, spec.folds)
    return Outcome(RunFolder(spec.folder).save(record, arrays), arrays)


class _Training:
    """The models behind one run: one for each fold, if any, and last the one that is saved."""

    def __init__(
        self, spec: RunSpec, inputs: RunInputs, callback: Callback, stack: ExitStack
    ) -> None:
        self.spec, self.folder = spec, RunFolder(spec.folder)
        asked = config = inputs.with_initial_net(spec.config)
        models = []
        if spec.folds:
            # The folds' outputs calibrate the saved model, so none needs to calibrate itself.
            config = config.but(finetune=config.finetune.but(calibrate=False))
            folds = inputs.folds(config, spec.folds)
            models = [(equal_budget(config, folds), data) for data in folds]
        self.fold_count = len(models)
        if spec.keeps_model or not spec.folds:
            models.append((config, inputs.whole() if spec.folds else inputs.holdout(config)))

        store = StageCache(config, spec.folder / RESUME)
        self.runs = [
            Run(resolve(settings, data), data, callback, store, inputs.initial_stack)
            for settings, data in models
        ]
        self.folder.begin(self.runs[-1].plan, asked)
        self.logger = stack.enter_context(TensorBoardLogger(spec.folder, callback))
        self.runs[-1] = replace(self.runs[-1], callback=self.logger)

    def save(self, fits: Sequence[Fit]) -> Outcome:
        final = next((each for each in fits if each.error), fits[-1])
        scored = None
        if not final.error and final.task and self.fold_count:
            scored = pool_folds([Scored.of(each) for each in fits[: self.fold_count]])
            final.scores = scored.scores()
            final.task = scored.calibrate(final.task)
        elif not final.error and final.outputs is not None:
            scored = Scored.of(final)
        self.logger.scalars(final.plan.score_on, final.scores)
        record = record_of(final).model_copy(update={"folds": self.fold_count or None})
        if self.spec.alone and not final.error:
            record.warnings += fit_warnings(final)
        arrays = row_arrays(scored) if scored else {}
        record = self.folder.save(record, arrays, final, weights=self.spec.keeps_model)
        return Outcome(record, arrays, final.error)


class JobQueue:
    """Turns runs into work items, and accounts for what comes back."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.specs: dict[str, list[RunSpec]] = {}
        # Pretrained blocks, by whether they came from the cache.
        self.blocks: Counter[bool] = Counter()

    def split(
        self, specs: Sequence[RunSpec]
    ) -> tuple[dict[Path, Outcome], list[WorkItem[list[Outcome]]]]:
        """The outcomes of the runs that have finished before, and work items for the others."""
        finished = {}
        self.specs = defaultdict(list)
        for spec in specs:
            outcome = spec.recall()
            if outcome:
                finished[spec.folder] = outcome
                self.progress.expect(-spec.steps)
            else:
                self.specs[spec.label].append(spec)
        return finished, [
            WorkItem(label, sum(spec.steps for spec in group), partial(perform, group))
            for label, group in self.specs.items()
        ]

    def run(self, specs: Sequence[RunSpec], workers: Workers) -> dict[Path, Outcome]:
        """The outcomes of all these runs, by their folders."""
        finished, items = self.split(specs)
        for item, outcomes in workers.map(items):
            finished |= self.collect(item, outcomes)
        return finished

    def collect(self, item: WorkItem[Any], outcomes: Sequence[Outcome]) -> dict[Path, Outcome]:
        """The outcomes of a finished item, by their folders."""
        self.account(item, outcomes)
        folders = (spec.folder for spec in self.specs[item.label])
        return dict(zip(folders, outcomes, strict=True))

    def account(self, item: WorkItem[Any], outcomes: Sequence[Outcome]) -> None:
        hits = self.count_blocks(outcomes)
        failures = [each.record.status for each in outcomes if each.record.status != "done"]
        text = f"{item.label}: {failures[0] if failures else 'done'}"
        self.progress.finish(item.cost, f"{text}, {hits} cached" if hits else text)

    def count_blocks(self, outcomes: Sequence[Outcome]) -> int:
        """Add the blocks of one job to the tally, and return how many came from the cache."""
        # Each of its runs lists the pretraining that they share.
        blocks = {
            (stage.name, stage.seconds): stage.cached
            for outcome in outcomes
            for stage in outcome.record.stages
            if stage.stage in ("layerwise", "unrolled")
        }
        self.blocks.update(blocks.values())
        return sum(blocks.values())

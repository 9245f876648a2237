"""The stages that see labels, for one or more runs: which networks train, and what they become."""

import copy
import math
from collections.abc import Sequence

import torch

from pretrain.data.dataset import Dataset, Split
from pretrain.digests import digest_of
from pretrain.training.checkpoints import Checkpoint
from pretrain.training.finetuning import finetune
from pretrain.training.inputs import calibrate_norms, raise_small_norm_scales
from pretrain.training.job import Callback
from pretrain.training.learner import Learner
from pretrain.training.model import StackedModel, StageRecord
from pretrain.training.network import Ensemble, Network, Predictor
from pretrain.training.plan import (
    Plan,
    fitted_count,
    planned_side_splits,
    stackable,
    stage_precision,
    weighs_candidates,
)
from pretrain.training.pretraining import stage_key, unlabelled_rows
from pretrain.training.probe import probe
from pretrain.training.replicates import finetune_together, stacks_of
from pretrain.training.stage_id import StageId
from pretrain.training.store import StageStore
from pretrain.training.tasks import Task, task_for
from pretrain.training.validation import Validation, fitted_shares


class ProgressOnly(Callback):
    """Passes on how far training is, but no losses: a run's curves are its first network's."""

    def __init__(self, following: Callback) -> None:
        self.following = following

    def begin(self, stage: StageId, steps: int) -> None:
        self.following.begin(stage, steps)

    def record(self, stage: StageId, step: int, values: dict[str, float]) -> None:
        self.following.record(stage, step, {})


class SupervisedRun:
    """One run's learners: its own, and those of its side models."""

    def __init__(
        self, model: StackedModel, plan: Plan, data: Dataset, callback: Callback, store: StageStore
    ) -> None:
        self.model, self.plan, self.data, self.store = model, plan, data, store
        labelled = data.labelled(plan.labels, plan.seed)
        self.task = task_for(data.classes, labelled.targets)
        count, splits = len(labelled.targets), planned_side_splits(plan, data)
        self.own = self._learner(labelled, count, callback, 0)
        self.held_out = [labelled.select(split.held_out) for split in splits]
        self.validation_rows = (
            labelled.select(torch.cat([split.held_out for split in splits])) if splits else None
        )
        self.sides = [
            self._learner(labelled.select(split.fitted), count, ProgressOnly(callback), number)
            for number, split in enumerate(splits, 1)
        ]

    def _learner(self, labelled: Split, budget: int, callback: Callback, number: int) -> Learner:
        plan, data = self.plan, self.data
        # Every prefix of the budget is stratified, so the fitted part has every class.
        positions = torch.arange(len(labelled.targets))
        count = max(1, fitted_count(plan, len(positions)))
        fitted, stopping = labelled.select(positions[:count]), labelled.select(positions[count:])
        epoch_rows = fitted_count(plan, budget)
        if len(positions) < budget / 2:
            # A side model with far fewer labels is as much shorter as `effort` would make it.
            epoch_rows = math.ceil(epoch_rows * math.sqrt(len(positions) / budget))
        models = [self._copy_of_model() for _ in plan.members]
        inputs = data.preprocessing
        numeric = inputs.shape[0] - sum(inputs.category_sizes) if plan.has_shortcut else 0
        networks = [Network(model.stack, self.task.outputs, numeric) for model in models]
        networks = [network.to(plan.device).eval() for network in networks]
        key = ""
        if plan.finetunes and self.store.keeps_checkpoints:
            start = stage_key(self.model, StageId(plan.stages[-1]), plan, data)
            key = digest_of(start, data.digest, plan.labels, plan.joint, plan.probe, number)
        parts = fitted, stopping, epoch_rows, models, networks, callback, self.store, key
        return Learner(plan, data, self.task, *parts)

    def _copy_of_model(self) -> StackedModel:
        """The pretrained model, as the supervised stages start from it."""
        last_stage = self.plan.stages[-1]
        # Only `joint` trains the family further, so otherwise the copies share it.
        shared = [] if last_stage == "joint" else self.model.families.values()
        model = copy.deepcopy(self.model, {id(family): family for family in shared})
        if last_stage == "finetune" and model.family_class.skips_norm:
            raise_small_norm_scales(model.stack.part(self.plan.finetune.freeze))
        return model

    def finish(self) -> tuple[Predictor, Task, Validation | None]:
        """The trained predictor, its task with any temperature, and any held-out outputs."""
        networks = self.own.networks
        shares = torch.full([len(networks)], 1 / len(networks))
        outputs = [
            torch.stack([held.rows.map(network).tensor().cpu() for network in side.networks], -1)
            for side, held in zip(self.sides, self.held_out, strict=True)
        ]
        if outputs and weighs_candidates(self.plan, self.data):
            # On the first side model alone, so that calibrating changes no prediction.
            shares = fitted_shares(self.task, outputs[0], self.held_out[0].targets)
        predictor: Predictor = networks[0]
        if len(networks) > 1:
            predictor = Ensemble(networks, shares.to(self.plan.device))
        if not (self.plan.finetune.calibrate and self.validation_rows):
            return predictor.eval(), self.task, None
        validation = Validation(torch.cat(outputs) @ shares, self.validation_rows)
        task = self.task.calibrated(validation.outputs, validation.targets)
        return predictor.eval(), task, validation


def supervise(runs: Sequence[SupervisedRun]) -> None:
    """Train every learner of the runs, together where they can be stacked."""
    stacked = []
    for learner in (learner for run in runs for learner in (run.own, *run.sides)):
        plan = learner.plan
        if "probe" in plan.stages:
            _probe(learner)
        if stackable(plan, learner.data):
            stacked.append(learner)
        elif plan.finetunes:
            record = finetune(learner, 0, learner.callback)
            for member in range(1, len(learner.networks)):
                record.seconds += finetune(learner, member, ProgressOnly(learner.callback)).seconds
            learner.records.append(record)
    for group in stacks_of(stacked):
        finetune_together(group)


def _probe(learner: Learner) -> None:
    plan, stage, clock = learner.plan, StageId("probe"), Checkpoint()
    first, *others = learner.networks
    if not (plan.pretraining_stages or plan.init):
        # Pretraining would have done this, and a control must not lose for the lack of it.
        calibrate_norms(first.stack, unlabelled_rows(learner.data)[0])
    precision = stage_precision(plan, stage, first.stack)
    strength = probe(first, learner.task, learner.fitted, plan, learner.data, precision)
    for network in others:
        network.load_state_dict(first.state_dict())
    learner.records.append(StageRecord(stage, clock.seconds, [], precision, {"strength": strength}))

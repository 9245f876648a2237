"""Turning every `auto` into a value, and refusing what cannot work, before any training."""

import math
from typing import Literal

import torch

from pretrain.config.run import RunConfig
from pretrain.config.stages import FinetunePlan, StageName
from pretrain.data.dataset import Dataset
from pretrain.errors import UserError
from pretrain.families.base import Family
from pretrain.nets.stack import Stack
from pretrain.plugins import locate
from pretrain.training import hardware
from pretrain.training.defaults import (
    default_calibrate,
    default_finetune,
    default_probe,
    default_stage,
)
from pretrain.training.job import count_steps
from pretrain.training.limits import check_candidates, check_network, check_probe
from pretrain.training.model import meta_model
from pretrain.training.stage_id import StageId
from pretrain.training.validation import MIN_LABELS_TO_WEIGH, SideSplit, side_splits

MAX_HELD_OUT_ROWS = 500
# Below this many multiply-adds in a step, casting to bf16 costs a CPU more than it saves.
BF16_WORK = 12_000_000
# From this many multiply-adds in a step, or above this many rows, a run uses every thread.
THREADED_WORK = 32_000_000
THREADED_ROWS = 10_000


class Plan(RunConfig):
    """The settings of a run on one data set and one machine, with every `auto` resolved.

    The sections of stages that the run does not have are left as they were given.
    """

    threads: int
    precision: Literal["fp32", "bf16", "mixed"]
    finetune: FinetunePlan

    @property
    def finetunes(self) -> bool:
        return self.stages[-1] in ("finetune", "joint")

    @property
    def members(self) -> list[FinetunePlan]:
        """The settings of each network whose outputs are averaged."""
        return self.finetune.members if self.finetunes else [self.finetune]

    @property
    def has_shortcut(self) -> bool:
        return self.finetunes and self.finetune.shortcut


def resolve(config: RunConfig, data: Dataset) -> Plan:
    """Return `config` with a value for each `auto`, or raise `UserError` if it cannot train."""
    device, inputs = hardware.choose_device(config.device), data.preprocessing
    family = locate(config.family.target, Family)
    config = config.but(
        net=family.default_net(config.net, inputs),
        hints=inputs.resolve_hints(config.hints, config.data.flips),
        stages=_resolve_stages(config, data),
        device=str(device),
    )
    stack = check_network(config, data)
    if config.threads == "auto":
        config = config.but(threads=_default_threads(config, data, stack))
    if config.precision == "auto":
        config = config.but(precision=hardware.choose_precision(device))
    rows = pretraining_rows(data)
    if rows < 2 and (config.pretraining_stages or config.supervised_stage == "joint"):
        raise UserError(
            f"{data.name} has too few training rows to pretrain on; it takes at least 3"
        )
    for name in config.pretraining_stages:
        config = config.but(**{name: default_stage(name, getattr(config, name), rows, inputs)})
    if config.supervised_stage:
        config = _resolve_supervised(config, data, stack)
    finetune = FinetunePlan.model_construct(**dict(config.finetune))
    return Plan.model_construct(**dict(config.but(finetune=finetune)))


def stackable(plan: Plan, data: Dataset) -> bool:
    """Whether the run's networks can be fine-tuned together, as one batched computation."""
    net, settings = plan.net, plan.finetune
    dense = net.block == "dense" and net.readout == "top" and not net.batch_norm
    # Each of these works on one network as a whole.
    options = ("patience", "propagation", "freeze", "clip", "l2", "weight_elimination")
    plain = plan.stages[-1] == "finetune" and not any(getattr(settings, key) for key in options)
    return dense and plain and data.preprocessing.kind == "table"


def stage_precision(config: RunConfig, stage: StageId, stack: Stack) -> str:
    """`mixed` ignores the blocks above the stage, so adding one leaves lower weights the same."""
    if config.precision != "mixed":
        return config.precision
    settings = config.finetune if stage.stage == "probe" else getattr(config, stage.section)
    rows = settings.batch_size
    if stage.section == "finetune" and config.finetune.self_trains:
        rows += config.finetune.unlabelled_batch_size
    return "bf16" if rows * stack.part(0, stage.block).multiply_adds >= BF16_WORK else "fp32"


def pretraining_rows(data: Dataset) -> int:
    """How many rows of the pool pretraining fits; the others are held out to score it."""
    rows = len(data.pool)
    return rows - min(math.ceil(rows / 10), MAX_HELD_OUT_ROWS)


def label_budget(config: RunConfig, data: Dataset) -> int:
    return data.label_count if config.labels == "all" else config.labels


def fitted_count(config: RunConfig, labels: int) -> int:
    """How many of `labels` labels are fitted; early stopping validates on the others."""
    stops_early = config.finetune.patience and config.supervised_stage != "probe"
    return labels - math.ceil(labels * config.finetune.validation) if stops_early else labels


def supervised_rows(config: RunConfig, data: Dataset) -> int:
    return fitted_count(config, label_budget(config, data))


def weighs_candidates(plan: Plan, data: Dataset) -> bool:
    return len(plan.members) > 1 and label_budget(plan, data) >= MIN_LABELS_TO_WEIGH


def planned_side_splits(plan: Plan, data: Dataset) -> list[SideSplit]:
    """The splits that side models train on: all to calibrate, or the first to weigh candidates."""
    if not (plan.finetune.calibrate or weighs_candidates(plan, data)):
        return []
    splits = side_splits(data.labelled(plan.labels, plan.seed), data.classes is not None, plan.seed)
    return splits if plan.finetune.calibrate else splits[:1]


def planned_steps(plan: Plan, data: Dataset) -> tuple[int, int]:
    """The most steps that pretraining and fine-tuning take. Stacked candidates count as one."""
    pretraining = sum(
        count_steps(getattr(plan, stage.section), pretraining_rows(data))
        for stage, family in meta_model(plan, data.preprocessing, data.classes).families.items()
        if stage.stage in plan.pretraining_stages and not family.closed_form
    )
    if not plan.finetunes:
        return pretraining, 0
    learners = 1 + len(planned_side_splits(plan, data))
    networks = learners if stackable(plan, data) else learners * len(plan.members)
    return pretraining, networks * count_steps(plan.finetune, supervised_rows(plan, data))


def _default_threads(config: RunConfig, data: Dataset, stack: Stack) -> int:
    """One for a small job. More gain it little, and on a busy machine they wait for each other."""
    rows = max(getattr(config, name).batch_size for name in ("layerwise", "unrolled", "finetune"))
    small = rows * stack.multiply_adds < THREADED_WORK and len(data.pool) <= THREADED_ROWS
    return 1 if small else torch.get_num_threads()


def _resolve_stages(config: RunConfig, data: Dataset) -> list[StageName]:
    """Without labels, keep only the unsupervised stages; `joint` then becomes `unrolled`."""
    if data.label_count or not config.supervised_stage:
        return config.stages
    wanted = {"unrolled" if stage == "joint" else stage for stage in config.stages}
    stages: list[StageName] = [stage for stage in ("layerwise", "unrolled") if stage in wanted]
    if config.labels != "all" or not stages:
        raise UserError(
            f"{data.name} has no labels to train on; name their column with data.target"
        )
    return stages


def _resolve_supervised(config: RunConfig, data: Dataset, stack: Stack) -> RunConfig:
    _check_labels(config, data)
    settings, labels = config.finetune, supervised_rows(config, data)
    if settings.calibrate == "auto":
        settings = settings.but(calibrate=default_calibrate(config, data))
    if "probe" in config.stages:
        config = config.but(probe=default_probe(config, labels))
        check_probe(config, labels, stack)
    if config.supervised_stage == "probe":
        return config.but(finetune=settings)
    depth = len(stack)
    if settings.freeze != "all" and settings.freeze > depth:
        raise UserError(f"finetune.freeze={settings.freeze}, but the stack has only {depth} blocks")
    if settings.freeze in ("all", depth) and config.supervised_stage == "joint":
        raise UserError(
            "joint has no block to train when all are frozen; use 'stages=[unrolled,finetune]'"
        )
    settings = settings.but(freeze=depth if settings.freeze == "all" else settings.freeze)
    config = config.but(finetune=default_finetune(config.but(finetune=settings), data, labels))
    check_candidates(config, stack)
    return config


def _check_labels(config: RunConfig, data: Dataset) -> None:
    budget, fitted = label_budget(config, data), supervised_rows(config, data)
    if budget > data.label_count:
        raise UserError(
            f"labels={budget} is more than the {data.label_count} labelled training rows; "
            "use fewer, or labels=all"
        )
    least, reason = 2, "the minimum"
    if data.classes:
        # A fold's training rows lack any class whose only row it scores.
        targets = data.train.targets
        least, reason = len(targets[~targets.isnan()].unique()), "the number of classes"
    if budget < least:
        raise UserError(f"labels={budget} is below {reason}; use at least {least}")
    if fitted < least:
        raise UserError(
            f"early stopping leaves {fitted} of labels={budget} to train on, below {reason}, "
            f"{least}; use more labels or finetune.patience=null"
        )

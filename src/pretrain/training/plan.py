"""Turning every `auto` into a value, and refusing what cannot work, before any training."""

import math
from functools import partial
from typing import Literal

import torch

from pretrain.config.data import HintsConfig
from pretrain.config.run import RunConfig
from pretrain.config.stages import FinetuneConfig, StageConfig, StageName
from pretrain.data.augmentation import NO_HINTS
from pretrain.data.dataset import Dataset
from pretrain.errors import UserError
from pretrain.nets.stack import Stack
from pretrain.training import hardware
from pretrain.training.defaults import default_finetune, default_net, default_stage
from pretrain.training.job import count_steps
from pretrain.training.model import meta_model
from pretrain.training.stage_id import StageId

# Weights, gradients, Adam's two moments and the last good checkpoint, in fp32.
BYTES_PER_PARAMETER = 20
MAX_HELD_OUT_ROWS = 500
# Below this many multiply-adds in a step, casting to bf16 costs a CPU more than it saves.
BF16_WORK = 12_000_000


class Plan(RunConfig):
    """The settings of a run on one data set and one machine, with every `auto` resolved."""

    threads: int
    precision: Literal["fp32", "bf16", "mixed"]


def resolve(config: RunConfig, data: Dataset) -> Plan:
    device = hardware.choose_device(config.device)
    config = config.but(
        net=default_net(config.net, data),
        hints=_resolve_hints(config.hints, config.data.flips, data),
        stages=_resolve_stages(config, data),
        device=str(device),
        threads=torch.get_num_threads() if config.threads == "auto" else config.threads,
    )
    stack = _check_network(config, data)
    if config.precision == "auto":
        config = config.but(precision=hardware.choose_precision(device))
    rows = pretraining_rows(data)
    config = config.but(
        **{
            s: default_stage(getattr(config, s), rows, data.images)
            for s in config.pretraining_stages
        }
    )
    if config.stages != ["finetune"] and rows < 2:
        raise UserError(
            f"{data.name} has too few training rows to pretrain on; it takes at least 3"
        )
    if config.supervised_stage:
        _check_labels(config, data)
        config = config.but(finetune=_resolve_finetune(config, data, len(stack)))
    return Plan.model_construct(**dict(config))


def stage_precision(config: RunConfig, place: StageId, stack: Stack) -> str:
    """`mixed` looks at no block above the stage's, so that none changes the weights below it."""
    if config.precision != "mixed":
        return config.precision
    rows = getattr(config, place.section).batch_size
    if place.section == "finetune" and config.finetune.self_trains:
        rows += config.finetune.unlabelled_batch_size
    return "bf16" if rows * _multiply_adds(stack.part(0, place.block)) >= BF16_WORK else "fp32"


def pretraining_rows(data: Dataset) -> int:
    """How many training rows pretraining fits; the others are held out to score it."""
    rows = len(data.train.rows)
    return rows - min(math.ceil(rows / 10), MAX_HELD_OUT_ROWS)


def label_budget(config: RunConfig, data: Dataset) -> int:
    return data.label_count if config.labels == "all" else config.labels


def supervised_rows(config: RunConfig, data: Dataset) -> int:
    """How many of the budget's labels are fitted; early stopping validates on the others."""
    budget = label_budget(config, data)
    return budget - (
        math.ceil(budget * config.finetune.validation) if config.finetune.patience else 0
    )


def planned_steps(config: RunConfig, data: Dataset) -> tuple[int, int]:
    """The most steps that pretraining and the supervised stage will take."""
    pretraining = sum(
        count_steps(getattr(config, place.stage), pretraining_rows(data))
        for place, family in meta_model(config, data.preprocessing, data.classes).families.items()
        if place.stage in config.pretraining_stages and not family.closed_form
    )
    if not config.supervised_stage:
        return pretraining, 0
    return pretraining, count_steps(config.finetune, supervised_rows(config, data))


def lengthened(config: RunConfig, data: Dataset, epochs: float) -> StageConfig:
    """Resolved fine-tuning with other epochs, which a weight decay of the usual size follows."""
    usual = partial(default_stage, rows=supervised_rows(config, data), images=data.images)
    undecided = config.finetune.but(weight_decay="auto")
    follows = usual(undecided) == config.finetune
    return usual((undecided if follows else config.finetune).but(epochs=epochs))


def _resolve_stages(config: RunConfig, data: Dataset) -> list[StageName]:
    """Without a target, whatever needs no labels: `joint` is then the family's loss alone."""
    if data.label_count or not config.supervised_stage:
        return config.stages
    if config.labels != "all" or config.stages == ["finetune"]:
        raise UserError(
            f"{data.name} has no labels to train on; name their column with data.target"
        )
    wanted = {"unrolled" if stage == "joint" else stage for stage in config.stages}
    return [stage for stage in ("layerwise", "unrolled") if stage in wanted]


def _resolve_hints(hints: HintsConfig, flips: bool, data: Dataset) -> HintsConfig:
    if not data.images:
        return NO_HINTS
    if hints.flip is True and not flips:
        raise UserError("a mirror image may have another label; if it cannot, set data.flips=true")
    return hints.but(flip=flips) if hints.flip == "auto" else hints


def _check_network(config: RunConfig, data: Dataset) -> Stack:
    """Build the stack and its objectives without memory, to hear their objections."""
    model = meta_model(config, data.preprocessing, data.classes)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    needed, memory = (
        parameters * BYTES_PER_PARAMETER,
        hardware.memory_bytes(torch.device(config.device)),
    )
    if needed > memory:
        raise UserError(
            f"training {parameters:,} parameters takes {needed / 1e9:,.0f} GB and {config.device} "
            f"has {memory / 1e9:,.0f} GB; use smaller net.widths"
        )
    for place, family in model.families.items():
        if getattr(config, place.section).patience and not family.loss_measures_fit:
            raise UserError(
                f"this family's loss does not measure fit; use {place.section}.patience=null"
            )
    sizes = [getattr(config, place.section).batch_size for place in model.families]
    sizes += [config.finetune.unlabelled_batch_size] * config.finetune.self_trains
    if config.net.batch_norm and 1 in (*sizes, config.finetune.batch_size, config.joint.batch_size):
        raise UserError("batch norm needs a batch_size of at least 2; or set net.batch_norm=false")
    return model.stack


def _multiply_adds(stack: Stack) -> int:
    """For one row: a kernel is applied at every position of its input."""
    return sum(
        block.linear.weight.numel()
        * (math.prod(block.in_shape[1:]) if len(block.out_shape) > 1 else 1)
        for block in stack
    )


def _check_labels(config: RunConfig, data: Dataset) -> None:
    budget, fitted = label_budget(config, data), supervised_rows(config, data)
    if budget > data.label_count:
        raise UserError(
            f"labels={budget} is more than the {data.label_count} labelled training rows; "
            "use fewer, or labels=all"
        )
    least, reason = (
        (len(data.classes), "the number of classes") if data.classes else (2, "the minimum")
    )
    if budget < least:
        raise UserError(f"labels={budget} is below {reason}; use at least {least}")
    if fitted < least:
        raise UserError(
            f"early stopping leaves {fitted} of labels={budget} to train on, below {reason}, "
            f"{least}; use more labels or finetune.patience=null"
        )


def _resolve_finetune(config: RunConfig, data: Dataset, depth: int) -> StageConfig:
    settings: FinetuneConfig = config.finetune
    if settings.freeze != "all" and settings.freeze > depth:
        raise UserError(f"finetune.freeze={settings.freeze}, but the stack has only {depth} blocks")
    if settings.freeze in ("all", depth) and config.supervised_stage == "joint":
        raise UserError(
            "joint has no block to train when all are frozen; use 'stages=[unrolled,finetune]'"
        )
    settings = settings.but(freeze=depth if settings.freeze == "all" else settings.freeze)
    return default_finetune(
        config.but(finetune=settings), supervised_rows(config, data), data.images
    )

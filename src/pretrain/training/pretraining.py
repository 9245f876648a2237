"""The stages that see no labels: `layerwise` and `unrolled`."""

from dataclasses import asdict

import torch
from torch import nn

from pretrain import identity
from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.data.rows import Rows
from pretrain.data.splits import hold_out
from pretrain.digests import digest_of
from pretrain.families.base import Batch, Family
from pretrain.nets.stack import Stack
from pretrain.seeding import Streams, seeded, stream
from pretrain.training import hardware
from pretrain.training.checkpoints import Checkpoint
from pretrain.training.inputs import augmented, calibrate_norms, codes
from pretrain.training.job import Callback, Feed, Job, Rate, Refresh
from pretrain.training.loop import train
from pretrain.training.model import StackedModel, StageRecord
from pretrain.training.plan import pretraining_rows, stage_precision
from pretrain.training.stage_id import StageId
from pretrain.training.store import SavedState, StageStore, serialise


def pretrain(
    model: StackedModel,
    config: RunConfig,
    data: Dataset,
    callback: Callback,
    store: StageStore | None = None,
) -> None:
    """Train the stages that see no labels, except those that `store` already holds.

    A control has no such stage, but its blocks are prepared on the same rows as an arm's.
    """
    store = store or StageStore()
    if not (config.pretraining_stages or config.init):
        _prepare_blocks(model.stack, config, unlabelled_rows(data)[0])
    for stage, family in model.families.items():
        if stage.stage not in config.pretraining_stages:
            continue
        model.key = key = stage_key(model, stage, config, data)
        changed = nn.ModuleList([_blocks_of(model, stage), family])
        with store.reserve(key):
            resumed = store.own_stage(key)
            saved = resumed or store.cached_stage(key)
            if saved:
                changed.load_state_dict(saved.tensors)
                record = StageRecord(**saved.facts | {"stage_id": stage, "cached": not resumed})
                callback.begin(stage, record.steps)
                callback.recall(stage, record.curve)
            else:
                before = _attribute_versions(family)
                record = _train_stage(model, stage, config, data, callback, Checkpoint(store, key))
                # A user's family may learn something outside its state_dict, which would be lost.
                if identity.shipped(type(family)) or _attribute_versions(family) == before:
                    parts = (family, *model.stack)
                    shareable = all(identity.has_source_file(type(part)) for part in parts)
                    state = SavedState(changed.state_dict(), asdict(record))
                    store.save_stage(key, state, shareable)
        model.records.append(record)


def _train_stage(
    model: StackedModel,
    stage: StageId,
    config: RunConfig,
    data: Dataset,
    callback: Callback,
    checkpoint: Checkpoint,
) -> StageRecord:
    family, settings = model.families[stage], getattr(config, stage.section)
    span, streams = family.span, Streams.of(config, stage.section, stage.block)
    precision = stage_precision(config, stage, model.stack)
    fitted, held = unlabelled_rows(data)
    below, blocks = model.stack.part(0, span.start), _blocks_of(model, stage)
    if stage.stage == config.stages[0] and not config.init:
        _prepare_blocks(blocks, config, codes(fitted, below))

    # A closed form takes no steps, and gains nothing from bf16.
    reading = "fp32" if family.closed_form else precision
    varies = config.hints.active and settings.hints
    # A front end reads only a sample of the rows, so storing them all would be wasted.
    reread = settings.epochs > 1 and not (family.closed_form or varies or span.front)
    clean = codes(fitted, below, reading, store=reread)
    # A family may read further augmented rows within its step.
    varied = codes(augmented(fitted, config, data, streams.within_step("hints")), below, reading)
    views = varied if config.hints.active and not span.front else None
    with seeded(config.seed, *stage, "training"):
        family_rows, held = span.rows(clean), span.rows(codes(held, below))
        prepare(model, stage, family_rows)
        feed = Feed(
            span.rows(varied) if varies else family_rows, settings.batch_size, "order", views
        )
        job = _job(family, stage, config, pretraining_rows(data), feed, held, streams)
        curve = [] if family.closed_form else train(job, config, precision, callback, checkpoint)[0]
        with torch.no_grad():
            family.finish(None)
        calibrate_norms(span.blocks, family_rows, neutral=family.skips_norm)
    record = StageRecord(stage, checkpoint.seconds, curve, precision)
    return describe(record, family, held, config.seed)


def _job(
    family: Family,
    stage: StageId,
    config: RunConfig,
    rows: int,
    feed: Feed,
    held: Rows,
    streams: Streams,
) -> Job:
    settings = getattr(config, stage.section)

    def validate() -> float:
        batches = torch.arange(len(held), device=held.device).split(settings.batch_size)
        totals = [len(i) * sum(family.loss(Batch(held[i], held, i)).values()) for i in batches]
        return float(sum(totals)) / len(held)

    return Job(
        stage,
        settings,
        rows,
        rates=[Rate(family.span.blocks, settings.lr), Rate(family, settings.lr)],
        feeds=[feed],
        loss=family.loss,
        streams=streams,
        validate=validate,
        constrain=family.constrain,
        refreshes=[Refresh(family.refreshes, family.refresh)],
        replayable=family.replayable and replayable(config, family, *family.span.blocks),
    )


def stage_key(model: StackedModel, stage: StageId, config: RunConfig, data: Dataset) -> str:
    """A hash of all that the stage depends on, and of nothing above it or after it."""
    family, blocks = model.families.get(stage), _blocks_of(model, stage)
    settings = getattr(config, stage.section)
    # A user's family may ask for augmented views whatever the stage's `hints` says.
    may_augment = settings.hints or (family and not identity.shipped(type(family)))
    # The previous key stands for the blocks below, and for what earlier objectives learned.
    start = model.key, digest_of(serialise(blocks.state_dict())) if config.init else None
    network = [(block.spec, identity.code_digest(block)) for block in blocks]
    objective = family and (family.settings, family.span.outputs, identity.code_digest(family))
    rounding = stage_precision(config, stage, model.stack), hardware.identity(config)
    return digest_of(
        stage,
        config.seed,
        data.inputs_digest,
        start,
        (network, config.net.options, config.net.readout),
        objective,
        (settings, config.hints if may_augment else None),
        rounding,
        identity.package_digest(),
    )


def _blocks_of(model: StackedModel, stage: StageId) -> Stack:
    """The blocks that a stage may change, with any front ends that its family does not see."""
    return model.stack.part(stage.block - 1 if stage.block else 0, stage.block)


def _attribute_versions(family: Family) -> dict[str, object]:
    """For each attribute that is not saved with a stage, a value that changes when it does.

    Its `id` changes when it is assigned, and a tensor's `_version` when it is written in place.
    """
    saved = {"training", "notes", *family.state_dict()}
    attributes = vars(family) | dict(family.named_buffers(recurse=False))
    return {
        name: (id(value), getattr(value, "_version", None))
        for name, value in attributes.items()
        if name not in saved
    }


def unlabelled_rows(data: Dataset) -> tuple[Rows, Rows]:
    """The rows that a family's objective is fitted on, and those held out to score it.

    They are the same for every seed, so that seeds can share what is computed from the rows alone.
    """
    count = len(data.pool) - pretraining_rows(data)
    fitted, held = hold_out(len(data.pool), count, stream(0, "held out"))
    return data.pool.select(fitted), data.pool.select(held)


@torch.no_grad()
def _prepare_blocks(blocks: Stack, config: RunConfig, rows: Rows) -> None:
    """Fit each block's statistics of its input, from a stream that arm and control share."""
    for block in blocks:
        with seeded(config.seed, "prepare", block.spec.index):
            block.prepare(rows)
        rows = rows.map(block)


@torch.no_grad()
def prepare(model: StackedModel, stage: StageId, rows: Rows) -> None:
    """Show the stage's family its clean rows, and the objectives that trained before it."""
    family = model.families[stage]
    family.prepare(rows)
    stages = list(model.families)
    family.inherit([model.families[earlier] for earlier in stages[: stages.index(stage)]])


def evaluate(family: Family, rows: Rows, seed: int) -> dict[str, float]:
    with torch.no_grad(), seeded(seed, "evaluation"):
        return family.evaluate(rows)


def describe(record: StageRecord, family: Family, held: Rows, seed: int) -> StageRecord:
    """Add what the family has to say about its finished stage."""
    record.held_out = evaluate(family, held, seed)
    record.settings = family.settings.model_dump(mode="json")
    record.notes = list(family.notes)
    return record


def replayable(config: RunConfig, *modules: nn.Module) -> bool:
    """Without `graphs=true`, only code that is known to replay rightly.

    A user's own code may count or branch in Python, which a replay would skip unnoticed.
    """
    return config.graphs is True or all(
        identity.shipped(type(module)) and getattr(module, "replay_tested", True)
        for module in modules
    )

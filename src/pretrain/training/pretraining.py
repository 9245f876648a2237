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
from pretrain.seeding import Streams, seeded, stream
from pretrain.training import hardware
from pretrain.training.checkpoints import Checkpoint
from pretrain.training.inputs import calibrate_norms, codes, hinted, uses_hints
from pretrain.training.job import Callback, Feed, Job, Refresh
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
    """Train the stages that see no labels, except those that `store` already holds."""
    store = store or StageStore()
    for place, family in model.families.items():
        if place.stage not in config.pretraining_stages:
            continue
        model.key = key = stage_key(model, place, config, data)
        changed = nn.ModuleList([family.span.blocks, family])
        with store.reserve(key):
            resumed = store.own_stage(key)
            if entry := resumed or store.cached_stage(key):
                changed.load_state_dict(entry.tensors)
                record = StageRecord(**entry.facts | {"place": place, "cached": not resumed})
                callback.begin(place, record.steps)
                callback.recall(place, record.curve)
            else:
                before = _unsaved(family)
                record = _train_stage(model, place, config, data, callback, Checkpoint(store, key))
                if identity.shipped(type(family)) or _unsaved(family) == before:
                    shareable = all(
                        identity.has_source_file(type(part)) for part in (family, *model.stack)
                    )
                    store.save_stage(
                        key, SavedState(changed.state_dict(), asdict(record)), shareable
                    )
        model.records.append(record)


def _unsaved(family: Family) -> dict[str, object]:
    """Identity of attributes outside state_dict. If training changes one, the stage is not kept."""
    saved = {"training", "notes", *family.state_dict()}
    held = vars(family) | dict(family.named_buffers(recurse=False))
    return {
        name: (id(value), getattr(value, "_version", None))
        for name, value in held.items()
        if name not in saved
    }


def stage_key(model: StackedModel, place: StageId, config: RunConfig, data: Dataset) -> str:
    """A hash of all that the stage depends on, and of nothing above it or after it."""
    family = model.families.get(place)
    blocks = family.span.blocks if family else model.stack
    return digest_of(
        # This stands for the blocks below, and for what earlier objectives learned.
        model.key,
        place,
        config.seed,
        data.inputs_digest,
        [(block.spec, identity.code_digest(block)) for block in blocks],
        config.net.options,
        # The starting weights, which may be those of another run.
        digest_of(serialise(blocks.state_dict())) if config.init else None,
        family and (family.settings, family.span.outputs, identity.code_digest(family)),
        getattr(config, place.section),
        uses_hints(config, place) and config.hints,
        stage_precision(config, place, model.stack),
        hardware.identity(config),
        identity.package_digest(),
    )


def _train_stage(
    model: StackedModel,
    place: StageId,
    config: RunConfig,
    data: Dataset,
    callback: Callback,
    checkpoint: Checkpoint,
) -> StageRecord:
    family, streams = model.families[place], Streams.of(config, place.section, place.block)
    precision = stage_precision(config, place, model.stack)
    fitted, held = unlabelled_rows(config, data)
    below = model.stack.part(0, family.span.start)
    varies = uses_hints(config, place)
    reread = getattr(config, place.stage).epochs > 1 and not family.closed_form
    # A closed form takes no steps, and gains nothing from bf16.
    reading = "fp32" if family.closed_form else precision
    clean = codes(fitted, below, reading, store=reread and not varies)
    inputs = codes(hinted(fitted, config, place, streams), below, reading) if varies else clean
    held_inputs = codes(held, below)
    with seeded(config.seed, *place, "training"):
        prepare(model, place, clean)
        job = _job(family, place, config, inputs, held_inputs, streams)
        curve = [] if family.closed_form else train(job, config, precision, callback, checkpoint)
        with torch.no_grad():
            family.finish(None)
        calibrate_norms(family.span.blocks, clean, neutral=family.skips_norm)
    record = StageRecord(place, checkpoint.seconds, curve, precision)
    return describe(record, family, held_inputs, config.seed)


def unlabelled_rows(config: RunConfig, data: Dataset) -> tuple[Rows, Rows]:
    """The rows that a family's objective is fitted on, and those held out to score it."""
    rows = data.train.rows
    count = len(rows) - pretraining_rows(data)
    fitted, held = hold_out(len(rows), count, stream(config.seed, "held out"))
    return rows.select(fitted), rows.select(held)


@torch.no_grad()
def prepare(model: StackedModel, place: StageId, rows: Rows) -> None:
    family = model.families[place]
    family.prepare(rows)
    family.inherit([model.families[record.place] for record in model.records])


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
    """A user's own code may count or branch in Python, which a replay would skip unnoticed."""
    return config.graphs is True or all(identity.shipped(type(module)) for module in modules)


def _job(
    family: Family, place: StageId, config: RunConfig, inputs: Rows, held: Rows, streams: Streams
) -> Job:
    settings = getattr(config, place.stage)

    def validate() -> float:
        batches = torch.arange(len(held), device=held.device).split(settings.batch_size)
        totals = [len(i) * sum(family.loss(Batch(held[i], held, i)).values()) for i in batches]
        return float(sum(totals)) / len(held)

    return Job(
        place,
        settings,
        rates=[(family.span.blocks, settings.lr), (family, settings.lr)],
        feeds=[Feed(inputs, settings.batch_size)],
        loss=lambda batches: family.loss(batches[0]),
        validate=validate,
        streams=streams,
        constrain=family.constrain,
        refreshes=[Refresh(family.refreshes, family.refresh)],
        replayable=family.replayable and replayable(config, family, *family.span.blocks),
    )

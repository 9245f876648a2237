"""The stages that see no labels: `layerwise` and `unrolled`."""

import time

import torch

from pretrain.config import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.data.rows import Rows
from pretrain.data.splits import hold_out
from pretrain.families.base import Batch, Family
from pretrain.seeding import seeded, stream
from pretrain.training.inputs import calibrate_norms, codes, hinted, uses_hints
from pretrain.training.loop import Job, Monitor, Place, train
from pretrain.training.plan import pretraining_rows
from pretrain.training.state import Pretrained, StageRecord


def pretrain(model: Pretrained, config: RunConfig, data: Dataset, monitor: Monitor) -> None:
    fitted, held = unlabelled_rows(config, data)
    for place, family in model.families.items():
        if place.stage not in config.pretraining_stages:
            continue
        began = time.perf_counter()
        below = model.stack.part(0, family.span.start)
        varies = uses_hints(config, place)
        reread = getattr(config, place.stage).epochs > 2 and not family.closed_form
        clean = codes(fitted, below, store=reread and not varies)
        inputs = codes(hinted(fitted, config, place, "hints"), below) if varies else clean
        held_inputs = codes(held, below)
        with seeded(config.seed, *place, "training"):
            prepare(model, place, clean)
            job = _job(family, place, config, inputs, held_inputs)
            curve = [] if family.closed_form else train(job, config, monitor)
            with torch.no_grad():
                family.finish(None)
            calibrate_norms(family.span.blocks, clean, neutral=family.skips_norm)
        record = StageRecord(place, time.perf_counter() - began, curve)
        model.records.append(describe(record, family, held_inputs, config.seed))


def unlabelled_rows(config: RunConfig, data: Dataset) -> tuple[Rows, Rows]:
    """The rows that a family's objective is fitted on, and those held out to score it."""
    rows = data.train.rows
    count = len(rows) - pretraining_rows(data)
    fitted, held = hold_out(len(rows), count, stream(config.seed, "held out"))
    return rows.select(fitted), rows.select(held)


@torch.no_grad()
def prepare(model: Pretrained, place: Place, rows: Rows) -> None:
    family = model.families[place]
    family.prepare(rows)
    family.inherit([model.families[record.place] for record in model.records])


def evaluate(family: Family, rows: Rows, seed: int) -> dict[str, float]:
    with torch.no_grad(), seeded(seed, "evaluation"):
        return family.evaluate(rows)


def describe(record: StageRecord, family: Family, held: Rows, seed: int) -> StageRecord:
    """Add what the family has to say about its finished stage."""
    record.held_out = evaluate(family, held, seed)
    record.settings = family.settings.model_dump()
    record.notes = list(family.notes)
    return record


def _job(family: Family, place: Place, config: RunConfig, inputs: Rows, held: Rows) -> Job:
    settings = getattr(config, place.stage)

    def validate() -> float:
        batches = torch.arange(len(held), device=held.device).split(settings.batch_size)
        totals = [len(i) * sum(family.loss(Batch(held[i], held, i)).values()) for i in batches]
        return float(sum(totals)) / len(held)

    return Job(
        place,
        settings,
        rates=[(family.span.blocks, settings.lr), (family, settings.lr)],
        rows=len(inputs),
        loss=lambda index, progress: family.loss(Batch(inputs[index], inputs, index, progress)),
        validate=validate,
        constrain=family.constrain,
    )

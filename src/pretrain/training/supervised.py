"""The stages that see labels: `finetune`, and `joint`, which adds the family's loss."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset, Split
from pretrain.data.rows import Rows
from pretrain.digests import digest_of
from pretrain.families.base import Batch, Family, Terms
from pretrain.nets.noise import dropout
from pretrain.nets.stack import Network
from pretrain.seeding import Streams, seeded
from pretrain.training.checkpoints import Checkpoint
from pretrain.training.inputs import calibrate_norms, codes, hinted
from pretrain.training.job import Callback, Feed, Job, Refresh
from pretrain.training.loop import train
from pretrain.training.model import StackedModel, StageRecord
from pretrain.training.plan import stage_precision, supervised_rows
from pretrain.training.pretraining import describe, prepare, replayable, stage_key, unlabelled_rows
from pretrain.training.self_training import SelfTraining
from pretrain.training.stage_id import StageId
from pretrain.training.store import StageStore
from pretrain.training.tasks import Task


def supervise(
    network: Network,
    task: Task,
    model: StackedModel,
    config: RunConfig,
    data: Dataset,
    callback: Callback,
    store: StageStore | None = None,
) -> None:
    """Train `network`, which is `model`'s stack under a head."""
    assert config.supervised_stage
    place = StageId(config.supervised_stage)
    key = digest_of(stage_key(model, place, config, data), data.digest, config.labels, config.joint)
    checkpoint = Checkpoint(store, key)
    precision = stage_precision(config, place, model.stack)
    labelled = data.labelled(config.labels, config.seed)
    # Every prefix of the budget is stratified, so the fitted part has every class.
    positions, count = torch.arange(len(labelled.rows)), supervised_rows(config, data)
    fitted, validation = labelled.select(positions[:count]), labelled.select(positions[count:])
    unlabelled, held = unlabelled_rows(config, data)
    family = model.families.get(place)
    with seeded(config.seed, place.section, "training"):
        job = _job(network, family, task, place, config, fitted, validation, unlabelled)
        if family:
            pool = unlabelled if config.joint.batch_size else fitted.rows
            prepare(model, place, pool)
            job = _with_family(job, family, config, pool)
        curve = train(job, config, precision, callback, checkpoint)
    if family:
        with torch.no_grad():
            family.finish(network.head)
    if not (family and family.owns_head):
        # On rows that the control has too, or unlabelled ones would help `joint` by this way.
        seen = unlabelled if config.finetune.self_trains else fitted.rows
        below, trained = network.stack.part(0, _frozen(config)), network.stack.part(_frozen(config))
        calibrate_norms(trained, codes(seen, below))
    record = StageRecord(place, checkpoint.seconds, curve, precision)
    model.records.append(describe(record, family, held, config.seed) if family else record)


def _frozen(config: RunConfig) -> int:
    assert config.finetune.freeze != "all"
    return config.finetune.freeze


def _job(
    network: Network,
    family: Family | None,
    task: Task,
    place: StageId,
    config: RunConfig,
    fitted: Split,
    validation: Split,
    unlabelled: Rows,
) -> Job:
    settings = config.finetune
    assert settings.encoder_lr != "auto"
    network.stack.part(0, _frozen(config)).requires_grad_(False)
    targets = task.encode(fitted.targets).to(config.device)
    # Streams of its own, which a family's noise in `joint` leaves as they are in the control.
    streams = Streams.of(config, place.section)
    drop = partial(dropout, rate=settings.dropout, generator=streams["dropout"])
    own_head = family.predict if family and family.owns_head else None
    predict_noisily = own_head or partial(network, dropout=drop)

    def perturbed(rows: Rows, purpose: str) -> Rows:
        rows, spread = hinted(rows, config, place, streams, purpose), float(settings.input_noise)
        noise = streams["input noise"]

        def add_noise(x: Tensor) -> Tensor:
            return x.add(torch.randn(x.shape, generator=noise, device=x.device), alpha=spread)

        return rows.map(add_noise) if spread else rows

    rates = [
        (network.stack.part(_frozen(config)), settings.encoder_lr),
        (network.head, settings.lr),
    ]
    feeds, refreshes = [Feed(perturbed(fitted.rows, "hints"), settings.batch_size)], []
    if settings.self_trains:
        teacher = SelfTraining(network.stack, task, settings, fitted, unlabelled)
        views = [perturbed(unlabelled, "self-training hints")]
        views += [unlabelled] * bool(settings.consistency)
        feeds += [Feed(view, settings.unlabelled_batch_size, "self-training") for view in views]
        rates = [*rates, (teacher, 0)]
    if settings.propagation:
        with torch.no_grad():
            teacher.propagate()
        refreshes.append(Refresh(settings.propagation_rounds - 1, teacher.propagate))

    def predict_cleanly(x: Tensor) -> Tensor:
        if not (family and own_head):
            return network(x)
        output = family.eval().predict(x)
        family.train()
        return output

    def loss(batches: Sequence[Batch]) -> Terms:
        known, *others = batches
        terms = {}
        if others:
            both = predict_noisily(torch.cat([known.x, others[0].x]))
            output, guessed = both.split([len(known.x), len(others[0].x)])
            terms = teacher.terms(guessed, others[0].index, lambda: predict_cleanly(others[1].x))
        else:
            output = predict_noisily(known.x)
        supervised = task.loss(output, targets[known.index], settings.label_smoothing)
        return {"supervised": supervised} | terms

    def validate() -> float:
        output = validation.rows.map(own_head or network).tensor().cpu()
        return task.loss(output, task.encode(validation.targets)).item()

    job = Job(place, settings, rates, feeds, loss, validate, streams, refreshes=refreshes)
    return replace(job, replayable=replayable(config, *network.stack))


def _with_family(job: Job, family: Family, config: RunConfig, pool: Rows) -> Job:
    """Add the family's loss on a batch from `pool`, per input element and times `joint.weight`."""
    inputs = hinted(pool, config, job.place, job.streams, "joint hints")
    feed = Feed(inputs, config.joint.batch_size or config.finetune.batch_size, "joint")
    scale = config.joint.weight / family.elements

    def loss(batches: Sequence[Batch]) -> Terms:
        terms = family.loss(batches[-1])
        # A control needs the pass for its statistics alone, and not the way back.
        scaled = {name: scale * (term if scale else term.detach()) for name, term in terms.items()}
        return job.loss(batches[:-1]) | scaled

    return replace(
        job,
        rates=[*job.rates, (family, config.finetune.lr)],
        feeds=[*job.feeds, feed],
        loss=loss,
        constrain=family.constrain,
        refreshes=[*job.refreshes, Refresh(family.refreshes, family.refresh)],
        replayable=job.replayable and family.replayable and replayable(config, family),
    )

"""The stages that see labels: `finetune`, and `joint`, which adds the family's loss."""

import time
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from pretrain.config import RunConfig
from pretrain.data.batches import batch_indices
from pretrain.data.dataset import Dataset, Split
from pretrain.data.rows import Rows, Transform
from pretrain.families.base import Batch, Family, Terms
from pretrain.nets.noise import dropout
from pretrain.nets.stack import Network
from pretrain.seeding import seeded, stream
from pretrain.training.inputs import calibrate_norms, codes, hinted
from pretrain.training.loop import Job, Monitor, Place, train
from pretrain.training.plan import supervised_rows
from pretrain.training.pretraining import describe, prepare, unlabelled_rows
from pretrain.training.state import Pretrained, StageRecord
from pretrain.training.tasks import Task


def supervise(
    network: Network,
    task: Task,
    model: Pretrained,
    config: RunConfig,
    data: Dataset,
    monitor: Monitor,
) -> None:
    """Train `network`, which is `model`'s stack under a head."""
    assert config.supervised_stage
    began = time.perf_counter()
    place = Place(config.supervised_stage)
    labelled = data.labelled(config.labels, config.seed)
    # Every prefix of the budget is stratified, so the fitted part has every class.
    positions, count = torch.arange(len(labelled.rows)), supervised_rows(config, data)
    fitted, validation = labelled.select(positions[:count]), labelled.select(positions[count:])
    family = model.families.get(place)
    own_head = family.predict if family and family.owns_head else None
    job = _job(network, own_head, task, place, config, fitted, validation)
    with seeded(config.seed, place.section, "training"):
        if family:
            unlabelled, held = unlabelled_rows(config, data)
            pool = unlabelled if config.joint.batch_size else fitted.rows
            prepare(model, place, pool)
            job = _with_family(job, family, config, pool)
        record = StageRecord(place, 0, train(job, config, monitor))
    if family:
        with torch.no_grad():
            family.finish(network.head)
    if not own_head:
        # On the labelled rows in every arm, or unlabelled ones would help `joint` by this way too.
        below, trained = network.stack.part(0, _frozen(config)), network.stack.part(_frozen(config))
        calibrate_norms(trained, codes(fitted.rows, below))
    record.seconds = time.perf_counter() - began
    model.records.append(describe(record, family, held, config.seed) if family else record)


def _frozen(config: RunConfig) -> int:
    assert config.finetune.freeze != "all"
    return config.finetune.freeze


def _job(
    network: Network,
    own_head: Transform | None,
    task: Task,
    place: Place,
    config: RunConfig,
    fitted: Split,
    validation: Split,
) -> Job:
    settings = config.finetune
    assert settings.encoder_lr != "auto"
    spread = float(settings.input_noise)
    network.stack.part(0, _frozen(config)).requires_grad_(False)
    inputs = hinted(fitted.rows, config, place, "hints")
    targets = task.encode(fitted.targets).to(config.device)
    # A stream of its own, which a family's noise in `joint` leaves as it is in the control.
    noise = stream(config.seed, place.section, "noise", device=config.device)
    drop = partial(dropout, rate=settings.dropout, generator=noise)

    def loss(index: Tensor, _: float) -> Terms:
        x = inputs[index]
        if spread:
            x = x + spread * torch.randn(x.shape, generator=noise, device=x.device)
        return {
            "supervised": task.loss(
                own_head(x) if own_head else network(x, drop),
                targets[index],
                settings.label_smoothing,
            )
        }

    def validate() -> float:
        output = validation.rows.map(own_head or network).tensor().cpu()
        return task.loss(output, task.encode(validation.targets)).item()

    rates = [
        (network.stack.part(_frozen(config)), settings.encoder_lr),
        (network.head, settings.lr),
    ]
    return Job(place, settings, rates, len(inputs), loss, validate)


def _with_family(job: Job, family: Family, config: RunConfig, pool: Rows) -> Job:
    """Add the family's loss on a batch from `pool`, per input element and times `joint.weight`."""
    size = config.joint.batch_size or config.finetune.batch_size
    batches = batch_indices(len(pool), size, stream(config.seed, "joint", "order"), pool.device)
    inputs = hinted(pool, config, job.place, "unlabelled hints")
    scale = config.joint.weight / family.elements

    def loss(index: Tensor, progress: float) -> Terms:
        drawn = next(batches)
        terms = family.loss(Batch(inputs[drawn], inputs, drawn, progress))
        return job.loss(index, progress) | {name: scale * term for name, term in terms.items()}

    rates = [*job.rates, (family, config.finetune.lr)]
    return replace(job, rates=rates, loss=loss, constrain=family.constrain)

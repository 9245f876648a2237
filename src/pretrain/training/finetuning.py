"""Training one network on labels: `finetune`, and `joint`, which adds the family's loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from pretrain.data.rows import Rows
from pretrain.digests import digest_of
from pretrain.families.base import Batch, Family, Terms
from pretrain.nets.noise import dropout
from pretrain.seeding import Streams, seeded
from pretrain.training.checkpoints import Checkpoint
from pretrain.training.inputs import augmented, calibrate_norms, codes
from pretrain.training.job import Callback, Feed, Job, Rate, Refresh
from pretrain.training.learner import SHORTCUT_RATE, Learner, add_noise, member_stream
from pretrain.training.loop import train
from pretrain.training.model import StageRecord
from pretrain.training.plan import stage_precision
from pretrain.training.pretraining import describe, prepare, replayable, unlabelled_rows
from pretrain.training.self_training import Consistency, Propagation
from pretrain.training.stage_id import StageId


def finetune(learner: Learner, member: int, callback: Callback) -> StageRecord:
    """Train the learner's network number `member`, and return the stage's record."""
    plan, model, network = learner.plan, learner.models[member], learner.networks[member]
    stage, freeze = StageId(plan.stages[-1]), plan.finetune.freeze
    family = model.families.get(stage)
    checkpoint = Checkpoint(learner.store, digest_of(learner.key, member))
    precision = stage_precision(plan, stage, network.stack)
    unlabelled, held = unlabelled_rows(learner.data)
    network.stack.part(0, freeze).requires_grad_(False)
    with seeded(plan.seed, stage.section, member_stream("training", member)):
        objective = SupervisedObjective(learner, member, stage, unlabelled)
        job = objective.job()
        if family:
            pool = unlabelled if plan.joint.batch_size else learner.fitted.rows
            prepare(model, stage, family.span.rows(pool))
            job = _with_family(job, family, objective, pool)
        curve = train(job, plan, precision, callback, checkpoint)[0]
    if family:
        with torch.no_grad():
            family.finish(network.head)
    if not (family and family.owns_head):
        # Only on rows that the control has too; otherwise `joint` would gain from unlabelled rows
        # through these statistics alone.
        seen = unlabelled if plan.finetune.self_trains else learner.fitted.rows
        calibrate_norms(network.stack.part(freeze), codes(seen, network.stack.part(0, freeze)))
    record = StageRecord(stage, checkpoint.seconds, curve, precision)
    return describe(record, family, family.span.rows(held), plan.seed) if family else record


class SupervisedObjective:
    """One network's loss on the labelled rows, and any terms of self-training."""

    def __init__(self, learner: Learner, member: int, stage: StageId, unlabelled: Rows) -> None:
        plan, task, fitted = learner.plan, learner.task, learner.fitted
        self.learner, self.stage, self.unlabelled = learner, stage, unlabelled
        self.settings = plan.finetune.members[member]
        self.network = learner.networks[member]
        family = learner.models[member].families.get(stage)
        # A family such as the ladder predicts through its own head while it trains.
        self.own_head = family if family and family.owns_head else None
        self.targets = task.encode(fitted.targets).to(plan.device)
        # Separate streams, so that `joint` draws the same noise here as its control does.
        self.streams = Streams.of(plan, stage.section)
        noise, masks = (
            self.streams.within_step(member_stream(purpose, member))
            for purpose in ("input noise", "dropout")
        )
        self.add_noise = partial(add_noise, spread=learner.noise_spreads()[member], generator=noise)
        self.dropout = partial(dropout, rate=self.settings.dropout, generator=masks)
        proportions = task.target_matrix(fitted.targets).mean(0).to(plan.device)
        self.consistency = Consistency(task, proportions, self.settings.confidence)
        self.propagation = Propagation(
            self.network.stack, task, self.settings.neighbours, fitted, unlabelled
        )

    def job(self) -> Job:
        settings, network = self.settings, self.network
        rates = [Rate(network.stack.part(settings.freeze), settings.encoder_lr)]
        rates += [Rate(network.head, settings.lr), Rate(self.consistency, 0)]
        if network.numeric_columns:
            rates.append(Rate(network.shortcut, SHORTCUT_RATE * settings.lr))
        feeds = [Feed(self.hinted(self.learner.fitted.rows, "hints"), settings.batch_size)]
        unlabelled_feed = partial(
            Feed, batch_size=settings.unlabelled_batch_size, order="self-training"
        )
        if settings.self_trains:
            feeds.append(unlabelled_feed(self.hinted(self.unlabelled, "self-training hints")))
        if settings.consistency:
            feeds.append(unlabelled_feed(self.unlabelled))
        refreshes = []
        if settings.propagation:
            self.propagation.propagate()
            rates.append(Rate(self.propagation, 0))
            refreshes.append(Refresh(settings.propagation_rounds - 1, self.propagation.propagate))
        return Job(
            self.stage,
            settings,
            self.learner.epoch_rows,
            rates,
            feeds,
            self.loss,
            self.streams,
            self.validate,
            refreshes=refreshes,
            replayable=replayable(self.learner.plan, *network.stack),
        )

    def hinted(self, rows: Rows, purpose: str) -> Rows:
        if not self.settings.hints:
            return rows
        return augmented(rows, self.learner.plan, self.learner.data, self.streams[purpose])

    def loss(self, known: Batch, other: Batch | None = None, clean: Batch | None = None) -> Terms:
        """`other` holds augmented unlabelled rows, and `clean` the same rows as they are."""
        settings, count = self.settings, len(known.x)
        x = self.add_noise(torch.cat([known.x, other.x]) if other else known.x)
        output = self.own_head.predict(x) if self.own_head else self.network(x, self.dropout)
        labelled = output[:count] if other else output
        targets = self.targets[known.index]
        terms = {"supervised": self.learner.task.loss(labelled, targets, settings.label_smoothing)}
        if other and settings.propagation:
            error = self.propagation(output[count:], other.index)
            terms["propagation"] = settings.propagation * error
        if clean:
            error = self.consistency(output[count:], self._predict_cleanly(clean.x))
            terms["consistency"] = settings.consistency * error
        return terms

    @torch.no_grad()
    def _predict_cleanly(self, x: Tensor) -> Tensor:
        if not self.own_head:
            return self.network(x)
        output = self.own_head.eval().predict(x)
        self.own_head.train()
        return output

    def validate(self) -> float:
        task, stopping = self.learner.task, self.learner.stopping
        predict: Callable[[Tensor], Tensor] = (
            self.own_head.predict if self.own_head else self.network
        )
        output = stopping.rows.map(predict).tensor().cpu()
        return task.loss(output, task.encode(stopping.targets)).item()


def _with_family(job: Job, family: Family, objective: SupervisedObjective, pool: Rows) -> Job:
    """Add the family's loss on a batch from `pool`, per input element and times `joint.weight`."""
    plan, data = objective.learner.plan, objective.learner.data
    inputs = family.span.rows(objective.hinted(pool, "joint hints"))
    views = None
    if plan.hints.active and not family.span.front:
        views = augmented(pool, plan, data, job.streams.within_step("joint hints"))
    feed = Feed(inputs, plan.joint.batch_size or plan.finetune.batch_size, "joint", views)
    scale = plan.joint.weight / family.elements

    def loss(*batches: Batch) -> Terms:
        terms = family.loss(batches[-1])
        # At weight 0 the pass still updates the family's statistics, but needs no gradient.
        scaled = {name: scale * (term if scale else term.detach()) for name, term in terms.items()}
        return job.loss(*batches[:-1]) | scaled

    return replace(
        job,
        rates=[*job.rates, Rate(family, plan.finetune.lr)],
        feeds=[*job.feeds, feed],
        loss=loss,
        constrain=family.constrain,
        refreshes=[*job.refreshes, Refresh(family.refreshes, family.refresh)],
        replayable=job.replayable and family.replayable and replayable(plan, family),
    )

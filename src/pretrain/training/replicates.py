"""Fine-tuning many small dense networks as one computation, which is several times faster.

Tensors are laid out as (members, learners, rows, values). A member is one candidate; a learner is
one fold, arm or side model. Each member draws its noise once for all learners, from the stream that
it would use alone, so a network's result does not depend on what it is stacked with.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pretrain.data.rows import Rows
from pretrain.digests import digest_of
from pretrain.families.base import Batch, Terms
from pretrain.nets.noise import chance
from pretrain.seeding import Streams, seeded
from pretrain.training.checkpoints import Checkpoint
from pretrain.training.job import Feed, Job, Rate, count_steps
from pretrain.training.learner import SHORTCUT_RATE, Learner, member_stream
from pretrain.training.loop import train
from pretrain.training.model import StageRecord
from pretrain.training.plan import stage_precision
from pretrain.training.pretraining import unlabelled_rows
from pretrain.training.self_training import Consistency
from pretrain.training.stacked_network import StackedNetwork
from pretrain.training.stage_id import StageId

STAGE = StageId("finetune")
# The most parameters in one stack. On a CPU, more would no longer fit in the cache.
MAX_PARAMETERS = {"cpu": 2_500_000, "cuda": 100_000_000}


def stacks_of(learners: Sequence[Learner]) -> Iterator[list[Learner]]:
    """The learners, in order, in groups that can be trained as one."""
    groups: dict[object, list[Learner]] = {}
    for learner in learners:
        plan, pool = learner.plan, len(unlabelled_rows(learner.data)[0])
        shapes = [tuple(p.shape) for p in learner.networks[0].parameters()]
        key = (
            plan.model_dump_json(include={"finetune", "net", "seed", "precision", "graphs"}),
            (type(learner.task), *shapes),
            count_steps(plan.finetune, learner.epoch_rows),
            min(plan.finetune.batch_size, len(learner.fitted.rows)),
            min(plan.finetune.unlabelled_batch_size, pool),
        )
        groups.setdefault(key, []).append(learner)
    for group in groups.values():
        parameters = sum(p.numel() for p in nn.ModuleList(group[0].networks).parameters())
        size = max(1, MAX_PARAMETERS[group[0].fitted.rows.device.type] // parameters)
        yield from (group[start : start + size] for start in range(0, len(group), size))


def finetune_together(learners: Sequence[Learner]) -> None:
    """Train every network of the learners, which are one of `stacks_of`'s groups."""
    first, *others = learners
    plan = first.plan
    checkpoint = Checkpoint(first.store, digest_of(*(learner.key for learner in learners)))
    precision = stage_precision(plan, STAGE, first.networks[0].stack)
    objective = StackedObjective(learners)
    try:
        with seeded(plan.seed, STAGE.section, "training"):
            curves = train(objective.job(), plan, precision, first.callback, checkpoint)
    finally:
        objective.network.write_back()
    for learner, curve in zip(learners, curves[: len(learners)], strict=True):
        seconds = checkpoint.seconds / len(learners)
        learner.records.append(StageRecord(STAGE, seconds, curve, precision))
    for learner in others:
        learner.callback.begin(STAGE, learner.records[-1].steps)
        learner.callback.recall(STAGE, learner.records[-1].curve)


@dataclass(frozen=True)
class StackedFeed(Feed):
    """A batch of each learner's rows, as (learners, rows, values)."""

    each: Sequence[Rows] = ()

    def chunks(
        self, seed: int, stage: StageId, done: int, period: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        feeds = [Feed(rows, self.batch_size, self.order) for rows in self.each]
        for drawn in zip(*(feed.chunks(seed, stage, done, period) for feed in feeds), strict=True):
            rows, positions = zip(*drawn, strict=True)
            yield torch.stack(rows, 1), torch.stack(positions, 1)


class StackedObjective:
    """The losses of `finetuning.SupervisedObjective`, with one value for each network."""

    def __init__(self, learners: Sequence[Learner]) -> None:
        self.learners, plan = learners, learners[0].plan
        self.task, self.settings = learners[0].task, plan.finetune
        self.members = plan.finetune.members
        by_member = zip(*(learner.networks for learner in learners), strict=True)
        networks = [network for member in by_member for network in member]
        self.network = StackedNetwork(networks, len(self.members))
        targets = [each.task.encode(each.fitted.targets) for each in learners]
        self.targets = nn.utils.rnn.pad_sequence(targets, batch_first=True).to(plan.device)
        proportions = [each.task.target_matrix(each.fitted.targets).mean(0) for each in learners]
        self.consistency = Consistency(
            self.task,
            torch.stack(proportions).repeat(len(self.members), 1, 1).to(plan.device),
            self.settings.confidence,
        )
        # For each member, as (learners, 1, values or 1).
        self.spreads = [
            None if spreads[0] is None else torch.stack(spreads).view(len(learners), 1, -1)
            for spreads in zip(*(learner.noise_spreads() for learner in learners), strict=True)
        ]
        self.streams = Streams.of(plan, STAGE.section)
        self.noise, self.masks = (
            [self.streams.within_step(member_stream(purpose, k)) for k in range(len(self.members))]
            for purpose in ("input noise", "dropout")
        )

    def job(self) -> Job:
        network, settings = self.network, self.settings
        rates = [Rate(self.consistency, 0)]
        for k, member in enumerate(self.members):
            rates.append(Rate(network.layers, member.encoder_lr, member.weight_decay, k))
            rates.append(Rate(network.head, member.lr, member.weight_decay, k))
            if network.numeric_columns:
                lr = SHORTCUT_RATE * member.lr
                rates.append(Rate(network.shortcut, lr, member.weight_decay, k))
        labelled = [learner.fitted.rows for learner in self.learners]
        feeds = [StackedFeed(labelled[0], settings.batch_size, each=labelled)]
        if settings.consistency:
            pools = [unlabelled_rows(learner.data)[0] for learner in self.learners]
            size = settings.unlabelled_batch_size
            feeds.append(StackedFeed(pools[0], size, "self-training", each=pools))
        rows = self.learners[0].epoch_rows
        return Job(STAGE, settings, rows, rates, feeds, self.loss, self.streams, replayable=True)

    def loss(self, known: Batch, other: Batch | None = None) -> Terms:
        count = known.x.shape[1]
        x = torch.cat([known.x, other.x], 1) if other else known.x
        output = self.network(self._with_noise(x), self._dropout)
        labelled = output[:, :, :count] if other else output
        targets = self.targets.gather(1, known.index)
        terms = {"supervised": self.task.loss(labelled, targets, self.settings.label_smoothing)}
        if other:
            with torch.no_grad():
                clean = self.network(other.x.expand(len(self.members), -1, -1, -1))
            error = self.consistency(output[:, :, count:], clean)
            terms["consistency"] = self.settings.consistency * error
        return terms

    def _with_noise(self, x: Tensor) -> Tensor:
        noisy = []
        for spread, generator in zip(self.spreads, self.noise, strict=True):
            if spread is None:
                noisy.append(x)
            else:
                noise = torch.randn(x.shape[1:], generator=generator, device=x.device)
                noisy.append(x.addcmul(noise, spread))
        return torch.stack(noisy)

    def _dropout(self, code: Tensor) -> Tensor:
        masks = []
        for member, generator in zip(self.members, self.masks, strict=True):
            kept = 1 - member.dropout
            masks.append(chance(kept, code.shape[2:], code.device, generator).div_(kept))
        return code * torch.stack(masks)[:, None].to(code.dtype)

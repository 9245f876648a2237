"""What the loop is asked to train, and the callback that it reports to."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pretrain.config.stages import StageConfig
from pretrain.data.batches import batch_indices, steps_per_epoch
from pretrain.data.rows import Rows, chunk_values
from pretrain.families.base import Batch, Terms
from pretrain.seeding import Streams, stream
from pretrain.training.model import StageRecord
from pretrain.training.stage_id import StageId


class Callback:
    """Callback for training progress. The base class does nothing."""

    def begin(self, stage: StageId, steps: int) -> None:
        """Called before a stage of at most `steps` steps."""

    def record(self, stage: StageId, step: int, values: dict[str, float]) -> None:
        """Called at each check, with the mean of each loss term since the last one."""

    def replay(self, records: Iterable[StageRecord]) -> None:
        """Called with the finished stages that this run shares with an earlier one."""

    def recall(self, stage: StageId, curve: Sequence[dict[str, float]]) -> None:
        """Called with steps that were taken before an interruption, or by another run."""
        for step, values in checks(curve):
            self.record(stage, step, values)


def checks(curve: Sequence[dict[str, float]]) -> Iterator[tuple[int, dict[str, float]]]:
    """The step of each point of a curve, and its other values."""
    for point in curve:
        yield int(point["step"]), {name: value for name, value in point.items() if name != "step"}


@dataclass(frozen=True)
class Feed:
    """Shuffled batches of some rows. Feeds with one `order` draw the same positions."""

    rows: Rows
    batch_size: int
    order: str = "order"
    # What `Batch.views` draws from.
    augmented: Rows | None = None

    def chunks(
        self, seed: int, stage: StageId, done: int, period: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows and their positions for the steps after `done`, with a leading axis of steps.

        Reading and augmenting several steps' rows at once is faster. No chunk crosses the end of a
        `period`, so that a checkpoint there finds nothing drawn in advance.
        """
        generator = stream(seed, stage.section, stage.block, self.order)
        indices = batch_indices(len(self.rows), self.batch_size, generator, self.rows.device)
        indices = islice(indices, done, None)
        fitting = 2 * chunk_values(self.rows.device) // (self.batch_size * self.rows.size)
        together = max(n for n in range(1, period + 1) if period % n == 0 and n <= max(1, fitting))
        while True:
            positions = torch.stack(list(islice(indices, together)))
            yield self.rows[positions.flatten()].unflatten(0, positions.shape), positions

    def batches(
        self, seed: int, stage: StageId, done: int, period: int, steps: int
    ) -> Iterator[Batch]:
        """The batch of each step after `done`, in a stage of `steps` steps."""
        for rows, positions in self.chunks(seed, stage, done, period):
            for x, index in zip(rows, positions, strict=True):
                yield Batch(x, self.rows, index, (done + 0.5) / steps, self.augmented)
                done += 1


class Rate(NamedTuple):
    """A module that trains, with its peak learning rate."""

    module: nn.Module
    lr: float
    # In place of the stage's.
    weight_decay: float | None = None
    # Of stacked replicates, the position along each parameter's first axis that this is for.
    part: int | None = None


class Refresh(NamedTuple):
    """Something to do between steps, `times` in all, which divide the stage into equal parts."""

    times: int
    action: Callable[[], None]


@dataclass(frozen=True)
class Job:
    """One stage's training, as the loop takes it."""

    stage: StageId
    settings: StageConfig
    # How many rows an epoch has.
    rows: int
    # What trains. Everything else stays in evaluation mode.
    rates: Sequence[Rate]
    feeds: Sequence[Feed]
    # Takes a batch of each feed. A term is a scalar, or has one value for each of several
    # replicates that share no parameter.
    loss: Callable[..., Terms]
    # The generators that the feeds and the loss draw from, besides torch's own.
    streams: Streams
    # For early stopping: a loss on rows that training does not see.
    validate: Callable[[], float] = lambda: math.nan
    constrain: Callable[[], None] = lambda: None
    refreshes: Sequence[Refresh] = ()
    # Whether every step launches the same kernels, so that one can be recorded and replayed.
    replayable: bool = False


def count_steps(settings: StageConfig, rows: int) -> int:
    return math.ceil(float(settings.epochs) * steps_per_epoch(rows, settings.batch_size))

"""What the loop is asked to train, and who hears of it."""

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

    def begin(self, place: StageId, steps: int) -> None:
        pass

    def record(self, place: StageId, step: int, values: dict[str, float]) -> None:
        pass

    def replay(self, records: Iterable[StageRecord]) -> None:
        """Called with the finished stages that this run shares with an earlier one."""

    def recall(self, place: StageId, curve: Sequence[dict[str, float]]) -> None:
        """Hear of steps that were taken earlier, or by another run."""
        for step, values in checks(curve):
            self.record(place, step, values)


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

    def batches(
        self, seed: int, place: StageId, done: int, period: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The rows and their positions for each step after `done`, a multiple of `period`.

        Several steps' rows are read and hinted at once, but none across the end of a period, so
        that a checkpoint there finds nothing drawn in advance.
        """
        generator = stream(seed, place.section, place.block, self.order)
        indices = batch_indices(len(self.rows), self.batch_size, generator, self.rows.device)
        indices = islice(indices, done, None)
        fitting = 2 * chunk_values(self.rows.device) // (self.batch_size * self.rows.size)
        together = max(n for n in range(1, period + 1) if period % n == 0 and n <= max(1, fitting))
        while True:
            positions = list(islice(indices, together))
            yield from zip(self.rows[torch.cat(positions)].chunk(together), positions, strict=True)


class Refresh(NamedTuple):
    """Something to do between steps, `times` in all, which divide the stage into equal parts."""

    times: int
    action: Callable[[], None]


@dataclass(frozen=True)
class Job:
    place: StageId
    settings: StageConfig
    # What trains, each with its learning rate. Everything else stays in evaluation mode.
    rates: Sequence[tuple[nn.Module, float]]
    # An epoch is a pass over the first.
    feeds: Sequence[Feed]
    # From a batch of each feed.
    loss: Callable[[Sequence[Batch]], Terms]
    # For early stopping: a loss on rows that training does not see.
    validate: Callable[[], float]
    # The generators that the feeds and the loss draw from, besides torch's own.
    streams: Streams
    constrain: Callable[[], None] = lambda: None
    refreshes: Sequence[Refresh] = ()
    # Whether every step launches the same kernels, so that one can be recorded and replayed.
    replayable: bool = False


def count_steps(settings: StageConfig, rows: int) -> int:
    assert settings.epochs != "auto"
    return math.ceil(settings.epochs * steps_per_epoch(rows, settings.batch_size))

"""A run's scalars, as TensorBoard events."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from torch.utils.tensorboard import SummaryWriter

from pretrain.training.job import Callback, checks
from pretrain.training.model import StageRecord
from pretrain.training.stage_id import StageId


class TensorBoardLogger(Callback):
    """Writes what it hears, and passes it on to `display`."""

    def __init__(self, folder: Path, display: Callback) -> None:
        self.writer = SummaryWriter(str(folder), flush_secs=10)
        self.display = display

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.close()

    def begin(self, place: StageId, steps: int) -> None:
        self.display.begin(place, steps)

    def record(self, place: StageId, step: int, values: dict[str, float]) -> None:
        self.scores(place.key, values, step)
        self.display.record(place, step, values)

    def replay(self, records: Iterable[StageRecord]) -> None:
        """The curves of stages that this run shares with an earlier one."""
        for record in records:
            for step, values in checks(record.curve):
                self.scores(record.place.key, values, step)

    def scores(self, group: str, values: Mapping[str, float], step: int = 0) -> None:
        for name, value in values.items():
            self.writer.add_scalar(f"{group}/{name}", value, step)

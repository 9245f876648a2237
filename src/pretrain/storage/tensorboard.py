"""A run's scalars, as TensorBoard events."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from torch.utils.tensorboard import SummaryWriter

from pretrain.training.job import Callback, checks
from pretrain.training.model import StageRecord
from pretrain.training.stage_id import StageId


class TensorBoardLogger(Callback):
    """Writes each loss to `folder`, and passes it on to another callback."""

    def __init__(self, folder: Path, following: Callback) -> None:
        self.writer = SummaryWriter(str(folder), flush_secs=10)
        self.following = following

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.close()

    def begin(self, stage: StageId, steps: int) -> None:
        self.following.begin(stage, steps)

    def record(self, stage: StageId, step: int, values: dict[str, float]) -> None:
        self.scalars(stage.key, values, step)
        self.following.record(stage, step, values)

    def replay(self, records: Iterable[StageRecord]) -> None:
        for record in records:
            for step, values in checks(record.curve):
                self.scalars(record.stage_id.key, values, step)

    def scalars(self, group: str, values: Mapping[str, float], step: int = 0) -> None:
        for name, value in values.items():
            self.writer.add_scalar(f"{group}/{name}", value, step)

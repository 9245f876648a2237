"""One run in a folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.nets.stack import Stack
from pretrain.storage.cache import StageCache
from pretrain.storage.run_folder import RESUME, RunFolder, record_of
from pretrain.storage.tensorboard import TensorBoardLogger
from pretrain.training.fit import Run, fit
from pretrain.training.job import Callback
from pretrain.training.plan import resolve


@dataclass(frozen=True)
class Outcome:
    result: dict[str, Any]
    row_losses: np.ndarray | None = None


@dataclass
class Runner:
    data: Dataset
    callback: Callback = field(default_factory=Callback)
    initial: Stack | None = None

    def run(self, config: RunConfig, path: Path) -> Outcome:
        if finished := saved_outcome(path):
            return finished
        folder, plan = RunFolder(path), resolve(config, self.data)
        folder.begin(plan, config)
        with TensorBoardLogger(path, self.callback) as logger:
            [done] = fit(
                [Run(plan, self.data, logger, StageCache(plan, path / RESUME), self.initial)]
            )
            logger.scalars(plan.score_on, done.scores)
        rows = {}
        if done.task and done.outputs is not None and not done.error:
            answers = done.task.decode(done.outputs).numpy()
            rows["row_losses"] = done.task.row_losses(answers, self.data.scored.targets.numpy())
        record = folder.save(record_of(done), rows, done)
        if done.error:
            raise done.error
        return Outcome(record.as_json(), rows.get("row_losses"))


def saved_outcome(path: Path) -> Outcome | None:
    record = RunFolder(path).finished()
    return (
        Outcome(record.as_json(), RunFolder(path).row_arrays().get("row_losses"))
        if record
        else None
    )

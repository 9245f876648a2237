"""Progress bars with the time left; in a log file, a line for each finished piece instead."""

import math
import time
from datetime import timedelta
from typing import Self

from rich import progress as bars
from rich.console import Console

from pretrain.errors import printable, say
from pretrain.execution.work import Progress
from pretrain.training.job import Callback
from pretrain.training.stage_id import StageId

REFRESH_SECONDS = 0.2


class TerminalProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            console=self.console,
            transient=True,
            # A forked worker would inherit the locks that a refreshing thread holds.
            auto_refresh=False,
            disable=not self.console.is_terminal,
        )
        self.whole = self.bars.add_task("", total=None, detail="")
        self.done = 0.0
        self.began = self.shown = time.monotonic()

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self.bars.stop()

    def advance(self, partial: float) -> None:
        self.done = max(self.done, self.finished + partial)
        if time.monotonic() - self.shown > REFRESH_SECONDS:
            self.shown = time.monotonic()
            self.bars.update(
                self.whole, total=self.total, completed=self.done, detail=self._left(), refresh=True
            )

    def finish(self, work: float, text: str) -> None:
        self.bars.update(self.whole, description=printable(text)[-40:])
        super().finish(work, text)
        self._log(text)

    def tell(self, text: str) -> None:
        say(text)

    def _left(self) -> str:
        if not self.done:
            return "starting"
        share = max(0, self.total - self.done) / self.done
        return f"{timedelta(seconds=math.ceil((time.monotonic() - self.began) * share))} left"

    def _log(self, text: str) -> None:
        if not self.console.is_terminal:
            self.console.print(f"{printable(text)} ({self._left()})", soft_wrap=True)


class RunProgress(TerminalProgress, Callback):
    """Of one run's steps, with a second bar for the stage and its losses."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.expect(steps)
        self.stage_bar = self.bars.add_task("", detail="", visible=False)
        self.stage_step = self.stage_steps = 0

    def begin(self, stage: StageId, steps: int) -> None:
        # Early stopping may have left steps of the previous stage untaken.
        self.expect(self.stage_step - self.stage_steps)
        self.finished += self.stage_step
        self.stage_step, self.stage_steps = 0, steps
        self.bars.reset(
            self.stage_bar, total=steps, description=str(stage), visible=True, detail=""
        )

    def record(self, stage: StageId, step: int, values: dict[str, float]) -> None:
        self.stage_step = step
        detail = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
        self.bars.update(self.stage_bar, completed=step, detail=detail)
        self.advance(step)
        if step == self.stage_steps and detail:
            self._log(f"{stage}: {detail}")

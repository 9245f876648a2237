"""Progress bars with the time left; in a log file, a line for each finished piece instead."""

import math
import time
from datetime import timedelta
from typing import Self

from rich import progress as bars
from rich.console import Console

from pretrain.training.loop import Monitor, Place


class Progress(Monitor):
    def __init__(self, steps: int, runs: int = 1) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            disable=not self.console.is_terminal,
        )
        self.whole = self.bars.add_task("", total=steps, detail="")
        self.stage = self.bars.add_task("", detail="", visible=False)
        self.steps, self.runs = steps, runs
        self.steps_done = self.runs_done = self.stage_step = self.stage_steps = 0
        self.began = time.monotonic()
        self.description = ""

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self.bars.stop()

    def describe(self, run: str) -> None:
        self.description = f"[{self.runs_done + 1}/{self.runs}] {run}"
        self.bars.update(self.whole, description=self.description)

    def begin(self, place: Place, steps: int) -> None:
        # Early stopping may have left steps of the previous stage untaken.
        self.steps -= self.stage_steps - self.stage_step
        self.stage_step, self.stage_steps = 0, steps
        self.bars.reset(self.stage, total=steps, description=str(place), visible=True, detail="")

    def record(self, place: Place, step: int, values: dict[str, float]) -> None:
        self.steps_done += step - self.stage_step
        self.stage_step = step
        detail = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
        self.bars.update(self.stage, completed=step, detail=detail)
        self.bars.update(
            self.whole, total=self.steps, completed=self.steps_done, detail=self._left()
        )
        if step == self.stage_steps and self.runs == 1:
            self._log(f"{place}: {detail}")

    def finish_run(self, status: str) -> None:
        self.runs_done += 1
        self._log(f"{self.description}: {status}")

    def _left(self) -> str:
        share = max(0, self.steps - self.steps_done) / max(1, self.steps_done)
        return f"{timedelta(seconds=math.ceil((time.monotonic() - self.began) * share))} left"

    def _log(self, text: str) -> None:
        if not self.console.is_terminal:
            self.console.print(f"{text} ({self._left()})", soft_wrap=True)

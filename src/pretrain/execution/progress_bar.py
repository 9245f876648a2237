"""The progress bar of a call from Python, in a terminal or a notebook."""

import sys
from typing import Self

from tqdm import tqdm

from pretrain.execution.work import Progress

# A short call shows nothing.
DELAY_SECONDS = 5


class _Bar(tqdm):
    # A forked worker would inherit the locks that a monitoring thread holds.
    monitor_interval = 0


class DelayedBar(Progress):
    def __enter__(self) -> Self:
        layout = "{percentage:3.0f}% {bar} {remaining} left"
        # A log file should not fill with bars.
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.bar = _Bar(
            total=1,
            disable=not watched,
            delay=DELAY_SECONDS,
            mininterval=1,
            leave=False,
            bar_format=layout,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()

    def advance(self, partial: float) -> None:
        if self.bar.disable:
            return
        share = min(1, (self.finished + partial) / max(1, self.total))
        self.bar.update(max(0, share - self.bar.n))

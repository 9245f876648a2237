"""Handing work to this process, to others on this machine, or to Slurm."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from pretrain.execution.processes import Processes
from pretrain.execution.resources import Resources
from pretrain.execution.work import Progress, Result, StepCounter, WorkItem


class Workers:
    """Work goes on from its folder, so results do not depend on where or when it ran."""

    def __init__(
        self, resources: Resources, count: int, shared: Any, folder: Path, progress: Progress
    ) -> None:
        """Every item gets `shared`: a forked worker inherits it, and any other unpickles it."""
        self.resources, self.count, self.shared = resources, count, shared
        self.folder, self.progress = folder, progress
        self.processes: Processes | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.resources.remote:
                from pretrain.execution.slurm import Cluster, own_jobs

                name = stack.enter_context(own_jobs(self.folder, self.progress))
                self.cluster = Cluster(self.resources, self.folder, name, self.shared)
            stack.enter_context(self.progress)
            stack.callback(self._end_processes)
            self.exit_stack = stack.pop_all()
        return self

    def __exit__(self, *raised: Any) -> None:
        self.exit_stack.__exit__(*raised)

    def map(self, items: Sequence[WorkItem[Result]]) -> Iterator[tuple[WorkItem[Result], Result]]:
        """Each item with its result, in the order in which they finish."""
        # The longest first, so that no worker is left alone with a long one at the end.
        items = sorted(items, key=lambda item: -item.cost)
        count = min(self.count, len(items))
        if self.resources.remote:
            yield from self.cluster.map(items, self.progress)
        elif count > 1 or self.processes:
            if not self.processes or self.processes.count < count:
                self._end_processes()
                self.processes = Processes(count, self.shared, self.resources.gpus)
            yield from self.processes.map(items, self.progress)
        else:
            for item in items:
                counter = StepCounter(item.cost, partial(self._advance, item.cost))
                yield item, item.work(self.shared, counter)

    def _advance(self, cost: float, share: float) -> None:
        self.progress.advance(share * cost)

    def _end_processes(self) -> None:
        if self.processes:
            self.processes.close()

"""Handing a study's jobs to this process, to others on this machine, or to Slurm."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from pretrain.cli.progress import Progress
from pretrain.execution.processes import Processes
from pretrain.execution.resources import Resources
from pretrain.studies.bench import DataCache
from pretrain.studies.jobs import Job, Meter, Run, perform, recall
from pretrain.studies.run import Outcome


class Workers:
    """Jobs go on from their folders, so results do not depend on where or when they ran."""

    def __init__(self, resources: Resources, count: int, bench: DataCache, folder: Path) -> None:
        self.resources, self.count, self.bench, self.folder = resources, count, bench, folder
        self.progress = Progress()
        self.processes: Processes | None = None
        # Pretrained blocks, by whether they came from the cache.
        self.blocks: Counter[bool] = Counter()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.resources.remote:
                from pretrain.execution.slurm import Cluster, own_jobs

                name = stack.enter_context(own_jobs(self.folder))
                settings, threads = self.resources.settings, self.resources.threads
                self.cluster = Cluster(settings, threads, self.folder, name)
            stack.enter_context(self.progress)
            stack.callback(self._end_processes)
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *raised: object) -> None:
        self.stack.__exit__(*raised)  # type: ignore[arg-type]

    def run(self, runs: Sequence[Run]) -> Iterator[list[tuple[Run, Outcome]]]:
        """First the runs that had finished before, and then those of each job as it ends."""
        finished, groups = [], defaultdict(list)
        for run in runs:
            if outcome := recall(run.folder):
                finished.append((run, outcome))
                self.progress.total -= run.steps
            else:
                groups[run.label].append(run)
        yield finished
        jobs = [
            Job(label, sum(run.steps for run in group), partial(perform, group))
            for label, group in groups.items()
        ]
        for job, outcomes in self.map(jobs):
            yield list(zip(groups[job.label], outcomes, strict=True))

    def map(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Outcome]]]:
        # The longest first, so that no worker is left alone with a long one at the end.
        for job, outcomes in self._launch(sorted(jobs, key=lambda job: -job.cost)):
            hits = self.count_blocks(outcomes)
            statuses = [outcome.result["status"] for outcome in outcomes]
            status = next((status for status in statuses if status != "done"), "done")
            self.progress.finish(
                job.cost, f"{job.label}: {status}" + f", {hits} cached" * bool(hits)
            )
            yield job, outcomes

    def count_blocks(self, outcomes: Sequence[Outcome]) -> int:
        """Add the blocks of one job to the tally, and return how many came from the cache."""
        # Each of its runs lists the pretraining that they share.
        blocks = {
            (stage["stage"], stage["block"], stage["seconds"]): stage.get("cached", False)
            for outcome in reversed(outcomes)
            for stage in outcome.result.get("stages", [])
            if stage["stage"] in ("layerwise", "unrolled")
        }
        self.blocks.update(blocks.values())
        return sum(blocks.values())

    def _launch(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Outcome]]]:
        count = min(self.count, len(jobs))
        if self.resources.remote:
            return self.cluster.map(jobs, self.progress.advance)
        if count < 2 and not self.processes:
            return ((job, job.work(self.bench, self._meter(job))) for job in jobs)
        if not self.processes or self.processes.count < count:
            self._end_processes()
            self.processes = Processes(count, self.bench, self.resources.gpus)
        return self.processes.map(jobs, self.progress.advance)

    def _meter(self, job: Job) -> Meter:
        return Meter(lambda share: self.progress.advance(share * job.cost))

    def _end_processes(self) -> None:
        if self.processes:
            self.processes.close()

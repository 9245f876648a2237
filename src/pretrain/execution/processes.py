"""Worker processes on this machine, which end when the process that started them does."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from typing import Any

import psutil
import torch

from pretrain.errors import Unfinished
from pretrain.studies.bench import DataCache
from pretrain.studies.jobs import Job, Meter
from pretrain.studies.run import Outcome

POLL_SECONDS = 0.2
# In a worker: its bench, the work done by each worker on its present job, and its place there.
_worker: tuple[DataCache, Any, int]


class Processes:
    def __init__(self, count: int, bench: DataCache, gpus: Sequence[str]) -> None:
        # A fork inherits torch and the data at no cost, but cannot inherit a GPU.
        forks = sys.platform == "linux" and not torch.accelerator.is_available()
        context = multiprocessing.get_context("fork" if forks else "spawn")
        self.count = count
        self.others = set(multiprocessing.active_children())
        self.partial = context.RawArray("d", count)
        start = (
            os.getpid(),
            bench if forks else DataCache(),
            self.partial,
            context.Value("i"),
            gpus,
        )
        self.pool = ProcessPoolExecutor(count, context, _start, start)

    def map(
        self, jobs: Sequence[Job], advance: Callable[[float], None]
    ) -> Iterator[tuple[Job, list[Outcome]]]:
        try:
            waiting = {self.pool.submit(_work, job): job for job in jobs}
            while waiting:
                for future in wait(waiting, POLL_SECONDS, FIRST_COMPLETED).done:
                    yield waiting.pop(future), future.result()
                advance(sum(self.partial))
        except BrokenProcessPool as error:
            raise Unfinished("a worker died; if memory ran out, use fewer workers") from error

    def close(self) -> None:
        # Nothing is lost: a run's files are whole at every moment.
        for process in set(multiprocessing.active_children()) - self.others:
            process.kill()
        self.pool.shutdown(cancel_futures=True)


@cache
def end_with(owner: int) -> None:
    """Exit as soon as process `owner` has, even if it had no chance to say so."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(owner)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_SECONDS)
        os._exit(1)

    if owner != os.getpid():
        threading.Thread(target=watch, daemon=True).start()


def _end_openmp_threads() -> None:
    """After a fork, GNU OpenMP would wait for ever for the threads that the parent had."""
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(1)


if sys.platform == "linux":
    os.register_at_fork(before=_end_openmp_threads)


def _start(owner: int, bench: DataCache, partial: Any, started: Any, gpus: Sequence[str]) -> None:
    global _worker
    # Ctrl-C reaches every process in the terminal, and the owner answers it for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with(owner)
    with started.get_lock():
        place = started.value
        started.value += 1
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[place % len(gpus)]
    _worker = bench, partial, place


def _work(job: Job) -> list[Outcome]:
    bench, partial, place = _worker
    try:
        return job.work(bench, Meter(lambda share: partial.__setitem__(place, share * job.cost)))
    finally:
        partial[place] = 0

"""Worker processes on this machine, which end when the process that started them does."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import psutil
import torch
from joblib.externals import loky

from pretrain.errors import Unfinished
from pretrain.execution.work import Progress, Result, StepCounter, WorkItem

POLL_SECONDS = 0.2


class _Worker(NamedTuple):
    shared: Any
    # In shared memory: the work that each worker has done on its present item.
    partial: Any
    slot: int


_worker: _Worker


class Processes:
    def __init__(self, count: int, shared: Any, gpus: Sequence[str]) -> None:
        context: Any
        # A fork inherits torch and the data at no cost, but cannot inherit a GPU.
        if sys.platform == "linux" and not torch.accelerator.is_available():
            make_forking_safe()
            context, executor = multiprocessing.get_context("fork"), ProcessPoolExecutor
        else:
            # Unlike multiprocessing's spawn, loky does not run the user's script again, and can
            # send classes that were defined in a notebook.
            context, executor = loky.backend.get_context("loky"), loky.ProcessPoolExecutor
        self.count = count
        self.others = set(multiprocessing.active_children())
        self.partial = context.RawArray("d", count)
        slots = context.SimpleQueue()
        for slot in range(count):
            slots.put(slot)
        options = {"mp_context" if executor is ProcessPoolExecutor else "context": context}
        start = (os.getpid(), shared, self.partial, slots, gpus)
        self.pool = executor(count, initializer=_start, initargs=start, **options)

    def map(
        self, items: Sequence[WorkItem[Result]], progress: Progress
    ) -> Iterator[tuple[WorkItem[Result], Result]]:
        try:
            waiting = {self.pool.submit(_work, item): item for item in items}
            while waiting:
                for future in wait(waiting, POLL_SECONDS, FIRST_COMPLETED).done:
                    yield waiting.pop(future), future.result()
                progress.advance(sum(self.partial))
        except BrokenProcessPool as error:
            raise Unfinished("a worker died; if memory ran out, use fewer workers") from error

    def close(self) -> None:
        # Nothing is lost: a run's files are whole at every moment.
        if isinstance(self.pool, ProcessPoolExecutor):
            for process in set(multiprocessing.active_children()) - self.others:
                process.kill()
            self.pool.shutdown(cancel_futures=True)
        else:
            self.pool.shutdown(kill_workers=True)


@cache
def end_with(owner: int) -> None:
    """Exit as soon as process `owner` has, even if it was killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(owner)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_SECONDS)
        os._exit(1)

    if owner != os.getpid():
        threading.Thread(target=watch, daemon=True).start()


@cache
def make_forking_safe() -> None:
    """End OpenMP's threads before each fork, or the child would wait for them for ever."""

    def end_threads() -> None:
        pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
        if pause:
            pause(1)

    os.register_at_fork(before=end_threads)


def _start(owner: int, shared: Any, partial: Any, slots: Any, gpus: Sequence[str]) -> None:
    global _worker
    # Ctrl-C reaches every process in the terminal, and the owner answers it for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with(owner)
    _worker = _Worker(shared, partial, slots.get())
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[_worker.slot % len(gpus)]


def _work(item: WorkItem[Result]) -> Result:
    def report(share: float) -> None:
        _worker.partial[_worker.slot] = share * item.cost

    try:
        return item.work(_worker.shared, StepCounter(item.cost, report))
    finally:
        report(0)

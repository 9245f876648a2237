"""Worker processes on this machine, which end when the process that started them does."""

import ctypes
import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from joblib.externals import loky

from pretrain.errors import Unfinished
from pretrain.execution.work import Progress, Result, StepCounter, WorkItem

POLL_SECONDS = 0.2


class _Worker(NamedTuple):
    shared: Any
    # In a file that all workers map: the work that each has done on its present item.
    partial: np.ndarray
    slot: int


_worker: _Worker


class Processes:
    def __init__(self, count: int, shared: Any, gpus: Sequence[str]) -> None:
        context: Any
        # A fork inherits torch and the data at no cost, but cannot inherit a GPU.
        if sys.platform == "linux" and not torch.accelerator.is_available():
            make_forking_safe()
            context = multiprocessing.get_context("fork")
        else:
            # Unlike multiprocessing's spawn, this does not run the user's script again.
            context = loky.backend.get_context("loky")
        self.count = count
        self.scratch = TemporaryDirectory(prefix="pretrain-", ignore_cleanup_errors=True)
        path = Path(self.scratch.name, "progress")
        self.partial = np.memmap(path, float, "w+", shape=count)
        slots = context.SimpleQueue()
        for slot in range(count):
            slots.put(slot)
        start = (os.getpid(), shared, path, slots, gpus)
        self.pool = loky.ProcessPoolExecutor(
            count, context=context, initializer=_start, initargs=start
        )

    def map(
        self, items: Sequence[WorkItem[Result]], progress: Progress
    ) -> Iterator[tuple[WorkItem[Result], Result]]:
        try:
            waiting = {self.pool.submit(_work, item): item for item in items}
            while waiting:
                for future in wait(waiting, POLL_SECONDS, FIRST_COMPLETED).done:
                    yield waiting.pop(future), future.result()
                progress.advance(float(self.partial.sum()))
        except BrokenProcessPool as error:
            raise Unfinished("a worker died; if memory ran out, use fewer workers") from error

    def close(self) -> None:
        # Nothing is lost: a run's files are whole at every moment.
        self.pool.shutdown(kill_workers=True)
        self.scratch.cleanup()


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


def _start(owner: int, shared: Any, progress: Path, slots: Any, gpus: Sequence[str]) -> None:
    global _worker
    # Ctrl-C reaches every process in the terminal, and the owner answers it for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with(owner)
    # What the worker inherited or imported is never garbage, and searching it takes a while.
    gc.freeze()
    # loky would replace a worker whose memory grows by 300 MB, and the new one would wait for ever
    # for a free slot.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    _worker = _Worker(shared, np.memmap(progress, float, "r+"), slots.get())
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[_worker.slot % len(gpus)]


def _work(item: WorkItem[Result]) -> Result:
    def report(share: float) -> None:
        _worker.partial[_worker.slot] = share * item.cost

    try:
        return item.work(_worker.shared, StepCounter(item.cost, report))
    finally:
        report(0)

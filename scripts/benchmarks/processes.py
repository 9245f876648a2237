"""Fresh processes, and the memory that they take."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import psutil

SAMPLE_SECONDS = 0.1
# No peer spends time on a progress bar.
QUIET = {"TQDM_DISABLE": "1"}


def fresh_process() -> Executor:
    """It starts with its first task, and stays for later ones."""
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, _set_environment)


def time_python(arguments: Sequence[str]) -> float:
    """The wall time of a new interpreter, from its start to its exit."""
    scripts = str(Path(__file__).parents[1])
    search = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), scripts)))
    environment = os.environ | QUIET | {"PYTHONPATH": search}
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{done.stderr.decode(errors='replace')}")
    return time.perf_counter() - began


@contextmanager
def memory_samples() -> Iterator[list[float]]:
    """The resident gigabytes of the processes that start meanwhile, together."""
    own, samples, finished = psutil.Process(), [0.0], Event()
    earlier = set(own.children(recursive=True))

    def sample() -> None:
        while not finished.wait(SAMPLE_SECONDS):
            with suppress(psutil.NoSuchProcess):
                started = set(own.children(recursive=True)) - earlier
                sizes = [process.memory_info() for process in started]
                # They all map the same libraries, which take room once.
                mapped = [getattr(size, "shared", 0) for size in sizes]
                total = sum(size.rss for size in sizes) - sum(mapped) + max(mapped, default=0)
                samples.append(total / 1e9)

    sampler = Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        finished.set()
        sampler.join()


@contextmanager
def busy_process() -> Iterator[None]:
    """A process that takes all of one core meanwhile."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def _set_environment() -> None:
    os.environ.update(QUIET)

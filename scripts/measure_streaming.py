"""Time and memory of a run on .npy files of 100,000 to 1,000,000 rows (4 GB). Linux only.

Memory is what the process has allocated (RssAnon). Pages of the mapped file are not counted, since
the kernel drops them whenever it needs the room.
"""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

COLUMNS = 1000
BLOCK_ROWS = 10_000


def write_data(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(0, 0.1, (10, COLUMNS)), rng.integers(10, size=rows)
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (rows, COLUMNS))
    for start in range(0, rows, BLOCK_ROWS):
        part = slice(start, start + BLOCK_ROWS)
        x[part] = centres[labels[part]] + rng.standard_normal((BLOCK_ROWS, COLUMNS), np.float32)
    x.flush()
    np.save(folder / "y.npy", labels)


def measure(folder: Path) -> tuple[float, float]:
    """Seconds, and the most gigabytes allocated."""
    arguments = ["run", "data.path=x.npy", "data.target=y.npy", "labels=1000", "layerwise.epochs=1"]
    began, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "pretrain", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.02)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - began, peak * 1024 / 1e9


if __name__ == "__main__":
    for rows in (100_000, 300_000, 1_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            write_data(Path(scratch), rows)
            seconds, gigabytes = measure(Path(scratch))
        print(f"{rows:>9,} rows: {seconds:5.1f} s, {gigabytes:.2f} GB", flush=True)

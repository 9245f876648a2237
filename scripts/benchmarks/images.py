"""The images that all contenders read, and the error by which all are scored."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.work import PIXELS, SIDE

TEST_ROWS = 2000
SCORED_AT_ONCE = 250


def write_images(folder: Path, part: str, pixels: np.ndarray, labels: np.ndarray) -> None:
    """In the format of MNIST, where `part` is train or t10k."""
    folder.mkdir(exist_ok=True)
    files = {"images-idx3": pixels.reshape(-1, SIDE, SIDE), "labels-idx1": labels}
    for name, values in files.items():
        header = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes()
        (folder / f"{part}-{name}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())


def read_pixels(folder: Path, part: str = "train") -> np.ndarray:
    pixels = np.fromfile(folder / f"{part}-images-idx3-ubyte", np.uint8, offset=16)
    return pixels.reshape(-1, PIXELS) / np.float32(255)


def read_labels(folder: Path) -> np.ndarray:
    return np.fromfile(folder / "train-labels-idx1-ubyte", np.uint8, offset=8).astype(np.int64)


def reconstruction_error(reconstruct: Callable[[np.ndarray], np.ndarray], folder: Path) -> float:
    """The squared error of a test image, with pixels and their reconstructions in [0, 1]."""
    pixels = read_pixels(folder, "t10k")
    parts = np.split(pixels, range(SCORED_AT_ONCE, len(pixels), SCORED_AT_ONCE))
    return sum(float(np.square(reconstruct(x).clip(0, 1) - x).sum()) for x in parts) / len(pixels)

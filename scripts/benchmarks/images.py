"""The images that all contenders read, and the error by which all are scored."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.work import DAE_NOISE, PIXELS, Job

TEST_ROWS = 2000
SCORED_AT_ONCE = 250
FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte")


def copy_images(root: Path, folder: Path, limit: int) -> int:
    """Put up to `limit` training images, and the test images, in `folder`; return their number."""
    pixels, labels, test = _read_set(root)
    np.save(folder / "train.npy", pixels.reshape(-1, PIXELS)[:limit])
    np.save(folder / "labels.npy", labels[:limit].astype(np.int64))
    np.save(folder / "test.npy", test.reshape(-1, PIXELS)[:TEST_ROWS])
    return len(labels[:limit])


def _read_set(root: Path) -> list[np.ndarray]:
    """Any set whose files lie in `root` itself; or else Fashion-MNIST, which is downloaded."""
    from pretrain.data.readers.named import read_idx, read_named

    found = [next(root.glob(f"{name}*"), None) for name in FILES]
    if all(found):
        return [read_idx(path) for path in found if path]
    data = read_named("fashion_mnist", root)
    return [data.train.pixels, data.train.labels, data.test.pixels]


def training_bytes(job: Job) -> np.ndarray:
    return np.load(job.folder / "train.npy")[: job.images]


def training_pixels(job: Job) -> np.ndarray:
    """From 0 to 1, and only as many as pretrain fits."""
    return training_bytes(job)[: job.epoch_rows] / np.float32(255)


def training_labels(job: Job) -> np.ndarray:
    return np.load(job.folder / "labels.npy")[: job.images]


def reconstruction_error(reconstruct: Callable[[np.ndarray], np.ndarray], job: Job) -> float:
    """The squared error of a test image, with pixels and their reconstructions in [0, 1].

    A denoiser gets masked images, as in training. Clean ones are brighter than any that it has
    seen, and its error on them depends more on the seed than on how well it has learned.
    """
    clean = given = np.load(job.folder / "test.npy") / np.float32(255)
    if job.family == "dae":
        given = clean * (np.random.default_rng(0).random(clean.shape) >= DAE_NOISE)
    parts = np.split(given, range(SCORED_AT_ONCE, len(given), SCORED_AT_ONCE))
    rebuilt = np.concatenate([reconstruct(part) for part in parts])
    return float(np.square(rebuilt.clip(0, 1) - clean).sum(1).mean())

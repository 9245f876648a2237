"""The data sets known by name: the embedded digits, and those that torchvision downloads."""

import gzip
import socket
import zlib
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pretrain.data.readers import variations
from pretrain.data.splits import hold_out
from pretrain.errors import UserError, one_line
from pretrain.seeding import stream

DIGITS = list("0123456789")
GARMENTS = [
    "top",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]
IDX_FILES = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
]
# The labels with which each training set begins.
FIRST_LABELS = {
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5): "MNIST",
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9): "FashionMNIST",
}
DOWNLOAD_TIMEOUT_SECONDS = 30


class Images(NamedTuple):
    """Pixels as (rows, channels, height, width) bytes; a label of -1 means none."""

    pixels: np.ndarray
    labels: np.ndarray


class NamedSet(NamedTuple):
    train: Images
    test: Images
    classes: list[str]
    white: int = 255


def read_named(name: str, root: Path, download: bool = True) -> NamedSet:
    """Read the set from `root`. Without `download`, missing files are a `UserError`."""
    if name not in READERS:
        raise UserError(f"unknown data set {name}; choose from {', '.join(READERS)}")
    return READERS[name](root, download)


def _digits(root: Path, download: bool) -> NamedSet:
    rows = _digit_rows()
    parts = (rows[i.numpy()] for i in hold_out(len(rows), len(rows) // 3, stream(0, "test")))
    train, test = (Images(part[:, :-1].reshape(-1, 1, 8, 8), part[:, -1]) for part in parts)
    return NamedSet(train, test, DIGITS, white=16)


def _digit_rows() -> np.ndarray:
    """64 pixels and a label. Importing scikit-learn takes far longer than reading its file."""
    package = find_spec("sklearn")
    assert package and package.origin
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    if path.is_file():
        return np.loadtxt(path, delimiter=",")
    from sklearn.datasets import load_digits

    return np.column_stack(load_digits(return_X_y=True))


def _idx_set(name: str, classes: list[str], root: Path, download: bool) -> NamedSet:
    """Read the files ourselves: torchvision refuses valid ones that were compressed anew."""
    # Both sets use the same file names, so loose files in `root` may be those of the other.
    own = root / name / "raw"
    paths = _idx_files(own) or _idx_files(root / name) or _idx_files(root)
    if not paths:
        _torchvision(name, root, download, ", ".join(f"{stem}.gz" for stem in IDX_FILES))
        paths = _idx_files(own)
    arrays = list(map(read_idx, paths))
    for path, pixels, labels in zip(paths[::2], arrays[::2], arrays[1::2], strict=True):
        if pixels.ndim != 3 or labels.shape != pixels.shape[:1] or labels.max() >= len(classes):
            raise UserError(f"{path} and its labels file do not match; replace them")
    found = FIRST_LABELS.get(tuple(arrays[1][:12].tolist()), name)
    if found != name:
        raise UserError(
            f"{paths[0].parent} holds the files of {found}, not of {name}; "
            f"put those of {name} in {own}, or set another data.root"
        )
    return NamedSet(
        Images(arrays[0][:, None], arrays[1]), Images(arrays[2][:, None], arrays[3]), classes
    )


def _idx_files(folder: Path) -> list[Path]:
    """All four files, plain or compressed, or else none."""
    paths = [folder / stem for stem in IDX_FILES]
    paths = [path if path.is_file() else path.with_suffix(".gz") for path in paths]
    return paths if all(path.is_file() for path in paths) else []


def read_idx(path: Path) -> np.ndarray:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if len(raw) < 4 or raw[:3] != b"\0\0\x08":
            raise ValueError("no IDX header")
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"{path} is damaged ({one_line(error)}); replace or delete it") from error


def _varied_mnist(
    change: Callable[[np.ndarray, Any], np.ndarray], root: Path, download: bool
) -> NamedSet:
    train, test, classes, white = read_named("mnist", root, download)
    train = Images(change(train.pixels, "train"), train.labels)
    return NamedSet(train, Images(change(test.pixels, "test"), test.labels), classes, white)


def _cifar10(root: Path, download: bool) -> NamedSet:
    parts = [
        _torchvision("CIFAR10", root, download, "cifar-10-python.tar.gz", train=t)
        for t in (True, False)
    ]
    train, test = (Images(p.data.transpose(0, 3, 1, 2), np.array(p.targets)) for p in parts)
    return NamedSet(train, test, parts[0].classes)


def _svhn(root: Path, download: bool) -> NamedSet:
    files = "train_32x32.mat, test_32x32.mat"
    parts = [
        _torchvision("SVHN", root, download, files, split=split) for split in ("train", "test")
    ]
    return NamedSet(
        Images(parts[0].data, parts[0].labels), Images(parts[1].data, parts[1].labels), DIGITS
    )


def _stl10(root: Path, download: bool) -> NamedSet:
    splits = ("train+unlabeled", "test")
    parts = [
        _torchvision("STL10", root, download, "stl10_binary.tar.gz", split=split)
        for split in splits
    ]
    train, test = (Images(part.data, part.labels) for part in parts)
    return NamedSet(train, test, parts[0].classes)


def _torchvision(name: str, root: Path, download: bool, files: str, **options: Any) -> Any:
    import torchvision

    # torchvision sets no timeout, so a network that drops packets would hang it for good.
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_SECONDS)
    try:
        return getattr(torchvision.datasets, name)(root, download=download, **options)
    except (OSError, RuntimeError) as error:
        failed = "download" if download else "find"
        raise UserError(
            f"could not {failed} {name}; put {files} in {root}, "
            "or set data.root to the folder that holds them"
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)


READERS: dict[str, Callable[[Path, bool], NamedSet]] = {
    "digits": _digits,
    "mnist": partial(_idx_set, "MNIST", DIGITS),
    "mnist_noisy": partial(_varied_mnist, variations.noisy_background),
    "mnist_rotated": partial(_varied_mnist, variations.rotated),
    "fashion_mnist": partial(_idx_set, "FashionMNIST", GARMENTS),
    "cifar10": _cifar10,
    "svhn": _svhn,
    "stl10": _stl10,
}

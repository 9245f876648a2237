"""Arrays: reading their files, and settling what their axes mean."""

import math
import re
import sys
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pretrain.errors import UserError, one_line

SUFFIXES = (".npy", ".npz")
CHANNEL_COUNTS = (1, 3, 4)
MAX_PIXELS = 256 * 256
MIN_STEPS, MAX_STEPS = 4, 65_536
MAX_CHANNELS = 512
# A sparse matrix is made dense, which for this many values takes 2 GB.
MAX_SPARSE_VALUES = 2**29
# x_train, train_x, Xtest, val_labels and the like.
_PART_NAME = re.compile(r"[_ -]?(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?)[_ -]?")
_ROLES = {"x": "X", "images": "X", "data": "X", "y": "y", "labels": "y", "label": "y"}


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays by name. A .npy file is mapped rather than read, so it may exceed memory."""
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"X": content}
        with content:
            if {"format", "shape", "data"} <= set(content):
                from scipy.sparse import load_npz

                _check_sparse(content["shape"].tolist(), path.name)
                return {"X": as_array(load_npz(path), path.name)}
            return dict(content)
    except UserError:
        raise
    except MemoryError as error:
        raise UserError(
            f"{path} does not fit in memory; save X as a .npy file, which is read a batch at a time"
        ) from error
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} is damaged or holds Python objects ({one_line(error)[:80]}); "
            "save it again, with arrays of numbers or strings"
        ) from error


def as_array(data: Any, origin: str) -> np.ndarray:
    """From a tensor, a sparse matrix, or whatever NumPy can convert."""
    if isinstance(data, torch.Tensor):
        tensor = data.detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    # Whoever holds a sparse matrix has imported SciPy already.
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data):
        _check_sparse(data.shape, origin)
        return data.astype(np.float32).toarray()
    try:
        return np.asarray(data)
    except ValueError as error:
        raise UserError(f"the rows of {origin} differ in shape; bring them to one") from error


def _check_sparse(shape: Sequence[int], origin: str) -> None:
    if math.prod(shape) > MAX_SPARSE_VALUES:
        raise UserError(
            f"{origin} is a sparse matrix of {shape_text(shape)}, and at most "
            f"{MAX_SPARSE_VALUES:,} values are made dense; keep fewer columns"
        )


def join_parts(
    arrays: dict[str, np.ndarray], origin: str
) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray | None]:
    """The inputs, the other arrays, and which rows are test rows where the names tell."""
    parts: dict[str, dict[str, np.ndarray]] = {}
    for name, values in arrays.items():
        found = _PART_NAME.search(name.lower())
        role = _PART_NAME.sub("", name.lower())
        if found and role in _ROLES:
            parts.setdefault(found[1][:3], {})[_ROLES[role]] = values
    if "X" not in parts.get("tra", {}):
        names = [name for name in arrays if name.lower() == "x" or len(arrays) == 1]
        if len(names) != 1:
            raise UserError(
                f"{origin} must hold an array named X, or x_train and x_test; "
                f"it holds {', '.join(arrays)}"
            )
        return arrays[names[0]], {k: v for k, v in arrays.items() if k != names[0]}, None

    order = [name for name in ("tra", "val", "tes") if "X" in parts.get(name, {})]
    inputs = [parts[name]["X"] for name in order]
    labels = [
        parts[name].get("y", np.full(len(x), None)) for name, x in zip(order, inputs, strict=True)
    ]
    sizes = list(map(len, inputs))
    if len({x.shape[1:] for x in inputs}) > 1 or [y.size for y in labels] != sizes:
        raise UserError(f"the parts of {origin} need rows of one shape, and one label for each row")
    labelled = [name for name in order if "y" in parts[name]]
    others = {"y": np.concatenate([as_column(y) for y in labels])} if labelled else {}
    # The last part that can be scored holds the test rows: `test`, or failing that `val`.
    held = (labelled or order)[-1]
    in_test = None if held == "tra" else np.repeat([name == held for name in order], sizes)
    return np.concatenate(inputs), others, in_test


def as_column(values: np.ndarray) -> np.ndarray:
    values = values.ravel()
    if values.dtype.kind == "S":
        return np.char.decode(values, errors="replace")
    return values.astype(values.dtype.newbyteorder("="))


def guess_kind(shape: Sequence[int], origin: str) -> str:
    """What `data.kind=auto` means for an array."""
    if len(shape) == 3 and shape[1] != shape[2]:
        raise UserError(
            f"the rows of {origin}, {shape_text(shape[1:])}, could be images or signals; "
            "set data.kind=image, signal or table"
        )
    return "table" if len(shape) == 2 else "image"


def arrange(
    x: np.ndarray, kind: str, layout: str, wanted: Sequence[int] | None, origin: str
) -> tuple[np.ndarray, bool]:
    """A view of `x` with its channels on the second axis, and whether they came on the last."""
    if kind == "table":
        return x.reshape(len(x), -1), False
    with_channels = {"signal": 3, "image": 4}.get(kind)
    if with_channels is None or x.ndim not in (with_channels, with_channels - 1):
        raise UserError(f"{origin} holds rows of {shape_text(x.shape[1:])}, which are no {kind}s")
    if x.ndim < with_channels:
        return x[:, None], False
    moved = np.moveaxis(x, -1, 1)
    if layout != "auto":
        first, last = layout == "channels_first", layout == "channels_last"
    elif wanted and tuple(wanted) in (x.shape[1:], moved.shape[1:]):
        first, last = x.shape[1:] == tuple(wanted), moved.shape[1:] == tuple(wanted)
    elif kind == "signal":
        first, last = x.shape[1] < x.shape[2], x.shape[2] < x.shape[1]
    else:
        first, last = x.shape[1] in CHANNEL_COUNTS, x.shape[3] in CHANNEL_COUNTS
    if first == last:
        raise UserError(
            f"{origin}: the channels of {shape_text(x.shape)} could be first or last; "
            "set data.layout=channels_first or channels_last"
        )
    return (moved if last else x), last


def check_pixels(shape: Sequence[int], remedy: str) -> None:
    if shape[1] * shape[2] > MAX_PIXELS:
        raise UserError(f"images of {shape[1]}×{shape[2]} exceed {MAX_PIXELS:,} pixels; {remedy}")


def check_signals(shape: Sequence[int], origin: str) -> None:
    channels, steps = shape
    if channels > MAX_CHANNELS or not MIN_STEPS <= steps <= MAX_STEPS:
        raise UserError(
            f"the signals of {origin} are {shape_text(shape)} (channels×steps), and the limits are "
            f"{MAX_CHANNELS} channels and {MIN_STEPS} to {MAX_STEPS:,} steps; check data.layout, "
            "or cut them into windows"
        )

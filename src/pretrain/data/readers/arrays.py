"""An array as a source: what its axes mean, and the limits on their sizes."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from pretrain.config.data import Reading
from pretrain.data.readers import table_files
from pretrain.data.readers.base import BYTE_WHITE, Form, Source
from pretrain.data.readers.table import fold
from pretrain.errors import UserError

CHANNEL_COUNTS = (1, 3, 4)
MAX_PIXELS = 256 * 256
MIN_STEPS, MAX_STEPS = 4, 65_536
MAX_CHANNELS = 512
MAX_SIGNAL_VALUES = 2**20
# A sparse matrix is made dense, which for this many values takes 2 GB.
MAX_SPARSE_VALUES = 2**29


def array_source(
    x: np.ndarray, others: dict[str, np.ndarray], origin: str, reading: Reading, like: Form | None
) -> Source:
    if x.dtype.kind not in "biuf" or not 2 <= x.ndim <= 4 or not x.size:
        raise UserError(
            f"{origin} holds {x.dtype} of shape {x.shape}; it needs numbers as (rows, columns), "
            "or images or signals with or without an axis of channels"
        )
    if any(fold(name) == "y" and values.size != len(x) for name, values in others.items()):
        raise UserError(f"{origin}: y must have one value for each of the {len(x)} rows of X")
    columns = {name: as_column(v) for name, v in others.items() if v.size == len(x)}
    annotations = table_files.from_frame(pd.DataFrame(columns, index=range(len(x))), origin)
    target = "y" if annotations.has("y") else None

    kind, wanted = like[:2] if like else (reading.kind, None)
    kind = _guess_kind(x.shape, origin) if kind == "auto" else kind
    inputs, last = _arrange(x, kind, reading.layout, wanted, origin)
    if kind == "image":
        check_pixels(inputs.shape[1:], "resize the images")
    if kind == "signal":
        check_signals(inputs.shape[1:], origin)
    source = Source(
        origin, inputs, annotations, target, kind=kind, channels_last=last, own_shape=x.shape
    )
    source.white = BYTE_WHITE if x.dtype == np.uint8 else None
    if like:
        return source
    if unused := [name for name in others if name not in columns or not target]:
        source.notes.append(f"arrays other than X and y: {', '.join(unused)}")
    if kind != "table":
        order = f", channels {'last' if last else 'first'}" if inputs.ndim == x.ndim else ""
        found = f"{shape_text(x.shape)} {x.dtype}"
        source.notes.append(f"{origin}: {found} read as {kind}s{order}")
    return source


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def as_array(data: Any, origin: str) -> np.ndarray:
    """From a tensor, a sparse matrix, or whatever NumPy can convert."""
    if isinstance(data, torch.Tensor):
        tensor = data.detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    # Whoever holds a sparse matrix has imported SciPy already.
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data):
        check_sparse(data.shape, origin)
        return data.astype(np.float32).toarray()
    try:
        return np.asarray(data)
    except ValueError as error:
        raise UserError(f"the rows of {origin} differ in shape; bring them to one") from error


def check_sparse(shape: Sequence[int], origin: str) -> None:
    if math.prod(shape) > MAX_SPARSE_VALUES:
        raise UserError(
            f"{origin} is a sparse matrix of {shape_text(shape)}, and at most "
            f"{MAX_SPARSE_VALUES:,} values are made dense; keep fewer columns"
        )


def as_column(values: np.ndarray) -> np.ndarray:
    values = values.ravel()
    if values.dtype.kind == "S":
        return np.char.decode(values, errors="replace")
    return values.astype(values.dtype.newbyteorder("="))


def _guess_kind(shape: Sequence[int], origin: str) -> str:
    """What `data.kind=auto` means for an array."""
    if len(shape) == 3 and shape[1] != shape[2]:
        raise UserError(
            f"the rows of {origin}, {shape_text(shape[1:])}, could be images or signals; "
            "set data.kind=image, signal or table"
        )
    return "table" if len(shape) == 2 else "image"


def _arrange(
    x: np.ndarray, kind: str, layout: str, wanted: Sequence[int] | None, origin: str
) -> tuple[np.ndarray, bool]:
    """A view of `x` with its channels on the second axis, and whether they came on the last."""
    if kind == "table":
        return x.reshape(len(x), -1), False
    with_channels = {"signal": 3, "image": 4}.get(kind)
    if with_channels is None or x.ndim not in (with_channels, with_channels - 1):
        raise UserError(
            f"{origin} holds rows of {shape_text(x.shape[1:])} numbers, which cannot be {kind} data"
        )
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
    too_large = channels > MAX_CHANNELS or channels * steps > MAX_SIGNAL_VALUES
    if too_large or not MIN_STEPS <= steps <= MAX_STEPS:
        raise UserError(
            f"the signals of {origin} are {shape_text(shape)} (channels×steps), and the limits are "
            f"{MAX_CHANNELS} channels, {MIN_STEPS} to {MAX_STEPS:,} steps and "
            f"{MAX_SIGNAL_VALUES:,} values; check data.layout, or cut them into windows"
        )

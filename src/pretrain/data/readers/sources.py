"""What a user's file, folder or array holds, before anything is fitted to it."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from pretrain.config.data import Reading
from pretrain.data.readers import image_files, table_files
from pretrain.data.readers.table import Table, fold
from pretrain.errors import UserError, one_line

MAX_PIXELS = 256 * 256
CHANNEL_COUNTS = (1, 3, 4)
UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
VALIDATION_FOLDERS = ("val", "valid", "validation")


@dataclass
class Source:
    origin: str
    # A table, rows as (rows, columns), or images as (rows, channels, height, width).
    inputs: Table | np.ndarray
    # The columns that may serve as target, group or time; a table is its own.
    annotations: Table
    # The column that is the target unless the user names another.
    default_target: str | None = None
    in_test: np.ndarray | None = None
    channels_last: bool = False
    notes: list[str] = field(default_factory=list)
    # For a folder, each image's path within it.
    files: list[str] | None = None
    # For an array, the shape that it came in.
    own_shape: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def in_own_form(self, values: np.ndarray) -> np.ndarray:
        """New values for some of an array's rows, in the layout and type that it came in."""
        assert isinstance(self.inputs, np.ndarray)
        kind = self.inputs.dtype
        if kind.kind != "f":
            limits = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
            values = values.round().clip(*limits)
        values = np.moveaxis(values, 1, 3) if self.channels_last else values
        return values.reshape(-1, *(self.own_shape or values.shape)[1:]).astype(kind, copy=False)


def as_source(
    data: object, reading: Reading | None = None, shape: Sequence[int] | None = None
) -> Source:
    """From a path, a data frame or an array."""
    reading = reading or Reading()
    if isinstance(data, Source):
        return data
    if isinstance(data, str | PathLike):
        return read_source(Path(data), reading, shape)
    if isinstance(data, pd.DataFrame):
        table = table_files.from_frame(data, "the data frame", reading.decimal)
        return Source(table.origin, table, table)
    return from_arrays(np.asarray(data), {}, "the array", reading.layout, shape)


def read_source(path: Path, reading: Reading, shape: Sequence[int] | None = None) -> Source:
    """`shape` is that of a model's input, where the rows must fit one."""
    suffix = path.suffix.lower()
    try:
        if path.is_dir():
            return _read_folder(path, None, reading.image_size, shape)
        if suffix in image_files.SUFFIXES and path.is_file():
            return _read_folder(path.parent, [Path(path.name)], reading.image_size, shape)
        if suffix in table_files.SUFFIXES:
            table = table_files.read_table(path, reading.sheet, reading.decimal)
            return Source(path.name, table, table)
        if suffix in (".npy", ".npz"):
            arrays = read_arrays(path)
            return from_arrays(_take_inputs(arrays, path), arrays, path.name, reading.layout, shape)
        path.stat()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
    known = ", ".join((*table_files.SUFFIXES, ".npy", ".npz"))
    raise UserError(f"cannot read {path}; give a folder of images or a file ending in {known}")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """A .npy file is mapped rather than read, so it may be larger than memory."""
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"X": content}
        with content:
            return dict(content)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} is damaged or holds Python objects ({one_line(error)[:80]}); "
            "save it again, with arrays of numbers or strings"
        ) from error


def _take_inputs(arrays: dict[str, np.ndarray], path: Path) -> np.ndarray:
    names = [name for name in arrays if fold(name) == "x" or len(arrays) == 1]
    if len(names) != 1:
        raise UserError(f"{path.name} must hold one array named X; it holds {', '.join(arrays)}")
    return arrays.pop(names[0])


def from_arrays(
    x: np.ndarray,
    others: dict[str, np.ndarray],
    origin: str,
    layout: str = "auto",
    shape: Sequence[int] | None = None,
) -> Source:
    if x.dtype.kind not in "biuf" or not 2 <= x.ndim <= 4 or not x.size:
        raise UserError(
            f"{origin} holds {x.dtype} of shape {x.shape}; it needs numbers as (rows, columns), "
            "(rows, height, width) or images with channels"
        )
    if "y" in map(fold, others) and all(
        v.size != len(x) for k, v in others.items() if fold(k) == "y"
    ):
        raise UserError(f"{origin}: y must have one value for each of the {len(x)} rows of X")
    columns = {name: as_column(values) for name, values in others.items() if values.size == len(x)}
    annotations = table_files.from_frame(pd.DataFrame(columns, index=range(len(x))), origin)
    source = Source(
        origin, x, annotations, "y" if annotations.has("y") else None, own_shape=x.shape
    )
    if unused := [name for name in others if name not in columns or not source.default_target]:
        source.notes.append(f"arrays other than X and y: {', '.join(unused)}")
    if x.ndim > 2:
        source.channels_last = x.ndim == 4 and _channels_last(x.shape, layout, shape, origin)
        source.inputs = (
            x[:, None] if x.ndim == 3 else np.moveaxis(x, 3, 1) if source.channels_last else x
        )
        _check_pixels(source.inputs.shape[1:], "resize the images")
        order = "" if x.ndim == 3 else f", channels {'last' if source.channels_last else 'first'}"
        source.notes.append(
            f"{origin}: {'×'.join(map(str, x.shape))} {x.dtype} read as images{order}"
        )
    if shape:
        # A model has settled how the arrays are read, so there is nothing to check.
        source.notes.clear()
    return source


def as_column(values: np.ndarray) -> np.ndarray:
    values = values.ravel()
    if values.dtype.kind == "S":
        return np.char.decode(values, errors="replace")
    return values.astype(values.dtype.newbyteorder("="))


def _channels_last(
    found: Sequence[int], layout: str, shape: Sequence[int] | None, origin: str
) -> bool:
    if layout != "auto":
        return layout == "channels_last"
    first, last = found[1] in CHANNEL_COUNTS, found[3] in CHANNEL_COUNTS
    if shape and tuple(shape) in (fits := (tuple(found[1:]), (found[3], *found[1:3]))):
        first, last = (tuple(shape) == fit for fit in fits)
    if first == last:
        raise UserError(
            f"{origin}: the channels of {'×'.join(map(str, found))} could be first or last; "
            "set data.layout=channels_first or channels_last"
        )
    return last


def _check_pixels(shape: Sequence[int], remedy: str) -> None:
    if shape[1] * shape[2] > MAX_PIXELS:
        raise UserError(f"images of {shape[1]}×{shape[2]} exceed {MAX_PIXELS:,} pixels; {remedy}")


def _read_folder(
    folder: Path, files: list[Path] | None, side: int | None, shape: Sequence[int] | None
) -> Source:
    if shape and len(shape) != 3:
        raise UserError(f"{folder} holds images, and the model takes rows of a table")
    notes: list[str] = []
    files = files or image_files.list_images(folder, notes)
    tops = {fold(file.parts[0]) for file in files if len(file.parts) > 1}
    split = "train" in tops and tops <= {"train", "test", *VALIDATION_FOLDERS, *UNLABELLED_FOLDERS}
    held = () if not split else ("test",) if "test" in tops else VALIDATION_FOLDERS
    in_test = np.array([fold(file.parts[0]) in held for file in files])
    paths = [folder / file for file in files]
    shape = shape or image_files.usual_shape([paths[k] for k in np.flatnonzero(~in_test)], side)
    _check_pixels(shape, "set a smaller data.image_size")
    pixels, whole = image_files.read_images(paths, shape, notes)

    def label(file: Path) -> str:
        folders = file.parts[:-1]
        if any(fold(name) in UNLABELLED_FOLDERS for name in folders[:2]):
            return ""
        return next(iter(folders[split:]), "")

    frame = pd.DataFrame(
        [(files[k].as_posix(), label(files[k])) for k in whole], columns=["file", "class"]
    )
    target = "class" if len(set(frame["class"]) - {""}) > 1 else None
    annotations = table_files.from_frame(frame, folder.name)
    return Source(
        folder.name,
        pixels,
        annotations,
        target,
        in_test[whole] if in_test.any() else None,
        notes=notes,
        files=list(frame["file"]),
    )

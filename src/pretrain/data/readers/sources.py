"""What a user's file, folder or object holds, before anything is fitted to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pretrain.config.data import DataConfig, Reading
from pretrain.data.readers import arrays, image_files, in_memory, table_files
from pretrain.data.readers.arrays import read_arrays as read_arrays
from pretrain.data.readers.table import Table, fold
from pretrain.errors import UserError

UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
VALIDATION_FOLDERS = ("val", "valid", "validation")


class Form(NamedTuple):
    """How earlier rows were read, which settles how later ones are."""

    kind: str
    shape: tuple[int, ...] | None = None
    eight_bit: bool = False


@dataclass
class Source:
    origin: str
    # A table, or an array of rows: (columns,), (channels, steps) or (channels, height, width).
    inputs: Table | np.ndarray
    # The columns that may serve as target, group or time; a table is its own.
    annotations: Table
    # The column that is the target unless the user names another.
    default_target: str | None = None
    in_test: np.ndarray | None = None
    kind: str = "table"
    channels_last: bool = False
    notes: list[str] = field(default_factory=list)
    # What may be wrong and only the user can know.
    warnings: list[str] = field(default_factory=list)
    # For a folder, each image's path within it.
    files: list[str] | None = None
    # For an array, the shape that it came in.
    own_shape: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def form(self) -> Form:
        return Form(self.kind, None if isinstance(self.inputs, Table) else self.inputs.shape[1:])

    def in_own_form(self, values: np.ndarray) -> np.ndarray:
        """New values for some of an array's rows, in the layout and type that it came in."""
        assert isinstance(self.inputs, np.ndarray)
        dtype = self.inputs.dtype
        if dtype.kind != "f":
            limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            values = values.round().clip(*limits)
        values = np.moveaxis(values, 1, -1) if self.channels_last else values
        return values.reshape(-1, *(self.own_shape or values.shape)[1:]).astype(dtype, copy=False)


def read_sources(config: DataConfig, data: object = None, like: Form | None = None) -> list[Source]:
    """The rows of `data` or else of `data.path`, then those of `data.test_path` if it is set.

    Labels from a file of their own have become annotations.
    """
    sources = [as_source(config.path if data is None else data, config, like=like)]
    if config.test_path:
        sources.append(as_source(config.test_path, config, like=like or sources[0].form))
    if path := config.label_path:
        if len(sources) > 1 or isinstance(sources[0].inputs, Table) or not path.is_file():
            raise UserError(f"{path} must be a file of labels for one array")
        return [_with_labels(sources[0], next(iter(read_arrays(path).values())))]
    return sources


def as_source(
    data: Any,
    reading: Reading | None = None,
    shape: Sequence[int] | None = None,
    like: Form | None = None,
) -> Source:
    """Read any data that the package takes.

    That is a path, a data frame, an array, a tensor, a sparse matrix, a list of sentences or
    images, a torch `Dataset`, or a pair of any of these and its labels.
    """
    reading = reading or Reading()
    if shape:
        like = Form("image" if len(shape) == 3 else "table", tuple(shape))
    if isinstance(data, Source):
        return data
    if isinstance(data, torch.utils.data.Dataset):
        data = in_memory.read_dataset(data)
    if isinstance(data, tuple) and len(data) == 2:
        source = as_source(data[0], reading, like=like)
        return source if data[1] is None else _with_labels(source, data[1])
    if isinstance(data, str | PathLike):
        return _read_path(Path(data), reading, like)
    if isinstance(data, pd.DataFrame):
        table = table_files.from_frame(data, "the data frame", reading.decimal)
        return Source(table.origin, table, table)
    if in_memory.holds(data, str):
        table = table_files.from_frame(pd.DataFrame({"text": list(data)}), "the list of sentences")
        return Source(table.origin, table, table, kind="text")
    return _from_array(in_memory.stack_rows(data, "the array"), {}, "the array", reading, like)


def read_source(path: Path, reading: Reading, shape: Sequence[int] | None = None) -> Source:
    return as_source(path, reading, shape)


def from_arrays(x: np.ndarray, others: Any, origin: str, layout: Any = "auto") -> Source:
    return _from_array(x, others, origin, Reading(layout=layout), None)


def _read_path(path: Path, reading: Reading, like: Form | None) -> Source:
    suffix, shape = path.suffix.lower(), like.shape if like else None
    try:
        if path.is_dir():
            return _read_folder(path, None, reading.image_size, shape)
        if suffix in image_files.SUFFIXES and path.is_file():
            return _read_folder(path.parent, [Path(path.name)], reading.image_size, shape)
        if suffix in arrays.SUFFIXES:
            x, others, in_test = arrays.join_parts(arrays.read_arrays(path), path.name)
            return replace(_from_array(x, others, path.name, reading, like), in_test=in_test)
        if suffix in table_files.SUFFIXES:
            table = table_files.read_table(path, reading.sheet, reading.decimal)
            return Source(path.name, table, table)
        path.stat()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
    known = ", ".join((*table_files.SUFFIXES, *arrays.SUFFIXES))
    raise UserError(f"cannot read {path}; give a folder of images or a file ending in {known}")


def _from_array(
    x: np.ndarray, others: dict[str, np.ndarray], origin: str, reading: Reading, like: Form | None
) -> Source:
    if x.dtype.kind not in "biuf" or not 2 <= x.ndim <= 4 or not x.size:
        raise UserError(
            f"{origin} holds {x.dtype} of shape {x.shape}; it needs numbers as (rows, columns), "
            "or images or signals with or without an axis of channels"
        )
    if any(fold(name) == "y" and values.size != len(x) for name, values in others.items()):
        raise UserError(f"{origin}: y must have one value for each of the {len(x)} rows of X")
    columns = {name: arrays.as_column(v) for name, v in others.items() if v.size == len(x)}
    annotations = table_files.from_frame(pd.DataFrame(columns, index=range(len(x))), origin)
    target = "y" if annotations.has("y") else None

    kind, wanted = like[:2] if like else (reading.kind, None)
    kind = arrays.guess_kind(x.shape, origin) if kind == "auto" else kind
    inputs, last = arrays.arrange(x, kind, reading.layout, wanted, origin)
    if kind == "image":
        arrays.check_pixels(inputs.shape[1:], "resize the images")
    source = Source(
        origin, inputs, annotations, target, kind=kind, channels_last=last, own_shape=x.shape
    )
    if like:
        return source
    if unused := [name for name in others if name not in columns or not target]:
        source.notes.append(f"arrays other than X and y: {', '.join(unused)}")
    if kind != "table":
        order = f", channels {'last' if last else 'first'}" if inputs.ndim == x.ndim else ""
        found = f"{arrays.shape_text(x.shape)} {x.dtype}"
        source.notes.append(f"{origin}: {found} read as {kind}s{order}")
    return source


def _with_labels(source: Source, labels: Any) -> Source:
    """`source` with one more annotation, which is its target."""
    table = source.annotations
    name = labels.name if isinstance(getattr(labels, "name", None), str) else "y"
    if source.inputs is table and table.has(name):
        if name != "y" or getattr(labels, "name", None) == "y":
            raise UserError(f"the labels {name} are a column of the inputs too; drop it from X")
        name = "given labels"
    frame = table.frame.drop(columns=[table.find(name)] if table.has(name) else [])
    frame[name] = in_memory.label_column(labels, len(source))
    joined = table_files.from_frame(frame, table.origin, table.decimal)
    inputs = joined if source.inputs is table else source.inputs
    return replace(source, inputs=inputs, annotations=joined, default_target=name)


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
    arrays.check_pixels(shape, "set a smaller data.image_size")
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
        kind="image",
        notes=notes,
        files=list(frame["file"]),
    )

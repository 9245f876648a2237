"""From whatever the user gives as data to a `Source`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image

from pretrain.config.data import DataConfig, Reading
from pretrain.data.readers import array_files, image_files, in_memory, table_files
from pretrain.data.readers.arrays import array_source
from pretrain.data.readers.base import Form, Source, readable
from pretrain.data.readers.image_folders import folder_source, with_test_part
from pretrain.data.readers.image_sets import image_source
from pretrain.data.readers.label_files import with_label_table, with_labels
from pretrain.data.readers.table import Table
from pretrain.errors import UserError

__all__ = ["Form", "Source", "as_source", "read_sources"]


def read_sources(config: DataConfig, data: object = None, like: Form | None = None) -> list[Source]:
    """The rows of `data` or else of `data.path`, then those of `data.test_path` if it is set.

    Labels from a file of their own have become annotations.
    """
    sources = [as_source(config.path if data is None else data, config, like=like)]
    if config.test_path:
        sources.append(as_source(config.test_path, config, like=like or sources[0].form))
    if path := config.label_path:
        sources = _with_label_file(sources, path, config)
    first = sources[0]
    if isinstance(first.inputs, Table):
        return sources
    target = None if config.task == "none" else config.target_column or first.default_target
    if first.files and len(sources) == 1:
        first = with_test_part(first, target)
    if not target and config.task != "none":
        remedy = "a folder for each class, or " if first.files else ""
        warning = (
            f"{first.origin} has no labels, so nothing is scored; give {remedy}a file of them in "
            "data.target, or set data.task=none"
        )
        first = replace(first, warnings=[*first.warnings, warning])
    return [first, *sources[1:]]


def as_source(data: Any, reading: Reading | None = None, like: Form | None = None) -> Source:
    """Read any data that the package takes, in the form `like` if a model needs one.

    That is a path, a data frame, an array, a tensor, a sparse matrix, a list of sentences or
    images, a torch `Dataset`, or a pair of any of these and its labels.
    """
    reading = reading or Reading()
    if isinstance(data, Source):
        return data
    if isinstance(data, torch.utils.data.Dataset):
        data = in_memory.read_dataset(data)
    if isinstance(data, tuple) and len(data) == 2:
        source = as_source(data[0], reading, like=like)
        return source if data[1] is None else with_labels(source, data[1])
    if isinstance(data, str | PathLike):
        return _read_path(Path(data), reading, like)
    if isinstance(data, pd.DataFrame):
        table = table_files.from_frame(data, "the data frame", reading)
        return Source(table.origin, table, table)
    if in_memory.holds(data, str):
        table = table_files.from_frame(pd.DataFrame({"text": list(data)}), "the list of sentences")
        return Source(table.origin, table, table, kind="text")
    if in_memory.holds(data, Image.Image):
        return image_source(list(data), "the list of images", reading, like)
    return array_source(in_memory.stack_rows(data, "the array"), {}, "the array", reading, like)


def _read_path(path: Path, reading: Reading, like: Form | None) -> Source:
    suffix, origin = path.suffix.lower(), readable(path.name)
    try:
        if path.is_dir() or (suffix in image_files.SUFFIXES and path.is_file()):
            return folder_source(path, reading, like)
        if suffix in array_files.SUFFIXES:
            x, others, in_test = array_files.join_parts(array_files.read_arrays(path), origin)
            return replace(array_source(x, others, origin, reading, like), in_test=in_test)
        if table_files.is_table(path):
            table = table_files.read_table(path, reading)
            return Source(origin, table, table, warnings=table.warnings)
        path.stat()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
    known = ", ".join((*table_files.SUFFIXES, *array_files.SUFFIXES))
    raise UserError(f"cannot read {path}; give a folder of images or a file ending in {known}")


def _with_label_file(sources: list[Source], path: Path, config: DataConfig) -> list[Source]:
    first = sources[0]
    if isinstance(first.inputs, Table):
        raise UserError(f"{first.origin} is a table, so data.target must name one of its columns")
    if not path.is_file():
        raise UserError(f"there is no file of labels at {path}")
    is_array = path.suffix.lower() == ".npy"
    if len(sources) > 1 and (is_array or not all(source.files for source in sources)):
        raise UserError(
            f"{path.name} labels one array; put x_train, y_train, x_test and y_test in one .npz"
        )
    if is_array:
        return [with_labels(first, array_files.read_arrays(path)["X"])]
    return with_label_table(sources, _read_path(path, config, None).annotations, config)

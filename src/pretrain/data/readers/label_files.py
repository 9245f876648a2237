"""Labels that come apart from their rows: as an object, or as a table in a file of its own."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from pretrain.config.data import DataConfig
from pretrain.data.readers import in_memory, table_files
from pretrain.data.readers.base import Source
from pretrain.data.readers.image_folders import PART
from pretrain.data.readers.table import Table, fold
from pretrain.errors import UserError

TARGET_NAMES = ("label", "labels", "class", "target", "y", "category")
# The column of file names is found from about this many rows.
SURVEY = 200


def with_labels(source: Source, labels: Any) -> Source:
    """`source` with one more annotation, which is its target."""
    table = source.annotations
    name = labels.name if isinstance(getattr(labels, "name", None), str) else "y"
    if source.inputs is table and table.has(name):
        if name != "y" or getattr(labels, "name", None) == "y":
            raise UserError(f"the labels {name} are a column of the inputs too; drop it from X")
        name = "given labels"
    frame = table.frame.drop(columns=[table.find(name)] if table.has(name) else [])
    frame[name] = in_memory.label_column(labels, len(source))
    joined = table_files.from_frame(frame, table.origin, table.settled_reading)
    inputs = joined if source.inputs is table else source.inputs
    return replace(source, inputs=inputs, annotations=joined, default_target=name)


def with_label_table(sources: Sequence[Source], labels: Table, config: DataConfig) -> list[Source]:
    """Join `labels` to images by their file names, or to an array's rows by their order."""
    first = sources[0]
    if not first.files:
        if len(labels) != len(first):
            raise UserError(
                f"{labels.origin} has {len(labels):,} rows and {first.origin} has {len(first):,}; "
                "give one label for each row, under a header or with data.header=false"
            )
        return [replace(first, annotations=labels, default_target=_target(labels, config))]

    files = [f"{source.origin}/{file}" for source in sources for file in source.files or []]
    in_test = [*(first.annotations.text(PART) == "test"), *[True] * (len(files) - len(first))]
    rows, key, unmatched = _rows_for_files(labels, files, in_test)
    target, joined = _target(labels, config, key), []
    for source, own_rows in zip(sources, np.split(rows, [len(first)]), strict=False):
        frame = labels.frame.reset_index(drop=True).reindex(own_rows)
        frame[PART] = source.annotations.text(PART).to_numpy()
        annotations = table_files.from_frame(frame, labels.origin, labels.settled_reading)
        joined.append(replace(source, annotations=annotations, default_target=target))
    if unmatched:
        warning = f"{unmatched:,} rows of {labels.origin} name no image that could be read"
        joined[0].warnings = [*first.warnings, warning]
    return joined


def _rows_for_files(
    labels: Table, files: Sequence[str], in_test: Sequence[bool]
) -> tuple[np.ndarray, str, int]:
    """Each file's row in `labels` or -1, the column of names, and how many rows name no file.

    A row may give a name with or without its folders and its suffix. A name that a training and
    a test image share means the training image.
    """
    index: dict[str, list[int]] = defaultdict(list)
    for position, file in enumerate(files):
        for name in {*_endings(file), *_endings(str(PurePosixPath(file).with_suffix("")))}:
            index[name].append(position)

    def matches(name: str) -> list[int]:
        return next((index[ending] for ending in _endings(name) if ending in index), [])

    def files_named(column: str) -> int:
        names = labels.text(column).iloc[:: max(1, len(labels) // SURVEY)]
        return len({tuple(matches(name)) for name in names} - {()})

    key = max(labels.names, key=files_named)
    if not files_named(key):
        raise UserError(f"no column of {labels.origin} holds the images' names, such as {files[0]}")
    rows, unmatched = np.full(len(files), -1), 0
    for row, name in enumerate(labels.text(key)):
        found = matches(name)
        found = [position for position in found if not in_test[position]] or found
        if not found:
            unmatched += 1
        elif len(found) > 1:
            raise UserError(
                f"{name} in {labels.origin} could be {files[found[0]]} or {files[found[1]]}; "
                "give its folder too"
            )
        elif rows[found[0]] < 0:
            rows[found[0]] = row
        elif not labels.frame.iloc[row].equals(labels.frame.iloc[rows[found[0]]]):
            raise UserError(f"{labels.origin} has two different rows for {name}; keep one")
    return rows, key, unmatched


def _endings(name: str) -> list[str]:
    """a/b/c, b/c and c."""
    parts = fold(name).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _target(labels: Table, config: DataConfig, key: str | None = None) -> str:
    """The column that the user named, the only one left, or the one that is named like a label."""
    if config.target_column:
        return labels.find(config.target_column)
    taken = [key, *(labels.find(name) for name in (config.group, config.time) if name)]
    free = [name for name in labels.names if name not in taken]
    likely = free if len(free) == 1 else [name for name in free if fold(name) in TARGET_NAMES]
    if len(likely) != 1:
        raise UserError(
            f"which column of {labels.origin} holds the labels? "
            f"Set data.label_file={labels.origin} and data.target=COLUMN"
        )
    return likely[0]

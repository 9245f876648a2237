"""A data set from the user's own sources: choose columns, split, then fit on the training rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from pretrain.config.data import DataConfig
from pretrain.data.columns import Kind, choose_columns, some
from pretrain.data.dataset import Dataset, Split
from pretrain.data.fingerprints import fingerprint
from pretrain.data.holdout import Splitter, join_units
from pretrain.data.kinds import Preprocessing
from pretrain.data.kinds.image import ImageInputs, check_finite
from pretrain.data.kinds.table import TableInputs
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows
from pretrain.data.targets import read_targets
from pretrain.errors import UserError

MAX_STORED_BYTES = 2**28


@dataclass(frozen=True)
class Inherited:
    """What a run takes over from the one that it starts from."""

    preprocessing: Preprocessing
    # Of the rows that the stack has been trained on, which can never again be test rows.
    fingerprints: np.ndarray


def build_dataset(
    sources: Sequence[Source],
    config: DataConfig,
    tuning: bool = False,
    inherited: Inherited | None = None,
) -> Dataset:
    """From one source, or from a source of training rows and one of test rows."""
    first = sources[0]
    notes: list[str] = []
    target = config.target or first.default_target
    roles = [first.annotations.find(name) for name in (target, config.group, config.time) if name]
    columns = _input_columns(first, config, roles, inherited, notes)
    tables, total = [source.annotations for source in sources], sum(map(len, sources))

    targets, classes = np.full(total, np.nan), None
    if target and config.task != "none":
        if not tables[-1].has(target):
            raise UserError(f"{sources[-1].origin} has no {target} to score; label it with predict")
        parts, classes = read_targets(tables, target, config, arrays=not columns)
        targets = np.concatenate(parts)
        notes.append(_describe_target(roles[0], targets, classes))

    prints = np.concatenate([fingerprint(source, columns) for source in sources])
    # Each row's own fingerprint, then its group's; a row without a group is a group of its own.
    keys = np.stack([prints, *_groups(tables, config.group, prints)])
    units = join_units(np.arange(total) if config.split_identical else prints, *keys[1:])
    strata = (
        targets if classes else np.where(np.isnan(targets) & ~np.isnan(targets).all(), np.nan, 0)
    )
    known = inherited.fingerprints if inherited else np.empty(0, np.int64)
    seen = np.isin(keys, known).sum(0) > 0
    splitter = Splitter(config, first.annotations, units, strata, seen, notes)
    given = np.arange(total) >= len(first) if len(sources) > 1 else first.in_test
    train, test = splitter.split(np.arange(total), "test", given)
    if tuning:
        train, test = splitter.split(train, "validation")

    preprocessing = inherited.preprocessing if inherited else _fit(first, columns, train)
    values = [preprocessing.values(source) for source in sources]
    # Test rows that came in a source of their own are numbered from its start.
    origin = int(len(sources) > 1 and not tuning)
    return Dataset(
        Split(_rows(values[0], train, preprocessing), torch.from_numpy(targets[train])),
        Split(
            _rows(values[origin], test - origin * len(first), preprocessing),
            torch.from_numpy(targets[test]),
            units[test],
        ),
        preprocessing,
        classes,
        name=first.origin,
        notes=[*first.notes, *notes, *(note for source in sources[1:] for note in source.notes)],
        fingerprints=np.union1d(keys[:, train], known),
    )


def _input_columns(
    source: Source,
    config: DataConfig,
    roles: list[str],
    inherited: Inherited | None,
    notes: list[str],
) -> dict[str, Kind]:
    table = source.inputs
    if not isinstance(table, Table):
        return {}
    if inherited is None:
        return choose_columns(table, config, roles, notes)
    if not (isinstance(inherited.preprocessing, TableInputs) and inherited.preprocessing.columns):
        raise UserError(f"the init run takes an array, and {source.origin} is a table")
    columns = inherited.preprocessing.columns
    inherited.preprocessing.lend_habits(table)
    barred = {*roles[: bool(config.target)], *map(table.find, config.ignore)}
    if used := sorted(barred & set(map(table.find, columns))):
        raise UserError(f"{used[0]} is an input of the init run; pretrain with it in data.ignore")
    return columns


def _groups(tables: Sequence[Table], name: str | None, fallback: np.ndarray) -> list[np.ndarray]:
    if not name:
        return []
    groups = pd.concat([table.text(name) for table in tables])
    hashes = pd.util.hash_pandas_object(groups, index=False).to_numpy().view(np.int64)
    return [np.where(groups == "", fallback, hashes)]


def _fit(source: Source, columns: dict[str, Kind], train: np.ndarray) -> Preprocessing:
    if isinstance(source.inputs, Table) or source.inputs.ndim == 2:
        return TableInputs.fit(source, columns, train)
    check_finite(source.inputs, source.origin)
    return ImageInputs.fit(Rows(source.inputs).select(torch.from_numpy(train)))


def _rows(values: np.ndarray, index: np.ndarray, preprocessing: Preprocessing) -> Rows:
    """Prepared once if they are few; otherwise read and prepared a batch at a time."""
    rows = Rows(values).select(torch.from_numpy(index)).map(preprocessing)
    return (
        rows.stored()
        if 4 * len(index) * math.prod(preprocessing.shape) <= MAX_STORED_BYTES
        else rows
    )


def _describe_target(name: str, targets: np.ndarray, classes: list[str] | None) -> str:
    missing = int(np.isnan(targets).sum())
    task = f"classification into {some(classes)}" if classes else "regression (see data.task)"
    return f"target {name}: {task}" + (f"; {missing:,} rows have no label" if missing else "")

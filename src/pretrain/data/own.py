"""A data set from the user's own sources: choose columns, split, then fit on the training rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from pretrain.config import DataConfig
from pretrain.data import splits
from pretrain.data.columns import Kind, choose_columns, holds_numbers, some
from pretrain.data.dataset import Dataset, Split
from pretrain.data.fingerprints import fingerprint
from pretrain.data.preprocessing import ImageInputs, Preprocessing, TableInputs, check_finite
from pretrain.data.rows import Rows
from pretrain.data.sources import Source
from pretrain.data.table import Table
from pretrain.data.targets import read_targets
from pretrain.errors import UserError
from pretrain.seeding import derive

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
    target = config.target or first.usual_target
    roles = [first.annotations.find(name) for name in (target, config.group, config.time) if name]
    columns = _input_columns(first, config, roles, inherited, notes)
    tables, total = [source.annotations for source in sources], sum(map(len, sources))

    targets, classes = np.full(total, np.nan), None
    if target and config.task != "none":
        parts, classes = read_targets(tables, target, config)
        targets = np.concatenate(parts)
        notes.append(_describe_target(roles[0], targets, classes))

    prints = np.concatenate([fingerprint(source, columns) for source in sources])
    units = splits.join_units(
        np.arange(total) if config.split_identical else prints, *_groups(tables, config)
    )
    strata = (
        targets if classes else np.where(np.isnan(targets) & ~np.isnan(targets).all(), np.nan, 0)
    )
    seen = np.isin(prints, inherited.fingerprints if inherited else [])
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
        fingerprints=np.union1d(prints[train], inherited.fingerprints)
        if inherited
        else prints[train],
    )


@dataclass(frozen=True)
class Splitter:
    config: DataConfig
    table: Table
    units: np.ndarray
    strata: np.ndarray
    seen: np.ndarray
    notes: list[str]

    def split(
        self, rows: np.ndarray, purpose: str, given: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The training rows and the held-out ones among `rows`; no unit has rows in both."""
        share = self.config.test_share
        if given is None and not share:
            return rows, rows[:0]
        if given is not None:
            held = given
        elif self.config.time:
            held = splits.latest(self._times(self.config.time)[rows], share)
        else:
            parts = self.units[rows], self.strata[rows], self.seen[rows]
            held = splits.choose_test(*parts, share, derive(0, purpose))
        test = rows[held & ~self.seen[rows]]
        train = rows[~held & ~np.isin(self.units[rows], self.units[test])]
        if left_out := int((held & self.seen[rows]).sum()):
            self.notes.append(f"left out: {left_out:,} {purpose} rows that the init run trained on")
        if left_out := int((~held).sum()) - len(train):
            self.notes.append(
                f"left out: {left_out:,} training rows that repeat a {purpose} row or its group"
            )
        if len(train) < 2 or not len(test):
            raise UserError(
                f"no {purpose} rows can be kept apart from training: {self._obstacle(rows)}"
            )
        return train, test

    def _obstacle(self, rows: np.ndarray) -> str:
        if self.seen[rows].any():
            return "the init run trained on them; give new ones in data.test_path"
        count = len(np.unique(self.units[rows]))
        return (
            f"there are {count:,} distinct rows or groups; add more, check data.target, data.group "
            "and data.time, or set data.split_identical=true"
        )

    def _times(self, name: str) -> np.ndarray:
        table = self.table
        times = table.numbers(name) if holds_numbers(table, name) else table.days(name)
        if np.isnan(times).any():
            table.refuse(
                name, np.isnan(times), "is no time; a split by time needs one in every row"
            )
        return times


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
    columns = getattr(inherited.preprocessing, "columns", {})
    if config.target and roles[0] in map(table.find, columns):
        raise UserError(f"{roles[0]} is an input of the init run; pretrain with it in data.ignore")
    return columns


def _groups(tables: Sequence[Table], config: DataConfig) -> list[np.ndarray]:
    if not config.group:
        return []
    names = pd.concat([table.text(config.group) for table in tables])
    # A row without a group is a group of its own.
    return [np.where(names == "", -1 - np.arange(len(names)), names.factorize()[0])]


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
    task = f"classification into {some(classes)}" if classes else "regression"
    return f"target {name}: {task}" + (f"; {missing:,} rows have no label" if missing else "")

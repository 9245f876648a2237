"""All the rows of a data set, and the ways to split them into training and test rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from pretrain.config.data import DataConfig
from pretrain.data.columns import Columns
from pretrain.data.dataset import Dataset, SharedPool, Split
from pretrain.data.holdout import Splitter
from pretrain.data.kinds import Inputs, fit_inputs
from pretrain.data.kinds.base import sample_for_fitting
from pretrain.data.kinds.table import TableInputs
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows
from pretrain.data.split_checks import check_shared_ids, check_test_classes
from pretrain.digests import digest_of
from pretrain.errors import UserError

# Rows that take more than this once prepared are read and prepared a batch at a time.
MAX_STORED_BYTES = 2**28
# Folds pretrain on the unlabelled rows alone if there are this many, and this many for each label.
MIN_POOL_ROWS = 200
MIN_POOL_ROWS_PER_LABEL = 2
# Preprocessing fitted on those rows may fail to represent at most this share of the labelled ones.
MAX_MISSED_SHARE = 0.05


@dataclass(frozen=True)
class Inherited:
    """What a run takes over from the one that it starts from."""

    preprocessing: Inputs
    # Of the rows that the stack has been trained on, which can never again be test rows.
    fingerprints: np.ndarray


class Encoded(NamedTuple):
    """A fitted preprocessing, with the values that it takes from each source."""

    preprocessing: Inputs
    values: list[np.ndarray]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Corpus:
    """Rows that have been read but not split. They are numbered from 0 through all `sources`."""

    config: DataConfig
    # The user's rows, and then the test rows if those came apart.
    sources: Sequence[Source]
    # Empty unless the data is a table.
    columns: Columns
    # Class numbers or values, and NaN for a row without a label.
    targets: np.ndarray
    # None for regression.
    classes: list[str] | None
    # (keys, rows): each row's own fingerprint, then that of its group if there are groups.
    keys: np.ndarray
    # Rows with the same number never fall on both sides of a split.
    units: np.ndarray
    inherited: Inherited | None = None
    # How the files were understood, for the user to check.
    notes: list[str] = field(default_factory=list)
    # What may be wrong with the data, where only the user can tell.
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def name(self) -> str:
        return self.sources[0].origin

    @property
    def label_count(self) -> int:
        """How many rows have a label, test rows included."""
        return int((~np.isnan(self.targets)).sum())

    @property
    def fixed_test(self) -> bool:
        """Whether the test rows are given, or chosen by time. There are no folds then."""
        return self._given_test is not None or bool(self.config.time)

    @cached_property
    def row_numbers(self) -> np.ndarray:
        """As a spreadsheet numbers a file's rows, header included; other rows count from 1."""
        numbers = [
            each.inputs.rows if isinstance(each.inputs, Table) else np.arange(len(each)) + 1
            for each in self.sources
        ]
        return np.concatenate(numbers)

    @cached_property
    def digest(self) -> str:
        """A hash of all rows and labels, and of the groups and test rows that came with them."""
        arrays = [self.keys[0], self.units, self.targets, self._seen, self._given_test]
        hashes = [Rows(torch.tensor(a)).digest() for a in arrays if a is not None]
        return digest_of(*hashes, self.columns.inputs, self.classes)

    def holdout(self, tuning: bool = False) -> Dataset:
        """One split, the same for every seed.

        With `tuning`, the test rows are left out and some training rows stand in for them.
        """
        splitter = self._splitter()
        train, test = splitter.split(np.arange(len(self)), "test", self._given_test)
        warnings = self.warnings + self._check_split(train, test)
        if tuning:
            train, test = self._splitter(tuning, splitter.notes).split(train, "validation")
        data = self._dataset(train, test, self._encode(train), splitter.notes)
        return replace(data, warnings=warnings)

    def folds(self, count: int, seed: int, tuning: bool = False) -> list[Dataset]:
        """`count` splits that together score each labelled row once; fewer if groups are fewer.

        Rows that an `init` run trained on are scored only for `tuning`.
        """
        if self.fixed_test:
            raise UserError(f"{self.name} has its own test rows, so it has no folds; set folds=0")
        splitter = self._splitter(tuning)
        return [self._fold(*rows, splitter.notes) for rows in splitter.folds(count, seed)]

    def whole(self) -> Dataset:
        """Every label, for training a final model. Fixed test rows stay out; nothing is scored."""
        rows = np.arange(len(self))
        if not self.fixed_test:
            return self._fold(rows, rows[:0], [])
        data = self.holdout()
        return replace(data, test=data.test.select(torch.arange(0)))

    @cached_property
    def _given_test(self) -> np.ndarray | None:
        first = self.sources[0]
        return np.arange(len(self)) >= len(first) if len(self.sources) > 1 else first.in_test

    @property
    def _earlier_keys(self) -> np.ndarray:
        return self.inherited.fingerprints if self.inherited else np.empty(0, np.int64)

    @cached_property
    def _seen(self) -> np.ndarray:
        """Whether the `init` run trained on each row, or on its group."""
        return np.asarray(np.isin(self.keys, self._earlier_keys).any(0))

    def _splitter(self, tuning: bool = False, notes: list[str] | None = None) -> Splitter:
        # Validation rows only rank settings, so the `init` run may have trained on them.
        seen = np.zeros(len(self), bool) if tuning else self._seen
        return Splitter(
            self.config,
            self.sources[0].annotations,
            self.units,
            self.targets,
            self.classes is not None,
            seen,
            [] if notes is None else notes,
        )

    def _check_split(self, train: np.ndarray, test: np.ndarray) -> list[str]:
        warnings = []
        if self.fixed_test:
            tables = [source.annotations for source in self.sources]
            warnings += check_shared_ids(tables, self.columns.codes, train, test)
        if self.classes:
            warnings += check_test_classes(self.classes, self.targets[train], self.targets[test])
        return warnings

    def _fold(self, train: np.ndarray, test: np.ndarray, notes: list[str]) -> Dataset:
        if self._shared is None:
            return self._dataset(train, test, self._encode(train), notes)
        encoded, pool = self._shared
        return self._dataset(train[~np.isnan(self.targets[train])], test, encoded, notes, pool)

    @cached_property
    def _shared(self) -> tuple[Encoded, SharedPool] | None:
        """The unlabelled rows that no fold scores, if they can stand for all the rows."""
        labelled = np.flatnonzero(~np.isnan(self.targets))
        ids = np.flatnonzero(~np.isin(self.units, self.units[labelled]))
        enough = max(MIN_POOL_ROWS, MIN_POOL_ROWS_PER_LABEL * self.label_count)
        if not self.label_count or len(ids) < enough:
            return None
        encoded = self._encode(ids)
        if not self.inherited and self._missed(encoded, ids, labelled) > MAX_MISSED_SHARE:
            return None
        return encoded, SharedPool(self._split(ids, encoded).rows, ids)

    def _missed(self, encoded: Encoded, pool: np.ndarray, others: np.ndarray) -> float:
        """The share of the rows `others` that preprocessing fitted on `pool` cannot represent."""
        inputs, values = encoded.preprocessing, Rows(encoded.values[0])
        samples = [sample_for_fitting(values.select(torch.from_numpy(k))) for k in (pool, others)]
        unseen = [rows[others].mean() for rows in inputs.unfamiliar(self.sources[0]).values()]
        return max([inputs.misses(*samples), *unseen])

    def _encode(self, pool: np.ndarray) -> Encoded:
        preprocessing = self.inherited.preprocessing if self.inherited else self._fit(pool)
        # Taking values may add notes, which belong to this split alone.
        sources = [replace(source, notes=[], warnings=[]) for source in self.sources]
        values = [preprocessing.values(source) for source in sources]
        notes = [note for source in sources for note in (*source.notes, *source.warnings)]
        return Encoded(preprocessing, values, notes)

    def _fit(self, pool: np.ndarray) -> Inputs:
        inputs = fit_inputs(self.sources[0], self.config, self.columns.inputs, pool)
        if isinstance(inputs, TableInputs) and inputs.columns:
            inputs = inputs.but(constants=self.columns.constants)
        return inputs.but(identifiers=self.columns.identifiers)

    def _dataset(
        self,
        train: np.ndarray,
        test: np.ndarray,
        encoded: Encoded,
        notes: list[str],
        pool: SharedPool | None = None,
    ) -> Dataset:
        trained_on = np.concatenate([train, pool.ids]) if pool else train
        return Dataset(
            self._split(train, encoded),
            self._split(test, encoded),
            encoded.preprocessing,
            self.classes,
            name=self.name,
            notes=[*self.notes, *notes, *encoded.notes],
            fingerprints=np.union1d(self.keys[:, trained_on], self._earlier_keys),
            warnings=self.warnings,
            shared_pool=pool,
            row_numbers=self.row_numbers,
        )

    def _split(self, ids: np.ndarray, encoded: Encoded) -> Split:
        # The rows of one split all come from the same source.
        offset = len(self.sources[0])
        if len(ids) and ids[0] >= offset:
            rows = self._rows(encoded.values[1], ids - offset, encoded.preprocessing)
        else:
            rows = self._rows(encoded.values[0], ids, encoded.preprocessing)
        return Split(rows, torch.from_numpy(self.targets[ids]), self.units[ids], ids)

    def _rows(self, values: np.ndarray, index: np.ndarray, preprocessing: Inputs) -> Rows:
        rows = Rows(values).select(torch.from_numpy(index)).map(preprocessing)
        small = 4 * len(index) * math.prod(preprocessing.shape) <= MAX_STORED_BYTES
        return rows.stored() if small else rows

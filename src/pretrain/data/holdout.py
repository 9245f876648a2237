"""Choosing test rows from the user's data, so that nothing known of them stays in training."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pretrain.config.data import DataConfig
from pretrain.data.columns import holds_numbers
from pretrain.data.readers.table import Table
from pretrain.errors import UserError
from pretrain.seeding import derive

# Folds of a regression hold equal shares of this many quantile bands of the target.
TARGET_BANDS = 5


@dataclass(frozen=True)
class Splitter:
    """Splits row numbers. It says in `notes` which rows it had to leave out."""

    config: DataConfig
    table: Table
    units: np.ndarray
    targets: np.ndarray
    classify: bool
    # Whether an `init` run has trained on the row or its group.
    seen: np.ndarray
    notes: list[str]

    @property
    def strata(self) -> np.ndarray:
        """A row's class, or 0; NaN for a row that cannot be scored."""
        unlabelled = np.isnan(self.targets)
        if unlabelled.all():
            return np.zeros(len(self.targets))
        return self.targets if self.classify else np.where(unlabelled, np.nan, 0)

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
            times = self._times(self.config.time)[rows]
            held = times >= start_of_latest(times[~np.isnan(self.strata[rows])], share)
        else:
            parts = self.units[rows], self.strata[rows], self.seen[rows]
            held = choose_test(*parts, share, derive(0, purpose))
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

    def folds(self, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """The training rows and the scored rows of each fold; no unit has rows in both."""
        rows = np.arange(len(self.units))
        labelled = ~np.isnan(self.targets)
        if not labelled.any():
            raise UserError("folds need labels; set data.target, or folds=0")
        seen = np.isin(self.units, self.units[self.seen])
        if left_out := int((labelled & seen).sum()):
            self.notes.append(f"not scored: {left_out:,} rows that the init run trained on")
        scored = rows[labelled & ~seen]
        units, strata = self.units[scored], self.targets[scored]
        count = min(count, len(np.unique(units)))
        if count < 2:
            raise UserError(f"no test rows can be kept apart from training: {self._obstacle(rows)}")
        if not self.classify:
            strata = strata.argsort().argsort() * TARGET_BANDS // len(strata)
        fold_of = assign_folds(units, strata, count, derive(seed, "folds"))
        tests = [scored[fold_of == fold] for fold in range(count)]
        return [(rows[~np.isin(self.units, self.units[test])], test) for test in tests]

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


def choose_test(
    units: np.ndarray, strata: np.ndarray, barred: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """Whether each row is a test row: whole units, holding about `share` of each stratum.

    Rows of stratum NaN count for nothing. A unit with a `barred` row stays in training, and so
    does one unit of every stratum.
    """
    rank = np.random.default_rng(seed).permutation(units.max() + 1)[units]
    rows = pd.DataFrame({"rank": rank, "stratum": strata}).dropna()
    staying = np.union1d(rows.groupby("stratum")["rank"].max(), rank[barred])
    found = rows.groupby("rank")["stratum"].agg(["first", "size"])
    totals = found.groupby("first")["size"].transform("sum")
    free = found[~found.index.isin(staying)]
    due = (free.groupby("first")["size"].cumsum() - free["size"] / 2) / totals[free.index]
    sizes = free["size"][due.sort_values(kind="stable").index]
    count = max(1, int((sizes.cumsum() - sizes / 2 <= share * len(rows)).sum()))
    return np.isin(rank, sizes.index[:count])


def assign_folds(units: np.ndarray, strata: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's fold. In random order, a unit joins the fold with the least of its stratum."""
    _, first, unit_of, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    order = np.random.default_rng(seed).permutation(len(sizes))
    # One stratum at a time, so that what is left over from each evens out the folds' sizes.
    order = order[strata[first][order].argsort(kind="stable")]
    totals = np.zeros(count, int)
    by_stratum: dict[float, np.ndarray] = defaultdict(lambda: np.zeros(count, int))
    folds = np.empty(len(sizes), int)
    for unit in order:
        held = by_stratum[strata[first[unit]]]
        fold = folds[unit] = np.lexsort((totals, held))[0]
        held[fold] += sizes[unit]
        totals[fold] += sizes[unit]
    return folds[unit_of]


def start_of_latest(times: np.ndarray, share: float) -> float:
    """The time from which about `share` of the rows are left; rows of one moment stay together."""
    moments, counts = np.unique(times, return_counts=True)
    before = np.cumsum(counts) - counts
    start = 1 + np.abs(before[1:] - (1 - share) * len(times)).argmin() if len(moments) > 1 else 0
    return moments[start]

"""Tables: numbers scaled column by column, and categories as one-hot inputs."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, PrivateAttr, model_validator
from torch import Tensor

from pretrain.data.kinds.base import Inputs, describe, sample_for_fitting
from pretrain.data.kinds.table_scaling import fit_scaling, squash, unsquash
from pretrain.data.readers import cells
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table, fold, some, without_marks
from pretrain.data.rows import Rows
from pretrain.errors import UserError

# A column with this many gaps in the training rows gets an input that marks them.
MIN_FLAGGED_GAPS = 5


class _OnDevice(NamedTuple):
    # Median, scale, mean and spread, as (4, numbers).
    statistics: Tensor
    flagged: Tensor
    # Where each categorical column's inputs start among the one-hot inputs, and how many they are.
    starts: Tensor
    sizes: Tensor


class TableInputs(Inputs):
    """Numbers first, then flags that are 1 for a gap in a number, then one-hot categories.

    A number becomes u = 3·asinh((x − median) / (3·scale)), with 0 for a gap, and then
    (u − mean) / spread. A gap or an unseen value in a categorical column becomes all zeros.
    """

    kind: Literal["table"] = "table"
    # Empty for an array, whose columns are known by position.
    columns: dict[str, Literal["numeric", "date", "categorical"]]
    categories: dict[str, list[str]]
    median: list[float]
    scale: list[float]
    mean: list[float]
    spread: list[float]
    bounds: tuple[float, float]
    # The training file's, which settle what is ambiguous in a later one.
    decimal: cells.Decimal
    date_formats: dict[str, str]
    # The values that `data.missing` named as gaps.
    missing: list[str] = Field(default_factory=list)
    # The positions of the numbers that have a flag.
    flagged: list[int] = Field(default_factory=list)
    # How many columns the training file had, if it had no header to tell them apart by.
    file_width: int | None = None
    # The columns that were dropped because they had a single value, with that value.
    constants: dict[str, str] = Field(default_factory=dict)
    _copies: dict[torch.device, _OnDevice] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        count = len(self.median)
        categorical = [name for name, kind in self.columns.items() if kind == "categorical"]
        if (
            {len(self.scale), len(self.mean), len(self.spread)} != {count}
            or not all(0 <= position < count for position in self.flagged)
            or not categorical == list(self.categories) == list(self.columns)[count:]
            or not all(self.categories.values())
            or 0 < len(self.columns) < count
        ):
            raise ValueError("its columns, categories and statistics do not match")
        return self

    @property
    def names(self) -> list[str]:
        return list(self.columns) or [f"column {k + 1}" for k in range(len(self.median))]

    @property
    def quantities(self) -> int:
        return len(self.median)

    @property
    def category_sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.categories.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.median) + len(self.flagged) + sum(self.category_sizes),)

    @property
    def owners(self) -> list[int]:
        """For each prepared input, the position in `names` of the column that it comes from."""
        sizes = enumerate(self.category_sizes, len(self.median))
        one_hot = [position for position, size in sizes for _ in range(size)]
        return [*range(len(self.median)), *self.flagged, *one_hot]

    @classmethod
    def fit(cls, source: Source, columns: Mapping[str, Any], train: np.ndarray) -> Self:
        table, categories = source.annotations, {}
        if isinstance(source.inputs, Table):
            table = source.inputs
            for name in (name for name, kind in columns.items() if kind == "categorical"):
                texts, codes = table.distinct(name)
                seen = {texts[code] for code in np.unique(codes[train])} - set(cells.BLANKS)
                # One input even if no training row has a value, so that the column keeps its place.
                categories[name] = sorted(seen) or [""]
            numbers = table.matrix(columns)[:, : len(columns) - len(categories)]
        else:
            numbers = source.inputs
        sample = sample_for_fitting(Rows(numbers).select(torch.from_numpy(train)))
        x = without_marks(sample.double().numpy(), table.missing)
        gaps = np.isnan(x).sum(0)
        return cls(
            columns=dict(columns),
            categories=categories,
            decimal=table.decimal if columns else "point",
            date_formats=table.date_formats if columns else {},
            missing=table.missing,
            flagged=np.flatnonzero((gaps >= MIN_FLAGGED_GAPS) & (gaps < len(x))).tolist(),
            file_width=None if table.reading.header else len(table.names),
            **fit_scaling(x),
        )

    def values(self, source: Source) -> np.ndarray:
        """For each of `names`, the number (NaN for a gap) or the category's position (-1)."""
        inputs = source.inputs
        if isinstance(inputs, Table) and self.columns:
            self.apply_training_format(inputs)
            values = inputs.matrix(self.columns)
            values = values.copy() if self.categories else values
            for position, name in enumerate(self.categories, len(self.median)):
                values[:, position] = self._positions(inputs, name)
            for name, rows in self.unfamiliar(source).items():
                unseen = some(sorted(inputs.text(name)[rows].unique()))
                effect = "taken as blank" if name in self.categories else "of no effect"
                source.notes.append(f"not seen in training, so {effect} in {name}: {unseen}")
            if empty := self._empty_columns(values):
                names = self.names
                source.notes.append(
                    f"{source.origin} has no value in {some([names[k] for k in empty])}"
                )
            return values
        if self.columns:
            raise UserError(f"the model takes a table with {some(self.names)}; {describe(source)}")
        if not isinstance(inputs, Table) and inputs.shape[1:] == (len(self.median),):
            return without_marks(inputs, self.missing) if self.missing else inputs
        raise UserError(
            f"the model takes an array of {len(self.median)} columns; {describe(source)}"
        )

    def _empty_columns(self, values: np.ndarray) -> list[int]:
        count = len(self.median)
        numbers, codes = np.isnan(values[:, :count]).all(0), (values[:, count:] < 0).all(0)
        return np.flatnonzero(np.concatenate([numbers, codes])).tolist()

    def unfamiliar(self, source: Source) -> dict[str, np.ndarray]:
        """By column, the rows with a new category, or with another value than the constant one."""
        table, found = source.inputs, {}
        if not isinstance(table, Table):
            return {}
        for name in (*self.categories, *filter(table.has, self.constants)):
            texts, codes = table.distinct(name)
            if name in self.categories:
                known = _look_up(texts, self.categories[name]) >= 0
            else:
                known = table.matches(texts, [self.constants[name]]) | cells.are_gaps(texts)
                known |= _look_up(texts, [self.constants[name]]) >= 0
            known |= [text in cells.BLANKS for text in texts]
            if not known.all():
                found[name] = ~known[codes]
        return found

    def misses(self, fitted: Tensor, others: Tensor) -> float:
        """In the worst column: numbers where `fitted` never vary, or gaps that have no flag."""
        known, new = (x[:, : len(self.median)].double().numpy() for x in (fitted, others))
        low, high = np.fmin.reduce(known), np.fmax.reduce(known)
        has_flag = np.isin(np.arange(len(low)), self.flagged)
        lost = np.where(np.isnan(new), ~has_flag, ~(low < high) & (new != low))
        return float(lost.mean(0).max(initial=0))

    def _positions(self, table: Table, name: str) -> np.ndarray:
        texts, codes = table.distinct(name)
        return _look_up(texts, self.categories[name])[codes]

    def apply_training_format(self, table: Table) -> None:
        """Have `table` read its gaps, numbers and dates as the training file did."""
        table.add_missing(self.missing)
        table.usual_decimal = self.decimal
        sizes = np.abs(self.median) + self.scale
        table.usual_sizes = dict(zip(map(fold, self.columns), sizes, strict=False))
        table.date_formats = self.date_formats | table.date_formats
        # Without names, a column that is left out would shift those after it.
        same_columns = len(table.names) == self.file_width or set(table.names) == set(self.columns)
        if self.file_width and not table.reading.header and not same_columns:
            raise UserError(
                f"{table.origin} has {len(table.names)} columns and the training file had "
                f"{self.file_width}; keep every column, and leave the target blank"
            )

    def _on(self, device: torch.device) -> _OnDevice:
        """Copied to a device once, not for every batch."""
        if device not in self._copies:
            statistics = np.array([self.median, self.scale, self.mean, self.spread])
            sizes = self.category_sizes
            indices = (self.flagged, [0, *accumulate(sizes)][:-1], sizes)
            arrays = (statistics, *(np.array(each, np.int64) for each in indices))
            self._copies[device] = _OnDevice(*(torch.from_numpy(a).to(device) for a in arrays))
        return self._copies[device]

    def __call__(self, values: Tensor) -> Tensor:
        values = values if values.is_floating_point() else values.double()
        fitted, parts = self._on(values.device), []
        if self.median:
            median, scale, mean, spread = fitted.statistics
            numbers = values[:, : len(self.median)]
            parts.append(((squash(numbers, median, scale) - mean) / spread).float())
        if self.flagged:
            parts.append((~values[:, fitted.flagged].isfinite()).float())
        if self.categories:
            codes = values[:, len(self.median) :]
            known = (codes >= 0) & (codes < fitted.sizes)
            positions = fitted.starts + torch.where(known, codes, 0).long()
            one_hot = known.new_zeros(codes.shape[0], sum(self.category_sizes), dtype=torch.float32)
            parts.append(one_hot.scatter(1, positions, known.float()))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def invert(self, x: Tensor, bounded: bool = True) -> Tensor:
        """Back to the form of `values`, with the likeliest category of each column.

        The way back magnifies large numbers, so a decoder's are `bounded` by the training rows'.
        """
        median, scale, mean, spread = self._on(x.device).statistics
        widths = [len(self.median), len(self.flagged), *self.category_sizes]
        numbers, _, *groups = x.double().split(widths, dim=1)
        numbers = numbers.clamp(*self.bounds) if bounded else numbers
        numbers = unsquash(numbers * spread + mean, median, scale)
        return torch.cat([numbers, *(group.argmax(1, keepdim=True) for group in groups)], dim=1)

    def gaps(self, values: Tensor) -> Tensor:
        """Which of `values` are gaps."""
        count = len(self.median)
        return torch.cat([~values[:, :count].isfinite(), values[:, count:] < 0], dim=1)

    def frame(self, values: np.ndarray) -> pd.DataFrame:
        """The inverse of `values`."""
        columns: dict[str, Any] = {}
        for (name, kind), column in zip(self.columns.items(), values.T, strict=True):
            if kind == "categorical":
                columns[name] = np.array(self.categories[name], object)[column.astype(int)]
            elif kind == "date":
                columns[name] = pd.to_datetime((column * 86400).round(), unit="s")
            else:
                columns[name] = column
        return pd.DataFrame(columns)


def _look_up(texts: list[str], categories: list[str]) -> np.ndarray:
    """The position of each text among `categories`, or -1.

    Failing an exact match, TRUE is True and 2.0 is 2: saving a file again does that.
    """

    def loosely(text: str) -> str:
        return fold(text).removesuffix(".0")

    exact = {text: position for position, text in enumerate(categories)}
    if exact.keys() >= set(texts):
        return np.array([exact[text] for text in texts])
    loose = {loosely(text): position for text, position in exact.items()}
    return np.array([exact.get(text, loose.get(loosely(text), -1)) for text in texts])

"""Tables: numbers scaled column by column, and categories as one-hot inputs."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import PrivateAttr
from torch import Tensor

from pretrain.data.columns import Kind, some
from pretrain.data.kinds.base import Inputs, describe, sample_for_fitting
from pretrain.data.readers import cells
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table, fold
from pretrain.data.rows import Rows
from pretrain.errors import UserError

# Values up to about this many spreads from the median pass unchanged; further ones are drawn in.
TAIL = 3
NORMAL_IQR = 1.349


class TableInputs(Inputs):
    """Numbers first, then one-hot categories.

    A number becomes u = 3·asinh((x − median) / (3·scale)), with 0 for a gap, and then
    (u − mean) / spread. A gap or an unseen value in a categorical column becomes all zeros.
    """

    kind: Literal["table"] = "table"
    # Empty for an array, whose columns are known by position.
    columns: dict[str, Kind]
    categories: dict[str, list[str]]
    median: list[float]
    scale: list[float]
    mean: list[float]
    spread: list[float]
    bounds: tuple[float, float]
    # The training file's, which settle what is ambiguous in a later one.
    decimal: cells.Decimal
    date_formats: dict[str, str]
    _copies: dict[torch.device, Tensor] = PrivateAttr(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.columns) or [f"column {k + 1}" for k in range(len(self.median))]

    @property
    def category_sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.categories.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.median) + sum(self.category_sizes),)

    @classmethod
    def fit(cls, source: Source, columns: Mapping[str, Kind], train: np.ndarray) -> Self:
        categories, numbers = {}, source.inputs
        if isinstance(table := source.inputs, Table):
            for name in (name for name, kind in columns.items() if kind == "categorical"):
                # One unit even if no training row has a value, so that the column keeps its place.
                seen = set(table.text(name).iloc[train].unique()) - set(cells.BLANKS)
                categories[name] = sorted(seen) or [""]
            numbers = _matrix(table, {n: k for n, k in columns.items() if n not in categories}, {})
        assert isinstance(numbers, np.ndarray)
        x = sample_for_fitting(Rows(numbers).select(torch.from_numpy(train))).double().numpy()
        frame = pd.DataFrame(np.where(np.isfinite(x), x, np.nan))
        low, median, high = frame.quantile([0.25, 0.5, 0.75]).fillna(0).to_numpy()
        # A column that is mostly one value has no spread between its quartiles.
        deviation = frame.std(ddof=0).fillna(0).to_numpy()
        scale = np.where(
            high > low, (high - low) / NORMAL_IQR, np.where(deviation > 0, deviation, 1)
        )
        squashed = _squash(torch.from_numpy(x), torch.tensor(median), torch.tensor(scale)).numpy()
        mean, spread = squashed.mean(0), np.where(squashed.std(0) > 1e-6, squashed.std(0), 1)
        standard = (squashed - mean) / spread
        return cls(
            columns=dict(columns),
            categories=categories,
            decimal=table.decimal if isinstance(table, Table) else "point",
            date_formats=table.date_formats if isinstance(table, Table) else {},
            median=median.tolist(),
            scale=scale.tolist(),
            mean=mean.tolist(),
            spread=spread.tolist(),
            bounds=(float(standard.min(initial=-1)), float(standard.max(initial=1))),
        )

    def values(self, source: Source) -> np.ndarray:
        """For each of `names`, the number (NaN for a gap) or the category's position (-1)."""
        inputs = source.inputs
        if isinstance(inputs, Table) and self.columns:
            self.lend_habits(inputs)
            values = _matrix(inputs, self.columns, self.categories)
            for name, codes in zip(self.categories, values[:, len(self.median) :].T, strict=True):
                if unseen := sorted(set(inputs.text(name)[codes < 0].unique()) - set(cells.BLANKS)):
                    source.notes.append(
                        f"not seen in training, so taken as blank in {name}: {some(unseen)}"
                    )
            return values
        if isinstance(inputs, np.ndarray) and not self.columns and inputs.shape[1:] == self.shape:
            return inputs
        wanted = (
            f"a table with {some(self.names)}"
            if self.columns
            else f"an array of {self.shape[0]} columns"
        )
        raise UserError(f"the model takes {wanted}; {describe(source)}")

    def lend_habits(self, table: Table) -> None:
        table.usual_decimal = self.decimal
        table.date_formats = self.date_formats | table.date_formats

    def _statistics(self, device: torch.device) -> Tensor:
        """Copied to a device once, not for every batch."""
        if device not in self._copies:
            rows = [self.median, self.scale, self.mean, self.spread]
            self._copies[device] = torch.from_numpy(np.array(rows)).to(device)
        return self._copies[device]

    def __call__(self, values: Tensor) -> Tensor:
        values = values if values.is_floating_point() else values.double()
        median, scale, mean, spread = self._statistics(values.device)
        count = len(self.median)
        parts = [((_squash(values[:, :count], median, scale) - mean) / spread).float()] * bool(
            count
        )
        for k, size in enumerate(self.category_sizes, count):
            parts.append((values[:, k, None] == torch.arange(size, device=values.device)).float())
        return torch.cat(parts, dim=1)

    def invert(self, x: Tensor, bounded: bool = True) -> Tensor:
        """Back to the form of `values`, with the likeliest category of each column.

        The way back magnifies large numbers, so a decoder's are `bounded` by the training rows'.
        """
        median, scale, mean, spread = self._statistics(x.device)
        numbers, *groups = x.double().split([len(self.median), *self.category_sizes], dim=1)
        numbers = numbers.clamp(*self.bounds) if bounded else numbers
        numbers = (numbers * spread + mean).div(TAIL).sinh() * TAIL * scale + median
        return torch.cat([numbers, *(group.argmax(1, keepdim=True) for group in groups)], dim=1)

    def gaps(self, values: Tensor) -> Tensor:
        count = len(self.median)
        return torch.cat([~values[:, :count].isfinite(), values[:, count:] < 0], dim=1)

    def frame(self, values: np.ndarray) -> pd.DataFrame:
        """The inverse of `values`."""
        columns: dict[str, Any] = {}
        for (name, kind), column in zip(self.columns.items(), values.T, strict=True):
            if kind == "categorical":
                columns[name] = np.array(self.categories[name], object)[column.astype(int)]
            else:
                columns[name] = (
                    pd.to_datetime((column * 86400).round(), unit="s") if kind == "date" else column
                )
        return pd.DataFrame(columns)


def _squash(x: Tensor, median: Tensor, scale: Tensor) -> Tensor:
    # asinh in fp32, which is all that ONNX runtimes offer.
    distance = ((x - median) / (TAIL * scale)).clamp(-1e30, 1e30).float()
    return torch.where(x.isfinite(), TAIL * distance.asinh(), 0)


def _matrix(
    table: Table, columns: Mapping[str, Kind], categories: Mapping[str, list[str]]
) -> np.ndarray:
    matrix = np.empty((len(table), len(columns)))
    for k, (name, kind) in enumerate(columns.items()):
        if kind == "categorical":
            matrix[:, k] = _positions(table.text(name), categories[name])
        else:
            matrix[:, k] = table.days(name) if kind == "date" else table.numbers(name)
    return matrix


def _positions(text: pd.Series, categories: list[str]) -> np.ndarray:
    """Failing an exact match, TRUE is True and 2.0 is 2: saving a file again does that."""

    def loosely(value: str) -> str:
        return fold(value).removesuffix(".0")

    exact = {value: k for k, value in enumerate(categories)}
    loose = {loosely(value): k for value, k in exact.items()}
    codes, values = text.factorize()
    return np.array([exact.get(value, loose.get(loosely(value), -1)) for value in values])[codes]

"""A table whose columns can be had as text, numbers or dates, with errors that name the cell."""

import difflib
import unicodedata
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd

from pretrain.data.readers import cells
from pretrain.errors import UserError


def fold(name: str) -> str:
    """Names match whatever their case, padding or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Table:
    """The frame's index holds the row numbers that its user would see."""

    def __init__(
        self, frame: pd.DataFrame, origin: str, decimal: str = "auto", delimiter: str = ","
    ) -> None:
        names = [" ".join(str(n).split()) or f"column {k + 1}" for k, n in enumerate(frame.columns)]
        self.frame, self.origin, self.delimiter = frame.set_axis(names, axis=1), origin, delimiter
        self._asked_decimal = decimal
        # What settles an ambiguous number or date: the habits of the file a model was trained on.
        self.usual_decimal: cells.Decimal | None = None
        self.date_formats: dict[str, str] = {}
        self._parsed: dict[str, np.ndarray] = {}
        self._by_fold: dict[str, str] = {}
        for name in names:
            if (first := self._by_fold.get(fold(name))) is not None:
                both = name if first == name else f"{first} and {name}, which count as the same"
                raise UserError(f"{origin} has two columns named {both}; rename one")
            self._by_fold[fold(name)] = name

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, name: str) -> bool:
        return fold(name) in self._by_fold

    def find(self, name: str) -> str:
        """The column's name as this table spells it."""
        if self.has(name):
            return self._by_fold[fold(name)]
        close = difflib.get_close_matches(name, self.names, n=1, cutoff=0.8)
        some = ", ".join(self.names[:12]) + ", …" * (len(self.names) > 12)
        advice = f"is it {close[0]}?" if close else f"it has {some}"
        raise UserError(f"{self.origin} has no column {name}; {advice}")

    def is_typed(self, name: str) -> bool:
        """Whether the file itself stores the column as numbers."""
        return self.frame[self.find(name)].dtype.kind in "iufm"

    def text(self, name: str) -> pd.Series:
        """Without padding; a gap is the empty string."""
        column = self.frame[self.find(name)]
        text = _as_strings(column).str.replace("\u00a0", " ").str.strip()
        # A column of whole numbers with gaps is stored as floats, and 3.0 must still match 3.
        return text.str.removesuffix(".0") if column.dtype.kind == "f" else text

    def gaps(self, name: str) -> np.ndarray:
        """Where a column of numbers or dates would have no value."""
        if self.is_typed(name):
            return np.isnan(self.try_numbers(name))
        return cells.has_no_number(self.text(name))

    def try_numbers(self, name: str) -> np.ndarray:
        """NaN for a gap, an infinity or a cell that is no number."""
        if name not in self._parsed:
            if self.is_typed(name):
                column = self.frame[self.find(name)]
                column = column.dt.total_seconds() if column.dtype.kind == "m" else column
                values = column.to_numpy(float, na_value=np.nan)
            else:
                values = cells.to_numbers(self.text(name), self.decimal)
            self._parsed[name] = np.where(np.isfinite(values), values, np.nan)
        return self._parsed[name]

    def numbers(self, name: str) -> np.ndarray:
        return self._checked(name, self.try_numbers(name), "a number")

    def days(self, name: str) -> np.ndarray:
        readings = cells.to_days(self.text(name)) or {"": np.full(len(self), np.nan)}
        if self.date_formats.get(name) not in readings:
            self.date_formats[name], days = next(iter(readings.items()))
            differs = np.any([np.abs(other - days) > 0 for other in readings.values()], axis=0)
            if differs.any():
                del self.date_formats[name]
                self.refuse(name, differs, "could be day or month first; write dates as 2024-12-31")
        return self._checked(name, readings[self.date_formats[name]], "a date")

    def _checked(self, name: str, values: np.ndarray, kind: str) -> np.ndarray:
        if np.isnan(values).any() and (bad := np.isnan(values) & ~self.gaps(name)).any():
            self.refuse(
                name,
                bad,
                f"is not {kind}; mend it, or list the column in data.categorical or data.ignore",
            )
        return values

    def refuse(self, name: str, where: np.ndarray, problem: str) -> NoReturn:
        position = int(where.argmax())
        row, cell = self.frame.index[position], self.text(name).iloc[position]
        raise UserError(f"{self.origin}, row {row}, column {name}: {cell[:40]!r} {problem}")

    @cached_property
    def decimal(self) -> cells.Decimal:
        """The file's decimal mark: the one that the first column to tell them apart needs."""
        if self._asked_decimal != "auto":
            return "comma" if self._asked_decimal == "comma" else "point"
        doubt = None
        for name in (name for name in self.names if not self.is_typed(name)):
            # Between commas, a point needs no proof.
            marks = "," if self.delimiter == "," else "[.,]"
            marked = _as_strings(self.frame[name]).str.contains(marks).to_numpy()
            if not marked.any():
                continue
            text = self.text(name)
            point, comma = (
                np.isfinite(cells.to_numbers(text[marked][:1000], d)) for d in cells.DECIMALS
            )
            if 2 * max(point.sum(), comma.sum()) <= len(point):
                continue
            if point.sum() != comma.sum():
                return "point" if point.sum() > comma.sum() else "comma"
            # Three decimals in every cell are a format, not thousands.
            fixed = text.str.fullmatch(r"-?\d+\.\d{3}|").all() and len(text) >= 20
            doubt = doubt or (None if fixed else (name, marked))
        if doubt and self.usual_decimal:
            return self.usual_decimal
        if doubt and self.delimiter != ",":
            self.refuse(*doubt, "may have decimals or thousands; set data.decimal=point or comma")
        return "point"


def _as_strings(column: pd.Series) -> pd.Series:
    if column.dtype == object:
        column = column.map(lambda cell: cell.hex() if isinstance(cell, bytes) else cell)
    return column.astype("string[pyarrow]").fillna("")

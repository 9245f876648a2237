"""A table whose columns can be had as text, numbers or dates, with errors that name the cell."""

import difflib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pretrain.config.data import Reading
from pretrain.data.readers import cells
from pretrain.data.readers.dates import read_days
from pretrain.data.readers.decimal_mark import find_decimal_mark
from pretrain.errors import UserError

# Text as it stands in a file, or a column of a format that stores types.
Column: TypeAlias = pa.ChunkedArray | pd.Series


def fold(name: str) -> str:
    """Names match whatever their case, padding or Unicode form."""
    # Our own CSV files put a quote before what a spreadsheet would take for a formula.
    if name.startswith(("'=", "'@", "'+", "'-")):
        name = name[1:]
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Distinct(NamedTuple):
    """A column's different texts, and which of them each row has."""

    values: list[str]
    codes: np.ndarray


class Table:
    """Columns by name. Each is parsed when it is first asked for, and only once."""

    def __init__(
        self,
        columns: Iterable[tuple[object, Column]],
        rows: np.ndarray,
        origin: str,
        reading: Reading | None = None,
        delimiter: str = ",",
    ) -> None:
        """`rows` are the row numbers that the file's user would see."""
        self.rows, self.origin, self.delimiter = rows, origin, delimiter
        self.reading = reading or Reading()
        # All the row numbers under the header, with the empty rows that were left out.
        self.all_rows = rows
        self.warnings: list[str] = []
        # What a model's training file was like, which settles ambiguous numbers and dates.
        self.usual_decimal: cells.Decimal | None = None
        self.usual_sizes: dict[str, float] = {}
        self.date_formats: dict[str, str] = {}
        self._columns: dict[str, Column] = {}
        self._by_fold: dict[str, str] = {}
        for number, (label, column) in enumerate(columns, 1):
            name = " ".join(str(label).split()) or f"column {number}"
            first = self._by_fold.setdefault(fold(name), name)
            if first in self._columns:
                both = name if first == name else f"{first} and {name}, which count as the same"
                raise UserError(f"{origin} has two columns named {both}; rename one")
            self._columns[name] = column
        self.missing: list[str] = []
        self._clear_caches()
        self.add_missing(self.reading.missing)

    def _clear_caches(self) -> None:
        self._distinct: dict[str, Distinct] = {}
        self._numbers: dict[str, tuple[np.ndarray, np.ndarray | None]] = {}
        self._days: dict[str, np.ndarray] = {}
        self._matrix: tuple[list[tuple[str, str]], np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def has(self, name: str) -> bool:
        return fold(name) in self._by_fold

    def find(self, name: str) -> str:
        """The column's name as this table spells it."""
        if name in self._columns:
            return name
        if self.has(name):
            return self._by_fold[fold(name)]
        close = difflib.get_close_matches(name, self.names, n=1, cutoff=0.8)
        if name.isdecimal() and self.reading.header:
            advice = "if it has no header row, set data.header=false"
        elif close:
            advice = f"is it {close[0]}?"
        else:
            advice = f"it has {some(self.names, 12)}"
        raise UserError(f"{self.origin} has no column {name}; {advice}")

    def add_missing(self, marks: Sequence[str]) -> None:
        """From now on, cells that equal one of `marks` are gaps."""
        if not set(marks) <= set(self.missing):
            self.missing = sorted({*self.missing, *marks})
            self._clear_caches()

    def with_empty_rows(self) -> "Table":
        """The table with its empty rows back in place, so that results line up with the file."""
        empty = ~np.isin(self.all_rows, self.rows)
        if not empty.any():
            return self
        positions = pa.array(np.cumsum(~empty) - 1, mask=empty)
        columns = [(name, column.take(positions)) for name, column in self._columns.items()]
        table = Table(columns, self.all_rows, self.origin, self.reading, self.delimiter)
        numbers = some([str(row) for row in self.all_rows[empty]])
        table.warnings = [*self.warnings, f"{self.origin} has no values in row {numbers}"]
        return table

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The cells as they came, indexed by row number."""
        columns = {
            name: column.array if isinstance(column, pd.Series) else self._trimmed(column)
            for name, column in self._columns.items()
        }
        return pd.DataFrame(columns, self.rows)

    @staticmethod
    def _trimmed(column: pa.ChunkedArray) -> pd.api.extensions.ExtensionArray:
        return pd.arrays.ArrowStringArray(pc.utf8_trim_whitespace(column).fill_null(""))

    @cached_property
    def decimal(self) -> cells.Decimal:
        if self.reading.decimal != "auto":
            return self.reading.decimal
        return find_decimal_mark(self)

    @property
    def settled_reading(self) -> Reading:
        """How to read a table that is made from this one's `frame`."""
        return self.reading.but(decimal=self.decimal)

    def usual_size(self, name: str) -> float | None:
        """How large the column's numbers were in a model's training file."""
        return self.usual_sizes.get(fold(name))

    def is_typed(self, name: str) -> bool:
        """Whether the file itself stores the column as numbers."""
        column = self._columns[self.find(name)]
        return isinstance(column, pd.Series) and column.dtype.kind in "iufm"

    def is_declared_categorical(self, name: str) -> bool:
        column = self._columns[self.find(name)]
        return isinstance(column, pd.Series) and isinstance(column.dtype, pd.CategoricalDtype)

    def raw_text(self, name: str) -> pa.ChunkedArray:
        """With any padding, and null for an empty cell."""
        column = self._columns[self.find(name)]
        if not isinstance(column, pd.Series):
            return column
        if column.dtype == object:
            column = column.map(lambda cell: cell.hex() if isinstance(cell, bytes) else cell)
        text = column.astype("string[pyarrow]")
        # A column of whole numbers with gaps is stored as floats, and 3.0 must still match 3.
        text = text.str.removesuffix(".0") if column.dtype.kind == "f" else text
        return pa.table({"text": text})["text"]

    def distinct(self, name: str) -> Distinct:
        """Without padding, in order of appearance; a gap is the empty string."""
        name = self.find(name)
        if name not in self._distinct:
            found = self.raw_text(name).combine_chunks().dictionary_encode("encode")
            texts = [(t or "").replace("\u00a0", " ").strip() for t in found.dictionary.to_pylist()]
            if self.missing:
                marked = self.matches(texts, self.missing)
                texts = ["" if gap else text for text, gap in zip(texts, marked, strict=True)]
            codes: dict[str, int] = {}
            merged = np.array([codes.setdefault(text, len(codes)) for text in texts], np.int32)
            self._distinct[name] = Distinct(list(codes), merged[found.indices.to_numpy()])
        return self._distinct[name]

    def matches(self, texts: Sequence[str], marks: Sequence[str]) -> np.ndarray:
        """Which texts equal one of `marks`. Numbers match by value, so -1 is -1.0."""
        values = cells.to_numbers(texts, self.decimal)
        same_text = np.array([text in marks for text in texts], bool)
        return same_text | np.isin(values, cells.to_numbers(marks, "point"))

    def text(self, name: str) -> pd.Series:
        """Without padding; a gap is the empty string."""
        values, codes = self.distinct(name)
        text = pa.array(values, pa.large_string()).take(codes)
        return pd.Series(pd.arrays.ArrowStringArray(text), self.rows)

    def blanks(self, name: str) -> np.ndarray:
        """Where a column of categories would have no value."""
        texts, codes = self.distinct(name)
        return np.array([text in cells.BLANKS for text in texts], bool)[codes]

    def gaps(self, name: str) -> np.ndarray:
        """Where a column of numbers or dates would have no value."""
        values, others = self._parsed(name)
        return np.isnan(values) if others is None else np.isnan(values) & ~others

    def try_numbers(self, name: str) -> np.ndarray:
        """NaN for a gap, an infinity or a cell that is no number."""
        return self._parsed(name)[0]

    def only_numbers(self, name: str) -> bool:
        """Whether every cell is a number or a gap."""
        return self._parsed(name)[1] is None

    def numbers(self, name: str) -> np.ndarray:
        """NaN for a gap. Any other cell that is no number is refused."""
        values, others = self._parsed(name)
        if others is not None:
            self._refuse_as(name, others, "a number")
        return values

    def values(self, name: str, kind: str = "numeric") -> np.ndarray:
        """Numbers, days, or for any other kind of column the codes of `distinct`."""
        if kind == "numeric":
            return self.numbers(name)
        return self.days(name) if kind == "date" else self.distinct(name).codes

    def matrix(self, columns: Mapping[str, str]) -> np.ndarray:
        """The `values` of columns, given with their kinds, as (rows, columns).

        The result is kept for the next call, so it must not be changed.
        """
        if self._matrix is None or self._matrix[0] != list(columns.items()):
            found = np.empty((len(self), len(columns)))
            if columns:
                np.stack([self.values(*column) for column in columns.items()], axis=1, out=found)
            self._matrix = list(columns.items()), found
        return self._matrix[1]

    def _parsed(self, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        """The numbers, and the cells that are neither numbers nor gaps if there are any."""
        name = self.find(name)
        if name in self._numbers:
            return self._numbers[name]
        values, others = self._plain_numbers(name), None
        if values is None:
            texts, codes = self.distinct(name)
            found = cells.to_numbers(texts, self.decimal)
            neither = np.isnan(found) & ~cells.are_gaps(texts)
            values, others = found[codes], neither[codes] if neither.any() else None
        self._numbers[name] = values, others
        return values, others

    def _plain_numbers(self, name: str) -> np.ndarray | None:
        if self.is_typed(name):
            column = self._columns[name]
            column = column.dt.total_seconds() if column.dtype.kind == "m" else column
            values = column.to_numpy(float, na_value=np.nan)
        else:
            values = cells.plain_numbers(self.raw_text(name), self.decimal)
        return None if values is None else without_marks(values, self.missing)

    def days(self, name: str) -> np.ndarray:
        """Dates as days since 1970, and NaN for a gap."""
        if name not in self._days:
            days = read_days(self, name)
            texts, codes = self.distinct(name)
            others = np.isnan(days) & ~cells.are_gaps(texts)[codes]
            if others.any() and self.only_numbers(name):
                # Spreadsheets count their days from 1900 or from 1904, and a number does not say.
                remedy = "format the column as dates, or write them as 2024-12-31"
                self.refuse(name, others, f"is a number where a date is needed; {remedy}")
            if others.any():
                self._refuse_as(name, others, "a date")
            self._days[name] = days
        return self._days[name]

    def _refuse_as(self, name: str, where: np.ndarray, kind: str) -> NoReturn:
        remedy = (
            "mend it, name it in data.missing, "
            "or list the column in data.categorical or data.ignore"
        )
        self.refuse(name, where, f"is not {kind}; {remedy}")

    def refuse(self, name: str, where: np.ndarray, problem: str) -> NoReturn:
        """Raise a `UserError` that names the first cell for which `where` is true."""
        position = int(where.argmax())
        cell = (self.raw_text(name)[position].as_py() or "").strip()
        cell_name = f"{self.origin}, row {self.rows[position]}, column {name}"
        raise UserError(f"{cell_name}: {cell[:40]!r} {problem}")


def without_marks(values: np.ndarray, missing: Sequence[str]) -> np.ndarray:
    """With NaN for infinities, and for the numbers that `missing` names."""
    gaps = np.isinf(values)
    for mark in cells.to_numbers(missing, "point") if missing else ():
        gaps |= values == mark
    return np.where(gaps, np.nan, values) if gaps.any() else values


def some(names: Sequence[str], limit: int = 8) -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more

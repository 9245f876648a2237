"""What the text in a table's cells means: numbers and gaps, however people write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Decimal = Literal["point", "comma"]
DECIMALS: tuple[Decimal, ...] = ("point", "comma")

# In a column of categories "NA" may be North America, so only these are gaps there.
BLANKS = ["", "?"]
# Among numbers and dates these are gaps too, in any case.
NO_NUMBER = {
    *BLANKS,
    *["na", "n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "–", "—", ".", "<na>"],
    *["inf", "+inf", "-inf", "infinity", "-infinity", "#n/a", "#div/0!", "#value!", "#num!"],
}
_GAP_WORDS = pa.array(sorted(NO_NUMBER))
_SPACES = " \u00a0\u202f'\u2019"
_CURRENCY = re.compile(f"[{_SPACES}]?([$€£¥])[{_SPACES}]?")


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+)"
    number = rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    return re.compile(rf"(?P<number>{number})(?P<percent>[{_SPACES}]?%)?", re.ASCII)


_NUMBER = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_TO_PLAIN = {
    "point": str.maketrans("", "", "," + _SPACES),
    "comma": str.maketrans(",", ".", "." + _SPACES),
}


def are_gaps(cells: Sequence[str]) -> np.ndarray:
    """Which cells would be gaps in a column of numbers or dates."""
    return np.array([cell.lower() in NO_NUMBER for cell in cells], bool)


def to_numbers(cells: Sequence[str], decimal: Decimal) -> np.ndarray:
    """NaN wherever a cell is not a number. A currency sign is dropped, and 12% is 0.12."""
    # Amounts in different currencies are not comparable, so they are no numbers.
    if len(set(_CURRENCY.findall("".join(cells)))) == 1:
        cells = [_CURRENCY.sub("", cell) for cell in cells]
    values = np.array([_to_number(cell, decimal) for cell in cells], float)
    return np.where(np.isinf(values), np.nan, values)


def _to_number(cell: str, decimal: Decimal) -> float:
    if cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1]
    found = _NUMBER[decimal].fullmatch(cell.replace("−", "-"))
    if not found:
        return np.nan
    value = float(found["number"].translate(_TO_PLAIN[decimal]))
    return value / 100 if found["percent"] else value


def plain_numbers(column: pa.ChunkedArray, decimal: Decimal) -> np.ndarray | None:
    """The fast way to read a column that has only bare numbers and gaps; None for any other."""
    first = (column[0].as_py() or "").strip() if len(column) else ""
    if first[:1].isalpha() and first.lower() not in NO_NUMBER:
        return None
    if decimal == "comma":
        if contains(column, "."):
            return None
        column = pc.replace_substring(column, ",", ".")
    values = _cast(column)
    if values is None:
        column = pc.ascii_trim_whitespace(column)
        gaps = pc.is_in(pc.ascii_lower(column), _GAP_WORDS)
        values = _cast(pc.if_else(gaps, pa.scalar(None, column.type), column))
    return values


def _cast(column: pa.ChunkedArray) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        # Failing on a long column is slow, so its first cells are tried first.
        if len(column) > 1000:
            column[:100].cast(pa.float64())
        return column.cast(pa.float64()).to_numpy()
    return None


def contains(column: pa.ChunkedArray, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(column, mark)).as_py())

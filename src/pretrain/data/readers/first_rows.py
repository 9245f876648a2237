"""Whether a table's header really holds names, and the row under it values."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pretrain.data.readers import cells
from pretrain.errors import UserError

# The first rows are compared with a sample of this many columns and rows.
SAMPLE_COLUMNS = 50
SAMPLE_ROWS = 1000
# More numbers than this are seldom in order by chance.
MAX_ORDERED_BY_CHANCE = 7
STARTS_AS_NUMBER = re.compile(r"[-+($€£¥]*[.,]?\d")


def check_first_rows(
    names: list[str], body: Sequence[pa.ChunkedArray], origin: str, header_row: int, first_row: int
) -> list[str]:
    """Refuse a header of values or a row of units. Returns a warning if the header is in doubt."""
    # The last column is always in the sample, since a target's name is often the only word.
    sampled = sorted({*range(min(len(names), SAMPLE_COLUMNS)), len(names) - 1})
    names = [names[k] for k in sampled]
    columns = [
        [(cell or "").strip() for cell in body[k][:SAMPLE_ROWS].to_pylist()] for k in sampled
    ]
    values = _share_of_values(names, columns)
    fits = values >= 0.5 and 2 * sum(map(_fits_column, names, columns)) >= len(names)
    remedy = "set data.header=false, which numbers the columns from 1"
    if values > 0.5 and not _are_ordered_names(names, fits):
        raise UserError(f"{origin}, row {header_row} holds values, not names; {remedy}")
    if _starts_with_units(columns):
        raise UserError(f"{origin}, row {first_row} holds units or more names; delete it")
    doubt = f"{origin}, row {header_row} was taken for names, though it looks like the rows below"
    return [f"{doubt}; if it holds values, {remedy}"] if fits else []


def _numbers(texts: Sequence[str]) -> np.ndarray:
    return np.fmax(*(cells.to_numbers(texts, decimal) for decimal in cells.DECIMALS))


def _share_of_values(names: list[str], columns: list[list[str]]) -> float:
    """The share of names that are numbers or recur in their column; 0 if one is plainly a name."""
    recurs = [bool(name) and name in column for name, column in zip(names, columns, strict=True)]
    like_value = np.isfinite(_numbers(names)) | recurs
    words = np.flatnonzero(~like_value & ~cells.are_gaps(names))
    return 0 if any(_takes_no_new_word(columns[k]) for k in words) else float(like_value.mean())


def _are_ordered_names(names: list[str], fits: bool) -> bool:
    """Positions, years or wavelengths make a header of numbers too, but an ordered one.

    If the numbers also fit their columns, their order must be one that chance would not give.
    """
    numbers = _numbers(names)
    steps = np.diff(numbers[np.isfinite(numbers)])
    ordered = len(steps) > 0 and ((steps > 0).all() or (steps < 0).all())
    by_design = (steps == 1).all() or len(steps) >= MAX_ORDERED_BY_CHANCE
    return bool(ordered and (by_design or not fits))


def _takes_no_new_word(column: list[str]) -> bool:
    """Whether the column holds only numbers, or only a few common values."""
    if (np.isfinite(_numbers(column)) | cells.are_gaps(column)).all():
        return True
    return bool(np.unique(column, return_counts=True)[1].min() > 5)


def _fits_column(name: str, column: list[str]) -> bool:
    """Whether `name` occurs in the column, or is a number near the column's own."""
    if name in column:
        return True
    [number], values = _numbers([name]), _numbers(column)
    values = values[np.isfinite(values)]
    # pandas names columns 0, 1, 2 and so on, but writes a point in every cell of a float column.
    if not len(values) or (name.isdecimal() and not any(map(str.isdecimal, column))):
        return False
    margin = np.ptp(values) / 2
    return bool(values.min() - margin <= number <= values.max() + margin)


def _starts_with_units(columns: list[list[str]]) -> bool:
    """Whether the columns of numbers start with no number, and one with a word of their own."""
    found = False
    for column in columns:
        is_number = np.isfinite(_numbers(column[:20]))
        is_gap = cells.are_gaps(column[:20])
        if is_number[1:].sum() < 2 or not (is_number | is_gap)[1:].all():
            continue
        if is_number[0]:
            return False
        # A dash is how people write that there is no unit.
        is_word = column[0] == "-" or not (is_gap[0] or STARTS_AS_NUMBER.match(column[0]))
        found |= is_word and column.count(column[0]) == 1
    return found

"""What the text in a table's cells means: numbers, dates and gaps, however people write them."""

from contextlib import suppress
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Decimal = Literal["point", "comma"]
DECIMALS: tuple[Decimal, ...] = ("point", "comma")

# In a column of categories "NA" may be North America, so only these are gaps there.
BLANKS = ["", "?"]
NO_NUMBER = [
    *BLANKS,
    *["na", "n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "–", "—", "."],
    *["inf", "+inf", "-inf", "infinity", "-infinity", "#n/a", "#div/0!", "#value!", "#num!"],
]
_SPACES = " \u00a0\u202f'\u2019"
_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"(?:\d{{1,4}}[-/.]\d{{1,2}}[-/.]|\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?, )\d{{1,4}}(?:[ T].*)?"
)
_DAYS = ["%d/%m/", "%d.%m.", "%d-%m-", "%m/%d/", "%m-%d-"]
_NAMED_DAYS = ["%d-%b-", "%d %b ", "%d %B ", "%b %d, ", "%B %d, "]
_DATE_FORMATS = ["ISO8601"] + [
    day + year + time
    for day in _DAYS + _NAMED_DAYS
    for year in ("%Y", "%y")
    for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]


def has_no_number(cells: pd.Series) -> np.ndarray:
    return cells.str.lower().isin(NO_NUMBER).to_numpy()


def to_numbers(cells: pd.Series, decimal: Decimal) -> np.ndarray:
    """NaN wherever a cell is not a number. A currency sign is dropped, and 12% is 0.12."""
    if decimal == "point":
        # Most columns need nothing but a cast. A few cells go first, since a failure is slow.
        with suppress(pa.ArrowInvalid):
            _cast(cells.iloc[:100])
            return _cast(cells)
    codes, distinct = cells.factorize()
    return _parse(pd.Series(distinct), decimal)[codes]


def _parse(cells: pd.Series, decimal: Decimal) -> np.ndarray:
    values = np.full(len(cells), np.nan)
    mark, grouping = _MARKS[decimal]
    plain = cells.str.fullmatch(_PLAIN if decimal == "point" else r"[+-]?\d+").to_numpy()
    values[plain] = _cast(cells[plain].str.removeprefix("+"))
    if plain.all():
        return values

    text = cells[~plain].str.replace("−", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    signs = text.str.replace("[^$€£¥]", "", regex=True)
    if len(set(signs.unique()) - {""}) == 1:
        text = text.str.replace(f"[{_SPACES}]?[$€£¥][{_SPACES}]?", "", regex=True)
    percent = text.str.endswith("%").to_numpy()
    text = text.str.replace(f"[{_SPACES}]?%$", "", regex=True)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+)"
    valid = text.str.fullmatch(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")
    digits = (
        text[valid].str.replace(f"[{grouping}{_SPACES}]", "", regex=True).str.replace(mark, ".")
    )
    found = np.full(len(text), np.nan)
    found[valid.to_numpy()] = _cast(digits.str.removeprefix("+"))
    values[~plain] = np.where(percent, found / 100, found)
    return values


def _cast(digits: pd.Series) -> np.ndarray:
    """NaN for an empty cell, and for the words that Arrow reads as NaN or infinity."""
    text = pa.array(digits, pa.large_string())
    if pc.any(empty := pc.equal(text, "")).as_py():
        text = pc.if_else(empty, None, text)
    values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isinf(values), np.nan, values)


def look_like_dates(cells: pd.Series) -> np.ndarray:
    return cells.str.fullmatch(_DATE).to_numpy()


def to_days(cells: pd.Series) -> dict[str, np.ndarray]:
    """Days since 1970 under each of the formats that read the most cells."""
    readings, first = {}, cells[~has_no_number(cells)][:20]
    codes, distinct = cells.factorize()
    for layout in _DATE_FORMATS:
        # A few cells tell whether a format is worth trying on all.
        if pd.to_datetime(first, errors="coerce", utc=True, format=layout).notna().any():
            times = pd.to_datetime(distinct, errors="coerce", utc=True, format=layout)
            seconds = (times - pd.Timestamp(0, tz="UTC")).total_seconds()
            readings[layout] = seconds.to_numpy()[codes] / 86400
    most = max((np.isfinite(days).sum() for days in readings.values()), default=0)
    return {layout: days for layout, days in readings.items() if np.isfinite(days).sum() == most}

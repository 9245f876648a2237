"""Dates in a table's cells, in the formats that people write."""

import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pretrain.data.readers.cells import are_gaps

if TYPE_CHECKING:
    from pretrain.data.readers.table import Table

# A year of two digits that would lie further ahead than this may be of the last century.
MAX_DAYS_AHEAD = 3650
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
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


def are_dates(cells: Sequence[str]) -> bool:
    """Whether most of these cells are dates."""
    dates = [cell for cell in cells if _DATE.fullmatch(cell)]
    return 2 * len(dates) > len(cells) and bool(_readings(dates[:20]))


def read_days(table: "Table", name: str) -> np.ndarray:
    """Days since 1970, and NaN for a cell that is no date. Records the format in the table."""
    texts, codes = table.distinct(name)
    readings = _readings(texts) or {"": np.full(len(texts), np.nan)}
    readings = {layout: days[codes] for layout, days in readings.items()}
    if table.date_formats.get(name) in readings:
        return readings[table.date_formats[name]]
    layout, days = next(iter(readings.items()))
    differs = np.any([np.abs(other - days) > 0 for other in readings.values()], axis=0)
    if differs.any():
        table.refuse(name, differs, "could be day or month first; write dates as 2024-12-31")
    far_ahead = days > time.time() / 86400 + MAX_DAYS_AHEAD
    if "%y" in layout and far_ahead.any():
        table.refuse(name, far_ahead, "could be in either century; write years in four digits")
    table.date_formats[name] = layout
    return days


def _readings(cells: Sequence[str]) -> dict[str, np.ndarray]:
    """Days since 1970 under each of the formats that read the most cells."""
    text = pd.Index(cells, dtype=object)
    first = text[~are_gaps(cells)][:20]
    readings = {}
    for layout in _DATE_FORMATS:
        # A few cells tell whether a format is worth trying on all.
        if pd.to_datetime(first, errors="coerce", utc=True, format=layout).notna().any():
            times = pd.to_datetime(text, errors="coerce", utc=True, format=layout)
            seconds = (times - pd.Timestamp(0, tz="UTC")).total_seconds()
            readings[layout] = seconds.to_numpy() / 86400
    most = max((np.isfinite(days).sum() for days in readings.values()), default=0)
    return {layout: days for layout, days in readings.items() if np.isfinite(days).sum() == most}

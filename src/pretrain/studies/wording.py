"""Numbers and lists as sentences and tables give them."""

import math
import statistics
from collections.abc import Iterable, Sequence


def number(value: float | None, sign: str = "", like: float | None = None) -> str:
    """Two decimals, as errors in percent are read; three digits below 1, and none from 1,000.

    A spread or a gain gets the decimals of the score that it is `like`.
    """
    if value is None:
        return ""
    size = abs(like or value)
    if 0 < size < 0.001:
        return f"{value:{sign}.2e}"
    return f"{value:{sign}z,.{decimals(size)}f}"


def decimals(size: float) -> int:
    """How many decimals a score of this size is given."""
    if 0 < size < 1:
        return 2 - math.floor(math.log10(size))
    return 0 if size >= 1000 else 2


def typical_size(values: Sequence[float]) -> float:
    return statistics.median([abs(value) for value in values if value] or [1.0])


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last

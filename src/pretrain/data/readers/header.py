"""Finding a table's header among titles and blank rows, and its rows under the header."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pretrain.data.readers import cells
from pretrain.errors import UserError

_STARTS_AS_NUMBER = re.compile(r"[-+($€£¥]*[.,]?\d")
_TOTAL = r"(?i)(grand )?(totals?|sum):?"


def find_header(rows: Sequence[Sequence[str]], origin: str) -> int:
    """The first row that spans the table, unless a better row of names comes right after it."""
    filled = {k: [cell.strip() for cell in row if cell.strip()] for k, row in enumerate(rows)}
    filled = {k: texts for k, texts in filled.items() if texts}
    if not filled:
        raise UserError(f"{origin} is empty")
    fullest = max(map(len, filled.values()))
    ends = {k: max(c for c, cell in enumerate(rows[k]) if cell.strip()) for k in filled}
    edge = Counter(ends[k] for k in filled if len(filled[k]) == fullest).most_common(1)[0][0]
    spanning = [k for k in filled if ends[k] >= edge or 2 * len(filled[k]) > fullest]
    names = {k: not any(map(_STARTS_AS_NUMBER.match, filled[k])) for k in spanning}
    for this, following in itertools.pairwise(spanning):
        poorer = len(filled[this]) < len(filled[following]) or not names[this]
        numbers_below = not all(names[k] for k in spanning if k > following)
        ragged = abs(len(rows[this]) - len(rows[following])) > 1 and this == spanning[0]
        title = poorer or filled[this][0].startswith("#")
        if not (names[following] and ((title and numbers_below) or ragged)):
            return this
    return spanning[-1]


def under_header(grid: pd.DataFrame, origin: str) -> pd.DataFrame:
    """From text cells whose first row is the header, the named columns without blank rows."""
    grid = grid.apply(lambda column: column.str.strip())
    written = np.array([column != "" for _, column in grid.items()], bool)
    grid = grid.loc[:, written.any(1)]
    header, body, filled = grid.iloc[0], grid.iloc[1:], written[:, 1:].max(0)
    if len(header) == 1:
        # With one column, a blank line before the last value is a gap, and so a row.
        filled = np.maximum.accumulate(filled[::-1])[::-1]
    # Files joined end to end repeat their header.
    repeats = np.array(body.iloc[:, 0] == header.iloc[0], bool)
    if repeats.any():
        repeats[repeats] = (body[repeats] == header).all(axis=1)
    body = body[filled & ~repeats]
    if body.empty:
        raise UserError(f"{origin} has no rows under its header")
    if _holds_values(header, body):
        raise UserError(f"{origin}, row {grid.index[0]} holds values, not names; add a header row")
    totals = body.iloc[:, 0].str.fullmatch(_TOTAL)
    if totals.iloc[-1] and totals.sum() == 1:
        raise UserError(f"{origin}, row {body.index[-1]} holds totals; delete it")
    return body.set_axis(list(header), axis=1)


def _holds_values(header: pd.Series, body: pd.DataFrame) -> bool:
    numbers = np.fmax(*(cells.to_numbers(header, decimal) for decimal in cells.DECIMALS))
    steps = np.diff(numbers[np.isfinite(numbers)])
    # Positions, years or wavelengths make a header of numbers too, but an ordered one.
    rising = len(steps) > 6 and abs(np.sign(steps).sum()) == len(steps)
    if len(steps) and ((steps == 1).all() or rising):
        return False
    recurs = ((body.iloc[:1000] == header).any() & (header != "")).to_numpy()
    return bool(2 * (np.isfinite(numbers) | recurs).sum() > len(header))

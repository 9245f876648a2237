"""Finding a table's header among titles and blank rows, and its rows under the header."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretrain.config.data import Reading
from pretrain.data.readers.first_rows import STARTS_AS_NUMBER, check_first_rows
from pretrain.data.readers.table import Table
from pretrain.data.readers.vectors import expand_vectors
from pretrain.errors import UserError

# The header is looked for in this many rows, or in fewer if they hold this many cells.
HEAD_ROWS = 60
HEAD_CELLS = 20_000
_TOTAL = r"(?i)^\s*(grand )?(totals?|sum):?\s*$"


def head_of(rows: Iterable[list[str]]) -> list[list[str]]:
    """The first rows: enough to find the header in, and few if they are long."""
    head, long_rows = [], 0
    for row in itertools.islice(rows, HEAD_ROWS):
        head.append(row)
        if len(row) * HEAD_ROWS > HEAD_CELLS and any(row[1:]):
            long_rows += 1
        if long_rows > 3 and sum(map(len, head)) > HEAD_CELLS:
            break
    return head


def find_header(rows: Sequence[Sequence[str]], origin: str, named: bool = True) -> int:
    """The first row that spans the table, unless a better row of names comes right after it.

    If the columns are not `named`, this is the first row of values.
    """
    filled = {k: [cell for cell in map(str.strip, row) if cell] for k, row in enumerate(rows)}
    filled = {k: texts for k, texts in filled.items() if texts}
    if not filled:
        raise UserError(f"{origin} is empty")
    if not named:
        widest = max(map(len, rows))
        return next(k for k in filled if len(rows[k]) > 1 or widest == 1)
    fullest = max(map(len, filled.values()))
    ends = {k: next(c for c in reversed(range(len(rows[k]))) if rows[k][c].strip()) for k in filled}
    edge = Counter(ends[k] for k in filled if len(filled[k]) == fullest).most_common(1)[0][0]
    spanning = [k for k in filled if ends[k] >= edge or 2 * len(filled[k]) > fullest]
    all_words = {k: not any(map(STARTS_AS_NUMBER.match, filled[k])) for k in spanning}
    for this, following in itertools.pairwise(spanning):
        poorer = len(filled[this]) < len(filled[following]) or not all_words[this]
        numbers_below = not all(all_words[k] for k in spanning if k > following)
        ragged = abs(len(rows[this]) - len(rows[following])) > 1 and this == spanning[0]
        title = poorer or filled[this][0].startswith("#")
        if not (all_words[following] and ((title and numbers_below) or ragged)):
            return this
    return spanning[-1]


def under_header(
    header: Sequence[str] | None,
    body: Sequence[pa.ChunkedArray],
    rows: np.ndarray,
    origin: str,
    reading: Reading,
    delimiter: str = ",",
) -> Table:
    """The table without its empty rows and columns. With no `header`, columns count from 1."""
    names = [name.strip() for name in header or map(str, range(1, len(body) + 1))]
    kept = [k for k, name in enumerate(names) if name or not is_empty(body[k])]
    names, body = [names[k] for k in kept], [body[k] for k in kept]
    skipped = _rows_equal_to([""] * len(body), body)
    if len(body) == 1:
        # With one column, a blank line before the last value is a gap, and so a row.
        skipped = np.minimum.accumulate(skipped[::-1])[::-1]
    if header:
        # Files joined end to end repeat their header.
        skipped = skipped | _rows_equal_to(names, body)
    if skipped.all():
        raise UserError(f"{origin} has no rows under its header")
    if skipped.any():
        body = pa.table(body, names).filter(~skipped).columns
    first_row = rows[~skipped][0]
    warnings = check_first_rows(names, body, origin, rows[0] - 1, first_row) if header else []
    totals = pc.match_substring_regex(body[0], _TOTAL).fill_null(False).to_numpy()
    if totals[-1] and totals.sum() == 1:
        raise UserError(f"{origin}, row {rows[~skipped][-1]} holds totals; delete it")
    columns = expand_vectors(zip(names, body, strict=True))
    table = Table(columns, rows[~skipped], origin, reading, delimiter)
    table.all_rows, table.warnings = rows, warnings
    return table


def is_empty(column: pa.ChunkedArray) -> bool:
    return bool(_rows_equal_to([""], [column]).all())


def _rows_equal_to(texts: Sequence[str], columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    equal = np.ones(len(columns[0]), bool)
    for text, column in zip(texts, columns, strict=True):
        equal &= pc.equal(pc.utf8_trim_whitespace(column), text).fill_null(not text).to_numpy()
        if not equal.any():
            break
    return equal

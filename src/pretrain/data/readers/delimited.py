"""Tables in text files, whose cells are set apart by commas, semicolons, tabs, bars or spaces."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pretrain.config.data import Reading
from pretrain.data.readers import cells
from pretrain.data.readers.header import HEAD_ROWS, find_header, head_of, is_empty, under_header
from pretrain.data.readers.table import Table
from pretrain.errors import UserError

# The delimiter is looked for in this many bytes.
SAMPLE_BYTES = 2**15
# Arrow pays for each column of each block, so a wide table wants few blocks.
BLOCK_BYTES = 2**27
# Numbers lined up with spaces, where a tab is just more white space.
_ALIGNED_NUMBERS = re.compile(r" *[-+.\d]+ {2,}[-+.\d]")


def read_delimited(content: bytes, origin: str, reading: Reading, default: str = ",") -> Table:
    """The table in UTF-8 `content`. `default` is the delimiter of a file with one column."""
    sample = list(itertools.islice(_lines(content[:SAMPLE_BYTES]), HEAD_ROWS))
    found = _find_delimiter("".join(sample))
    if found == "\t" and _ALIGNED_NUMBERS.match(sample[-1]):
        found = None
    delimiter = found or default
    if found is None and _is_spaced(head_of(_split_on_spaces(_lines(content)))):
        content, delimiter = _with_tabs(content), "\t"

    reader = csv.reader(_lines(content), delimiter=delimiter, skipinitialspace=True)
    line_counts = [0]

    def counted() -> Iterator[list[str]]:
        # A quoted cell may take several lines.
        for row in reader:
            line_counts.append(reader.line_num)
            yield row

    head = head_of(counted())
    top = find_header(head, origin, reading.header)
    header, start = (head[top], top + 1) if reading.header else (None, top)
    below = [row for row in head[start:] if any(map(str.strip, row))]
    if not below:
        raise UserError(f"{origin} has no rows under its header")
    if header and header[0] == "#" and len(header) == len(below[0]) + 1:
        # NumPy writes a header as a comment, and between spaces its mark is a cell of its own.
        header = header[1:]
    width = _width(header, below)
    above = itertools.islice(_lines(content), line_counts[start])
    body = content[sum(len(line.encode()) for line in above) :]
    columns, rows = _parse(body, delimiter, width, start + 1, origin)
    if header:
        header = _fitted_header(header, columns, delimiter, origin)
    table = under_header(header, columns, rows, origin, reading, delimiter)
    if delimiter == "," and b'"' not in body and reading.decimal == "auto":
        # No cell can hold a comma, which saves looking through every column for one.
        table.decimal = "point"
    return table


def _lines(content: bytes) -> io.TextIOWrapper:
    # A StringIO would take four bytes for each character. A sample may end within a character.
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", errors="ignore", newline="")


def _find_delimiter(sample: str) -> str | None:
    # Slow to import, and needed for text files alone.
    import clevercsv

    sample = sample.replace("\r\n", "\n").replace("\r", "\n")
    try:
        dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
    except clevercsv.Error as error:
        raise csv.Error(error) from error
    return (dialect.delimiter or None) if dialect else None


def _split_on_spaces(lines: Iterable[str]) -> Iterator[list[str]]:
    spaced = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(spaced, delimiter=" ", skipinitialspace=True)


def _is_spaced(head: list[list[str]]) -> bool:
    """Whether white space splits the first rows evenly, and not by cutting up text."""
    rows = [row for row in head if row and not row[0].startswith("#")]
    widths = {len(row) for row in rows[1:]} or {len(row) for row in rows}
    if len(widths) != 1 or widths == {1}:
        return False
    is_number = np.isfinite(cells.to_numbers(rows[-1], "point"))
    return len(rows[-1]) - len(rows[0]) in (0, 1) and bool(is_number.any())


def _with_tabs(content: bytes) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(_split_on_spaces(_lines(content)))
    return text.getvalue().encode()


def _width(header: list[str] | None, below: list[list[str]]) -> int:
    """How many cells each row under the header must have."""
    width = len(below[0])
    if header is None or all(len(row) == len(header) + 1 for row in below):
        return width
    # A delimiter may end the header alone, or every row but the header.
    beyond = (cell for row in (header, *below[:5]) for cell in row[min(width, len(header)) :])
    return len(header) if any(map(str.strip, beyond)) else width


def _fitted_header(
    header: list[str], columns: list[pa.ChunkedArray], delimiter: str, origin: str
) -> list[str]:
    """With a name, if only a blank one, for each column."""
    if all(map(is_empty, columns[len(header) :])):
        return [*header, *[""] * len(columns)][: len(columns)]
    # R's write.table gives its row names no header. Between commas, R writes a blank one.
    first = columns[0].drop_null()
    if len(columns) == len(header) + 1 and delimiter != "," and len(first.unique()) == len(first):
        return ["", *header]
    raise UserError(
        f"{origin} has rows of {len(columns)} cells under a header of {len(header)}; "
        "give every column a name, row names too"
    )


def _parse(
    body: bytes, delimiter: str, width: int, first_row: int, origin: str
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """The columns as text, with null for an empty cell, and the number of each row."""
    quoted = b'"' in body
    if quoted:
        body = re.sub(f'{re.escape(delimiter)} +"'.encode(), f'{delimiter}"'.encode(), body)
    ragged = []

    def on_ragged(row: pa.csv.InvalidRow) -> str:
        ragged.append(row)
        return "error" if row.text.strip(f" \t{delimiter}") else "skip"

    names = [str(k) for k in range(width)]
    try:
        grid = pa.csv.read_csv(
            pa.BufferReader(body),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=BLOCK_BYTES),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pa.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[-1]
        raise UserError(
            f"{origin}, row {first_row - 1 + row.number}: {row.actual_columns} cells "
            f"under a header of {width}; mend or delete that row"
        ) from None
    numbers = np.arange(1, len(grid) + len(ragged) + 1)
    rows = np.setdiff1d(numbers, [row.number for row in ragged]).astype(int) + first_row - 1
    # Only then does some cell hold a line break.
    if quoted and width > 1 and body.count(b"\n", 0, -1) >= len(numbers):
        _check_quotes(grid.columns, rows, delimiter, origin)
    # Blank lines at the end of a file are no rows.
    ending = body[-1000:]
    blank_lines = max(0, len(ending[len(ending.rstrip(b"\r\n")) :].splitlines()) - 1)
    count = len(grid) - blank_lines
    return (grid.slice(0, count) if blank_lines else grid).columns, rows[:count]


def _check_quotes(
    columns: list[pa.ChunkedArray], rows: np.ndarray, delimiter: str, origin: str
) -> None:
    """A quote that is never closed turns whole rows into one cell."""
    mark, others = re.escape(delimiter), min(len(columns) - 1, 100)
    whole_row = rf"\n[^\n{mark}]*(?:{mark}[^\n{mark}]*){{{others}}}(?:\n|{mark})"
    for column in columns:
        if cells.contains(column, "\n"):
            swallows = pc.match_substring_regex(column, whole_row).fill_null(False).to_numpy()
            if swallows.any():
                row = rows[swallows.argmax()]
                raise UserError(f"{origin}, row {row}: a quote is not closed; mend it")

"""Reading CSV, Excel and Parquet files as people save them."""

import csv
import datetime
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import python_calamine

from pretrain.data import cells
from pretrain.data.table import Table
from pretrain.errors import UserError, one_line

TEXT = (".csv", ".tsv", ".txt", ".tab")
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (*TEXT, *SHEETS, ".parquet")
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
# The header and the delimiter are looked for in this many rows.
HEAD_ROWS = 60


def read_table(path: Path, sheet: str | None = None, decimal: str = "auto") -> Table:
    suffix, delimiter = path.suffix.lower(), ","
    try:
        if suffix == ".parquet":
            return from_frame(pd.read_parquet(path), path.name, decimal)
        if suffix in SHEETS:
            grid = _read_sheet(path, sheet)
        else:
            grid, delimiter = _read_text(path)
    except (pa.ArrowException, python_calamine.CalamineError, csv.Error, clevercsv.Error) as error:
        raise UserError(f"cannot read {path} ({one_line(error)[:200]}); save it again") from error
    return Table(_under_header(grid, path), path.name, decimal, delimiter)


def from_frame(frame: pd.DataFrame, origin: str, decimal: str = "auto") -> Table:
    return Table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), origin, decimal)


def _read_text(path: Path) -> tuple[pd.DataFrame, str]:
    """The cells from the header down, indexed by row number, and the delimiter."""
    decoded = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=ENCODINGS).best()
    if decoded is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    # The end-of-file mark of old Windows programs.
    text = io.StringIO(str(decoded).lstrip("\ufeff").rstrip("\x1a"), newline=None)
    sample = "".join(itertools.islice(text, HEAD_ROWS))
    dialect = clevercsv.Detector().detect(sample[: 2**15], delimiters=[",", ";", "\t", "|"])
    delimiter = (dialect and dialect.delimiter) or ("\t" if path.suffix.lower() == ".tsv" else ",")
    text.seek(0)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    head = list(itertools.islice(reader, HEAD_ROWS))
    start = _find_header(head, path)
    text.seek(0)
    for _ in range(start):
        next(reader)
    body = text.read()
    if f'{delimiter} "' in sample:
        body = re.sub(f'(?<={re.escape(delimiter)}) +(?=")', "", body)
    width = len(head[start])
    ragged = []

    def on_ragged(row: pa.csv.InvalidRow) -> str:
        if row.text.strip(f" \t{delimiter}"):
            ragged.append(row)
        return "skip"

    names = [str(k) for k in range(width)]
    grid = pa.csv.read_csv(
        io.BytesIO(body.encode()),
        pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        pa.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ).to_pandas()
    if ragged:
        raise UserError(
            f"{path.name}, row {start + ragged[0].number}: {ragged[0].actual_columns} cells under "
            f"a header of {width}; mend or delete that row"
        )
    return grid.set_axis(grid.index + start + 1), delimiter


def _read_sheet(path: Path, sheet: str | None) -> pd.DataFrame:
    book = python_calamine.CalamineWorkbook.from_path(path, load_merged_cells=False)
    shown = [
        s.name
        for s in book.sheets_metadata
        if s.visible == python_calamine.SheetVisibleEnum.Visible
    ]
    if sheet is not None and sheet not in book.sheet_names:
        raise UserError(f"{path.name} has no sheet {sheet}; it has {', '.join(book.sheet_names)}")
    sheets = {name: book.get_sheet_by_name(name) for name in ([sheet] if sheet else shown)}
    tables = [name for name, found in sheets.items() if found.height > 1 and found.width > 1]
    if len(tables) > 1:
        raise UserError(
            f"{path.name} has the sheets {', '.join(tables)}; choose one with data.sheet"
        )
    found = sheets[tables[0] if tables else next(iter(sheets))]
    rows = [list(map(_as_text, row)) for row in found.to_python(skip_empty_area=False)]
    start = _find_header(rows[:HEAD_ROWS], path)
    return pd.DataFrame(
        rows[start:], index=range(start + 1, len(rows) + 1), dtype="string[pyarrow]"
    )


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _find_header(rows: Sequence[Sequence[str]], path: Path) -> int:
    """Below any titles: the first row that is mostly filled and reaches the table's right edge."""
    filled = [[k for k, cell in enumerate(row) if cell.strip()] for row in rows]
    if not any(filled):
        raise UserError(f"{path} is empty")
    fullest = max(map(len, filled))
    edge = Counter(places[-1] for places in filled if 2 * len(places) > fullest).most_common(1)[0][
        0
    ]
    candidates = (k for k, places in enumerate(filled) if 2 * len(places) > fullest)
    return next(k for k in candidates if filled[k][-1] >= edge and not rows[k][0].startswith("# "))


def _under_header(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    grid = grid.apply(lambda column: column.str.strip())
    grid = grid.loc[:, (grid != "").any()]
    header, body = grid.iloc[0], grid.iloc[1:]
    # Files joined end to end repeat their header.
    body = body[(body != "").any(axis=1) & (body != header).any(axis=1)]
    if body.empty:
        raise UserError(f"{path} has no rows under its header")
    as_numbers = np.fmax(*(cells.to_numbers(header, decimal) for decimal in cells.DECIMALS))
    numeric = as_numbers[np.isfinite(as_numbers)]
    # Positions, years or wavelengths make a header of numbers too, but an ordered one.
    steps = np.diff(numeric)
    ordered = len(numeric) > 1 and (
        (steps == 1).all() or (len(numeric) > 7 and abs(np.sign(steps).sum()) == len(steps))
    )
    if 2 * len(numeric) > len(header) and not ordered:
        raise UserError(
            f"{path.name}, row {grid.index[0]} holds numbers, not names; add a header row"
        )
    return body.set_axis(list(header), axis=1)

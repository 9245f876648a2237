"""Reading CSV, Excel and Parquet files as people save them."""

import csv
import datetime
import io
import itertools
import re
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import python_calamine

from pretrain.data.readers.header import find_header, under_header
from pretrain.data.readers.table import Table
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
            frame = pd.read_parquet(path)
            return from_frame(
                frame.reset_index(drop=not any(frame.index.names)), path.name, decimal
            )
        if suffix in SHEETS:
            grid = _read_sheet(path, sheet)
        else:
            grid, delimiter = _read_text(path)
    except (pa.ArrowException, python_calamine.CalamineError, csv.Error) as error:
        raise UserError(f"cannot read {path} ({one_line(error)[:200]}); save it again") from error
    return Table(under_header(grid, path.name), path.name, decimal, delimiter)


def from_frame(frame: pd.DataFrame, origin: str, decimal: str = "auto") -> Table:
    return Table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), origin, decimal)


def _read_text(path: Path) -> tuple[pd.DataFrame, str]:
    """The cells from the header down, indexed by row number, and the delimiter."""
    # Short cells full of accents look like noise to the default threshold.
    decoded = charset_normalizer.from_bytes(
        path.read_bytes(), threshold=2, cp_isolation=ENCODINGS
    ).best()
    if decoded is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    # The end-of-file mark of old Windows programs.
    content = str(decoded).lstrip("\ufeff").rstrip("\x1a").encode()
    # A StringIO would take four bytes for each character.
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    sample = "".join(itertools.islice(text, HEAD_ROWS))
    delimiter = _find_delimiter(sample) or ("\t" if path.suffix.lower() == ".tsv" else ",")
    text.seek(0)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    head = list(itertools.islice(reader, HEAD_ROWS))
    start = find_header(head, path.name)
    header, below = head[start], [row for row in head[start + 1 :] if any(map(str.strip, row))]
    if not below:
        raise UserError(f"{path.name} has no rows under its header")
    # A delimiter may end the header alone, or every row but the header.
    width = len(below[0])
    if any(cell.strip() for row in (header, *below[:5]) for cell in row[min(width, len(header)) :]):
        width = len(header)
    text.seek(0)
    for _ in range(start + 1):
        next(reader)
    grid = _parse_rows(text.read(), delimiter, width, start + 2, path.name)
    names = pd.DataFrame(
        [[*header, *[""] * width][:width]], [start + 1], grid.columns, grid.dtypes.iloc[0]
    )
    return pd.concat([names, grid]), delimiter


def _find_delimiter(sample: str) -> str | None:
    # Slow to import, and needed for text files alone.
    import clevercsv

    try:
        dialect = clevercsv.Detector().detect(sample[: 2**15], delimiters=[",", ";", "\t", "|"])
    except clevercsv.Error as error:
        raise csv.Error(error) from error
    return dialect.delimiter if dialect else None


def _parse_rows(body: str, delimiter: str, width: int, first_row: int, origin: str) -> pd.DataFrame:
    if f'{delimiter} "' in body:
        body = re.sub(f'(?<={re.escape(delimiter)}) +(?=")', "", body)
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
    ).to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    if ragged:
        raise UserError(
            f"{origin}, row {first_row - 1 + ragged[0].number}: {ragged[0].actual_columns} cells "
            f"under a header of {width}; mend or delete that row"
        )
    grid.index += first_row
    if '"' in body and width > 1:
        # A quote that is never closed turns whole rows into one cell.
        mark = re.escape(delimiter)
        whole_row = rf"\n[^\n{mark}]*(?:{mark}[^\n{mark}]*){{{min(width - 1, 100)}}}(?:\n|{mark})"
        for name in names:
            if (swallows := grid[name].str.contains(whole_row)).any():
                raise UserError(
                    f"{origin}, row {swallows.idxmax()}: a quote is not closed; mend it"
                )
    return grid


def _read_sheet(path: Path, sheet: str | None) -> pd.DataFrame:
    book = python_calamine.CalamineWorkbook.from_path(path)
    shown = [
        s.name
        for s in book.sheets_metadata
        if s.visible == python_calamine.SheetVisibleEnum.Visible
    ]
    if sheet is not None and sheet not in book.sheet_names:
        raise UserError(f"{path.name} has no sheet {sheet}; it has {', '.join(book.sheet_names)}")
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False)
        for name in ([sheet] if sheet else shown)
    }
    tables = [name for name, found in sheets.items() if found.height > 1 and found.width > 1]
    if len(tables) > 1:
        raise UserError(
            f"{path.name} has the sheets {', '.join(tables)}; choose one with data.sheet"
        )
    found = sheets[tables[0] if tables else next(iter(sheets))]
    rows = [list(map(_as_text, row)) for row in found.to_python(skip_empty_area=False)]
    start = find_header(rows[:HEAD_ROWS], path.name)
    return pd.DataFrame(
        rows[start:], index=range(start + 1, len(rows) + 1), dtype="string[pyarrow]"
    )


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)

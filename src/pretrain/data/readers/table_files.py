"""Reading text, Excel, Parquet and ARFF files, and data frames, as tables."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import python_calamine

from pretrain.config.data import Reading
from pretrain.data.readers.base import readable
from pretrain.data.readers.delimited import read_delimited
from pretrain.data.readers.header import find_header, head_of, under_header
from pretrain.data.readers.table import Table
from pretrain.data.readers.vectors import expand_vectors
from pretrain.errors import UserError, one_line

TEXT = (".csv", ".tsv", ".txt", ".tab", ".data", ".dat", ".arff")
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (*TEXT, *SHEETS, ".parquet")
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]


def _unzip(content: bytes) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"it holds {len(names)} files, not one table")
    return archive.read(names[0])


DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zip": _unzip,
}
DAMAGED = (
    *(pa.ArrowException, python_calamine.CalamineError, csv.Error, EOFError),
    *(gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error),
)


def is_table(path: Path) -> bool:
    """Whether the file's name says that it is a table."""
    return path.suffix.lower() in SUFFIXES or _format(path) in TEXT


def _format(path: Path) -> str:
    """The file's suffix, or the one before that of its compression."""
    return (path.with_suffix("") if path.suffix.lower() in DECOMPRESS else path).suffix.lower()


def read_table(path: Path, reading: Reading | None = None) -> Table:
    reading, suffix, origin = reading or Reading(), _format(path), readable(path.name)
    try:
        if suffix == ".parquet":
            return from_frame(_read_parquet(path), origin, reading)
        if suffix in SHEETS:
            return _read_sheet(path, origin, reading)
        text, encoding = _read_text(path, reading.encoding)
        # Windows programs start a file with a byte-order mark, and old ones end it with \x1a.
        text = text.lstrip("\ufeff").rstrip("\x1a")
        if suffix == ".arff":
            table = from_frame(_read_arff(text, origin), origin, reading)
        else:
            content = text.encode()
            del text
            table = read_delimited(content, origin, reading, "\t" if suffix == ".tsv" else ",")
    except DAMAGED as error:
        raise UserError(f"cannot read {path} ({one_line(error)[:200]}); save it again") from error
    if not reading.encoding and encoding != "utf_8":
        table.warnings.append(
            f"{origin} is not UTF-8 and was read as {encoding}; "
            "if its text looks wrong, set data.encoding"
        )
    return table


def from_frame(frame: pd.DataFrame, origin: str, reading: Reading | None = None) -> Table:
    # A frame's columns always have names.
    reading = (reading or Reading()).but(header=True)
    return Table(expand_vectors(frame.items()), np.arange(1, len(frame) + 1), origin, reading)


def _read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """The file's text, and the encoding in which it was read."""
    content = DECOMPRESS.get(path.suffix.lower(), bytes)(path.read_bytes())
    if encoding:
        try:
            return content.decode(encoding), encoding
        except (UnicodeError, LookupError) as error:
            raise UserError(f"cannot read {path} with data.encoding={encoding}: {error}") from error
    # Short cells full of accents look like noise to the default threshold.
    matches = charset_normalizer.from_bytes(content, threshold=2, cp_isolation=ENCODINGS)
    # They come best first, but accents that are valid UTF-8 are never so by chance.
    decoded = max(matches, key=lambda m: m.encoding == "utf_8" and m.multi_byte_usage, default=None)
    if decoded is None:
        raise UserError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252; set data.encoding, "
            "or save it as UTF-8"
        )
    return str(decoded), decoded.encoding


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    frame = pd.read_parquet(path)
    # pandas records every categorical column, but restores only those of text.
    described = (pyarrow.parquet.read_schema(path).pandas_metadata or {}).get("columns", [])
    declared = {column["name"] for column in described if column["pandas_type"] == "categorical"}
    for name in declared.intersection(frame.columns):
        frame[name] = frame[name].convert_dtypes().astype("category")
    return frame.reset_index(drop=not any(frame.index.names))


def _read_arff(text: str, origin: str) -> pd.DataFrame:
    from scipy.io import arff

    try:
        records, attributes = arff.loadarff(io.StringIO(text))
    except (arff.ArffError, ValueError, NotImplementedError, StopIteration, IndexError) as error:
        raise UserError(
            f"cannot read {origin} ({one_line(error)[:200]}); save it as CSV"
        ) from error
    frame = pd.DataFrame(records)
    for name, kind in zip(attributes.names(), attributes.types(), strict=True):
        if kind == "nominal":
            frame[name] = frame[name].str.decode("utf-8").astype("category")
    return frame.rename(columns=lambda name: name.strip("'\""))


def _read_sheet(path: Path, origin: str, reading: Reading) -> Table:
    sheet = _choose_sheet(path, origin, reading.sheet)
    rows = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    top = find_header(head_of(rows), origin, reading.header)
    header, start = (rows[top], top + 1) if reading.header else (None, top)
    # The file stores a merged cell's value in its first cell only.
    for (first, left), (last, right) in sheet.merged_cell_ranges or []:
        if start <= first < len(rows) and left == right < len(rows[first]):
            for row in rows[first : last + 1]:
                row[left] = rows[first][left]
    if start == len(rows):
        raise UserError(f"{origin} has no rows under its header")
    body = [
        pa.chunked_array([[cell or None for cell in column]], pa.string())
        for column in zip(*rows[start:], strict=True)
    ]
    return under_header(header, body, np.arange(start, len(rows)) + 1, origin, reading)


def _choose_sheet(path: Path, origin: str, name: str | None) -> python_calamine.CalamineSheet:
    book = python_calamine.CalamineWorkbook.from_path(path)
    if name is not None:
        if name not in book.sheet_names:
            names = ", ".join(book.sheet_names)
            raise UserError(f"{origin} has no sheet {name}; it has {names}")
        return book.get_sheet_by_name(name, load_merged_cells=True)
    visible = python_calamine.SheetVisibleEnum.Visible
    shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
    sheets = [book.get_sheet_by_name(each, load_merged_cells=True) for each in shown]
    tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
    if len(tables) > 1:
        names = ", ".join(sheet.name for sheet in tables)
        raise UserError(f"{origin} has the sheets {names}; choose one with data.sheet")
    return (tables or sheets)[0]


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)

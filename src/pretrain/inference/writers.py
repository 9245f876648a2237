"""Writing a command's result in the format that its file name asks for."""

import re
from collections.abc import Sequence
from datetime import datetime, time
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from pretrain.data.readers.table import Table
from pretrain.errors import UserError
from pretrain.folders import claim, replacing

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
ARRAYS = (".npy", ".npz")
# Text is made for this many cells at a time.
BLOCK_CELLS = 2**20
# What a spreadsheet would run. Labels such as +ve, -1 or B- can call nothing, and stay as typed.
_FORMULA = re.compile(r"[=@\t\r]|[+-].*[(|!]", re.DOTALL)


def write_result(path: Path, result: pd.DataFrame | np.ndarray, like: Table | None = None) -> None:
    """A text file takes the delimiter and the decimal mark of `like`."""
    suffix = path.suffix.lower()
    if suffix in ARRAYS:
        if isinstance(result, pd.DataFrame) and any(
            kind.kind not in "fiu" for kind in result.dtypes
        ):
            raise UserError(
                f"the result has text, which {suffix} cannot hold; use out={path.stem}.csv"
            )
        with replacing(path) as file:
            np.save(file, result) if suffix == ".npy" else np.savez(file, X=result)
        return
    if isinstance(result, np.ndarray):
        result = as_frame(result)
    if suffix == ".xlsx" and (len(result) >= 2**20 or result.shape[1] > 2**14):
        raise UserError(f"the result is too large for a sheet; use out={path.stem}.csv")
    with replacing(path) as file:
        if suffix == ".parquet":
            result.to_parquet(file, index=False)
        elif suffix == ".xlsx":
            options = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
            _without_zones(result).to_excel(
                file, index=False, engine="xlsxwriter", engine_kwargs=options
            )
        else:
            delimiter = "\t" if suffix == ".tsv" else like.delimiter if like else ","
            mark = "," if like and like.decimal == "comma" else "."
            _write_text(file, _defused(result), delimiter, mark)


def as_frame(array: np.ndarray) -> pd.DataFrame:
    """With flat rows, and columns named 0, 1, 2 and so on."""
    return pd.DataFrame(array.reshape(len(array), -1), copy=False).rename(columns=str)


def _without_zones(frame: pd.DataFrame) -> pd.DataFrame:
    """A sheet's times have no zone, so a time that has one is written as ISO text."""

    def spell(cell: object) -> object:
        return cell.isoformat() if isinstance(cell, datetime | time) and cell.tzinfo else cell

    frame = frame.copy(deep=False)
    for name in [name for name, dtype in frame.dtypes.items() if dtype.kind in "MO"]:
        frame[name] = frame[name].map(spell, na_action="ignore")
    return frame


def _write_text(file: IO[bytes], frame: pd.DataFrame, delimiter: str, mark: str) -> None:
    """pandas would spend most of its time on spelling floats, which Arrow does far faster."""
    floats = [k for k, kind in enumerate(frame.dtypes) if kind in (np.float32, np.float64)]
    rows = max(1, BLOCK_CELLS // frame.shape[1])
    for start in range(0, len(frame), rows):
        block = frame.iloc[start : start + rows]
        columns = [column for _, column in block.items()]
        for k in floats:
            columns[k] = _spelled(columns[k], mark)
        pd.concat(columns, axis=1).to_csv(
            file, header=not start, index=False, sep=delimiter, decimal=mark
        )


def _spelled(numbers: pd.Series, mark: str) -> pd.Series:
    """With the fewest digits that read back as the same number."""
    text = pa.array(numbers, from_pandas=True).cast(pa.string())
    # Without its ".0", a column of whole numbers would be read back as integers.
    whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    text = pc.if_else(whole, pc.binary_join_element_wise(text, ".0", ""), text)
    if mark != ".":
        text = pc.replace_substring(text, ".", mark)
    return pd.Series(
        text.fill_null("").to_numpy(zero_copy_only=False), numbers.index, object, numbers.name
    )


def _defused(frame: pd.DataFrame) -> pd.DataFrame:
    def defuse(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    text = [name for name in frame.columns if frame[name].dtype.kind == "O"]
    frame = frame.copy(deep=False)
    for name in text:
        frame[name] = frame[name].map({cell: defuse(cell) for cell in frame[name].unique()})
    return frame.rename(columns=defuse)


def write_images(folder: Path, pixels: np.ndarray, files: Sequence[str]) -> None:
    """Each image under its file's own name: as a PNG, or as a TIFF with a page for each channel."""
    claim(folder, "images")
    fits_png = pixels.dtype == np.uint8 and pixels.shape[1] in (1, 3)
    endings = (".png",) if fits_png else (".tif", ".tiff")
    for image, name in zip(pixels, files, strict=True):
        # a.jpg becomes a.jpg.png, which cannot collide with a.bmp.
        path = folder / (name if name.lower().endswith(endings) else name + endings[0])
        path.parent.mkdir(parents=True, exist_ok=True)
        if fits_png:
            Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)).save(path)
        else:
            import tifffile

            tifffile.imwrite(path, image, photometric="minisblack")

"""Writing a command's result in the format that its file name asks for."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from pretrain.data.table import Table
from pretrain.errors import UserError
from pretrain.folders import claim, write

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
ARRAYS = (".npy", ".npz")
# What a spreadsheet would run as a formula: not a lone sign, and not a signed number.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![+-]*$|[\d\s.,%$€£¥]*([eE][+-]?\d+)?$)")


def write_result(path: Path, result: pd.DataFrame | np.ndarray, like: Table | None = None) -> None:
    """A text file takes the delimiter and the decimal mark of `like`."""
    suffix, content = path.suffix.lower(), io.BytesIO()
    if suffix in ARRAYS:
        if isinstance(result, pd.DataFrame) and any(
            kind.kind not in "fiu" for kind in result.dtypes
        ):
            raise UserError(
                f"the result has text, which {suffix} cannot hold; use out={path.stem}.csv"
            )
        np.save(content, result) if suffix == ".npy" else np.savez(content, X=result)
    else:
        if isinstance(result, np.ndarray):
            result = pd.DataFrame(result.reshape(len(result), -1)).rename(columns=str)
        if suffix == ".parquet":
            result.to_parquet(content, index=False)
        elif suffix == ".xlsx":
            options = {"strings_to_formulas": False, "strings_to_urls": False}
            result.to_excel(
                content, index=False, engine="xlsxwriter", engine_kwargs={"options": options}
            )
        else:
            delimiter = "\t" if suffix == ".tsv" else like.delimiter if like else ","
            mark = "," if like and like.decimal == "comma" else "."
            _defused(result).to_csv(content, index=False, sep=delimiter, decimal=mark)
    write(path, content.getbuffer())


def _defused(frame: pd.DataFrame) -> pd.DataFrame:
    def defuse(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    text = [name for name in frame.columns if frame[name].dtype.kind == "O"]
    frame = frame.copy(deep=False)
    for name in text:
        frame[name] = frame[name].map({cell: defuse(cell) for cell in frame[name].unique()})
    return frame.rename(columns=defuse)


def write_images(folder: Path, pixels: np.ndarray, files: Sequence[str]) -> None:
    """Bytes as (rows, channels, height, width), each as a PNG under its file's own name."""
    claim(folder, "images")
    for image, name in zip(pixels, files, strict=True):
        # a.jpg becomes a.jpg.png, which cannot collide with a.bmp.
        path = folder / (name if name.lower().endswith(".png") else f"{name}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)).save(path)

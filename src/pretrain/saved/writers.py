"""Writing a command's result in the format that its file name asks for."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from pretrain.data.table import Table
from pretrain.errors import UserError
from pretrain.folders import claim, replacing

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
ARRAYS = (".npy", ".npz")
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
        result = pd.DataFrame(result.reshape(len(result), -1)).rename(columns=str)
    if suffix == ".xlsx" and (len(result) >= 2**20 or result.shape[1] > 2**14):
        raise UserError(f"the result is too large for a sheet; use out={path.stem}.csv")
    with replacing(path) as file:
        if suffix == ".parquet":
            result.to_parquet(file, index=False)
        elif suffix == ".xlsx":
            options = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
            result.to_excel(file, index=False, engine="xlsxwriter", engine_kwargs=options)
        else:
            delimiter = "\t" if suffix == ".tsv" else like.delimiter if like else ","
            mark = "," if like and like.decimal == "comma" else "."
            _defused(result).to_csv(file, index=False, sep=delimiter, decimal=mark)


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

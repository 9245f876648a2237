"""Generated inputs of any size, in the forms that users bring."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

CLASSES = 5


def table(rows: int, numbers: int = 20) -> pd.DataFrame:
    """Numbers, some with gaps; categories; a date; and the classes, as `label`."""
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=rows)
    values = rng.normal(size=(CLASSES, numbers))[labels] + rng.normal(size=(rows, numbers))
    values[:, :2][rng.random((rows, 2)) < 0.05] = np.nan
    frame = pd.DataFrame(values.round(4)).add_prefix("measure ")
    for kinds in (3, 10, 30):
        names = np.array([f"kind {k}" for k in range(kinds)])
        frame[f"one of {kinds}"] = names[rng.integers(kinds, size=rows)]
    frame["day"] = np.datetime64("2020-01-01") + rng.integers(1000, size=rows)
    return frame.assign(label=np.array(list("abcde"))[labels])


def pictures(rows: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Colour images as (rows, side, side, 3) bytes, and their classes."""
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=rows)
    coarse = rng.integers(100, size=(CLASSES, 4, 4, 3), dtype=np.uint8)[labels]
    # Each has a pattern of its own too, or a class's pictures would count as copies of one.
    coarse += rng.integers(100, size=coarse.shape, dtype=np.uint8)
    patterns = coarse.repeat(side // 4, 1).repeat(side // 4, 2)
    return patterns + rng.integers(56, size=(rows, side, side, 3), dtype=np.uint8), labels


def write_pictures(folder: Path, rows: int, side: int) -> Path:
    """JPEG files, in a folder for each class."""
    for number, (pixels, label) in enumerate(zip(*pictures(rows, side), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / str(label) / f"{number}.jpg")
    return folder

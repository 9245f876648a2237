"""Python objects that hold rows or labels, as arrays and columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps

from pretrain.data.readers.arrays import as_array, as_column
from pretrain.errors import UserError

MAX_KEPT_SIDE = 320


def read_dataset(dataset: Any) -> tuple[list[Any], list[Any] | None]:
    """The inputs and labels of a torch `Dataset` of x or (x, y). Each item is read once."""
    items: Iterable[Any] = dataset
    if not isinstance(dataset, torch.utils.data.IterableDataset):
        items = (dataset[k] for k in range(len(dataset)))
    inputs, labels = [], []
    for item in items:
        parts = item if isinstance(item, tuple | list) else (item,)
        if isinstance(item, dict) or len(parts) not in (1, 2):
            raise UserError("each item of a Dataset must be x or (x, y)")
        inputs.append(_reduced(parts[0]) if isinstance(parts[0], Image.Image) else parts[0])
        labels.append(parts[1] if len(parts) == 2 else None)
    return inputs, None if all(label is None for label in labels) else labels


def _reduced(image: Image.Image) -> Image.Image:
    """So that a data set of large photographs is not held at full size."""
    if max(image.size) <= MAX_KEPT_SIDE:
        return image.copy()
    return ImageOps.contain(image, (MAX_KEPT_SIDE, MAX_KEPT_SIDE))


def holds(data: object, item: type) -> bool:
    """Whether `data` is a list, series or one-axis array of `item`s, some of which may be gaps."""
    if not isinstance(data, list | tuple | pd.Series | np.ndarray) or getattr(data, "ndim", 1) != 1:
        return False
    return any(isinstance(row, item) for row in data)


def stack_rows(data: Any, origin: str) -> np.ndarray:
    if holds(data, torch.Tensor):
        data = [as_array(row, origin) for row in data]
    return as_array(data, origin)


def label_column(labels: Any, rows: int) -> Any:
    """One label for each row, by position; None and NaN mean that there is none."""
    if isinstance(labels, pd.DataFrame) and labels.shape[1] == 1:
        labels = labels.iloc[:, 0]
    if isinstance(labels, pd.Series | pd.Categorical):
        column = pd.Series(labels).array
    else:
        # As objects, since NumPy would turn a NaN among words into the word "nan".
        if isinstance(labels, list | tuple):
            labels = np.array([y.tolist() if hasattr(y, "tolist") else y for y in labels], object)
        column = pd.Series(as_column(as_array(labels, "y")).tolist()).array
    if len(column) != rows:
        raise UserError(f"y has {len(column):,} values, and needs one for each of {rows:,} rows")
    return column

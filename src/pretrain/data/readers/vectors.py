"""Columns that hold a vector in each cell, such as embeddings."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from pretrain.data.readers.table import Column

# Two numbers in brackets are more likely an interval, which is a category.
_WRITTEN_VECTOR = re.compile(r"\[\s*[-+.\deE]+([,\s]+[-+.\deE]+){2,}\s*\]")


def expand_vectors(columns: Iterable[tuple[object, Column]]) -> Iterator[tuple[object, Column]]:
    """The columns, with a column `v` of equally long vectors as `v[0]`, `v[1]` and so on."""
    for name, column in columns:
        matrix = _as_matrix(column) if _starts_with_vector(column) else None
        if matrix is None:
            yield name, column
        elif isinstance(column, pd.Series):
            yield from ((f"{name}[{k}]", pd.Series(part)) for k, part in enumerate(matrix.T))
        else:
            parts = (pa.chunked_array([part]).cast(pa.string()) for part in matrix.T)
            yield from ((f"{name}[{k}]", part) for k, part in enumerate(parts))


def _starts_with_vector(column: Column) -> bool:
    if isinstance(column, pd.Series):
        first = next(iter(column.dropna()), None) if column.dtype.kind == "O" else None
    else:
        first = next((cell.as_py() for cell in column if cell.is_valid), None)
    if isinstance(first, str):
        return bool(_WRITTEN_VECTOR.fullmatch(first))
    return isinstance(first, list | tuple | np.ndarray)


def _as_matrix(column: Column) -> np.ndarray | None:
    """None unless all are vectors of numbers of one length. An empty cell is a row of gaps."""
    found = column if isinstance(column, pd.Series) else column.to_pandas()
    filled = found.notna().to_numpy()
    vectors = [
        cell.strip("[]").replace(",", " ").split() if isinstance(cell, str) else cell
        for cell in found[filled]
    ]
    try:
        values = np.array(vectors, float).reshape(len(vectors), -1)
    except (ValueError, TypeError):
        return None
    matrix = np.full((len(found), values.shape[1]), np.nan)
    matrix[filled] = values
    return matrix

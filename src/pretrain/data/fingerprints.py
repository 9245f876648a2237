"""A 64-bit number for each row's inputs, which finds identical rows across files and runs."""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows

# Numbers are hashed in blocks that stay in the processor's cache.
BLOCK_VALUES = 2**16


def fingerprint(source: Source, columns: Mapping[str, str]) -> np.ndarray:
    """Of each row of an array, or of each row's cells in `columns`."""
    if isinstance(source.inputs, Table):
        return _table_fingerprint(source.inputs, columns)
    digests = bytearray()
    for chunk in Rows(source.inputs).chunks():
        # Adding 0 turns -0.0 into 0.0.
        for row in (chunk + 0).contiguous().numpy():
            digests += hashlib.sha256(row).digest()[:8]
    return np.frombuffer(digests, np.int64)


def _table_fingerprint(table: Table, columns: Mapping[str, str]) -> np.ndarray:
    """What pandas' `hash_pandas_object` gives for these columns, which saved runs hold.

    The columns' hashes are combined here, since building a frame is slow for a wide table.
    """
    combined = np.full(len(table), 0x345678, np.uint64)
    multiplier = 1000003
    for position, hashes in enumerate(_column_hashes(table, columns)):
        combined ^= hashes
        combined *= multiplier
        multiplier += 82520 + 2 * (len(columns) - position)
    return (combined + np.uint64(97531)).view(np.int64)


def _column_hashes(table: Table, columns: Mapping[str, str]) -> Iterator[np.ndarray]:
    """For `columns` that start with all the numbers and dates."""
    text = [name for name, kind in columns.items() if kind not in ("numeric", "date")]
    numbers = table.matrix(columns)[:, : len(columns) - len(text)].T
    for block in np.array_split(numbers, 1 + numbers.size // BLOCK_VALUES):
        # All gaps get the same bits, and so do -0.0 and 0.0.
        values = np.where(np.isnan(block), np.nan, block + 0.0)
        yield from pd.util.hash_array(values.ravel()).reshape(values.shape)
    for name in text:
        yield text_hashes(table, name)


def text_hashes(table: Table, name: str) -> np.ndarray:
    texts, codes = table.distinct(name)
    return pd.util.hash_array(np.array(texts, object), categorize=False)[codes]

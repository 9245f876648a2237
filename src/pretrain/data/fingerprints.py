"""A 64-bit number for each row's inputs, which finds identical rows across files and runs."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows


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
    for position, (name, kind) in enumerate(columns.items()):
        combined ^= cell_hashes(table, name, kind)
        combined *= np.uint64(multiplier % 2**64)
        multiplier += 82520 + 2 * (len(columns) - position)
    return (combined + np.uint64(97531)).view(np.int64)


def cell_hashes(table: Table, name: str, kind: str) -> np.ndarray:
    if kind in ("numeric", "date"):
        values = table.values(name, kind)
        # All gaps get the same bits, and so do -0.0 and 0.0.
        return pd.util.hash_array(np.where(values == values, values + 0.0, np.nan))
    texts, codes = table.distinct(name)
    return pd.util.hash_array(np.array(texts, object), categorize=False)[codes]

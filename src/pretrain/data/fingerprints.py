"""A 64-bit number for each row's inputs, which finds identical rows across files and runs."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from pretrain.data.columns import Kind
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows


def fingerprint(source: Source, columns: Mapping[str, Kind]) -> np.ndarray:
    if isinstance(table := source.inputs, Table):
        read = {"numeric": table.numbers, "date": table.days}
        frame = pd.DataFrame(
            # Adding 0 turns -0.0 into 0.0.
            {n: read[k](n) + 0.0 if k in read else table.text(n).array for n, k in columns.items()}
        )
        return pd.util.hash_pandas_object(frame, index=False).to_numpy().view(np.int64)
    digests = bytearray()
    for chunk in Rows(table).chunks():
        for row in (chunk + 0).contiguous().numpy():
            digests += hashlib.sha256(row).digest()[:8]
    return np.frombuffer(digests, np.int64)

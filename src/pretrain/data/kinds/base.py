"""What every kind of input has in common."""

import math

from torch import Tensor

from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows

# Statistics come from at most this many values, spread over the training rows.
MAX_FITTED_VALUES = 2**23


def sample_for_fitting(rows: Rows) -> Tensor:
    return rows.spaced(
        max(500, MAX_FITTED_VALUES // max(1, math.prod(rows.values.shape[1:])))
    ).tensor()


def shape_text(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def describe(source: Source) -> str:
    found = (
        "a table"
        if isinstance(source.inputs, Table)
        else f"rows of {shape_text(source.inputs.shape[1:])}"
    )
    return f"{source.origin} holds {found}"

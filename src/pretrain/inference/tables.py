"""Rebuilt rows as a table: gaps filled, and other cells kept as they were typed."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from torch import Tensor

from pretrain.data.kinds import Inputs
from pretrain.data.kinds.table import TableInputs
from pretrain.data.readers.cells import BLANKS
from pretrain.data.readers.table import Table

FILLING_ROUNDS = 3


def as_table(inputs: Inputs) -> TableInputs | None:
    """The inputs, if they are the user's own columns, whether named or those of an array."""
    return inputs if isinstance(inputs, TableInputs) and inputs.reads_values else None


def with_gaps_filled(
    inputs: Inputs, rebuild: Callable[[Tensor], Tensor], values: Tensor, blanks_only: bool
) -> Tensor:
    """Rebuild rows several times, since each round starts from better guesses for their gaps."""
    table, rebuilt = as_table(inputs), rebuild(values)
    gaps = table.gaps(values) if table else ~values.isfinite()
    if gaps.any():
        for _ in range(FILLING_ROUNDS):
            rebuilt = rebuild(rebuilt.where(gaps, values))
    return rebuilt.where(gaps, values) if blanks_only else rebuilt


def named(inputs: Inputs, values: np.ndarray) -> pd.DataFrame:
    """Rows under the names of the columns that they were read from. A signal's are its steps."""
    table = as_table(inputs)
    return table.frame(values) if table else pd.DataFrame(values[:, 0], columns=[*inputs.columns])


def rewritten(table: Table, rebuilt: pd.DataFrame, blanks_only: bool) -> pd.DataFrame:
    """The table with its input columns replaced, or only their gaps; other cells stay as typed."""
    changed = {}
    for name, column in rebuilt.set_axis(table.frame.index).items():
        if column.dtype.kind == "M" and ":" not in "".join(table.text(name)[:100]):
            column = column.dt.round("D")
        changed[table.find(name)] = _in_gaps(column, table, name) if blanks_only else column
    return pd.DataFrame(dict(table.frame.items()) | changed).reset_index(drop=True)


def _in_gaps(guesses: pd.Series, table: Table, name: str) -> pd.Series:
    """The table's own column, with the guesses where it has no value."""
    given, is_category = table.frame[table.find(name)], guesses.dtype.kind not in "fM"
    gaps = table.text(name).isin(BLANKS).to_numpy() if is_category else table.gaps(name)
    if not np.any(gaps):
        return given
    if not is_category and given.dtype.kind == "O":
        guesses = _as_typed(guesses, table, name)
    return given.astype(object).mask(gaps, guesses).infer_objects()


def _as_typed(column: pd.Series, table: Table, name: str) -> pd.Series:
    """Numbers or dates, written as the table writes its own."""
    if column.dtype.kind == "M":
        layout = table.date_formats[name]
        return column.dt.strftime(layout) if "%" in layout else column.astype(str)
    return column.map(repr).str.replace(".", "," if table.decimal == "comma" else ".")

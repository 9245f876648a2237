"""The target column: classes as typed, or values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pretrain.config.data import DataConfig
from pretrain.data.columns import FEW_VALUES, MAX_CATEGORIES, holds_numbers
from pretrain.data.readers.cells import BLANKS
from pretrain.data.readers.table import Table
from pretrain.errors import UserError


def read_targets(
    tables: Sequence[Table], name: str, config: DataConfig, arrays: bool = False
) -> tuple[list[np.ndarray], list[str] | None]:
    """Each table's targets, NaN where there is none, and the classes (None for regression)."""
    labels = [table.text(name).replace([*BLANKS, config.unlabelled or ""], "") for table in tables]
    if (labels[0] == "").all():
        raise UserError(
            f"{tables[0].origin} has no label in {name}; fill some in, or use data.task=none"
        )
    task = _infer_task(tables[0], name, labels[0], arrays) if config.task == "auto" else config.task
    if task == "regression":
        return [_values(*pair, name) for pair in zip(tables, labels, strict=True)], None

    seen = set(pd.concat(labels).unique()) - {""}
    # Two programs may have written the same class as 1 and 1.0.
    spelling = {label: label[:-2] for label in seen if label.endswith(".0") and label[:-2] in seen}
    classes = sorted(seen - set(spelling), key=_natural_order)
    if not 2 <= len(classes) <= MAX_CATEGORIES:
        raise UserError(
            f"{name} has {len(classes):,} distinct labels, and classification takes 2 to "
            f"{MAX_CATEGORIES:,}; check data.target and data.task"
        )
    if config.unlabelled is None and tables[0].is_typed(name) and classes[:3] == ["-1", "0", "1"]:
        raise UserError(
            f"-1 in {name} may mean no label; set data.unlabelled=-1, "
            "or data.unlabelled= if it is a class"
        )
    numbers = [pd.Index(classes).get_indexer(column.replace(spelling)) for column in labels]
    return [np.where(number < 0, np.nan, number) for number in numbers], classes


def _infer_task(table: Table, name: str, labels: pd.Series, arrays: bool) -> str:
    """Regression for numbers, unless they are class numbers, only two, or codes like 007."""
    if not holds_numbers(table, name) or labels.str.fullmatch(r"0\d+").any():
        return "classification"
    values = table.try_numbers(name)[(labels != "").to_numpy()]
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) <= 2:
        return "classification"
    repeated = 2 * len(distinct) <= len(values)
    few = distinct[-1] - distinct[0] < FEW_VALUES or (repeated and len(distinct) <= FEW_VALUES)
    # Beside an array, 0, 1, 2, … are class numbers however many there are.
    numbered = arrays and repeated and distinct[0] <= 1 and (np.diff(distinct) == 1).all()
    whole = (distinct == distinct.round()).all()
    return "classification" if whole and (few or numbered) else "regression"


def _values(table: Table, labels: pd.Series, name: str) -> np.ndarray:
    values, given = table.try_numbers(name), (labels != "").to_numpy()
    if (bad := np.isnan(values) & given & ~table.gaps(name)).any():
        table.refuse(name, bad, "is not a number; mend it, or set data.task=classification")
    return np.where(given, values, np.nan)


def _natural_order(label: str) -> tuple[bool, int, str]:
    whole = label.removeprefix("-").isdecimal() and len(label) < 20
    return not whole, int(label) if whole else 0, label

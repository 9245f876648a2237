"""The target column: classes as typed, or values."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pretrain.config.data import DataConfig
from pretrain.data.columns import FEW_VALUES, MAX_CATEGORIES, holds_numbers
from pretrain.data.readers import cells
from pretrain.data.readers.table import Table, some
from pretrain.errors import UserError

# Whole numbers with more values than this are plainly a quantity.
MAX_DOUBTFUL_VALUES = 100
_PADDED_CODE = re.compile(r"0\d+")
_USUAL_GAPS = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "-1")


class Targets(NamedTuple):
    # Class numbers or values, and NaN for a row without a label.
    values: np.ndarray
    # None for regression.
    classes: list[str] | None
    warnings: list[str]


def read_targets(tables: Sequence[Table], name: str, config: DataConfig) -> Targets:
    """The targets of the training table's rows, followed by those of the test table."""
    first, warnings = tables[0], []
    numeric = holds_numbers(first, name)
    mark = config.unlabelled
    if mark and not any(_marked(table, name, mark).any() for table in tables):
        warnings.append(f"data.unlabelled={mark} matches no row of {name}")
    given = [has_label(table, name, mark, numeric) for table in tables]
    if not given[0].any():
        raise UserError(
            f"{first.origin} has no label in {name}; fill some in, or use data.task=none"
        )

    numbers = first.try_numbers(name)[given[0]]
    task: str = config.task
    doubtful = False
    if task == "auto":
        task, doubtful = _infer_task(first, name, numbers) if numeric else ("classification", False)
    if numeric and config.unlabelled is None:
        _ask_about_minus_one(name, numbers, task)
    if doubtful:
        other = "classification" if task == "regression" else "regression"
        warnings.append(
            f"{name} holds whole numbers, which may be classes or amounts, and was taken for "
            f"{task}; if that is wrong, set data.task={other}"
        )
    if task == "regression":
        parts = [_values(table, name, rows) for table, rows in zip(tables, given, strict=True)]
        return Targets(np.concatenate(parts), None, warnings)
    values, classes = _classes(tables, name, given)
    return Targets(values, classes, warnings + _check_classes(name, classes, numeric, config))


def has_label(table: Table, name: str, mark: str | None, numeric: bool | None = None) -> np.ndarray:
    """Which rows hold neither a blank nor `mark`, nor, if the labels are numbers, a gap."""
    if numeric is None:
        numeric = holds_numbers(table, name)
    return ~_marked(table, name, mark) & ~(table.gaps(name) if numeric else table.blanks(name))


def class_key(label: str) -> str:
    """Labels with the same key are one class: they differ only in spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", label).split())


def _marked(table: Table, name: str, mark: str | None) -> np.ndarray:
    if not mark:
        return np.zeros(len(table), bool)
    texts, codes = table.distinct(name)
    return table.matches(texts, [mark])[codes]


def _infer_task(table: Table, name: str, numbers: np.ndarray) -> tuple[str, bool]:
    """The task for a target of numbers, and whether that was a close call."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(distinct) <= 2 or table.is_declared_categorical(name):
        return "classification", False
    if (distinct % 1).any():
        return "regression", False
    if any(map(_PADDED_CODE.fullmatch, table.distinct(name).values)):
        return "classification", False
    span = distinct[-1] - distinct[0] + 1
    repeated = counts.mean() >= 2
    numbered = distinct[0] in (0, 1) and len(distinct) >= 0.9 * span
    if span <= FEW_VALUES or (repeated and len(distinct) <= FEW_VALUES):
        # Counts and ratings thin out towards their ends; class numbers seldom do.
        return "classification", not numbered or counts.max() > 3 * counts.min()
    even = counts.max() <= 3 * counts.mean() or counts.min() >= 3
    if repeated and numbered and even and len(distinct) <= MAX_CATEGORIES:
        return "classification", True
    return "regression", repeated and (numbered or len(distinct) <= MAX_DOUBTFUL_VALUES)


def _ask_about_minus_one(name: str, numbers: np.ndarray, task: str) -> None:
    """scikit-learn marks unlabelled rows with -1. Beside one other value, it is a class."""
    others = np.unique(numbers[numbers != -1])
    # One or two amounts of -1 may be chance.
    often = (numbers == -1).sum() >= (3 if task == "regression" else 1)
    if often and len(others) > 1 and others[0] >= 0:
        raise UserError(
            f"-1 in {name} may mean no label; set data.unlabelled=-1, "
            "or data.unlabelled= if it is a label"
        )


def _values(table: Table, name: str, given: np.ndarray) -> np.ndarray:
    values = table.try_numbers(name)
    if (bad := np.isnan(values) & given & ~table.gaps(name)).any():
        table.refuse(name, bad, "is not a number; mend it, or set data.task=classification")
    return np.where(given, values, np.nan)


def _classes(
    tables: Sequence[Table], name: str, given: list[np.ndarray]
) -> tuple[np.ndarray, list[str]]:
    """Each row's class number, and the classes under their shortest spellings."""
    keys, spellings = [], defaultdict(set)
    for table, rows in zip(tables, given, strict=True):
        texts, codes = table.distinct(name)
        used = np.unique(codes[rows])
        # No spellings could merge so many, and comparing them would take long.
        if len(used) > 10 * MAX_CATEGORIES:
            _check_class_count(name, len(used))
        numbers = cells.to_numbers(texts, table.decimal)
        keys.append([_key(text, number) for text, number in zip(texts, numbers, strict=True)])
        for code in used:
            spellings[keys[-1][code]].add(texts[code])
    _check_class_count(name, len(spellings))
    names = {key: min(sorted(texts), key=len) for key, texts in spellings.items()}
    ordered = sorted(names, key=lambda key: _natural_order(names[key]))
    number_of = {key: number for number, key in enumerate(ordered)}
    parts = []
    for table, table_keys, rows in zip(tables, keys, given, strict=True):
        numbers = np.array([number_of.get(key, np.nan) for key in table_keys], float)
        parts.append(np.where(rows, numbers[table.distinct(name).codes], np.nan))
    return np.concatenate(parts), [names[key] for key in ordered]


def _check_class_count(name: str, count: int) -> None:
    if not 2 <= count <= MAX_CATEGORIES:
        raise UserError(
            f"{name} has {count:,} distinct labels, and classification takes 2 to "
            f"{MAX_CATEGORIES:,}; check data.target and data.task"
        )


def _key(label: str, number: float) -> str:
    """Two programs may write one class as 1 and 1.0, but 007 and 1.10 are codes."""
    whole = number.is_integer() and abs(number) < 2**53 and not _PADDED_CODE.fullmatch(label)
    return str(int(number)) if whole else class_key(label)


def _check_classes(name: str, classes: list[str], numeric: bool, config: DataConfig) -> list[str]:
    """Warnings of classes that may be none. Raises if two may be one, spelled differently."""
    warnings = []
    by_case = defaultdict(list)
    for label in classes:
        by_case[label.casefold().removesuffix(".")].append(label)
    if alike := [" and ".join(labels) for labels in by_case.values() if len(labels) > 1]:
        problem = f"{name} has labels that differ only in case or a full stop ({some(alike, 3)})"
        if config.task == "auto":
            raise UserError(
                f"{problem}; spell them alike, or set data.task=classification to keep them apart"
            )
        warnings.append(f"{problem}; they are separate classes")
    if config.unlabelled is None and not numeric:
        warnings += [
            f"{label} in {name} is a class; if it means no label, set data.unlabelled={label}"
            for label in classes
            if label in _USUAL_GAPS
        ]
    return warnings


def _natural_order(label: str) -> tuple[bool, int, str]:
    whole = label.removeprefix("-").isdecimal() and len(label) < 20
    return not whole, int(label) if whole else 0, label

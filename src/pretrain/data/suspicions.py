"""Signs that a table would give a score that means nothing."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table, some, without_marks
from pretrain.data.targets import Targets
from pretrain.errors import UserError

# A code for a gap lies further from the other values than this many times their range.
SENTINEL_DISTANCE = 3
_NINES = re.compile(r"-?99+(\.\d*)?")

# A column restates the target if rows that it puts side by side differ in their targets by less
# than this share of what chance gives: first for classes, then for ranks of values.
CLASS_TOLERANCE, RANK_TOLERANCE = 0.03, 0.002
# With fewer differences by chance than this, one of many columns could do so by luck.
MIN_CHANCE_DIFFERENCES = 12
# All columns are tried on a few rows, and the suspects on more.
FEW_ROWS, MORE_ROWS = 64, 5000
# Of an array, which may be larger than memory, about this many values are looked at.
MAX_ARRAY_VALUES = 2**24


def suspect_values(
    source: Source, columns: Mapping[str, str], target: str | None, targets: Targets
) -> list[str]:
    """Warnings about the rows of a table or a matrix. Raises if a value may stand for a gap."""
    inputs, missing = source.inputs, source.annotations.missing
    y = targets.values[: len(source)]
    if isinstance(inputs, Table):
        values, names = inputs.matrix(columns), list(columns)
        quantities = sum(kind in ("numeric", "date") for kind in columns.values())
    elif inputs.ndim == 2 and source.kind == "table":
        step = 1 + inputs.size // MAX_ARRAY_VALUES
        values, y = without_marks(np.asarray(inputs[::step], float), missing), y[::step]
        quantities = values.shape[1]
        names = [f"column {number}" for number in range(1, quantities + 1)]
    else:
        values, names, quantities = np.empty((len(y), 0)), [], 0

    warnings = check_sentinels(values[:, :quantities], names, answered=bool(missing))
    if target is None:
        return warnings
    # Among classes, a code for a gap would be a class.
    numbers = source.annotations.try_numbers(target)
    numbers = np.where(np.isnan(targets.values[: len(source)]), np.nan, numbers)
    warnings += check_sentinels(numbers[:, None], [target], answered=bool(missing))
    copies = restating_columns(values, y, targets.classes is not None, quantities)
    if len(copies):
        warnings.append(
            f"{target} can be read off {some([names[k] for k in copies], 4)} alone; if that will "
            "not be known for new rows, leave it out (data.ignore)"
        )
    return warnings


def check_sentinels(values: np.ndarray, names: Sequence[str], answered: bool) -> list[str]:
    """Ask about a value such as -999 far from the rest of its column, or warn if `answered`."""
    found: dict[float, list[str]] = {}
    for ends in (np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)):
        # Codes are negative whole numbers, or all nines.
        coded = [
            end for end in np.unique(ends[(ends % 1 == 0) | (abs(ends) > 99)]) if _is_code(end)
        ]
        for column in np.flatnonzero(np.isin(ends, coded)).tolist():
            if _stands_apart(values[:, column], ends[column]):
                found.setdefault(ends[column], []).append(names[column])
    problems = [
        (f"{code:.12g} stands far from the other values of {some(columns, 4)}", code)
        for code, columns in found.items()
    ]
    if problems and not answered:
        problem, code = problems[0]
        raise UserError(
            f"{problem}; set data.missing={code:.12g} if it marks a gap, "
            "or data.missing=nan if it is a real value"
        )
    return [f"{problem}, and is taken as a real value" for problem, _ in problems]


def _is_code(value: float) -> bool:
    return bool(_NINES.fullmatch(f"{value:.12g}") or (value < 0 and value % 1 == 0))


def _stands_apart(column: np.ndarray, code: float) -> bool:
    nines = bool(_NINES.fullmatch(f"{code:.12g}"))
    # Surveys have families of codes, such as 97, 98 and 99.
    margin = 0.03 * abs(code) if nines else 0
    rest = np.unique(column[np.abs(column - code) > margin])
    distance = np.abs(rest - code).min(initial=np.inf)
    repeated = len(rest) > 2 and (column == code).sum() > 2
    if nines and code < 0:
        # Few real values are -99 or -999, so less evidence will do.
        return bool(len(rest) > 1 and (repeated or code <= -999) and distance > -code / 2)
    return bool(repeated and distance > SENTINEL_DISTANCE * (rest[-1] - rest[0]))


def restating_columns(
    values: np.ndarray, targets: np.ndarray, classify: bool, quantities: int
) -> np.ndarray:
    """The positions of the columns from which, each alone, the target can be read off.

    The first `quantities` columns are numbers; the others are the codes of categories.
    """
    labelled = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(targets)))
    suspects = np.arange(values.shape[1])
    tolerance = CLASS_TOLERANCE if classify else RANK_TOLERANCE
    for count in (FEW_ROWS, MORE_ROWS):
        rows = labelled[:count]
        if len(rows) < 2 or not len(suspects):
            return suspects[:0]
        x = np.nan_to_num(values[rows][:, suspects], nan=-np.inf)
        found, chance = _differences(x, targets[rows], classify, suspects < quantities)
        if count == FEW_ROWS:
            suspects = suspects[found <= 0.3 * chance]
        else:
            suspects = suspects[(found <= tolerance * chance) & (chance >= MIN_CHANCE_DIFFERENCES)]
    return suspects


def _differences(
    x: np.ndarray, y: np.ndarray, classify: bool, ordered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each column, how much neighbours in its order differ in `y`, and would by chance.

    In a column of codes, only rows with the same code are neighbours.
    """
    order = x.argsort(axis=0, kind="stable")
    x = np.take_along_axis(x, order, axis=0)
    ties = x[1:] == x[:-1]
    coded = ~ordered | (ties.mean(0) > 0.75)
    # Codes that seldom repeat say nothing about most rows.
    neighbours = ~coded | (ties & (ties.mean(0) > 0.5))
    _, index, counts = np.unique(y, return_inverse=True, return_counts=True)
    if classify:
        differences = index[order][1:] != index[order][:-1]
        by_chance = 1 - ((counts / len(y)) ** 2).sum()
        # Even a perfect column of numbers steps from each class to the next.
        steps = np.where(coded, 0, len(counts) - 1)
    else:
        ranks = (counts.cumsum() - counts / 2)[index]
        differences = np.diff(ranks[order], axis=0) ** 2 / max(2 * ranks.var(), 1e-9)
        by_chance, steps = float(len(counts) > 1), np.zeros(len(coded))
    chance = np.maximum(by_chance * neighbours.sum(0) - steps, 0)
    return (differences * neighbours).sum(0) - steps, chance

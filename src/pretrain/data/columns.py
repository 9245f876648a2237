"""What each column of a table is taken for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import numpy as np

from pretrain.config.data import DataConfig
from pretrain.data.readers import cells
from pretrain.data.readers.table import Table
from pretrain.errors import UserError

Kind = Literal["numeric", "date", "categorical"]

MAX_CATEGORIES = 1000
# A column with no more values than this may mix numbers and words, as in 2, 3, 4, "5+".
FEW_VALUES = 20
_DECORATED_NUMBER = r"[<>~]?[+-]?(?:\d*[.,]\d+ ?\D{0,5}|\d+ \D{1,5})"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|index|key|no|nr|row|uuid))$|[a-z]I[Dd]$|^(column 1|Unnamed: 0)$"
)


def choose_columns(
    table: Table, config: DataConfig, reserved: Sequence[str], notes: list[str]
) -> dict[str, Kind]:
    """The input columns and their kinds. `reserved` columns serve as target, group or time."""
    forced: dict[str, str] = {}
    for kind in ("numeric", "categorical", "ignore"):
        forced |= {table.find(name): kind for name in getattr(config, kind)}
    found = defaultdict(list)
    for name in table.names:
        if name not in reserved:
            found[forced.get(name) or _infer(table, name)].append(name)
    for name in found["categorical"]:
        if (count := table.text(name).nunique()) > MAX_CATEGORIES:
            raise UserError(
                f"column {name} has {count:,} categories and the limit is {MAX_CATEGORIES:,}; "
                "merge some, or list it in data.ignore"
            )
    kinds: tuple[Kind, ...] = ("numeric", "date", "categorical")
    notes += [f"{kind}: {some(found[kind])}" for kind in kinds if found[kind]]
    notes += [f"dropped ({why}): {some(names)}" for why, names in found.items() if why not in kinds]
    chosen = {name: kind for kind in kinds for name in found[kind]}
    if not chosen:
        reasons = ", ".join(why for why, names in found.items() if names) or "there is no other"
        raise UserError(f"{table.origin} has no column to learn from ({reasons})")
    return chosen


def some(names: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def holds_numbers(table: Table, name: str) -> bool:
    """True also if a few cells are not numbers: those are slips to refuse, not categories."""
    is_number = np.isfinite(table.try_numbers(name))
    if is_number.all() or table.is_typed(name):
        return True
    text, others = table.text(name), ~is_number & ~table.gaps(name)
    if text.nunique() <= FEW_VALUES:
        slips = not others.any() or text[others].value_counts().min() == 1
        return bool(slips and is_number.sum() > others.sum())
    # With the other decimal mark, a unit or a < before it, a number is still no category.
    numeric = is_number | text.str.fullmatch(_DECORATED_NUMBER).to_numpy()
    return bool(text[numeric].nunique() > text[others & ~numeric].nunique())


def _infer(table: Table, name: str) -> str:
    """A kind, or the reason for dropping the column."""
    if holds_numbers(table, name):
        values = table.numbers(name)
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) < 2:
            return "constant" if len(distinct) else "empty"
        unique = len(distinct) == len(values) and (distinct == distinct.round()).all()
        counts_rows = (
            len(values) >= FEW_VALUES and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
        )
        return "identifier" if unique and (counts_rows or _ID_NAME.search(name)) else "numeric"
    text = table.text(name)
    filled = text[~text.isin(cells.BLANKS)]
    if 2 * cells.look_like_dates(filled).sum() > len(filled) and cells.to_days(filled[:20]):
        return "date" if filled.nunique() > 1 else "constant"
    count = filled.nunique()
    if count == 0 or text.nunique() == 1:
        return "constant" if count else "empty"
    if count == len(text) or count > max(FEW_VALUES, len(filled) / 2):
        return "identifier or free text"
    return "categorical"

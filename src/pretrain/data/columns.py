"""What each column of a table is taken for."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pretrain.config.data import DataConfig
from pretrain.data.identifiers import MIN_IDS, is_named_as_id, numbers_are_ids
from pretrain.data.readers import cells
from pretrain.data.readers.dates import are_dates
from pretrain.data.readers.table import Table, some
from pretrain.errors import UserError

Kind = Literal["numeric", "date", "categorical", "text"]
INPUT_KINDS: tuple[Kind, ...] = ("numeric", "date", "categorical", "text")

MAX_CATEGORIES = 1000
MAX_ONE_HOT_INPUTS = 20_000
# A column with no more values than this may mix numbers and words, as in 2, 3, 4, "5+".
FEW_VALUES = 20
# What a long column is taken for is judged from this many of its different values.
SAMPLE_VALUES = 5000

# Reasons for dropping a column, as the user reads them.
IDENTIFIER = "identifier"
CODES = "identifier or free text"
SENTENCES = "free text; see data.text"
CONSTANT = "constant"

# With the other decimal mark, a short unit or a < before it, a number is still no category.
_DECORATED_NUMBER = re.compile(r"[<>~]?[+-]?(?:\d*[.,]\d+ ?\D{0,5}|\d+ \D{1,5})")
_NUMBER_WITH_UNIT = re.compile(r"[<>~]?[+-]?\d{1,3} ?\D{0,5}")


@dataclass(frozen=True)
class Columns:
    """A table's input columns, and what is worth keeping of those that were dropped."""

    inputs: Mapping[str, str] = field(default_factory=dict)
    # Ids, and codes such as ticket numbers. Rows that share one may be of the same person.
    codes: list[str] = field(default_factory=list)
    # The codes that tell rows apart, which are copied into predictions.
    identifiers: list[str] = field(default_factory=list)
    # The value of each column that has only one.
    constants: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def choose_columns(table: Table, config: DataConfig, reserved: Collection[str]) -> Columns:
    """Decide what each column is. Those in `reserved` serve as target, group or time."""
    if not len(table):
        raise UserError(f"{table.origin} has no rows")
    forced: dict[str, str] = {}
    for key in ("numeric", "categorical", "ignore"):
        forced |= {table.find(name): key for name in getattr(config, key)}
    found: dict[str, list[str]] = defaultdict(list)
    for name in table.names:
        if name not in reserved:
            found[forced.get(name) or _infer(table, name, config.kind == "signal")].append(name)

    if text := _text_column(table, config, found):
        kept = {"text": [text]}
    elif config.kind == "signal":
        kept = {"numeric": found["numeric"]}
    else:
        kept = {kind: found[kind] for kind in INPUT_KINDS}
    inputs = {name: kind for kind, names in kept.items() for name in names}
    if not inputs:
        reasons = ", ".join(why for why, names in found.items() if names) or "there is no other"
        raise UserError(f"{table.origin} has no column to learn from ({reasons})")
    _check_categories(table, kept.get("categorical", []))

    dropped: dict[str, list[str]] = defaultdict(list)
    for why, names in found.items():
        unused = [name for name in names if name not in inputs]
        dropped["another kind of input" if why in INPUT_KINDS else why] += unused
    unique = [name for name in dropped[CODES] if len(table.distinct(name).values) == len(table)]
    group = [table.find(config.group)] if config.group else []
    return Columns(
        inputs,
        codes=dropped[IDENTIFIER] + dropped[CODES],
        identifiers=dropped[IDENTIFIER] + unique + group,
        constants={name: max(table.distinct(name).values) for name in dropped[CONSTANT]},
        notes=[f"{kind}: {some(names)}" for kind, names in kept.items() if names]
        + [f"dropped ({why}): {some(names)}" for why, names in dropped.items() if names],
        warnings=[
            f"{name} is named like an id, but has few values and is an input; "
            f"if its rows belong together, set data.group={name}"
            for name in inputs
            if name not in forced and is_named_as_id(name)
        ],
    )


def code_columns(table: Table, names: list[str], config: DataConfig) -> list[str]:
    """Those of `names` that `choose_columns` would drop as ids or codes."""
    ignored = set(map(table.find, config.ignore))
    # A slip in a column that is no input does no harm.
    readable = [n for n in names if table.only_numbers(n) or not holds_numbers(table, n)]
    reasons = {name: _infer(table, name, False) for name in readable if name not in ignored}
    return [name for why in (IDENTIFIER, CODES) for name in reasons if reasons[name] == why]


def _text_column(table: Table, config: DataConfig, found: dict[str, list[str]]) -> str | None:
    """The column of sentences, if the user asks for one or the table has nothing else."""
    if config.text:
        return table.find(config.text)
    if config.kind == "text":
        names = found[SENTENCES] or found[CODES] or found["categorical"]
    elif config.kind == "auto" and not any(found[kind] for kind in INPUT_KINDS):
        names = found[SENTENCES]
    else:
        return None
    if len(names) > 1:
        raise UserError(f"{table.origin} has text in {some(names)}; choose one with data.text")
    if not names and config.kind == "text":
        raise UserError(f"{table.origin} has no column of sentences; name one with data.text")
    return names[0] if names else None


def _check_categories(table: Table, names: list[str]) -> None:
    counts = {name: len(_filled(table, name)) for name in names}
    largest = sorted(counts, key=lambda name: -counts[name])
    if largest and counts[largest[0]] > MAX_CATEGORIES:
        raise UserError(
            f"column {largest[0]} has {counts[largest[0]]:,} categories and the limit is "
            f"{MAX_CATEGORIES:,}; merge some, or list it in data.ignore"
        )
    if sum(counts.values()) > MAX_ONE_HOT_INPUTS:
        raise UserError(
            f"{table.origin} has {sum(counts.values()):,} categories in all and the limit is "
            f"{MAX_ONE_HOT_INPUTS:,}; list some of {some(largest, 4)} in data.ignore"
        )


def holds_numbers(table: Table, name: str) -> bool:
    """True also if a few cells are not numbers: those are slips to refuse, not categories."""
    numbers = table.try_numbers(name)
    if table.only_numbers(name):
        return table.is_typed(name) or not np.isnan(numbers).all()
    is_number = ~np.isnan(numbers)
    is_other = ~is_number & ~table.gaps(name)
    texts, codes = table.distinct(name)
    others, repeats = np.unique(codes[is_other], return_counts=True)
    if len(texts) <= FEW_VALUES:
        return bool(repeats.min() == 1 and is_number.sum() > is_other.sum())

    words = [texts[code] for code in others if not _DECORATED_NUMBER.fullmatch(texts[code])]
    number_count = len(np.unique(codes[is_number])) + len(others) - len(words)
    # Many different words among whole numbers make a column of codes, as in 113803 and PC 17599.
    code_count = sum(not _NUMBER_WITH_UNIT.fullmatch(word) for word in words)
    many_codes = code_count >= FEW_VALUES or code_count >= max(4, number_count / 10)
    if many_codes and not (numbers[is_number] % 1).any():
        return False
    return number_count > len(words)


def _infer(table: Table, name: str, signal: bool) -> str:
    """A kind of input, or the reason for dropping the column."""
    declared = table.is_declared_categorical(name)
    if declared or not holds_numbers(table, name):
        return _infer_from_text(table, name, declared)
    values = table.numbers(name)
    # Ids may be too long for a float to tell apart.
    if is_named_as_id(name) and len(_filled(table, name)) >= MIN_IDS and not np.any(values % 1 > 0):
        return IDENTIFIER
    # A signal keeps every step, even one that never varies.
    if signal and not is_named_as_id(name):
        return "numeric"
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if not low < high:
        return CONSTANT if low == high else "empty"
    return IDENTIFIER if numbers_are_ids(name, values, high - low + 1) else "numeric"


def _infer_from_text(table: Table, name: str, declared: bool) -> str:
    filled = _filled(table, name)
    if not filled or len(table.distinct(name).values) == 1:
        return CONSTANT if filled else "empty"
    sample = [text for text in filled[:SAMPLE_VALUES] if text.lower() not in cells.NO_NUMBER]
    if not declared and are_dates(sample):
        return "date" if len(filled) > 1 else CONSTANT

    count, rows = len(filled), int((~table.blanks(name)).sum())
    # A category with a handful of rows teaches little, and may well be one person's visits.
    rare = count == len(table) or count > max(FEW_VALUES, rows / 2) or count > max(50, rows / 5)
    many = count > MAX_CATEGORIES or (rare and not declared)
    if many and _are_sentences(sample):
        return SENTENCES
    if is_named_as_id(name) and (many or count >= MIN_IDS):
        return IDENTIFIER
    return CODES if many else "categorical"


def _filled(table: Table, name: str) -> list[str]:
    return [text for text in table.distinct(name).values if text not in cells.BLANKS]


def _are_sentences(texts: list[str]) -> bool:
    # Chinese and Japanese put no spaces between words, which are about two characters long.
    lengths = [len(text.split()) + sum(c >= "\u3040" for c in text) / 2 for text in texts[:200]]
    return bool(lengths and np.median(lengths) >= 3)

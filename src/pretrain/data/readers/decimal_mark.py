"""Whether a table writes one and a half as 1.5 or as 1,5."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc

from pretrain.data.readers import cells

if TYPE_CHECKING:
    from pretrain.data.readers.table import Table

SAMPLE_CELLS = 1000
_THREE_DECIMALS = re.compile(r"-?\d+\.\d{3}")


def find_decimal_mark(table: "Table") -> cells.Decimal:
    """The mark that the first column to tell them apart needs.

    Cells such as 1,234 fit both. If all are like that, a table for a trained model is read as the
    training file was, provided that its numbers then have the usual size.
    """
    # Between commas, a point needs no proof.
    marks = "," if table.delimiter == "," else ".,"
    doubtful: dict[str, tuple[np.ndarray, list[str]]] = {}
    for name in table.names:
        if table.is_typed(name):
            continue
        column = table.raw_text(name)
        if not any(cells.contains(column, mark) for mark in marks):
            continue
        marked = pc.match_substring_regex(column, f"[{marks}]").fill_null(False)
        texts = [text.strip() for text in column.filter(marked)[:SAMPLE_CELLS].to_pylist()]
        point, comma = (np.isfinite(cells.to_numbers(texts, d)).sum() for d in cells.DECIMALS)
        if 2 * max(point, comma) <= len(texts):
            continue
        if point != comma:
            return "point" if point > comma else "comma"
        # Three decimals in every cell of a long column are a format, not thousands.
        in_every_cell = pc.sum(marked).as_py() == len(column) - column.null_count
        if not (len(column) >= 20 and in_every_cell and all(map(_THREE_DECIMALS.fullmatch, texts))):
            doubtful[name] = marked.to_numpy(), texts

    usual = table.usual_decimal
    for name, (where, texts) in doubtful.items():
        settled = _has_usual_size(table, name, texts, usual) if usual else table.delimiter == ","
        if not settled:
            problem = "may have decimals or thousands; set data.decimal=point or comma"
            table.refuse(name, where, problem)
    return usual if usual and doubtful else "point"


def _has_usual_size(table: "Table", name: str, texts: list[str], decimal: cells.Decimal) -> bool:
    """Whether reading `texts` with `decimal` brings them nearer to the training file's values."""
    usual = table.usual_size(name)
    if usual is None:
        return True
    sizes = {d: np.nanmedian(np.abs(cells.to_numbers(texts, d))) for d in cells.DECIMALS}
    distances = {d: abs(np.log(size / usual)) for d, size in sizes.items()}
    return distances[decimal] == min(distances.values())

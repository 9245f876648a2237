"""A table of results, as CSV, Markdown and LaTeX. Whatever a cell says, it stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from pretrain.errors import printable
from pretrain.studies.verdict import number

Cell = int | float | str | None

_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    # After a row's \\, a bare [ or * would be read as its argument.
    | {c: f"{{{c}}}" for c in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[Cell]]
    caption: str = ""

    @classmethod
    def of(cls, records: Sequence[Mapping[str, Cell]], caption: str = "") -> Self:
        """Without the columns that no record fills."""
        names = dict.fromkeys(name for record in records for name in record)
        columns = [n for n in names if any(r.get(n) not in (None, "") for r in records)]
        return cls(columns, [[record.get(n) for n in columns] for record in records], caption)

    @property
    def numeric(self) -> list[bool]:
        return [not any(isinstance(c, str) for c in col) for col in zip(*self.rows, strict=True)]

    @property
    def cells(self) -> list[list[str]]:
        return [[as_text(cell) for cell in row] for row in self.rows]

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([self.columns, *self.rows])
        return text.getvalue()

    def markdown(self) -> str:
        head, *body = (
            [re.sub(r"[\\`*_\[\]<>|$~&]", r"\\\g<0>", cell) for cell in row] for row in self._text
        )
        rule = ["--:" if numeric else "---" for numeric in self.numeric]
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))

    def latex(self) -> str:
        head, *body = (" & ".join(c.translate(_LATEX) for c in row) + r" \\" for row in self._text)
        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{alignment}}}"]
        lines += [r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    @property
    def _text(self) -> list[list[str]]:
        return [list(map(printable, self.columns)), *self.cells]


def as_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return printable(cell)
    return f"{cell:,}" if isinstance(cell, int) else number(cell)

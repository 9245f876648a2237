"""A table of results, as CSV, Markdown and LaTeX. Whatever a cell says, it stays text."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from pretrain.errors import printable
from pretrain.studies.reading import Cell
from pretrain.studies.wording import number, typical_size

P_VALUE = "Holm p"
# pandas' escaping leaves out several of these, and its tables would then not compile.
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
        "±": r"$\pm$",
        "²": r"$^2$",
    }
)


@dataclass(frozen=True)
class ResultTable:
    columns: list[str]
    rows: list[list[Cell]]
    caption: str = ""
    # By column, a number whose decimals its cells get. The default is the column's median size.
    like: dict[str, float] = field(default_factory=dict)
    # As (row, column).
    bold: list[tuple[int, int]] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        records: Sequence[Mapping[str, Cell]],
        caption: str = "",
        like: Mapping[str, float] | None = None,
    ) -> Self:
        """Without the columns that no record fills."""
        names = dict.fromkeys(name for record in records for name in record)
        columns = [n for n in names if any(r.get(n) not in (None, "") for r in records)]
        rows = [[record.get(n) for n in columns] for record in records]
        return cls(columns, rows, caption, dict(like or {}))

    @property
    def cells(self) -> list[list[str]]:
        """As text, with the same decimals all down a column."""
        columns = map(self._column_text, self.columns, zip(*self.rows, strict=True))
        return [list(row) for row in zip(*columns, strict=True)]

    @property
    def numeric(self) -> list[bool]:
        return [
            all(re.fullmatch(r"([-+<]?\d[-+\d.,e ±]*|failed)?", cell) for cell in column)
            and any(cell not in ("", "failed") for cell in column)
            for column in zip(*self.cells, strict=True)
        ]

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([self.columns, *self.rows])
        return text.getvalue()

    def markdown(self) -> str:
        head, *body = self._escaped(lambda t: re.sub(r"[\\`*_\[\]<>|$~&]", r"\\\g<0>", t), "**%s**")
        rule = ["--:" if numeric else "---" for numeric in self.numeric]
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))

    def latex(self) -> str:
        rows = self._escaped(lambda text: text.translate(_LATEX), r"\textbf{%s}")
        head, *body = (" & ".join(row) + r" \\" for row in rows)
        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{alignment}}}"]
        lines += [r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def _column_text(self, name: str, cells: Sequence[Cell]) -> list[str]:
        if name == P_VALUE:
            return [_p_value(cell) for cell in cells]
        like = self.like.get(name) or typical_size([c for c in cells if isinstance(c, float)])
        return [as_text(cell, like) for cell in cells]

    def _escaped(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """The heading and the rows. `bold` is the markup for a bold cell, with %s for its text."""
        body = [[escape(cell) for cell in row] for row in self.cells]
        for row, column in self.bold:
            body[row][column] = bold % body[row][column]
        return [[escape(printable(name)) for name in self.columns], *body]


def as_text(cell: Cell, like: float | None = None) -> str:
    if isinstance(cell, str):
        return printable(cell)
    return f"{cell:,}" if isinstance(cell, int) else number(cell, like=like)


def _p_value(p: Cell) -> str:
    if not isinstance(p, float):
        return as_text(p)
    return "<0.001" if p < 0.001 else f"{p:.3f}"

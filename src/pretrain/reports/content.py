"""What a report says, before it is laid out as a page."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from errno import EDQUOT, EFBIG, ENOSPC, EROFS
from pathlib import Path

from pretrain.errors import one_line
from pretrain.folders import write
from pretrain.reports.canvas import Canvas
from pretrain.reports.tables import Cell, Table

FIGURES = "figures"


@dataclass(frozen=True)
class Figure:
    # Of its files in figures/, without the ending.
    name: str
    title: str
    caption: str


@dataclass
class Section:
    title: str
    figures: list[Figure] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """A line of TensorBoard's HParams view."""

    settings: Mapping[str, Cell]
    scores: Mapping[str, float]


@dataclass
class Report:
    folder: Path
    kind: str = ""
    title: str = ""
    # Paragraphs, each of which gives an answer in its first sentence; then what qualifies them.
    answers: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    # The one that is also written as CSV, Markdown and LaTeX.
    table: Table | None = None
    # By the folder that each goes to, relative to the report's.
    entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def figures(self) -> list[Figure]:
        return [figure for section in self.sections for figure in section.figures]

    def path(self, figure: Figure, ending: str) -> Path:
        # A figure may come from a saved list, which must not lead out of the folder.
        return self.folder / FIGURES / Path(f"{figure.name}.{ending}").name

    def begin(self, title: str) -> Section:
        self.sections.append(Section(title))
        return self.sections[-1]

    def add(self, name: str, title: str, caption: str, canvas: Canvas) -> None:
        """Save a figure's files, and show it in the section that was begun last."""
        figure = Figure(name, title, caption)
        (self.folder / FIGURES).mkdir(exist_ok=True)
        write(self.path(figure, "svg"), canvas.svg())
        write(self.path(figure, "png"), canvas.png())
        self.sections[-1].figures.append(figure)

    def add_results(self, table: Table) -> None:
        if table.rows:
            self.table = table
            self.sections[-1].tables.append(table)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A part that fails is named in a warning, and the rest of the report goes on."""
        try:
            yield
        except Exception as error:
            if unwritable(error):
                # The page that is there must not give way to a poorer one.
                raise
            self.warnings.append(f"The report leaves out {what}: {one_line(error)}")


def unwritable(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT, EFBIG, EROFS)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def with_unit(measure: str, unit: str) -> str:
    return capitalised(measure) + f" ({unit})" * bool(unit)

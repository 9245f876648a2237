"""What a report says, before it is laid out as a page."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from errno import EDQUOT, EFBIG, ENOSPC, EROFS
from pathlib import Path

from pretrain.errors import one_line
from pretrain.folders import write
from pretrain.reports.canvas import Canvas
from pretrain.reports.tables import ResultTable
from pretrain.studies.reading import Cell

FIGURES = "figures"
# From the root to the last separator. A folder's name may hold single spaces between words.
_FOLDERS = re.compile(
    r"""(?<![^\s='"(\[,])(?:[A-Za-z]:)?[/\\](?:[^/\\\s'",=]+(?: [^/\\\s'",=]+)*[/\\])+"""
)
TABLE_FILES = {
    "table.csv": ("CSV", ResultTable.csv),
    "table.md": ("Markdown", ResultTable.markdown),
    "table.tex": ("LaTeX", ResultTable.latex),
}


@dataclass(frozen=True)
class PageFigure:
    # Of its files in figures/, without the ending.
    name: str
    title: str
    caption: str


@dataclass
class PageSection:
    title: str
    figures: list[PageFigure] = field(default_factory=list)
    tables: list[ResultTable] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class HParams:
    """A line of TensorBoard's HParams view."""

    settings: Mapping[str, Cell]
    scores: Mapping[str, float]


@dataclass(frozen=True)
class TableFile:
    table: ResultTable
    format: str
    text: str


@dataclass
class Report:
    # Where its figures are saved; None to keep them only in memory.
    folder: Path | None
    kind: str = ""
    title: str = ""
    # Paragraphs, each of which gives an answer in its first sentence; then what qualifies them.
    answers: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sections: list[PageSection] = field(default_factory=list)
    # Each figure's drawing, by its name.
    svgs: dict[str, bytes] = field(default_factory=dict)
    # The tables that are also written as files, by the file's name.
    exports: dict[str, TableFile] = field(default_factory=dict)
    # By the folder that each goes to, relative to the report's.
    entries: dict[str, HParams] = field(default_factory=dict)

    @property
    def figures(self) -> list[PageFigure]:
        return [figure for section in self.sections for figure in section.figures]

    def path(self, figure: PageFigure, ending: str) -> Path:
        assert self.folder
        # A figure may come from a saved list, which must not lead out of the folder.
        return self.folder / FIGURES / Path(f"{figure.name}.{ending}").name

    def begin(self, title: str) -> PageSection:
        self.sections.append(PageSection(title))
        return self.sections[-1]

    def add(self, name: str, title: str, caption: str, canvas: Canvas) -> None:
        """Save a figure's files, and show it in the section that was begun last."""
        figure = PageFigure(name, title, caption)
        self.svgs[name] = canvas.svg()
        if self.folder:
            (self.folder / FIGURES).mkdir(exist_ok=True)
            write(self.path(figure, "svg"), self.svgs[name])
            write(self.path(figure, "png"), canvas.png())
        self.sections[-1].figures.append(figure)

    def add_results(self, table: ResultTable, files: Sequence[str] = tuple(TABLE_FILES)) -> None:
        """Show a table in the section that was begun last, and export it as `files`."""
        if not table.rows:
            return
        self.sections[-1].tables.append(table)
        for name in files:
            kind, as_text = TABLE_FILES[name]
            self.exports[name] = TableFile(table, kind, as_text(table))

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


def without_folders(text: str) -> str:
    """Cut each absolute path down to its file's name, since a report is made to be passed on."""
    return _FOLDERS.sub("", text)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def with_unit(measure: str, unit: str) -> str:
    return capitalised(f"{measure} ({unit})" if unit else measure)

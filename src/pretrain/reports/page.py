"""`write_report`: from a folder's records to its page, figures, tables and TensorBoard events."""

import base64
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from pretrain.errors import UserError, one_line, printable
from pretrain.folders import write
from pretrain.reports.canvas import styled
from pretrain.reports.comparison import describe_comparison
from pretrain.reports.content import Report, unwritable
from pretrain.reports.events import write_events
from pretrain.reports.grid import describe_grid, is_grid
from pretrain.reports.run import describe_run
from pretrain.reports.sweep import describe_sweep

if TYPE_CHECKING:
    from pretrain.data.dataset import Dataset

PAGE = "report.html"


def write_report(
    folder: Path, data: "Dataset | None" = None, imports: Sequence[str] = ()
) -> list[str]:
    """Report on a run, comparison, sweep or grid, and return the warnings that the page shows.

    A run's `data` is loaded again unless it is given. `imports` names the user's own modules that
    its model may import.
    """
    report = Report(folder)
    try:
        describe = _describer(folder, data, imports)
        with styled():
            describe(report)
    except UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        if unwritable(error):
            raise
        raise UserError(
            f"the records in {folder} are damaged or not from pretrain ({one_line(error)[:160]})"
        ) from error
    with report.attempt("TensorBoard's events"):
        write_events(report)
    _write_files(report)
    return report.warnings


def _describer(
    folder: Path, data: "Dataset | None", imports: Sequence[str]
) -> Callable[[Report], None]:
    if (folder / "study.yaml").is_file():
        return describe_comparison
    if (folder / "sweep.yaml").is_file():
        return describe_sweep
    if (folder / "config.yaml").is_file():
        return partial(describe_run, data=data, imports=imports)
    if is_grid(folder):
        return describe_grid
    problem = "holds no run, comparison, sweep or grid" if folder.is_dir() else "is not a folder"
    raise UserError(f"{folder} {problem}; give the folder that a command saved its results in")


def _write_files(report: Report) -> None:
    exports = {}
    if table := report.table:
        exports = {
            "table.csv": ("CSV", table.csv()),
            "table.md": ("Markdown", table.markdown()),
            "table.tex": ("LaTeX", table.latex()),
        }
    for name, (_, text) in exports.items():
        write(report.folder / name, text)
    images = {
        figure.name: base64.b64encode(report.path(figure, "svg").read_bytes()).decode()
        for figure in report.figures
    }
    sections = [s for s in report.sections if s.figures or s.tables or s.facts]
    page = _template().render(report=report, sections=sections, images=images, exports=exports)
    write(report.folder / PAGE, page)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pretrain.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    return environment.get_template(PAGE)

"""`write_report`: from a folder's records to its page, figures, tables and TensorBoard events."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pretrain.errors import UserError, one_line
from pretrain.folders import write
from pretrain.reports.canvas import styled
from pretrain.reports.comparison import describe_comparison
from pretrain.reports.content import Report, unwritable
from pretrain.reports.events import write_events
from pretrain.reports.grid import describe_grid, is_grid
from pretrain.reports.layout import render
from pretrain.reports.sweep import describe_sweep
from pretrain.studies.record import ComparisonRecord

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
        with styled():
            _describe(report, folder, data, imports)
    except UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        if unwritable(error):
            raise
        raise UserError(
            f"the records in {folder} are damaged or not from pretrain ({one_line(error)[:160]})"
        ) from error
    with report.attempt("TensorBoard's events"):
        write_events(report, folder)
    for name, export in report.exports.items():
        write(folder / name, export.text)
    write(folder / PAGE, render(PAGE, report))
    return report.warnings


def _describe(report: Report, folder: Path, data: "Dataset | None", imports: Sequence[str]) -> None:
    if (folder / "study.yaml").is_file():
        describe_comparison(report, ComparisonRecord.load(folder))
    elif (folder / "sweep.yaml").is_file():
        describe_sweep(report, folder)
    elif (folder / "config.yaml").is_file():
        # Here, so that a study's report does not import torch.
        from pretrain.reports.run import describe_run

        describe_run(report, folder, data, imports)
    elif is_grid(folder):
        describe_grid(report, folder)
    else:
        problem = (
            "holds no run, comparison, sweep or grid" if folder.is_dir() else "is not a folder"
        )
        raise UserError(f"{folder} {problem}; give the folder that a command saved its results in")

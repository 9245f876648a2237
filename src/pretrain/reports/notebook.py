"""A comparison as a piece of HTML for a notebook's cell."""

from pretrain.reports.canvas import styled
from pretrain.reports.comparison import describe_outcome
from pretrain.reports.content import Report
from pretrain.reports.layout import render
from pretrain.studies.record import ComparisonRecord


def comparison_html(record: ComparisonRecord) -> str:
    """The verdict, table and main figures. It writes no file and brings no style sheet."""
    report = Report(folder=None)
    with styled():
        describe_outcome(report, record)
    return render("notebook.html", report)

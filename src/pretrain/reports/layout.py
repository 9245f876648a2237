"""Laying a report out as HTML, with its figures inside it."""

import base64
from functools import cache

import jinja2

from pretrain.errors import printable
from pretrain.reports.content import Report, without_folders


def render(template: str, report: Report) -> str:
    images = {name: base64.b64encode(svg).decode() for name, svg in report.svgs.items()}
    sections = [s for s in report.sections if s.figures or s.tables or s.facts]
    layout = _environment().get_template(template)
    return layout.render(report=report, sections=sections, images=images)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pretrain.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.filters["without_folders"] = without_folders
    return environment

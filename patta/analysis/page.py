"""A report as one HTML page that needs no other file."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

from . import tables

if TYPE_CHECKING:
    from .report import Report


def render(report: Report) -> str:
    import jinja2

    from . import plots

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(report=report, tables=tables, plots=plots)


def framed(report: Report) -> str:
    """In a frame, so that its style and a notebook's leave each other alone."""
    page = html.escape(render(report))
    return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'

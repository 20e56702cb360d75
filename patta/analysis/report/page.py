"""A report as one HTML page that needs no other file."""

from __future__ import annotations

import html

from . import tables


def render(template: str, report: object) -> str:
    import jinja2

    from . import plots

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template).render(report=report, tables=tables, plots=plots)


def framed(page: str) -> str:
    """In a frame, so that its style and a notebook's leave each other alone."""
    style = "width:100%;height:720px;border:0"
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="{style}"></iframe>'

"""The results of `evaluate` and `tune`, as text, JSON or a page."""

from __future__ import annotations

import dataclasses
import html
import io
import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...support import checks
from ...support.atomic import write_text
from ...support.text import printable
from . import content
from .findings import Evaluation, TuningResult

MOST_LINES = 20  # Of a table in a terminal.


class _Document:
    template: str

    def to_dict(self) -> dict[str, Any]:
        """All that JSON can hold, with None for a score that does not exist."""
        derived = [name for name in ("gain", "suggestions") if hasattr(self, name)]
        return _for_json(vars(self) | {name: getattr(self, name) for name in derived})

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON or as one self-contained page, by the path's suffix."""
        suffix = checks.choice("suffix", Path(path).suffix.lower(), (".json", ".html", ".htm"))
        if suffix == ".json":
            write_text(path, json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n")
        else:
            write_text(path, self._page())

    def _page(self) -> str:
        import jinja2

        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__name__, "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return templates.get_template(self.template).render(report=self, content=content)

    def _repr_html_(self) -> str:
        """The page in a frame, so that its style and a notebook's leave each other alone."""
        style = "width:100%;height:720px;border:0"
        return f'<iframe sandbox srcdoc="{html.escape(self._page())}" style="{style}"></iframe>'


class Report(Evaluation, _Document):
    """What `evaluate` found. `baseline` is the plain model's score and `score` the wrapper's.

    >>> import numpy as np, patta as tta
    >>> images = np.random.default_rng(0).random((4, 3, 8, 8), "float32")
    >>> wrapper = tta.SegmentationTTAWrapper(lambda x: x, tta.HorizontalFlip())
    >>> report = tta.evaluate(wrapper, [(images, images.argmax(1))])
    >>> report.metric, report.baseline, report.gain, report.passes
    ('miou', 1.0, 0.0, 2.0)
    """

    template = "report.html"

    def __repr__(self) -> str:
        return _as_text(content.headline(self), content.summary(self))


class Tuning(TuningResult, _Document):
    """How `tune` judged its choice, and in `options` what other limits on the cost would give."""

    template = "tuning.html"

    def __repr__(self) -> str:
        return _as_text(content.outcome(self), [content.policy(self), content.options(self)])


def _for_json(x: Any) -> Any:
    x = vars(x) if dataclasses.is_dataclass(x) else x
    if isinstance(x, dict):
        return {key: _for_json(x[key]) for key in x if key not in ("thumbnail", "wrapper")}
    if isinstance(x, (list, tuple)):
        return [_for_json(value) for value in x]
    return None if isinstance(x, float) and not math.isfinite(x) else x


def _as_text(sentences: Iterable[str], shown: Iterable[content.Table]) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    out = io.StringIO()
    console = Console(
        file=out, width=100, markup=False, emoji=False, color_system=None, force_jupyter=False
    )
    console.print(*map(printable, sentences), sep="\n")
    for title, header, lines in shown:
        if not lines:
            continue
        grid = Table(box=box.MARKDOWN, show_edge=False)
        for index, name in enumerate(header):
            side: Any = "left" if index == 0 or name in ("for", "varies with", "views") else "right"
            grid.add_column(printable(name), justify=side, overflow="fold")
        for line in lines[:MOST_LINES]:
            grid.add_row(*map(printable, line))
        more = f" ({MOST_LINES} of {len(lines):,})" if len(lines) > MOST_LINES else ""
        console.print("", printable(title) + more, grid, sep="\n")
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())

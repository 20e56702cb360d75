"""Sentences and tables, for a terminal."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

from ...support.text import printable
from .tables import Table

MOST_LINES = 20  # Of a table.


def render(sentences: Iterable[str], tables: Iterable[Table]) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid

    out = io.StringIO()
    console = Console(
        file=out, width=100, markup=False, emoji=False, color_system=None, force_jupyter=False
    )
    console.print(*map(printable, sentences), sep="\n")
    for title, header, lines in tables:
        if not lines:
            continue
        grid = Grid(box=box.MARKDOWN, show_edge=False)
        for index, name in enumerate(header):
            side: Any = "left" if index == 0 or name in ("for", "varies with", "views") else "right"
            grid.add_column(printable(name), justify=side, overflow="fold")
        for line in lines[:MOST_LINES]:
            grid.add_row(*map(printable, line))
        more = f" ({MOST_LINES} of {len(lines):,})" if len(lines) > MOST_LINES else ""
        console.print("", printable(title) + more, grid, sep="\n")
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())

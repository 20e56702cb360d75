"""A progress bar on standard error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Callable

from rich.console import Console


@contextmanager
def bar(
    title: str, total: int | None = None, shown: bool = True, console: Console | None = None
) -> Iterator[Callable[..., None]]:
    """Gives the function that advances it. What `console` prints appears above the bar."""
    console = console or Console(stderr=True)
    if not (shown and (console.is_terminal or console.is_jupyter)):
        yield lambda steps=1: None
        return
    from rich.progress import MofNCompleteColumn, Progress  # It is slow to import.

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False
    ) as progress:
        yield partial(progress.advance, progress.add_task(title, total=total))

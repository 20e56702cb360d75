"""Messages and progress. Text is never read as markup, since it holds users' file names."""

from __future__ import annotations

from functools import partial

from rich.console import Console

from ..support.progress import bar
from ..support.text import printable

_out, _err = (
    Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    for stderr in (False, True)
)


def _encodable(text: object, console: Console) -> str:
    """With escapes for control codes, and for what the terminal's encoding lacks."""
    safe = "\n".join(map(printable, str(text).split("\n")))
    return safe.encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(text: object) -> None:
    _out.print(_encodable(text, _out))


def complain(text: object) -> None:
    _err.print(_encodable(text, _err), style="red")


progress = partial(bar, console=_err)

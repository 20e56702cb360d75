"""Messages and progress. Text is never read as markup, since it holds users' file names."""

from __future__ import annotations

import re
from functools import partial

from rich.console import Console

from ..support.progress import bar

_out, _err = (
    Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    for stderr in (False, True)
)

_CONTROL = re.compile("[\0-\t\v-\x1f\x7f-\x9f]")


def _printable(text: object, console: Console) -> str:
    """With escapes for control codes, and for what the terminal's encoding lacks."""
    safe = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))
    return safe.encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(text: object) -> None:
    _out.print(_printable(text, _out))


def complain(text: object) -> None:
    _err.print(_printable(text, _err), style="red")


progress = partial(bar, console=_err)

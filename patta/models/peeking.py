"""Notices when a Layer's Python code looks at a size that the graph being traced leaves free.

Code that Paddle does not convert, such as a hook, sees -1 there, and converted code sees a tensor
that it may use as a key. Either way one answer is baked in, and it is wrong at some sizes.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Callable

from ..arrays import compat

_OWN_PACKAGES = ("paddle", "patta")  # They know that a side may be free.


@contextmanager
def watched() -> Iterator[list[str]]:
    """The functions that looked, in a list that fills during the conversion."""
    functions: list[str] = []

    def spy(read: Callable[..., object], tells: Callable[[Any], bool]) -> Callable[..., object]:
        def spying(*args: object) -> object:
            result, caller = read(*args), sys._getframe(1)
            package = caller.f_globals.get("__name__", "").partition(".")[0]
            if package not in _OWN_PACKAGES and tells(result):
                functions.append(caller.f_code.co_name)
            return result

        return spying

    with ExitStack() as stack:
        for owner in compat.SYMBOLIC_TYPES:
            shape = vars(owner)["shape"]
            spied = property(spy(shape.fget, lambda sides: -1 in sides), shape.fset)
            stack.enter_context(_replaced(owner, "shape", spied))
            for name in ("__hash__", "__bool__", "__str__", "__repr__"):
                read = getattr(owner, name, lambda _: True)  # Paddle 2's are all true.
                stack.enter_context(_replaced(owner, name, spy(read, lambda _: True)))
        yield functions


@contextmanager
def _replaced(owner: type, name: str, value: object) -> Iterator[None]:
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is None:
            delattr(owner, name)
        else:
            setattr(owner, name, before)

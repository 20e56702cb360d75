"""Options as text: their names in messages, and the values that hold several numbers."""

from __future__ import annotations

import re
from fractions import Fraction

MAX_PIXELS = 100_000_000
OVERLAP = 0.25  # Of tiles.


def option(name: str) -> str:
    """A keyword of `Pipeline` beside its flag, as a message serves the users of both."""
    return f"{name}= (--{name.replace('_', '-')})"


def numbers(name: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(float(Fraction(part.strip())) for part in text.split(","))
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{name} takes numbers such as 0.5,1,1/3, not {text!r}.") from None


def one_or_more(name: str, text: str) -> float | tuple[float, ...]:
    found = numbers(name, text)
    return found if len(found) > 1 else found[0]


def size(name: str, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", text)
    if not found:
        raise ValueError(f"{name} takes a side or HEIGHTxWIDTH, such as 512x1024, not {text!r}.")
    return int(found[1]), int(found[2] or found[1])


def pairs(name: str, text: str) -> list[tuple[int, int]]:
    if not re.fullmatch(r"none|\d+-\d+(, ?\d+-\d+)*", text):
        raise ValueError(f"{name} takes pairs such as 1-2,3-4, or none, not {text!r}.")
    return [(int(a), int(b)) for a, b in re.findall(r"(\d+)-(\d+)", text)]

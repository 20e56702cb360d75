"""Reads the numbers in users' text, and makes text safe to show."""

import re
import unicodedata
from fractions import Fraction


def numbers(name: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(float(Fraction(part.strip())) for part in text.split(","))
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{name} takes numbers such as 0.5,1,1/3, not {text!r}.") from None


def size(name: str, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", text)
    if not found:
        raise ValueError(f"{name} takes a side or HEIGHTxWIDTH, such as 512x1024, not {text!r}.")
    return int(found[1]), int(found[2] or found[1])


def printable(text: str) -> str:
    """A control character in a name would command the terminal, so it becomes an escape."""
    return "".join(c if _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    return character.isprintable() or unicodedata.category(character) == "Zs"  # Any space.

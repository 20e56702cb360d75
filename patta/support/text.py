"""Users' text, made safe to show."""

import unicodedata


def printable(text: str) -> str:
    """A control character in a name would command the terminal, so it becomes an escape."""
    return "".join(c if _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    return character.isprintable() or unicodedata.category(character) == "Zs"  # Any space.

"""Checks of users' options, with errors that name the argument and the value."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


class OptionError(ValueError):
    """The options do not suit the model, so every image would fail in the same way."""


def choice(name: str, value: object, valid: Collection[str]) -> str:
    if isinstance(value, str) and value in valid:
        return value
    nearest = difflib.get_close_matches(str(value).lower(), valid, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"{name}={value!r} is not one of {', '.join(map(repr, valid))}.{hint}")


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    if not low <= float(value) <= high:
        bounds = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {bounds}, not {value!r}.")
    return int(value) if isinstance(value, Integral) else float(value)


def positive(name: str, value: object, high: float = math.inf) -> float:
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value!r}.")
    return number(name, value, 0, high)


def whole(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    if (found := number(name, value, low, high)) % 1:
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    return int(found)


def listed(name: str, values: object) -> list[Any]:
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, such as [{values!r}], not {values!r}.")
    return list(values)


def sides(name: str, values: object, lengths: Collection[int] = (2, 3)) -> tuple[int, ...]:
    """A (height, width) or (depth, height, width) in pixels."""
    found = list(values) if isinstance(values, Iterable) else []
    if len(found) not in lengths:
        count = " or ".join(map(str, lengths))
        raise ValueError(f"{name} must hold {count} sides, such as (224, 224), not {values!r}.")
    return tuple(whole(name, side) for side in found)

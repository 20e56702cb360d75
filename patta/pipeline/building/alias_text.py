"""Reads a policy that is given as text: aliases, or the path of a policy file."""

from __future__ import annotations

import os
from typing import Any, Callable

from ... import aliases
from ...arrays.sizes import Size
from ...policies.policy import Compose, Views
from ...support import checks
from .. import options


def is_file(text: object) -> bool:
    if not isinstance(text, str):
        return isinstance(text, os.PathLike)
    return text.lower().endswith((".json", ".yaml", ".yml")) or os.sep in text.partition(":")[0]


def of_aliases(text: str, crop: Size = ()) -> Views:
    """Every combination of the parts of such as `hflip+multiscale:0.75,1,1.25`.

    `crop` is the size of the crops for which the text names none.
    """
    parts = [_alias(*part.strip().partition(":")[::2], crop) for part in text.split("+")]
    return parts[0] if len(parts) == 1 else Compose(parts)


def _alias(name: str, argument: str, crop: Size) -> Views:
    plain: dict[str, Callable[[], Views]] = {
        "none": lambda: Compose([]),
        "hflip": aliases.hflip_transform,
        "vflip": aliases.vflip_transform,
        "flip": aliases.flip_transform,
        "d4": aliases.d4_transform,
    }
    crops: dict[str, Any] = {
        "five_crop": aliases.five_crop_transform,
        "ten_crop": aliases.ten_crop_transform,
        "wide_crop": aliases.wide_crop_transform,
        "candidate": aliases.candidate_transform,
    }
    name = checks.choice("alias", name.removesuffix("_transform"), [*plain, *crops, "multiscale"])
    if name == "multiscale":
        return aliases.multiscale_transform(
            options.numbers(name, argument or "0.75,1,1.25"), "linear"
        )
    if name in crops:
        return crops[name](*(options.size(name, argument) if argument else crop))
    if argument:
        raise ValueError(f"The alias {name} takes no value, but was given {argument!r}.")
    return plain[name]()

"""How a model takes its image."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..models.specs import InputSpec
from .images import MODES


class Layout(NamedTuple):
    channels: int
    channels_last: bool
    size: tuple[int | None, ...]  # None for a side that is free.

    @classmethod
    def of(cls, spec: InputSpec, any_size: bool) -> Layout:
        _, *shape = spec.shape
        first, second, last = shape
        has_bands_last = first == second and last is not None and last < (first or math.inf)
        is_last = first not in MODES and (last in MODES or has_bands_last)
        channels = shape.pop(2 if is_last else 0) or 3
        return cls(channels, is_last, (None, None) if any_size else tuple(shape))

    @property
    def data_format(self) -> str:
        return "NHWC" if self.channels_last else "NCHW"

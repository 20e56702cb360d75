"""The options that take the place of a config's preprocessing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Union

from ...arrays.sizes import Size
from ...support import checks
from ...views.steps import Step
from ..options import option
from ..preprocessing import Centre, Fit, Normalize, Numbers
from ..toolkits.config import Config

Sides = Union[int, Sequence[int]]


def as_size(name: str, sides: Sides) -> Size:
    return checks.sides(name, sides if isinstance(sides, Sequence) else [sides] * 2, (2,))


class Overrides(NamedTuple):
    mean: Numbers | None
    std: Numbers | None
    resize: Sides | None
    resize_short: int | None
    crop: Sides | None
    bgr: bool
    tiled: bool
    max_value: float | None = None

    def normalize(self, config: Config) -> Normalize:
        found = config.normalize
        if found is None or self.mean is not None or self.std is not None:
            found = Normalize.from_options(self.mean, self.std, self.max_value is not None)
        return replace(found, bgr=config.bgr or self.bgr)

    def steps(self, config: Config, channels: int) -> tuple[Step, ...]:
        normalize = self.normalize(config)
        normalize.terms(channels)  # A wrong number of values fails now, not for each image.
        return (*self._sizing(config), normalize)

    def _sizing(self, config: Config) -> Sequence[Step]:
        """Tiles are cut from the image at its full size, as a config's resize would defeat them."""
        if self.resize is not None and self.resize_short is not None:
            raise ValueError(f"Give {option('resize')} or {option('resize_short')}, not both.")
        steps: Sequence[Step] = () if self.tiled else config.sizing
        if self.resize is not None:
            steps = [Fit(as_size("resize", self.resize))]
        if self.resize_short is not None:
            steps = [Fit(short=checks.whole("resize_short", self.resize_short))]
        if self.crop is None:
            return steps
        return [*(x for x in steps if isinstance(x, Fit)), Centre(as_size("crop", self.crop))]

"""The deploy.yaml of PaddleSeg's matting models, which have steps of their own and resize bytes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...arrays.sizes import Size
from ...support import checks
from ..preprocessing import Fit, Margin
from . import paddleseg
from .config import Config, Makers, Section, Unsupported, by_type, flag, pair


def owns(content: Section) -> bool:
    steps = dict(by_type(content["Deploy"]["transforms"]))
    return "ModelName" in content or "LoadImages" in steps


def read(content: Section) -> Config:
    if content.get("ModelName") == "RVM":
        raise Unsupported("Its model (RVM) carries a video's state, which views cannot share.")
    return Config(task="matte").then(by_type(content["Deploy"]["transforms"]), _STEPS)


@dataclass(frozen=True)
class LimitShort(Fit):
    """A short side from `keep_from` up to `short` stays as it is."""

    def factor(self, size: Size) -> float:
        return min(max(min(size), self.keep_from), self.short) / min(size)


@dataclass(frozen=True)
class DownToMultiple(Fit):
    def sides(self, size: Size) -> Size:
        return tuple(max(side - side % self.multiple, 1) for side in size)


def _side(value: int | None, default: float) -> float:
    return default if value is None else checks.whole("a size", value)


_STEPS: Makers = {
    "LoadImages": lambda to_rgb=True: {"bgr": not flag(to_rgb)},
    "Resize": lambda target_size=512, random_interp=False: Fit(pair(target_size)[::-1]),
    "ResizeByShort": lambda short_size: Fit(short=checks.whole("short_size", short_size)),
    "ResizeByLong": lambda long_size: Fit(long=checks.whole("long_size", long_size)),
    "LimitShort": lambda max_short=None, min_short=None: LimitShort(
        short=_side(max_short, math.inf), keep_from=_side(min_short, 1)
    ),
    "LimitLong": lambda max_long=None, min_long=None: Fit(
        long=_side(max_long, math.inf), keep_from=_side(min_long, 1)
    ),
    "ResizeToIntMult": lambda mult_int=32: DownToMultiple(
        multiple=checks.whole("mult_int", mult_int)
    ),
    "Padding": lambda target_size, im_padding_value=127.5: Margin.of(
        pair(target_size)[::-1], im_padding_value, at_least=True
    ),
    "Normalize": paddleseg.normalize,
}

"""PaddleSeg's deploy.yaml. It writes a size as width and height."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from ...arrays.sizes import Size
from ...support import checks
from ..preprocessing import Fit, Margin, Normalize, Numbers
from .config import (
    Config,
    Section,
    StepTable,
    flag,
    interpolation_code,
    model_name,
    pair,
    steps_by_type,
)


def read(content: Section) -> Config:
    table = {**_STEPS, "Resize": _paddlex_resize} if model_name(content) else _STEPS
    return Config(task="segment").with_steps(_listed_steps(content), table)


def read_anomaly(content: Section) -> Config:
    """PaddleX's STFPM gives a score for each pixel, and a defect is whatever is above 0.01."""
    config = Config(
        task="segment", class_names=("normal", "anomaly"), kind_options=(("threshold", 0.01),)
    )
    resize = partial(_paddlex_resize, keep_ratio=False, size_divisor=None)
    return config.with_steps(_listed_steps(content), {**_STEPS, "Resize": resize})


def read_matting(content: Section) -> Config:
    return Config(task="matte").with_steps(_listed_steps(content), _MATTING_STEPS)


def _listed_steps(content: Section) -> list[tuple[str, Section]]:
    return steps_by_type(content["Deploy"]["transforms"])


def _within(short: float = math.inf, long: float = math.inf, keep_from: float = math.inf) -> Fit:
    if not min(float(short), float(long)) >= 1:
        raise ValueError("a size must be at least 1.")
    return Fit(short=float(short), long=float(long), keep_from=float(keep_from), in_float=True)


def _resize(
    target_size: int | list[int] = 512,
    keep_ratio: bool = False,
    size_divisor: int | None = None,
    interp: str = "LINEAR",
) -> Fit:
    size = pair(target_size)[::-1]
    step = _within(min(size), max(size)) if flag(keep_ratio) else Fit(size, in_float=True)
    multiple = checks.whole("size_divisor", size_divisor or 1)
    return replace(step, multiple=multiple, method=interpolation_code(interp))


def _paddlex_resize(
    target_size: int | list[int] = -1,
    keep_ratio: bool = True,
    size_divisor: int | None = 32,
    interp: str = "LINEAR",
) -> Fit | Section:
    if target_size in (-1, [-1, -1]):
        return {}
    return replace(_resize(target_size, keep_ratio, size_divisor, interp), in_float=False)


def _normalize(mean: Numbers = 0.5, std: Numbers = 0.5) -> Normalize:
    return Normalize.of(mean, std, 1 / 255)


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


# The segmenters resize floats.
_STEPS: StepTable = {
    "Resize": _resize,
    "ResizeByShort": lambda short_size, max_size=math.inf: _within(short_size, max_size),
    "ResizeByLong": lambda long_size: _within(long=long_size),
    "LimitLong": lambda max_long=None, min_long=None: _within(
        long=max_long or math.inf, keep_from=min_long or 1
    ),
    "Padding": lambda target_size, im_padding_value=127.5, label_padding_value=255: Margin.of(
        pair(target_size)[::-1], im_padding_value
    ),
    "Normalize": _normalize,
}
# The matting models resize bytes.
_MATTING_STEPS: StepTable = {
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
    "Normalize": _normalize,
}

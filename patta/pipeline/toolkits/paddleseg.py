"""PaddleSeg's deploy.yaml. It writes a size as width and height, and resizes floats."""

from __future__ import annotations

import math
from dataclasses import replace

from ...support import checks
from ..preprocessing import Fit, Margin, Normalize, Numbers
from .config import Config, Makers, Section, by_type, flag, method, model_name, pair


def read(content: Section) -> Config:
    makers = {**_STEPS, "Resize": _as_paddlex} if model_name(content) else _STEPS
    return Config(task="segment").then(by_type(content["Deploy"]["transforms"]), makers)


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
    return replace(step, multiple=multiple, method=method(interp))


def _as_paddlex(
    target_size: int | list[int] = -1,
    keep_ratio: bool = True,
    size_divisor: int | None = 32,
    interp: str = "LINEAR",
) -> Fit | Section:
    if target_size in (-1, [-1, -1]):
        return {}
    return replace(_resize(target_size, keep_ratio, size_divisor, interp), in_float=False)


def normalize(mean: Numbers = 0.5, std: Numbers = 0.5) -> Normalize:
    return Normalize.of(mean, std, 1 / 255)


_STEPS: Makers = {
    "Resize": _resize,
    "ResizeByShort": lambda short_size, max_size=math.inf: _within(short_size, max_size),
    "ResizeByLong": lambda long_size: _within(long=long_size),
    "LimitLong": lambda max_long=None, min_long=None: _within(
        long=max_long or math.inf, keep_from=min_long or 1
    ),
    "Padding": lambda target_size, im_padding_value=127.5, label_padding_value=255: Margin.of(
        pair(target_size)[::-1], im_padding_value
    ),
    "Normalize": normalize,
}

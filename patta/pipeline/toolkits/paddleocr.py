"""PaddleOCR's inference.yml. A text detector's result is its map of text, at the threshold."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from ...arrays.sizes import Size
from ...support import checks
from ..preprocessing import Fit
from . import paddleclas
from .config import Config, Section, StepTable, flag, model_name, pair

_MAX_SIDE = 4000
_STRIDE = 32  # DB adds maps of several strides, which only agree at multiples of this.


def read(content: Section, paddlex_limit: tuple[int, str] = (736, "min")) -> Config:
    """`paddlex_limit` is the side and the rule that PaddleX resizes this model's images by."""
    table = dict(_STEPS)
    if model_name(content):
        table["DetResizeForTest"] = partial(_paddlex_resize, *paddlex_limit)
    threshold = checks.number("thresh", content["PostProcess"].get("thresh", 0.3), 0, 1)
    config = Config(task="segment", class_names=("background", "text"))
    config = config.with_steps(paddleclas.listed_steps(content), table)
    return replace(config, kind_options=(("threshold", threshold),), pad_to_multiple=_STRIDE)


@dataclass(frozen=True)
class LimitSide(Fit):
    """Scales as `rule` says of `side`, and then to the nearest multiples of 32."""

    side: int = 736
    rule: str = "min"

    def factor(self, size: Size) -> float:
        if self.rule == "min":
            return max(self.side / min(size), 1)
        return min(self.side / max(size), 1 if self.rule == "max" else math.inf)

    def sides(self, size: Size) -> Size:
        sides = [int(side * self.factor(size)) for side in size]
        sides = [int(side * min(_MAX_SIDE / max(sides), 1)) for side in sides]
        return tuple(max(round(side / _STRIDE), 1) * _STRIDE for side in sides)


@dataclass(frozen=True)
class Truncated(Fit):
    """Rounds the sides down. With a `target`, only its height is kept to."""

    def sides(self, size: Size) -> Size:
        if self.target:
            height = self.target[0]
            return height, math.ceil(size[1] * height / size[0] / _STRIDE) * _STRIDE
        return tuple(max(int(side * self.factor(size)), 1) for side in size)


def _resize(
    image_shape: list[int] | None = None,
    keep_ratio: bool = False,
    limit_side_len: int | None = None,
    limit_type: str = "min",
    resize_long: int | None = None,
) -> Fit:
    if image_shape:
        size = pair(image_shape)
        return Truncated(size) if flag(keep_ratio) else Fit(size)
    if limit_side_len:
        rule = checks.choice("limit_type", limit_type, ("min", "max", "resize_long"))
        return LimitSide(side=checks.whole("limit_side_len", limit_side_len), rule=rule)
    if resize_long:
        return Truncated(long=checks.whole("resize_long", resize_long), multiple=128)
    return LimitSide()


def _paddlex_resize(side: int, rule: str, resize_long: int | None = None, **others: object) -> Fit:
    """PaddleX takes `resize_long` for the limit."""
    parameters: Section = {"limit_type": rule, **others, "limit_side_len": resize_long or side}
    return _resize(**parameters)


def _decode(img_mode: str = "RGB", channel_first: bool = False) -> Section:
    return {"bgr": checks.choice("img_mode", img_mode, ("RGB", "BGR")) == "BGR"}


_STEPS: StepTable = {
    "DecodeImage": _decode,
    "DetLabelEncode": lambda **given: {},
    "DetResizeForTest": _resize,
    "NormalizeImage": paddleclas.normalize,
    "ToCHWImage": lambda: {},
    "KeepKeys": lambda keep_keys: {},
}

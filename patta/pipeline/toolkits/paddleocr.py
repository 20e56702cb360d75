"""PaddleOCR's inference.yml. A text detector's result is its map of text, at the threshold."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from functools import partial

from ...arrays.sizes import Size
from ...support import checks
from ..preprocessing import Fit
from . import paddleclas
from .config import Config, Makers, Section, Unsupported, flag, model_name, pair

_MOST = 4000  # Pixels on a side.
_DETECTORS = ("DBPostProcess", "DistillationDBPostProcess")
_OTHERS = {
    "ClsPostProcess": "classifies the direction of text, which a flip or a turn changes",
    "TableLabelDecode": "reads a table's structure, which is a sequence that views cannot share",
    **dict.fromkeys(
        (f"{name}PostProcess" for name in ("EAST", "SAST", "PSE", "FCE", "CT", "DRRG", "PG")),
        "detects text by offsets or kernels, and only DB's map of text can be merged",
    ),
}


def read(content: Section) -> Config:
    after = content["PostProcess"]
    if (name := after["name"]) not in _DETECTORS:
        reason = _OTHERS.get(name, "is for text recognition, which has no meaning under TTA")
        raise Unsupported(f"Its model ({name}) {reason}.")
    threshold = checks.number("thresh", after.get("thresh", 0.3), 0, 1)
    config = Config(task="segment", class_names=("background", "text"))
    makers = dict(_STEPS)
    if model := model_name(content):
        makers["DetResizeForTest"] = partial(_as_paddlex, model)
    config = config.then(paddleclas.listed_steps(content), makers)
    return replace(config, kind_options=(("threshold", threshold),))


@dataclass(frozen=True)
class Limit(Fit):
    """Scales as `rule` says of `side`, and then to the nearest multiples of 32."""

    side: int = 736
    rule: str = "min"

    def factor(self, size: Size) -> float:
        if self.rule == "min":
            return max(self.side / min(size), 1)
        return min(self.side / max(size), 1 if self.rule == "max" else math.inf)

    def sides(self, size: Size) -> Size:
        sides = [int(side * self.factor(size)) for side in size]
        sides = [int(side * min(_MOST / max(sides), 1)) for side in sides]
        return tuple(max(round(side / 32), 1) * 32 for side in sides)


@dataclass(frozen=True)
class Truncated(Fit):
    """Rounds the sides down. With a `target`, only its height is kept to."""

    def sides(self, size: Size) -> Size:
        if self.target:
            return self.target[0], math.ceil(size[1] * self.target[0] / size[0] / 32) * 32
        return tuple(max(int(side * self.factor(size)), 1) for side in size)


def _resize(
    image_shape: list[int] | None = None,
    keep_ratio: bool = False,
    limit_side_len: int | None = None,
    limit_type: str = "min",
    resize_long: int | None = None,
) -> Fit:
    if image_shape:
        return (Truncated if flag(keep_ratio) else Fit)(pair(image_shape))
    if limit_side_len:
        rule = checks.choice("limit_type", limit_type, ("min", "max", "resize_long"))
        return Limit(side=checks.whole("limit_side_len", limit_side_len), rule=rule)
    if resize_long:
        return Truncated(long=checks.whole("resize_long", resize_long), multiple=128)
    return Limit()


def _as_paddlex(name: str, resize_long: int | None = None, **given: object) -> Fit:
    """PaddleX takes `resize_long` for the limit, whose rule follows from the model's name."""
    side, rule = (960, "max") if re.fullmatch(r"PP-OCRv\d+_[a-z]+_det", name) else (736, "min")
    limit: Section = {**given, "limit_side_len": resize_long or side, "limit_type": rule}
    return _resize(**limit)


def _decode(img_mode: str = "RGB", channel_first: bool = False) -> Section:
    return {"bgr": checks.choice("img_mode", img_mode, ("RGB", "BGR")) == "BGR"}


_STEPS: Makers = {
    "DecodeImage": _decode,
    "DetLabelEncode": lambda **given: {},
    "DetResizeForTest": _resize,
    "NormalizeImage": paddleclas.normalize,
    "ToCHWImage": lambda: {},
    "KeepKeys": lambda keep_keys: {},
}

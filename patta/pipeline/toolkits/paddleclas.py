"""PaddleClas's inference.yml, which PaddleX writes too. It writes a size as width and height."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Callable

import numpy as np
from PIL import Image

from ...support import checks
from ..preprocessing import Centre, Fit, Normalize, Numbers
from .config import OPENCV_METHODS, Config, Makers, Section, flag, method, names, pair

_PILLOW_METHODS = {each.name.lower(): int(each) for each in Image.Resampling}
_TABLE_ATTRIBUTES = ("source", "number", "color", "clarity", "obstruction", "angle")


def read(content: Section) -> Config:
    config = Config(task="classify").then(listed_steps(content), _STEPS)
    after = content.get("PostProcess") or {}
    for name in [name for name in after if name not in ("main_indicator", "SavePreLabel")]:
        given = after[name] or {}
        fields = _ENDINGS[checks.choice("PostProcess", name, _ENDINGS)](given)
        labels = {"class_names": names(given["label_list"])} if "label_list" in given else {}
        config = replace(config, **{**fields, **labels})
    return config


def listed_steps(content: Section) -> list[tuple[str, Section | None]]:
    return [named for step in content["PreProcess"]["transform_ops"] for named in step.items()]


def _resize(
    size: int | list[int] = 0,
    resize_short: int | None = None,
    interpolation: str | None = None,
    backend: str = "cv2",
    return_numpy: bool = True,
) -> Fit:
    pillow = checks.choice("backend", backend.lower(), ("cv2", "pil")) == "pil"
    how = method(interpolation or "bilinear", _PILLOW_METHODS if pillow else OPENCV_METHODS)
    if resize_short:
        return Fit(short=checks.whole("resize_short", resize_short), method=how, pillow=pillow)
    return Fit(pair(size)[::-1], method=how, pillow=pillow)


def normalize(
    scale: float | str = "1/255",
    mean: Numbers = (0.485, 0.456, 0.406),
    std: Numbers = (0.229, 0.224, 0.225),
    order: str = "",
    output_fp16: bool = False,
    channel_num: int = 3,
) -> Normalize:
    above, _, below = str(scale).partition("/")  # It is often the text "1.0/255.0".
    step = Normalize.of(mean, std, float(above) / checks.positive("scale", float(below or 1)))
    if checks.whole("channel_num", channel_num, 3, 4) == 3:
        return step
    # The fourth channel is all zeros, which is what an infinite deviation makes of alpha.
    means, stds = (np.resize(values, 3).tolist() for values in (step.mean, step.std))
    return replace(step, mean=(*means, 0), std=(*stds, math.inf))


_STEPS: Makers = {
    "DecodeImage": lambda to_rgb=True, to_np=False, channel_first=False, backend="cv2": {
        "bgr": not flag(to_rgb)
    },
    "ResizeImage": _resize,
    "CropImage": lambda size=224: Centre(pair(size)[::-1]),
    "NormalizeImage": normalize,
    "ToCHWImage": lambda: {},
}


def _above(*thresholds: float) -> Section:
    """Independent classes, with one threshold for all or one for each."""
    checked = tuple(checks.number("threshold", value, 0, 1) for value in thresholds)
    threshold = checked if len(checked) > 1 else checked[0]
    return {"kind_options": (("multi_label", True), ("threshold", threshold))}


def _person(given: Section) -> Section:
    thresholds = [given.get("threshold", 0.5)] * 26
    thresholds[1] = given.get("glasses_threshold", 0.3)
    thresholds[18] = given.get("hold_threshold", 0.6)
    return _above(*thresholds)


def _one_of_two(given: Section) -> Section:
    """The second of two probabilities wins from the threshold up, and else the first."""
    labels = names(given.get("label_list") or [given.get("label_0", 0), given.get("label_1", 1)])
    if len(labels) != 2 or "class_id_map_file" in given:
        raise ValueError("ThreshOutput is only supported for two classes.")
    threshold = checks.number("threshold", given.get("threshold", 0))
    return {"class_names": labels, **({} if threshold == 0.5 else _above(1 - threshold, threshold))}


# The fields of `Config` that each kind of PostProcess sets.
_ENDINGS: dict[str, Callable[[Section], Section]] = {
    "Topk": lambda given: {},
    "ScoreOutput": lambda given: {"task": "score"},
    "ThreshOutput": _one_of_two,
    "MultiLabelThreshOutput": lambda given: _above(given.get("threshold", 0.5)),
    "FaceAttribute": lambda given: _above(given.get("threshold", 0.65)),
    "PersonAttribute": _person,
    "VehicleAttribute": lambda given: _above(
        *[given.get("color_threshold", 0.5)] * 10, *[given.get("type_threshold", 0.5)] * 9
    ),
    "TableAttribute": lambda given: _above(
        *(given.get(f"{name}_threshold", 0.5) for name in _TABLE_ATTRIBUTES)
    ),
}

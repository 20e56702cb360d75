"""PaddleClas's inference.yml, which PaddleX writes too. It writes a size as width and height."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Callable

import numpy as np
from PIL import Image

from ...support import checks
from ..preprocessing import Centre, Fit, Normalize, Numbers
from .config import (
    OPENCV_METHODS,
    Config,
    Section,
    StepTable,
    class_names,
    flag,
    interpolation_code,
    pair,
)

_PILLOW_METHODS = {each.name.lower(): int(each) for each in Image.Resampling}
_TABLE_ATTRIBUTES = ("source", "number", "color", "clarity", "obstruction", "angle")


def read(content: Section) -> Config:
    config = Config(task="classify").with_steps(listed_steps(content), _STEPS)
    for name, section in (content.get("PostProcess") or {}).items():
        if name in ("main_indicator", "SavePreLabel"):
            continue
        read_fields = _POSTPROCESSES[checks.choice("PostProcess", name, _POSTPROCESSES)]
        config = replace(config, **read_fields(section or {}))
        if section and "label_list" in section:
            config = replace(config, class_names=class_names(section["label_list"]))
    return config


def listed_steps(content: Section) -> list[tuple[str, Section | None]]:
    """PaddleClas and PaddleOCR write a step as `{NAME: {PARAMETER: VALUE}}`."""
    return [named for step in content["PreProcess"]["transform_ops"] for named in step.items()]


def _resize(
    size: int | list[int] = 0,
    resize_short: int | None = None,
    interpolation: str | None = None,
    backend: str = "cv2",
    return_numpy: bool = True,
) -> Fit:
    pillow = checks.choice("backend", backend.lower(), ("cv2", "pil")) == "pil"
    method = interpolation_code(
        interpolation or "bilinear", _PILLOW_METHODS if pillow else OPENCV_METHODS
    )
    if resize_short:
        return Fit(short=checks.whole("resize_short", resize_short), method=method, pillow=pillow)
    return Fit(pair(size)[::-1], method=method, pillow=pillow)


def normalize(
    scale: float | str = "1/255",
    mean: Numbers = (0.485, 0.456, 0.406),
    std: Numbers = (0.229, 0.224, 0.225),
    order: str = "",
    output_fp16: bool = False,
    channel_num: int = 3,
) -> Normalize:
    numerator, _, denominator = str(scale).partition("/")  # It is often the text "1.0/255.0".
    factor = float(numerator) / checks.positive("scale", float(denominator or 1))
    step = Normalize.of(mean, std, factor)
    if checks.whole("channel_num", channel_num, 3, 4) == 3:
        return step
    # The fourth channel is all zeros, which is what an infinite deviation makes of alpha.
    means, stds = (np.resize(values, 3).tolist() for values in (step.mean, step.std))
    return replace(step, mean=(*means, 0), std=(*stds, math.inf))


_STEPS: StepTable = {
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


def _multi_label(section: Section) -> Section:
    """PaddleX also takes a list of thresholds, or a dict of them by class id with a default."""
    threshold = section.get("threshold", 0.5)
    if not isinstance(threshold, dict):
        return _above(*threshold) if isinstance(threshold, list) else _above(threshold)
    by_class = [threshold["default"]] * len(section["label_list"])
    for label, value in threshold.items():
        if label != "default":
            by_class[checks.whole("a threshold's class", int(label), 0, len(by_class) - 1)] = value
    return _above(*by_class)


def _person(section: Section) -> Section:
    thresholds = [section.get("threshold", 0.5)] * 26
    thresholds[1] = section.get("glasses_threshold", 0.3)
    thresholds[18] = section.get("hold_threshold", 0.6)
    return _above(*thresholds)


def _one_of_two(section: Section) -> Section:
    """The second of two probabilities wins from the threshold up, and else the first."""
    labels = class_names(
        section.get("label_list") or [section.get("label_0", 0), section.get("label_1", 1)]
    )
    if len(labels) != 2 or "class_id_map_file" in section:
        raise ValueError("ThreshOutput is only supported for two classes.")
    threshold = checks.number("threshold", section.get("threshold", 0))
    if threshold == 0.5:  # That is the better of the two.
        return {"class_names": labels}
    return {"class_names": labels, **_above(1 - threshold, threshold)}


# The fields of `Config` that each kind of PostProcess sets.
_POSTPROCESSES: dict[str, Callable[[Section], Section]] = {
    "Topk": lambda section: {},
    "ScoreOutput": lambda section: {"task": "score"},
    "NormalizeFeatures": lambda section: {"task": "score"},
    "ThreshOutput": _one_of_two,
    "MultiLabelThreshOutput": _multi_label,
    "FaceAttribute": lambda section: _above(section.get("threshold", 0.65)),
    "PersonAttribute": _person,
    "VehicleAttribute": lambda section: _above(
        *[section.get("color_threshold", 0.5)] * 10, *[section.get("type_threshold", 0.5)] * 9
    ),
    "TableAttribute": lambda section: _above(
        *(section.get(f"{name}_threshold", 0.5) for name in _TABLE_ATTRIBUTES)
    ),
}

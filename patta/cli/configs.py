"""Reads the configs that PaddleSeg, PaddleClas and PaddleDetection export beside a model.

Each step is a function with the toolkit's own parameters and defaults. They differ: PaddleSeg and
PaddleClas write a size as width and height, and PaddleDetection the other way round.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable

import cv2
import yaml
from PIL import Image

from ..support import checks
from .options import Task
from .preprocessing import Crop, Normalize, Pad, Preprocessing, Resize, Size

FILE_NAMES = ("deploy.yaml", "inference.yml", "infer_cfg.yml")

_OPENCV = {
    "nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "bilinear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC, "bicubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4, "lanczos4": cv2.INTER_LANCZOS4,
}  # fmt: skip
_PILLOW = {method.name.lower(): int(method) for method in Image.Resampling}


@dataclass(frozen=True)
class Config:
    path: Path | None = field(default=None, compare=False)
    task: Task | None = None
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    class_names: tuple[str, ...] = ()


def find(folder: Path) -> Config:
    """The config in a model's folder, or an empty one."""
    found = [read(folder / name) for name in FILE_NAMES if (folder / name).is_file()]
    if any(config != found[0] for config in found):
        raise ValueError(f"The configs in {folder} disagree. Choose one with --config.")
    return found[0] if found else Config()


def read(path: Path) -> Config:
    try:
        with path.open("rb") as stream:
            content = yaml.safe_load(stream)
        for key, toolkit in [("Deploy", _seg), ("PreProcess", _clas), ("Preprocess", _detection)]:
            if isinstance(content, dict) and key in content:
                return replace(toolkit(content), path=path)
        raise ValueError("It has no Deploy, PreProcess or Preprocess section.")
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
        problem = f"{error} is missing." if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} cannot be used: {problem}\nCorrect it, or pass --no-config and give the "
            "preprocessing as flags."
        ) from error


def _chain(steps: list[tuple[str, Any]], known: Mapping[str, Callable[..., Any]]) -> Preprocessing:
    """A step gives a change of size, a `Normalize`, or other fields of `Preprocessing`."""
    chain = Preprocessing()
    for name, parameters in steps:
        make = known[checks.choice("step", name, known)]
        try:
            step = make(**(parameters or {}))
        except (TypeError, ValueError) as error:
            raise ValueError(f"in the step {name}, {str(error).split('() ')[-1]}") from error
        if isinstance(step, dict):
            chain = replace(chain, **step)
        elif chain.multiple > 1 or (chain.normalize and isinstance(step, (Pad, Normalize))):
            raise ValueError(f"{name} is not supported after normalising or PadStride.")
        elif isinstance(step, Normalize):
            chain = replace(chain, normalize=step)
        else:
            chain = replace(chain, steps=(*chain.steps, step))
    # Steps without a normalisation ask for 0..255. No steps at all say nothing.
    return replace(chain, normalize=Normalize()) if steps and not chain.normalize else chain


def _typed(steps: Any) -> list[tuple[str, Any]]:
    return [(step["type"], {k: v for k, v in step.items() if k != "type"}) for step in steps or ()]


def _size(value: Any) -> Size:
    first, second = checks.sides("size", value if isinstance(value, list) else [value] * 2, (2,))
    return first, second


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"{value!r} is neither true nor false.")
    return bool(value)


def _normalize(mean: Any, std: Any, scale: float) -> Normalize:
    mean, std = (
        tuple(checks.number(name, float(v)) for v in checks.listed(name, given))
        for name, given in [("mean", mean), ("std", std)]
    )
    return Normalize(mean, std, checks.positive("scale", scale))


def _method(name: Any, methods: Mapping[str, int]) -> int:
    return methods[checks.choice("interpolation", str(name).lower(), methods)]


def _resize(size: Size, keep_ratio: Any, **options: Any) -> Resize:
    if _flag(keep_ratio):
        return Resize(short=min(size), long=max(size), **options)
    return Resize(size, **options)


def _names(labels: Any) -> tuple[str, ...]:
    return tuple(map(str, checks.listed("label_list", labels or [])))


def _seg(content: dict[str, Any]) -> Config:
    def resize(
        target_size: Any = 512,
        keep_ratio: bool = False,
        size_divisor: int | None = None,
        interp: str = "LINEAR",
    ) -> Resize:
        multiple, method = checks.whole("size_divisor", size_divisor or 1), _method(interp, _OPENCV)
        size = _size(target_size)[::-1]
        return _resize(size, keep_ratio, multiple=multiple, method=method, in_float=True)

    def fit(short: Any = math.inf, long: Any = math.inf, **options: Any) -> Resize:
        if not min(float(short), float(long)) >= 1:
            raise ValueError("a size must be at least 1.")
        return Resize(short=float(short), long=float(long), in_float=True, **options)

    steps: dict[str, Callable[..., Any]] = {
        "Resize": resize,
        "ResizeByShort": lambda short_size, max_size=math.inf: fit(short_size, max_size),
        "ResizeByLong": lambda long_size: fit(long=long_size),
        "LimitLong": lambda max_long=None, min_long=None: fit(
            long=max_long or math.inf, keep_from=float(min_long or 1)
        ),
        "Padding": lambda target_size, im_padding_value=127.5, label_padding_value=255: Pad(
            _size(target_size)[::-1], checks.number("im_padding_value", im_padding_value)
        ),
        "Normalize": lambda mean=(0.5,), std=(0.5,): _normalize(mean, std, 1 / 255),
    }
    return Config(None, Task.segment, _chain(_typed(content["Deploy"]["transforms"]), steps))


def _clas(content: dict[str, Any]) -> Config:
    def resize(
        size: Any = None,
        resize_short: int | None = None,
        interpolation: str | None = None,
        backend: str = "cv2",
        return_numpy: bool = True,
    ) -> Resize:
        pillow = checks.choice("backend", backend.lower(), ("cv2", "pil")) == "pil"
        method = _method(interpolation or "bilinear", _PILLOW if pillow else _OPENCV)
        step = Resize(method=method, pillow=pillow)
        if resize_short:
            return replace(step, short=checks.whole("resize_short", resize_short))
        return replace(step, size=_size(size)[::-1])

    def normalize(
        scale: Any = "1/255",
        mean: Any = (0.485, 0.456, 0.406),
        std: Any = (0.229, 0.224, 0.225),
        order: str = "",
        output_fp16: bool = False,
        channel_num: int = 3,
    ) -> Normalize:
        checks.whole("channel_num", channel_num, 3, 3)
        above, _, below = str(scale).partition("/")  # It is often the text "1.0/255.0".
        return _normalize(mean, std, float(above) / checks.positive("scale", float(below or 1)))

    steps: dict[str, Callable[..., Any]] = {
        "DecodeImage": lambda to_rgb=True, to_np=False, channel_first=False, backend="cv2": {
            "bgr": not _flag(to_rgb)
        },
        "ResizeImage": resize,
        "CropImage": lambda size: Crop(_size(size)[::-1]),
        "NormalizeImage": normalize,
        "ToCHWImage": lambda: {},
    }
    given = [pair for step in content["PreProcess"]["transform_ops"] for pair in step.items()]
    after = [part for part in (content.get("PostProcess") or {}).values() if isinstance(part, dict)]
    names = next((part["label_list"] for part in after if "label_list" in part), None)
    return Config(None, Task.classify, _chain(given, steps), _names(names))


def _detection(content: dict[str, Any]) -> Config:
    def normalize(
        mean: Any = None, std: Any = None, is_scale: bool = True, norm_type: str = "mean_std"
    ) -> Normalize:
        if checks.choice("norm_type", norm_type, ("mean_std", "none")) == "none":
            mean, std = [0], [1]
        return _normalize(mean, std, 1 / 255 if _flag(is_scale) else 1)

    steps: dict[str, Callable[..., Any]] = {
        "Resize": lambda target_size, keep_ratio=True, interp=cv2.INTER_LINEAR: _resize(
            _size(target_size), keep_ratio, method=checks.whole("interp", interp, 0, 4)
        ),
        "NormalizeImage": normalize,
        "Permute": lambda: {},
        "PadStride": lambda stride=0: {"multiple": max(checks.whole("stride", stride, -1), 1)},
    }
    chain = _chain(_typed(content["Preprocess"]), steps)
    return Config(None, Task.detect, chain, _names(content.get("label_list")))

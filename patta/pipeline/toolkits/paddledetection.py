"""PaddleDetection's infer_cfg.yml and extra inputs. It writes a size as height and width."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from ...arrays.sizes import Size
from ...support import checks
from ...views.routes import Route
from ...views.steps import Frames, Points
from ..preprocessing import Fit, Margin, Normalize, Numbers, scale_of, unpadded
from .config import (
    Config,
    Made,
    Makers,
    Section,
    Unsupported,
    by_type,
    flag,
    model_name,
    names,
    pair,
)
from .framing import Border, Frame, PersonFrame

EXTRA_INPUTS = ("im_shape", "scale_factor")

# By the config's metric: the number of points, and those that a mirror swaps.
_SKELETONS = {
    "KeyPointTopDownCOCOEval": (17, tuple((left, left + 1) for left in range(1, 17, 2))),
    "KeyPointTopDownMPIIEval": (16, ((0, 5), (1, 4), (2, 3), (10, 15), (11, 14), (12, 13))),
}
# By the config's arch or metric.
_UNSUPPORTED = {
    "CLRNet": "finds lanes, which no kind of output holds",
    "HigherHRNet": "groups many people's points by tags, which differ from view to view",
    "Pose3DEval": "gives a pose in 3-D, which no kind of output holds",
    "PicoDet": "gives no boxes, as it was exported with post_process=False",
}


def read(content: Section) -> Config:
    arch, metric = content.get("arch"), content.get("metric")
    if "tracker" in content:
        raise Unsupported(f"Its model ({arch}) tracks objects, which has no meaning under TTA.")
    for key in (key for key in (metric, arch) if key in _UNSUPPORTED):
        raise Unsupported(f"Its model ({arch}) {_UNSUPPORTED[key]}.")
    if arch == "HRNet":  # Its heatmaps put pixel x at the cell x / stride.
        skeleton = _SKELETONS.get(str(metric))
        config = Config(task="pose", kind_options=(("shift", True),), skeleton=skeleton)
    else:
        task = "instances" if content.get("mask") else "rotated" if metric == "RBOX" else "detect"
        config = Config(task=task, class_names=names(content.get("label_list")))
    if arch == "CenterNet":  # It answers for a batch as if that were one image.
        config = replace(config, max_batch=1)
    makers = {**_STEPS, **_PADDLEX_STEPS} if model_name(content) else _STEPS
    return config.then(by_type(content["Preprocess"]), makers)


def extra_inputs(routes: list[Route]) -> dict[str, np.ndarray]:
    """Each image's size after the resize, and the factors of that resize."""
    values = list(map(unpadded, routes)), list(map(scale_of, routes))
    return {name: np.array(rows, "float32") for name, rows in zip(EXTRA_INPUTS, values)}


@dataclass(frozen=True)
class FitByFactor(Fit):
    """Scales both axes by the very same factor, though the sides are rounded."""

    def factor(self, size: Size) -> float:
        factor = self.short / min(size)
        return self.long / max(size) if round(factor * max(size)) > self.long else factor

    def resized(self, x: np.ndarray, size: Size) -> np.ndarray:
        factor = self.factor(x.shape[:2])
        if round(factor * min(x.shape[:2])) < 1:
            raise ValueError("Resizing would leave nothing of its short side.")
        return cv2.resize(x, None, fx=factor, fy=factor, interpolation=self.method)

    def undo_points(self, points: Points, frames: Frames) -> Points:
        return tuple(at / self.factor(frames.before) for at in points)


def _resize(
    target_size: int | list[int],
    keep_ratio: bool = True,
    interp: int = cv2.INTER_LINEAR,
    *,
    keeping: type[Fit] = FitByFactor,
) -> Fit:
    size, method = pair(target_size), checks.whole("interp", interp, 0, 4)
    if flag(keep_ratio):
        return keeping(short=min(size), long=max(size), method=method)
    return Fit(size, method=method)


def _normalize(
    mean: Numbers = 0, std: Numbers = 1, is_scale: bool = True, norm_type: str = "mean_std"
) -> Normalize:
    if checks.choice("norm_type", norm_type, ("mean_std", "none")) == "none":
        mean, std = 0, 1
    return Normalize.of(mean, std, 1 / 255 if flag(is_scale) else 1)


def _warp(
    keep_res: bool = False,
    pad: int = 31,
    input_h: int = 512,
    input_w: int = 512,
    **training: object,
) -> list[Made]:
    """The toolkit's warp also puts blue first."""
    if flag(keep_res):
        return [Border(pad=checks.whole("pad", pad, 0, 1023)), {"bgr": True, "any_size": True}]
    return [Frame(pair([input_h, input_w])), {"bgr": True}]


def _person(trainsize: list[int], use_udp: bool = False) -> PersonFrame:
    if flag(use_udp):
        raise ValueError("use_udp is not supported, as the deploy code does not decode it.")
    return PersonFrame(pair(trainsize)[::-1])


def _stride(stride: int = 0) -> Section:
    return {"pad_to_multiple": max(checks.whole("stride", stride, -1), 1)}


def _pad(size: int | list[int], fill_value: Numbers = 114) -> Margin:
    return Margin.of(pair(size), fill_value)


def _as_paddlex(
    mean: Numbers = (0.485, 0.456, 0.406),
    std: Numbers = (0.229, 0.224, 0.225),
    is_scale: bool = True,
    norm_type: str | None = None,
) -> Normalize:
    """PaddleX applies the mean and the deviation even if `norm_type` is "none"."""
    return _normalize(mean, std, is_scale)


_STEPS: Makers = {
    "Resize": _resize,
    "NormalizeImage": _normalize,
    "Permute": lambda: {},
    "Pad": _pad,
    "PadStride": _stride,
    "WarpAffine": _warp,
    "TopDownEvalAffine": _person,
}
_PADDLEX_STEPS: Makers = {
    "Resize": partial(_resize, keep_ratio=False, interp=cv2.INTER_CUBIC, keeping=Fit),
    "NormalizeImage": _as_paddlex,
    "Pad": partial(_pad, fill_value=127.5),
    "PadStride": partial(_stride, stride=32),
    "WarpAffine": partial(_warp, keep_res=True),
}

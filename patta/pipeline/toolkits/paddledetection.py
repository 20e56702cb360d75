"""PaddleDetection's infer_cfg.yml and extra inputs. It writes a size as height and width."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ...arrays.sizes import Size
from ...support import checks
from ...views.routes import Route
from ...views.steps import Frames, Points
from ..preprocessing import Fit, Normalize, Numbers, scale_of
from .config import Config, Makers, Section, by_type, flag, names, pair

EXTRA_INPUTS = ("im_shape", "scale_factor")


def read(content: Section) -> Config:
    config = Config(task="detect", class_names=names(content.get("label_list")))
    return config.then(by_type(content["Preprocess"]), _STEPS)


def extra_inputs(routes: list[Route]) -> dict[str, np.ndarray]:
    """Each image's size after the resize, and the factors of that resize."""
    values = [route.trail[-1] for route in routes], list(map(scale_of, routes))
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
    target_size: int | list[int], keep_ratio: bool = True, interp: int = cv2.INTER_LINEAR
) -> Fit:
    size, method = pair(target_size), checks.whole("interp", interp, 0, 4)
    if flag(keep_ratio):
        return FitByFactor(short=min(size), long=max(size), method=method)
    return Fit(size, method=method)


def _normalize(
    mean: Numbers = 0, std: Numbers = 1, is_scale: bool = True, norm_type: str = "mean_std"
) -> Normalize:
    if checks.choice("norm_type", norm_type, ("mean_std", "none")) == "none":
        mean, std = 0, 1
    return Normalize.of(mean, std, 1 / 255 if flag(is_scale) else 1)


_STEPS: Makers = {
    "Resize": _resize,
    "NormalizeImage": _normalize,
    "Permute": lambda: {},
    "PadStride": lambda stride=0: {"pad_to_multiple": max(checks.whole("stride", stride, -1), 1)},
}

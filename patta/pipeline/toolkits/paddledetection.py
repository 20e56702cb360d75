"""PaddleDetection's infer_cfg.yml and extra inputs. It writes a size as height and width."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from ...arrays import Array
from ...arrays.sizes import Size
from ...functional.resample import warp
from ...support import checks
from ...views.routes import Route
from ...views.steps import Frames, Points, Step
from ..preprocessing import Fit, Margin, Normalize, Numbers, scale_of, unpadded
from .config import (
    Config,
    Effect,
    Section,
    StepTable,
    class_names,
    flag,
    model_name,
    pair,
    steps_by_type,
)

EXTRA_INPUTS = ("im_shape", "scale_factor")

# By the config's metric: the number of points, and those that a mirror swaps.
_SKELETONS = {
    "KeyPointTopDownCOCOEval": (17, tuple((left, left + 1) for left in range(1, 17, 2))),
    "KeyPointTopDownMPIIEval": (16, ((0, 5), (1, 4), (2, 3), (10, 15), (11, 14), (12, 13))),
}


def read(content: Section, max_batch: int | None = None) -> Config:
    task = "rotated" if content.get("metric") == "RBOX" else "detect"
    config = Config(
        task="instances" if content.get("mask") else task,
        class_names=class_names(content.get("label_list")),
        max_batch=max_batch,
    )
    return _with_steps(config, content)


def read_pose(content: Section) -> Config:
    """The toolkit's heatmaps put pixel x at the cell x / stride, which `shift` says."""
    skeleton = _SKELETONS.get(str(content.get("metric")))
    config = Config(task="pose", kind_options=(("shift", True),), skeleton=skeleton)
    return _with_steps(config, content)


def _with_steps(config: Config, content: Section) -> Config:
    table = {**_STEPS, **_PADDLEX_STEPS} if model_name(content) else _STEPS
    return config.with_steps(steps_by_type(content["Preprocess"]), table)


def extra_inputs(routes: list[Route]) -> dict[str, np.ndarray]:
    """Each image's size after the resize, and the factors of that resize."""
    return {
        "im_shape": np.array([unpadded(route) for route in routes], "float32"),
        "scale_factor": np.array([scale_of(route) for route in routes], "float32"),
    }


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


@dataclass(frozen=True)
class Frame(Step):
    """Scales an image about its centre into a black frame, whose width its long side spans."""

    size: Size
    hides = linear = True

    def output_size(self, size: Size) -> Size:
        return self.size

    def factor(self, size: Size) -> float:
        return self.size[1] / max(size)

    def centres(self, size: Size) -> tuple[np.ndarray, np.ndarray]:
        """The centre on the way in and on the way back. The toolkit rounds one or the other."""
        return np.divide(size, 2), np.divide(size, 2)

    def apply(self, image: np.ndarray) -> np.ndarray:
        size = image.shape[2:]
        frame, factor = self.output_size(size), self.factor(size)
        down, across = np.divide(frame, 2) - factor * self.centres(size)[0]
        matrix = np.array([[factor, 0, across], [0, factor, down]])
        warped = [cv2.warpAffine(x, matrix, frame[::-1]) for x in image.transpose(0, 2, 3, 1)]
        return np.stack(list(map(np.atleast_3d, warped))).transpose(0, 3, 1, 2)

    def undo_points(self, points: Points, frames: Frames) -> Points:
        factor, (_, centre) = self.factor(frames.before), self.centres(frames.before)
        return tuple(
            (at - side / 2) / factor + c for at, side, c in zip(points, frames.after, centre)
        )

    def undo_dense(self, x: np.ndarray, frames: Frames, cells: Size) -> np.ndarray:
        return self._back(x, frames, cells, None)

    def undo_seen(self, seen: np.ndarray, frames: Frames, cells: Size) -> np.ndarray:
        return self._back(seen, frames, cells, 0 if self.hides else None)

    def _back(self, x: np.ndarray, frames: Frames, cells: Size, fill: float | None) -> np.ndarray:
        corner = np.array(self.undo_points((0, 0), frames))
        stride = np.divide(frames.before, cells)  # The image's pixels for each wanted cell.
        # The cells of `x` for each of the image's pixels.
        density = self.factor(frames.before) * np.divide(x.shape[2:], frames.after)
        (down, across), (top, left) = (stride * density).tolist(), (corner * density).tolist()

        def source(row: Array, column: Array) -> Points:
            grid = 0 * (row + column)  # Tensors come as one column and one row.
            return row * down - top + grid, column * across - left + grid

        return warp(x, source, cells, fill)


@dataclass(frozen=True)
class PersonFrame(Frame):
    """The whole image fits into the frame, so that a tall crop keeps its head and its feet."""

    hides = False

    def factor(self, size: Size) -> float:
        return min(self.size[0] / size[0], self.size[1] / size[1])

    def centres(self, size: Size) -> tuple[np.ndarray, np.ndarray]:
        return np.divide(size, 2), np.divide(size, 2).round()


@dataclass(frozen=True)
class Border(Frame):
    """The image keeps its scale, and each side grows until it has all the bits of `pad`, plus 1."""

    size: Size = ()
    pad: int = 31

    def output_size(self, size: Size) -> Size:
        return tuple((side | self.pad) + 1 for side in size)

    def factor(self, size: Size) -> float:
        return 1

    def centres(self, size: Size) -> tuple[np.ndarray, np.ndarray]:
        return np.floor_divide(size, 2), np.divide(size, 2)


def _resize(
    target_size: int | list[int],
    keep_ratio: bool = True,
    interp: int = cv2.INTER_LINEAR,
    *,
    ratio_step: type[Fit] = FitByFactor,
) -> Fit:
    size, method = pair(target_size), checks.whole("interp", interp, 0, 4)
    if flag(keep_ratio):
        return ratio_step(short=min(size), long=max(size), method=method)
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
) -> list[Effect]:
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


def _paddlex_normalize(
    mean: Numbers = (0.485, 0.456, 0.406),
    std: Numbers = (0.229, 0.224, 0.225),
    is_scale: bool = True,
    norm_type: str | None = None,
) -> Normalize:
    """PaddleX applies the mean and the deviation even if `norm_type` is "none"."""
    return _normalize(mean, std, is_scale)


_STEPS: StepTable = {
    "Resize": _resize,
    "NormalizeImage": _normalize,
    "Permute": lambda: {},
    "Pad": _pad,
    "PadStride": _stride,
    "WarpAffine": _warp,
    "TopDownEvalAffine": _person,
}
_PADDLEX_STEPS: StepTable = {
    "Resize": partial(_resize, keep_ratio=False, interp=cv2.INTER_CUBIC, ratio_step=Fit),
    "NormalizeImage": _paddlex_normalize,
    "Pad": partial(_pad, fill_value=127.5),
    "PadStride": partial(_stride, stride=32),
    "WarpAffine": partial(_warp, keep_res=True),
}

"""The steps from decoded pixels to a model's input.

They are steps like a view's, so the route of an image through them also leads results back. They
take `[B, C, H, W]` NumPy arrays in 0..255, and give the very pixels that the toolkits do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Union

import cv2
import numpy as np
from PIL import Image

from ..arrays.sizes import Size
from ..functional.rearrange import window
from ..support import checks
from ..views.geometry import Rescale, fit
from ..views.routes import Route
from ..views.steps import Frames, Step
from .images import bgr_order
from .options import MAX_PIXELS, option

Numbers = Union[float, Sequence[float]]


@dataclass(frozen=True)
class Fit(Rescale):
    """Resizes to `target`, or else as large as `short` and `long` allow with the ratio kept."""

    target: tuple[int, ...] = ()
    interpolation: str = "linear"  # On the way back.
    short: float = math.inf  # The most pixels on the short side.
    long: float = math.inf  # The most on the long side.
    keep_from: float = math.inf  # A long side from this up to `long` stays as it is.
    multiple: int = 1  # The sides are rounded up to this.
    method: int = cv2.INTER_LINEAR  # On the way in.
    pillow: bool = False  # Whether `method` is one of Pillow's filters.
    in_float: bool = False  # Whether bytes become floats first, so that nothing is rounded.

    def factor(self, size: Size) -> float:
        long = self.long
        if self.keep_from < math.inf:
            long = min(max(max(size), self.keep_from), long)
        return min(self.short / min(size), long / max(size))

    def sides(self, size: Size) -> Size:
        """Before they are rounded up to `multiple`."""
        if self.target:
            return self.target
        return tuple(max(round(side * self.factor(size)), 1) for side in size)

    def output_size(self, size: Size) -> Size:
        height, width = (math.ceil(x / self.multiple) * self.multiple for x in self.sides(size))
        if height * width > max(MAX_PIXELS, math.prod(size)):  # A long, thin image.
            raise ValueError(f"Resizing would make it {height} x {width} pixels.")
        return height, width

    def apply(self, image: np.ndarray) -> np.ndarray:
        size = self.output_size(image.shape[2:])
        if size == image.shape[2:]:
            return image
        image = image.astype("float32") if self.in_float else image
        resized = [np.atleast_3d(self.resized(x, size)) for x in image.transpose(0, 2, 3, 1)]
        return np.stack(resized).transpose(0, 3, 1, 2)

    def resized(self, x: np.ndarray, size: Size) -> np.ndarray:
        """One `[H, W, C]` image."""
        if self.pillow:
            image = Image.fromarray((x[..., 0] if x.shape[2] == 1 else x).round().astype("uint8"))
            return np.asarray(image.resize(size[::-1], self.method))
        return cv2.resize(x, size[::-1], interpolation=self.method)


@dataclass(frozen=True)
class Centre(Step):
    """Keeps the centre. An odd pixel is dropped below or to the right, as in PaddleClas."""

    size: Size
    hides = True

    def output_size(self, size: Size) -> Size:
        if any(side < kept for side, kept in zip(size, self.size)):
            raise ValueError(f"Its size, {size}, is less than the crop, {self.size}.")
        return self.size

    def apply(self, image: np.ndarray) -> np.ndarray:
        start = tuple((side - kept) // 2 for side, kept in zip(image.shape[2:], self.size))
        return window(image, start, self.size)


@dataclass(frozen=True)
class Margin(Step):
    """Adds pixels of one colour below and to the right, up to a size."""

    size: Size
    colour: tuple[float, ...]  # One value, or one for each channel.
    at_least: bool = False  # Whether a larger side stays as it is.

    @classmethod
    def of(cls, size: Size, colour: Numbers, at_least: bool = False) -> Margin:
        return cls(size, _numbers("the padding's value", colour), at_least)

    def output_size(self, size: Size) -> Size:
        if not self.at_least and any(side > whole for side, whole in zip(size, self.size)):
            raise ValueError(f"Its size, {size}, is more than the padding, {self.size}.")
        return tuple(map(max, size, self.size))

    def apply(self, image: np.ndarray) -> np.ndarray:
        *leading, height, width = image.shape
        padded = np.empty((*leading, *self.output_size((height, width))), "float32")
        padded[:] = np.reshape(self.colour, (-1, 1, 1))
        padded[..., :height, :width] = image
        return padded

    def undo_dense(self, x: np.ndarray, frames: Frames, cells: Size) -> np.ndarray:
        height, width = frames.before
        return fit(x, frames.after)[..., :height, :width]


@dataclass(frozen=True)
class Normalize(Step):
    """`(x * scale - mean) / std`, after red and blue have changed places if `bgr`."""

    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    scale: float = 1
    bgr: bool = False
    moves = False

    @classmethod
    def of(cls, mean: Numbers, std: Numbers, scale: float) -> Normalize:
        means, stds = _numbers("mean", mean), _numbers("std", std)
        if not all(value > 0 for value in stds):
            raise ValueError(f"std must be above 0, not {stds}.")
        return cls(means, stds, checks.positive("scale", scale))

    @classmethod
    def from_options(
        cls, mean: Numbers | None, std: Numbers | None, any_scale: bool = False
    ) -> Normalize:
        """With `any_scale`, pixels need not lie in 0..1."""
        both = f"{option('mean')} and {option('std')}"
        if mean is None or std is None:
            raise ValueError(
                f"Say how the model's input is normalised: give both {both} as in training, or "
                "put its deploy.yaml, inference.yml or infer_cfg.yml beside the model."
            )
        found = cls.of(mean, std, 1 / 255)
        if max(*found.mean, *found.std) > 1 and not any_scale:
            raise ValueError(f"{both} are for pixels of 0..1. Divide yours by 255.")
        return found

    def terms(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset of each channel."""
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            raise ValueError(
                f"mean {self.mean} and std {self.std} must each have one value, or one for each "
                f"of the model's {channels} channel(s)."
            )
        mean, std = (np.reshape(v, (-1, 1, 1)) for v in (self.mean, self.std))
        return (self.scale / std).astype("float32"), (-mean / std).astype("float32")

    def apply(self, image: np.ndarray) -> np.ndarray:
        channels = image.shape[1]
        if self.bgr and channels > 2:
            image = image[:, bgr_order(channels)]
        factor, offset = self.terms(channels)
        planes = image.astype("float32", order="C")
        planes *= factor
        planes += offset
        return planes


def _numbers(name: str, given: Numbers) -> tuple[float, ...]:
    if isinstance(given, str) and "," in given:
        raise TypeError(f"{name} must be numbers, such as [{given}], not the text {given!r}.")
    return tuple(checks.number(name, float(value)) for value in np.ravel(given))


def unpadded(route: Route) -> Size:
    """The size of the input, without the margins that end its route."""
    for step, frames in reversed(route.legs):
        if step.moves and not isinstance(step, Margin):
            return frames.after
    return route.trail[0]


def origin_of(route: Route) -> np.ndarray:
    """Where the input's first corner lies in the image, down and across."""
    return np.array(route.undo_points((0.0, 0.0)))


def scale_of(route: Route) -> np.ndarray:
    """How many of the input's pixels stand for one of the image's, down and across."""
    ends = np.array([0.0, 1.0])
    return 1 / np.diff(route.undo_points((ends, ends))).ravel()

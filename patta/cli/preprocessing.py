"""Turns decoded pixels into a model's input, and notes where the image lies in it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Union

import cv2
import numpy as np
from PIL import Image

from . import values
from .options import MAX_PIXELS, ImageOptions

Size = tuple[int, int]  # Height and width.


@dataclass(frozen=True)
class Resize:
    """To `size`, or else as large as `short` and `long` allow with the ratio kept."""

    size: Size | None = None
    short: float = math.inf
    long: float = math.inf
    keep_from: float = math.inf  # A long side from this up to `long` stays as it is.
    multiple: int = 1
    method: int = cv2.INTER_LINEAR
    pillow: bool = False  # Whether `method` is one of Pillow's filters.
    in_float: bool = False

    def _target(self, size: Size) -> list[int]:
        long = self.long
        if self.keep_from < math.inf:
            long = min(max(max(size), self.keep_from), long)
        scale = min(self.short / min(size), long / max(size))
        sides = self.size or [max(round(side * scale), 1) for side in size]
        return [math.ceil(side / self.multiple) * self.multiple for side in sides]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        height, width = self._target(x.shape[:2])
        if (height, width) == x.shape[:2]:
            return x
        if height * width > max(MAX_PIXELS, math.prod(x.shape[:2])):  # A long, thin image.
            raise ValueError(f"Resizing would make it {height} x {width} pixels.")
        if self.pillow:
            image = Image.fromarray((x[..., 0] if x.shape[2] == 1 else x).round().astype("uint8"))
            return np.atleast_3d(np.asarray(image.resize((width, height), self.method)))
        x = x.astype("float32") if self.in_float else x
        return np.atleast_3d(cv2.resize(x, (width, height), interpolation=self.method))


@dataclass(frozen=True)
class Crop:
    """Keeps the centre."""

    size: Size

    def __call__(self, x: np.ndarray) -> np.ndarray:
        top, left = ((side - kept) // 2 for side, kept in zip(x.shape, self.size))
        if min(top, left) < 0:
            raise ValueError(f"Its size, {x.shape[:2]}, is less than the crop, {self.size}.")
        return x[top : top + self.size[0], left : left + self.size[1]]


@dataclass(frozen=True)
class Pad:
    """Below and to the right."""

    size: Size
    value: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        down, right = (whole - side for whole, side in zip(self.size, x.shape))
        if min(down, right) < 0:
            raise ValueError(f"Its size, {x.shape[:2]}, is more than the padding, {self.size}.")
        margins = ((0, down), (0, right), (0, 0))
        return np.pad(x.astype("float32"), margins, constant_values=self.value)


@dataclass(frozen=True)
class Normalize:
    """`(x * scale - mean) / std`, with the channels moved to the front."""

    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    scale: float = 1

    def __post_init__(self) -> None:
        if not all(std > 0 for std in self.std):
            raise ValueError(f"std must be above 0, not {self.std}.")

    @classmethod
    def from_flags(cls, mean: str | None, std: str | None) -> Normalize:
        if mean is None or std is None:
            raise ValueError(
                "Say how the model's input is normalised: give both --mean and --std as in "
                "training (such as --mean 0.5 --std 0.5), or put its deploy.yaml, inference.yml "
                "or infer_cfg.yml beside the model."
            )
        found = cls(values.numbers("--mean", mean), values.numbers("--std", std), 1 / 255)
        if max(*found.mean, *found.std) > 1:
            raise ValueError("--mean and --std are for pixels of 0..1. Divide yours by 255.")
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

    def __call__(self, x: np.ndarray) -> np.ndarray:
        factor, offset = self.terms(x.shape[2])
        planes = x.transpose(2, 0, 1).astype("float32", order="C")
        planes *= factor
        planes += offset
        return planes


Step = Union[Resize, Crop, Pad]


class Frame(NamedTuple):
    """An image of `size` fills `content`, the top left of an input of size `whole`."""

    size: Size
    content: Size
    whole: Size

    @property
    def scale(self) -> np.ndarray:
        """The image's pixels for each of the input's, along x and y."""
        return np.divide(self.size, self.content)[::-1]

    @property
    def padded(self) -> Size:
        """The size that the image would have with the input's padding."""
        height, width = (round(s * w / c) for s, c, w in zip(*self))
        return height, width


@dataclass(frozen=True)
class Preprocessing:
    steps: tuple[Step, ...] = ()
    normalize: Normalize | None = None
    multiple: int = 1  # Zeros are added, after normalising, until the sides divide by it.
    bgr: bool = False

    def with_flags(self, flags: ImageOptions) -> Preprocessing:
        """Flags of size replace the steps, and those of colour the normalisation."""
        steps: list[Step] = []
        if flags.resize and flags.resize_short:
            raise ValueError("Give --resize or --resize-short, not both.")
        if flags.resize:
            steps.append(Resize(values.size("--resize", flags.resize)))
        if flags.resize_short:
            steps.append(Resize(short=flags.resize_short))
        if flags.crop:
            steps = steps or [step for step in self.steps if isinstance(step, Resize)]
            steps.append(Crop(values.size("--crop", flags.crop)))
        normalize = self.normalize
        if normalize is None or flags.mean is not None or flags.std is not None:
            normalize = Normalize.from_flags(flags.mean, flags.std)
        bgr = self.bgr or flags.bgr
        return replace(self, steps=tuple(steps) or self.steps, normalize=normalize, bgr=bgr)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, Frame]:
        assert self.normalize is not None
        size, share = x.shape[:2], np.ones(2)
        for step in self.steps:
            before, x = x.shape[:2], step(x)
            if isinstance(step, Pad):
                share *= np.divide(before, x.shape[:2])
        height, width = (max(round(side * part), 1) for side, part in zip(x.shape, share))
        x = self.normalize(x[..., [2, 1, 0, 3][: x.shape[2]]] if self.bgr and x.shape[2] > 1 else x)
        if self.multiple > 1:
            x = np.pad(x, [(0, 0), *((0, -side % self.multiple) for side in x.shape[1:])])
        return x, Frame(size, (height, width), x.shape[1:])

"""PaddleDetection's warps, which scale an image about its centre into a black frame."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ...arrays.sizes import Size
from ...functional.resample import warp
from ...views.steps import Frames, Points, Step


@dataclass(frozen=True)
class Frame(Step):
    """The long side spans the frame's width."""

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
        return self._back(seen, frames, cells, 0)

    def _back(self, x: np.ndarray, frames: Frames, cells: Size, fill: float | None) -> np.ndarray:
        corner, factor = np.array(self.undo_points((0, 0), frames)), self.factor(frames.before)
        stride, density = np.divide(frames.before, cells), np.divide(x.shape[2:], frames.after)
        return warp(
            x, lambda *cell: tuple((cell * stride - corner) * factor * density), cells, fill
        )


@dataclass(frozen=True)
class PersonFrame(Frame):
    """The width spans the frame's, so a taller image loses its top and its bottom."""

    def factor(self, size: Size) -> float:
        return self.size[1] / size[1]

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

"""Objects' masks, each kept by its box. They are resampled once, when they are drawn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_FAINT = 0.05  # A probability below this is no part of an object.

_HALF = np.float32(127.4)  # Just below half of 255, so that a tie goes to the object.


class Patch(NamedTuple):
    """The part of an image's pixels that an object's mask reaches."""

    top: int
    left: int
    pixels: np.ndarray  # Booleans.

    def within(self, box: np.ndarray) -> Patch:
        """The part in a box of x1, y1, x2, y2."""
        x1, y1, x2, y2 = (box.round() - [self.left, self.top] * 2).clip(min=0).astype(int).tolist()
        return Patch(self.top + y1, self.left + x1, self.pixels[y1:y2, x1:x2])

    @property
    def box(self) -> np.ndarray:
        height, width = self.pixels.shape
        return np.array([self.left, self.top, self.left + width, self.top + height])


def iou(a: Patch, b: Patch) -> float:
    parts = a.within(b.box).pixels, b.within(a.box).pixels
    shared = np.count_nonzero(parts[0] & parts[1]) if parts[0].size and parts[1].size else 0
    either = np.count_nonzero(a.pixels) + np.count_nonzero(b.pixels) - shared
    return float(shared / either) if either else 0


class Sighting(NamedTuple):
    """An object's mask as one view gave it. Boxes here are x1, y1, x2, y2."""

    pixels: np.ndarray  # 0 to 255.
    shown: np.ndarray  # The box, in those pixels, of all that the view showed.
    placement: np.ndarray  # The 3 x 3 matrix from those pixels to the image's.
    weight: float = 1

    @classmethod
    def of(cls, mask: np.ndarray) -> Sighting:
        """From a whole mask: of probabilities, or of integers that are above 0 on the object."""
        rows = np.flatnonzero(mask.max(1, initial=0) > _FAINT)
        top, bottom = (rows[0], rows[-1] + 1) if len(rows) else (0, 0)
        columns = np.flatnonzero(mask[top:bottom].max(0, initial=0) > _FAINT)
        left, right = (columns[0], columns[-1] + 1) if len(columns) else (0, 0)
        part = mask[top:bottom, left:right]
        part = part * 255 + 0.5 if part.dtype.kind == "f" else (part > 0) * np.uint8(255)
        return cls.of_patch(Patch(top, left, part), mask.shape)

    @classmethod
    def of_patch(cls, patch: Patch, size: Sequence[int]) -> Sighting:
        top, left, pixels = patch
        shown = np.array([-left, -top, size[1] - left, size[0] - top], "float64")
        levels = pixels * np.uint8(255) if pixels.dtype == bool else pixels.astype("uint8")
        return cls(levels, shown, np.array([[1.0, 0, left], [0, 1, top], [0, 0, 1]]))

    def moved(self, matrix: np.ndarray) -> Sighting:
        return self._replace(placement=matrix @ self.placement)

    def placed(self, box: Sequence[float] | np.ndarray) -> np.ndarray:
        """A box of its own pixels, in the image's. Placements keep boxes upright."""
        corners = self.placement[:2] @ [box[::2], box[1::2], [1, 1]]
        return np.sort(corners).T.ravel()

    @property
    def box(self) -> np.ndarray:
        return self.placed([0, 0, *self.pixels.shape[::-1]])


def scaling(x: float, y: float) -> np.ndarray:
    return np.diag([x, y, 1.0])


def draw(sightings: Sequence[Sighting], size: Sequence[int]) -> Patch:
    """The weighted majority, on each pixel, of the views that showed that pixel."""
    boxes = np.array([one.box for one in sightings if one.pixels.size]).reshape(-1, 4)
    start = np.floor(boxes[:, :2].min(0, initial=np.inf) + 1e-3).clip(0, size[::-1]).astype(int)
    end = np.ceil(boxes[:, 2:].max(0, initial=0) - 1e-3).clip(0, size[::-1]).astype(int)
    if (end <= start).any():
        return Patch(0, 0, np.zeros((0, 0), bool))
    extent = (end - start).tolist()
    lead = np.zeros(extent[::-1], "float32")  # Of the votes for the object over those against.
    for one in sightings:
        x1, y1, x2, y2 = (one.placed(one.shown).round() - [*start, *start]).clip(min=0).astype(int)
        levels = _resampled(one, start, extent) if one.pixels.size else np.zeros_like(lead)
        lead[y1:y2, x1:x2] += (levels[y1:y2, x1:x2] - _HALF) * np.float32(one.weight)
    return Patch(int(start[1]), int(start[0]), lead > 0)


def _resampled(one: Sighting, start: np.ndarray, extent: list[int]) -> np.ndarray:
    # OpenCV counts from the centre of the first pixel.
    matrix = one.placement[:2].copy()
    matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5 - start
    return cv2.warpAffine(one.pixels, matrix, extent, flags=cv2.INTER_LINEAR)

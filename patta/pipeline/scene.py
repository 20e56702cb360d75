"""A scene is a file that can be read by window, or two that show one place at two dates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Callable, NamedTuple

import numpy as np

from ..arrays import sizes
from ..arrays.sizes import Size
from .bands import Bands, scaled
from .options import option
from .rasters import Box, Place, Raster

_STRIP_ROWS = 256  # About so many rows are decoded together.


class Pixels(NamedTuple):
    """A sample's pixels, or those of one of its windows."""

    dates: list[np.ndarray]  # Each is [H, W, C] in 0..255.
    valid: np.ndarray | None = None  # Where every date has data; None if nothing can be missing.

    @property
    def has_data(self) -> bool:
        return self.valid is None or bool(self.valid.any())

    def crop(self, window: tuple[slice, slice]) -> Pixels:
        valid = None if self.valid is None else self.valid[window]
        return Pixels([x[window] for x in self.dates], valid)


class SceneFile(NamedTuple):
    """One date of a scene, and how its bands are read."""

    raster: Raster
    bands: Sequence[int]
    alpha: int | None  # The band whose zeros stand for no data.
    white: float  # The number that stands for 1.

    @classmethod
    def open(cls, path: str, wanted: Bands, is_picture: bool) -> SceneFile:
        """A picture keeps its whole range and its alpha is passed over, as in a PNG."""
        raster = Raster.open(path)
        if "palette" in raster.colours:
            raise ValueError(
                "Its pixels are a palette's indices. Save it with a band for each colour."
            )
        bands, last = wanted.among(raster.colours), len(raster.colours)
        if is_picture:
            bits = 8 * np.dtype(raster.dtype).itemsize
            return cls(raster, bands, None, wanted.white(raster.dtype, bits))
        alpha = last if raster.colours[-1] == "alpha" and last not in bands else None
        return cls(raster, bands, alpha, wanted.white(raster.dtype, raster.bits))


@dataclass(frozen=True)
class Scene:
    dates: Sequence[SceneFile]
    max_pixels: int

    def __post_init__(self) -> None:
        for date in self.dates[1:]:
            self.require_lined_up(date.raster)

    @property
    def size(self) -> Size:
        return self.dates[0].raster.size

    @property
    def place(self) -> Place:
        return self.dates[0].raster.place

    @property
    def whole(self) -> Box:
        return (0, self.size[0]), (0, self.size[1])

    @property
    def _block_rows(self) -> int:
        return max(date.raster.block_rows for date in self.dates)

    def require_lined_up(self, other: Raster, may_lack_place: bool = False) -> None:
        problem = None
        if other.size != self.size:
            problem = f"they are {sizes.show(self.size)} and {sizes.show(other.size)}"
        elif not may_lack_place or (any(other.place) and any(self.place)):
            problem = self.place.difference(other.place, self.size)
        if problem:
            raise ValueError(
                f"It does not line up with {other.path}: {problem}. Warp both to one grid first."
            )

    def require_room(self, remedy: str, rows: int | None = None) -> None:
        """Raise unless the whole scene may be held in memory, or so many of its rows."""
        height, width = self.size
        held = (min(max(rows or height, self._block_rows), height), width)
        if math.prod(held) > self.max_pixels:
            raise ValueError(
                f"{sizes.show(held)} pixels would be held in memory, but {option('max_pixels')} "
                f"is {self.max_pixels}. {remedy}"
            )

    def read(self, box: Box) -> Pixels:
        return self._scaled(self._stored(box))

    def from_the_top(self) -> Callable[[Box], Pixels]:
        """What reads windows row after row. Each strip is decoded once, and soon dropped."""
        height, width = self.size
        step = self._block_rows * max(_STRIP_ROWS // self._block_rows, 1)
        strips: dict[int, Pixels] = {}  # By their first row.

        def read(box: Box) -> Pixels:
            (top, bottom), (left, right) = box
            starts = range(top - top % step, bottom, step)
            for start in strips.keys() - set(starts):
                del strips[start]
            parts = []
            for start in starts:
                if start not in strips:
                    strips[start] = self._stored(((start, min(start + step, height)), (0, width)))
                rows = slice(max(top - start, 0), bottom - start)
                parts.append(strips[start].crop((rows, slice(left, right))))
            return self._scaled(_stacked(parts))

        return read

    def _stored(self, box: Box) -> Pixels:
        """The files' own numbers, which take less memory than floats."""
        read = [date.raster.read(box, date.bands, date.alpha) for date in self.dates]
        masks = [valid for _, valid in read if valid is not None]
        valid = np.logical_and.reduce(masks) if masks else None
        return Pixels([planes.transpose(1, 2, 0) for planes, _ in read], valid)

    def _scaled(self, stored: Pixels) -> Pixels:
        dates = [scaled(x, date.white) for x, date in zip(stored.dates, self.dates)]
        return Pixels(dates, stored.valid)


def _stacked(parts: Sequence[Pixels]) -> Pixels:
    """One below the other."""
    dates = [np.concatenate(date) for date in zip(*(part.dates for part in parts))]
    masks = [part.valid for part in parts if part.valid is not None]
    return Pixels(dates, np.concatenate(masks) if masks else None)

"""A scene is a TIFF that can be read by window, or two that show one place at two dates."""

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
from .rasters import Block, Box, Place, Raster, Rows


class Pixels(NamedTuple):
    dates: list[np.ndarray]  # Each is [H, W, C] in 0..255.
    valid: np.ndarray | None = None  # Where every date has data; None if nothing can be missing.

    @property
    def has_data(self) -> bool:
        return self.valid is None or bool(self.valid.any())


class Date(NamedTuple):
    """A raster, and how its bands are read."""

    raster: Raster
    bands: Sequence[int]
    alpha: int | None
    white: float

    @classmethod
    def open(cls, path: str, wanted: Bands, is_picture: bool) -> Date:
        """A picture's alpha is passed over, as it is in a PNG."""
        raster = Raster.open(path)
        if "palette" in raster.colours:
            raise ValueError(
                "Its pixels are a palette's indices. Save it with a band for each colour."
            )
        bands, last = wanted.among(raster.colours), len(raster.colours)
        is_mask = raster.colours[-1] == "alpha" and last not in bands and not is_picture
        return cls(
            raster, bands, last if is_mask else None, wanted.white(raster.dtype, raster.bits)
        )

    def read(self, box: Box) -> Block:
        return self.raster.read(box, self.bands, self.alpha)


@dataclass(frozen=True)
class Scene:
    dates: Sequence[Date]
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

    def require_lined_up(self, other: Raster, may_lack_place: bool = False) -> None:
        if other.size != self.size:
            problem: str | None = f"they are {sizes.show(self.size)} and {sizes.show(other.size)}"
        elif may_lack_place and not (any(other.place) and any(self.place)):
            return
        else:
            problem = self.place.difference(other.place, self.size)
        if problem:
            raise ValueError(
                f"It does not line up with {other.path}: {problem}. Warp both to one grid first."
            )

    def require_room(self, remedy: str, rows: int | None = None) -> None:
        """Raise unless the whole scene may be held in memory, or so many of its rows."""
        height, width = self.size
        blocks = (date.raster.block_rows for date in self.dates)
        held = (min(max(rows or height, *blocks), height), width)
        if math.prod(held) > self.max_pixels:
            raise ValueError(
                f"{sizes.show(held)} pixels would be held in memory, but {option('max_pixels')} "
                f"is {self.max_pixels}. {remedy}"
            )

    def read(self, box: Box) -> Pixels:
        return self._pixels([date.read(box) for date in self.dates])

    def from_the_top(self) -> Callable[[Box], Pixels]:
        """What reads many windows, row after row."""
        each = [Rows(date.raster, date.read) for date in self.dates]
        return lambda box: self._pixels([rows.read(box) for rows in each])

    def _pixels(self, blocks: Sequence[Block]) -> Pixels:
        dates = [scaled(x.planes, date.white) for x, date in zip(blocks, self.dates)]
        masks = [block.valid for block in blocks if block.valid is not None]
        valid = np.logical_and.reduce(masks) if masks else None
        return Pixels([x.transpose(1, 2, 0) for x in dates], valid)

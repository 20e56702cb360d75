"""Where a raster's pixels lie on the map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...arrays.sizes import Size

if TYPE_CHECKING:
    from affine import Affine
    from rasterio.control import GroundControlPoint
    from rasterio.crs import CRS
    from rasterio.rpc import RPC

_TOLERANCE = 0.01  # In pixels: more than rounding, and less than any shift that matters.


class Place(NamedTuple):
    """The names are rasterio's. A plain TIFF has none of these."""

    crs: CRS | None = None
    transform: Affine | None = None
    gcps: Sequence[GroundControlPoint] | None = None
    rpcs: RPC | None = None

    def magnified(self, factor: int) -> Place:
        """The same ground under smaller pixels."""
        if factor == 1:
            return self
        transform = self.transform
        if transform:
            transform = type(transform)(*(_matrix(transform)[:2] / [factor, factor, 1]).ravel())
        gcps = [type(p)(p.row * factor, p.col * factor, p.x, p.y, p.z) for p in self.gcps or ()]
        return Place(self.crs, transform, gcps or None)

    def difference(self, other: Place, size: Size) -> str | None:
        """Why two rasters of this size do not line up, if they do not."""
        if any(self) != any(other):
            return "only one of them has a place on the map"
        if self.crs != other.crs:
            return f"their CRS are {self.crs} and {other.crs}"
        if self.transform and other.transform:
            corners = np.array([[0, size[1], 0, size[1]], [0, 0, size[0], size[0]], [1] * 4])
            moved = np.linalg.solve(_matrix(self.transform), _matrix(other.transform) @ corners)
            shift = np.abs(moved - corners).max()
            return f"they lie up to {shift:.3g} pixels apart" if shift > _TOLERANCE else None
        points = [[(p.row, p.col, p.x, p.y) for p in x.gcps or ()] for x in (self, other)]
        if self.transform or other.transform or points[0] != points[1] or self.rpcs != other.rpcs:
            return "their control points differ"
        return None


def _matrix(transform: Affine) -> np.ndarray:
    return np.reshape(tuple(transform), (3, 3))

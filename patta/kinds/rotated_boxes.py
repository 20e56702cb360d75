"""The output of detectors of tilted objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely

from .. import arrays
from ..arrays.sizes import Size
from ..merging import fusion, polygons
from ..views.routes import Route, Undone, View
from ..views.steps import Frames, Step
from .boxes import refuse_wrapping
from .detections import BoundDetections, Detections
from .kind import Context


@dataclass(frozen=True, repr=False)
class RotatedBoxes(Detections):
    """Rows of `(label, score, x1, y1, ..., x4, y4)` in pixels, with the corners in any order.

    >>> import patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> diamond = [0, 0.5, 2, 0, 3, 1, 2, 2, 1, 1]
    >>> flip.deaugment([[diamond]], tta.RotatedBoxes(), size=(4, 8))[0][0, 2::2].tolist()
    [6.0, 5.0, 6.0, 7.0]

    The forms and the options are those of `Boxes`. Any rotation can be undone. Boxes are not
    clipped, so they may reach past the image.
    """

    def check(self, view: View) -> None:
        refuse_wrapping(view, "RotatedBoxes")

    def bind(self, context: Context) -> BoundRotatedBoxes:
        return BoundRotatedBoxes(self, context)


class BoundRotatedBoxes(BoundDetections[RotatedBoxes]):
    columns = tuple(f"{axis}{corner}" for corner in range(1, 5) for axis in "xy")

    def undo(self, x: Sequence[np.ndarray], route: Route) -> Undone:
        rows, region = np.concatenate(x).astype("float64"), _outline_of(route.trail[-1])
        for step, frames in route.way_back():
            rows[:, 2:] = _undo_step(rows[:, 2:].reshape(-1, 2), step, frames).reshape(-1, 8)
            outline = shapely.multipoints(_undo_step(shapely.get_coordinates(region), step, frames))
            region = shapely.intersection(shapely.convex_hull(outline), _outline_of(frames.before))
        rows[:, 0] = self.swap_sides(rows[:, 0], route.view, ids=True)
        images = np.split(rows, np.cumsum([len(found) for found in x])[:-1])
        if route.view.hides:  # What lies wholly in a view's fill is nowhere in the image.
            images = [rows[shapely.intersects(polygons.of(rows), region)] for rows in images]
        return Undone(images, region)

    def merger(self) -> fusion.Fusion:
        geometry_of = partial(polygons.Rotated, _outline_of(self.context.size))
        return fusion.Fusion(lambda findings: self.kind.fused(findings, geometry_of).rows)

    def finish(self, x: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            (rows / [1, 1, *np.tile(factor, 4)]).astype(rows.dtype)
            for rows, (_, factor) in zip(x, self.originals(len(x)))
        ]


def _outline_of(size: Size) -> shapely.Polygon:
    return shapely.box(0, 0, size[1], size[0])


def _undo_step(points: np.ndarray, step: Step, frames: Frames) -> np.ndarray:
    """`[N, 2]` of x and y, from before a step."""
    ys, xs = step.undo_points((points[None, :, 1], points[None, :, 0]), frames)
    return np.stack([arrays.to_numpy(xs)[0], arrays.to_numpy(ys)[0]], 1)

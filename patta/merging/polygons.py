"""The geometry of rotated boxes. Rows are `(label, score, x1, y1, ..., x4, y4)`."""

from __future__ import annotations

import itertools

import numpy as np
import shapely

from . import fusion

_ORDERS = np.array(list(itertools.permutations(range(4))))


def of(rows: np.ndarray) -> np.ndarray:
    """The polygon of each row, whatever the order of its corners. Its last 8 columns are read."""
    return shapely.convex_hull(shapely.linestrings(rows[:, -8:].reshape(-1, 4, 2)))


class Rotated(fusion.Geometry):
    """The frame and the regions are polygons."""

    def __init__(self, frame: shapely.Polygon, regions: np.ndarray) -> None:
        self.regions = regions
        # It is shrunk a little, to drop the slivers that rounding leaves.
        self.hidden = shapely.buffer(shapely.difference(frame, regions), -1e-3)
        self.hides = not shapely.is_empty(self.hidden).all()

    def shapes(self, rows: np.ndarray) -> np.ndarray:
        return of(rows)

    def bounds(self, rows: np.ndarray) -> np.ndarray:
        corners = rows[:, 2:].reshape(-1, 4, 2)
        return np.hstack([corners.min(1), corners.max(1)])

    def overlaps(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return overlaps(a, b)

    def is_cut(self, shapes: np.ndarray, views: np.ndarray | int) -> np.ndarray:
        return shapely.dwithin(shapes, self.hidden[views], fusion.EDGE)

    def likeness(self, shapes: np.ndarray, pairs: np.ndarray, views: np.ndarray) -> np.ndarray:
        shared = shapely.intersection(*self.regions[views[pairs]])
        parts = shapely.intersection(shapes[pairs], shared)
        return fusion.likeness(shapely.area(shapely.intersection(*parts)), shapely.area(parts))

    def joined(self, rows: np.ndarray, groups: np.ndarray, views: np.ndarray) -> np.ndarray:
        corners, shapes = rows[:, 2:].copy(), of(rows)
        found, counts = np.unique(groups, return_counts=True)
        for group in found[counts > 1]:
            pieces = groups == group
            outline = _box_around(shapes[pieces], self.regions[views[pieces]])
            corners[pieces] = np.resize(shapely.get_coordinates(outline), 8)
        return corners

    def lined_up(self, rows: np.ndarray, leaders: np.ndarray) -> np.ndarray:
        """The order of the corners that lies nearest to the leader's."""
        corners = rows[:, 2:].reshape(-1, 4, 2)
        nearness = corners @ corners[leaders].transpose(0, 2, 1)
        best = _ORDERS[nearness[:, _ORDERS, range(4)].sum(-1).argmax(1)]
        return np.take_along_axis(corners, best[..., None], 1).reshape(-1, 8)


def overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The IoU of each pair of rows.

    Shapely takes 15 µs a pair, which for eight views is as long as a model's pass. The shared area
    is the integral along its outline, and that is each box's edges where they lie in the other.
    """
    first, second = _outline(a), _outline(b)
    # Edges that coincide must not count twice, so one box is moved a little, and askew.
    first, second = first - first[:1], second - first[:1] + (1e-7 + 1.618e-7j)
    shared = _integral(first, *_span_within(first, second))
    shared += _integral(second, *_span_within(second, first))
    areas = np.stack([_integral(first, 0, 1), _integral(second, 0, 1)])
    shared = np.minimum(shared, areas.min(0))  # Sides of no length cut nothing off the other box.
    return shared / (areas.sum(0) - shared + 1e-12)


def _outline(rows: np.ndarray) -> np.ndarray:
    """`[4, N]` of x + iy, in order around each box."""
    points = rows[:, -8::2] + 1j * rows[:, -7::2]
    order = np.angle(points - points.mean(1, keepdims=True)).argsort(1)
    return np.take_along_axis(points, order, 1).T.copy()


def _span_within(outline: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of each edge at which it enters and leaves the other box."""
    start, end = np.zeros(outline.shape), np.ones(outline.shape)
    for corner, side in zip(other, np.roll(other, -1, 0) - other):
        depth = ((outline - corner) * side.conj()).imag
        rise = np.roll(depth, -1, 0) - depth
        crossing = -depth / np.where(rise == 0, 1e-200, rise)
        start = np.where(rise >= 0, np.maximum(start, crossing), start)
        end = np.where(rise < 0, np.minimum(end, crossing), end)
    return start, end


def _integral(outline: np.ndarray, start: np.ndarray | int, end: np.ndarray | int) -> np.ndarray:
    swept = (outline.conj() * np.roll(outline, -1, 0)).imag / 2
    return (swept * np.maximum(end - start, 0)).sum(0)


def _box_around(pieces: np.ndarray, regions: np.ndarray) -> shapely.Polygon:
    """Larger pieces fit better, so each adds only what no larger one's view showed."""
    parts, shown = [], shapely.Polygon()
    for index in np.argsort(-shapely.area(pieces)):
        parts.append(shapely.difference(pieces[index], shown))
        shown = shapely.union(shown, regions[index])
    return shapely.oriented_envelope(shapely.geometrycollections(parts))

"""Merges rotated boxes by the rules of `fusion`. Rows are `(label, score, x1, y1, ..., x4, y4)`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import shapely

from . import fusion
from .fusion import Finding

_ORDERS = np.array(list(itertools.permutations(range(4))))


def of(rows: np.ndarray) -> np.ndarray:
    """The polygon of each row, whatever the order of its corners. Its last 8 columns are read."""
    return shapely.convex_hull(shapely.linestrings(rows[:, -8:].reshape(-1, 4, 2)))


def _bounds(rows: np.ndarray) -> np.ndarray:
    corners = rows[:, 2:].reshape(-1, 4, 2)
    return np.hstack([corners.min(1), corners.max(1)])


def fuse(
    findings: Sequence[Finding], frame: shapely.Polygon, mode: str, threshold: float
) -> np.ndarray:
    """One `[N, 10]` array, best first. A finding's region is a polygon."""
    rows, views, weights = fusion.pooled(findings)
    if len(findings) == 1 or not len(rows):
        return fusion.best_first(rows)
    regions = np.array([found.region for found in findings])
    # It is shrunk a little, to drop the slivers that rounding leaves.
    hidden = shapely.buffer(shapely.difference(frame, regions), -1e-3)
    kept = _mend_cut_boxes(rows, views, regions[views], hidden[views], threshold)
    rows, views, weights = rows[kept], views[kept], weights[kept]
    strengths = fusion.strengths_of(rows, weights)
    pairs = fusion.neighbours(rows[:, 0], _bounds(rows), views)
    leaders = fusion.group(pairs, overlaps(*rows[pairs]), threshold, views, strengths)
    if mode == "nms":
        return fusion.best_first(rows[np.unique(leaders)])
    rows[:, 2:] = _in_order_of(rows, rows[leaders]).reshape(-1, 8)

    def could_see(fused: np.ndarray) -> np.ndarray:
        is_whole = ~shapely.dwithin(of(fused), hidden[:, None], fusion.EDGE)
        return np.array([found.weight for found in findings]) @ is_whole

    return fusion.best_first(fusion.averaged(rows, leaders, weights, could_see))


def _in_order_of(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`[N, 4, 2]`: each row's corners, in the order that lies nearest to the other row's."""
    corners, targets = (x[:, 2:].reshape(-1, 4, 2) for x in (rows, others))
    nearness = corners @ targets.transpose(0, 2, 1)
    best = _ORDERS[nearness[:, _ORDERS, range(4)].sum(-1).argmax(1)]
    return np.take_along_axis(corners, best[..., None], 1)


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


def _mend_cut_boxes(
    rows: np.ndarray, views: np.ndarray, regions: np.ndarray, hidden: np.ndarray, threshold: float
) -> np.ndarray:
    """Which rows to keep. A cut box gives way to a whole one, or grows to join its other pieces."""
    if shapely.is_empty(hidden).all():
        return np.ones(len(rows), bool)
    shapes = of(rows)
    cut = shapely.dwithin(shapes, hidden, fusion.EDGE)
    pairs = fusion.neighbours(rows[:, 0], _bounds(rows), views)
    pairs = pairs[:, cut[pairs].any(0)]
    parts = shapely.intersection(shapes[pairs], shapely.intersection(*regions[pairs]))
    alike = fusion.likeness(shapely.area(shapely.intersection(*parts)), shapely.area(parts))
    leaders = fusion.group(pairs, alike, threshold, views, rows[:, 1], chains=True)
    is_piece = ~np.isin(leaders, leaders[~cut])
    joined, counts = np.unique(leaders[is_piece], return_counts=True)
    for leader in joined[counts > 1]:
        pieces = leaders == leader
        outline = _joined(shapes[pieces], regions[pieces])
        rows[pieces, 2:] = np.resize(shapely.get_coordinates(outline), 8)
    return ~cut | is_piece


def _joined(pieces: np.ndarray, regions: np.ndarray) -> shapely.Polygon:
    """Larger pieces fit better, so each adds only what no larger one's view showed."""
    parts, shown = [], shapely.Polygon()
    for index in np.argsort(-shapely.area(pieces)):
        parts.append(shapely.difference(pieces[index], shown))
        shown = shapely.union(shown, regions[index])
    return shapely.oriented_envelope(shapely.geometrycollections(parts))

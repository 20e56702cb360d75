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


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = shapely.area(shapely.intersection(a, b))
    return shared / (shapely.area(a) + shapely.area(b) - shared + 1e-12)


def fuse(
    findings: Sequence[Finding], frame: shapely.Polygon, mode: str, threshold: float
) -> np.ndarray:
    """One `[N, 10]` array, best first. A finding's region is a polygon."""
    rows, views, weights = fusion.pooled(findings)
    if len(findings) == 1 or not len(rows):
        return fusion.best_first(rows)
    regions = np.array([found.region for found in findings])
    hidden = shapely.buffer(
        shapely.difference(frame, regions), -1e-3
    )  # Without rounding's slivers.
    kept = _mend_cut_boxes(rows, views, regions[views], hidden[views], threshold)
    rows, views, weights = rows[kept], views[kept], weights[kept]
    shapes, strengths = of(rows), np.maximum(rows[:, 1] * weights, 1e-30)
    pairs = fusion.neighbours(rows[:, 0], shapely.bounds(shapes), views)
    leaders = fusion.group(
        pairs, _overlaps(rows, shapes, pairs, threshold), threshold, views, strengths
    )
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


def _overlaps(
    rows: np.ndarray, shapes: np.ndarray, pairs: np.ndarray, threshold: float
) -> np.ndarray:
    """Intersections are slow, so a pair whose upright boxes rule it out is spared one."""
    areas, bounds = shapely.area(shapes)[pairs], shapely.bounds(shapes)[pairs]
    most = np.minimum(fusion.area(fusion.clip(*bounds)), areas.min(0))
    possible = most > threshold * (areas.sum(0) - most)
    overlaps = np.zeros(pairs.shape[1])
    overlaps[possible] = iou(*shapes[pairs[:, possible]])
    return overlaps


def _mend_cut_boxes(
    rows: np.ndarray, views: np.ndarray, regions: np.ndarray, hidden: np.ndarray, threshold: float
) -> np.ndarray:
    """Which rows to keep. A cut box gives way to a whole one, or grows to join its other pieces."""
    shapes = of(rows)
    cut = shapely.dwithin(shapes, hidden, fusion.EDGE)
    if not cut.any():
        return ~cut
    pairs = fusion.neighbours(rows[:, 0], shapely.bounds(shapes), views)
    pairs = pairs[:, cut[pairs].any(0)]
    overlaps = iou(*shapely.intersection(shapes[pairs], regions[pairs[::-1]]))
    leaders = fusion.group(pairs, overlaps, threshold, views, rows[:, 1], chains=True)
    is_piece = ~np.isin(leaders, leaders[~cut])
    joined, counts = np.unique(leaders[is_piece], return_counts=True)
    for leader in joined[counts > 1]:
        pieces = leaders == leader
        outline = shapely.oriented_envelope(shapely.multipoints(rows[pieces, 2:].reshape(-1, 2)))
        rows[pieces, 2:] = np.resize(shapely.get_coordinates(outline), 8)
    return ~cut | is_piece

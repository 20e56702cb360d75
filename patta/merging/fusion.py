"""Merges the boxes that several views or tiles found in one image.

Rows are `(label, score, x1, y1, x2, y2)`. The model has already told its own boxes apart, so only
boxes of different views are ever joined.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FUSIONS = ("wbf", "nms")

_EDGE = 1.0  # A box that ends within so many pixels of a view's edge may be cut off there.


class Finding(NamedTuple):
    rows: np.ndarray
    weight: float
    region: np.ndarray  # The part of the image that the view showed, as a box.


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def clip(boxes: np.ndarray, region: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(boxes, region[..., [0, 1, 0, 1]]), region[..., [2, 3, 2, 3]])


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    shared = sides[..., 0] * sides[..., 1]
    return shared / (area(a) + area(b) - shared + 1e-12)


def is_cut(boxes: np.ndarray, region: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Whether boxes reach an edge of the region that is not the image's own."""
    outward = np.array([-1, -1, 1, 1])
    is_inner = (frame - region) * outward > 1e-3
    return (is_inner & ((region - boxes) * outward < _EDGE)).any(axis=-1)


def fuse(findings: Sequence[Finding], frame: np.ndarray, mode: str, threshold: float) -> np.ndarray:
    """One `[N, 6]` array, best first."""
    rows = np.concatenate([np.zeros((0, 6)), *(found.rows for found in findings)])
    if len(findings) == 1 or not len(rows):  # With nothing to merge, the model's own boxes stand.
        return _best_first(rows)
    views = np.repeat(np.arange(len(findings)), [len(found.rows) for found in findings])
    regions = np.array([found.region for found in findings])[views]
    kept = _mend_cut_boxes(rows, views, regions, frame, threshold)
    rows, views = rows[kept], views[kept]
    weights = np.array([found.weight for found in findings], "float64")[views]
    strengths = np.maximum(rows[:, 1] * weights, 1e-30)

    pairs = neighbours(rows[:, 0], rows[:, 2:], views)
    overlaps = iou(*rows[pairs, 2:])
    leaders = group(pairs, overlaps, threshold, views, strengths)
    leaders, cluster = np.unique(leaders, return_inverse=True)
    fused = rows[leaders]
    if mode == "wbf":
        totals = np.bincount(cluster, strengths)
        for column in range(2, 6):
            fused[:, column] = np.bincount(cluster, strengths * rows[:, column]) / totals
        could_see = sum(f.weight * ~is_cut(fused[:, 2:], f.region, frame) for f in findings)
        fused[:, 1] = totals / np.maximum(np.bincount(cluster, weights), could_see)
    return _best_first(fused)


def _best_first(rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(-rows[:, 1], kind="stable")].astype("float32")


def neighbours(labels: np.ndarray, boxes: np.ndarray, views: np.ndarray) -> np.ndarray:
    """`[2, pairs]`: the boxes of one class and of different views that touch."""
    import shapely

    # With each class in a strip of its own, one search of one tree finds all the pairs.
    strips = np.unique(labels, return_inverse=True)[1] * (np.ptp(boxes) + 1)
    shapes = shapely.box(*(boxes + strips[:, None] * [1, 0, 1, 0]).T)
    pairs = shapely.STRtree(shapes).query(shapes)
    return pairs[:, views[pairs[0]] < views[pairs[1]]]


def group(
    pairs: np.ndarray,
    overlaps: np.ndarray,
    threshold: float,
    views: np.ndarray,
    strengths: np.ndarray,
    chains: bool = False,
) -> np.ndarray:
    """For each object, the strongest one of its group. A group has at most one from each view.

    The pairs that overlap most and are surest join first. Two groups join only if their strongest
    members overlap too, unless they may be `chains`.
    """
    pairs, overlaps = pairs[:, overlaps > threshold], overlaps[overlaps > threshold]
    merits = overlaps**2 * strengths[pairs].prod(0)
    links = [(a, b) for a, b in pairs.T[np.argsort(-merits, kind="stable")].tolist()]
    linked, strength = set(links), strengths.tolist()
    leaders, members = list(range(len(views))), [{view: i} for i, view in enumerate(views.tolist())]
    for first, second in links:
        a, b = leaders[first], leaders[second]
        if a == b or not members[a].keys().isdisjoint(members[b]):
            continue
        if chains or (a, b) in linked or (b, a) in linked:
            a, b = (a, b) if strength[a] >= strength[b] else (b, a)
            members[a].update(members[b])
            for index in members[b].values():
                leaders[index] = a
    return np.array(leaders, "int64")


def _mend_cut_boxes(
    rows: np.ndarray, views: np.ndarray, regions: np.ndarray, frame: np.ndarray, threshold: float
) -> np.ndarray:
    """Which rows to keep. A cut box gives way to a whole one, or grows to join its other pieces."""
    boxes = rows[:, 2:]
    cut = is_cut(boxes, regions, frame)
    if not cut.any():
        return ~cut
    pairs = neighbours(rows[:, 0], boxes, views)
    pairs = pairs[:, cut[pairs].any(0)]
    # Two boxes are one object if they agree in the part that both views showed.
    overlaps = iou(*clip(boxes[pairs], regions[pairs[::-1]]))
    leaders = group(pairs, overlaps, threshold, views, rows[:, 1], chains=True)
    np.minimum.at(joined_start := boxes[:, :2].copy(), leaders, boxes[:, :2])
    np.maximum.at(joined_end := boxes[:, 2:].copy(), leaders, boxes[:, 2:])
    is_piece = ~np.isin(leaders, leaders[~cut])
    boxes[is_piece] = np.hstack([joined_start, joined_end])[leaders[is_piece]]
    return ~cut | is_piece

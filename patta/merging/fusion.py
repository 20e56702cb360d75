"""Merges the boxes that several views or tiles found in one image.

Rows are `(label, score, x1, y1, x2, y2)`. The model has already told its own boxes apart, so only
boxes of different views are ever joined.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, NamedTuple

import numpy as np
import shapely

from ..arrays import Array
from .merge import Slot

FUSIONS = ("wbf", "nms")

# A box that ends within so many pixels of a view's edge may be cut off there. YOLO's stop at 1.
EDGE = 1.5


# From `[2, pairs]` of rows and the box that both their views showed, how alike each pair is there.
Agreement = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Finding(NamedTuple):
    rows: Array  # Or objects that hold rows, which their kind unpacks.
    weight: float
    region: np.ndarray  # The part of the image that the view showed, as a box.


class Fused(NamedTuple):
    rows: np.ndarray  # Best first.
    targets: np.ndarray  # For each row that went in: the one that it became, or -1.
    says: np.ndarray  # And how much it counts in that one.


class Fusion:
    """Keeps each view's rows, and fuses each image's at the end."""

    def __init__(self, fuse_image: Callable[[Sequence[Finding]], Array]) -> None:
        self.fuse_image = fuse_image
        self.views: list[list[Finding]] = []

    def add(
        self, x: list[Array], weight: float, seen: np.ndarray, slots: Sequence[Slot] = ()
    ) -> None:
        self.views.append([Finding(rows, weight, seen) for rows in x])

    def result(self) -> list[Array]:
        return [self.fuse_image(findings) for findings in zip(*self.views)]


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def clip(boxes: np.ndarray, region: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(boxes, region[..., [0, 1, 0, 1]]), region[..., [2, 3, 2, 3]])


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    shared = sides[..., 0] * sides[..., 1]
    return shared / (area(a) + area(b) - shared + 1e-12)


def likeness(shared: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Of a cut box and another, from their `[2, pairs]` areas in the part that both views showed.

    The box around a tip of an object is no slice of the box around all of it, but one lies in the
    other. So this is halfway between the IoU and the share of the smaller box.
    """
    return (shared / (areas.sum(0) - shared + 1e-12) + shared / (areas.min(0) + 1e-12)) / 2


def is_cut(boxes: np.ndarray, region: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Whether boxes reach an edge of the region that is not the image's own."""
    outward = np.array([-1, -1, 1, 1])
    is_inner = (frame - region) * outward > 1e-3
    return (is_inner & ((region - boxes) * outward < EDGE)).any(axis=-1)


def fuse(
    findings: Sequence[Finding],
    frame: np.ndarray,
    mode: str,
    threshold: float,
    agreement: Agreement | None = None,
) -> Fused:
    """A cut object and another are one if they agree, by `agreement` or else by their boxes."""
    rows, views, weights = pooled(findings)
    kept = np.ones(len(rows), bool)
    leaders, strengths = np.arange(len(rows)), strengths_of(rows, weights)

    def could_see(fused: np.ndarray) -> np.ndarray:
        return np.sum([f.weight * ~is_cut(fused[:, 2:], f.region, frame) for f in findings], 0)

    if len(findings) == 1 or not len(rows):  # With nothing to merge, the model's own boxes stand.
        fused = rows
    else:
        regions = np.array([found.region for found in findings])[views]
        kept = _mend_cut_boxes(rows, views, regions, frame, threshold, agreement)
        rows, views, weights = rows[kept], views[kept], weights[kept]
        pairs = neighbours(rows[:, 0], rows[:, 2:], views)
        leaders = group(pairs, iou(*rows[pairs, 2:]), threshold, views, strengths[kept])
        is_wbf = mode == "wbf"
        fused = averaged(rows, leaders, weights, could_see) if is_wbf else rows[np.unique(leaders)]
        if not is_wbf:  # The others then only fill in what the best one's view did not show.
            strengths[kept] *= np.where(leaders == np.arange(len(rows)), 1, 1e-6)
    ranks = np.argsort(np.argsort(-fused[:, 1], kind="stable"))
    targets = np.full(len(kept), -1)
    targets[kept] = ranks[np.unique(leaders, return_inverse=True)[1]]
    return Fused(best_first(fused), targets, strengths)


def pooled(findings: Sequence[Finding]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All the rows, with the view and the weight of each."""
    views = np.repeat(np.arange(len(findings)), [len(found.rows) for found in findings])
    weights = np.array([found.weight for found in findings], "float64")[views]
    return np.concatenate([found.rows for found in findings]).astype("float64"), views, weights


def strengths_of(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How much each row counts. It is never 0, so that a group's mean is defined."""
    return np.maximum(rows[:, 1] * weights, 1e-30)


def averaged(
    rows: np.ndarray,
    leaders: np.ndarray,
    weights: np.ndarray,
    could_see: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """A row for each group. A view that could see a box, and did not, gives it a score of 0."""
    leaders, groups = np.unique(leaders, return_inverse=True)
    fused, strengths = rows[leaders], strengths_of(rows, weights)
    totals = np.bincount(groups, strengths)
    for column in range(2, rows.shape[1]):
        fused[:, column] = np.bincount(groups, strengths * rows[:, column]) / totals
    fused[:, 1] = totals / np.maximum(np.bincount(groups, weights), could_see(fused))
    return fused


def best_first(rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(-rows[:, 1], kind="stable")].astype("float32")


def neighbours(labels: np.ndarray, boxes: np.ndarray, views: np.ndarray) -> np.ndarray:
    """`[2, pairs]`: the boxes of one class and of different views that touch."""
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
    leaders, is_settled = _cliques(pairs, strengths)
    pairs, overlaps = pairs[:, ~is_settled], overlaps[~is_settled]
    merits = overlaps**2 * strengths[pairs].prod(0)
    disputed, places = np.unique(pairs[:, np.argsort(-merits, kind="stable")], return_inverse=True)
    links = list(zip(*places.reshape(2, -1).tolist()))
    leaders[disputed] = disputed[_joined(links, views[disputed], strengths[disputed], chains)]
    return leaders


def _cliques(pairs: np.ndarray, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each object's strongest partner or itself, and the pairs for which that is the last word.

    Most objects overlap all others of their group and no stranger, so the order cannot matter.
    """
    by_strength = np.argsort(strengths, kind="stable")
    ranks = np.argsort(by_strength)
    best = ranks.copy()
    np.maximum.at(best, pairs.ravel(), ranks[pairs[::-1]].ravel())
    leaders, count = by_strength[best], len(strengths)
    ends = leaders[pairs]
    sizes = np.bincount(leaders, minlength=count)
    is_clique = np.bincount(ends[0], minlength=count) == sizes * (sizes - 1) // 2
    is_clique[ends[:, ends[0] != ends[1]]] = False
    is_tied = (strengths == strengths[leaders]) & (leaders != np.arange(count))
    is_clique[leaders[is_tied]] = False
    return leaders, is_clique[ends[0]]


def _joined(
    links: list[tuple[int, int]], views: np.ndarray, strengths: np.ndarray, chains: bool
) -> np.ndarray:
    """Each object's leader, once the links have been followed in order."""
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
    rows: np.ndarray,
    views: np.ndarray,
    regions: np.ndarray,
    frame: np.ndarray,
    threshold: float,
    agreement: Agreement | None,
) -> np.ndarray:
    """Which rows to keep. A cut box gives way to a whole one, or grows to join its other pieces."""
    boxes = rows[:, 2:]
    cut = is_cut(boxes, regions, frame)
    if not cut.any():
        return ~cut
    pairs = neighbours(rows[:, 0], boxes, views)
    pairs = pairs[:, cut[pairs].any(0)]
    shared = clip(*regions[pairs])
    parts = clip(boxes[pairs], shared)
    overlaps = agreement(pairs, shared) if agreement else likeness(area(clip(*parts)), area(parts))
    leaders = group(pairs, overlaps, threshold, views, rows[:, 1], chains=True)
    np.minimum.at(joined_start := boxes[:, :2].copy(), leaders, boxes[:, :2])
    np.maximum.at(joined_end := boxes[:, 2:].copy(), leaders, boxes[:, 2:])
    is_piece = ~np.isin(leaders, leaders[~cut])
    boxes[is_piece] = np.hstack([joined_start, joined_end])[leaders[is_piece]]
    return ~cut | is_piece

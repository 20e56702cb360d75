"""Merges the boxes that several views or tiles found in one image.

Rows are a label, a score and coordinates, which a `Geometry` reads. The model has already told its
own boxes apart, so only boxes of different views are ever joined.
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
_OUTWARD = np.array([-1, -1, 1, 1])

# From `[2, pairs]` of rows and the box that both their views showed, how alike each pair is there.
Agreement = Callable[[np.ndarray, np.ndarray], np.ndarray]

_STAND_IN_STRENGTH = 1e-6  # Too little to outvote the best box, wherever that has a say.


class Finding(NamedTuple):
    rows: Array  # Or objects that hold rows, which their kind unpacks.
    weight: float
    region: np.ndarray  # The part of the image that the view showed, as its `Geometry` takes it.


class Fused(NamedTuple):
    rows: np.ndarray  # Best first.
    targets: np.ndarray  # For each row that went in: the one that it became, or -1.
    strengths: np.ndarray  # And how much it counts in that one.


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


class Geometry:
    """What fusion needs to know of the boxes' shape. This one is for upright x1, y1, x2, y2.

    `frame` is the image, and `regions` holds the part of it that each view showed. A box is cut if
    it reaches an edge of its region that is not the image's own.
    """

    def __init__(
        self, frame: np.ndarray, regions: np.ndarray, agreement: Agreement | None = None
    ) -> None:
        self.regions, self.agreement = regions, agreement
        self.is_inner = (frame - regions) * _OUTWARD > 1e-3
        self.hides = bool(self.is_inner.any())

    def shapes(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, 2:]

    def bounds(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, 2:]

    def overlaps(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The IoU of each pair of rows."""
        return iou(a[:, 2:], b[:, 2:])

    def is_cut(self, shapes: np.ndarray, views: np.ndarray | int) -> np.ndarray:
        is_near = (self.regions[views] - shapes) * _OUTWARD < EDGE
        return (self.is_inner[views] & is_near).any(axis=-1)

    def likeness(self, shapes: np.ndarray, pairs: np.ndarray, views: np.ndarray) -> np.ndarray:
        """How alike each pair is, in the part that both its views showed."""
        shared = clip(*self.regions[views[pairs]])
        if self.agreement:
            return self.agreement(pairs, shared)
        parts = clip(shapes[pairs], shared)
        return likeness(area(clip(*parts)), area(parts))

    def joined(self, rows: np.ndarray, groups: np.ndarray, views: np.ndarray) -> np.ndarray:
        """For each row, the coordinates of one box around all the pieces in its group."""
        start, end = rows[:, 2:4].copy(), rows[:, 4:].copy()
        _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
        np.minimum.at(start, firsts[inverse], rows[:, 2:4])
        np.maximum.at(end, firsts[inverse], rows[:, 4:])
        return np.hstack([start, end])[firsts[inverse]]

    def lined_up(self, rows: np.ndarray, leaders: np.ndarray) -> np.ndarray:
        """Each row's coordinates, in an order in which they can be averaged with its leader's."""
        return rows[:, 2:]


def fuse(
    findings: Sequence[Finding],
    geometry_of: Callable[[np.ndarray], Geometry],
    mode: str,
    threshold: float,
) -> Fused:
    """One image's boxes, from what each view found. `geometry_of` is given the views' regions."""
    rows = np.concatenate([found.rows for found in findings]).astype("float64")
    views = np.repeat(np.arange(len(findings)), [len(found.rows) for found in findings])
    weights = np.array([found.weight for found in findings], "float64")
    # How much each row counts. It is never 0, so that a group's mean is defined.
    strengths = np.maximum(rows[:, 1] * weights[views], 1e-30)
    kept, leaders, fused = np.ones(len(rows), bool), np.arange(len(rows)), rows
    if len(findings) > 1 and len(rows):  # With nothing to merge, the model's own boxes stand.
        geometry = geometry_of(np.array([found.region for found in findings]))
        if geometry.hides:
            kept = _mend_cut_boxes(rows, views, geometry, threshold)
        rows, views = rows[kept], views[kept]
        pairs = neighbours(rows[:, 0], geometry.bounds(rows), views)
        leaders = group(pairs, geometry.overlaps(*rows[pairs]), threshold, views, strengths[kept])
        if mode == "wbf":
            rows[:, 2:] = geometry.lined_up(rows, leaders)
            fused, found_by = _averaged(rows, leaders, strengths[kept], weights[views])
            # A view that could see a box, and did not, gives it a score of 0.
            fused[:, 1] /= np.maximum(found_by, _could_see(fused, weights, geometry))
        else:  # The others only fill in what the best one's view did not show.
            fused = rows[np.unique(leaders)]
            strengths[kept] *= np.where(leaders == np.arange(len(rows)), 1, _STAND_IN_STRENGTH)
    order = np.argsort(-fused[:, 1], kind="stable")
    targets = np.full(len(kept), -1)
    _, group_of_row = np.unique(leaders, return_inverse=True)
    rank_of_group = np.argsort(order)
    targets[kept] = rank_of_group[group_of_row]
    return Fused(fused[order].astype("float32"), targets, strengths)


def _averaged(
    rows: np.ndarray, leaders: np.ndarray, strengths: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean box with its total strength as the score, and its views' total weight."""
    leaders, groups = np.unique(leaders, return_inverse=True)
    fused = rows[leaders]
    fused[:, 1] = np.bincount(groups, strengths)
    for column in range(2, rows.shape[1]):
        fused[:, column] = np.bincount(groups, strengths * rows[:, column]) / fused[:, 1]
    return fused, np.bincount(groups, weights)


def _could_see(rows: np.ndarray, weights: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The weight of the views that showed all of each box."""
    if not geometry.hides:
        return weights.sum()
    shapes, total = geometry.shapes(rows), np.zeros(len(rows))
    for view, weight in enumerate(weights):
        total += weight * ~geometry.is_cut(shapes, view)
    return total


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
    leaders[disputed] = disputed[_leaders_of(links, views[disputed], strengths[disputed], chains)]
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


def _leaders_of(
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
    rows: np.ndarray, views: np.ndarray, geometry: Geometry, threshold: float
) -> np.ndarray:
    """Which rows to keep. A cut box gives way to a whole one, or grows to join its other pieces."""
    shapes = geometry.shapes(rows)
    cut = geometry.is_cut(shapes, views)
    if not cut.any():
        return ~cut
    pairs = neighbours(rows[:, 0], geometry.bounds(rows), views)
    pairs = pairs[:, cut[pairs].any(0)]
    alike = geometry.likeness(shapes, pairs, views)
    leaders = group(pairs, alike, threshold, views, rows[:, 1], chains=True)
    is_piece = ~np.isin(leaders, leaders[~cut])
    rows[is_piece, 2:] = geometry.joined(rows[is_piece], leaders[is_piece], views[is_piece])
    return ~cut | is_piece

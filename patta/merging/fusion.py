"""Merges the boxes that several views or tiles found in one image.

Rows are `(label, score, x1, y1, x2, y2)`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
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


class _Grid:
    """Finds the boxes near a box, so that time grows with their number and not its square."""

    def __init__(self, boxes: np.ndarray) -> None:
        sides = boxes[:, 2:] - boxes[:, :2]
        self.step = float(max(2 * np.median(sides), sides.max() / 16))
        self.members: dict[tuple[float, int, int], set[int]] = defaultdict(set)

    def cells(self, label: float, box: np.ndarray) -> list[set[int]]:
        x1, y1, x2, y2 = (int(at // self.step) for at in box.tolist())
        return [self.members[key] for key in product([label], range(x1, x2 + 1), range(y1, y2 + 1))]

    def add(self, index: int, label: float, box: np.ndarray) -> None:
        for cell in self.cells(label, box):
            cell.add(index)

    def near(self, label: float, box: np.ndarray) -> np.ndarray:
        return np.fromiter(set().union(*self.cells(label, box)), int)


def fuse(findings: Sequence[Finding], frame: np.ndarray, mode: str, threshold: float) -> np.ndarray:
    """One `[N, 6]` array, best first."""
    counts = [len(found.rows) for found in findings]
    if not sum(counts):
        return np.zeros((0, 6), "float32")
    rows = np.concatenate([found.rows for found in findings]).astype("float64")
    if len(findings) == 1:  # With nothing to merge, the model's own boxes stand.
        return _best_first(rows)
    weights = np.repeat([float(found.weight) for found in findings], counts)
    regions = np.repeat([found.region for found in findings], counts, axis=0)
    kept = _mend_cut_boxes(rows, regions, frame, threshold)
    fused, voters = _cluster(rows[kept], weights[kept], mode, threshold)
    if mode == "wbf":
        could_see = sum(f.weight * ~is_cut(fused[:, 2:], f.region, frame) for f in findings)
        fused[:, 1] /= np.maximum(voters, could_see)
    return _best_first(fused)


def _best_first(rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(-rows[:, 1], kind="stable")].astype("float32")


def _mend_cut_boxes(
    rows: np.ndarray, regions: np.ndarray, frame: np.ndarray, threshold: float
) -> np.ndarray:
    """Which rows to keep. A cut box gives way to a whole one, or grows to join its other pieces."""
    boxes, kept = rows[:, 2:].copy(), np.ones(len(rows), bool)
    cut = is_cut(boxes, regions, frame)
    if not cut.any():
        return kept
    grid, links = _Grid(boxes), {}
    for index, (label, box) in enumerate(zip(rows[:, 0].tolist(), boxes)):
        grid.add(index, label, box)
    for index in np.flatnonzero(cut).tolist():
        near = grid.near(rows[index, 0], boxes[index])
        near = near[(regions[near] != regions[index]).any(axis=1)]
        # Two boxes are one object if they agree in the part that both views showed.
        alike = near[
            iou(clip(boxes[near], regions[index]), clip(boxes[index], regions[near])) > threshold
        ]
        kept[index] = cut[alike].all()
        links[index] = alike.tolist()
    while links:
        pieces, queue = [], [next(iter(links))]
        for index in queue:
            if (others := links.pop(index, None)) is not None and kept[index]:
                pieces.append(index)
                queue += others
        if pieces:
            rows[pieces, 2:] = *boxes[pieces, :2].min(axis=0), *boxes[pieces, 2:].max(axis=0)
    return kept


def _cluster(
    rows: np.ndarray, weights: np.ndarray, mode: str, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Best first, each box joins the cluster of its class that it overlaps most, or founds one.

    Under "wbf" a cluster's box is the mean of its members' by weighted score, and its score their
    sum. Under "nms" the founder stands alone. Also returns each cluster's total weight.
    """
    strengths = np.maximum(rows[:, 1] * weights, 1e-30)
    fused, voters, count = np.empty_like(rows), np.zeros(len(rows)), 0
    grid, boxes = _Grid(rows[:, 2:]), fused[:, 2:]
    for index in np.argsort(-strengths, kind="stable").tolist():
        label, box, strength = rows[index, 0], rows[index, 2:], strengths[index]
        near = grid.near(label, box)
        overlaps = iou(boxes[near], box) if len(near) else np.zeros(1)
        best = overlaps.argmax()
        if overlaps[best] <= threshold:
            cluster, count = count, count + 1
            fused[cluster] = rows[index]
            if mode == "wbf":
                fused[cluster, 1] = strength
        elif mode == "wbf":
            cluster = int(near[best])
            fused[cluster, 1] += strength
            boxes[cluster] += (box - boxes[cluster]) * (strength / fused[cluster, 1])
        else:
            continue
        voters[cluster] += weights[index]
        grid.add(cluster, label, boxes[cluster])
    return fused[:count], voters[:count]

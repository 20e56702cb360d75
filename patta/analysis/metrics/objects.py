"""The mean average precision of boxes and of instance masks as COCO has it, and of rotated boxes.

pycocotools gives the IoUs. Its matching loops in Python over every pair of a box and an object,
which is too slow for dense images and for a search, so its rules are applied here with NumPy.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import shapely

from ...arrays import to_numpy
from ...kinds.instances import Objects
from ...merging import polygons, runs
from ...merging.patches import Patch
from .counts import ACTUAL, CLASS, EXTRA, HITS, Counts, mean, table
from .scorer import GroundTruth, Scorer, Scores, Seen, class_ids

IOUS = np.linspace(0.5, 0.95, 10)
AREAS = {  # In pixels, with both ends included.
    "map": (0, np.inf),
    "map_small": (0, 32**2),
    "map_medium": (32**2, 96**2),
    "map_large": (96**2, np.inf),
}

# After CONFIDENCE comes a column for each range of areas. For an object, it is 1 if the object lies
# in the range. For a box, it has a bit for each IoU at which the box is right, and one for each at
# which it is wrong. A box on a crowd region, or on an object of another range, is neither.
CONFIDENCE = EXTRA
_RIGHT = 1 << np.arange(len(IOUS))
_WRONG = _RIGHT << len(IOUS)


class Annotations(NamedTuple):
    """One image's targets, or what the model found in it."""

    labels: np.ndarray
    scores: np.ndarray
    is_crowd: np.ndarray
    areas: np.ndarray
    shapes: np.ndarray  # What `ious` takes.

    def take(self, indices: np.ndarray) -> Annotations:
        return Annotations._make(values[indices] for values in self)


class BoxScorer(Scorer):
    """A row for each object and for each box."""

    metrics = ("map", "map50", "map75", "map_small", "map_medium", "map_large")
    class_metrics = ("ap",)
    jackknife_parts = 20  # Each costs a ranking of all the boxes.
    ranges = tuple(AREAS)  # Those that are recorded.
    recalls = np.linspace(0, 1, 101)  # Where precision is read.
    max_boxes: int | None = 100  # Of one class, in an image that has no more objects than this.

    def read(self, targets: list[Any], x: Any) -> list[Annotations]:
        found = [_target_rows(target, "x1, y1, x2, y2", 4) for target in targets]
        rows = np.concatenate(found)
        if (bad := ~(rows[:, 4:6] >= rows[:, 2:4]).all(1)).any():
            raise ValueError(
                "A target box must be (label, x1, y1, x2, y2), but "
                f"{rows[bad][0, [0, 2, 3, 4, 5]].tolist()} ends before it starts."
            )
        return list(map(_boxes, found))

    def annotations(self, found: Any, objects: Annotations) -> Annotations:
        """Read the wrapper's result for one image."""
        return _boxes(found)

    def ious(self, boxes: Annotations, objects: Annotations) -> np.ndarray:
        """`[boxes, objects]`. With a crowd region, it is the share of the box that lies in it."""
        from pycocotools import mask as coco

        return coco.iou(boxes.shapes.tolist(), objects.shapes.tolist(), objects.is_crowd.tolist())

    def record(self, x: Any, truth: GroundTruth, seen: Seen = None) -> Counts:
        parts = []
        for image, (found, objects) in enumerate(zip(truth.bound.finish(x), truth.targets)):
            boxes = self._best_first(self.annotations(found, objects), len(objects.labels))
            parts += self._rows(image, boxes, objects)
        return np.concatenate(parts)

    def _best_first(self, boxes: Annotations, objects: int) -> Annotations:
        """By class and then by score, without those beyond `max_boxes`."""
        order = np.lexsort((-boxes.scores, boxes.labels))
        if self.max_boxes is not None and objects <= self.max_boxes:
            labels = boxes.labels[order]
            order = order[np.arange(len(order)) - labels.searchsorted(labels) < self.max_boxes]
        return boxes.take(order)

    def _in_ranges(self, areas: np.ndarray) -> np.ndarray:
        low, high = np.transpose([AREAS[name] for name in self.ranges])[..., None]
        return (low <= areas) & (areas <= high)

    def _rows(self, image: int, boxes: Annotations, objects: Annotations) -> list[Counts]:
        counted = self._in_ranges(objects.areas) & ~objects.is_crowd
        in_range = self._in_ranges(boxes.areas)
        bits, hits = in_range * _WRONG.sum(), np.zeros(len(objects.labels))
        for label in np.intersect1d(boxes.labels, objects.labels):
            own_boxes, own = (np.flatnonzero(x.labels == label) for x in (boxes, objects))
            ious = self.ious(boxes.take(own_boxes), objects.take(own))
            matches = _match(ious, counted[:, own], objects.is_crowd[own])
            right = (matches >= 0) & np.take_along_axis(counted[:, None, own], matches, 2)
            wrong = (matches < 0) & in_range[:, None, own_boxes]
            bits[:, own_boxes] = _RIGHT @ right + _WRONG @ wrong
            hits[own] = np.bincount(matches[0][right[0]], minlength=len(own)) / len(IOUS)
        # The columns are IMAGE, CLASS, HITS, PREDICTED, ACTUAL, CONFIDENCE, and one for each range.
        object_rows = table(image, objects.labels, hits, 0, 1, 0, *counted)
        box_rows = table(image, boxes.labels, 0, 1, 0, boxes.scores, *bits)
        return [object_rows[~objects.is_crowd], box_rows]

    def scores(self, rows: Counts) -> Scores:
        classes = np.unique(rows[rows[:, ACTUAL] > 0, CLASS]).astype("int64")
        ap = np.full((len(self.ranges), len(IOUS), classes.max(initial=0) + 1), np.nan)
        for label in classes:
            own = rows[rows[:, CLASS] == label]
            objects, boxes = own[own[:, ACTUAL] > 0], own[own[:, ACTUAL] == 0]
            boxes = boxes[np.argsort(-boxes[:, CONFIDENCE], kind="stable")]
            for index in range(len(self.ranges)):
                column = CONFIDENCE + 1 + index
                if count := objects[:, column].sum():
                    ap[index, :, label] = self._average_precisions(boxes[:, column], count)
        by_iou = dict(zip(IOUS.round(2), ap[0]))
        found = dict(zip(self.ranges, map(mean, ap)))
        found.update(map50=mean(by_iou[0.5]), map75=mean(by_iou[0.75]))
        overall = {name: found[name] for name in self.metrics if name in found}
        return Scores(overall, {"ap": ap[0].mean(0)})

    def _average_precisions(self, bits: np.ndarray, objects: float) -> list[float]:
        """At each IoU, for one class's boxes, best first."""
        bits = bits.astype("int64")
        right, wrong = (np.cumsum((bits & x[:, None]) > 0, axis=1) for x in (_RIGHT, _WRONG))
        # The precision at a recall is the best at that recall or above, and 0 if none reaches it.
        precisions = np.c_[right / np.maximum(right + wrong, 1), np.zeros(len(IOUS))]
        precisions = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
        return [
            precision[recall.searchsorted(self.recalls)].mean()
            for precision, recall in zip(precisions, right / objects)
        ]

    def for_score_only(self) -> Scorer:
        scorer = copy.copy(self)
        last = self.ranges.index(self.measure) if self.measure in self.ranges else 0
        scorer.ranges = self.ranges[: last + 1]
        return scorer

    def pool(self, rows: Counts) -> Counts:
        return rows

    def checksums(self, rows: Counts) -> np.ndarray:
        return rows[:, HITS] + rows[:, CONFIDENCE]


def _match(ious: np.ndarray, counted: np.ndarray, is_crowd: np.ndarray) -> np.ndarray:
    """`[ranges, IoUs, boxes]`: the object that each box takes, or -1. The best box chooses first.

    A box takes the free object that it overlaps most, and prefers any that is `counted` in the
    range. A crowd region always stays free.
    """
    matches = np.full((len(counted), len(IOUS), len(ious)), -1)
    taken = np.zeros((len(counted), len(IOUS), len(is_crowd)), bool)
    preference = np.where(counted, 4, 1)[:, None]  # So an IoU of 0.5 outweighs one of 1.
    for box in np.flatnonzero(ious.max(1) >= IOUS[0]):
        near = np.flatnonzero(ious[box] >= IOUS[0])[::-1]  # In COCO, the last object wins a tie.
        is_free = (ious[box, near] >= IOUS[:, None]) & ~taken[..., near]
        best = near[(is_free * ious[box, near] * preference[..., near]).argmax(2)]
        area, iou = np.nonzero(is_free.any(2))
        matches[area, iou, box] = chosen = best[area, iou]
        taken[area, iou, chosen] = ~is_crowd[chosen]
    return matches


def _target_rows(target: Any, corners: str, count: int) -> np.ndarray:
    """An image's targets as boxes with a score of 1 and a crowd flag. A label of -1 is padding."""
    rows = np.asarray(target, "float64")
    if rows.size and (rows.ndim != 2 or rows.shape[1] - count not in (1, 2)):
        raise ValueError(
            f"The target of an image must be rows of (label, {corners}), with one more column "
            f"for crowd regions if it has any, but its shape is {list(rows.shape)}."
        )
    width = count + 2
    rows = np.c_[rows, np.zeros(len(rows))][:, :width] if rows.size else np.zeros((0, width))
    rows = rows[rows[:, 0] != -1]
    class_ids(rows[:, 0], "The labels of target boxes")
    if not np.isin(rows[:, -1], (0, 1)).all():
        raise ValueError("The column after a target's box must be 1 for a crowd region, else 0.")
    return np.insert(rows, 1, 1, axis=1)


def _boxes(rows: np.ndarray) -> Annotations:
    rows = rows.astype("float64")
    sides = rows[:, 4:6] - rows[:, 2:4]
    shapes = np.c_[rows[:, 2:4], sides]
    return Annotations(rows[:, 0], rows[:, 1], rows[:, 6:].sum(1) > 0, sides.prod(1), shapes)


class RotatedBoxScorer(BoxScorer):
    """By DOTA's rules: 11 recalls, any number of boxes, and difficult objects are not scored."""

    metrics = ("map50", "map", "map75", "map_small", "map_medium", "map_large")
    recalls = np.arange(11) / 10
    max_boxes = None

    def read(self, targets: list[Any], x: Any) -> list[Annotations]:
        return [_quadrilaterals(_target_rows(rows, "x1, y1, ..., x4, y4", 8)) for rows in targets]

    def annotations(self, found: np.ndarray, objects: Annotations) -> Annotations:
        return _quadrilaterals(found)

    def ious(self, boxes: Annotations, objects: Annotations) -> np.ndarray:
        """A box may only take the object that it overlaps most, and must exceed the threshold."""
        ious = np.zeros((len(boxes.shapes), len(objects.shapes)))
        near = shapely.STRtree(polygons.of(objects.shapes)).query(polygons.of(boxes.shapes))
        ious[tuple(near)] = polygons.overlaps(boxes.shapes[near[0]], objects.shapes[near[1]])
        best = np.arange(len(ious)), ious.argmax(1)
        most = np.nextafter(ious[best], 0)
        ious.fill(0)
        ious[best] = most
        return ious


def _quadrilaterals(rows: np.ndarray) -> Annotations:
    corners = rows[:, 2:10].astype("float64")
    areas = shapely.area(polygons.of(corners))
    return Annotations(rows[:, 0], rows[:, 1], rows[:, 10:].sum(1) > 0, areas, corners)


class InstanceScorer(BoxScorer):
    """Objects are matched by their masks, at the size of the targets' masks."""

    def read(self, targets: list[Any], x: Any) -> list[Annotations]:
        return list(map(_target_masks, targets))

    def annotations(self, found: Objects, objects: Annotations) -> Annotations:
        if len(objects.shapes):
            found = found.resized(tuple(objects.shapes[0]["size"]))
        masks = [runs.compressed(runs.of_patch(x, found.size), found.size) for x in found.patches()]
        return _masks(found.boxes[:, 0], found.boxes[:, 1], np.zeros(len(found), bool), masks)


def _masks(
    labels: np.ndarray, scores: np.ndarray, is_crowd: np.ndarray, masks: list[dict[str, Any]]
) -> Annotations:
    from pycocotools import mask as coco

    areas = np.array([coco.area(mask) for mask in masks])
    return Annotations(labels, scores, is_crowd, areas, np.array(masks, object))


def _target_masks(target: Any) -> Annotations:
    """From `(labels, masks)` or `(labels, masks, crowd)`. A mask may be COCO's runs."""
    if not isinstance(target, (list, tuple)) or len(target) not in (2, 3):
        raise ValueError(
            "The target of an image must be (labels, masks) of the shapes [N] and [N, H, W], with "
            f"a third item for crowd regions if it has any, not this {type(target).__name__}."
        )
    labels, masks = np.ravel(target[0]), target[1]
    crowd = np.ravel(target[2]) if len(target) > 2 else np.zeros(len(labels))
    if not len(labels) == len(masks) == len(crowd):
        raise ValueError(f"The target of an image has {len(labels)} labels but {len(masks)} masks.")
    real = labels != -1
    labels = class_ids(labels[real], "The labels of target masks")
    encoded = [_encoded(mask) for mask, is_real in zip(masks, real) if is_real]
    return _masks(labels, np.ones(len(labels)), crowd[real] != 0, encoded)


def _encoded(mask: Any) -> dict[str, Any]:
    if isinstance(mask, Mapping):
        return runs.of_segmentation(dict(mask), mask["size"])
    pixels = to_numpy(mask) != 0
    if pixels.ndim != 2:
        raise ValueError(f"The target mask of an object must be [H, W], not {list(pixels.shape)}.")
    return runs.compressed(runs.of_patch(Patch(0, 0, pixels), pixels.shape), pixels.shape)

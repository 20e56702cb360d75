"""The mean average precision of rotated boxes: pycocotools' own, on the IoU of polygons."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import shapely

from ...merging import polygons
from .boxes import Annotation, BoxScorer, evaluator, target_rows


class RotatedBoxScorer(BoxScorer):
    """As in DOTA, an image may have any number of boxes, and a difficult object is not scored."""

    metrics = ("map50", "map", "map75")

    def read(self, targets: list[Any], x: Any) -> list[np.ndarray]:
        return [target_rows(target, "x1, y1, ..., x4, y4", 8) for target in targets]

    def evaluator(self, targets: list[Any], found: list[np.ndarray]) -> Any:
        coco = evaluator(list(map(_annotations, targets)), list(map(_annotations, found)), "bbox")
        coco.params.maxDets = [sys.maxsize]
        coco.computeIoU = lambda *where: _overlaps(coco._dts[where], coco._gts[where])
        return coco


def _annotations(rows: np.ndarray) -> list[Annotation]:
    return [
        {"category_id": int(row[0]), "score": row[1], "corners": row[2:10]}
        | {"iscrowd": int(any(row[10:]))}
        for row in rows.tolist()
    ]


def _overlaps(found: list[Annotation], targets: list[Annotation]) -> np.ndarray:
    """`[found, targets]`, with the best box first, as pycocotools needs it."""
    ranked = sorted(found, key=lambda entry: -entry["score"])
    a, b = (np.reshape([entry["corners"] for entry in x], (-1, 8)) for x in (ranked, targets))
    overlaps = np.zeros((len(a), len(b)))
    if overlaps.size:
        rows, columns = shapely.STRtree(polygons.of(b)).query(polygons.of(a))
        overlaps[rows, columns] = polygons.overlaps(a[rows], b[columns])
    return overlaps

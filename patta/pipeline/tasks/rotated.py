"""Tilted boxes."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from ...kinds.rotated_boxes import BoundRotatedBoxes, RotatedBoxes
from ..labels.coco import Entry
from .detect import Detect


class DetectRotated(Detect):
    """In COCO's format, a box is a polygon in `segmentation`, as PaddleDetection has DOTA's."""

    name, kind_type, columns = "rotated", RotatedBoxes, BoundRotatedBoxes.columns

    def coco_shape(self, row: dict[str, Any]) -> Entry:
        return {**super().coco_shape(row), "segmentation": [[row[name] for name in self.columns]]}

    def corners(self, entry: Entry) -> list[float]:
        """A polygon with more than four corners stands for the smallest box around it."""
        polygons = entry["segmentation"]
        if not isinstance(polygons, list) or not polygons:
            raise ValueError(f"the annotation {entry.get('id')} has no polygon as segmentation.")
        points = np.hstack(polygons).reshape(-1, 2)
        if len(points) != 4:
            points = cv2.boxPoints(cv2.minAreaRect(points.astype("float32")))
        return points.ravel().tolist()

    def is_unscored(self, entry: Entry) -> bool:
        return bool(entry.get("iscrowd") or int(entry.get("difficult") or 0))

"""Tilted boxes."""

from __future__ import annotations

from typing import Any

from ...kinds.rotated_boxes import BoundRotatedBoxes, RotatedBoxes
from ..labels import Entry
from .detect import Detect


class DetectRotated(Detect):
    """In COCO's format, a box is a polygon in `segmentation`, as PaddleDetection has DOTA's."""

    name, kind_type, columns = "rotated", RotatedBoxes, BoundRotatedBoxes.columns

    def coco_shape(self, row: dict[str, Any]) -> Entry:
        return {**super().coco_shape(row), "segmentation": [[row[name] for name in self.columns]]}

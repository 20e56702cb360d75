"""Upright boxes, and what the other tasks that find objects share with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...kinds.boxes import Boxes
from ...kinds.detections import BoundDetections, Detections
from ...models.programs import Program
from ..drawing import Canvas
from ..feed import Item
from ..journal import Row
from ..labels import Entry
from ..options import option
from ..result import Result, Task, Values, rounded
from ..toolkits.paddledetection import EXTRA_INPUTS

DRAWN_SCORE = 0.5


class Detect(Task[BoundDetections[Any]]):
    name = "detect"
    kind_type: ClassVar[type[Detections]] = Boxes
    options: ClassVar[tuple[str, ...]] = (
        "tile",
        "iou_threshold",
        "score_floor",
        "min_score",
        "coco",
    )
    extra_inputs = EXTRA_INPUTS
    columns: ClassVar[Sequence[str]] = ("x1", "y1", "x2", "y2")

    @classmethod
    def check_outputs(cls, program: Program, kind: Detections) -> None:
        if program.output_count > 2:
            raise ValueError(
                f"The model has {program.output_count} outputs, but a detector's are boxes and "
                f"their count. If it also gives masks, set {option('task')} to instances, whose "
                f"results hold the boxes too. If its first output is boxes, set "
                f"{option('output_index')} to 0 for those alone."
            )

    def read(self, x: np.ndarray, bound: BoundDetections[Any], item: Item) -> Values:
        boxes = x[0][x[0][:, 1] >= self.min_score]
        return boxes, boxes[:, 1]

    def rows(self, result: Result) -> list[Row]:
        columns = ("score", *self.columns)
        rows = [
            {**self.named(int(label)), **dict(zip(columns, map(rounded, numbers)))}
            for label, *numbers in result.value.tolist()
        ]
        # A row of blanks tells an image without objects from one that was left out.
        return rows or [{**self.named(None), **dict.fromkeys(columns)}]

    def coco_entries(self, rows: list[Any]) -> list[Entry]:
        return [
            {"category_id": row["class"], "score": row["score"], **self.coco_shape(row)}
            for row in rows
            if row["class"] is not None
        ]

    def coco_shape(self, row: dict[str, Any]) -> Entry:
        xs, ys = ([row[name] for name in self.columns[axis::2]] for axis in (0, 1))
        return {"bbox": [min(xs), min(ys), rounded(np.ptp(xs)), rounded(np.ptp(ys))]}

    def is_drawn(self, result: Result) -> np.ndarray:
        return result.value[:, 1] >= (self.min_score or DRAWN_SCORE)

    def background(self, result: Result) -> np.ndarray:
        return result.image

    def draw(self, result: Result) -> np.ndarray:
        canvas = Canvas(self.background(result))
        for label, score, *corners in result.value[self.is_drawn(result)].tolist():
            canvas.box(int(label), corners, self.caption(int(label), score))
        return canvas.pixels()

"""Upright boxes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...kinds.boxes import BoundBoxes, Boxes
from ...views.routes import Route
from ..annotations import with_annotations
from ..feed import Item
from ..inputs import Sample
from ..pictures import Canvas
from ..results import Labelling, Result, Task, Values, rounded
from ..store import Row
from ..toolkits.paddledetection import EXTRA_INPUTS
from ..values import option

DRAWN_SCORE = 0.5

_COLUMNS = ("score", "x1", "y1", "x2", "y2")


class Detect(Task[BoundBoxes]):
    name, kind_type = "detect", Boxes
    options = ("tile",)
    extra_inputs = EXTRA_INPUTS

    @classmethod
    def check_outputs(cls, count: int) -> None:
        if count > 2:
            raise ValueError(
                f"The model has {count} outputs, but a detector's are boxes and their count. "
                "Masks of instances, such as Mask R-CNN's, are not supported. For its boxes "
                f"alone, set {option('output_index')} to 0."
            )

    def read(self, x: np.ndarray, bound: BoundBoxes, item: Item) -> Values:
        boxes = x[0][x[0][:, 1] >= self.min_score]
        return boxes, boxes[:, 1]

    def rows(self, result: Result) -> list[Row]:
        rows = [
            {**self.named(int(label)), **dict(zip(_COLUMNS, map(rounded, numbers)))}
            for label, *numbers in result.value.tolist()
        ]
        # A row of blanks tells an image without objects from one that was left out.
        return rows or [{**self.named(None), **dict.fromkeys(_COLUMNS)}]

    def draw(self, result: Result) -> np.ndarray:
        canvas = Canvas(result.image)
        for label, score, *corners in result.value.tolist():
            if score >= (self.min_score or DRAWN_SCORE):
                canvas.box(int(label), corners, self.caption(int(label), score))
        return canvas.pixels()

    def labelled(self, given: Labelling) -> tuple[list[Sample], Sequence[str]]:
        return with_annotations(given.samples, given.labels, self.class_names, boxes=True)

    def target(self, sample: Sample, route: Route, max_pixels: int) -> np.ndarray | None:
        """The wrapper divides by `scale_factor`, so its boxes are in the image's own pixels."""
        return sample.label if isinstance(sample.label, np.ndarray) else None

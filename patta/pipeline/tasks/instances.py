"""A box and a mask for each object."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...engine.outcomes import Outcome
from ...kinds.detections import Detections
from ...kinds.instances import Instances
from ...merging import runs
from ...models.programs import Program
from .. import drawing
from ..feed import Item
from ..journal import Row
from ..labels import Entry
from ..result import Result
from .detect import Detect


class DetectInstances(Detect):
    """An object's mask is always in its row, as runs."""

    name, kind_type, options = "instances", Instances, (*Detect.options, "rle")

    @classmethod
    def check_outputs(cls, program: Program, kind: Detections) -> None:
        pass

    def result(self, item: Item, outcome: Outcome, row: int) -> Result:
        (found,) = outcome.bound.restore(outcome.value[row : row + 1], item.route)
        objects = found.select(found.boxes[:, 1] >= self.min_score)
        path = item.sample.path or None
        return Result(objects.boxes, objects.boxes[:, 1], item.image, path, self, objects=objects)

    def rows(self, result: Result) -> list[Row]:
        assert result.objects is not None
        size = result.objects.size
        texts = [runs.as_text(runs.of_patch(patch, size)) for patch in result.objects.patches()]
        return [
            {**row, "height": size[0], "width": size[1], "rle": text}
            for row, text in zip(super().rows(result), texts or [""])
        ]

    def coco_shape(self, row: dict[str, Any]) -> Entry:
        size = row["height"], row["width"]
        mask = runs.compressed(runs.of_text(row["rle"], size), size)
        return {**super().coco_shape(row), "segmentation": mask}

    def background(self, result: Result) -> np.ndarray:
        assert result.objects is not None
        drawn = result.objects.select(self.is_drawn(result))
        return drawing.with_patches(result.image, list(drawn.patches()))

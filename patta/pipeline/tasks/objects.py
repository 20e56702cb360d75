"""Objects: upright boxes, boxes with masks, and rotated boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ...engine.loop import Outcome
from ...kinds.boxes import BoundDetections, BoundRotatedBoxes, Boxes, Detections, RotatedBoxes
from ...kinds.instances import Instances
from ...merging import runs
from ...models.programs import Program
from ...views.routes import Route
from ..options import option
from ..toolkits.paddledetection import EXTRA_INPUTS
from .task import Decoded, Row, Task, restored, rounded


class Detect(Task[Detections]):
    name = "detect"
    kind_type: ClassVar[type[Detections]] = Boxes
    own_options: ClassVar[tuple[str, ...]] = (
        "tile", "iou_threshold", "score_floor", "min_score", "coco",
    )  # fmt: skip
    extra_inputs = EXTRA_INPUTS
    keeps_place = True
    corner_columns: ClassVar[Sequence[str]] = BoundDetections.columns

    @classmethod
    def check_outputs(cls, program: Program, kind: Detections) -> None:
        if program.output_count > 2 and not isinstance(kind, Instances):
            raise ValueError(
                f"The model has {program.output_count} outputs, but a detector's are boxes and "
                f"their count. If it also gives masks, set {option('task')} to instances, whose "
                f"results hold the boxes too. If its first output is boxes, set "
                f"{option('output_index')} to 0 for those alone."
            )

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        (boxes,) = restored(outcome, outcome.value, index, route)
        boxes = boxes[boxes[:, 1] >= self.options.min_score]
        return Decoded(boxes, boxes[:, 1])

    def rows(self, decoded: Decoded) -> list[Row]:
        columns = ("score", *self.corner_columns)
        rows = [
            {**self.class_columns(int(class_id)), **dict(zip(columns, map(rounded, numbers)))}
            for class_id, *numbers in decoded.value.tolist()
        ]
        # A row of blanks tells an image without objects from one that was left out.
        return rows or [{**self.class_columns(None), **dict.fromkeys(columns)}]


class DetectRotated(Detect):
    name, kind_type = "rotated", RotatedBoxes
    corner_columns = BoundRotatedBoxes.columns


class DetectInstances(Detect):
    """An object's mask is always in its row, as runs."""

    name, kind_type = "instances", Instances
    own_options = (*Detect.own_options, "rle")

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        (found,) = restored(outcome, outcome.value, index, route)
        objects = found.select(found.boxes[:, 1] >= self.options.min_score)
        return Decoded(objects.boxes, objects.boxes[:, 1], objects=objects)

    def rows(self, decoded: Decoded) -> list[Row]:
        assert decoded.objects is not None
        size = decoded.objects.size
        texts = [runs.as_text(runs.of_patch(patch, size)) for patch in decoded.objects.patches()]
        return [
            {**row, "height": size[0], "width": size[1], "rle": text}
            for row, text in zip(super().rows(decoded), texts or [""])
        ]

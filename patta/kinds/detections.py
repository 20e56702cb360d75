"""What the kinds that list an image's objects share. Their rows start with a label and a score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Callable, NoReturn, TypeVar

import numpy as np

from .. import arrays
from ..merging.fusion import FUSIONS, Finding, Fused, Geometry, fuse
from ..models.calls import Call
from ..models.interface import Model
from ..support import checks
from . import paddledetection
from .kind import Answer, Bound, Context, Output, Value, bare
from .paddledetection import ImShape, ScaleFactor

Item = TypeVar("Item")


@dataclass(frozen=True, repr=False)
class Detections(Output):
    iou_threshold: float = 0.55
    score_floor: float = 0

    modes = FUSIONS
    takes_function = False
    padding = 0  # As in training. A repeated edge would stretch the objects that touch it.

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("iou_threshold", "score_floor"):
            self._set(**{name: checks.number(name, getattr(self, name), 0, 1)})

    def fused(
        self, findings: Sequence[Finding], geometry_of: Callable[[np.ndarray], Geometry]
    ) -> Fused:
        return fuse(findings, geometry_of, str(self.merge_mode or FUSIONS[0]), self.iou_threshold)

    def graph_obstacle(self) -> str:
        return "box fusion"

    def prepare(self, call: Call, model: Model) -> Call:
        if len(call.size) != 2:
            raise ValueError(f"{type(self).__name__} are 2-D only, but the input is a volume.")
        return paddledetection.mark_inputs(call, model)


ObjectKind = TypeVar("ObjectKind", bound=Detections)


class BoundDetections(Bound[ObjectKind]):
    """Between `read` and `finish`, objects are in the pixels of the image that was passed in."""

    columns: Sequence[str] = ("x1", "y1", "x2", "y2")

    def __init__(self, kind: ObjectKind, context: Context) -> None:
        super().__init__(kind, context)
        self._extents = paddledetection.given(context.call, ImShape)
        self._factors = paddledetection.given(context.call, ScaleFactor)

    def read(self, answer: Answer) -> Value:
        found = self.for_each_image(paddledetection.by_image(answer), answer)
        images = []
        for given, factor in zip(found, paddledetection.factors(answer.call, len(found))):
            rows = arrays.to_numpy(bare(given)).astype("float64")
            rows = rows if rows.size else np.zeros((0, 2 + len(self.columns)))
            images.append(rows[self.counts(rows)] * [1, 1, *np.resize(factor, len(self.columns))])
        return images

    def for_each_image(self, found: Sequence[Item], answer: Answer) -> Sequence[Item]:
        if answer.call and answer.call.batch != len(found):
            raise ValueError(
                f"The detector must answer for each of the {answer.call.batch} images, or return "
                f"(bbox, bbox_num), but it returned {len(found)}."
            )
        return found

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """Which of a model's rows are objects, and sure enough."""
        name, form = type(self.kind).__name__, f"rows of (label, score, {', '.join(self.columns)})"
        if rows.ndim != 2 or rows.shape[1] != 2 + len(self.columns):
            raise ValueError(f"{name} must be {form}, not {list(rows.shape)}.")
        real = paddledetection.is_detection(rows)
        bad = ~np.isfinite(rows).all(1) | (rows[:, 0] % 1 != 0) | (np.abs(rows[:, 1] - 0.5) > 0.5)
        if (real & bad).any():
            raise ValueError(
                f"{name} must be finite {form}, with a whole label and a score in 0..1, but one "
                f"is {rows[real & bad][0].round(3).tolist()}."
            )
        return real & (rows[:, 1] >= self.kind.score_floor)

    def originals(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each image's width and height without the batch's padding, and its `scale_factor`."""
        whole = np.tile(self.context.size[::-1], (count, 1))
        extents = whole if self._extents is None else self._extents
        return list(zip(extents, np.ones((count, 2)) if self._factors is None else self._factors))

    def spread(self) -> NoReturn:
        name = type(self.kind).__name__
        raise ValueError(f"predict does not measure {name}: their fused scores show agreement.")

"""The output of detectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from .. import arrays
from ..arrays.sizes import Size
from ..merging import fusion
from ..merging.merge import Slot
from ..models.calls import Call
from ..models.interface import Model
from ..support import checks
from ..views.geometry import Roll, Warp
from ..views.routes import Route, Undone, View
from . import paddledetection
from .kind import Answer, Bound, Context, Output, bare
from .paddledetection import ImShape, ScaleFactor


@dataclass(frozen=True, repr=False)
class Boxes(Output):
    """Rows of `(label, score, x1, y1, x2, y2)` in pixels.

    The model may return one array per image, `[B, N, 6]`, or PaddleDetection's `(bbox, bbox_num)`.
    Boxes of one class and of different views that overlap by more than `iou_threshold` become one,
    by the `merge_mode` "wbf" or "nms". `flip_pairs` are classes that a mirror swaps.
    """

    iou_threshold: float = 0.55

    modes = fusion.FUSIONS
    takes_function = False
    padding = 0  # As in training. A repeated edge would stretch the objects that touch it.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(iou_threshold=checks.number("iou_threshold", self.iou_threshold, 0, 1))

    def check(self, view: View) -> None:
        for step in view.steps:
            if isinstance(step, Roll):
                problem = "a shift that wraps around splits boxes in two. Use Translate"
            elif isinstance(step, Warp) and step.degrees % 90:
                problem = "a tilted box cannot be set upright without growing. Use Rotate90"
            else:
                continue
            raise ValueError(f"Boxes cannot be used with {view.name}: {problem}.")

    def graph_obstacle(self) -> str:
        return "box fusion"

    def prepare(self, call: Call, model: Model) -> Call:
        if len(call.size) != 2:
            raise ValueError("Boxes are 2-D only, but the input is a volume.")
        return paddledetection.mark_inputs(call, model)

    def bind(self, context: Context) -> BoundBoxes:
        return BoundBoxes(self, context)


class BoundBoxes(Bound[Boxes]):
    """Between `read` and `finish`, boxes are in the pixels of the image that was passed in."""

    def __init__(self, kind: Boxes, context: Context) -> None:
        super().__init__(kind, context)
        self.extents = paddledetection.given(context.call, ImShape)
        self.factors = paddledetection.given(context.call, ScaleFactor)

    def read(self, answer: Answer) -> list[np.ndarray]:
        found = paddledetection.by_image(answer)
        if answer.call and answer.call.batch != len(found):
            raise ValueError(
                f"The detector must return one [N, 6] array for each of the {answer.call.batch} "
                f"images, or (bbox, bbox_num), but it returned {len(found)}."
            )
        images = [_checked_rows(bare(rows)) for rows in found]
        if (factors := paddledetection.given(answer.call, ScaleFactor)) is not None:
            for rows, factor in zip(images, factors):
                rows[:, 2:] *= np.tile(factor, 2)
        return images

    def undo(self, x: Sequence[np.ndarray], route: Route) -> Undone:
        # The view's own frame goes along as a last row, and comes back as the region that it saw.
        rows = np.concatenate([*x, [[0, 0, *_frame(route.trail[-1])]]])
        rows[:, 2:] = fusion.clip(rows[:, 2:], rows[-1, 2:])
        for step, frames in route.way_back():
            ys, xs = rows[:, 3::2].reshape(1, -1), rows[:, 2::2].reshape(1, -1)
            corners = step.undo_points((ys, xs), frames)
            rows[:, 3::2], rows[:, 2::2] = (
                np.sort(arrays.to_numpy(at).reshape(-1, 2)) for at in corners
            )
            rows[:, 2:] = fusion.clip(rows[:, 2:], _frame(frames.before))
        rows[:, 0] = self.swap_sides(rows[:, 0], route.view, ids=True)
        *images, region = np.split(rows, np.cumsum([len(found) for found in x]))
        return Undone([found[fusion.area(found[:, 2:]) > 0] for found in images], region[0, 2:])

    def merger(self) -> _Fusion:
        return _Fusion(self.kind, _frame(self.context.size))

    def spread(self) -> NoReturn:
        raise ValueError("predict does not measure Boxes: their fused scores show agreement.")

    def finish(self, x: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Like PaddleDetection, leave out the batch's padding and divide by `scale_factor`."""
        images = [rows.copy() for rows in x]
        for index, rows in enumerate(images):
            if self.extents is not None:
                rows[:, 2:] = fusion.clip(rows[:, 2:], _frame(self.extents[index, ::-1]))
            if self.factors is not None:
                rows[:, 2:] /= np.tile(self.factors[index], 2)
        return [rows[fusion.area(rows[:, 2:]) > 0] for rows in images]


class _Fusion:
    def __init__(self, kind: Boxes, frame: np.ndarray) -> None:
        self.kind, self.frame = kind, frame
        self.views: list[list[fusion.Finding]] = []

    def add(
        self, x: list[np.ndarray], weight: float, seen: np.ndarray, slots: Sequence[Slot] = ()
    ) -> None:
        self.views.append([fusion.Finding(rows, weight, seen) for rows in x])

    def result(self) -> list[np.ndarray]:
        mode, threshold = str(self.kind.merge_mode or "wbf"), self.kind.iou_threshold
        return [fusion.fuse(found, self.frame, mode, threshold) for found in zip(*self.views)]


def _frame(size: Size | np.ndarray) -> np.ndarray:
    return np.array([0, 0, size[1], size[0]], "float64")


def _checked_rows(found: object) -> np.ndarray:
    rows = arrays.to_numpy(found).astype("float64")
    if rows.size == 0:
        return np.zeros((0, 6))
    if rows.ndim != 2 or rows.shape[1] != 6:
        raise ValueError(
            f"Boxes must be rows of (label, score, x1, y1, x2, y2), not {list(rows.shape)}."
        )
    rows = rows[paddledetection.is_detection(rows)]
    bad = ~np.isfinite(rows).all(axis=1) | (rows[:, 0] % 1 != 0) | (np.abs(rows[:, 1] - 0.5) > 0.5)
    if bad.any():
        raise ValueError(
            "Boxes must be finite rows of (label, score, x1, y1, x2, y2), with a whole label and a "
            f"score in 0..1, but one is {rows[bad][0].round(3).tolist()}."
        )
    return rows

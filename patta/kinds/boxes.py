"""The output kind of detectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import arrays
from ..merging import fusion
from ..merging.merge import MergeMode
from ..merging.scores import Activation
from ..models.calls import Call, ImShape, ScaleFactor
from ..support import checks
from ..views.geometry import Roll, Warp
from ..views.routes import Route, Undone, View
from .outputs import Key, Memo, Output, Pairs, select


class Boxes(Output):
    """Rows of `(label, score, x1, y1, x2, y2)` in pixels, fused per class by "wbf" or "nms".

    The model may return one array per image, `[B, N, 6]`, or PaddleDetection's `(bbox, bbox_num)`.
    """

    def __init__(
        self,
        *,
        merge_mode: str = "wbf",
        iou_threshold: float = 0.55,
        flip_pairs: Pairs | None = None,
    ) -> None:
        super().__init__(flip_pairs=flip_pairs)
        self.merge_mode = checks.choice("merge_mode", merge_mode, fusion.FUSIONS)
        self.iou_threshold = checks.number("iou_threshold", iou_threshold, 0, 1)

    def with_defaults(self, merge_mode: MergeMode, activation: Activation) -> Output:
        return self

    def check(self, view: View) -> None:
        for step in view.steps:
            if isinstance(step, Roll):
                problem = "a shift that wraps around splits boxes in two. Use Translate"
            elif isinstance(step, Warp) and step.degrees % 90:
                problem = "a tilted box cannot be set upright without growing. Use Rotate90"
            else:
                continue
            raise ValueError(f"Boxes cannot be used with {view.name}: {problem}.")

    def read(self, output: Any, key: Key, batch: int | None) -> list[np.ndarray]:
        counts = None
        if isinstance(output, Mapping) and "bbox_num" in output and key in (None, "bbox"):
            key, counts = "bbox", output["bbox_num"]
        elif key in (None, 0) and _is_counted(output):
            key, counts = 0, output[1]
        if key is not None or isinstance(output, Mapping):
            output = select(output, key)
        if counts is not None:
            rows, ends = arrays.to_numpy(output), np.cumsum(arrays.to_numpy(counts))
            if ends[-1] not in (0, len(rows)):
                raise ValueError(f"bbox_num adds up to {ends[-1]}, but bbox has {len(rows)} rows.")
            output = np.split(rows[: ends[-1]], ends[:-1])
        elif arrays.is_array(output) and output.ndim < 3:
            output = [output]
        if batch not in (None, len(output)):
            raise ValueError(
                f"The detector must return one [N, 6] array for each of the {batch} images, or "
                f"(bbox, bbox_num), but it returned {len(output)}."
            )
        return [_checked_rows(rows) for rows in output]

    def undo(self, x: Sequence[np.ndarray], route: Route, memo: Memo) -> Undone:
        if len(route.trail[0]) != 2:
            raise ValueError("Boxes are 2-D only, but the input is a volume.")
        memo["frame"] = _frame(route.trail[0])
        rows = np.concatenate([*x, [[0, 0, *_frame(route.trail[-1])]]])
        rows[:, 2:] = fusion.clip(rows[:, 2:], rows[-1, 2:])
        for step, frames in route.way_back():
            ys, xs = rows[:, 3::2].reshape(1, -1), rows[:, 2::2].reshape(1, -1)
            corners = step.undo_points((ys, xs), frames)
            rows[:, 3::2], rows[:, 2::2] = (
                np.sort(arrays.to_numpy(at).reshape(-1, 2)) for at in corners
            )
            rows[:, 2:] = fusion.clip(rows[:, 2:], _frame(frames.before))
        rows[:, 0] = self._swap_sides(rows[:, 0], route.view, ids=True)
        *images, region = np.split(rows, np.cumsum([len(found) for found in x]))
        return Undone([found[fusion.area(found[:, 2:]) > 0] for found in images], region[0, 2:])

    def merger(self, memo: Memo) -> Any:
        return _Fusion(self, memo)

    def prepare(self, call: Call, memo: Memo) -> Call:
        call = call.for_detector()
        for marker in call.markers().values():
            if isinstance(marker, (ImShape, ScaleFactor)):
                memo[type(marker)] = arrays.to_numpy(marker.array)
        return call

    def finish(self, x: list[np.ndarray], memo: Memo) -> list[np.ndarray]:
        """Like PaddleDetection, leave out the batch's padding and divide by `scale_factor`."""
        for index, rows in enumerate(x):
            if ImShape in memo:
                rows[:, 2:] = fusion.clip(rows[:, 2:], _frame(memo[ImShape][index]))
            if ScaleFactor in memo:
                rows[:, 2:] /= memo[ScaleFactor][index, [1, 0, 1, 0]]
        return [rows[fusion.area(rows[:, 2:]) > 0] for rows in x]


class _Fusion:
    def __init__(self, kind: Boxes, memo: Memo) -> None:
        self.kind, self.memo = kind, memo
        self.views: list[list[fusion.Finding]] = []

    def add(self, x: list[np.ndarray], weight: float, seen: np.ndarray, places: Any = ()) -> None:
        self.views.append([fusion.Finding(rows, weight, seen) for rows in x])

    def result(self) -> list[np.ndarray]:
        mode, threshold = str(self.kind.merge_mode), self.kind.iou_threshold
        return [
            fusion.fuse(found, self.memo["frame"], mode, threshold) for found in zip(*self.views)
        ]


def _frame(size: Any) -> np.ndarray:
    return np.array([0, 0, size[1], size[0]], "float64")


def _is_counted(output: Any) -> bool:
    if not isinstance(output, (list, tuple)) or len(output) < 2:
        return False
    counts = arrays.to_numpy(output[1])
    return counts.ndim == 1 and counts.size > 0 and counts.dtype.kind in "iu"


def _checked_rows(found: Any) -> np.ndarray:
    rows = arrays.to_numpy(found).astype("float64")
    if rows.size == 0:
        return np.zeros((0, 6))
    if rows.ndim != 2 or rows.shape[1] != 6:
        raise ValueError(
            f"Boxes must be rows of (label, score, x1, y1, x2, y2), not {list(rows.shape)}."
        )
    rows = rows[rows[:, 0] >= 0]  # PaddleDetection writes "no box" as a label of -1.
    bad = ~np.isfinite(rows).all(axis=1) | (rows[:, 0] % 1 != 0) | (np.abs(rows[:, 1] - 0.5) > 0.5)
    if bad.any():
        raise ValueError(
            "Boxes must be finite rows of (label, score, x1, y1, x2, y2), with a whole label and a "
            f"score in 0..1, but one is {rows[bad][0].round(3).tolist()}."
        )
    return rows

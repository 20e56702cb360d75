"""The output of detectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import arrays
from ..arrays.sizes import Size
from ..merging import fusion
from ..views.geometry import Roll, Warp
from ..views.routes import Route, Undone, View
from .detections import BoundDetections, Detections
from .kind import Context


@dataclass(frozen=True, repr=False)
class Boxes(Detections):
    """Rows of `(label, score, x1, y1, x2, y2)` in pixels.

    >>> import patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> flip.deaugment([[[0, 0.5, 1, 1, 3, 2]]], tta.Boxes(), size=(4, 8))[0].tolist()
    [[0.0, 0.5, 5.0, 1.0, 7.0, 2.0]]

    The model may return one array per image, `[B, N, 6]`, or PaddleDetection's `(bbox, bbox_num)`.
    Boxes of one class and of different views that overlap by more than `iou_threshold` become one,
    by the `merge_mode` "wbf" or "nms". Those below `score_floor` are left out before that.
    `flip_pairs` are classes that a mirror swaps.
    """

    def check(self, view: View) -> None:
        check_upright(view, "Boxes")

    def bind(self, context: Context) -> BoundBoxes:
        return BoundBoxes(self, context)


class BoundBoxes(BoundDetections[Boxes]):
    def undo(self, x: Sequence[np.ndarray], route: Route) -> Undone:
        images, region = undo_boxes(x, route)
        for rows in images:
            rows[:, 0] = self.swap_sides(rows[:, 0], route.view, ids=True)
        return Undone([rows[has_area(rows)] for rows in images], region)

    def merger(self) -> fusion.Fusion:
        geometry_of = partial(fusion.Geometry, frame_of(self.context.size))
        return fusion.Fusion(lambda findings: self.kind.fused(findings, geometry_of).rows)

    def finish(self, x: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Like PaddleDetection, leave out the batch's padding and divide by `scale_factor`."""
        images = [
            (clipped(rows, extent) / [1, 1, *factor, *factor]).astype(rows.dtype)
            for rows, (extent, factor) in zip(x, self.originals(len(x)))
        ]
        return [rows[has_area(rows)] for rows in images]


def check_upright(view: View, name: str) -> None:
    refuse_wrapping(view, name)
    if any(isinstance(step, Warp) and step.degrees % 90 for step in view.steps):
        raise ValueError(
            f"{name} cannot be used with {view.name}: a tilted box cannot be set upright without "
            "growing. Use Rotate90."
        )


def refuse_wrapping(view: View, name: str) -> None:
    if view.has(Roll):
        raise ValueError(
            f"{name} cannot be used with {view.name}: a shift that wraps around splits boxes in "
            "two. Use Translate."
        )


def undo_boxes(images: Sequence[np.ndarray], route: Route) -> tuple[list[np.ndarray], np.ndarray]:
    """Each image's rows in its own frame, and the region of it that the view showed."""
    rows = np.concatenate([*images, [[0, 0, *frame_of(route.trail[-1])]]])
    rows[:, 2:] = fusion.clip(rows[:, 2:], rows[-1, 2:])
    # A box that ends before it starts is empty, and a flip must not make an object of it.
    rows[:, 4:] = np.maximum(rows[:, 4:], rows[:, 2:4])
    for step, frames in route.way_back():
        ys, xs = rows[:, 3::2].reshape(1, -1), rows[:, 2::2].reshape(1, -1)
        corners = step.undo_points((ys, xs), frames)
        rows[:, 3::2], rows[:, 2::2] = (
            np.sort(arrays.to_numpy(at).reshape(-1, 2)) for at in corners
        )
        rows[:, 2:] = fusion.clip(rows[:, 2:], frame_of(frames.before))
    *undone, region = np.split(rows, np.cumsum([len(found) for found in images]))
    return undone, region[0, 2:]


def frame_of(size: Size) -> np.ndarray:
    return np.array([0, 0, size[1], size[0]], "float64")


def clipped(rows: np.ndarray, extent: np.ndarray) -> np.ndarray:
    return np.hstack([rows[:, :2], fusion.clip(rows[:, 2:], np.array([0, 0, *extent]))])


def has_area(rows: np.ndarray) -> np.ndarray:
    return (rows[:, 4] > rows[:, 2]) & (rows[:, 5] > rows[:, 3])

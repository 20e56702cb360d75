"""The outputs of detectors, upright or rotated. Their rows start with a label and a score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Callable, NoReturn, TypeVar

import numpy as np
import shapely

from .. import arrays
from ..arrays.sizes import Size
from ..merging import fusion, polygons
from ..merging.fusion import FUSIONS, Finding, Fused, Geometry, fuse
from ..models.calls import Call
from ..models.interface import Model
from ..support import checks
from ..views.geometry import Roll, Warp
from ..views.routes import Route, Undone, View
from ..views.steps import Frames, Step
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
            images.append(rows[self.is_kept(rows)] * [1, 1, *np.resize(factor, len(self.columns))])
        return images

    def for_each_image(self, found: Sequence[Item], answer: Answer) -> Sequence[Item]:
        if answer.call and answer.call.batch != len(found):
            raise ValueError(
                f"The detector must answer for each of the {answer.call.batch} images, or return "
                f"(bbox, bbox_num), but it returned {len(found)}."
            )
        return found

    def is_kept(self, rows: np.ndarray) -> np.ndarray:
        """Which of a model's rows are objects, and sure enough."""
        name, form = type(self.kind).__name__, f"rows of (label, score, {', '.join(self.columns)})"
        if rows.ndim != 2 or rows.shape[1] != 2 + len(self.columns):
            raise ValueError(f"{name} must be {form}, not {list(rows.shape)}.")
        real = paddledetection.is_detection(rows)
        labels, scores = rows[:, 0], rows[:, 1]
        bad = ~np.isfinite(rows).all(1) | (labels % 1 != 0) | (scores < 0) | (scores > 1)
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
    # The view's frame travels as one more box, and comes back as that region.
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


@dataclass(frozen=True, repr=False)
class RotatedBoxes(Detections):
    """Rows of `(label, score, x1, y1, ..., x4, y4)` in pixels, with the corners in any order.

    >>> import patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> diamond = [0, 0.5, 2, 0, 3, 1, 2, 2, 1, 1]
    >>> flip.deaugment([[diamond]], tta.RotatedBoxes(), size=(4, 8))[0][0, 2::2].tolist()
    [6.0, 5.0, 6.0, 7.0]

    The forms and the options are those of `Boxes`. Any rotation can be undone. Boxes are not
    clipped, so they may reach past the image.
    """

    def check(self, view: View) -> None:
        refuse_wrapping(view, "RotatedBoxes")

    def bind(self, context: Context) -> BoundRotatedBoxes:
        return BoundRotatedBoxes(self, context)


class BoundRotatedBoxes(BoundDetections[RotatedBoxes]):
    columns = tuple(f"{axis}{corner}" for corner in range(1, 5) for axis in "xy")

    def undo(self, x: Sequence[np.ndarray], route: Route) -> Undone:
        rows, region = np.concatenate(x).astype("float64"), _outline_of(route.trail[-1])
        for step, frames in route.way_back():
            rows[:, 2:] = _undo_step(rows[:, 2:].reshape(-1, 2), step, frames).reshape(-1, 8)
            outline = shapely.multipoints(_undo_step(shapely.get_coordinates(region), step, frames))
            region = shapely.intersection(shapely.convex_hull(outline), _outline_of(frames.before))
        rows[:, 0] = self.swap_sides(rows[:, 0], route.view, ids=True)
        images = np.split(rows, np.cumsum([len(found) for found in x])[:-1])
        if route.view.hides:  # What lies wholly in a view's fill is nowhere in the image.
            images = [rows[shapely.intersects(polygons.of(rows), region)] for rows in images]
        return Undone(images, region)

    def merger(self) -> fusion.Fusion:
        geometry_of = partial(polygons.Rotated, _outline_of(self.context.size))
        return fusion.Fusion(lambda findings: self.kind.fused(findings, geometry_of).rows)

    def finish(self, x: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            (rows / [1, 1, *np.tile(factor, 4)]).astype(rows.dtype)
            for rows, (_, factor) in zip(x, self.originals(len(x)))
        ]


def _outline_of(size: Size) -> shapely.Polygon:
    return shapely.box(0, 0, size[1], size[0])


def _undo_step(points: np.ndarray, step: Step, frames: Frames) -> np.ndarray:
    """`[N, 2]` of x and y, from before a step."""
    ys, xs = step.undo_points((points[None, :, 1], points[None, :, 0]), frames)
    return np.stack([arrays.to_numpy(xs)[0], arrays.to_numpy(ys)[0]], 1)

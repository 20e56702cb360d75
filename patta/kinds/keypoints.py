"""The outputs of pose models: the coordinates of points, or a heatmap for each."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..functional.resample import sample
from ..merging.merge import Spread
from ..support import checks
from ..views.geometry import Crop, Window, inside
from ..views.routes import WHOLLY_SEEN, Route, Undone, View
from ..views.steps import Points
from .kind import Answer, Bound, Context, Output
from .maps import BoundScoreMap, ScoreMap


@dataclass(frozen=True, repr=False)
class Keypoints(Output):
    """Points as `[B, 2K]` or `[B, K, 2]`, x first, or `[B, K, 3]` with a score.

    >>> import numpy as np, patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> flip.deaugment(np.float32([[1, 2]]), tta.Keypoints(), size=(4, 8)).tolist()
    [[7.0, 2.0]]

    They are in pixels of the view that the model saw, or in 0..1 if `scaled`. With `pixel_centers`,
    0 is the centre of the first pixel and not its edge. `merge_mode` and `flip_pairs` are those of
    every kind.
    """

    scaled: bool = False
    pixel_centers: bool = False

    needs_flip_pairs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(scaled=bool(self.scaled), pixel_centers=bool(self.pixel_centers))

    @property
    def needs_size(self) -> bool:
        return not self.scaled

    def check(self, view: View) -> None:
        if view.has(Crop, Window):
            raise ValueError(
                f"Keypoints cannot be used with crops, as in {view.name}: a model must place a "
                "point even if the crop cut it off. Use Zoom or Translate, or a Heatmap output."
            )

    def bind(self, context: Context) -> BoundKeypoints:
        return BoundKeypoints(self, context)


class BoundKeypoints(Bound[Keypoints]):
    axis = -2
    flat = False  # Whether the model gives all of an image's coordinates in one row.
    _known: Points | None = None  # Where a view that hides nothing put the points.

    def read(self, answer: Answer) -> Array:
        x, rank = arrays.floating(super().read(answer)), len(self.context.size)
        width = x.shape[-1]
        self.flat = x.ndim == 2 and width % rank == 0
        if self.flat:
            return x.reshape([x.shape[0], width // rank, rank])
        if width not in (rank, rank + 1):
            raise ValueError(
                f"Keypoints must be [B, {rank}K], [B, K, {rank}] or, with scores, "
                f"[B, K, {rank + 1}], but the shape is {list(x.shape)}."
            )
        return x

    def describe(self, x: Array) -> str:
        return f"{x.shape[-2]} points" if x.ndim > 1 else ""

    def undo(self, x: Array, route: Route) -> Undone:
        value, points = self._moved(self.swap_sides(x, route.view), route)
        if self._known is None:
            self._known = None if route.view.hides else points
            return Undone(value)
        return Undone(value, _seen(self._known, route) if route.view.hides else None)

    def restore(self, x: Array, route: Route) -> Array:
        """Scaled points stay scaled, by the size at the start of the route."""
        return self._moved(x, route)[0]

    def _moved(self, x: Array, route: Route) -> tuple[Array, Points]:
        """The points in the model's own terms, and in continuous pixels."""
        rank, scaled = len(route.trail[0]), self.kind.scaled
        half = 0.5 if self.kind.pixel_centers else 0
        units_in, units_out = (route.trail[i] if scaled else (1,) * rank for i in (-1, 0))
        exact = x.astype("float64")
        points = route.undo_points(
            tuple(exact[..., rank - 1 - axis] * unit + half for axis, unit in enumerate(units_in))
        )
        columns = [((at - half) / unit)[..., None] for at, unit in zip(points, units_out)]
        scores = [exact[..., rank:]] if x.shape[-1] > rank else []
        return arrays.concat(columns[::-1] + scores, -1).astype(arrays.dtype(x)), points

    def finish(self, x: Array) -> Array:
        return x.reshape([x.shape[0], x.shape[1] * x.shape[2]]) if self.flat else x


def _seen(points: Points, route: Route) -> Array:
    """Which of the points lie in the part of the image that the view showed."""
    (height, width), xp = route.trail[0], arrays.library(points[0])
    row, column = (xp.floor(sizes.clamp(at, side)) for at, side in zip(points, (height, width)))
    coverage = route.coverage(route.trail[-1], (height, width), like=row).reshape([-1])
    seen = arrays.take(coverage, (row * width + column).astype("int64").reshape([-1]), 0)
    return seen.reshape([*row.shape, 1]) > 0


@dataclass(frozen=True, repr=False)
class Heatmap(ScoreMap):
    """One map per keypoint, `[B, K, H, W]`.

    >>> import numpy as np, patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> maps = np.float32([[[[1, 0]], [[0, 0]]]])
    >>> flip.deaugment(maps, tta.Heatmap(flip_pairs=[(0, 1)])).tolist()
    [[[[0.0, 0.0]], [[0.0, 1.0]]]]

    A model that puts pixel x at cell `x / stride` is off by most of a cell once flipped back.
    `shift=True` corrects that exactly; a number moves flipped views by so many cells.
    `activation`, `merge_mode` and `flip_pairs` are as for `Label`.
    """

    shift: bool | float = False

    needs_flip_pairs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.shift, bool):
            self._set(shift=checks.number("shift", self.shift))

    def bind(self, context: Context) -> BoundHeatmap:
        return BoundHeatmap(self, context)


class BoundHeatmap(BoundScoreMap[Heatmap]):
    def is_class_axis(self, axis: int, ndim: int) -> bool:
        return False

    def read(self, answer: Answer) -> Array:
        x = arrays.floating(super().read(answer))
        self.holds_ids = False
        return x

    def spread(self) -> Spread:
        return Spread(None)

    def undo(self, x: Array, route: Route) -> Undone:
        x, seen = super().undo(x, route)
        if not self.kind.shift:
            return Undone(x, seen)
        is_whole = seen is None
        cells = sizes.size_of(x, x.ndim - 2) if self.canvas is None else self.canvas
        for axis, count, drift in zip(range(-len(cells), 0), cells, self._drift(route, cells)):
            if sizes.known(drift) and abs(drift) < 1e-6:
                continue
            source = sizes.positions(count, drift) - drift
            x = sample(x, source, axis)
            within = arrays.library(x).ones_like(x[:1, :1], dtype="float32")
            if seen is not None:
                within = sample(seen.astype("float32"), source, axis)
            if is_whole:  # A crop keeps its edge cells, since no other view may have seen them.
                within = within * inside(x, axis, source, count)
            seen = within > WHOLLY_SEEN
        return Undone(x, seen)

    def _drift(self, route: Route, cells: sizes.Size) -> list[sizes.Side]:
        """How many cells an undone peak lies before its place, on each axis."""
        strides = [sizes.at_least(sizes.nearest(p / c), 1) for p, c in zip(route.trail[0], cells)]
        shift = self.kind.shift
        lead = tuple((s - 1) / 2 if shift is True else s * shift / 2 for s in strides)
        return [
            (plain - moved) / s for plain, moved, s in zip(lead, route.undo_offset(lead), strides)
        ]


def peak_of(heatmap: np.ndarray) -> np.ndarray:
    """The row and the column of the peak, between cells, as PaddleDetection finds it by default.

    That is DARK (Zhang et al., 2020): a step of Newton's method on the smoothed map's logarithm.
    """
    peak = np.array(np.unravel_index(heatmap.argmax(), heatmap.shape))
    if heatmap.max() <= 0 or (peak < 2).any() or (peak + 2 >= heatmap.shape).any():
        return peak
    smooth = cv2.GaussianBlur(heatmap.astype("float64"), (3, 3), 0, borderType=cv2.BORDER_CONSTANT)
    around = smooth[tuple(slice(at - 2, at + 3) for at in peak)]
    floor = 1e-10 * abs(smooth.max()) / heatmap.max()
    slopes = np.array(np.gradient(np.log(around.clip(min=floor or 1e-10))))
    curvature = np.array(np.gradient(slopes, axis=(1, 2)))[..., 2, 2]
    if not np.linalg.det(curvature):
        return peak
    return peak - np.linalg.solve(curvature, slopes[:, 2, 2])

"""The output of pose models that draw a map for each keypoint."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..functional.resample import sample
from ..merging.confidence import Spread
from ..support import checks
from ..views.geometry import inside
from ..views.routes import WHOLLY_SEEN, Route, Undone
from .kind import Answer, Context
from .mask import BoundScoreMap, ScoreMap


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
        cells = sizes.size_of(x, x.ndim - 2) if self.canvas is None else self.canvas
        for axis, count, drift in zip(range(-len(cells), 0), cells, self._drift(route, cells)):
            if sizes.known(drift) and abs(drift) < 1e-6:
                continue
            source = sizes.positions(count, drift) - drift
            x, within = sample(x, source, axis), inside(x, axis, source, count)
            if seen is not None:
                within = within * sample(seen.astype("float32"), source, axis)
            seen = within * arrays.library(x).ones_like(x[:1, :1], dtype="float32") > WHOLLY_SEEN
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

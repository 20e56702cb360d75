"""The points of one person, from a heatmap for each."""

from __future__ import annotations

import cv2
import numpy as np

from ...engine.outcomes import Outcome
from ...kinds.heatmap import Heatmap
from ...views.routes import Route
from ..feed import Item
from ..results import Result, require_finite
from .keypoints import Locate


class Pose(Locate):
    name, kind_type, options = "pose", Heatmap, ("activation", "coco")

    def result(self, item: Item, outcome: Outcome, row: int) -> Result:
        """The peaks are found before the way back, which would blur them."""
        maps = require_finite(outcome.value[row])
        cells = np.array(list(map(_peak, maps))) + (0 if self.kind.shift else 0.5)
        ys, xs = item.route.undo_points(tuple((cells * item.route.trail[-1] / maps.shape[1:]).T))
        path = item.sample.path or None
        return Result(np.stack([xs, ys], 1), maps.max((1, 2)), item.image, path, self)

    def in_models_terms(self, points: np.ndarray, route: Route) -> np.ndarray:
        forth = np.linalg.inv(route.undo_matrix())
        return np.c_[points[:, :2] @ forth[:2, :2].T + forth[:2, 2], points[:, 2]]


def _peak(heatmap: np.ndarray) -> np.ndarray:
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

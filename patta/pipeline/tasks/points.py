"""The points of one object, as coordinates or as a heatmap for each."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from ...engine.loop import Outcome
from ...kinds.keypoints import Heatmap, Keypoints, peak_of
from ...merging.scores import require_numbers
from ...views.routes import Route
from ..preprocessing import scale_of
from .task import Decoded, Row, Task, restored, rounded, with_uncertainty

PointKind = TypeVar("PointKind", Keypoints, Heatmap)


class PointTask(Task[PointKind]):
    has_classes, needs_flip_pairs = False, True

    def rows(self, decoded: Decoded) -> list[Row]:
        columns = dict(zip("xy", decoded.value.T))
        if decoded.scores is not None:
            columns["score"] = decoded.scores
        if decoded.std is not None:
            columns.update(zip(("x_std", "y_std"), decoded.std.T))
        return [
            {"point": index, **{name: rounded(column[index]) for name, column in columns.items()}}
            for index in range(len(decoded.value))
        ]


class Locate(PointTask[Keypoints]):
    name, kind_type = "keypoints", Keypoints
    own_options = ("scaled", "uncertainty", "coco")

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        points = _by_point(restored(outcome, outcome.value, index, route))
        image_size, input_size = route.trail[0], route.trail[-1]
        # The image's pixels for a step of 1 in the model's x and y.
        pixels_per_step = ((input_size if self.kind.scaled else 1) / scale_of(route))[::-1]
        xy = points[:, :2] * (image_size[::-1] if self.kind.scaled else 1)
        decoded = Decoded(xy, points[:, 2] if points.shape[1] > 2 else None)
        return with_uncertainty(
            decoded, outcome, index, lambda std: _by_point(std)[:, :2] * pixels_per_step
        )


def _by_point(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1, x.shape[-1])


class Pose(PointTask[Heatmap]):
    name, kind_type = "pose", Heatmap
    own_options = ("activation", "coco")

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        """The peaks are found before the way back, which would blur them."""
        heatmaps = outcome.value[index]
        require_numbers(heatmaps, finite=True)
        cells = np.array(list(map(peak_of, heatmaps))) + (0 if self.kind.shift else 0.5)
        in_input = cells * route.trail[-1] / heatmaps.shape[1:]
        ys, xs = route.undo_points(tuple(in_input.T))
        return Decoded(np.stack([xs, ys], 1), heatmaps.max((1, 2)))

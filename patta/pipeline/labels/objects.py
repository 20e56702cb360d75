"""Labels that are objects in an image: boxes, instance masks and keypoints."""

from __future__ import annotations

import numpy as np

from ...merging import runs
from ...views.routes import Route
from ..inputs import Sample, Truth
from ..preprocessing import origin_of, scale_of
from .base import Labels


class BoxLabels(Labels):
    """A label has a row for each object: the class, the corners, and 1 if it is not scored."""

    def target(self, sample: Sample, route: Route, max_pixels: int) -> Truth | None:
        """The wrapper divides by `scale_factor`, so only a border moves its boxes."""
        if not isinstance(sample.label, np.ndarray):
            return None
        origin = np.resize(origin_of(route)[::-1], sample.label.shape[1] - 2)
        return sample.label - [0, *origin, 0]


class InstanceLabels(Labels):
    def target(self, sample: Sample, route: Route, max_pixels: int) -> Truth | None:
        if not isinstance(sample.label, tuple):
            return None
        labels, shapes, crowd = sample.label
        return labels, [runs.of_segmentation(shape, route.trail[0]) for shape in shapes], crowd


class PointLabels(Labels):
    def target(self, sample: Sample, route: Route, max_pixels: int) -> np.ndarray | None:
        if not isinstance(sample.label, np.ndarray):
            return None
        if len(sample.label) != 1:
            raise ValueError(
                f"It has {len(sample.label)} sets of keypoints, but the model gives one."
            )
        points, kind = sample.label[0], self.task.kind
        if self.task.name == "pose":
            forth = np.linalg.inv(route.undo_matrix())
            return np.c_[points[:, :2] @ forth[:2, :2].T + forth[:2, 2], points[:, 2]]
        half = 0.5 if kind.pixel_centers else 0
        offset = half / scale_of(route)[::-1] - half
        unit = ((route.trail[-1] if kind.scaled else 1) / scale_of(route))[::-1]
        return (points - [*offset, 0]) / [*unit, 1]

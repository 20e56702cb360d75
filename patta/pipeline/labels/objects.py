"""Labels that are objects in an image, whatever their format: boxes, masks and keypoints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import cv2
import numpy as np

from ...arrays.sizes import Size
from ...merging import runs
from ...views.routes import Route
from ..inputs import Sample, Truth
from ..preprocessing import origin_of, scale_of
from .base import Labels

TASKS = ("detect", "rotated", "instances", "keypoints", "pose")


class Annotation(NamedTuple):
    """One object, in its image's pixels."""

    class_id: int
    # As the task needs it: a box's corners as x, y, x, y and so on, COCO's `segmentation` for
    # instances, or `[K, 3]` keypoints of x, y and visibility.
    shape: Any
    is_ignored: bool  # To find it is neither right nor wrong.


@dataclass(frozen=True)
class ObjectLabels(Labels):
    """A label is a tuple of `Annotation`s."""

    # The height and width that the labels were made for, by the image's path, where they say so.
    sizes: Mapping[str, Size] = field(default_factory=dict)

    def target(self, sample: Sample, route: Route, max_pixels: int) -> Truth:
        size = route.trail[0]
        labelled = self.sizes.get(sample.path, size)
        if labelled != size:
            remedy = "Give the images at the size at which they were labelled."
            if labelled == size[::-1]:
                remedy = "They may swap the two, or ignore the image's EXIF orientation."
            raise ValueError(
                f"Upright, it is {size[1]} wide and {size[0]} high, but its labels are for an "
                f"image {labelled[1]} wide and {labelled[0]} high. {remedy}"
            )
        objects = cast(Sequence[Annotation], sample.label)
        if not self.task.has_classes:
            return self._keypoints([x.shape for x in objects if not x.is_ignored], route)
        classes, ignored = [x.class_id for x in objects], [x.is_ignored for x in objects]
        if self.task.name == "instances":
            return classes, [runs.of_segmentation(x.shape, size) for x in objects], ignored
        count = 4 if self.task.name == "rotated" else 2
        corners = np.reshape([x.shape for x in objects], (-1, 2 * count))
        # The wrapper divides by `scale_factor`, so only a border moves its boxes.
        origin = np.tile(origin_of(route)[::-1], count)
        return np.column_stack([classes, corners - origin, ignored])

    def _keypoints(self, people: list[np.ndarray], route: Route) -> np.ndarray:
        """The one object's points, moved from the image to the model's input."""
        if len(people) != 1:
            raise ValueError(f"It has {len(people)} sets of keypoints, but the model gives one.")
        points, visibility = people[0][:, :2], people[0][:, 2]
        if self.task.name == "pose":
            to_input = np.linalg.inv(route.undo_matrix())
            return np.c_[points @ to_input[:2, :2].T + to_input[:2, 2], visibility]
        half = 0.5 if self.task.kind.pixel_centers else 0
        points = (points + half) * scale_of(route)[::-1] - half
        if self.task.kind.scaled:
            points = points / route.trail[-1][::-1]
        return np.c_[points, visibility]


def rotated_box(polygon: np.ndarray) -> np.ndarray:
    """A polygon of four corners as it is, and for any other the smallest box around it."""
    points = polygon.reshape(-1, 2)
    if len(points) != 4:
        points = cv2.boxPoints(cv2.minAreaRect(points.astype("float32")))
    return points.ravel()

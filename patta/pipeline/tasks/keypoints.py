"""The points of one object."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...kinds.keypoints import BoundKeypoints, Keypoints
from ...kinds.kind import Output
from ...views.routes import Route
from ..drawing import Canvas
from ..feed import Item
from ..inputs import Sample
from ..journal import Row
from ..labels.coco import Coco, Entry
from ..preprocessing import scale_of
from ..result import Labelling, Result, Task, Values, rounded


class Locate(Task[BoundKeypoints]):
    name = "keypoints"
    kind_type: ClassVar[type[Output]] = Keypoints
    options: ClassVar[tuple[str, ...]] = ("scaled", "uncertainty", "coco")
    has_classes, needs_flip_pairs = False, True

    def read(self, x: np.ndarray, bound: BoundKeypoints, item: Item) -> Values:
        points = x.reshape(-1, x.shape[-1])
        unit = item.route.trail[0][::-1] if self.kind.scaled else 1
        return points[:, :2] * unit, points[:, 2] if points.shape[1] > 2 else None

    def restore_measure(self, x: np.ndarray, bound: BoundKeypoints, route: Route) -> np.ndarray:
        return x.reshape(-1, x.shape[-1])[:, :2] * self._unit(route)

    def _unit(self, route: Route) -> np.ndarray:
        """The image's pixels for a step of 1 in the model's x and y."""
        return ((route.trail[-1] if self.kind.scaled else 1) / scale_of(route))[::-1]

    def rows(self, result: Result) -> list[Row]:
        columns = dict(zip("xy", result.value.T))
        if result.scores is not None:
            columns["score"] = result.scores
        if result.std is not None:
            columns.update(zip(("x_std", "y_std"), result.std.T))
        return [
            {"point": index, **{name: rounded(column[index]) for name, column in columns.items()}}
            for index in range(len(result.value))
        ]

    def coco_entries(self, rows: list[Any]) -> list[Entry]:
        points = [number for row in rows for number in (row["x"], row["y"], 1)]
        score = rounded(float(np.mean([row.get("score", 1) for row in rows])))
        return [{"category_id": 0, "score": score, "keypoints": points}]

    def draw(self, result: Result) -> np.ndarray:
        canvas = Canvas(result.image)
        for index, (x, y) in enumerate(result.value.tolist()):
            canvas.point(index, x, y)
        return canvas.pixels()

    def labelled(self, given: Labelling) -> tuple[list[Sample], Sequence[str]]:
        coco = Coco(given.labels, self.class_names, self.has_classes)
        return coco.labelled(given.samples, _points)

    def target(self, sample: Sample, route: Route, max_pixels: int) -> np.ndarray | None:
        if not isinstance(sample.label, np.ndarray):
            return None
        if len(sample.label) != 1:
            raise ValueError(
                f"It has {len(sample.label)} sets of keypoints, but the model gives one."
            )
        return self.in_models_terms(sample.label[0], route)

    def in_models_terms(self, points: np.ndarray, route: Route) -> np.ndarray:
        half = 0.5 if self.kind.pixel_centers else 0
        offset = half / scale_of(route)[::-1] - half
        return (points - [*offset, 0]) / [*self._unit(route), 1]


def _points(entries: list[Entry]) -> np.ndarray:
    """`[N, K, 3]` of x, y and visibility."""
    people = [entry["keypoints"] for entry in entries if not entry.get("iscrowd")]
    return np.array([np.reshape(points, (-1, 3)) for points in people], "float64")

"""The points of one object."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ...kinds.keypoints import BoundKeypoints, Keypoints
from ...kinds.kind import Output
from ...views.routes import Route
from ..drawing import Canvas
from ..feed import Item
from ..journal import Row
from ..labels import Entry
from ..preprocessing import scale_of
from ..result import Result, Task, Values, rounded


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

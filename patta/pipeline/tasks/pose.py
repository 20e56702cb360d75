"""The points of one person, from a heatmap for each."""

from __future__ import annotations

import numpy as np

from ...engine.outcomes import Outcome
from ...kinds.heatmap import Heatmap, peak_of
from ...merging.scores import require_numbers
from ..feed import Item
from ..result import Result
from .keypoints import Locate


class Pose(Locate):
    name, kind_type, options = "pose", Heatmap, ("activation", "coco")

    def result(self, item: Item, outcome: Outcome, row: int) -> Result:
        """The peaks are found before the way back, which would blur them."""
        require_numbers(maps := outcome.value[row], finite=True)
        cells = np.array(list(map(peak_of, maps))) + (0 if self.kind.shift else 0.5)
        ys, xs = item.route.undo_points(tuple((cells * item.route.trail[-1] / maps.shape[1:]).T))
        path = item.sample.path or None
        return Result(np.stack([xs, ys], 1), maps.max((1, 2)), item.image, path, self)

"""Classes for each pixel."""

from __future__ import annotations

import numpy as np

from ... import arrays
from ...engine.loop import Outcome
from ...kinds.maps import Mask
from ...merging import runs
from ...merging.patches import Patch
from ...views.routes import Route
from .task import CLASS_OPTIONS, Decoded, Row, Task, classes_of, restored, with_uncertainty


class Segment(Task[Mask]):
    name, kind_type = "segment", Mask
    own_options = (*CLASS_OPTIONS, "tile", "rle")
    gives_maps = keeps_place = True

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        x = restored(outcome, outcome.value, index, route)
        if arrays.is_float(x):
            # Thresholds have their meaning on the scale of one view, which a sum leaves.
            mean = outcome.mean
            per_view = x if mean is outcome.value else restored(outcome, mean, index, route)
            ids = classes_of(outcome).decide_checked(
                per_view, "uint8" if len(x[0]) <= 256 else "int32"
            )
            decoded = Decoded(_compact(_planes(ids)), x[0])
        elif x.shape[1] == 1 and 0 <= x.min() <= x.max() < 2**16:
            decoded = Decoded(_compact(x[0, 0]))
        else:
            raise ValueError("A model that returns integers must give one map of ids in 0..65535.")
        return with_uncertainty(
            decoded, outcome, index, lambda measure: _planes(outcome.bound.restore(measure, route))
        )

    def rows(self, decoded: Decoded) -> list[Row]:
        if self.options.rle:
            return self._rows_of_runs(decoded)
        ids = decoded.value
        is_by_class = ids.ndim == 3
        if decoded.valid is not None:
            ids = ids[..., decoded.valid]
        counts = ids.reshape(len(ids), -1).sum(1) if is_by_class else np.bincount(ids.ravel())
        found = np.flatnonzero(counts).tolist()
        return [{**self.class_columns(i), "pixels": int(counts[i])} for i in found]

    def _rows_of_runs(self, decoded: Decoded) -> list[Row]:
        """A row for every class, as competitions ask. Among exclusive ones, 0 is the background."""
        # Runs need every pixel, so those without data count as background.
        ids = decoded.value if decoded.valid is None else decoded.value * decoded.valid
        if ids.ndim == 3:
            masks = ((class_id, plane > 0) for class_id, plane in enumerate(ids))
        else:
            channels = 0 if decoded.scores is None else len(decoded.scores)
            count = max(channels, len(self.class_names), int(ids.max()) + 1, 2)
            masks = ((class_id, ids == class_id) for class_id in range(1, count))
        rows = []
        for class_id, mask in masks:
            text = runs.as_text(runs.of_patch(Patch(0, 0, mask), mask.shape))
            rows.append({**self.class_columns(class_id), "pixels": int(mask.sum()), "rle": text})
        return rows


def _planes(batch: np.ndarray) -> np.ndarray:
    """`[C, H, W]` of a batch of one, or `[H, W]` if it has one channel."""
    return batch[0, 0] if batch.shape[1] == 1 else batch[0]


def _compact(ids: np.ndarray) -> np.ndarray:
    return ids.astype("uint8" if ids.itemsize == 1 or ids.max() < 256 else "uint16", copy=False)

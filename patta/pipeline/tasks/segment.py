"""Classes for each pixel."""

from __future__ import annotations

import numpy as np

from ... import arrays
from ...kinds.mask import BoundMask, Mask
from ...merging import runs
from ...merging.patches import Patch
from ...views.routes import Route
from .. import drawing
from ..feed import Item
from ..images import encode
from ..journal import Row
from ..result import OF_CLASSES, Result, Task, Values


class Segment(Task[BoundMask]):
    name, kind_type = "segment", Mask
    options = (*OF_CLASSES, "tile", "rle")

    def read(self, x: np.ndarray, bound: BoundMask, item: Item) -> Values:
        if not arrays.is_float(x):
            if x.shape[1] > 1 or not 0 <= x.min() <= x.max() < 2**16:
                raise ValueError(
                    "A model that returns integers must give one map of ids in 0..65535."
                )
            return _compact(x[0, 0]), None
        chosen = self.decide(x, bound.classes)[0]
        return _compact(chosen[0] if len(chosen) == 1 else chosen), x[0]

    def restore_measure(self, x: np.ndarray, bound: BoundMask, route: Route) -> np.ndarray:
        planes = bound.restore(x, route)[0]
        return planes[0] if len(planes) == 1 else planes

    def rows(self, result: Result) -> list[Row]:
        ids = result.value
        if self.rle:
            return self._with_runs(ids, len(ids) if ids.ndim == 3 else self._count(result))
        counts = ids.sum((1, 2)) if ids.ndim == 3 else np.bincount(ids.ravel())
        return [{**self.named(int(i)), "pixels": int(counts[i])} for i in np.flatnonzero(counts)]

    def _count(self, result: Result) -> int:
        channels = 0 if result.scores is None else len(result.scores)
        return max(channels, len(self.class_names), int(result.value.max()) + 1, 2)

    def _with_runs(self, ids: np.ndarray, count: int) -> list[Row]:
        """A row for every class, as competitions ask. Among exclusive ones, 0 is the background."""
        rows = []
        for label in range(ids.ndim == 2, count):
            mask = ids[label] > 0 if ids.ndim == 3 else ids == label
            text = runs.as_text(runs.of_patch(Patch(0, 0, mask), mask.shape))
            rows.append({**self.named(label), "pixels": int(mask.sum()), "rle": text})
        return rows

    def draw(self, result: Result) -> np.ndarray:
        ids = result.value
        if ids.ndim == 3:  # Where classes overlap, the last one shows.
            ids = (ids * np.arange(1, len(ids) + 1, dtype="uint16")[:, None, None]).max(0)
        return drawing.with_mask(result.image, ids)

    def own_folders(self) -> list[str]:
        return ["masks", "uncertainty"] if self.uncertainty else ["masks"]

    def written(self, result: Result, stem: str) -> tuple[list[Row], dict[str, bytes]]:
        masks = {f"masks/{stem}.png": result.value}
        rows: list[Row] = [{"mask": path} for path in masks]
        if result.value.ndim == 3:
            masks = {f"masks/{label}/{stem}.png": x for label, x in enumerate(result.value)}
            rows = [{**self.named(label), "mask": path} for label, path in enumerate(masks)]
        if result.entropy is not None:
            entropy = result.entropy.max(0) if result.entropy.ndim == 3 else result.entropy
            masks[f"uncertainty/{stem}.png"] = drawing.doubt(entropy)
        rows = self.rows(result) if self.rle else rows
        return rows, {path: encode(x, ".png") for path, x in masks.items()}


def _compact(ids: np.ndarray) -> np.ndarray:
    return ids.astype("uint8" if ids.max() < 256 else "uint16")

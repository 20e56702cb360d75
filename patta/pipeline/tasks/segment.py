"""Classes for each pixel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import arrays
from ...kinds.mask import BoundMask, Mask
from ...views.routes import Route
from .. import labels, pictures
from ..feed import Item
from ..images import encode, read_mask
from ..inputs import Sample
from ..preprocessing import Margin, scale_of
from ..results import Labelling, Result, Task, Values
from ..store import Row


class Segment(Task[BoundMask]):
    name, kind_type = "segment", Mask
    options = ("activation", "multi_label", "threshold", "tile", "uncertainty")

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
        counts = ids.sum((1, 2)) if ids.ndim == 3 else np.bincount(ids.ravel())
        return [{**self.named(int(i)), "pixels": int(counts[i])} for i in np.flatnonzero(counts)]

    def draw(self, result: Result) -> np.ndarray:
        ids = result.value
        if ids.ndim == 3:  # Where classes overlap, the last one shows.
            ids = (ids * np.arange(1, len(ids) + 1, dtype="uint16")[:, None, None]).max(0)
        return pictures.with_mask(result.image, ids)

    def folders(self) -> list[str]:
        return ["masks", "uncertainty"] if self.uncertainty else ["masks"]

    def written(self, result: Result, stem: str) -> tuple[list[Row], dict[str, bytes]]:
        masks = {f"masks/{stem}.png": result.value}
        rows: list[Row] = [{"mask": path} for path in masks]
        if result.value.ndim == 3:
            masks = {f"masks/{label}/{stem}.png": x for label, x in enumerate(result.value)}
            rows = [{**self.named(label), "mask": path} for label, path in enumerate(masks)]
        if result.entropy is not None:
            entropy = result.entropy.max(0) if result.entropy.ndim == 3 else result.entropy
            masks[f"uncertainty/{stem}.png"] = pictures.doubt(entropy)
        return rows, {path: encode(x, ".png") for path, x in masks.items()}

    def labelled(self, given: Labelling) -> tuple[list[Sample], Sequence[str]]:
        return labels.with_masks(given.samples, given.labels), self.class_names

    def target(self, sample: Sample, route: Route, max_pixels: int) -> np.ndarray | None:
        if not isinstance(sample.label, str):
            return None
        mask = read_mask(sample.label, max_pixels)
        if mask.shape != route.trail[0]:
            raise ValueError(f"Its size is {route.trail[0]}, but its mask's is {mask.shape}.")
        if not any(isinstance(step, Margin) for step in route.view.steps):
            return mask
        margins = (route.trail[-1] / scale_of(route) - mask.shape).round().astype(int)
        # No value can mark the margin as unscored, since 255 is the foreground of some masks.
        return np.ma.masked_less(np.pad(mask, [(0, by) for by in margins], constant_values=-1), 0)


def _compact(ids: np.ndarray) -> np.ndarray:
    return ids.astype("uint8" if ids.max() < 256 else "uint16")

"""The output of models that give a quantity for each pixel: restoration, depth, mattes."""

from __future__ import annotations

from dataclasses import dataclass

from .. import arrays
from ..arrays import Array, sizes
from ..views.routes import Route
from .kind import Answer, Context
from .maps import BoundMap, Map


@dataclass(frozen=True, repr=False)
class Image(Map):
    """Values per pixel, `[B, C, H, W]` or `[B, H, W]`, at any stride or magnification.

    They are no classes, so integers are averaged too, and come back as floats. `channels_last`,
    `merge_mode` and `flip_pairs` are as for `Mask`.
    """

    def bind(self, context: Context) -> BoundImage:
        return BoundImage(self, context)


class BoundImage(BoundMap[Image]):
    def read(self, answer: Answer) -> Array:
        return arrays.floating(super().read(answer))

    def restore(self, x: Array, route: Route) -> Array:
        """A model that magnifies keeps its magnification."""
        factors = (max(round(cells / side), 1) for cells, side in zip(x.shape[2:], route.trail[-1]))
        size: sizes.Size = tuple(side * factor for side, factor in zip(route.trail[0], factors))
        return route.undo_dense(x, size).value

"""The output of classifiers."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from .. import arrays
from ..arrays import Array, sizes
from ..models.endings import Ending
from ..views.geometry import Window
from ..views.routes import Route, Undone, View
from .kind import Answer, Context
from .scored import BoundScores, Classified


@dataclass(frozen=True, repr=False)
class Label(Classified):
    """Scores or class ids for a whole image. Classes lie on the last axis.

    >>> import numpy as np, patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> flip.deaugment(np.float32([[1, 0, 5]]), tta.Label(flip_pairs=[(0, 1)])).tolist()
    [[0.0, 1.0, 5.0]]

    `activation` is "softmax", "sigmoid" or a function, for each view's scores. With `multi_label`,
    each class is a yes or no of its own, and is there above `threshold`: one number, or one for
    each class. `merge_mode` and `flip_pairs` are those of every kind.
    """

    of_whole_image = True

    def check(self, view: View) -> None:
        if view.has(Window):
            raise ValueError(
                "Tiled blends maps and fuses boxes, but this output is a label. Return maps only "
                "or, for a detector, pass outputs=Boxes()."
            )

    def bind(self, context: Context) -> BoundLabel:
        return BoundLabel(self, context)


class BoundLabel(BoundScores[Label]):
    axis = -1
    flat = False  # Whether the model gives one score for each image, with no class axis.

    def is_class_axis(self, axis: int, ndim: int) -> bool:
        return axis == ndim - 1 > 0

    def arrange(self, x: Array, answer: Answer, ending: Ending | None) -> Array:
        is_by_image = answer.call is not None and list(x.shape) == [answer.call.batch]
        self.flat = is_by_image and arrays.is_float(x)
        return x[:, None] if self.flat else x

    def undo(self, x: Array, route: Route) -> Undone:
        size = route.trail[-1]
        if route.view.moves and x.ndim == len(size) + 2 and sizes.same(x.shape[2:], size):
            warnings.warn(
                "The output has the image's size but is merged as a label, so flips are not "
                "undone on it. For a mask, use SegmentationTTAWrapper or Mask().",
                stacklevel=2,
            )
        return Undone(self.swap_sides(route.undo_label(x), route.view, self.holds_ids))

    def finish(self, x: Array) -> Array:
        return x[:, 0] if self.flat else x

    def finish_measure(self, x: Array) -> Array:
        return self.finish(x) if self.holds_ids or self.classes.independent else x[..., 0]

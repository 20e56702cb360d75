"""The output of models that give a quantity for each pixel: restoration, depth, mattes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .. import arrays
from ..arrays import Array, sizes
from ..support import checks
from ..views.routes import Route
from .kind import Answer, Context
from .maps import BoundMap, Map


@dataclass(frozen=True, repr=False)
class Image(Map):
    """Values per pixel, `[B, C, H, W]` or `[B, H, W]`, at any stride or magnification.

    >>> import numpy as np, patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> flip.deaugment(np.uint8([[[0, 255]]]), tta.Image(value_range=(0, 255))).tolist()
    [[[255.0, 0.0]]]

    They are no classes, so integers are averaged too, and come back as floats. `value_range` holds
    the values of black and white, which PSNR and SSIM need; None suits a quantity such as depth.
    `channels_last`, `merge_mode` and `flip_pairs` are as for `Mask`.
    """

    value_range: Sequence[float] | None = (0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = () if self.value_range is None else checks.listed("value_range", self.value_range)
        ends = tuple(checks.number("value_range", end) for end in given)
        if ends and (len(ends) != 2 or ends[0] >= ends[1]):
            raise ValueError(f"value_range must be a low and a high value, not {ends}.")
        self._set(value_range=ends)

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

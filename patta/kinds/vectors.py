"""The output of models that give a direction for each pixel: optical flow, offsets, normals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.sizes import Side
from ..support import checks
from ..views.routes import Route, Undone, View
from .kind import Answer, Context
from .maps import BoundMap, Map


@dataclass(frozen=True, repr=False)
class Vectors(Map):
    """`[B, 2, H, W]` of x and y in the image's pixels, at any stride; x, y and z for volumes.

    >>> import numpy as np, patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> flip.deaugment(np.float32([[[[3]], [[4]]]]), tta.Vectors()).flatten().tolist()
    [-3.0, 4.0]

    The components flip, turn and scale with the view. `channels` says where they are, x first, if
    the output holds more; other channels are merged as they are. `unit=True` leaves lengths alone.
    `channels_last` and `merge_mode` are as for `Mask`.
    """

    channels: Sequence[int] | None = None
    unit: bool = False

    modes = ("mean", "sum")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(unit=bool(self.unit))
        if self.channels is not None:
            given = checks.listed("channels", self.channels)
            self._set(channels=tuple(checks.whole("channels", index, low=0) for index in given))

    def check(self, view: View) -> None:
        view.require_built_in("Vectors")

    def bind(self, context: Context) -> BoundVectors:
        return BoundVectors(self, context)


class BoundVectors(BoundMap[Vectors]):
    def read(self, answer: Answer) -> Array:
        x, rank = arrays.floating(super().read(answer)), len(self.context.size)
        channels = self.kind.channels or range(x.shape[1])
        if len(set(channels)) != rank or len(channels) != rank or max(channels) >= x.shape[1]:
            raise ValueError(
                f"Vectors of a {rank}-D image have {rank} components, but the output has "
                f"{x.shape[1]} channels and channels={self.kind.channels}. Say which they are, x "
                f"first, as in channels={tuple(range(rank))}."
            )
        return x

    def undo(self, x: Array, route: Route) -> Undone:
        x, seen = super().undo(x, route)
        return Undone(self._turned(x, route), seen)

    def restore(self, x: Array, route: Route) -> Array:
        return self._turned(super().restore(x, route), route)

    def _turned(self, x: Array, route: Route) -> Array:
        if not any(step.linear for step in route.view.steps):
            return x
        rank = len(route.trail[0])
        channels = list(self.kind.channels or range(rank))[::-1]  # In the order of the axes.
        planes = [x[:, index : index + 1] for index in range(x.shape[1])]
        given = [planes[index] for index in channels]
        steps = [route.undo_offset(tuple(float(a == b) for b in range(rank))) for a in range(rank)]
        turned = [_combined(given, factors) for factors in zip(*steps)]
        if self.kind.unit:
            before, after = (arrays.total(arrays.concat(v, 1) ** 2, 1) for v in (given, turned))
            turned = [part * (before / after.clip(min=1e-30)) ** 0.5 for part in turned]
        for index, plane in zip(channels, turned):
            planes[index] = plane
        return arrays.concat(planes, 1)


def _combined(planes: Sequence[Array], factors: Sequence[Side]) -> Array:
    """A flip or a quarter turn needs only one of the planes."""
    terms = [
        plane * (float(factor) if sizes.known(factor) else factor.astype(plane.dtype))
        for plane, factor in zip(planes, factors)
        if not sizes.known(factor) or abs(factor) > 1e-9
    ]
    return sum(terms[1:], terms[0])

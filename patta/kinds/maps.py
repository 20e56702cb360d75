"""The outputs with a value for each pixel: masks, images and vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.sizes import Side, Size
from ..merging.mosaic import Grid, Mosaic, strides
from ..models.outputs import OutputSpec
from ..support import checks
from ..views.geometry import fit
from ..views.routes import Route, Undone, View
from .kind import Answer, Bound, Context, Output
from .labels import BoundScores, Classified, Scored


@dataclass(frozen=True, repr=False)
class Map(Output):
    """The base of the kinds that have a value for each pixel.

    `channels_last` says where the channels lie. Unless it is given, that is read from a saved
    model's graph, or else is as in the image.
    """

    channels_last: bool | None = None

    is_map = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(channels_last=None if self.channels_last is None else bool(self.channels_last))

    def channels_first(self, x: Array) -> Array:
        return arrays.move_axis(x, -1, 1) if self.channels_last and x.ndim > 3 else x


MapKind = TypeVar("MapKind", bound=Map)


class BoundMap(Bound[MapKind]):
    """Reads a map at any stride as `[B, C, H, W]`, moves it back, and blends its tiles."""

    def __init__(self, kind: MapKind, context: Context) -> None:
        super().__init__(kind, context)
        self.canvas = context.canvas  # The size of every undone map.
        self.class_axis: int | None = None  # Where the model has it; 0 if it has none.

    def read(self, answer: Answer) -> Array:
        return self.arrange(super().read(answer), answer, answer.spec)

    def arrange(self, x: Array, answer: Answer, spec: OutputSpec | None) -> Array:
        rank, name = len(self.context.size), type(self.kind).__name__
        if x.ndim not in (rank + 1, rank + 2):
            raise checks.OptionError(
                f"A {name} output of a {rank}-D image has {rank + 2} or {rank + 1} axes, but this "
                f"one's shape is {list(x.shape)}."
            )
        if answer.call and x.shape[0] != answer.call.batch and not arrays.tracing():
            raise ValueError(
                f"A {name} output has one map for each of the {answer.call.batch} images in a "
                f"call, but this one's shape is {list(x.shape)}. A mask for each object is no "
                f"{name}. If the model takes one image at a time, pass max_batch=1."
            )
        if x.ndim == rank + 1:
            axis, x = 0, x[:, None]
        elif self._is_last(x.ndim, answer, spec):
            axis, x = -1, arrays.move_axis(x, -1, 1)
        else:
            axis = 1
        if self.class_axis is None:
            self.class_axis = axis
        return x

    def _is_last(self, ndim: int, answer: Answer, spec: OutputSpec | None) -> bool:
        if self.kind.channels_last is not None:
            return self.kind.channels_last
        if spec and spec.class_axis in (1, ndim - 1):
            return spec.class_axis != 1
        return answer.call is not None and answer.call.channels_last

    def describe(self, x: Array) -> str:
        return f"{x.shape[1]} channels"

    def make_room(self, x: Array, route: Route) -> bool:
        before, own = self.canvas, route.plain_cells(sizes.size_of(x, x.ndim - 2))
        self.canvas = own if before is None else tuple(map(sizes.at_least, before, own))
        return before is not None and not sizes.same(before, self.canvas)

    def undo(self, x: Array, route: Route) -> Undone:
        x = self.swap_sides(x, route.view, ids=not arrays.is_float(x))
        if self.canvas is None:
            self.canvas = route.plain_cells(sizes.size_of(x, x.ndim - 2))
        value, seen = route.undo_dense(x, self.canvas)
        if arrays.tracing() and self.context.members > 1:  # A graph cannot see if strides differ.
            return Undone(fit(value, self.canvas), None if seen is None else fit(seen, self.canvas))
        return Undone(value, seen)

    def restore(self, x: Array, route: Route) -> Array:
        return route.undo_dense(x, route.trail[0]).value

    def tile_step(self, first: Array, tile: Size) -> Size:
        return tuple(stride.numerator for stride in strides(tuple(first.shape[2:]), tile))

    def stitcher(self, first: Array, grid: Grid) -> Mosaic:
        return Mosaic(first, grid)

    def finish(self, x: Array) -> Array:
        if self.class_axis == 0:
            return x[:, 0]
        return arrays.move_axis(x, 1, -1) if self.class_axis == -1 else x


ScoreMapKind = TypeVar("ScoreMapKind", bound="ScoreMap")


@dataclass(frozen=True, repr=False)
class ScoreMap(Map, Scored):
    """A map that an activation applies to."""


@dataclass(frozen=True, repr=False)
class Mask(ScoreMap, Classified):
    """Scores or class ids per pixel, `[B, C, H, W]` or `[B, H, W]`, at any stride.

    >>> import numpy as np, patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> flip.deaugment(np.array([[[0, 0, 1]]]), tta.Mask(flip_pairs=[(1, 2)])).tolist()
    [[[2, 0, 0]]]

    `channels_last` says where the classes lie. Unless it is given, that is read from a saved
    model's graph, or else is as in the image. The other options are those of `Label`.
    """

    def bind(self, context: Context) -> BoundMask:
        return BoundMask(self, context)


class BoundScoreMap(BoundMap[ScoreMapKind], BoundScores[ScoreMapKind]):
    def is_class_axis(self, axis: int, ndim: int) -> bool:
        return ndim == len(self.context.size) + 2 and axis in (1, ndim - 1)

    def read(self, answer: Answer) -> Array:
        return BoundScores.read(self, answer)

    def describe(self, x: Array) -> str:
        return BoundScores.describe(self, x)


class BoundMask(BoundScoreMap[Mask]):
    def finish_measure(self, x: Array) -> Array:
        return self.finish(x) if self.classes.independent and not self.holds_ids else x[:, 0]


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

"""What all outputs with a value for each pixel share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.sizes import Size
from ..merging.mosaic import Grid, Mosaic, strides
from ..models.endings import Ending
from ..views.geometry import fit
from ..views.routes import Route, Undone
from .kind import Answer, Bound, Context, Output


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
        return self.arrange(super().read(answer), answer, answer.ending)

    def arrange(self, x: Array, answer: Answer, ending: Ending | None) -> Array:
        rank, name = len(self.context.size), type(self.kind).__name__
        if x.ndim not in (rank + 1, rank + 2):
            raise ValueError(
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
        elif self._is_last(x.ndim, answer, ending):
            axis, x = -1, arrays.move_axis(x, -1, 1)
        else:
            axis = 1
        if self.class_axis is None:
            self.class_axis = axis
        return x

    def _is_last(self, ndim: int, answer: Answer, ending: Ending | None) -> bool:
        if self.kind.channels_last is not None:
            return self.kind.channels_last
        if ending and ending.class_axis in (1, ndim - 1):
            return ending.class_axis != 1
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

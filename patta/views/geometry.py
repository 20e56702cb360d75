"""The steps that move pixels. Coordinates are continuous: pixel i spans i to i + 1."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Callable

import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.sizes import Side, Size
from ..functional.keypoints import roll_coordinate
from ..functional.rearrange import crop_start, orient, roll, window
from ..functional.resample import resize, scaled_size, warp
from ..support.checks import OptionError
from .steps import Frames, Points, Step

AXES = (-3, -2, -1)


def fit(x: Array, cells: Size, interpolation: str = "linear", aligned: bool = False) -> Array:
    """Resize a map. Class ids are never blended."""
    return resize(x, cells, interpolation if arrays.is_float(x) else "nearest", aligned)


def inside(x: Array, axis: int, source: Array, side: Side) -> Array:
    """Ones where positions along an axis of `x` lie within a side, else zeros."""
    within = (source > -1e-3).astype("float32") * (source - side < 1e-3 - 1).astype("float32")
    return arrays.beside(arrays.along(within, axis, x.ndim), x)


def _seen_in(seen: Array, start: Size, cells: Size) -> Array:
    """A block of ones and zeros, placed at `start` among zeros."""
    counts = sizes.size_of(seen, len(cells))
    seen = window(seen, tuple(-first for first in start), cells)
    for axis, side, first, count in zip(range(-len(cells), 0), cells, start, counts):
        seen = seen * inside(seen, axis, sizes.positions(side, first, count) - first, count)
    return seen


@dataclass(frozen=True)
class Orient(Step):
    """Any mix of flips and quarter turns: the last three axes in `order`, then `flips` reversed."""

    order: tuple[int, ...] = AXES
    flips: tuple[int, ...] = ()
    linear = True

    def then(self, other: Orient) -> Orient:
        flips = (a for a in AXES if (a in other.flips) != (other.order[a] in self.flips))
        return Orient(tuple(self.order[axis] for axis in other.order), tuple(flips))

    @cached_property
    def inverse(self) -> Orient:
        order = tuple(self.order.index(axis) - 3 for axis in AXES)
        return Orient(order, tuple(axis for axis in AXES if order[axis] in self.flips))

    @property
    def reflects(self) -> bool:  # type: ignore[override]
        swaps = sum(a > b for i, a in enumerate(self.order) for b in self.order[i + 1 :])
        return (swaps + len(self.flips)) % 2 == 1

    @cached_property
    def moves_depth(self) -> bool:
        return self.order[0] != -3 or -3 in self.flips

    def output_size(self, size: Size) -> Size:
        if self.moves_depth and len(size) < 3:
            raise OptionError("Flipping or turning the depth axis needs volumes, [B, C, D, H, W].")
        return tuple(size[axis] for axis in self.order[-len(size) :])

    def input_size(self, size: Size) -> Size:
        return self.inverse.output_size(size)

    def cells_after(self, cells: Size, frames: Frames) -> Size:
        return self.output_size(cells)

    def cells_before(self, cells: Size, frames: Frames) -> Size:
        return self.input_size(cells)

    def apply(self, image: Array) -> Array:
        return orient(image, self.order if self.moves_depth else self.order[1:], self.flips)

    def undo_dense(self, x: Array, frames: Frames, cells: Size) -> Array:
        return self.inverse.apply(x)

    def undo_points(self, points: Points, frames: Frames) -> Points:
        unflipped = (
            frames.after[axis] - points[axis] if axis in self.flips else points[axis]
            for axis in AXES[-len(points) :]
        )
        return self.input_size(tuple(unflipped))


@dataclass(frozen=True)
class Roll(Step):
    """A shift by whole pixels that wraps around."""

    axis: int
    fraction: float

    def _pixels(self, size: Size) -> Side:
        return sizes.portion(size[self.axis], self.fraction)

    def apply(self, image: Array) -> Array:
        return roll(image, self._pixels(sizes.size_of(image, 2)), self.axis)

    def undo_dense(self, x: Array, frames: Frames, cells: Size) -> Array:
        density = sizes.size_of(x, 2)[self.axis] / frames.after[self.axis]
        return roll(x, -sizes.nearest(self._pixels(frames.before) * density), self.axis)

    def undo_points(self, points: Points, frames: Frames) -> Points:
        moved = list(points)
        shift, side = -self._pixels(frames.before), frames.before[self.axis]
        moved[self.axis] = roll_coordinate(points[self.axis], shift, side)
        return tuple(moved)


@dataclass(frozen=True)
class Rescale(Step):
    """A resize by a factor or to a size."""

    target: float | tuple[int, ...]
    interpolation: str = "nearest"
    align_corners: bool = False
    original_size: tuple[int, ...] | None = None
    blends = True
    linear = True

    def output_size(self, size: Size) -> Size:
        if not isinstance(self.target, tuple):
            return scaled_size(size, self.target)
        if len(self.target) != len(size):
            raise ValueError(f"Resize to {self.target} does not fit a {len(size)}-D image.")
        return self.target

    def input_size(self, size: Size) -> Size:
        if not isinstance(self.target, tuple):
            return tuple(sizes.ceil(side / self.target) for side in size)
        if self.original_size is None:
            raise ValueError(
                "Resize cannot tell the image's size from a mask alone. Give it original_size, "
                "or use it in a wrapper or in a loop that calls augment_image first."
            )
        return tuple(map(sizes.cells_for, self.original_size, self.target, size))

    def apply(self, image: Array) -> Array:
        size = self.output_size(sizes.of_image(image))
        return resize(image, size, self.interpolation, self.align_corners)

    def apply_aligned(self, x: Array) -> Array:
        size = self.output_size(sizes.size_of(x, x.ndim - 2))
        return fit(x, size, self.interpolation, self.align_corners)

    def undo_dense(self, x: Array, frames: Frames, cells: Size) -> Array:
        return fit(x, cells, self.interpolation, self.align_corners)

    def undo_points(self, points: Points, frames: Frames) -> Points:
        if not self.align_corners:
            return tuple(at * old / new for at, old, new in zip(points, *frames))
        return tuple(
            (at - 0.5) * (old - 1) / sizes.at_least(new - 1, 1) + 0.5
            for at, old, new in zip(points, *frames)
        )


@dataclass(frozen=True)
class Crop(Step):
    """A corner or the centre. Called on an image, it is the `crop_fn` of `FiveCrops`."""

    anchor: tuple[float, float]
    height: int | None = None
    width: int | None = None
    hides = True

    DEFAULT_SHARE = 0.875

    def __call__(self, image: Array) -> Array:
        return window(image, *self._start_and_size(sizes.size_of(image, 2)))

    def output_size(self, size: Size) -> Size:
        return self._start_and_size(size)[1]

    def _start_and_size(self, size: Size) -> tuple[Size, Size]:
        cropped = tuple(
            given or sizes.at_least(sizes.portion(side, self.DEFAULT_SHARE), 1)
            for given, side in zip((self.height, self.width), size)
        )
        return crop_start(size, cropped, self.anchor), cropped

    def input_size(self, size: Size) -> Size:
        raise ValueError(
            "A crop cannot be undone from a mask alone. Use it in a wrapper, or in a loop that "
            "calls augment_image first."
        )

    def _start(self, size: Size) -> Size:
        return self._start_and_size(size)[0]

    def apply(self, image: Array) -> Array:
        return self(image)

    def _span(self, frames: Frames, cells: Size) -> tuple[Size, Size]:
        """The crop's first cell and its number of cells, on each axis."""
        spans = [
            (sizes.nearest(start * count / old), sizes.nearest((start + new) * count / old))
            for start, count, old, new in zip(self._start(frames.before), cells, *frames)
        ]
        return tuple(a for a, _ in spans), tuple(sizes.at_least(b - a, 1) for a, b in spans)

    def undo_dense(self, x: Array, frames: Frames, cells: Size) -> Array:
        start, count = self._span(frames, cells)
        return window(fit(x, count), tuple(-first for first in start), cells)

    def undo_seen(self, seen: Array, frames: Frames, cells: Size) -> Array:
        start, count = self._span(frames, cells)
        return _seen_in(fit(seen, count), start, cells)

    def undo_points(self, points: Points, frames: Frames) -> Points:
        return tuple(at + first for at, first in zip(points, self._start(frames.before)))


@dataclass(frozen=True)
class Window(Step):
    """A tile. Where it reaches past the image, the edge repeats."""

    start: Size
    size: Size
    hides = True

    def output_size(self, size: Size) -> Size:
        return self.size

    def apply(self, image: Array) -> Array:
        return window(image, self.start, self.size)

    def undo_dense(self, x: Array, frames: Frames, cells: Size) -> Array:
        return window(x, tuple(-first for first in self._first_cell(frames, cells)), cells)

    def undo_seen(self, seen: Array, frames: Frames, cells: Size) -> Array:
        return _seen_in(seen, self._first_cell(frames, cells), cells)

    def _first_cell(self, frames: Frames, cells: Size) -> Size:
        return tuple(map(sizes.nearest, np.multiply(self.start, cells) / frames.before))

    def undo_points(self, points: Points, frames: Frames) -> Points:
        return tuple(at + first for at, first in zip(points, self.start))


@dataclass(frozen=True)
class Pad(Step):
    """Extends the far edges until each side is a multiple: with `fill`, or by repeating them."""

    multiple: int
    fill: float | None = None

    def output_size(self, size: Size) -> Size:
        return tuple(sizes.ceil(side / self.multiple) * self.multiple for side in size)

    def apply(self, image: Array) -> Array:
        given = sizes.size_of(image, image.ndim - 2)
        origin, size = (0,) * len(given), self.output_size(given)
        padded = window(image, origin, size)
        if self.fill is None or sizes.same(size, given):
            return padded
        ones = arrays.library(image).ones_like(image[:1, :1], dtype="float32")
        return arrays.where(_seen_in(ones, origin, size) > 0, padded, self.fill)

    def undo_dense(self, x: Array, frames: Frames, cells: Size) -> Array:
        kept = self.cells_before(sizes.size_of(x, len(cells)), frames)
        return window(x, (0,) * len(cells), kept)


@dataclass(frozen=True)
class Warp(Step):
    """A turn and a zoom about the centre, then a move, inside a frame that keeps its size."""

    degrees: float = 0
    zoom: float = 1
    offset: tuple[float, float] = (0, 0)  # Down and right: pixels, or fractions if below 1.
    fill: float = 0
    hides = True
    blends = True
    linear = True

    @property
    def needs_size(self) -> bool:
        """Whether its effect on points in 0..1 depends on the image's size."""
        return bool(self.degrees) or any(abs(by) >= 1 for by in self.offset)

    def _move(self, size: Size) -> list[Side]:
        return [by if abs(by) >= 1 else sizes.portion(s, by) for by, s in zip(self.offset, size)]

    @staticmethod
    def _turn(y: Array, x: Array, size: Size, degrees: float, zoom: float) -> Points:
        cos, sin = (zoom * part(math.radians(degrees)) for part in (math.cos, math.sin))
        y, x = y - size[0] / 2, x - size[1] / 2
        return y * cos - x * sin + size[0] / 2, y * sin + x * cos + size[1] / 2

    def _to_view(self, points: Points, size: Size) -> Points:
        turned = self._turn(points[0], points[1], size, self.degrees, self.zoom)
        return tuple(at + by for at, by in zip(turned, self._move(size)))

    def _to_image(self, points: Points, size: Size) -> Points:
        y, x = (at - by for at, by in zip(points, self._move(size)))
        return self._turn(y, x, size, -self.degrees, 1 / self.zoom)

    def _warp(
        self,
        x: Array,
        source: Callable[[Points, Size], Points],
        size: Size,
        cells: Size,
        fill: float | None,
        ids: bool,
    ) -> Array:
        """Warp a map of any resolution to `cells`, by a function on the pixels of `size`."""
        given = sizes.size_of(x, 2)

        def source_cell(*points: Array) -> Points:
            pixels = source(tuple(p * s / c for p, s, c in zip(points, size, cells)), size)
            return tuple(p * c / s for p, s, c in zip(pixels, size, given))

        return warp(x, source_cell, cells, fill, ids)

    def apply(self, image: Array) -> Array:
        size = sizes.size_of(image, 2)
        return self._warp(image, self._to_image, size, size, self.fill, False)

    def apply_aligned(self, x: Array) -> Array:
        size = sizes.size_of(x, 2)
        return self._warp(x, self._to_image, size, size, 0, not arrays.is_float(x))

    def undo_dense(self, x: Array, frames: Frames, cells: Size) -> Array:
        return self._warp(x, self._to_view, frames.before, cells, None, not arrays.is_float(x))

    def undo_seen(self, seen: Array, frames: Frames, cells: Size) -> Array:
        ones, given = arrays.library(seen).ones_like(seen), sizes.size_of(seen, 2)
        unfilled = self._warp(ones, self._to_image, frames.before, given, 0, False)
        return self._warp(seen * unfilled, self._to_view, frames.before, cells, 0, False)

    def undo_points(self, points: Points, frames: Frames) -> Points:
        return self._to_image(points, frames.before)

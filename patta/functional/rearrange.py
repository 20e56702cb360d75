"""Kernels that move whole pixels: flips, turns, shifts and crops."""

from __future__ import annotations

import functools
import operator

import numpy as np

from .. import arrays
from ..arrays import Array, compat, sizes
from ..arrays.compat import paddle
from ..arrays.sizes import Side, Size
from .kernel import kernel


@kernel
def orient(x: Array, order: tuple[int, ...], flips: tuple[int, ...]) -> Array:
    """Put the last axes in `order`, then reverse the axes `flips`. Axes count from the end."""
    if sorted(order) != list(order):
        x = x.transpose([*range(x.ndim - len(order)), *(axis + x.ndim for axis in order)])
    if not flips:
        return x
    if arrays.on_host(x):
        return x[_reversing(flips)]
    if not (compat.GATHER_IS_RIGHT and (arrays.tracing() or x.place.is_cpu_place())):
        return paddle.flip(x, [axis + x.ndim for axis in flips])
    for axis in flips:
        side = sizes.size_of(x, -axis)[0]
        x = arrays.take(x, (side - 1 - sizes.positions(side)).astype("int64"), axis)
    return x


@functools.cache
def _reversing(axes: tuple[int, ...]) -> tuple[object, ...]:
    return ..., *(slice(None, None, -1 if axis in axes else 1) for axis in range(min(axes), 0))


def hflip(x: Array) -> Array:
    """Mirror left and right."""
    return orient(x, (), (-1,))


def vflip(x: Array) -> Array:
    """Mirror top and bottom."""
    return orient(x, (), (-2,))


def rot90(x: Array, k: int = 1) -> Array:
    """Turn counter-clockwise by `k` quarters."""
    return orient(x, (-1, -2) if k % 2 else (), ((), (-2,), (-2, -1), (-1,))[k % 4])


@kernel
def roll(x: Array, pixels: Side, axis: int) -> Array:
    """Shift along an axis, wrapping around."""
    if arrays.on_host(x):
        return np.roll(arrays.contiguous(x), pixels, axis)
    side = sizes.size_of(x, -axis)[0]
    source = sizes.positions(side, pixels) - pixels
    source = source - side * arrays.library(source).floor((source + 0.5) / side)
    return arrays.take(x, source.astype("int64"), axis)


def hshift(x: Array, shifts: float = 0) -> Array:
    """Shift right by a fraction of the width, in whole pixels, wrapping around."""
    return roll(x, sizes.portion(sizes.size_of(x, 1)[0], shifts), -1)


def vshift(x: Array, shifts: float = 0) -> Array:
    """Shift down by a fraction of the height, in whole pixels, wrapping around."""
    return roll(x, sizes.portion(sizes.size_of(x, 2)[0], shifts), -2)


@kernel
def window(x: Array, start: Size, size: Size) -> Array:
    """The block of the last axes that begins at `start`. Past the border, the edge repeats."""
    within, overhanging = _window_parts(sizes.size_of(x, len(size)), start, size)
    x = x[within]
    for axis, source in overhanging:  # Last, as this copies all that is left.
        x = arrays.take(x, source, axis)
    return x


def _window_parts(whole: Size, start: Size, size: Size) -> tuple[object, list[tuple[int, Array]]]:
    """Slices for the axes on which a window lies within the image, and indices for the others."""
    within: list[slice] = []
    overhanging: list[tuple[int, Array]] = []
    for axis, first, length, side in zip(range(-len(size), 0), start, size, whole):
        if sizes.known(first, length, side) and 0 <= first <= side - length:
            within.append(slice(operator.index(first), operator.index(first + length)))
        else:
            within.append(slice(None))
            source = sizes.clamp(sizes.positions(length, first, side) + first, side)
            overhanging.insert(0, (axis, source.astype("int64")))
    return (..., *within), overhanging


def _check_crop(size: Size, crop_size: Size) -> Size:
    if not sizes.known(*size, *crop_size):
        lengths = map(sizes.symbolic, crop_size)
        return tuple(arrays.only_if(c <= sizes.symbolic(side), c) for c, side in zip(lengths, size))
    if any(c > side for c, side in zip(crop_size, size)):
        raise ValueError(
            f"A crop of {sizes.show(crop_size)} is larger than the image, which is "
            f"{sizes.show(size)}. Use a smaller crop or a larger image."
        )
    return crop_size


def crop_start(size: Size, crop_size: Size, anchor: tuple[float, float]) -> Size:
    """Where a crop begins; `anchor` is 0 for top or left, 0.5 for centre, 1 for bottom or right."""
    return tuple(
        sizes.floor(side * place) - sizes.floor(length * place)
        for side, length, place in zip(size, _check_crop(size, crop_size), anchor)
    )


def _crop_at(x: Array, crop_size: Size, anchor: tuple[float, float]) -> Array:
    return window(x, crop_start(sizes.size_of(x, 2), crop_size, anchor), crop_size)


@kernel
def crop(
    x: Array,
    x_min: int | None = None,
    x_max: int | None = None,
    y_min: int | None = None,
    y_max: int | None = None,
) -> Array:
    """The pixels from the minima up to, but without, the maxima."""
    return x[..., y_min:y_max, x_min:x_max]


def crop_lt(x: Array, crop_h: int, crop_w: int) -> Array:
    """The left top corner."""
    return _crop_at(x, (crop_h, crop_w), (0, 0))


def crop_lb(x: Array, crop_h: int, crop_w: int) -> Array:
    """The left bottom corner."""
    return _crop_at(x, (crop_h, crop_w), (1, 0))


def crop_rb(x: Array, crop_h: int, crop_w: int) -> Array:
    """The right bottom corner."""
    return _crop_at(x, (crop_h, crop_w), (1, 1))


def crop_rt(x: Array, crop_h: int, crop_w: int) -> Array:
    """The right top corner."""
    return _crop_at(x, (crop_h, crop_w), (0, 1))


def center_crop(x: Array, crop_h: int, crop_w: int) -> Array:
    """The centre."""
    return _crop_at(x, (crop_h, crop_w), (0.5, 0.5))

"""Arithmetic on the sides of images.

A side is an int. While a wrapper is exported, a free side is a float64 tensor of one element, so
the same arithmetic becomes part of the graph.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from . import Array
from .compat import TENSOR_TYPES, paddle

Side = Any  # An int or a tensor.
Size = tuple[Side, ...]

_SLACK = 1e-6  # Keeps a quotient that should be whole from being rounded the wrong way.


def known(*sides: Side) -> bool:
    return not any(isinstance(side, TENSOR_TYPES) for side in sides)


def same(first: Size, second: Size) -> bool:
    """Whether two sizes are certain to be equal."""
    return all(a is b or (known(a, b) and a == b) for a, b in zip(first, second))


def size_of(x: Array, rank: int) -> Size:
    """Any negative side is free: Paddle 2 multiplies the -1, as in a pixel shuffle."""
    return tuple(
        side if side >= 0 else paddle.shape(x)[axis : axis + 1].astype("float64")
        for axis, side in enumerate(tuple(x.shape)[-rank:], x.ndim - rank)
    )


def of_image(x: Array) -> Size:
    """Five axes are a batch of volumes; any other number ends in a height and a width."""
    return size_of(x, 3 if x.ndim == 5 else 2)


def symbolic(value: Side) -> Side:
    return paddle.full([1], value, "float64") if known(value) else value


def for_paddle(size: Size) -> list[Side]:
    return [side if known(side) else side.astype("int32") for side in size]


def portion(side: Side, factor: float) -> Side:
    """`int(side * factor)`."""
    if known(side):
        return int(side * factor)
    return math.copysign(1, factor) * paddle.floor(side * symbolic(abs(factor)))


def floor(value: Side) -> Side:
    return math.floor(value + _SLACK) if known(value) else paddle.floor(value + _SLACK)


def ceil(value: Side) -> Side:
    return -floor(-value)


def nearest(value: Side) -> Side:
    return floor(value + 0.5)


def at_least(value: Side, low: Side) -> Side:
    return max(value, low) if known(value, low) else paddle.maximum(symbolic(value), symbolic(low))


def positions(count: Side, *partners: Side) -> Array:
    """0, 1, ... as float64, in a form that can be combined with the partners."""
    if known(count):
        values = np.arange(count, dtype="float64")
        return values if known(*partners) else paddle.to_tensor(values)
    return paddle.arange(symbolic(0), count, symbolic(1), dtype="float64")


def clamp(values: Array, side: Side) -> Array:
    """Positions, limited to the pixels of a side."""
    if known(values):
        return values.clip(0, side - 1)
    return paddle.minimum(paddle.maximum(values, symbolic(0)), symbolic(side - 1))


def cells_for(pixels: Side, sample_pixels: Side, sample_cells: Side) -> Side:
    """How many cells a model gives for `pixels`, judging by one side that it was shown."""
    if same((pixels,), (sample_pixels,)):
        return sample_cells
    ratio = sample_pixels / sample_cells
    stride = at_least(nearest(ratio), 1) / at_least(nearest(1 / ratio), 1)
    if known(pixels, ratio) and ceil(sample_pixels / stride) != sample_cells:
        return max(nearest(pixels / ratio), 1)
    return ceil(pixels / stride)


def show(size: Size) -> str:
    return " x ".join(str(side) if side is not None and known(side) else "any" for side in size)

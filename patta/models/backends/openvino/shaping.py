"""Paddle's operators that make tensors, or move their entries about."""

from __future__ import annotations

import numpy as np

from .library import ops
from .nodes import (
    OPERATORS,
    Integers,
    Node,
    ints,
    like,
    listed,
    operator,
    rank,
    require,
    scalar,
    sides,
    vector,
)

_BEFORE_THE_START = -(2**31)  # Where a reversed slice ends.

OPERATORS.update(
    assign=lambda x: x,
    cast=lambda x: x,
    shape=ops.shape_of,
    shape64=ops.shape_of,
    full=lambda *, shape, value, dtype: ops.constant(np.full(shape, value).astype(dtype)),
    full_int_array=lambda *, value: ints(value),
    full_like=lambda x, fill: ops.broadcast(scalar(fill, fill), ops.shape_of(x)),
    full_with_tensor=lambda fill, shape: ops.broadcast(scalar(fill, fill), vector(shape)),
    reshape=lambda x, shape: ops.reshape(x, vector(shape), True),
    transpose=lambda x, *, perm: ops.transpose(x, ints([axis % len(perm) for axis in perm])),
    concat=lambda parts, axis: ops.concat(parts, listed(axis)[0]),
    stack=lambda parts, *, axis: ops.concat([ops.unsqueeze(x, ints(axis)) for x in parts], axis),
    split=lambda x, sizes, axis: ops.variadic_split(x, listed(axis)[0], vector(sizes)).outputs(),
    split_with_num=lambda x, axis, *, num: ops.split(x, listed(axis)[0], num).outputs(),
    tile=lambda x, repeats: ops.tile(x, vector(repeats)),
    expand=lambda x, shape: ops.broadcast(x, ops.abs(vector(shape)), None, "BIDIRECTIONAL"),
    gather=lambda x, indices, axis: ops.gather(x, indices, listed(axis)[0]),
    index_select=lambda x, indices, *, axis: ops.gather(x, indices, axis),
    gather_nd=ops.gather_nd,
    roll=lambda x, shifts, *, axis: ops.roll(x, vector(shifts), ints(axis)),
)


@operator("assign_value")
def assign_value(*_: Node, shape: list[int], dtype: str, values: list[float]) -> Node:
    return ops.constant(np.array(values).astype(dtype).reshape(shape))


@operator("arange")
def arange(start: Node, end: Node, step: Node) -> Node:
    return ops.range(*(scalar(x, start) for x in (start, end, step)), start.get_element_type())


@operator("meshgrid")
def meshgrid(lines: list[Node]) -> list[Node]:
    shape = ops.concat([ops.shape_of(line) for line in lines], 0)
    return [ops.broadcast(line, shape, ints([axis]), "EXPLICIT") for axis, line in enumerate(lines)]


@operator("unsqueeze")
def unsqueeze(x: Node, axes: Integers) -> Node:
    for axis in listed(axes):  # Paddle counts each one after the last has been added.
        x = ops.unsqueeze(x, ints(axis))
    return x


@operator("squeeze")
def squeeze(x: Node, axes: Integers) -> Node:
    return ops.squeeze(x, ints(listed(axes)))


@operator("flatten")
def flatten(x: Node, *, start_axis: int, stop_axis: int) -> Node:
    kept_before, kept_after = [0] * (start_axis % rank(x)), range(stop_axis % rank(x) + 1, rank(x))
    return ops.reshape(x, ops.concat([ints([*kept_before, -1]), sides(x, kept_after)], 0), True)


@operator("slice")
def slice_(
    x: Node, starts: Integers, ends: Integers, *, axes: list[int], decrease_axis: list[int]
) -> Node:
    x = ops.slice(x, vector(starts), vector(ends), ints([1] * len(axes)), ints(axes))
    return ops.squeeze(x, ints(decrease_axis)) if decrease_axis else x


@operator("strided_slice")
def strided_slice(
    x: Node, starts: Integers, ends: Integers, steps: Integers, *, axes: list[int]
) -> Node:
    return ops.slice(x, vector(starts), vector(ends), vector(steps), ints(axes))


@operator("flip")
def flip(x: Node, *, axis: list[int]) -> Node:
    last, end = ints([-1] * len(axis)), ints([_BEFORE_THE_START] * len(axis))
    return ops.slice(x, last, end, last, ints(axis))


@operator("pad3d")
def pad3d(x: Node, paddings: Integers, *, mode: str, pad_value: float, data_format: str) -> Node:
    """The paddings are pairs, from the last spatial axis to the first."""
    require(data_format == "NCDHW" and mode != "circular", "this kind of padding")
    amounts = ops.concat([vector(paddings), ints([0])], 0)
    before, after = (ops.gather(amounts, ints(at), 0) for at in ([6, 6, 4, 2, 0], [6, 6, 5, 3, 1]))
    return ops.pad(x, before, after, mode.replace("replicate", "edge"), like(pad_value, x))


@operator("pad")
def pad(x: Node, fill: Node, *, paddings: list[int]) -> Node:
    return ops.pad(x, ints(paddings[::2]), ints(paddings[1::2]), "constant", scalar(fill, x))


@operator("pixel_shuffle")
def pixel_shuffle(x: Node, *, upscale_factor: int, data_format: str) -> Node:
    require(data_format == "NCHW", "a pixel shuffle with channels last")
    return ops.depth_to_space(x, "depth_first", upscale_factor)

"""Paddle's arithmetic, and its operators that make tensors or move their entries about."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Callable

import numpy as np

from .library import ops
from .nodes import (
    OPERATORS,
    Integers,
    Node,
    by_channel,
    converted,
    ints,
    is_constant,
    is_float,
    like,
    listed,
    operator,
    quotient,
    rank,
    require,
    scalar,
    sides,
    value,
    vector,
)

# Arithmetic

_SAME_NAME = """
    abs add ceil cos equal erf exp floor less_equal log logical_and logical_not logical_or maximum
    minimum multiply not_equal relu sigmoid sign sin softplus sqrt subtract tanh
""".split()  # noqa: SIM905

OPERATORS.update(
    {name: getattr(ops, name) for name in _SAME_NAME},
    greater_than=lambda x, y: ops.less(y, x),  # OpenVINO takes NaN for greater than anything.
    greater_equal=lambda x, y: ops.less_equal(y, x),
    less_than=ops.less,
    elementwise_pow=ops.power,
    add_n=lambda terms: reduce(ops.add, terms),
    where=ops.select,
    hardswish=ops.hswish,
    silu=ops.swish,
    swish=ops.swish,
    relu6=lambda x: ops.clamp(x, 0, 6),
    square=lambda x: ops.multiply(x, x),
    rsqrt=lambda x: ops.power(x, like(-0.5, x)),
    pow=lambda x, *, y: ops.power(x, like(y, x)),
    elu=lambda x, *, alpha: ops.elu(x, alpha),
    gelu=lambda x, *, approximate=False: ops.gelu(x, "tanh" if approximate else "erf"),
    leaky_relu=lambda x, *, negative_slope: ops.prelu(x, like([negative_slope], x)),
    hardtanh=lambda x, *, t_min, t_max: ops.clamp(x, t_min, t_max),
    mish=lambda x: ops.mish(x),
    softmax=lambda x, *, axis: ops.softmax(x, axis),
    bmm=lambda x, y: ops.matmul(x, y, False, False),
    einsum=lambda inputs, *, equation: ops.einsum(inputs, equation),
)


@operator("log_softmax")
def log_softmax(x: Node, *, axis: int) -> Node:
    """Paddle lets no logit lie more than 64 below the highest."""
    below = ops.subtract(x, ops.reduce_max(x, ints([axis]), True))
    return ops.log_softmax(ops.maximum(below, like(-64, x)), axis)


@operator("matmul")
def matmul(x: Node, y: Node, *, transpose_x: bool, transpose_y: bool, alpha: float = 1) -> Node:
    product = ops.matmul(x, y, transpose_x, transpose_y)
    return product if alpha == 1 else ops.multiply(product, like(alpha, x))


@operator("matmul_with_flatten")
def flat_matmul(x: Node, y: Node, *, x_num_col_dims: int) -> Node:
    require(rank(y) == 2, "a product with weights that are no matrix")
    return ops.matmul(flatten(x, start_axis=x_num_col_dims, stop_axis=-1), y, False, False)


@operator("scale")
def scale(x: Node, factor: Node, *, bias: float, bias_after_scale: bool) -> Node:
    if bias == 0 and is_constant(factor) and value(factor) == 1:  # Paddle 2 ends each output so.
        return x
    if bias == 0:
        return ops.multiply(x, scalar(factor, x))
    if not bias_after_scale:
        return ops.multiply(ops.add(x, like(bias, x)), scalar(factor, x))
    return ops.add(ops.multiply(x, scalar(factor, x)), like(bias, x))


@operator("divide")
def divide(x: Node, y: Node) -> Node:
    require(is_float(x), "a division of integers that rounds towards zero")
    return quotient(x, y)


@operator("remainder")
def remainder(x: Node, y: Node) -> Node:
    require(not is_float(x), "a floor division of floats, or its remainder")
    return ops.floor_mod(x, y)


@operator("floor_divide")
def floor_divide(x: Node, y: Node) -> Node:
    """OpenVINO's division rounds towards zero, so it is left with nothing to round."""
    return quotient(ops.subtract(x, remainder(x, y)), y)


@operator("clip")
def clip(x: Node, low: Node, high: Node) -> Node:
    require(is_float(x), "a clip of integers, whose limits may overflow")
    return ops.minimum(ops.maximum(x, scalar(low, x)), scalar(high, x))


@operator("hardsigmoid")
def hardsigmoid(x: Node, *, slope: float, offset: float) -> Node:
    if abs(slope - 1 / 6) < 1e-6 and offset == 0.5:
        return ops.hsigmoid(x)  # This form is fused with a convolution.
    return ops.clamp(ops.add(ops.multiply(x, like(slope, x)), like(offset, x)), 0, 1)


@operator("prelu")
def prelu(x: Node, slope: Node, *, mode: str, data_format: str = "NCHW") -> Node:
    require(mode == "all" or (mode, data_format) == ("channel", "NCHW"), "this form of PReLU")
    return ops.prelu(x, by_channel(slope, x))


def _reduction(function: Callable[[Node, Node, bool], Node]) -> Callable[..., Node]:
    def restated(
        x: Node, axes: Integers, *, keepdim: bool, dtype: str, reduce_all: bool = False
    ) -> Node:
        require(np.dtype(dtype).itemsize > 1, "a reduction of bytes or truth values")
        require(is_float(x) or function is not ops.reduce_mean, "a mean of integers")
        chosen = range(rank(x)) if reduce_all or not listed(axes) else listed(axes)
        return function(converted(x, dtype), ints(chosen), keepdim)

    return restated


OPERATORS.update(
    {name: _reduction(getattr(ops, f"reduce_{name}")) for name in ("sum", "mean", "max", "min")}
)


@operator("p_norm")
def p_norm(x: Node, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Node:
    require(porder == 2 and not asvector, "this norm")
    return ops.reduce_l2(x, ints([axis]), keepdim)


@operator("cumsum")
def cumsum(
    x: Node, axis: Node, *, dtype: str, exclusive: bool = False, reverse: bool = False
) -> Node:
    return ops.cum_sum(converted(x, dtype), ints(listed(axis)[0]), exclusive, reverse)


@operator("topk")
def topk(x: Node, k: Node, *, axis: int, largest: bool) -> tuple[Node, ...]:
    mode = "max" if largest else "min"
    return tuple(ops.topk(x, scalar(k, ints(0)), axis, mode, "value", stable=True).outputs())


@operator("argmax")
def argmax(x: Node, axis: Node, *, keepdims: bool) -> Node:
    _, ids = topk(x, ints(1), axis=listed(axis)[0], largest=True)
    return ids if keepdims else ops.squeeze(ids, ints(listed(axis)))


# Making tensors and moving their entries

_BEFORE_THE_START = -(2**31)  # Where a reversed slice ends.

OPERATORS.update(
    assign=lambda x: x,
    cast=lambda x: x,
    shape=ops.shape_of,
    shape64=ops.shape_of,
    full=lambda *, shape, value, dtype: ops.constant(np.full(shape, value).astype(dtype)),
    full_int_array=lambda *, value: ints(value),
    reshape=lambda x, shape: ops.reshape(x, vector(shape), True),
    transpose=lambda x, *, perm: ops.transpose(x, ints([axis % len(perm) for axis in perm])),
    concat=lambda parts, axis: ops.concat(parts, listed(axis)[0]),
    stack=lambda parts, *, axis: ops.concat([ops.unsqueeze(x, ints(axis)) for x in parts], axis),
    tile=lambda x, repeats: ops.tile(x, vector(repeats)),
    expand=lambda x, shape: ops.broadcast(x, ops.abs(vector(shape)), None, "BIDIRECTIONAL"),
    expand_as=lambda x, other: ops.broadcast(x, ops.shape_of(other)),
    gather=lambda x, indices, axis: ops.gather(x, indices, listed(axis)[0]),
    index_select=lambda x, indices, *, axis: ops.gather(x, indices, axis),
    roll=lambda x, shifts, *, axis: ops.roll(x, vector(shifts), ints(axis)),
)


@operator("full_with_tensor")
def full(fill: Node, shape: Integers, *, dtype: str) -> Node:
    fill, shape = converted(scalar(fill, fill), dtype), vector(shape)
    if is_constant(fill) and is_constant(shape):
        return ops.constant(np.full(listed(shape), value(fill)))
    return ops.broadcast(fill, shape)


@operator("full_like")
def full_like(x: Node, fill: Node, *, dtype: str) -> Node:
    return full(fill, ops.shape_of(x), dtype=dtype)


@operator("split_with_num")
def split_evenly(x: Node, axis: Node, *, num: int) -> list[Node]:
    return ops.split(x, listed(axis)[0], num).outputs()


@operator("split")
def split(x: Node, sizes: Integers, axis: Node, *, num: int = 0) -> list[Node]:
    if num:
        return split_evenly(x, axis, num=num)
    return ops.variadic_split(x, listed(axis)[0], vector(sizes)).outputs()


@operator("gather_nd")
def gather_nd(x: Node, indices: Node) -> Node:
    """OpenVINO would read beyond the tensor, before the check of the indices could end the call."""
    last = ops.subtract(indexed_sides(x, indices), ints(1))
    return ops.gather_nd(x, ops.minimum(ops.maximum(converted(indices, "int64"), ints(0)), last))


def indexed_sides(x: Node, indices: Node) -> Node:
    return ops.slice(ops.shape_of(x), ints([0]), sides(indices, [rank(indices) - 1]), ints([1]))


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


@operator("slice", "strided_slice")
def slice_(
    x: Node,
    starts: Integers,
    ends: Integers,
    steps: Integers = None,
    *,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
) -> Node:
    steps = ints([1] * len(axes) if steps is None else listed(steps))
    x = ops.slice(x, vector(starts), vector(ends), steps, ints(axes))
    return ops.squeeze(x, ints(decrease_axis)) if decrease_axis else x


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
def pixel_shuffle(x: Node, *, upscale_factor: int, data_format: str = "NCHW") -> Node:
    require(data_format == "NCHW", "a pixel shuffle with channels last")
    return ops.depth_to_space(x, "depth_first", upscale_factor)

"""Paddle's element-wise operators, reductions and products."""

from __future__ import annotations

from typing import Callable

from .library import ops
from .nodes import (
    OPERATORS,
    Integers,
    Node,
    by_channel,
    ints,
    like,
    listed,
    operator,
    rank,
    require,
    scalar,
)

_SAME_NAME = """
    abs add ceil cos equal erf exp floor greater_equal less_equal log logical_and logical_not
    logical_or maximum minimum multiply not_equal relu sigmoid sign sin sqrt subtract tanh
""".split()  # noqa: SIM905

OPERATORS.update(
    {name: getattr(ops, name) for name in _SAME_NAME},
    greater_than=ops.greater,
    less_than=ops.less,
    elementwise_pow=ops.power,
    remainder=ops.floor_mod,
    where=ops.select,
    hardswish=ops.hswish,
    silu=ops.swish,
    swish=ops.swish,
    relu6=lambda x: ops.clamp(x, 0, 6),
    square=lambda x: ops.multiply(x, x),
    rsqrt=lambda x: ops.power(x, like(-0.5, x)),
    pow=lambda x, *, y: ops.power(x, like(y, x)),
    elu=lambda x, *, alpha: ops.elu(x, alpha),
    gelu=lambda x, *, approximate: ops.gelu(x, "tanh" if approximate else "erf"),
    leaky_relu=lambda x, *, negative_slope: ops.prelu(x, like([negative_slope], x)),
    hardtanh=lambda x, *, t_min, t_max: ops.clamp(x, t_min, t_max),
    mish=lambda x: ops.mish(x),
    softmax=lambda x, *, axis: ops.softmax(x, axis),
    log_softmax=lambda x, *, axis: ops.log_softmax(x, axis),
    bmm=lambda x, y: ops.matmul(x, y, False, False),
    matmul=lambda x, y, *, transpose_x, transpose_y: ops.matmul(x, y, transpose_x, transpose_y),
    einsum=lambda inputs, *, equation: ops.einsum(inputs, equation),
)


@operator("scale")
def scale(x: Node, factor: Node, *, bias: float, bias_after_scale: bool) -> Node:
    if not bias_after_scale:
        return ops.multiply(ops.add(x, like(bias, x)), scalar(factor, x))
    return ops.add(ops.multiply(x, scalar(factor, x)), like(bias, x))


@operator("divide")
def divide(x: Node, y: Node) -> Node:
    require(x.get_element_type().is_real(), "a division of integers that rounds towards zero")
    return ops.divide(x, y)


@operator("floor_divide")
def floor_divide(x: Node, y: Node) -> Node:
    require(not x.get_element_type().is_real(), "a floor division of floats")
    return ops.divide(x, y)


@operator("clip")
def clip(x: Node, low: Node, high: Node) -> Node:
    require(x.get_element_type().is_real(), "a clip of integers, whose limits may overflow")
    return ops.minimum(ops.maximum(x, scalar(low, x)), scalar(high, x))


@operator("hardsigmoid")
def hardsigmoid(x: Node, *, slope: float, offset: float) -> Node:
    if abs(slope - 1 / 6) < 1e-6 and offset == 0.5:
        return ops.hsigmoid(x)  # This form is fused with a convolution.
    return ops.clamp(ops.add(ops.multiply(x, like(slope, x)), like(offset, x)), 0, 1)


@operator("prelu")
def prelu(x: Node, slope: Node, *, data_format: str, mode: str) -> Node:
    require(mode == "all" or (mode, data_format) == ("channel", "NCHW"), "this form of PReLU")
    return ops.prelu(x, by_channel(slope, x))


def _reduction(reduce: Callable[[Node, Node, bool], Node]) -> Callable[..., Node]:
    def restated(x: Node, axes: Integers, *, keepdim: bool) -> Node:
        require(x.get_element_type().bitwidth > 8, "a reduction of bytes or truth values")
        return reduce(x, ints(listed(axes) or range(rank(x))), keepdim)

    return restated


OPERATORS.update(
    {name: _reduction(getattr(ops, f"reduce_{name}")) for name in ("sum", "mean", "max", "min")}
)


@operator("p_norm")
def p_norm(x: Node, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Node:
    require(porder == 2 and not asvector, "this norm")
    return ops.reduce_l2(x, ints([axis]), keepdim)


@operator("cumsum")
def cumsum(x: Node, axis: Node, *, flatten: bool, exclusive: bool, reverse: bool) -> Node:
    require(not flatten, "a running sum over all axes")
    return ops.cum_sum(x, ints(listed(axis)[0]), exclusive, reverse)


@operator("topk")
def topk(x: Node, k: Node, *, axis: int, largest: bool) -> tuple[Node, ...]:
    mode = "max" if largest else "min"
    return tuple(ops.topk(x, scalar(k, ints(0)), axis, mode, "value", stable=True).outputs())


@operator("argmax")
def argmax(x: Node, axis: Node, *, keepdims: bool, flatten: bool) -> Node:
    require(not flatten, "an argmax over all axes")
    _, ids = topk(x, ints(1), axis=listed(axis)[0], largest=True)
    return ids if keepdims else ops.squeeze(ids, ints(listed(axis)))

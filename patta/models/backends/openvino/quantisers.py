"""PaddleSlim's operators, which round weights and activations to steps and scale them back.

They are restated in floats, as Paddle runs them. OpenVINO's own int8 saturates on some processors.
A scale is the value of the highest step.
"""

from __future__ import annotations

from .library import ops
from .nodes import OPERATORS, Node, converted, ints, like, operator, rank, require, value

OPERATORS["moving_average_abs_max_scale"] = lambda x, *_: x


def _highest(bit_length: int) -> int:
    return 2 ** (bit_length - 1) - 1


def _along(scale: Node, x: Node, axis: int) -> Node:
    """One scale, or one for each place along an axis."""
    return ops.reshape(scale, ints([-1 if at == axis else 1 for at in range(rank(x))]), False)


def _steps(x: Node, scale: Node, highest: int, round_type: int) -> Node:
    """Type 0 rounds a tie to the even step and has one more step below 0. Type 1 rounds it away."""
    scale = ops.maximum(scale, like(1e-30, x))  # A pruned channel has a scale of 0.
    steps = ops.multiply(x, ops.multiply(like(highest, x), ops.divide(like(1, x), scale)))
    if round_type == 0:
        return ops.round(ops.clamp(steps, -highest - 1, highest), "half_to_even")
    return ops.round(ops.clamp(steps, -highest, highest), "half_away_from_zero")


def _values(steps: Node, scale: Node, highest: float) -> Node:
    return ops.multiply(converted(steps, "float32"), ops.divide(scale, like(highest, scale)))


@operator("fake_quantize_moving_average_abs_max", "fake_quantize_range_abs_max")
def quantise(
    x: Node, scale: Node, *_: Node, bit_length: int, is_test: bool, round_type: int = 1
) -> Node:
    require(is_test, "a quantiser that trains")
    return _steps(x, scale, _highest(bit_length), round_type)


@operator("fake_quantize_dequantize_moving_average_abs_max")
def round_activations(
    x: Node, scale: Node, *_: Node, bit_length: int, is_test: bool, round_type: int = 1
) -> Node:
    steps = quantise(x, scale, bit_length=bit_length, is_test=is_test, round_type=round_type)
    return _values(steps, scale, _highest(bit_length))


@operator("fake_quantize_dequantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max")
def round_weights(x: Node, *, bit_length: int, round_type: int = 1, quant_axis: int = -1) -> Node:
    others = [axis for axis in range(rank(x)) if axis != quant_axis]
    scale, highest = ops.reduce_max(ops.abs(x), ints(others), True), _highest(bit_length)
    return _values(_steps(x, scale, highest, round_type), scale, highest)


@operator("fake_dequantize_max_abs")
def dequantise(x: Node, scale: Node, *, max_range: float) -> Node:
    return _values(x, scale, max_range)


@operator("fake_channel_wise_dequantize_max_abs")
def dequantise_by_channel(
    x: Node, scales: list[Node], *, quant_bits: list[int], quant_axis: int, x_num_col_dims: int = 1
) -> Node:
    """Of weights, or of a layer's result, whose second scale is that of the layer's input."""
    require(x_num_col_dims == 1, "a quantised product of several axes")
    x = _values(x, _along(scales[0], x, 1 if scales[1:] else quant_axis), _highest(quant_bits[0]))
    return _values(x, scales[1], _highest(quant_bits[1])) if scales[1:] else x


@operator("quantize_linear")
def quantise_linearly(
    x: Node,
    scale: Node,
    zero_point: Node,
    *_: Node,
    quant_axis: int,
    bit_length: int,
    qmin: int = -128,
    qmax: int = 127,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
) -> Node:
    require(is_test, "a quantiser that trains")
    _require_symmetric_bytes(zero_point, bit_length, qmin, qmax)
    return x if only_observer else _steps(x, _along(scale, x, quant_axis), qmax, round_type)


@operator("dequantize_linear")
def dequantise_linearly(
    x: Node,
    scale: Node,
    zero_point: Node,
    *_: Node,
    quant_axis: int,
    bit_length: int,
    qmin: int = -128,
    qmax: int = 127,
    round_type: int = 0,
    only_observer: bool = False,
) -> Node:
    _require_symmetric_bytes(zero_point, bit_length, qmin, qmax)
    return x if only_observer else _values(x, _along(scale, x, quant_axis), qmax)


def _require_symmetric_bytes(zero_point: Node, *form: int) -> None:
    """Paddle's versions read the other forms in different ways."""
    require(form == (8, -128, 127) and not value(zero_point).any(), "this kind of quantiser")

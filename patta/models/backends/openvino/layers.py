"""Paddle's convolutions, pools and normalisations."""

from __future__ import annotations

from .library import ops
from .nodes import (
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
    sides,
)


def _channels_first(data_format: str) -> None:
    require(data_format.startswith("NC"), "layers with channels last")


def _padding(paddings: list[int], algorithm: str, count: int) -> dict[str, list[int] | str]:
    """Paddle gives one amount for each axis, or one for each end of each."""
    paddings = paddings if algorithm == "EXPLICIT" else [0] * count
    begin, end = (paddings,) * 2 if len(paddings) == count else (paddings[::2], paddings[1::2])
    automatic = "SAME_UPPER" if algorithm == "SAME" else "EXPLICIT"
    return {"pads_begin": begin, "pads_end": end, "auto_pad": automatic}


def _in_groups(weight: Node, groups: int) -> Node:
    rest = sides(weight, range(1, rank(weight)))
    return ops.reshape(weight, ops.concat([ints([groups, -1]), rest], 0), False)


@operator("conv2d", "depthwise_conv2d", "conv3d")
def convolution(
    x: Node,
    weight: Node,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Node:
    _channels_first(data_format)
    if padding_algorithm == "SAME":  # There Paddle ignores the dilation.
        dilations = [1] * len(strides)
    options = {"dilations": dilations, **_padding(paddings, padding_algorithm, len(strides))}
    if groups == 1:
        return ops.convolution(x, weight, strides, **options)
    return ops.group_convolution(x, _in_groups(weight, groups), strides, **options)


@operator("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
def transposed_convolution(
    x: Node,
    weight: Node,
    size: Integers = None,
    *,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
    output_size: list[int] | None = None,
) -> Node:
    _channels_first(data_format)
    has_size = output_size or (size is not None and listed(size))
    require(not has_size and padding_algorithm != "SAME", "a transposed convolution to a set size")
    options = {"dilations": dilations, **_padding(paddings, padding_algorithm, len(strides))}
    options["output_padding"] = output_padding or [0] * len(strides)
    if groups == 1:
        return ops.convolution_backprop_data(x, weight, strides, **options)
    return ops.group_convolution_backprop_data(x, _in_groups(weight, groups), strides, **options)


@operator("pool2d", "pool3d")
def pool(
    x: Node,
    kernel: Integers = None,
    *,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
    kernel_size: list[int] | None = None,
) -> Node:
    _channels_first(data_format)
    window, is_mean = kernel_size or listed(kernel), pooling_type == "avg"
    if global_pooling or (adaptive and set(window) == {1}):
        return (ops.reduce_mean if is_mean else ops.reduce_max)(x, ints(range(2, rank(x))), True)
    if adaptive:
        adapt = ops.adaptive_avg_pool if is_mean else ops.adaptive_max_pool
        return adapt(x, ints(window)).output(0)
    is_padded = ceil_mode or padding_algorithm == "SAME"
    require(not is_mean or exclusive or not is_padded, "a mean that counts added padding")
    options = {
        "kernel_shape": window,
        "rounding_type": "ceil" if ceil_mode else "floor",
        **_padding(paddings, padding_algorithm, len(window)),
    }
    if is_mean:
        return ops.avg_pool(x, strides, exclude_pad=exclusive, **options)
    return ops.max_pool(x, strides, [1] * len(window), **options).output(0)


@operator("batch_norm")
def batch_norm(
    x: Node,
    mean: Node,
    variance: Node,
    scale: Node,
    bias: Node,
    *,
    is_test: bool,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Node:
    _channels_first(data_format)
    require(use_global_stats or (is_test and not trainable_statistics), "a batch norm that trains")
    require(scale is not None and bias is not None, "a batch norm without weights")
    return ops.batch_norm_inference(x, scale, bias, mean, variance, epsilon)


def _standardised(x: Node, first_axis: int, epsilon: float) -> Node:
    return ops.mvn(x, ints(range(first_axis, rank(x))), True, epsilon, "inside_sqrt")


def _affine(x: Node, scale: Node, bias: Node) -> Node:
    x = x if scale is None else ops.multiply(x, scale)
    return x if bias is None else ops.add(x, bias)


def _affine_by_channel(x: Node, *weights: Node) -> Node:
    return _affine(x, *(None if weight is None else by_channel(weight, x) for weight in weights))


@operator("layer_norm")
def layer_norm(x: Node, scale: Node, bias: Node, *, epsilon: float, begin_norm_axis: int) -> Node:
    require(begin_norm_axis == rank(x) - 1, "a layer norm over several axes")
    return _affine(_standardised(x, begin_norm_axis, epsilon), scale, bias)


@operator("instance_norm")
def instance_norm(x: Node, scale: Node, bias: Node, *, epsilon: float) -> Node:
    return _affine_by_channel(_standardised(x, 2, epsilon), scale, bias)


@operator("group_norm")
def group_norm(
    x: Node, scale: Node, bias: Node, *, epsilon: float, groups: int, data_format: str
) -> Node:
    _channels_first(data_format)
    grouped = _standardised(ops.reshape(x, ints([0, groups, -1]), True), 2, epsilon)
    return _affine_by_channel(ops.reshape(grouped, ops.shape_of(x), False), scale, bias)


@operator("dropout")
def dropout(x: Node, seed: Node, share: Node, *, is_test: bool, mode: str) -> Node:
    require(is_test, "a dropout that trains")
    if mode == "upscale_in_train":
        return x
    return ops.multiply(x, ops.subtract(like(1, x), scalar(share, x)))

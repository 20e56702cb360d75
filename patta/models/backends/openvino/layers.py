"""Paddle's convolutions, pools, normalisations and resizes."""

from __future__ import annotations

from collections.abc import Sequence

from .library import ops
from .nodes import (
    Integers,
    Node,
    OvModel,
    by_channel,
    ints,
    like,
    listed,
    operator,
    quotient,
    rank,
    require,
    scalar,
    sides,
    vector,
)

_EXACT_STEP = 1 / 64  # A side times a multiple of this is not rounded in float32.
_PLACES = "places of "  # Begins the name of a node that holds the positions of pixels.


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
    padding_algorithm: str = "EXPLICIT",
    dilations: list[int],
    groups: int,
    data_format: str = "NCHW",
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
    size: Integers,
    *,
    strides: list[int],
    paddings: list[int],
    output_padding: Sequence[int] = (),
    padding_algorithm: str = "EXPLICIT",
    dilations: list[int],
    groups: int,
    data_format: str = "NCHW",
) -> Node:
    _channels_first(data_format)
    has_size = size is not None and listed(size)
    require(not has_size and padding_algorithm != "SAME", "a transposed convolution to a set size")
    options = {"dilations": dilations, **_padding(paddings, padding_algorithm, len(strides))}
    options["output_padding"] = list(output_padding) or [0] * len(strides)
    if groups == 1:
        return ops.convolution_backprop_data(x, weight, strides, **options)
    return ops.group_convolution_backprop_data(x, _in_groups(weight, groups), strides, **options)


@operator("pool2d", "pool3d")
def pool(
    x: Node,
    kernel: Integers,
    *,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str = "NCHW",
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str = "EXPLICIT",
) -> Node:
    _channels_first(data_format)
    window, is_mean = listed(kernel), pooling_type == "avg"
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
    data_format: str = "NCHW",
    use_global_stats: bool,
    trainable_statistics: bool = False,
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
    if begin_norm_axis < rank(x) - 1:  # The weights are stored flat.
        shape = sides(x, range(begin_norm_axis, rank(x)))
        scale, bias = (None if w is None else ops.reshape(w, shape, False) for w in (scale, bias))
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


@operator("bilinear_interp", "trilinear_interp", "nearest_interp")
def resize(
    x: Node,
    size: Node,
    listed_sides: list[Node] | None,
    computed_scale: Node,
    *,
    data_format: str = "NCHW",
    out_d: int = -1,
    out_h: int,
    out_w: int,
    scale: list[float] | float,
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Node:
    """Paddle reads a list of sides first, then a size tensor, a scale, and fixed sides."""
    require(data_format.startswith("NC"), "a resize with channels last")
    require(interp_method in ("bilinear", "trilinear", "nearest"), f"a {interp_method} resize")
    require(computed_scale is None, "a resize by a computed scale")
    axes = range(2, rank(x))
    if not isinstance(scale, list):  # The first version of the operator, which rounds otherwise.
        require(scale <= 0 or scale % 1 == 0, f"a resize by {scale}")
        scale = [scale] * len(axes)
    is_scaled = bool(scale) and min(scale) > 0
    if listed_sides or size is not None:
        require(not is_scaled, "a resize with both a size and a scale")
        target = vector(listed_sides or size)
    elif is_scaled:
        require(all(f % _EXACT_STEP == 0 for f in scale), f"a resize by {scale}")
        scaled = ops.multiply(_floats(sides(x, axes)), like(scale, x))
        target = ops.convert(ops.floor(scaled), "i64")
    else:
        target = ints([out_d, out_h, out_w][-len(axes) :])

    if interp_method == "nearest":
        if not is_scaled or align_corners or not set(scale) <= {1, 2, 4, 8, 16, 32}:
            for index, axis in enumerate(axes):
                count = ops.gather(target, index, 0)
                x = _nearest(x, axis, count, scale[index] if is_scaled else None, align_corners)
            return x
        mode, positions = "nearest", "asymmetric"
    else:
        # PyTorch's half pixel differs from the plain one as Paddle's does: at a side of 1.
        mode, positions = "linear_onnx", "asymmetric" if align_mode else "pytorch_half_pixel"
    return ops.interpolate(
        x,
        like(scale, x) if is_scaled else target,
        mode,
        "scales" if is_scaled else "sizes",
        coordinate_transformation_mode="align_corners" if align_corners else positions,
        nearest_mode="floor",
        axes=ints(axes),
    )


def _floats(x: Node) -> Node:
    return ops.convert(x, "f32")


def counts_pixels_in_floats(model: OvModel) -> bool:
    return any(node.friendly_name.startswith(_PLACES) for node in model.get_ops())


def _nearest(x: Node, axis: int, count: Node, scale: float | None, align_corners: bool) -> Node:
    """OpenVINO divides where Paddle multiplies, and so picks another pixel at some sizes."""
    before, after = _floats(sides(x, axis)), _floats(count)
    if align_corners:
        one = like(1, before)
        ratio = quotient(ops.subtract(before, one), ops.maximum(ops.subtract(after, one), one))
    else:
        ratio = quotient(before, after) if scale is None else like(1 / scale, before)
    places = ops.multiply(_floats(ops.range(ints(0), count, ints(1), "i64")), ratio)
    places = ops.floor(ops.add(places, like(0.5, places)) if align_corners else places)
    places.friendly_name = _PLACES + places.name
    return ops.gather(x, ops.convert(places, "i64"), axis)


@operator("grid_sample")
def grid_sample(x: Node, grid: Node, *, mode: str, padding_mode: str, align_corners: bool) -> Node:
    require(mode == "bilinear" and padding_mode != "reflection", "this kind of grid sampling")
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    return ops.grid_sample(x, grid, options)

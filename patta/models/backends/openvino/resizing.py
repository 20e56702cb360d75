"""Paddle's resizes, with its own choice of the pixels that they read."""

from __future__ import annotations

from .library import ops
from .nodes import Model, Node, ints, like, operator, rank, require, sides, vector

_EXACT_STEP = 1 / 64  # A side times a multiple of this is not rounded in float32.
_PLACES = "places of "  # Begins the name of a node that holds the positions of pixels.


@operator("bilinear_interp", "trilinear_interp", "nearest_interp")
def resize(
    x: Node,
    size: Node,
    listed_sides: list[Node] | None,
    computed_scale: Node,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Node:
    """Paddle reads a list of sides first, then a size tensor, a scale, and fixed sides."""
    require(data_format.startswith("NC"), "a resize with channels last")
    require(interp_method in ("bilinear", "trilinear", "nearest"), f"a {interp_method} resize")
    require(computed_scale is None, "a resize by a computed scale")
    axes = range(2, rank(x))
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


def _quotient(x: Node, y: Node) -> Node:
    """Unless told not to, OpenVINO multiplies by the reciprocal, which rounds differently."""
    quotient = ops.divide(x, y)
    quotient.get_rt_info()["nonconvertable_divide_0"] = ""
    return quotient


def counts_pixels_in_floats(model: Model) -> bool:
    return any(node.friendly_name.startswith(_PLACES) for node in model.get_ops())


def _nearest(x: Node, axis: int, count: Node, scale: float | None, align_corners: bool) -> Node:
    """OpenVINO divides where Paddle multiplies, and so picks another pixel at some sizes."""
    before, after = _floats(sides(x, axis)), _floats(count)
    if align_corners:
        one = like(1, before)
        ratio = _quotient(ops.subtract(before, one), ops.maximum(ops.subtract(after, one), one))
    else:
        ratio = _quotient(before, after) if scale is None else like(1 / scale, before)
    places = ops.multiply(_floats(ops.range(ints(0), count, ints(1), "i64")), ratio)
    places = ops.floor(ops.add(places, like(0.5, places)) if align_corners else places)
    places.friendly_name = _PLACES + places.name
    return ops.gather(x, ops.convert(places, "i64"), axis)


@operator("grid_sample")
def grid_sample(x: Node, grid: Node, *, mode: str, padding_mode: str, align_corners: bool) -> Node:
    require(mode == "bilinear" and padding_mode != "reflection", "this kind of grid sampling")
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    return ops.grid_sample(x, grid, options)

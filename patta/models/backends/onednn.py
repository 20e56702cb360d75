"""Keeps from oneDNN the operators for which it gives other numbers than Paddle.

The two may agree at the first size that a model meets, so a trial run cannot be relied on to tell.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...arrays import compat
from ..graph import Graph, Operator, Value, attribute, attributes, gives_float32, inputs, type_of

RESIZES = ("bilinear_interp", "nearest_interp")  # Those that oneDNN has its own version of.
_SMALL_SIDE = 128  # Twice the largest stride of common models.


def resizes_alike(op: str, options: Mapping[str, Any], scale: Sequence[float] | None) -> bool:
    """It samples the last axes at pixel centres, by their ratio. None is a computed scale."""
    if options["align_corners"] or options["data_format"] == "NHWC":
        return False
    if (
        scale is None
        or 1 in (options["out_h"], options["out_w"])
        or any(factor % 1 for factor in scale)
    ):
        return False
    return any(factor > 0 for factor in scale) if "nearest" in op else options["align_mode"] == 0


def small_sides(shapes: Iterable[Sequence[int]]) -> tuple[Any, ...]:
    """Tells apart the inputs for which a resize might be to a side of 1; () for large ones.

    There it reads the centre, and Paddle the first pixel. Strides are powers of two.
    """
    return tuple(
        (axis, side.bit_length(), (side - 1).bit_length())
        for shape in shapes
        for axis, side in enumerate(shape[2:])
        if side < _SMALL_SIDE
    )


def pools_alike(options: Mapping[str, Any], adaptive_size: Sequence[int]) -> bool:
    """Its windows are all of one size, and count the padding that `ceil_mode` or "SAME" adds."""
    if options["adaptive"]:
        return list(adaptive_size) == [1, 1]
    is_padded = options["ceil_mode"] or options["padding_algorithm"] == "SAME"
    return options["pooling_type"] != "avg" or options["exclusive"] or not is_padded


def is_alike_in_json(op: Operator) -> bool:
    if op["#"].endswith(RESIZES):
        options = attributes(op)
        return resizes_alike(op["#"], options, None if inputs(op)[3] else options["scale"])
    if op["#"] == "1.pool2d":
        options, (kind, shape) = attributes(op), type_of(op["O"][0])
        size = shape[1:3] if options["data_format"] == "NHWC" else shape[2:]
        return kind == "0.t_f64" or pools_alike(options, size)
    return True


def is_alike_in_pdmodel(op: Any) -> bool:
    if not op.type.startswith((*RESIZES, "pool2d")):
        return op.type != "elementwise_div"  # It swaps the operands if the first is broadcast.
    # An attribute that an old program lacks reads as zero, false or empty.
    found = defaultdict(type(op).Attr, {entry.name: entry for entry in op.attrs})
    options = defaultdict(bool, {name: x.s or x.i or x.b for name, x in found.items()})
    if op.type == "pool2d":
        return pools_alike(options, found["ksize"].ints)
    options["data_format"] = options["data_layout"]
    is_computed = any(x.parameter == "Scale" and x.arguments for x in op.inputs)
    scale = [*found["scale"].floats, found["scale"].f]
    return resizes_alike(op.type, options, None if is_computed else scale)


def hide_unlike(graph: Graph) -> None:
    """Of a `.json` program Paddle gives oneDNN all that it knows, or next to nothing."""
    for block in graph.blocks:
        block[:] = [new for op in block for new in _hidden(op, graph)]


def _hidden(op: Operator, graph: Graph) -> list[Operator]:
    if op["#"].endswith(RESIZES) and compat.ONEDNN_FAILS_ON_JSON_RESIZE and gives_float32(op):
        # oneDNN has no bicubic, and Paddle 3.3's kernel goes by `interp_method`, not by its name.
        return [{**op, "#": "1.bicubic_interp"}]
    if op["#"] == "1.pool2d" and not is_alike_in_json(op) and gives_float32(op):
        return _in_float64(op, graph)  # oneDNN has no such type.
    return [op]


def _in_float64(op: Operator, graph: Graph) -> list[Operator]:
    def cast(number: int, dtype: str, result: Value) -> Operator:
        options = [attribute("dtype", "1.a_dtype", dtype)]
        return {**op, "#": "1.cast", "A": options, "I": [{"%": number}], "O": [result]}

    (result,) = op["O"]
    before, after = (graph.new_value("0.t_f64", shape) for shape in ([-1] * 4, type_of(result)[1]))
    return [
        cast(inputs(op)[0], "float64", before),
        {**op, "I": [{"%": before["%"]}, *op["I"][1:]], "O": [after]},
        cast(after["%"], "float32", result),
    ]

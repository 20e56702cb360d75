"""Turns on oneDNN in Paddle Inference, but not where it is known to give other numbers.

At some sizes the two agree, so a trial cannot be relied on to tell.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ...arrays import compat
from ...arrays.compat import paddle
from .. import programs
from ..files import SavedModel
from ..graph import Graph, Operator, attributes, type_of

# oneDNN keeps its own copy of the weights for each input shape.
CACHED_SHAPES = 16
CACHED_BYTES = 2**30

_RESIZES = ("bilinear_interp", "nearest_interp")  # It reads other pixels, or cannot be built.

# Each pass has several names, by version and by format.
_CRASH_ON_LEAKY_RELU = ("conv_activation_onednn_fuse_pass", "conv_activation_mkldnn_fuse_pass")
_MISREAD_ATTENTION = (
    "reshape_transpose_matmul_fuse_pass",
    "reshape_transpose_matmul_onednn_fuse_pass",
    "reshape_transpose_matmul_mkldnn_fuse_pass",
)

# Paddle 3 mixes up dtypes if a .pdmodel's element-wise operators run in bfloat16 too.
_BF16_OPERATORS = {
    "conv2d", "fused_conv2d", "conv2d_transpose", "pool2d", "concat", "fc", "matmul_v2",
    "fused_matmul",
}  # fmt: skip


def is_built_into(config: paddle.inference.Config) -> bool:
    """Paddle for Arm processors comes without it."""
    return hasattr(config, "set_mkldnn_cache_capacity")


def enable(config: paddle.inference.Config, saved: SavedModel, precision: str) -> None:
    config.enable_mkldnn()
    config.set_mkldnn_cache_capacity(
        min(CACHED_SHAPES, 2 + CACHED_BYTES // (len(saved.weights) + 1))
    )
    if precision == "bf16":
        config.enable_mkldnn_bfloat16()
        if compat.PADDLE_3 and not saved.is_json:
            config.set_bfloat16_op(_BF16_OPERATORS)
    operators = saved.program.operators
    is_leaky = bool(operators & {"leaky_relu", "1.leaky_relu"})
    for name in _MISREAD_ATTENTION + (_CRASH_ON_LEAKY_RELU if is_leaky else ()):
        config.delete_pass(name)
    if saved.program.has_float64:  # It finds no such kernel, and silently drops the scale.
        config.delete_pass("operator_scale_onednn_fuse_pass")
    if saved.is_json:
        if not all(map(_is_alike_in_json, Graph(saved.content))):
            config.delete_pass("onednn_placement_pass")  # Fused convolutions stay on oneDNN.
        return
    ops = programs.pdmodel_operators(saved.content)
    if unlike := {op.type for op in ops if not _is_alike_in_pdmodel(op)}:
        config.set_mkldnn_op(set(operators - unlike))


def _pools_alike(options: Mapping[str, Any], adaptive_size: Sequence[int]) -> bool:
    """Its windows are all of one size, and count the padding that `ceil_mode` or "SAME" adds."""
    if options["adaptive"]:
        return list(adaptive_size) == [1, 1]
    is_padded = options["ceil_mode"] or options["padding_algorithm"] == "SAME"
    return options["pooling_type"] != "avg" or options["exclusive"] or not is_padded


def _is_alike_in_json(op: Operator) -> bool:
    if op["#"] != "1.pool2d":
        return not op["#"].endswith(_RESIZES)
    options, (_, shape) = attributes(op), type_of(op["O"][0])
    return _pools_alike(options, shape[1:3] if options["data_format"] == "NHWC" else shape[2:])


def _is_alike_in_pdmodel(op: programs.OldOperator) -> bool:
    if op.type != "pool2d":  # A division swaps its operands if the first is broadcast.
        return not op.type.startswith((*_RESIZES, "elementwise_div"))
    # An attribute that an old program lacks reads as zero, false or empty.
    found = defaultdict(type(op).Attr, {entry.name: entry for entry in op.attrs})
    options = defaultdict(bool, {name: x.s or x.i or x.b for name, x in found.items()})
    return _pools_alike(options, found["ksize"].ints)

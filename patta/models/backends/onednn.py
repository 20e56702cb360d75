"""Turns on oneDNN in Paddle Inference, but not where it is known to give other numbers.

At some sizes the two agree, so a trial cannot be relied on to tell.
"""

from __future__ import annotations

from ...arrays import compat
from ...arrays.compat import paddle
from ..files import SavedModel
from ..graph import Operator

# oneDNN keeps its own copy of the weights for each input shape.
CACHED_SHAPES = 16
CACHED_BYTES = 2**30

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
    graph = saved.program.graph
    for name in _MISREAD_ATTENTION + (_CRASH_ON_LEAKY_RELU if "leaky_relu" in graph.names else ()):
        config.delete_pass(name)
    if graph.has_float64:  # It finds no such kernel, and silently drops the scale.
        config.delete_pass("operator_scale_onednn_fuse_pass")
    unlike = {op.saved_name for op in graph.operators if _differs_on_onednn(op)}
    if unlike and saved.is_json:
        config.delete_pass("onednn_placement_pass")  # Fused convolutions stay on oneDNN.
    elif unlike:
        config.set_mkldnn_op({op.saved_name for op in graph.operators if op.saved_name} - unlike)


def _differs_on_onednn(op: Operator) -> bool:
    if op.name in (
        "bilinear_interp",
        "nearest_interp",
    ):  # It reads other pixels, or cannot be built.
        return True
    if op.saved_name == "elementwise_div":  # It swaps the operands if the first is broadcast.
        return True
    if op.name != "pool2d":
        return False
    # Its windows are all of one size, and count the padding that `ceil_mode` or "SAME" adds.
    option = op.attributes.get
    if option("adaptive"):
        return option("kernel_size") != [1, 1]
    is_padded = option("ceil_mode") or option("padding_algorithm") == "SAME"
    return bool(is_padded and option("pooling_type") == "avg" and not option("exclusive"))

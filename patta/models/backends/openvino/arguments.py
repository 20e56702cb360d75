"""Finds the arguments of an operator's restatement, and refuses any that would go unread."""

from __future__ import annotations

import re
from typing import Callable, Optional

import numpy as np

from ...graph import Operator, Variable
from .library import ops
from .nodes import OPERATORS, Node, ints, keywords_of, listed, rank, require

NodeOf = Callable[[Optional[Variable]], Node]

_BROADCASTING = (
    "add subtract multiply divide maximum minimum elementwise_pow remainder floor_divide equal "
    "not_equal less_than less_equal greater_than greater_equal"
)
_SLICE = "Input StartsTensor|StartsTensorList*|starts EndsTensor|EndsTensorList*|ends"

# A `.pdmodel` names an operator's inputs, and may give one as an attribute instead. Here they are
# in Paddle 3's order. Of `A|B*|c`, the first that the file has counts, and a star marks a list.
_INPUTS_BY_GROUP = {
    f"{_BROADCASTING} logical_and logical_or matmul matmul_with_flatten bmm": "X Y",
    "conv2d depthwise_conv2d conv3d": "Input Filter",
    "conv2d_transpose depthwise_conv2d_transpose conv3d_transpose": "Input Filter output_size",
    "pool2d pool3d": "X kernel_size",
    "batch_norm": "X Mean Variance Scale Bias",
    "layer_norm instance_norm group_norm": "X Scale Bias",
    "dropout": "X Seed dropout_prob",
    "bilinear_interp trilinear_interp nearest_interp": "X OutSize SizeTensor* Scale",
    "grid_sample": "X Grid",
    "prelu": "X Alpha",
    "scale": "X ScaleTensor|scale",
    "clip": "X Min|min Max|max",
    "where": "Condition X Y",
    "einsum": "Operands*",
    "sum mean max min cumsum argmax": "X axis",
    "topk": "X K|k",
    "shape": "Input",
    "assign_value": "",
    "full_with_tensor": "ValueTensor|value ShapeTensor|ShapeTensorList*|shape",
    "full_like": "X value",
    "arange": "Start End Step",
    "reshape": "X ShapeTensor*|Shape|shape",
    "squeeze unsqueeze": "X AxesTensorList*|AxesTensor|axis",
    "concat": "X* AxisTensor|axis",
    "stack meshgrid add_n": "X*",
    "split": "X SectionsTensorList*|sections AxisTensor|axis",
    "tile": "X RepeatTimes|repeat_times_tensor*|repeat_times",
    "expand": "X Shape|expand_shapes_tensor*|shape",
    "expand_as": "X Y",
    "gather": "X Index Axis|axis",
    "gather_nd index_select": "X Index",
    "roll": "X ShiftsTensor|shifts",
    "slice": _SLICE,
    "strided_slice": f"{_SLICE} StridesTensor|StridesTensorList*|strides",
    "pad": "X pad_value",
    "pad3d": "X Paddings|paddings",
    "prior_box": "Input Image",
    "yolo_box": "X ImgSize",
    "multiclass_nms3": "BBoxes Scores RoisNum",
    "quantize_linear dequantize_linear": "X Scale ZeroPoint InAccum InState",
    "fake_quantize_dequantize_moving_average_abs_max": "X InScale InAccum InState",
    "fake_quantize_moving_average_abs_max": "X InScale InAccum InState",
    "fake_quantize_range_abs_max": "X InScale Iter",
    "moving_average_abs_max_scale": "X InAccum InState",
    "fake_dequantize_max_abs": "X Scale",
    "fake_channel_wise_dequantize_max_abs": "X Scales*",
}
_INPUTS = {name: inputs for group, inputs in _INPUTS_BY_GROUP.items() for name in group.split()}

# These have no bearing on a result, unless a restatement asks for them.
_IGNORED = re.compile(
    # Where and how it runs. The program states each result's dtype and shape by itself.
    r"stop_gradient|struct_name|name|place|place_type|force_cpu|use_(cudnn|mkldnn|onednn|addto)"
    r"|workspace_size_MB|exhaustive_search|(in_|out_)?dtype|infer_flags|target_shape"
    # Training, and the ranges that PaddleSlim notes for other engines.
    r"|is_test|momentum|moving_rate|window_size|seed|fix_seed|overwrite|epsilon|with_quant_attr"
    r"|skip_quant|(out|[A-Z]\w*\d)_threshold|quantization_type|(activation|weight)_bits"
    r"|bit_length"
    # Details of options that must be off.
    r"|[Ss]cale_(in|in_eltwise|weights|out|x|y)|fuse_(alpha|beta|brelu_threshold)|iou_aware_factor"
)
_SWITCHES = re.compile(r"fuse_\w+|use_quantizer|force_fp32_output|[xy]_data_format|iou_aware")

# The only value that is understood, for any operator and for single ones.
_USUAL = {
    "data_format": "AnyLayout", "mkldnn_data_type": "float32", "onednn_data_type": "",
    "flatten": False, "sorted": True, "y_num_col_dims": 1,
}  # fmt: skip
_USUAL_FOR: dict[str, dict[str, object]] = {
    "hardswish": {"offset": 3, "scale": 6, "threshold": 6},
    "relu6": {"threshold": 6},
    "swish": {"beta": 1},
    "mish": {"threshold": 20, "lambda": 20},
    "softplus": {"beta": 1, "threshold": 20},
}


def of(
    op: Operator, node_of: NodeOf, dtype: Callable[[Variable], str]
) -> tuple[list[Node], dict[str, object]]:
    """The inputs by position, and the attributes that the restatement takes as keywords."""
    keywords = keywords_of(OPERATORS[op.name])
    options = {name: op.attributes.get(name, default) for name, default in keywords.items()}
    if "dtype" in options:
        options["dtype"] = dtype(op.result)
    for name, option in options.items():
        require(option is not None, f"{op.name} without a fixed {name}")
    places = _INPUTS.get(op.name, "X")
    understood = {*keywords, *re.findall(r"\w+", places)}
    if op.slots is None:
        inputs = list(map(node_of, op.inputs))
    else:
        for name, slot in op.slots.items():
            require(name in understood or not slot, f"{op.name} with the input {name}")
        inputs = [_named_input(op, place, node_of) for place in places.split()]
        if op.name in _BROADCASTING.split():
            inputs, understood = _aligned(inputs, op.attributes.get("axis", -1)), {"axis"}
        if op.name == "strided_slice":  # Paddle 2 and Paddle 3 end it in different places.
            require(min(listed(inputs[3])) > 0, "a reversed slice in a .pdmodel")
    for name, option in op.attributes.items():
        is_known = name in understood or _changes_nothing(op, name, option)
        require(is_known, f"{op.name} with {name}={option!r}")
    return inputs, options


def _changes_nothing(op: Operator, name: str, option: object) -> bool:
    usual = _USUAL | _USUAL_FOR.get(op.name, {})
    if name in usual:
        return option == usual[name]
    return bool(_IGNORED.fullmatch(name) or (_SWITCHES.fullmatch(name) and not option))


def _named_input(op: Operator, place: str, node_of: NodeOf) -> Node | list[Node] | None:
    for name in place.split("|"):
        if slot := (op.slots or {}).get(name.removesuffix("*")):
            return list(map(node_of, slot)) if name.endswith("*") else node_of(slot[0])
        if name in op.attributes:
            require(op.attributes[name] is not None, f"{op.name} without a fixed {name}")
            return ops.constant(np.array(op.attributes[name]))
    return None


def _aligned(operands: list[Node], axis: int) -> list[Node]:
    """The operand with fewer axes starts at `axis` of the other. At -1 they end together."""
    most = max(map(rank, operands))
    added = [range(rank(x), most - axis) if axis >= 0 and rank(x) < most else () for x in operands]
    return [ops.unsqueeze(x, ints(axes)) if axes else x for x, axes in zip(operands, added)]

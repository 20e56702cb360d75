"""Stops OpenVINO from joining or swapping operators where that changes their results.

It leaves a value alone if that is an output of the model too.
"""

from __future__ import annotations

from .nodes import Node, OvModel, is_float

# Activations that fall somewhere, and the product from which OpenVINO would make one.
_NOT_RISING = {"Abs", "Gelu", "HSwish", "Mish", "Multiply", "PRelu", "Swish"}
_POOLS = {"AvgPool", "MaxPool"}
_TRANSPOSED = {"ConvolutionBackpropData", "GroupConvolutionBackpropData"}
_WEIGHTED_SUMS = {"Convolution", "GroupConvolution", "MatMul", *_TRANSPOSED}
_ARITHMETIC = {"Add", "Subtract", "Multiply", "Divide"}
_STEPS = {"Floor", "Ceiling", "Sign", "Convert", "Equal", "NotEqual", "Less", "LessEqual"}


def kept_apart(model: OvModel) -> list[Node]:
    """The values that must be computed just as the graph says."""
    nodes = model.get_ordered_ops()
    decisive = _decisive(nodes)
    kept = [x.output(0) for x in nodes if _is_misfused(x, x.get_instance_id() in decisive)]
    for node in filter(_skips_pixels, nodes):
        if any(node.get_attributes()["pads_begin"] + node.get_attributes()["pads_end"]):
            kept.append(node.input_value(0))
    return kept


def _skips_pixels(node: Node) -> bool:
    """A 1 x 1 convolution hands its stride to the layers before it, and forgets its padding."""
    if node.get_type_name() != "Convolution" or max(node.get_attributes()["strides"]) == 1:
        return False
    return all(side == 1 for side in list(node.get_input_partial_shape(1))[2:])


def _is_misfused(node: Node, is_decisive: bool) -> bool:
    kind = node.get_type_name()
    if kind not in ("MaxPool", "Pad", *_ARITHMETIC):
        return False
    readers = [x.get_node() for x in node.output(0).get_target_inputs()]
    kinds = {x.get_type_name() for x in readers}
    if kind == "MaxPool":  # It would be swapped with any activation after it.
        return bool(kinds & _NOT_RISING)
    if kind == "Pad":  # It would become the padding of the next layer, which has other rules.
        pads_itself = any("same" in x.get_attributes().get("auto_pad", "") for x in readers)
        return (
            pads_itself or any(map(_skips_pixels, readers)) or bool(kinds & (_POOLS | _TRANSPOSED))
        )
    return is_decisive and is_float(node) and bool(kinds & _ARITHMETIC)


def _decisive(nodes: list[Node]) -> set[int]:
    """The nodes whose last digit can tip a step, as in `floor((x - 1) / 41)`.

    After a convolution the last digit differs anyway, and values no longer fall right on a step.
    """
    inexact: set[int] = set()
    before_step: set[int] = set()
    for node in nodes:
        if node.get_type_name() in _WEIGHTED_SUMS or _sources(node) & inexact:
            inexact.add(node.get_instance_id())
    for node in reversed(nodes):
        is_step = node.get_type_name() in _STEPS or node.get_instance_id() in before_step
        if is_step and node.get_instance_id() not in inexact:
            before_step |= _sources(node)
    return before_step


def _sources(node: Node) -> set[int]:
    """The nodes whose values it reads."""
    if node.get_type_name() == "ShapeOf":
        return set()
    return {x.get_node().get_instance_id() for x in node.input_values()}

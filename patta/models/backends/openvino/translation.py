"""Turns a saved program of either format into one of OpenVINO's models.

Importing the modules of operators enters each of them in `OPERATORS`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, Callable

import numpy as np

from ...graph import Graph, Operator, Variable
from . import detection, layers, tensors
from .library import ops, ov
from .nodes import OPERATORS, Node, OvModel, keywords_of, output, rank, require, value

# Only counts of pixels get here in float64. Left so, they send the compiler into an endless loop.
_TYPES = {
    "float32": ov.Type.f32, "float64": ov.Type.f32, "int32": ov.Type.i32, "int64": ov.Type.i64,
    "uint8": ov.Type.u8, "int8": ov.Type.i8, "bool": ov.Type.boolean,
}  # fmt: skip

NodeContext = Any  # An openvino.frontend.NodeContext: one operator, as the file has it.

_Extension = import_module("openvino.frontend.paddle").ConversionExtension
_OLD_NAMES = {"data_format": "data_layout", "kernel_size": "ksize"}
_LISTS = ("SizeTensor",)  # The inputs that are lists of tensors.
_RESIZES = ("linear", "bilinear", "trilinear", "bicubic", "nearest")

# Each operator's restatement, and the names of its inputs.
_RESTATED_IN_PDMODEL: dict[str, tuple[Callable[..., Node], str]] = {
    **{f"{x}_interp_v2": (layers.resize, "X OutSize SizeTensor Scale") for x in _RESIZES},
    "pool2d": (layers.pool, "X"),
    "pool3d": (layers.pool, "X"),
    "conv3d": (layers.convolution, "Input Filter"),
    "conv2d_transpose": (layers.transposed_convolution, "Input Filter"),
    "conv3d_transpose": (layers.transposed_convolution, "Input Filter"),
    "depthwise_conv2d_transpose": (layers.transposed_convolution, "Input Filter"),
    "multiclass_nms3": (detection.multiclass_nms, "BBoxes Scores RoisNum"),
    "pixel_shuffle": (tensors.pixel_shuffle, "X"),
    "prelu": (tensors.prelu, "X Alpha"),
    "brelu": (OPERATORS["hardtanh"], "X"),
    "mish": (OPERATORS["mish"], "X"),
    "log_softmax": (OPERATORS["log_softmax"], "X"),
}


def translate(
    graph: Graph, weights: Mapping[str, np.ndarray], shapes: Mapping[str, list[int]]
) -> OvModel:
    """Restate a `.json` program, which OpenVINO cannot read, operator by operator."""
    nodes: dict[Variable | None, Node] = {None: None}
    parameters, outputs = [], {}
    for op in graph.main:
        given = [nodes[x] for x in op.inputs]
        if op.name == "parameter":
            require(op.attributes["name"] in weights, "the scratch space of a recurrent layer")
            made = [ops.constant(weights[op.attributes["name"]])]
        elif op.name == "data":
            name = op.attributes["name"]
            made = [ops.parameter(shapes[name], _type_of(op.result), name)]
            made[0].output(0).set_names({name})
            parameters += made
        elif op.name == "fetch":
            outputs[op], made = ops.result(given[0]), given
        else:
            made = _restated(op, given)
        if any(x.dtype == "float64" for x in op.outputs):
            require(_counts_pixels(op, given), "float64 arithmetic, which it would do in float32")
        nodes.update((x, _as_declared(node, x)) for node, x in zip(made, op.outputs))
    return ov.Model([outputs[fetch] for fetch in graph.fetches], parameters)


def _restated(op: Operator, given: list[Node]) -> list[Node]:
    """An operator's first results. Those that only serve training are left out."""
    if op.name == "builtin.combine":
        return [given]
    if op.name == "builtin.split":
        return given[0]
    require(op.name in OPERATORS, f"the operator {op.name}")
    function = OPERATORS[op.name]
    options = {key: op.attributes[key] for key in keywords_of(function) if key in op.attributes}
    made = function(*given, **options)
    return list(made) if isinstance(made, tuple) else [made]


def _counts_pixels(op: Operator, given: Sequence[Node]) -> bool:
    """Whether a float64 result holds small whole numbers, as the sizes in an exported flip do."""
    if op.name == "cast":
        return not given[0].get_element_type().is_real()
    if op.name == "full":
        return _is_small_and_whole(op.attributes["value"])
    if op.name == "scale":
        numbers = value(given[1]).item(), op.attributes["bias"]
        return all(map(_is_small_and_whole, numbers))
    return op.name in ("assign", "arange", "add", "subtract")


def _is_small_and_whole(number: float) -> bool:
    return abs(number) <= 1024 and number % 1 == 0


def _type_of(x: Variable) -> object:
    require(x.dtype in _TYPES, f"tensors of type {x.dtype}")
    return _TYPES[str(x.dtype)]


def _as_declared(node: Node | list[Node], declared: Variable) -> Node | list[Node]:
    """The program states each result's dtype, so the operators need not attend to it."""
    if node is None or isinstance(node, list):
        return node
    wanted = _type_of(declared)
    require(rank(node) == declared.rank, "a result with other axes than its own")
    return output(node if node.get_element_type() == wanted else ops.convert(node, wanted))


def read_pdmodel(program: bytes, weights: bytes, shapes: Mapping[str, list[int]]) -> OvModel:
    """OpenVINO's own reader, with ours for the operators that it lacks or misreads."""
    core = ov.Core()
    for name, restatement in _RESTATED_IN_PDMODEL.items():
        core.add_extension(_Extension(name, partial(_restated_in_pdmodel, *restatement)))
    model = core.read_model(program, weights)
    model.reshape({name: ov.PartialShape(shape) for name, shape in shapes.items()})
    return model


def _restated_in_pdmodel(
    function: Callable[..., Node], inputs: str, op: NodeContext
) -> dict[str, list[Node]]:
    options = {
        keyword: op.get_attribute(name)
        for keyword in keywords_of(function)
        for name in (_OLD_NAMES.get(keyword, keyword), keyword)
        if op.has_attribute(name)
    }
    result = function(*(_input(op, name) for name in inputs.split()), **options)
    if function is detection.multiclass_nms:
        return {"Out": [result[0]], "NmsRoisNum": [result[2]]}
    return {"Output" if "Filter" in inputs else "Out": [output(result)]}


def _input(op: NodeContext, name: str) -> Node | list[Node] | None:
    try:
        found = [op.get_input(name, index) for index in range(op.get_input_size(name))]
    except IndexError:  # The operator has no such input.
        found = []
    return found if name in _LISTS else next(iter(found), None)

"""Restates a saved program of either format as one of OpenVINO's models, operator by operator.

OpenVINO's own reader of `.pdmodel` is not used, as it passes over what it does not understand.
Importing the modules of operators enters each of them in `OPERATORS`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ...graph import Graph, Operator, Variable
from . import arguments, checks, detection, fusions, layers, quantisers, tensors  # noqa: F401
from .library import ops, ov
from .nodes import OPERATORS, Node, OvModel, converted, ints, is_float, output, rank, require, value

_DTYPES = ("float32", "float64", "int32", "int64", "uint8", "int8", "bool")


def translate(
    graph: Graph, weights: Mapping[str, np.ndarray], shapes: Mapping[str, list[int]]
) -> OvModel:
    """The graph's outputs come first. The last one says whether a call passed all its checks."""
    nodes: dict[int | str, Node] = {}
    parameters, outputs, conditions = [], {}, []

    def node_of(x: Variable | None) -> Node:
        require(x is None or x.key in nodes, "a result that only serves training")
        return None if x is None else nodes[x.key]

    for op in graph.main:
        if op.name == "parameter":
            if op.attributes["name"] not in weights or not graph.readers[op.result]:
                continue
            # PaddleSlim stores its scales with other sides of 1 than it declares.
            made = [ops.constant(weights[op.attributes["name"]].reshape(op.result.shape))]
            require(op.result.dtype != "float64", "float64 weights")
        elif op.name == "data":
            name = op.attributes["name"]
            require(op.result.dtype != "float64", "float64 inputs")
            made = [ops.parameter(shapes[name], np.dtype(_dtype_of(op.result)), name)]
            made[0].output(0).set_names({name})
            parameters += made
        elif op.name == "fetch":
            require(op.source.dtype != "float64", "float64 outputs")
            outputs[op], made = ops.result(node_of(op.source)), []
        elif op.name == "builtin.combine":
            made = [list(map(node_of, op.inputs))]
        elif op.name == "builtin.split":
            made = node_of(op.source)
        else:
            require(op.name in OPERATORS, f"the operator {op.name}")
            given, options = arguments.of(op, node_of, _dtype_of)
            if op.result.dtype == "float64":
                require(_counts_pixels(op, given), "float64 arithmetic")
            function = partial(OPERATORS[op.name], **options)
            made = _results(op, function(*given))
            if given and (made[0] is not given[0] or op.name == "cast"):
                conditions += checks.conditions(op, given, function)
        for node, x in zip(made, op.outputs):
            if node is not None:
                nodes[x.key] = _as_declared(node, x)
    model = ov.Model([outputs[fetch] for fetch in graph.fetches], parameters)
    kept_apart = [*fusions.kept_apart(model), checks.verdict(conditions)]
    model.add_results([ov.op.Result(output(x)) for x in kept_apart])
    return model


def _results(op: Operator, made: Node | tuple[Node, ...] | list[Node]) -> list[Node]:
    """An operator's first results. In a `.json`, a list of tensors is one result."""
    is_several = isinstance(made, tuple) or (isinstance(made, list) and op.result.dtype)
    return list(made) if is_several else [made]


def _counts_pixels(op: Operator, given: Sequence[Node]) -> bool:
    """Whether a float64 result holds small whole numbers, as the sizes in an exported flip do."""
    if op.name == "cast":
        return not is_float(given[0])
    if op.name in ("full", "full_with_tensor"):
        return _is_small_and_whole(value(given[0]).item() if given else op.attributes["value"])
    if op.name == "scale":
        numbers = value(given[1]).item(), op.attributes["bias"]
        return all(map(_is_small_and_whole, numbers))
    return op.name in ("assign", "arange", "add", "subtract")


def _is_small_and_whole(number: float) -> bool:
    return abs(number) <= 1024 and number % 1 == 0


def _dtype_of(x: Variable) -> str:
    """Only counts of pixels get here in float64. Left so, they make the compiler loop for ever."""
    require(x.dtype in _DTYPES, f"tensors of type {x.dtype}")
    return str(x.dtype).replace("float64", "float32")


def _as_declared(node: Node | list[Node], declared: Variable) -> Node | list[Node]:
    """The program states each result's dtype, so the operators need not attend to it."""
    if isinstance(node, list):
        return node
    if rank(node) == 0 and declared.shape == (1,):  # Old versions had no tensors without axes.
        node = ops.unsqueeze(node, ints(0))
    require(rank(node) == declared.rank, "a result with other axes than its own")
    return output(converted(node, _dtype_of(declared)))

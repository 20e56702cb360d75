"""Turns a `.json` program, which OpenVINO cannot read, into one of its models.

Importing the modules of operators enters each of them in `OPERATORS`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import graph
from . import arithmetic, detection, layers, resizing, selection, shaping  # noqa: F401
from .library import ops, ov
from .nodes import OPERATORS, Model, Node, keywords_of, output, rank, require, value

# Only counts of pixels get here in float64. Left so, they send the compiler into an endless loop.
_TYPES = {
    "0.t_f32": ov.Type.f32, "0.t_f64": ov.Type.f32, "0.t_i32": ov.Type.i32, "0.t_i64": ov.Type.i64,
    "0.t_ui8": ov.Type.u8, "0.t_i8": ov.Type.i8, "0.t_bool": ov.Type.boolean,
}  # fmt: skip


def translate(
    program: bytes, weights: Mapping[str, np.ndarray], shapes: Mapping[str, list[int]]
) -> Model:
    values: dict[int, Any] = {0: None}
    parameters, outputs = [], {}
    for op in graph.Graph(program).main:
        given = [values[number] for number in graph.inputs(op)]
        results = graph.results(op)
        if op["#"] == "p":
            require(graph.parameter_name(op) in weights, "the scratch space of a recurrent layer")
            made = [ops.constant(weights[graph.parameter_name(op)])]
        elif op["#"] == "1.data":
            name = graph.attributes(op)["name"]
            made = [ops.parameter(shapes[name], _TYPES[graph.type_of(results[0])[0]], name)]
            made[0].output(0).set_names({name})
            parameters += made
        elif op["#"] == "1.fetch":
            outputs[graph.attributes(op)["col"]], made = ops.result(given[0]), given
        else:
            made = _restated(op, given)
        if any(map(graph.is_float64, results)):
            require(_counts_pixels(op, given), "float64 arithmetic, which it would do in float32")
        values.update((found["%"], _as_declared(x, found)) for x, found in zip(made, results))
    return ov.Model([outputs[position] for position in sorted(outputs)], parameters)


def _restated(op: graph.Operator, given: Sequence[Any]) -> list[Any]:
    """An operator's first results. Those that only serve training are left out."""
    if op["#"] == "0.combine":
        return [given]
    if op["#"] == "0.split":
        return given[0]
    name = op["#"].removeprefix("1.").removesuffix("_")
    require(name in OPERATORS, f"the operator {name}")
    function, options = OPERATORS[name], graph.attributes(op)
    wanted = {key: options[key] for key in keywords_of(function) if key in options}
    made = function(*given, **wanted)
    return list(made) if isinstance(made, tuple) else [made]


def _counts_pixels(op: graph.Operator, given: Sequence[Node]) -> bool:
    """Whether a float64 result holds small whole numbers, as the sizes in an exported flip do."""
    if op["#"] == "1.cast":
        return not given[0].get_element_type().is_real()
    if op["#"] == "1.full":
        return _is_small_and_whole(graph.attributes(op)["value"])
    if op["#"] == "1.scale":
        numbers = value(given[1]).item(), graph.attributes(op)["bias"]
        return all(map(_is_small_and_whole, numbers))
    return op["#"] in ("1.assign", "1.arange", "1.add", "1.subtract")


def _is_small_and_whole(number: float) -> bool:
    return abs(number) <= 1024 and number % 1 == 0


def _as_declared(x: Node | list[Node], declared: graph.Value) -> Node | list[Node]:
    """The program states each result's dtype, so the operators need not attend to it."""
    if x is None or isinstance(x, list):
        return x
    kind, shape = graph.type_of(declared)
    require(kind in _TYPES, f"tensors of type {kind[4:]}")
    require(rank(x) == len(shape), "a result with other axes than its own")
    return output(x if x.get_element_type() == _TYPES[kind] else ops.convert(x, _TYPES[kind]))

"""Reads what a saved program declares, in Paddle 2's `.pdmodel` and Paddle 3's `.json`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from ..arrays.compat import paddle
from .graph import Graph, attribute, attributes, is_float64, parameter_name, results, type_of
from .specs import InputSpec

proto = paddle.base.proto.framework_pb2

# By number in the VarType of Paddle's framework.proto.
DTYPES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64",
    20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
}  # fmt: skip
_DENSE_TENSOR = 7
_UNSTORED = "__non_persistable"  # Ends the name of a parameter that is scratch space, as an LSTM's.

OldOperator = Any  # An OpDesc of a .pdmodel.


class Program(NamedTuple):
    inputs: list[InputSpec]
    output_count: int
    parameters: dict[str, list[int]]  # Shapes by name.
    operators: frozenset[str]
    has_branches: bool  # Or loops.
    has_float64: bool
    output_shapes: list[list[int]]  # -1 is a free side.


def read_json(content: bytes) -> Program:
    graph = Graph(content)
    declared = (attributes(op) for op in graph if op["#"] == "1.data")
    inputs = [InputSpec.of(found["name"], found["shape"], found["dtype"]) for found in declared]
    shapes = {parameter_name(op): type_of(op["O"])[1] for op in graph if op["#"] == "p"}
    fetched = [value for op in graph.fetches() for value in results(op)]
    return Program(
        inputs,
        output_count=len(graph.fetches()),
        parameters={name: shape for name, shape in shapes.items() if not name.endswith(_UNSTORED)},
        operators=frozenset(op["#"] for op in graph),
        has_branches=len(graph.blocks) > 1,
        has_float64=any(is_float64(value) for op in graph for value in results(op)),
        output_shapes=[type_of(x)[1] if x["TT"]["#"] == "0.t_dtensor" else [] for x in fetched],
    )


def read_pdmodel(content: bytes) -> Program:
    blocks = proto.ProgramDesc.FromString(content).blocks
    ops = [op for block in blocks for op in block.ops]
    dense = [var for block in blocks for var in block.vars if var.type.type == _DENSE_TENSOR]
    # The field's name differs between Paddle's versions; its place does not.
    tensors = {var.name: var.type.ListFields()[-1][1].tensor for var in dense}
    feeds = {
        entry.i: op.outputs[0].arguments[0]
        for op in ops
        for entry in op.attrs
        if (op.type, entry.name) == ("feed", "col")
    }
    fetched = [op.inputs[0].arguments[0] for op in ops if op.type == "fetch"]
    inputs = [
        InputSpec.of(name, tensors[name].dims, DTYPES[tensors[name].data_type])
        for _, name in sorted(feeds.items())
    ]
    return Program(
        inputs,
        output_count=len(fetched),
        parameters={var.name: list(tensors[var.name].dims) for var in dense if var.persistable},
        operators=frozenset(op.type for op in ops),
        has_branches=len(blocks) > 1,
        has_float64=any(DTYPES.get(x.data_type) == "float64" for x in tensors.values()),
        output_shapes=[list(tensors[name].dims) if name in tensors else [] for name in fetched],
    )


def pdmodel_operators(content: bytes) -> list[OldOperator]:
    return [op for block in proto.ProgramDesc.FromString(content).blocks for op in block.ops]


def pdmodel_to_json(content: bytes, path: Path) -> None:
    """Write a Paddle 2 program in the form that Paddle 3's `jit.load` reads."""
    program = paddle.pir.translate_to_pir(paddle.base.core.ProgramDesc(content))
    paddle.base.core.serialize_pir_program(program, str(path))
    graph = Graph(path.read_bytes())
    ops = graph.main
    # Paddle's translation leaves `feed` operators, where its loader expects `data` in order.
    feeds = {attributes(op)["name"]: op for op in ops if op["#"] == "1.feed"}
    for spec in reversed(read_pdmodel(content).inputs):
        data = [
            attribute("name", "0.a_str", spec.name),
            attribute("shape", "1.a_intarray", [side or -1 for side in spec.shape]),
            attribute("dtype", "1.a_dtype", spec.dtype),
            attribute("place", "1.a_place", [0, 0, ""]),
        ]
        ops.remove(feeds[spec.name])
        ops.insert(0, {**feeds[spec.name], "#": "1.data", "A": data})
    path.write_bytes(bytes(graph))

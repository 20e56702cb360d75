"""Reads what a saved program declares, in Paddle 2's `.pdmodel` and Paddle 3's `.json`."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..compat import paddle
from ..models import InputSpec
from . import onednn

Operator = dict[str, Any]  # As a .json program holds it.

proto = paddle.base.proto.framework_pb2

# By number in the VarType of Paddle's framework.proto.
DTYPES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64",
    20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
}  # fmt: skip
_DENSE_TENSOR = 7


class Program(NamedTuple):
    inputs: list[InputSpec]
    output_count: int
    parameters: dict[str, list[int]]  # Shapes by name.
    operators: frozenset[str]
    unlike: frozenset[str]  # Operators that oneDNN would compute otherwise, at least once.

    @property
    def resizes(self) -> set[str]:
        return {op for op in self.operators if op.removeprefix("1.").startswith(onednn.RESIZES)}


def read_json(content: bytes) -> Program:
    ops = list(json_operators(json.loads(content)["program"]))
    names = [op["#"] for op in ops]
    declared = (attributes(op) for op in ops if op["#"] == "1.data")
    inputs = [InputSpec.of(found["name"], found["shape"], found["dtype"]) for found in declared]
    parameters = {op["A"][3]: op["O"]["TT"]["D"][1] for op in ops if op["#"] == "p"}
    unlike = frozenset(op["#"] for op in ops if not is_alike_in_json(op))
    return Program(inputs, names.count("1.fetch"), parameters, frozenset(names), unlike)


def json_blocks(parent: dict[str, Any]) -> Iterator[list[Operator]]:
    for region in parent.get("regions", ()):
        for block in region.get("blocks") or ():
            yield block["ops"]
            for op in block["ops"]:
                yield from json_blocks(op)


def json_operators(program: dict[str, Any]) -> Iterator[Operator]:
    return (op for block in json_blocks(program) for op in block)


def attributes(op: Operator) -> dict[str, Any]:
    return {entry["N"]: entry["AT"].get("D") for entry in op["A"]}


def attribute(name: str, kind: str, value: Any) -> dict[str, Any]:
    return {"N": name, "AT": {"#": kind, "D": value}}


def is_alike_in_json(op: Operator) -> bool:
    """Whether oneDNN gives the same numbers for an operator. It leaves float64 alone."""
    if op["#"].endswith(onednn.RESIZES):
        found, is_computed = attributes(op), op["I"][3]["%"] != 0
        scale = [item["D"] for item in found["scale"] or ()]
        return onednn.resizes_alike(op["#"], found, None if is_computed else scale)
    if op["#"] == "1.pool2d":
        found, (kind, shape, *_) = attributes(op), op["O"][0]["TT"]["D"]
        size = shape[1:3] if found["data_format"] == "NHWC" else shape[2:]
        return kind["#"] == "0.t_f64" or onednn.pools_alike(found, size)
    return True


def read_pdmodel(content: bytes) -> Program:
    blocks = proto.ProgramDesc.FromString(content).blocks
    ops = [op for block in blocks for op in block.ops]
    dense = [var for block in blocks for var in block.vars if var.type.type == _DENSE_TENSOR]
    # The field's name differs between Paddle's versions; its place does not.
    tensors = {var.name: var.type.ListFields()[-1][1].tensor for var in dense}
    feeds = {_fields(op)["col"].i: op.outputs[0].arguments[0] for op in ops if op.type == "feed"}
    inputs = [
        InputSpec.of(name, tensors[name].dims, DTYPES[tensors[name].data_type])
        for _, name in sorted(feeds.items())
    ]
    parameters = {var.name: list(tensors[var.name].dims) for var in dense if var.persistable}
    names = [op.type for op in ops]
    unlike = frozenset(op.type for op in ops if not _is_alike_in_pdmodel(op))
    return Program(inputs, names.count("fetch"), parameters, frozenset(names), unlike)


def _fields(op: Any) -> dict[str, Any]:
    """An attribute that an old program lacks reads as zero, false or empty."""
    return defaultdict(proto.OpDesc.Attr, {entry.name: entry for entry in op.attrs})


def _is_alike_in_pdmodel(op: Any) -> bool:
    if op.type.startswith(onednn.RESIZES):
        found = _fields(op)
        options = {
            "align_corners": found["align_corners"].b,
            "align_mode": found["align_mode"].i,
            "data_format": found["data_layout"].s,
        }
        is_computed = any(x.parameter == "Scale" and x.arguments for x in op.inputs)
        scale = [*found["scale"].floats, found["scale"].f]
        return onednn.resizes_alike(op.type, options, None if is_computed else scale)
    if op.type == "pool2d":
        found = _fields(op)
        options = {name: found[name].b for name in ("adaptive", "exclusive", "ceil_mode")}
        options.update({name: found[name].s for name in ("pooling_type", "padding_algorithm")})
        return onednn.pools_alike(options, found["ksize"].ints)
    return op.type != "elementwise_div"  # It swaps the operands if the first is broadcast.


def pdmodel_to_json(content: bytes, path: Path) -> None:
    """Write a Paddle 2 program in the form that Paddle 3's `jit.load` reads."""
    program = paddle.pir.translate_to_pir(paddle.base.core.ProgramDesc(content))
    paddle.base.core.serialize_pir_program(program, str(path))
    document = json.loads(path.read_bytes())
    ops = next(json_blocks(document["program"]))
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
    path.write_text(json.dumps(document), "utf-8")

"""Reads what a saved program declares, in Paddle 2's `.pdmodel` and Paddle 3's `.json`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..compat import paddle
from ..models import InputSpec

Operator = dict[str, Any]  # As a .json program holds it.

proto = paddle.base.proto.framework_pb2

# By number in the VarType of Paddle's framework.proto.
DTYPES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64",
    20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
}  # fmt: skip
_DENSE_TENSOR = 7
_RESIZES = ("bilinear_interp", "nearest_interp")  # Those that oneDNN has its own version of.


class Program(NamedTuple):
    inputs: list[InputSpec]
    output_count: int
    parameters: dict[str, list[int]]  # Shapes by name.
    resizes: list[bool]  # For each resize, whether oneDNN's gives the same numbers.


def read_json(content: bytes) -> Program:
    ops = list(json_operators(json.loads(content)["program"]))
    inputs, resizes = [], []
    for op in ops:
        if op["#"] == "1.data":
            found = attributes(op)
            inputs.append(InputSpec.of(found["name"], found["shape"], found["dtype"]))
        elif op["#"].endswith(_RESIZES):
            resizes.append(is_plain_json_resize(op))
    parameters = {op["A"][3]: op["O"]["TT"]["D"][1] for op in ops if op["#"] == "p"}
    return Program(inputs, sum(op["#"] == "1.fetch" for op in ops), parameters, resizes)


def json_operators(parent: dict[str, Any]) -> Iterator[Operator]:
    for region in parent.get("regions", ()):
        for block in region.get("blocks") or ():
            for op in block["ops"]:
                yield op
                yield from json_operators(op)


def attributes(op: Operator) -> dict[str, Any]:
    return {attribute["N"]: attribute["AT"].get("D") for attribute in op["A"]}


def is_plain_json_resize(op: Operator) -> bool:
    found = attributes(op)
    scale = [item["D"] for item in found["scale"] or ()]
    return _is_plain_resize(op["#"], found, scale, op["I"][3]["%"] != 0)


def read_pdmodel(content: bytes) -> Program:
    blocks = proto.ProgramDesc.FromString(content).blocks
    ops = [op for block in blocks for op in block.ops]
    dense = [var for block in blocks for var in block.vars if var.type.type == _DENSE_TENSOR]
    # The field's name differs between Paddle's versions; its place does not.
    tensors = {var.name: var.type.ListFields()[-1][1].tensor for var in dense}
    feeds, resizes = {}, []
    for op in ops:
        found = {attribute.name: attribute for attribute in op.attrs}
        if op.type == "feed":
            feeds[found["col"].i] = op.outputs[0].arguments[0]
        elif op.type.startswith(_RESIZES):
            options = {
                "align_corners": found["align_corners"].b,
                "align_mode": found["align_mode"].i,
            }
            scale = [*found["scale"].floats, found["scale"].f] if "scale" in found else []
            computed = any(x.parameter == "Scale" and x.arguments for x in op.inputs)
            resizes.append(_is_plain_resize(op.type, options, scale, computed))
    inputs = [
        InputSpec.of(name, tensors[name].dims, DTYPES[tensors[name].data_type])
        for _, name in sorted(feeds.items())
    ]
    parameters = {var.name: list(tensors[var.name].dims) for var in dense if var.persistable}
    return Program(inputs, sum(op.type == "fetch" for op in ops), parameters, resizes)


def _is_plain_resize(op: str, options: dict[str, Any], scale: list[float], computed: bool) -> bool:
    """oneDNN always samples at pixel centres, by the ratio of the two sizes."""
    if options["align_corners"] or computed or any(factor % 1 for factor in scale):
        return False
    return any(factor > 0 for factor in scale) if "nearest" in op else options["align_mode"] == 0


def pdmodel_to_json(content: bytes, path: Path) -> None:
    """Write a Paddle 2 program in the form that Paddle 3's `jit.load` reads."""
    program = paddle.pir.translate_to_pir(paddle.base.core.ProgramDesc(content))
    paddle.base.core.serialize_pir_program(program, str(path))
    document = json.loads(path.read_bytes())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    # Paddle's translation leaves `feed` operators, where its loader expects `data` in order.
    feeds = {attributes(op)["name"]: op for op in ops if op["#"] == "1.feed"}
    for spec in reversed(read_pdmodel(content).inputs):
        fields = {
            "name": {"#": "0.a_str", "D": spec.name},
            "shape": {"#": "1.a_intarray", "D": [side or -1 for side in spec.shape]},
            "dtype": {"#": "1.a_dtype", "D": spec.dtype},
            "place": {"#": "1.a_place", "D": [0, 0, ""]},
        }
        data = [{"N": name, "AT": value} for name, value in fields.items()]
        ops.remove(feeds[spec.name])
        ops.insert(0, {**feeds[spec.name], "#": "1.data", "A": data})
    path.write_text(json.dumps(document), "utf-8")

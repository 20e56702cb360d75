"""The last operators before each output of a saved program, in one vocabulary for both formats."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import graph as json_graph
from .programs import DTYPES, OldOperator, proto


class Node(NamedTuple):
    """An operator, with Paddle 3's names for it and its options."""

    name: str
    options: dict[str, Any]  # Those that are only known at run time are None.
    rank: int  # Of its result.
    source_rank: int  # Of its first input.
    dtype: str  # Of its result.
    op: Any  # As the program holds it.


class JsonTails:
    """Of a `.json` program."""

    # The options that Paddle 3 gives as a second input.
    OPERANDS = (("argmax", "axis"), ("squeeze", "axis"), ("unsqueeze", "axis"), ("scale", "scale"))

    def __init__(self, content: bytes) -> None:
        self.graph = json_graph.Graph(content)
        self.fetches = sorted(self.graph.fetches(), key=lambda op: json_graph.attributes(op)["col"])

    def __bytes__(self) -> bytes:
        return bytes(self.graph)

    def leading_to(self, op: json_graph.Operator) -> Iterator[Node]:
        """The operators that lead to `op` through first inputs, the nearest first."""
        number = json_graph.inputs(op)[0]
        op = self.graph.maker(number)
        while sources := json_graph.inputs(op):
            types = [self.graph.value(n)["TT"] for n in (number, sources[0]) if n]
            if [found["#"] for found in types] != ["0.t_dtensor"] * 2:
                return
            name, options = op["#"].removeprefix("1.").rstrip("_"), json_graph.attributes(op)
            if operand := dict(self.OPERANDS).get(name):
                options[operand] = self._constant(sources[1])
            tag, shape = json_graph.type_of(self.graph.value(number))
            source_shape = json_graph.type_of(self.graph.value(sources[0]))[1]
            yield Node(name, options, len(shape), len(source_shape), _dtype_name(tag), op)
            number, op = sources[0], self.graph.maker(sources[0])

    def _constant(self, number: int) -> Any:
        op = self.graph.maker(number)
        is_constant = op["#"] in ("1.full", "1.full_int_array")
        return json_graph.attributes(op)["value"] if is_constant else None

    def cut(self, fetch: json_graph.Operator, tail: list[Node]) -> None:
        """Fetch a copy of what goes into the tail, and drop those of its operators left unused."""
        ops, source = self.graph.main, json_graph.inputs(tail[-1].op)[0]
        copied = self.graph.new_value(*json_graph.type_of(self.graph.value(source)))
        copy = {**tail[-1].op, "#": "1.assign", "A": [], "I": [{"%": source}], "O": [copied]}
        ops.insert(ops.index(tail[-1].op), copy)
        fetch["I"], fetch["O"][0]["TT"] = [{"%": copied["%"]}], copied["TT"]
        for node in tail:
            if not any(node.op["O"][0]["%"] in json_graph.inputs(op) for op in self.graph):
                ops.remove(node.op)


def _dtype_name(tag: str) -> str:
    """Turn "0.t_i32" into "int32"."""
    prefixes = {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint"}
    return re.sub(r"^b?f|^u?i", lambda found: prefixes[found[0]], tag.removeprefix("0.t_"))


class PdmodelTails:
    """Of a `.pdmodel` program, whose variables have names and may be written more than once."""

    def __init__(self, content: bytes) -> None:
        self.program = proto.ProgramDesc.FromString(content)
        self.block = self.program.blocks[0]
        self.ops = list(self.block.ops)
        self.variables = {variable.name: variable for variable in self.block.vars}
        fetches = [op for op in self.ops if op.type == "fetch"]
        self.fetches = sorted(fetches, key=lambda op: _options(op)["col"])

    def __bytes__(self) -> bytes:
        del self.block.ops[:]
        self.block.ops.extend(self.ops)
        return self.program.SerializeToString()

    def leading_to(self, op: OldOperator) -> Iterator[Node]:
        """The operators that lead to `op` through first inputs, the nearest first."""
        wanted = _source(op)
        for maker in reversed(self.ops[: self._position(op)]):
            if wanted not in _names(maker.outputs):
                continue
            result, source = self._tensor(wanted), self._tensor(_source(maker))
            if result is None or source is None:
                return
            name = re.sub(r"_v2$|2$", "", maker.type).removeprefix("elementwise_")
            ranks = len(result.dims), len(source.dims)
            dtype = DTYPES[result.data_type]
            yield Node(name.replace("arg_max", "argmax"), _options(maker), *ranks, dtype, maker)
            wanted = _source(maker)

    def _position(self, op: OldOperator) -> int:
        return next(index for index, other in enumerate(self.ops) if other is op)

    def _tensor(self, name: str) -> Any:
        """A dense tensor's description. Its field's name differs between Paddle's versions."""
        fields = self.variables[name].type.ListFields() if name in self.variables else []
        return fields[-1][1].tensor if len(fields) == 2 and fields[-1][0].number == 3 else None

    def cut(self, fetch: OldOperator, tail: list[Node]) -> None:
        """Fetch a copy of what goes into the tail, and drop those of its operators left unused."""
        source = _source(tail[-1].op)
        copied = self.block.vars.add()
        copied.CopyFrom(self.variables[source])
        copied.name, copied.persistable = f"scores_of_output_{_options(fetch)['col']}", False
        self.variables[copied.name] = copied
        copy = proto.OpDesc(type="assign")
        copy.inputs.add(parameter="X", arguments=[source])
        copy.outputs.add(parameter="Out", arguments=[copied.name])
        self.ops.insert(self._position(tail[-1].op), copy)
        reader = fetch
        # Paddle 2's `jit.load` orders the outputs by these operators, so they have to stay.
        if _source(fetch).startswith("save_infer_model/scale_"):
            self.variables[_source(fetch)].type.CopyFrom(copied.type)
            reader, tail = tail[0].op, tail[1:]
        next(slot for slot in reader.inputs if slot.parameter == "X").arguments[0] = copied.name
        for node in tail:
            position = self._position(node.op)
            read = {name for op in self.ops[position + 1 :] for name in _names(op.inputs)}
            if read.isdisjoint(_names(node.op.outputs)):
                del self.ops[position]


def _names(slots: Any) -> list[str]:
    return [name for slot in slots for name in slot.arguments]


def _source(op: OldOperator) -> str:
    """The name of an operator's first input, or "" if it has none or several."""
    names = _names(slot for slot in op.inputs if slot.parameter in ("X", "Input"))
    return names[0] if len(names) == 1 else ""


def _options(op: OldOperator) -> dict[str, Any]:
    renamed = {"axes": "axis", "data_layout": "data_format"}
    if op.type.startswith("transpose"):
        renamed["axis"] = "perm"
    fields = {proto.INT: "i", proto.LONG: "l", proto.FLOAT: "f", proto.FLOAT64: "float64"}
    fields |= {proto.INTS: "ints", proto.BOOLEAN: "b", proto.STRING: "s"}
    options = {
        renamed.get(entry.name, entry.name): getattr(entry, fields.get(entry.type, ""), None)
        for entry in op.attrs
    }
    # A tensor, where one is given, overrides the option.
    overridden = {"ScaleTensor": "scale", "AxesTensor": "axis", "AxesTensorList": "axis"}
    given = (slot.parameter for slot in op.inputs if slot.arguments)
    return options | {overridden[name]: None for name in given if name in overridden}

"""Reads and edits saved programs: Paddle 3's `.json` and Paddle 2's `.pdmodel`.

Only this file knows how the two are stored. Everything else works on a program's `Graph`.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ..arrays.compat import paddle
from ..support.atomic import scratch_folder
from .graph import Graph, Operator, Variable
from .specs import InputSpec

proto = paddle.base.proto.framework_pb2

Json = dict[str, Any]
Message = Any  # A part of a `.pdmodel`, as Paddle's framework.proto describes it.
Bypasses = Mapping[Operator, Operator]
Format = TypeVar("Format", bound="Program")

_UNSTORED = "__non_persistable"  # Ends the name of a parameter that is scratch space, as an LSTM's.


@dataclass(frozen=True, repr=False)
class Program:
    """The bytes of a program's file, and what they declare."""

    content: bytes
    graph: Graph
    inputs: list[InputSpec]
    output_count: int

    @classmethod
    def read(cls: type[Format], content: bytes) -> Format:
        graph = Graph(cls._blocks(content))
        inputs = [
            InputSpec.of(name, x.shape, str(x.dtype), graph.channels_last(x))
            for name, x in graph.inputs.items()
        ]
        return cls(content, graph, inputs, len(graph.fetches))

    def __deepcopy__(self, memo: object) -> Program:
        return self  # It never changes, and a graph is slow to copy.

    @property
    def output_shapes(self) -> list[list[int]]:
        """-1 is a free side."""
        return [list(op.source.shape) if op.source.dtype else [] for op in self.graph.fetches]

    @property
    def parameters(self) -> dict[str, list[int]]:
        """The shape of each tensor in the file of weights, by name."""
        found = (op for op in self.graph.operators if op.name == "parameter")
        shapes = {op.attributes["name"]: list(op.result.shape) for op in found}
        return {name: shape for name, shape in shapes.items() if not name.endswith(_UNSTORED)}

    @staticmethod
    def _blocks(content: bytes) -> list[list[Operator]]:
        raise NotImplementedError

    def with_outputs(self, variables: Sequence[Variable]) -> Program:
        """The same program with these as further outputs, after its own."""
        raise NotImplementedError

    def with_bypasses(self, bypasses: Bypasses, dropped: Collection[Operator]) -> Program:
        """The program without `dropped`. Each key reads a copy of its value's input instead."""
        raise NotImplementedError


# Paddle 3's format

_JSON_DTYPES = {
    "bool": "bool", "i8": "int8", "ui8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64",
    "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "c64": "complex64",
    "c128": "complex128",
}  # fmt: skip
_JSON_NAMES = {
    "p": "parameter", "0.combine": "builtin.combine", "0.split": "builtin.split",
    "0.shadow_output": "fetch",
}  # fmt: skip
# The attributes that this format gives as an operator's second input.
_SECOND_INPUTS = {
    "argmax": "axis", "squeeze": "axis", "unsqueeze": "axis", "scale": "scale",
    "pool2d": "kernel_size",
}  # fmt: skip


class JsonProgram(Program):
    """An operator is "#", with attributes "A", inputs "I" and outputs "O". Values go by number."""

    @staticmethod
    def _blocks(content: bytes) -> list[list[Operator]]:
        variables: dict[int, Variable] = {}
        constants: dict[Variable | None, object] = {}

        def read(position: int, op: Json) -> Operator:
            name = _JSON_NAMES.get(op["#"]) or op["#"].removeprefix("1.").removesuffix("_")
            numbers = [operand["%"] for operand in op.get("I", ())]
            inputs = [variables.setdefault(n, Variable(n)) if n else None for n in numbers]
            outputs = [Variable(x["%"], *_json_type(x["TT"])) for x in _json_results(op)]
            variables.update((int(x.key), x) for x in outputs)
            if name == "parameter":
                attributes = {"name": op["A"][3]}
            else:
                attributes = {entry["N"]: _json_value(entry["AT"]) for entry in op.get("A", ())}
            if name in ("full", "full_int_array"):
                constants[outputs[0]] = attributes["value"]
            if name in _SECOND_INPUTS and len(inputs) > 1:
                attributes[_SECOND_INPUTS[name]] = constants.get(inputs[1])
            return Operator(name, inputs, outputs, attributes, op["#"], position)

        blocks = _json_blocks(json.loads(content)["program"])
        return [[read(position, op) for position, op in enumerate(ops)] for ops in blocks]

    def with_outputs(self, variables: Sequence[Variable]) -> Program:
        document, ops = _open_json(self.content)
        fetch, numbers = ops[self.graph.fetches[0].position], self._new_numbers()
        for column, x in enumerate(variables, len(self.graph.fetches)):
            name = _json_attribute("name", "0.a_str", f"added_{column}")
            attributes = [name, _json_attribute("col", "0.a_i32", column)]
            result = {"%": next(numbers), "TT": self._declared_type(ops, x)}
            ops.append({**fetch, "A": attributes, "I": [{"%": x.key}], "O": [result]})
        return self.read(json.dumps(document).encode())

    def with_bypasses(self, bypasses: Bypasses, dropped: Collection[Operator]) -> Program:
        document, ops = _open_json(self.content)
        numbers, places = self._new_numbers(), _places(ops, dropped)
        for reader, first in bypasses.items():
            result = {"%": next(numbers), "TT": self._declared_type(ops, first.source)}
            copy = {"#": "1.assign", "A": [], "I": [{"%": first.source.key}], "O": [result]}
            places[first.position].insert(0, {**ops[first.position], **copy})
            ops[reader.position]["I"][0] = {"%": result["%"]}
            ops[reader.position]["O"][0]["TT"] = result["TT"]
        ops[:] = itertools.chain(*places)
        return self.read(json.dumps(document).encode())

    def _new_numbers(self) -> Iterator[int]:
        return itertools.count(max(int(x.key) for x in self.graph.makers) + 1)

    def _declared_type(self, ops: list[Json], x: Variable) -> Json:
        results = _json_results(ops[self.graph.makers[x].position])
        return next(result["TT"] for result in results if result["%"] == x.key)


def _open_json(content: bytes) -> tuple[Json, list[Json]]:
    """The whole document, and the operators of its main block."""
    document = json.loads(content)
    return document, next(_json_blocks(document["program"]))


def _json_blocks(parent: Json) -> Iterator[list[Json]]:
    for region in parent.get("regions", ()):
        for block in region.get("blocks") or ():
            yield block["ops"]
            for op in block["ops"]:
                yield from _json_blocks(op)


def _json_results(op: Json) -> list[Json]:
    return [op["O"]] if op["#"] == "p" else op.get("O", [])


def _json_type(declared: Json) -> tuple[str | None, tuple[int, ...]]:
    if declared["#"] == "0.t_dtensor":
        dtype = declared["D"][0]["#"].removeprefix("0.t_")
        return _JSON_DTYPES.get(dtype, dtype), tuple(declared["D"][1])
    if declared["#"] == "0.t_vec" and declared.get("D"):
        return None, _json_type(declared["D"][0])[1]
    return None, ()


def _json_value(typed: Json) -> object:
    if typed["#"] == "0.a_array":
        return [_json_value(item) for item in typed.get("D") or ()]
    return float(typed["VD"]) if "VD" in typed else typed.get("D")  # JSON has no infinity or NaN.


def _json_attribute(name: str, tag: str, value: object) -> Json:
    return {"N": name, "AT": {"#": tag, "D": value}}


def _places(ops: Sequence[Message], dropped: Collection[Operator]) -> list[list[Message]]:
    """A list for each position in a block, so that an edit moves no other operator."""
    positions = {op.position for op in dropped}
    return [[] if position in positions else [op] for position, op in enumerate(ops)]


# Paddle 2's format

DTYPES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64",
    20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
}  # fmt: skip
_DENSE_TENSOR = 7
_ATTRIBUTE_FIELDS = {
    proto.INT: "i", proto.LONG: "l", proto.FLOAT: "f", proto.FLOAT64: "float64", proto.STRING: "s",
    proto.BOOLEAN: "b", proto.INTS: "ints", proto.LONGS: "longs", proto.FLOATS: "floats",
    proto.FLOAT64S: "float64s", proto.STRINGS: "strings", proto.BOOLEANS: "bools",
    proto.SCALAR: "scalar", proto.SCALARS: "scalars",
}  # fmt: skip

# Paddle 3's names, where they differ by more than a prefix or a suffix.
_OPERATOR_NAMES = {
    "feed": "data", "arg_max": "argmax", "flatten_contiguous_range": "flatten",
    "elementwise_sub": "subtract", "elementwise_mul": "multiply", "elementwise_div": "divide",
    "elementwise_max": "maximum", "elementwise_min": "minimum", "sum": "add_n", "mean": "mean_all",
    "mul": "matmul_with_flatten", "reshape2": "reshape", "flatten2": "flatten",
    "squeeze2": "squeeze", "unsqueeze2": "unsqueeze", "transpose2": "transpose",
    "elementwise_floordiv": "floor_divide", "elementwise_mod": "remainder", "range": "arange",
    "fill_constant": "full_with_tensor", "fill_any_like": "full_like", "top_k_v2": "topk",
    "grid_sampler": "grid_sample", "hard_sigmoid": "hardsigmoid", "hard_swish": "hardswish",
    "brelu": "hardtanh",
}  # fmt: skip
_ATTRIBUTE_NAMES = {
    "data_layout": "data_format", "ksize": "kernel_size", "keep_dim": "keepdim", "dim": "axis",
    "trans_x": "transpose_x", "trans_y": "transpose_y", "transpose_X": "transpose_x",
    "transpose_Y": "transpose_y", "dropout_implementation": "mode",
}  # fmt: skip
_OWN_ATTRIBUTE_NAMES = {
    "leaky_relu": {"alpha": "negative_slope"},
    "pad3d": {"value": "pad_value"},
    "pow": {"factor": "y"},
    "transpose": {"axis": "perm"},
    "squeeze": {"axes": "axis"},
    "unsqueeze": {"axes": "axis"},
}
_OVERRIDING_INPUTS = {"ScaleTensor": "scale", "AxesTensor": "axis", "AxesTensorList": "axis"}
_FIRST_SLOTS = ("X", "Input", "BBoxes", "Out", "Output", "Y", "Filter", "Boxes", "Scores", "Index")


class PdmodelProgram(Program):
    """Inputs and outputs lie in named slots. Variables go by name, and may be written again."""

    @staticmethod
    def _blocks(content: bytes) -> list[list[Operator]]:
        blocks = proto.ProgramDesc.FromString(content).blocks
        dense = [x for block in blocks for x in block.vars if x.type.type == _DENSE_TENSOR]
        types = {x.name: _pdmodel_type(x) for x in dense}
        latest: dict[str, Variable] = {}

        def write(name: str) -> Variable:
            latest[name] = Variable(name, *types.get(name, ()))
            return latest[name]

        def read(position: int, op: Message) -> Operator:
            name = _OPERATOR_NAMES.get(op.type)
            name = name or re.sub(r"^elementwise_(?=add)|^reduce_|_v2$", "", op.type)
            inputs = [latest.get(x) or write(x) for x in _arguments(op.inputs)]
            slots = {x.parameter: [*map(latest.__getitem__, x.arguments)] for x in op.inputs}
            outputs = [write(x) for x in _arguments(op.outputs)]
            attributes = _pdmodel_attributes(op, name)
            if name == "data":
                attributes["name"] = outputs[0].key
            return Operator(name, inputs, outputs, attributes, op.type, position, slots)

        stored = [x.name for x in dense if x.persistable]
        parameters = [Operator("parameter", [], [write(x)], {"name": x}) for x in stored]
        main, *others = ([read(at, op) for at, op in enumerate(block.ops)] for block in blocks)
        return [parameters + main, *others]

    def with_outputs(self, variables: Sequence[Variable]) -> Program:
        program = proto.ProgramDesc.FromString(self.content)
        ops = program.blocks[0].ops
        for column, x in enumerate(variables, len(self.graph.fetches)):
            fetch = ops.add()
            fetch.CopyFrom(ops[self.graph.fetches[0].position])
            fetch.inputs[0].arguments[0] = x.key
            next(entry for entry in fetch.attrs if entry.name == "col").i = column
        return self.read(program.SerializeToString())

    def with_bypasses(self, bypasses: Bypasses, dropped: Collection[Operator]) -> Program:
        program = proto.ProgramDesc.FromString(self.content)
        block = program.blocks[0]
        ops, declared = list(block.ops), {x.name: x for x in block.vars}
        places = _places(ops, dropped)
        for number, (reader, first) in enumerate(bypasses.items()):
            result = block.vars.add()
            result.CopyFrom(declared[first.source.key])
            result.name, result.persistable = f"scores_of_output_{number}", False
            copy = proto.OpDesc(type="assign")
            copy.inputs.add(parameter="X", arguments=[first.source.key])
            copy.outputs.add(parameter="Out", arguments=[result.name])
            places[first.position].insert(0, copy)
            slot = next(slot for slot in ops[reader.position].inputs if slot.parameter == "X")
            slot.arguments[0] = result.name
            if reader.name != "fetch":
                declared[reader.result.key].type.CopyFrom(result.type)
        del block.ops[:]
        block.ops.extend(itertools.chain(*places))
        return self.read(program.SerializeToString())

    def write_as_json(self, path: Path) -> None:
        """Write it in the form that Paddle 3's `jit.load` reads."""
        translated = paddle.pir.translate_to_pir(paddle.base.core.ProgramDesc(self.content))
        paddle.base.core.serialize_pir_program(translated, str(path))
        document, ops = _open_json(path.read_bytes())
        # Paddle's translation leaves `feed` operators, where its loader expects `data` in order.
        main = JsonProgram._blocks(path.read_bytes())[0]
        feeds = {op.attributes["name"]: ops[op.position] for op in main if op.name == "feed"}
        for spec in reversed(self.inputs):
            attributes = [
                _json_attribute("name", "0.a_str", spec.name),
                _json_attribute("shape", "1.a_intarray", [side or -1 for side in spec.shape]),
                _json_attribute("dtype", "1.a_dtype", spec.dtype),
                _json_attribute("place", "1.a_place", [0, 0, ""]),
            ]
            ops.remove(feeds[spec.name])
            ops.insert(0, {**feeds[spec.name], "#": "1.data", "A": attributes})
        path.write_text(json.dumps(document))


def _pdmodel_type(variable: Message) -> tuple[str | None, tuple[int, ...]]:
    tensor = variable.type.ListFields()[-1][1].tensor  # The field's name differs between versions.
    return DTYPES.get(tensor.data_type), tuple(tensor.dims)


def _arguments(slots: Sequence[Message]) -> list[str]:
    """The variables in an operator's slots, with the main ones first."""
    by_slot = {slot.parameter: slot.arguments for slot in slots}
    order = dict.fromkeys([*_FIRST_SLOTS, *by_slot])
    return [name for slot in order for name in by_slot.get(slot, ())]


def _pdmodel_attributes(op: Message, name: str) -> dict[str, object]:
    renamed = _ATTRIBUTE_NAMES | _OWN_ATTRIBUTE_NAMES.get(name, {})
    attributes: dict[str, object] = {}
    for entry in op.attrs:
        if not entry.name.startswith("op_"):  # Those only say which code made the operator.
            value = getattr(entry, _ATTRIBUTE_FIELDS.get(entry.type, ""), None)
            value = _pdmodel_value(value)
            if not re.fullmatch(r"(bool|int\d+|fp\d+)_values", entry.name):
                attributes[renamed.get(entry.name, entry.name)] = value
            elif value:  # There is one such list for each dtype, and the others are empty.
                attributes["values"] = value
    if digits := attributes.pop("str_value", ""):  # The number itself is rounded to float32.
        attributes["value"] = float(str(digits))
    for slot in op.inputs:
        if slot.arguments and slot.parameter in _OVERRIDING_INPUTS:
            attributes[_OVERRIDING_INPUTS[slot.parameter]] = None
    return attributes


def _pdmodel_value(stored: Message) -> object:
    if isinstance(stored, proto.Scalar):
        return stored.ListFields()[-1][1]
    if stored is None or isinstance(stored, (int, float, str)):
        return stored
    return [_pdmodel_value(item) for item in stored]


# Layers from `paddle.jit.load`

_of_layers: WeakKeyDictionary[paddle.nn.Layer, Program | None] = WeakKeyDictionary()


def of_loaded_layer(layer: paddle.nn.Layer) -> Program | None:
    """The program that a layer from `paddle.jit.load` holds, if Paddle can write it out again."""
    if layer not in _of_layers:
        program = None
        with suppress(OSError, RuntimeError, ValueError):
            program = _written_again(layer._program_holder_dict["forward"])
        _of_layers[layer] = program
    return _of_layers[layer]


def _written_again(holder: Any) -> Program:
    if not isinstance(holder.infer_program, paddle.base.core.ProgramDesc):
        with scratch_folder() as folder:
            path = Path(folder, "model.json")
            paddle.base.core.serialize_pir_program(holder.infer_program, str(path))
            return JsonProgram.read(path.read_bytes())
    # Paddle 2 has taken out the operators that mark the inputs and the outputs.
    program = proto.ProgramDesc.FromString(holder.infer_program.serialize_to_string())
    ops = program.blocks[0].ops
    for x in reversed(holder.input_descs):
        ops.insert(0, proto.OpDesc(type="feed"))
        ops[0].outputs.add(parameter="Out", arguments=[x.name()])
    for x in holder.output_descs:
        ops.add(type="fetch").inputs.add(parameter="X", arguments=[x.name()])
    return PdmodelProgram.read(program.SerializeToString())

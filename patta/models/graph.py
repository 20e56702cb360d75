"""Reads and edits the operators of a `.json` program. They name values by number; 0 is none."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

Operator = dict[str, Any]
Value = dict[str, Any]  # An operator's result: its number and its type.


class Graph:
    def __init__(self, content: bytes) -> None:
        self.document = json.loads(content)
        self.blocks = list(_blocks(self.document["program"]))
        self.main = self.blocks[0]

    def __iter__(self) -> Iterator[Operator]:
        return itertools.chain.from_iterable(self.blocks)

    def __bytes__(self) -> bytes:
        return json.dumps(self.document).encode()

    @cached_property
    def _makers(self) -> dict[int, Operator]:
        return {value["%"]: op for op in self for value in results(op)}

    @cached_property
    def _new_numbers(self) -> Iterator[int]:
        return itertools.count(max(self._makers) + 1)

    def maker(self, number: int) -> Operator:
        return self._makers[number]

    def value(self, number: int) -> Value:
        return next(value for value in results(self.maker(number)) if value["%"] == number)

    def new_value(self, tag: str, shape: list[int]) -> Value:
        described = {"#": "0.t_dtensor", "D": [{"#": tag}, shape, "NCHW", [], 0]}
        return {"%": next(self._new_numbers), "TT": described}

    def fetches(self) -> list[Operator]:
        return [op for op in self.main if op["#"] == "1.fetch"]

    def outputs(self) -> dict[int, int]:
        """The position of each value that the program returns."""
        return {inputs(op)[0]: attributes(op)["col"] for op in self.fetches()}

    def add_output(self, number: int) -> int:
        """Return a value too, and give its position."""
        if number not in self.outputs():
            fetches = self.fetches()
            name = attribute("name", "0.a_str", f"added_{len(fetches)}")
            options = [name, attribute("col", "0.a_i32", len(fetches))]
            result = self.new_value(*type_of(self.value(number)))
            self.main.append({**fetches[0], "A": options, "I": [{"%": number}], "O": [result]})
        return self.outputs()[number]


def _blocks(parent: dict[str, Any]) -> Iterator[list[Operator]]:
    for region in parent.get("regions", ()):
        for block in region.get("blocks") or ():
            yield block["ops"]
            for op in block["ops"]:
                yield from _blocks(op)


def attributes(op: Operator) -> dict[str, Any]:
    return {entry["N"]: _unwrapped(entry["AT"]) for entry in op["A"]}


def _unwrapped(typed: dict[str, Any]) -> Any:
    data = typed.get("D")
    return list(map(_unwrapped, data or ())) if typed["#"] == "0.a_array" else data


def attribute(name: str, tag: str, value: Any) -> dict[str, Any]:
    return {"N": name, "AT": {"#": tag, "D": value}}


def inputs(op: Operator) -> list[int]:
    return [operand["%"] for operand in op.get("I", ())]


def results(op: Operator) -> list[Value]:
    return [op["O"]] if op["#"] == "p" else op.get("O", [])


def type_of(value: Value) -> tuple[str, list[int]]:
    """A tensor's dtype, such as "0.t_f32", and its shape."""
    tag, shape, *_ = value["TT"]["D"]
    return tag["#"], shape


def is_float64(value: Value) -> bool:
    return value["TT"]["#"] == "0.t_dtensor" and type_of(value)[0] == "0.t_f64"


def parameter_name(op: Operator) -> str:
    return op["A"][3]

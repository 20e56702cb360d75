"""Takes the full-size end off a `.json` segmentation model, for OpenCV and NumPy to compute.

Such a model ends in a bilinear resize, which PaddleSeg's exports follow with a softmax or an
argmax. Paddle 3.3 has only plain loops for these, which can cost more than all the convolutions.
"""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np

from .. import arrays, functional
from . import programs
from .files import SavedModel
from .programs import Operator, attributes

Outputs = list[np.ndarray]


class Head(NamedTuple):
    """What remains to be done to one output."""

    position: int
    size: Callable[[Outputs], tuple[int, ...]]
    finish: Callable[[np.ndarray], np.ndarray]

    def run(self, outputs: Outputs) -> np.ndarray:
        x, size = outputs[self.position], self.size(outputs)
        if min(size) < 1:
            raise ValueError(f"Its last resize is to the size {list(size)}.")
        return self.finish(functional.resize(x, size, "linear"))


def cut(saved: SavedModel) -> tuple[SavedModel, list[Head]]:
    """The model without its heads. Sizes that it computes follow its own outputs."""
    if not any(saved.program.resizes):
        return saved, []
    document = json.loads(saved.content)
    graph = _Graph(document["program"])
    heads = [head for fetch in graph.fetches() if (head := graph.cut_head(fetch))]
    content = json.dumps(document).encode()
    return replace(saved, content=content, program=programs.read_json(content)), heads


def _class_ids(options: dict[str, Any], x: np.ndarray) -> np.ndarray:
    ids = arrays.argmax(x, 1).astype(options["dtype"], copy=False)
    return ids if options["keepdims"] else ids[:, 0]


class _Graph:
    """The operators of a `.json` program, which refer to values by number. 0 is no value."""

    def __init__(self, program: dict[str, Any]) -> None:
        self.ops: list[Operator] = program["regions"][0]["blocks"][0]["ops"]
        everywhere = list(programs.json_operators(program))
        self.uses = Counter(value for op in everywhere for value in _inputs(op))
        self.makers = {result["%"]: op for op in self.ops for result in _results(op)}
        self.last_value = max(result["%"] for op in everywhere for result in _results(op))

    def fetches(self) -> list[Operator]:
        return [op for op in self.ops if op["#"] == "1.fetch"]

    def cut_head(self, fetch: Operator) -> Head | None:
        chain = self._chain(fetch)
        finish = self._finish(chain[-1])
        if finish:
            chain += self._chain(chain[-1])
        resize = chain[-1]
        if resize["#"] != "1.bilinear_interp" or not programs.is_plain_json_resize(resize):
            return None
        source = self._result(_inputs(resize)[0])
        is_float32 = source["TT"]["D"][0]["#"] == "0.t_f32"
        is_shared = any(self.uses[_results(op)[0]["%"]] > 1 for op in chain)
        if is_shared or not is_float32 or attributes(resize)["data_format"] != "NCHW":
            return None
        self.ops[:] = [op for op in self.ops if all(op is not gone for gone in chain)]
        fetch["I"], fetch["O"][0]["TT"] = [{"%": source["%"]}], source["TT"]
        position = attributes(fetch)["col"]
        return Head(position, self._size(resize, fetch), finish or np.asarray)

    def _chain(self, op: Operator) -> list[Operator]:
        """Back from an operator to the first one that changes its first input."""
        chain = [self.makers[_inputs(op)[0]]]
        while chain[-1]["#"] == "1.assign":
            chain.append(self.makers[_inputs(chain[-1])[0]])
        return chain

    def _finish(self, op: Operator) -> Callable[[np.ndarray], np.ndarray] | None:
        """A softmax or an argmax over the classes."""
        if op["#"] == "1.softmax" and attributes(op)["axis"] == 1:
            return partial(arrays.softmax, axis=1)
        if op["#"] == "1.argmax" and not attributes(op)["flatten"]:
            axis = self.makers[_inputs(op)[1]]
            if axis["#"] == "1.full" and attributes(axis)["value"] == 1:
                return partial(_class_ids, attributes(op))
        return None

    def _size(self, resize: Operator, fetch: Operator) -> Callable[[Outputs], tuple[int, ...]]:
        """Paddle reads a list of sides first, then a size tensor, a scale, and fixed sides."""
        options, (_, size, sides, _) = attributes(resize), _inputs(resize)
        if sides or size:
            values = _inputs(self.makers[sides]) if sides else [size]
            places = [self._add_output(value, fetch) for value in values]
            return lambda outputs: tuple(int(side) for at in places for side in outputs[at].flat)
        scale, position = [int(item["D"]) for item in options["scale"]], attributes(fetch)["col"]
        if scale and min(scale) > 0:
            return lambda outputs: tuple(np.multiply(outputs[position].shape[2:], scale).tolist())
        return lambda outputs: (options["out_h"], options["out_w"])

    def _result(self, value: int) -> dict[str, Any]:
        return next(result for result in _results(self.makers[value]) if result["%"] == value)

    def _add_output(self, value: int, model: Operator) -> int:
        position = len(self.fetches())
        self.last_value += 1
        named = {"name": ("0.a_str", f"size_{position}"), "col": ("0.a_i32", position)}
        self.ops.append(
            {
                **model,
                "A": [{"N": name, "AT": {"#": kind, "D": x}} for name, (kind, x) in named.items()],
                "I": [{"%": value}],
                "O": [{**self._result(value), "%": self.last_value}],
            }
        )
        return position


def _inputs(op: Operator) -> list[int]:
    return [operand["%"] for operand in op.get("I", ())]


def _results(op: Operator) -> list[dict[str, Any]]:
    return [op["O"]] if op["#"] == "p" else op.get("O", [])

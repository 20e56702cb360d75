"""Reworks a `.json` program, so that a few operators do not keep the rest from running fast.

Paddle gives oneDNN all operators or none, so those that it must not get are hidden from it.

A segmentation model ends in a full-size head: a bilinear resize, which PaddleSeg's exports follow
with a softmax or an argmax. That is cut off, for OpenCV and NumPy to compute.
"""

from __future__ import annotations

import itertools
import json
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np

from .. import arrays, compat, functional
from . import onednn, programs
from .files import SavedModel
from .programs import Operator, attribute, attributes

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


def rework(saved: SavedModel) -> tuple[SavedModel, list[Head]]:
    """The model without its heads. Sizes that it computes for them follow its own outputs."""
    document = json.loads(saved.content)
    graph = _Graph(document["program"])
    heads = [head for fetch in graph.fetches() if (head := graph.cut_head(fetch))]
    graph.hide_from_onednn()
    content = json.dumps(document).encode()
    return replace(saved, content=content, program=programs.read_json(content)), heads


def _class_ids(options: dict[str, Any], x: np.ndarray) -> np.ndarray:
    ids = arrays.argmax(x, 1).astype(options["dtype"], copy=False)
    return ids if options["keepdims"] else ids[:, 0]


class _Graph:
    """The operators of a `.json` program, which refer to values by number. 0 is no value."""

    def __init__(self, program: dict[str, Any]) -> None:
        self.blocks = list(programs.json_blocks(program))
        self.ops = self.blocks[0]
        everywhere = list(programs.json_operators(program))
        self.uses = Counter(value for op in everywhere for value in _inputs(op))
        self.makers = {result["%"]: op for op in self.ops for result in _results(op)}
        self.new_values = itertools.count(
            1 + max(x["%"] for op in everywhere for x in _results(op))
        )

    def fetches(self) -> list[Operator]:
        return [op for op in self.ops if op["#"] == "1.fetch"]

    def hide_from_onednn(self) -> None:
        for block in self.blocks:
            block[:] = [new for op in block for new in self._hidden(op)]

    def _hidden(self, op: Operator) -> list[Operator]:
        if op["#"].endswith(onednn.RESIZES) and compat.ONEDNN_FAILS_ON_JSON_RESIZE:
            # oneDNN has no bicubic, and Paddle 3.3's kernel goes by `interp_method`, not by name.
            return [{**op, "#": "1.bicubic_interp"} if _is_float32(op["O"][0]) else op]
        if op["#"] != "1.pool2d" or programs.is_alike_in_json(op) or not _is_float32(op["O"][0]):
            return [op]
        (result,), (source, *others) = op["O"], op["I"]
        wide, pooled = self._float64([-1] * 4), self._float64(result["TT"]["D"][1])
        return [
            _cast(op, source, "float64", wide),
            {**op, "I": [{"%": wide["%"]}, *others], "O": [pooled]},
            _cast(op, pooled, "float32", result),
        ]

    def _float64(self, shape: list[int]) -> dict[str, Any]:
        kind = {"#": "0.t_dtensor", "D": [{"#": "0.t_f64"}, shape, "NCHW", [], 0]}
        return {"%": next(self.new_values), "TT": kind}

    def cut_head(self, fetch: Operator) -> Head | None:
        chain = self._chain(fetch)
        finish = self._finish(chain[-1])
        if finish:
            chain += self._chain(chain[-1])
        resize = chain[-1]
        if resize["#"] != "1.bilinear_interp" or not programs.is_alike_in_json(resize):
            return None
        source = self._result(_inputs(resize)[0])
        is_shared = any(self.uses[_results(op)[0]["%"]] > 1 for op in chain)
        if is_shared or source["%"] in self._fetched() or not _is_float32(source):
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

    def _fetched(self) -> dict[int, int]:
        """The position of each value among the outputs."""
        return {_inputs(op)[0]: attributes(op)["col"] for op in self.fetches()}

    def _add_output(self, value: int, model: Operator) -> int:
        if value in (fetched := self._fetched()):
            return fetched[value]
        position = len(self.fetches())
        self.ops.append(
            {
                **model,
                "A": [
                    attribute("name", "0.a_str", f"size_{position}"),
                    attribute("col", "0.a_i32", position),
                ],
                "I": [{"%": value}],
                "O": [{**self._result(value), "%": next(self.new_values)}],
            }
        )
        return position


def _cast(like: Operator, source: dict[str, Any], dtype: str, result: dict[str, Any]) -> Operator:
    options = [attribute("dtype", "1.a_dtype", dtype)]
    return {**like, "#": "1.cast", "A": options, "I": [{"%": source["%"]}], "O": [result]}


def _is_float32(result: dict[str, Any]) -> bool:
    return result["TT"]["D"][0]["#"] == "0.t_f32"


def _inputs(op: Operator) -> list[int]:
    return [operand["%"] for operand in op.get("I", ())]


def _results(op: Operator) -> list[dict[str, Any]]:
    return [op["O"]] if op["#"] == "p" else op.get("O", [])

"""Takes the full-size head off a `.json` segmentation model, for OpenCV and NumPy to compute.

A head is a last bilinear resize, which PaddleSeg's exports follow with a softmax or an argmax.
Paddle has only plain loops for these, which can cost more than all the convolutions.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np

from ... import arrays, functional
from ..graph import Graph, Operator, attributes, gives_float32, inputs
from . import onednn

Outputs = list[np.ndarray]
FindSize = Callable[[Outputs], tuple[int, ...]]
Finish = Callable[[np.ndarray], np.ndarray]


class Head(NamedTuple):
    """What remains to be done to one output."""

    position: int
    size: FindSize
    finish: Finish

    def run(self, outputs: Outputs) -> np.ndarray:
        size = self.size(outputs)
        if min(size) < 1:
            raise ValueError(f"Its last resize is to the size {list(size)}.")
        # For a side of 1 Paddle reads the first pixel, not the centre.
        x = outputs[self.position][(..., *(slice(1 if side == 1 else None) for side in size))]
        return self.finish(arrays.contiguous(functional.resize(x, size, "linear")))


def cut(graph: Graph) -> list[Head]:
    """The sizes that the graph computes for its heads become outputs, after its own."""
    return [head for fetch in graph.fetches() if (head := _cut_before(fetch, graph))]


def _cut_before(fetch: Operator, graph: Graph) -> Head | None:
    chain = _chain(fetch, graph)
    if finish := _finish(chain[-1], graph):
        chain += _chain(chain[-1], graph)
    resize = chain[-1]
    if resize["#"] != "1.bilinear_interp" or not onednn.is_alike_in_json(resize):
        return None  # OpenCV resizes as oneDNN does.
    source = inputs(resize)[0]
    if not gives_float32(resize) or any(map(graph.is_shared, chain)) or source in graph.outputs():
        return None
    graph.main[:] = [op for op in graph.main if all(op is not gone for gone in chain)]
    fetch["I"], fetch["O"][0]["TT"] = [{"%": source}], graph.value(source)["TT"]
    position = attributes(fetch)["col"]
    return Head(position, _size(resize, position, graph), finish or np.asarray)


def _chain(op: Operator, graph: Graph) -> list[Operator]:
    """Back from an operator's first input to the first operator that is more than a copy."""
    maker = graph.maker(inputs(op)[0])
    return [maker, *_chain(maker, graph)] if maker["#"] == "1.assign" else [maker]


def _finish(op: Operator, graph: Graph) -> Finish | None:
    """A softmax or an argmax over the classes."""
    if op["#"] == "1.softmax" and attributes(op)["axis"] == 1:
        return partial(arrays.softmax, axis=1)
    if op["#"] == "1.argmax" and not attributes(op)["flatten"]:
        axis = graph.maker(inputs(op)[1])
        if axis["#"] == "1.full" and attributes(axis)["value"] == 1:
            return partial(_class_ids, attributes(op))
    return None


def _class_ids(options: dict[str, Any], x: np.ndarray) -> np.ndarray:
    ids = arrays.argmax(x, 1).astype(options["dtype"], copy=False)
    return ids if options["keepdims"] else ids[:, 0]


def _size(resize: Operator, position: int, graph: Graph) -> FindSize:
    """Paddle reads a list of sides first, then a size tensor, a scale, and fixed sides."""
    options, (_, size, sides, _) = attributes(resize), inputs(resize)
    if sides or size:
        places = list(map(graph.add_output, inputs(graph.maker(sides)) if sides else [size]))
        return lambda outputs: tuple(int(side) for at in places for side in outputs[at].flat)
    scale = list(map(int, options["scale"]))
    if scale and min(scale) > 0:
        return lambda outputs: tuple(np.multiply(outputs[position].shape[2:], scale).tolist())
    return lambda outputs: (options["out_h"], options["out_w"])

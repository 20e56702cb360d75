"""Reads a `.pdmodel` with OpenVINO's own reader, but for the operators that it gets wrong."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from . import layers, resizing
from .library import ov
from .nodes import Model, Node, ints, keywords_of, output

Context = Any  # An openvino.frontend.NodeContext: one operator, as the file has it.

_Extension = import_module("openvino.frontend.paddle").ConversionExtension
_OLD_NAMES = {"data_format": "data_layout"}


def read(program: bytes, weights: bytes, shapes: Mapping[str, list[int]]) -> Model:
    core = ov.Core()
    for method in ("linear", "bilinear", "trilinear", "bicubic", "nearest"):
        core.add_extension(_Extension(f"{method}_interp_v2", _resize))
    for name in ("pool2d", "pool3d"):
        core.add_extension(_Extension(name, _pool))
    model = core.read_model(program, weights)
    model.reshape({name: ov.PartialShape(shape) for name, shape in shapes.items()})
    return model


def _inputs(op: Context, name: str) -> list[Node]:
    try:
        return [op.get_input(name, index) for index in range(op.get_input_size(name))]
    except IndexError:  # The operator has no such input.
        return []


def _resize(op: Context) -> dict[str, list[Node]]:
    x, size, scale = ([*_inputs(op, name), None][0] for name in ("X", "OutSize", "Scale"))
    options = {k: op.get_attribute(_OLD_NAMES.get(k, k)) for k in keywords_of(resizing.resize)}
    resized = resizing.resize(x, size, _inputs(op, "SizeTensor"), scale, **options)
    return {"Out": [output(resized)]}


def _pool(op: Context) -> dict[str, list[Node]]:
    options = {k: op.get_attribute(k) for k in keywords_of(layers.pool) if op.has_attribute(k)}
    pooled = layers.pool(op.get_input("X"), ints(op.get_attribute("ksize")), **options)
    return {"Out": [output(pooled)]}

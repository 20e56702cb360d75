"""Reads a `.pdmodel` with OpenVINO's reader, but for the operators that it lacks or misreads."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any, Callable

from . import arithmetic, layers, resizing, selection, shaping
from .library import ov
from .nodes import OPERATORS, Model, Node, keywords_of, output

Context = Any  # An openvino.frontend.NodeContext: one operator, as the file has it.

_Extension = import_module("openvino.frontend.paddle").ConversionExtension
_OLD_NAMES = {"data_format": "data_layout", "kernel_size": "ksize"}
_LISTS = ("SizeTensor",)  # The inputs that are lists of tensors.
_RESIZES = ("linear", "bilinear", "trilinear", "bicubic", "nearest")

# Each operator's restatement, and the names of its inputs.
_RESTATED: dict[str, tuple[Callable[..., Node], str]] = {
    **{f"{x}_interp_v2": (resizing.resize, "X OutSize SizeTensor Scale") for x in _RESIZES},
    "pool2d": (layers.pool, "X"),
    "pool3d": (layers.pool, "X"),
    "conv3d": (layers.convolution, "Input Filter"),
    "conv2d_transpose": (layers.transposed_convolution, "Input Filter"),
    "conv3d_transpose": (layers.transposed_convolution, "Input Filter"),
    "depthwise_conv2d_transpose": (layers.transposed_convolution, "Input Filter"),
    "multiclass_nms3": (selection.multiclass_nms, "BBoxes Scores RoisNum"),
    "pixel_shuffle": (shaping.pixel_shuffle, "X"),
    "prelu": (arithmetic.prelu, "X Alpha"),
    "brelu": (OPERATORS["hardtanh"], "X"),
    "mish": (OPERATORS["mish"], "X"),
    "log_softmax": (OPERATORS["log_softmax"], "X"),
}


def read(program: bytes, weights: bytes, shapes: Mapping[str, list[int]]) -> Model:
    core = ov.Core()
    for name, restatement in _RESTATED.items():
        core.add_extension(_Extension(name, partial(_restated, *restatement)))
    model = core.read_model(program, weights)
    model.reshape({name: ov.PartialShape(shape) for name, shape in shapes.items()})
    return model


def _restated(function: Callable[..., Node], inputs: str, op: Context) -> dict[str, list[Node]]:
    options = {
        keyword: op.get_attribute(name)
        for keyword in keywords_of(function)
        for name in (_OLD_NAMES.get(keyword, keyword), keyword)
        if op.has_attribute(name)
    }
    result = function(*(_input(op, name) for name in inputs.split()), **options)
    if function is selection.multiclass_nms:
        return {"Out": [result[0]], "NmsRoisNum": [result[2]]}
    return {"Output" if "Filter" in inputs else "Out": [output(result)]}


def _input(op: Context, name: str) -> Node | list[Node] | None:
    try:
        found = [op.get_input(name, index) for index in range(op.get_input_size(name))]
    except IndexError:  # The operator has no such input.
        found = []
    return found if name in _LISTS else next(iter(found), None)

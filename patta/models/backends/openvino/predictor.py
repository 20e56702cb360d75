"""Compiles a model with OpenVINO and runs it, unless it is of a kind that goes wrong there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable

import numpy as np

from ...graph import Shape
from .checks import INT32_LIMIT
from .layers import counts_pixels_in_floats
from .library import ops, ov
from .nodes import OvModel, require
from .translation import translate

__all__ = ["OpenVino", "translate"]


class OutOfRangeError(FloatingPointError, ValueError):
    """A call whose values only Paddle's own operators treat as the Layer does."""


class OpenVino:
    def __init__(
        self,
        read: Callable[[dict[str, list[int]]], OvModel],
        shapes: Mapping[str, Shape],
        threads: int,
        precision: str,
    ) -> None:
        """`read` gives OpenVINO's model for the inputs' shapes, as `translate` does."""
        free = {name: [-1 if side is None else side for side in x] for name, x in shapes.items()}
        model = read(free)
        require(not _has_guard(model), "a graph that checks its own input")
        is_rounded = precision == "bf16" and counts_pixels_in_floats(model)
        require(not is_rounded, "a nearest resize in bf16, which cannot count past 256")
        self.names = list(shapes)
        self._bind(ov.Core().compile_model(model, "CPU", _compile_options(threads, precision)))

    def _bind(self, compiled: OvModel) -> None:
        self.request = compiled.create_infer_request()
        self.verdict = len(compiled.outputs) - 1
        self.known_outputs = {
            index: (tuple(port.shape), port.element_type.to_dtype())
            for index, port in enumerate(compiled.outputs)
            if port.partial_shape.is_static and port.shape
        }

    def __call__(self, inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        if any(x.dtype == "int64" and np.abs(x).max(initial=0) >= INT32_LIMIT for x in inputs):
            raise OutOfRangeError("An input needs more than 32 bits.")
        # The request reuses its own memory, so outputs of a known shape are written to ours.
        # All get new memory, wanted or not, or it would write to what an earlier call gave away.
        outputs = {index: np.empty(*form) for index, form in self.known_outputs.items()}
        for index, output in outputs.items():
            self.request.set_output_tensor(index, ov.Tensor(output, shared_memory=True))
        self.request.infer(dict(zip(self.names, inputs)), share_inputs=True, share_outputs=True)
        if not self.request.get_output_tensor(self.verdict).data.all():
            raise OutOfRangeError("It meets a number that OpenVINO treats in its own way.")
        for index in set(range(count)) - set(outputs):
            outputs[index] = self.request.get_output_tensor(index).data.copy()
        return [outputs[index] for index in range(count)]


def _compile_options(threads: int, precision: str) -> dict[str, object]:
    options: dict[str, object] = {
        # Left alone, OpenVINO picks half precision wherever the processor has it.
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # Several processes would all take the same cores.
    }
    # A stream that is left with one thread swallows errors, and returns the last call's outputs.
    for tried in (options, {**options, "NUM_STREAMS": 0}):
        if _reports_errors(tried):
            return tried
    raise RuntimeError("This OpenVINO does not report the errors of a call.")


def _reports_errors(options: dict[str, object]) -> bool:
    terms = [ops.parameter([-1], np.float32) for _ in range(2)]
    compiled = ov.Core().compile_model(ov.Model([ops.add(*terms)], terms), "CPU", options)
    try:
        compiled([np.zeros(2, "float32"), np.zeros(3, "float32")])
    except RuntimeError:
        return True
    return False


def _has_guard(model: OvModel) -> bool:
    """Whether the size of some reshape follows from a truth value.

    Exported wrappers refuse an input by a reshape to an impossible size. OpenVINO takes it for
    granted that a reshape is possible, and would give a result where the graph must fail.
    """
    conditional = set()
    for node in model.get_ordered_ops():
        sources = [x.get_node().get_instance_id() in conditional for x in node.input_values()]
        if node.get_type_name() == "Reshape" and sources[1]:
            return True
        is_condition = any(x.get_element_type() == ov.Type.boolean for x in node.outputs())
        if is_condition or (any(sources) and node.get_type_name() != "ShapeOf"):
            conditional.add(node.get_instance_id())
    return False

"""Compiles a saved model with OpenVINO, and runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ...graph import Graph, Shape
from . import pdmodel, resizing, translation, traps
from .library import ov
from .nodes import require
from .options import options_for


class OpenVino:
    def __init__(
        self,
        program: bytes | Graph,
        weights: bytes | Mapping[str, np.ndarray],
        shapes: Mapping[str, Shape],
        threads: int,
        precision: str,
    ) -> None:
        """A `.pdmodel` comes with its file of weights, and a `.json` with its arrays by name."""
        free = {name: [-1 if side is None else side for side in x] for name, x in shapes.items()}
        if isinstance(program, bytes):
            assert isinstance(weights, bytes)
            model = pdmodel.read(program, weights, free)
        else:
            assert not isinstance(weights, bytes)
            model = translation.translate(program, weights, free)
        require(not traps.has_guard(model), "a graph that checks its own input")
        require(not traps.has_unsafe_sort(model), "this kind of NMS")
        is_rounded = precision == "bf16" and resizing.counts_pixels_in_floats(model)
        require(not is_rounded, "a nearest resize in bf16, which cannot count past 256")
        traps.keep_pools_before_activations(model)
        compiled = ov.Core().compile_model(model, "CPU", options_for(threads, precision))
        self.request = compiled.create_infer_request()
        self.names = list(shapes)
        self.known_outputs = {
            index: (tuple(port.shape), port.element_type.to_dtype())
            for index, port in enumerate(compiled.outputs)
            if port.partial_shape.is_static and port.shape
        }

    def __call__(self, inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        # The request reuses its own memory, so outputs of a known shape are written to ours.
        # All get new memory, wanted or not, or it would write to what an earlier call gave away.
        outputs = {index: np.empty(*form) for index, form in self.known_outputs.items()}
        for index, output in outputs.items():
            self.request.set_output_tensor(index, ov.Tensor(output, shared_memory=True))
        self.request.infer(dict(zip(self.names, inputs)), share_inputs=True, share_outputs=True)
        for index in set(range(count)) - set(outputs):
            outputs[index] = self.request.get_output_tensor(index).data.copy()
        return [outputs[index] for index in range(count)]

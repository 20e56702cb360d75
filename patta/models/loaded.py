"""The Layers that `load_model` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .. import arrays
from ..arrays.compat import paddle
from . import interface as models
from .backends.runner import Runner
from .backends.settings import Settings
from .files import SavedModel
from .interface import InputSpec


class InferenceModel(models.ArrayLayer):
    """A saved model on Paddle Inference. Inputs go by position, by name, or as one dict."""

    def __init__(
        self,
        saved: SavedModel,
        settings: Settings,
        specs: Sequence[InputSpec],
        output_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.saved, self.input_specs, self.output_names = saved, specs, output_names
        self.on_gpu = settings.gpu is not None
        self.runner = Runner(saved, settings)

    def extra_repr(self) -> str:
        return f"{self.saved.path}, {self.runner.settings}"

    def forward(self, *args: Any, **named: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Mapping):
            named, args = {**args[0], **named}, args[1:]
        inputs = models.in_order(self.input_specs, args, named)
        outputs = models.serve(self.runner, self.input_specs, inputs)
        tensors = [arrays.cpu_tensor(x) if arrays.on_host(x) else x for x in outputs]
        return _structured(self.output_names, tensors)

    def as_layer(self) -> paddle.nn.Layer:
        return load_jit(self.saved, self.input_specs, self.output_names)


def load_jit(
    saved: SavedModel, specs: Sequence[InputSpec], names: Sequence[str] | None
) -> paddle.nn.Layer:
    layer = saved.jit_layer()
    layer.input_specs = specs
    layer.register_forward_pre_hook(_check_inputs)
    if names:
        layer.register_forward_post_hook(partial(_name_outputs, names))
    return layer


def _check_inputs(layer: paddle.nn.Layer, inputs: Sequence[Any]) -> None:
    if not arrays.tracing():
        models.check_shapes(layer.input_specs, inputs, whole=True)


def _name_outputs(names: Sequence[str], layer: Any, inputs: Any, outputs: Any) -> Any:
    return _structured(names, paddle.utils.flatten(outputs))


def _structured(names: Sequence[str] | None, outputs: list[Any]) -> Any:
    if names:
        return dict(zip(names, outputs))
    return outputs[0] if len(outputs) == 1 else outputs

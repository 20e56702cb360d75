"""The Layers that `load_model` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from .. import arrays
from ..arrays import Array, Nested
from ..arrays.compat import paddle
from .backends.runner import Runner
from .backends.settings import Settings
from .endings import Argmax, Ending
from .files import SavedModel
from .interface import Adapter, ArrayLayer, Model, Native, SavedAs, adapt
from .specs import check_shapes, in_order, serve


class InferenceModel(ArrayLayer):
    """A saved model on a fast back end. Inputs go by position, by name, or as one dict."""

    def __init__(
        self,
        saved: SavedModel,
        settings: Settings,
        saved_as: SavedAs,
        output_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.saved, self.saved_as, self.output_names = saved, saved_as, output_names
        self.on_gpu = settings.gpu is not None
        self.runner = Runner(saved, settings)

    @property
    def backend(self) -> str:
        """The name of the back end that is in use."""
        return self.runner.backend

    def extra_repr(self) -> str:
        return f"{self.saved.path}, {self.runner.settings}"

    def forward(self, *args: Nested, **named: Array) -> Nested:
        if len(args) == 1 and isinstance(args[0], Mapping):
            named, args = {**args[0], **named}, args[1:]
        specs = self.saved_as.input_specs
        outputs = serve(self.runner, specs, in_order(specs, args, named))
        tensors = [arrays.cpu_tensor(x) if arrays.on_host(x) else x for x in outputs]
        return _structured(self.output_names, tensors)

    def _interface(self) -> Model:
        return Adapter(self, *self.saved_as, on_gpu=self.on_gpu, on_runtime=True)

    def as_layer(self) -> paddle.nn.Layer:
        return load_jit(self.saved, self.saved_as, self.output_names)


class ArgmaxModel(Native):
    """A saved model that ends in an argmax. Wrappers run `scores`, which stops short of it."""

    def __init__(self, scores: paddle.nn.Layer) -> None:
        super().__init__()
        self.scores, self.saved, self.saved_as = scores, scores.saved, scores.saved_as

    @property
    def backend(self) -> str:
        """The name of the back end that is in use."""
        return self.scores.backend

    def forward(self, *args: Nested, **named: Array) -> Nested:
        output = self.scores(*args, **named)
        values = map(as_returned, paddle.utils.flatten(output), self.saved_as.endings)
        return paddle.utils.pack_sequence_as(output, list(values))

    def _interface(self) -> Model:
        return adapt(self.scores)


def as_returned(scores: Array, ending: Ending) -> paddle.Tensor:
    """An output as the model itself gives it."""
    if ending.argmax is None:
        return scores
    return arrays.tensor(class_ids(arrays.borrow(scores), ending.argmax), scores)


def class_ids(scores: Array, argmax: Argmax) -> Array:
    ids = arrays.cast(arrays.argmax(scores, argmax.axis), argmax.dtype)
    return ids if argmax.keepdim else ids.squeeze(argmax.axis)


def load_jit(saved: SavedModel, saved_as: SavedAs, names: Sequence[str] | None) -> paddle.nn.Layer:
    layer = saved.jit_layer()
    layer.saved, layer.saved_as, layer.backend = saved, saved_as, "jit"
    layer.register_forward_pre_hook(_check_inputs)
    if names:
        layer.register_forward_post_hook(partial(_name_outputs, names))
    return layer


def _check_inputs(layer: paddle.nn.Layer, inputs: Sequence[Array]) -> None:
    if not arrays.tracing():
        check_shapes(layer.saved_as.input_specs, inputs, whole=True)


def _name_outputs(names: Sequence[str], layer: object, inputs: object, outputs: object) -> Nested:
    return _structured(names, paddle.utils.flatten(outputs))


def _structured(names: Sequence[str] | None, outputs: list[Array]) -> Nested:
    if names:
        return dict(zip(names, outputs))
    return outputs[0] if len(outputs) == 1 else outputs

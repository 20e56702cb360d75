"""Opens a model that was saved with `paddle.jit.save`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Callable

from .. import arrays
from ..arrays import Array, Nested
from ..arrays.compat import paddle
from ..support import checks
from .backends.runtime import Runtime
from .backends.settings import PRECISIONS, Settings, other_accelerator
from .files import SavedModel
from .interface import Adapter, Model, Native, RuntimeLayer, SavedAs, adapt
from .outputs import as_returned, without_argmax
from .specs import InputSpec, check_shapes, in_order, serve


def load_model(
    path: str | os.PathLike[str] = "output/model",
    backend: str = "auto",
    *,
    device: str | None = None,
    threads: int | None = None,
    precision: str = "fp32",
    output_names: Iterable[str] | None = None,
    check_shape: bool = True,
) -> paddle.nn.Layer:
    """Load a `.json` or `.pdmodel` model from its prefix, its folder or one of its files.

    >>> import paddle, patta as tta
    >>> spec = paddle.static.InputSpec([None, 3, None, None])
    >>> paddle.jit.save(paddle.nn.Conv2D(3, 4, 1), "output/model", [spec])
    >>> model = tta.load_model("output")
    >>> list(model(paddle.rand([1, 3, 8, 8])).shape)
    [1, 4, 8, 8]

    Args:
        path: The prefix, a folder that holds one model, or one of the model's files.
        backend: "auto" takes the fastest that proves right, and the model's `backend` says which.
            "openvino" and "inference" (Paddle Inference) ask for one. "jit" gives the slow
            `paddle.jit.load` layer, which has gradients.
        device: "cpu", "gpu" or such as "gpu:1". The default is Paddle's current device. Another
            accelerator, such as "npu:0", runs the "jit" layer.
        threads: How many cores to use. The default is all that this process may.
        precision: "fp32", or the faster "bf16" on a CPU and "fp16" on a GPU.
        output_names: The keys of the dict that the model returned before it was saved.
        check_shape: False lets a model that was saved for one size take others.
    """
    if not isinstance(path, (str, os.PathLike)):
        hint = " For a live Layer, use accelerate(layer)." if callable(path) else ""
        raise TypeError(
            f"load_model needs the path of a saved model, not {type(path).__name__}.{hint}"
        )
    checks.choice("backend", backend, ("auto", "openvino", "inference", "jit"))
    checks.choice("precision", precision, PRECISIONS)
    accelerator = other_accelerator(device) if backend in ("auto", "jit") else None
    if accelerator and precision != "fp32":
        raise ValueError(f'On {accelerator} a model runs as it was saved, so use precision="fp32".')
    is_plain = device in (None, accelerator) and threads is None and precision == "fp32"
    if backend == "jit" and not is_plain:
        raise ValueError('device, threads and precision do not apply to backend="jit".')
    saved = SavedModel.read(path)
    program, output_specs = without_argmax(saved.program)
    saved = replace(saved, program=program)
    names = None if output_names is None else _check_names(output_names, saved)
    specs = saved.program.inputs if check_shape else list(map(_any_size, saved.program.inputs))
    saved_as = SavedAs(specs, output_specs)
    if accelerator not in (None, paddle.get_device()):
        with _current_device(accelerator):
            model = _load_jit(saved, saved_as, names)
        model.forward = partial(_forward_on, accelerator, model.forward)
    elif accelerator or backend == "jit":
        model = _load_jit(saved, saved_as, names)
    else:
        settings = Settings.of(device, threads, precision, backend)
        model = InferenceModel(saved, settings, saved_as, names)
    return ArgmaxModel(model) if any(spec.argmax for spec in output_specs) else model


def _check_names(output_names: Iterable[str], saved: SavedModel) -> list[str]:
    """Paddle saves a dict's values in the order of its sorted keys."""
    names, count = checks.listed("output_names", output_names), saved.program.output_count
    if len(set(names)) != count or len(names) != count:
        raise ValueError(f"output_names must be {count} distinct name(s), not {names}.")
    return sorted(names)


def _any_size(spec: InputSpec) -> InputSpec:
    """Free all of an image but its batch and, where the graph shows them, its channels."""
    if len(spec.shape) <= 2:
        return spec
    fixed = [0]
    if spec.channels_last is not None:
        fixed.append(len(spec.shape) - 1 if spec.channels_last else 1)
    return spec._replace(shape=tuple(x if i in fixed else None for i, x in enumerate(spec.shape)))


class InferenceModel(RuntimeLayer):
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
        self.runtime = Runtime(saved, settings)

    @property
    def backend(self) -> str:
        """The name of the back end that is in use."""
        return self.runtime.backend

    def extra_repr(self) -> str:
        return f"{self.saved.path}, {self.runtime.settings}"

    def forward(self, *args: Nested, **named: Array) -> Nested:
        if len(args) == 1 and isinstance(args[0], Mapping):
            named, args = {**args[0], **named}, args[1:]
        outputs = self.on_arrays(*in_order(self.saved_as.input_specs, args, named))
        return paddle.utils.map_structure(arrays.cpu_tensor, outputs)

    def on_arrays(self, *inputs: Array) -> Nested:
        """The inputs are in the saved order and dtypes."""
        outputs = serve(self.runtime, self.saved_as.input_specs, inputs)
        return _structured(self.output_names, outputs)

    def _interface(self) -> Model:
        return Adapter(self, *self.saved_as, on_gpu=self.on_gpu, on_runtime=True)

    def as_layer(self) -> paddle.nn.Layer:
        return _load_jit(self.saved, self.saved_as, self.output_names)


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
        values = map(as_returned, paddle.utils.flatten(output), self.saved_as.output_specs)
        return paddle.utils.pack_sequence_as(output, list(values))

    def _interface(self) -> Model:
        return adapt(self.scores)


def _load_jit(saved: SavedModel, saved_as: SavedAs, names: Sequence[str] | None) -> paddle.nn.Layer:
    layer = saved.jit_layer()
    layer.saved, layer.saved_as, layer.backend = saved, saved_as, "jit"
    layer.register_forward_pre_hook(_check_inputs)
    if names:
        layer.register_forward_post_hook(partial(_name_outputs, names))
    return layer


@contextmanager
def _current_device(device: str) -> Iterator[None]:
    """Paddle loads weights to its current device, and runs its operators there."""
    before = paddle.get_device()
    paddle.set_device(device)
    try:
        yield
    finally:
        paddle.set_device(before)


def _forward_on(device: str, forward: Callable[..., Nested], *inputs: Array) -> Nested:
    """Run on that device, and bring the outputs back to the current one."""
    if arrays.tracing():
        return forward(*inputs)
    with _current_device(device):
        outputs = forward(*(x.to(device) for x in inputs))
    return paddle.utils.map_structure(lambda x: x.to(paddle.get_device()), outputs)


def _check_inputs(layer: paddle.nn.Layer, inputs: Sequence[Array]) -> None:
    if not arrays.tracing():
        check_shapes(layer.saved_as.input_specs, inputs, start=0)


def _name_outputs(names: Sequence[str], layer: object, inputs: object, outputs: object) -> Nested:
    return _structured(names, paddle.utils.flatten(outputs))


def _structured(names: Sequence[str] | None, outputs: list[Array]) -> Nested:
    if names:
        return dict(zip(names, outputs))
    return outputs[0] if len(outputs) == 1 else outputs

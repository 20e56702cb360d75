"""Opens a model that was saved with `paddle.jit.save`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from .. import arrays, checks, models
from ..compat import paddle
from ..models import InputSpec
from .files import SavedModel
from .predictor import Settings
from .runner import Runner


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

    It runs on Paddle Inference, with all usable cores or on the GPU. `backend="jit"` gives the
    slower `paddle.jit.load` layer, which has gradients. `output_names` are the keys of the dict
    that the model returned before it was saved, in any order.
    """
    checks.choice("backend", backend, ("auto", "inference", "jit"))
    if backend == "jit" and (device, threads, precision) != (None, None, "fp32"):
        raise ValueError('device, threads and precision do not apply to backend="jit".')
    saved = SavedModel.read(path)
    names = None if output_names is None else _check_names(output_names, saved)
    specs = saved.program.inputs if check_shape else list(map(_any_size, saved.program.inputs))
    # Other accelerators than GPUs are only reached through Paddle's eager mode.
    elsewhere = device is None and not paddle.get_device().startswith(("cpu", "gpu"))
    if backend == "jit" or (backend == "auto" and elsewhere):
        return load_jit(saved, specs, names)
    return InferenceModel(saved, Settings.of(device, threads, precision), specs, names)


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


def _check_names(output_names: Iterable[str], saved: SavedModel) -> list[str]:
    """Paddle saves a dict's values in the order of its sorted keys."""
    names, count = checks.listed("output_names", output_names), saved.program.output_count
    if len(set(names)) != count or len(names) != count:
        raise ValueError(f"output_names must be {count} distinct name(s), not {names}.")
    return sorted(names)


def _any_size(spec: InputSpec) -> InputSpec:
    """Free all but the batch of an image."""
    free = (None,) * (len(spec.shape) - 1)
    return spec._replace(shape=spec.shape[:1] + free) if len(spec.shape) > 2 else spec

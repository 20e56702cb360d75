"""Puts an ordinary Layer on the runtime of saved models."""

from __future__ import annotations

import copy
import inspect
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from .. import arrays
from ..arrays import Array, Nested, compat
from ..arrays.compat import paddle
from ..support import checks
from . import saving
from .backends import first_line
from .backends.runtime import Refusal, Runtime, fork_safe_lock
from .backends.settings import Settings
from .backends.trials import Shapes, Trial, Trials, agree, noise_like, shapes_of
from .graph import Shape
from .interface import Adapter, ArrayLayer, DescribedOutput, Model, Native
from .layers import for_weights, layers_of
from .outputs import OutputSpec, output_specs_of
from .specs import InputSpec

KEPT_GRAPHS = 8


class _FlatLayer(paddle.nn.Layer):
    """A Layer as a function from a list of tensors to another, with all else held constant."""

    def __init__(self, layer: paddle.nn.Layer, arguments: Nested) -> None:
        super().__init__()
        self.layer = layer
        self.arguments = _template(arguments)

    def forward(self, inputs: list[Array]) -> list[Array]:
        args, kwargs = _fill(self.arguments, inputs)
        return _outputs(self.layer(*args, **kwargs), inputs)

    def eager(self, inputs: list[Array]) -> Nested:
        args, kwargs = _fill(self.arguments, [arrays.tensor(x).clone() for x in inputs])
        with paddle.no_grad():
            return self.layer(*args, **kwargs)


def _template(structure: Nested) -> Nested:
    """The same structure with `...` in place of each tensor, for `_fill` to put others there."""
    return paddle.utils.map_structure(lambda x: ... if arrays.is_array(x) else x, structure)


@paddle.jit.not_to_static
def _fill(template: Nested, tensors: list[Array]) -> Nested:
    rest = iter(tensors)
    values = [next(rest) if x is ... else x for x in paddle.utils.flatten(template)]
    return paddle.utils.pack_sequence_as(template, values)


def _tensors(structure: Nested) -> list[Array]:
    return [value for value in paddle.utils.flatten(structure) if arrays.is_array(value)]


@paddle.jit.not_to_static
def _outputs(result: Nested, inputs: list[Array]) -> list[Array]:
    """Paddle refuses to save an input that is not used, so each one's shape is an output too."""
    return saving.as_outputs(_tensors(result) + [paddle.shape(x) for x in inputs])


class _Conversion:
    """One conversion of a Layer, which has to match the Layer on seeded random inputs."""

    def __init__(
        self, flat: _FlatLayer, inputs: list[Array], shapes: list[Shape], settings: Settings
    ) -> None:
        self.flat, self.tolerance = flat, settings.tolerance
        self.specs = [
            InputSpec(f"input_{index}", shape, arrays.dtype(x))
            for index, (x, shape) in enumerate(zip(inputs, shapes))
        ]
        saved, self.may_depend_on_size = saving.snapshot(copy.deepcopy(flat), self.specs)
        names = [spec.name for spec in self.specs]
        self.order = [names.index(spec.name) for spec in saved.program.inputs]
        self.channels_last = dict(zip(self.order, (x.channels_last for x in saved.program.inputs)))
        self.output_specs = output_specs_of(saved.program.graph)
        own_outputs = replace(saved.program, output_count=saved.program.output_count - len(inputs))
        saved = replace(saved, program=own_outputs)
        self.runtime = Runtime(saved, settings, type(flat.layer).__name__)
        self.trials = Trials(self.specs, self._eager)
        self.checked: set[Shapes] = set()
        self.output: Nested = None

    def __call__(self, given: list[Array]) -> Nested:
        inputs = [arrays.to_numpy(x) for x in given]
        self.trials.extend(inputs)
        for trial in self.trials.by_shapes.values():
            if shapes_of(trial.inputs) not in self.checked:
                self._check(trial)
        is_proved = self.trials.cover(inputs) and not self.may_depend_on_size
        if not is_proved and shapes_of(inputs) not in self.checked:
            noise = noise_like(self.specs, inputs)
            self._check(Trial(noise, self._eager(noise)))
        outputs = [arrays.cpu_tensor(x) if arrays.on_host(x) else x for x in self._run(inputs)]
        return _fill(self.output, outputs)

    def _run(self, inputs: list[np.ndarray]) -> list[Array]:
        return self.runtime(*(inputs[index] for index in self.order))

    def _eager(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        output = self.flat.eager(inputs)
        self.output = _template(output)
        return [np.array(x) for x in _tensors(output)]

    def _check(self, trial: Trial) -> None:
        if not agree(self._run(trial.inputs), trial.expected, self.tolerance):
            raise ValueError("the converted graph's results differ from the Layer's")
        self.checked.add(shapes_of(trial.inputs))


def _free_shape(x: Array, channels_last: bool | None) -> Shape:
    """The batch is free, and so is all of an image but its channels.

    Until a graph shows the layout, the likelier one is tried. A wrong try only costs time: the
    Layer is then converted for that one shape, whose graph shows it.
    """
    if x.ndim < 4:
        return (None, *x.shape[1:])[: x.ndim]
    if channels_last is None:
        channels_last = x.shape[-1] <= 4 and x.shape[-1] < x.shape[1]
    channels = x.ndim - 1 if channels_last else 1
    return tuple(side if axis == channels else None for axis, side in enumerate(x.shape))


class AcceleratedModel(ArrayLayer):
    """What `accelerate` returns. It keeps a graph for each structure of arguments that it meets."""

    def __init__(self, layer: paddle.nn.Layer, settings: Settings) -> None:
        super().__init__()
        self.settings, self.on_gpu = settings, settings.gpu is not None
        # In a tuple, the snapshot is no sublayer: neither train() nor an optimiser reaches it.
        self.snapshot = (copy.deepcopy(layer),)
        for part in layers_of(self.snapshot[0]):
            compat.set_training(part, False)
        self.graphs: OrderedDict[Hashable, _Conversion] = OrderedDict()
        self.needs_fixed_shapes: set[str] = set()  # The signatures that need one graph per shape.
        self.channels_last: dict[int, bool | None] = {}  # By input, once a graph has shown it.
        self.lock = fork_safe_lock()

    def __reduce__(self) -> tuple[object, ...]:
        return AcceleratedModel, (self.snapshot[0], self.settings)

    @property
    def backend(self) -> str | None:
        """The back end that ran the last call, or None before the first."""
        with self.lock:
            return next((graph.runtime.backend for graph in reversed(self.graphs.values())), None)

    def _interface(self) -> Model:
        return _AcceleratedAdapter(self, on_gpu=self.on_gpu, on_runtime=True)

    def _output_specs(self) -> list[OutputSpec]:
        """Those of the graph that ran the last call."""
        with self.lock:
            return next(reversed(self.graphs.values())).output_specs

    def as_layer(self) -> paddle.nn.Layer:
        return copy.deepcopy(self.snapshot[0])

    def forward(self, *args: Nested, **kwargs: Nested) -> Nested:
        arguments = paddle.utils.map_structure(self._in_model_dtype, (args, kwargs))
        inputs = _tensors(arguments)
        with self.lock:
            free = [_free_shape(x, self.channels_last.get(i)) for i, x in enumerate(inputs)]
            signature = repr((_template(arguments), free, [arrays.dtype(x) for x in inputs]))
            if signature not in self.needs_fixed_shapes:
                try:
                    return self._run(signature, arguments, free)
                except (MemoryError, Refusal):
                    raise
                except Exception:  # The Layer's own code may raise anything on unknown sizes.
                    pass
            fixed: list[Shape] = [tuple(x.shape) for x in inputs]
            try:
                output = self._run((signature, *fixed), arguments, fixed)
            except Exception as error:
                raise self._explain(error, arguments, inputs) from error
            self.needs_fixed_shapes.add(signature)
            self.graphs.pop(signature, None)
            return output

    def _in_model_dtype(self, x: Nested) -> Nested:
        return for_weights(x, self.snapshot[0]) if arrays.is_array(x) else x

    def _run(self, key: Hashable, arguments: Nested, shapes: list[Shape]) -> Nested:
        inputs = _tensors(arguments)
        if key not in self.graphs:
            flat = _FlatLayer(self.snapshot[0], arguments)
            self.graphs[key] = _Conversion(flat, inputs, shapes, self.settings)
            self.channels_last.update(self.graphs[key].channels_last)
            if len(self.graphs) > KEPT_GRAPHS:
                self.graphs.popitem(last=False)
        self.graphs.move_to_end(key)
        return self.graphs[key](inputs)

    def _explain(self, error: Exception, arguments: Nested, inputs: list[Array]) -> Exception:
        _FlatLayer(self.snapshot[0], arguments).eager(inputs)  # The Layer names a bad input best.
        if isinstance(error, (MemoryError, Refusal)):
            return error
        return ValueError(
            f"{type(self.snapshot[0]).__name__} cannot be accelerated: {first_line(error)}\n"
            "Its forward must convert with paddle.jit.to_static, so no NumPy or randomness. "
            "Wrappers take the Layer itself too."
        )


class _AcceleratedAdapter(Adapter):
    """Its graph, and so what its outputs end in, is only known once it has been called."""

    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        if isinstance(self.function, AcceleratedModel):
            return Adapter(self.function.snapshot[0])._parameters()
        return super()._parameters()

    def _with_specs(self, output: Nested) -> Nested:
        if not isinstance(self.function, AcceleratedModel):  # It is being exported.
            return output
        described = list(map(DescribedOutput, _tensors(output), self.function._output_specs()))
        return _fill(_template(output), described)


def accelerate(
    layer: paddle.nn.Layer,
    *,
    backend: str = "auto",
    device: str | None = None,
    threads: int | None = None,
    precision: str = "fp32",
) -> paddle.nn.Layer:
    """A snapshot of a Layer, in eval mode, on the runtime of `load_model`.

    >>> import paddle, patta as tta
    >>> net, images = paddle.nn.Conv2D(3, 4, 1), paddle.rand([2, 3, 8, 8])
    >>> fast = tta.accelerate(net)
    >>> bool(paddle.allclose(fast(images), net(images), atol=1e-5))
    True

    It is converted on the first call, for any size if the Layer allows, and compared with the
    Layer on random inputs. `backend`, `device`, `threads` and `precision` are as in `load_model`.
    """
    if not isinstance(layer, paddle.nn.Layer):
        raise TypeError(f"accelerate needs a paddle.nn.Layer, not {type(layer).__name__}.")
    if any(isinstance(x, Native) and not isinstance(x, ArrayLayer) for x in layers_of(layer)):
        raise TypeError(
            "accelerate takes one live model, not its TTA wrapper or an Ensemble: wrap what it "
            "returns."
        )
    if any(isinstance(x, (ArrayLayer, *compat.LOADED_LAYERS)) for x in layers_of(layer)):
        raise TypeError("accelerate needs a live Layer. A saved model is fast through load_model.")
    checks.choice("backend", backend, ("auto", "openvino", "inference"))
    return AcceleratedModel(layer, Settings.of(device, threads, precision, backend))

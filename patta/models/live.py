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
from . import saving, turns
from .backends.agreement import agree
from .backends.engines import first_line
from .backends.runner import Refusal, Runner
from .backends.settings import Settings
from .backends.trials import Shapes, Trial, Trials, noise_like, shapes_of
from .endings import Ending, endings_of
from .interface import Adapter, ArrayLayer, Ended, Model, Native
from .layers import for_weights, layers_of
from .specs import InputSpec

KEPT_GRAPHS = 8

flatten, pack = paddle.utils.flatten, paddle.utils.pack_sequence_as


class _Flat(paddle.nn.Layer):
    """A Layer as a function from a list of tensors to another, with all else held constant."""

    def __init__(self, layer: paddle.nn.Layer, arguments: Nested) -> None:
        super().__init__()
        self.layer = layer
        self.arguments = paddle.utils.map_structure(_hollow, arguments)

    def forward(self, inputs: list[Array]) -> list[Array]:
        args, kwargs = _fill(self.arguments, inputs)
        # Paddle refuses to save an input that is not used, so each one's shape is an output too.
        return saving.as_outputs(_tensors(self.layer(*args, **kwargs)) + _shapes(inputs))

    def eager(self, inputs: list[Array]) -> Nested:
        args, kwargs = _fill(self.arguments, [arrays.tensor(x).clone() for x in inputs])
        with paddle.no_grad():
            return self.layer(*args, **kwargs)


def _hollow(value: Nested) -> Nested:
    return ... if arrays.is_array(value) else value


@paddle.jit.not_to_static
def _fill(hollow: Nested, tensors: list[Array]) -> Nested:
    rest = iter(tensors)
    return pack(hollow, [next(rest) if value is ... else value for value in flatten(hollow)])


@paddle.jit.not_to_static
def _tensors(structure: Nested) -> list[Array]:
    return [value for value in flatten(structure) if arrays.is_array(value)]


@paddle.jit.not_to_static
def _shapes(inputs: list[Array]) -> list[Array]:
    return [paddle.shape(x) for x in inputs]


class _Conversion:
    """One conversion of a Layer, which has to match the Layer on seeded random inputs."""

    def __init__(self, flat: _Flat, inputs: list[Array], settings: Settings, free: bool) -> None:
        self.flat, self.tolerance = flat, settings.tolerance
        self.specs = [
            InputSpec(f"input_{i}", _freed(x) if free else tuple(x.shape), arrays.dtype(x))
            for i, x in enumerate(inputs)
        ]
        saved, self.may_depend_on_size = saving.snapshot(copy.deepcopy(flat), self.specs)
        names = [spec.name for spec in self.specs]
        self.order = [names.index(spec.name) for spec in saved.program.inputs]
        self.endings = endings_of(saved.program.graph)
        own_outputs = replace(saved.program, output_count=saved.program.output_count - len(inputs))
        saved = replace(saved, program=own_outputs)
        self.runner = Runner(saved, settings, type(flat.layer).__name__)
        self.trials = Trials(self.specs, self._eager)
        self.checked: set[Shapes] = set()
        self.output: Nested = None

    def __call__(self, given: list[Array]) -> Nested:
        inputs = [arrays.to_numpy(x) for x in given]
        self.trials.extend(inputs)
        for trial in self.trials.held.values():
            if shapes_of(trial.inputs) not in self.checked:
                self._check(trial)
        is_proved = self.trials.cover(inputs) and not self.may_depend_on_size
        if not is_proved and shapes_of(inputs) not in self.checked:
            noise = noise_like(self.specs, inputs)
            self._check(Trial(noise, self._eager(noise)))
        outputs = [arrays.cpu_tensor(x) if arrays.on_host(x) else x for x in self._run(inputs)]
        return _fill(self.output, outputs)

    def _run(self, inputs: list[np.ndarray]) -> list[Array]:
        return self.runner(*(inputs[index] for index in self.order))

    def _eager(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        output = self.flat.eager(inputs)
        self.output = paddle.utils.map_structure(_hollow, output)
        return [np.array(x) for x in _tensors(output)]

    def _check(self, trial: Trial) -> None:
        if not agree(self._run(trial.inputs), trial.expected, self.tolerance):
            raise ValueError("the converted graph's results differ from the Layer's")
        self.checked.add(shapes_of(trial.inputs))


def _freed(x: Array) -> tuple[int | None, ...]:
    """The batch is free, and so is all of an image but its channels."""
    if x.ndim < 4:
        return (None, *x.shape[1:])[: x.ndim]
    channels = 1 if x.shape[1] <= x.shape[-1] or x.shape[-1] > 4 else x.ndim - 1
    return tuple(side if axis == channels else None for axis, side in enumerate(x.shape))


class AcceleratedModel(ArrayLayer):
    """See `accelerate`."""

    def __init__(self, layer: paddle.nn.Layer, settings: Settings) -> None:
        super().__init__()
        self.settings, self.on_gpu = settings, settings.gpu is not None
        # In a tuple, the snapshot is no sublayer: neither train() nor an optimiser reaches it.
        self.snapshot = (copy.deepcopy(layer),)
        for part in layers_of(self.snapshot[0]):
            compat.set_training(part, False)
        self.graphs: OrderedDict[Hashable, _Conversion] = OrderedDict()
        self.size_bound: set[str] = set()  # The signatures that need one graph per shape.
        self.lock = turns.new_lock()

    def __reduce__(self) -> tuple[object, ...]:
        return AcceleratedModel, (self.snapshot[0], self.settings)

    @property
    def backend(self) -> str | None:
        """The back end that ran the last call, or None before the first."""
        with self.lock:
            return next((graph.runner.backend for graph in reversed(self.graphs.values())), None)

    def _interface(self) -> Model:
        return _Accelerated(self, on_gpu=self.on_gpu, on_runtime=True)

    def _endings(self) -> list[Ending]:
        """Those of the graph that ran the last call."""
        with self.lock:
            return next(reversed(self.graphs.values())).endings

    def as_layer(self) -> paddle.nn.Layer:
        return copy.deepcopy(self.snapshot[0])

    def forward(self, *args: Nested, **kwargs: Nested) -> Nested:
        arguments = paddle.utils.map_structure(self._in_model_dtype, (args, kwargs))
        inputs = _tensors(arguments)
        hollow = paddle.utils.map_structure(_hollow, arguments)
        signature = repr((hollow, [(_freed(x), arrays.dtype(x)) for x in inputs]))
        with self.lock:
            if signature not in self.size_bound:
                try:
                    return self._run(signature, arguments, inputs, free=True)
                except (MemoryError, Refusal):
                    raise
                except Exception:  # The Layer's own code may raise anything on unknown sizes.
                    pass
            try:
                output = self._run(
                    (signature, *(tuple(x.shape) for x in inputs)), arguments, inputs, False
                )
            except Exception as error:
                raise self._explained(error, arguments, inputs) from error
            self.size_bound.add(signature)
            self.graphs.pop(signature, None)
            return output

    def _in_model_dtype(self, x: Nested) -> Nested:
        return for_weights(x, self.snapshot[0]) if arrays.is_array(x) else x

    def _run(self, key: Hashable, arguments: Nested, inputs: list[Array], free: bool) -> Nested:
        if key not in self.graphs:
            self.graphs[key] = _Conversion(
                _Flat(self.snapshot[0], arguments), inputs, self.settings, free
            )
            if len(self.graphs) > KEPT_GRAPHS:
                self.graphs.popitem(last=False)
        self.graphs.move_to_end(key)
        return self.graphs[key](inputs)

    def _explained(self, error: Exception, arguments: Nested, inputs: list[Array]) -> Exception:
        _Flat(self.snapshot[0], arguments).eager(inputs)  # The Layer names a bad input best.
        if isinstance(error, (MemoryError, Refusal)):
            return error
        return ValueError(
            f"{type(self.snapshot[0]).__name__} cannot be accelerated: {first_line(error)}\n"
            "Its forward must convert with paddle.jit.to_static, so no NumPy or randomness. "
            "Wrappers take the Layer itself too."
        )


class _Accelerated(Adapter):
    """Its graph, and so its endings, are only known once it has been called."""

    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        if isinstance(self.function, AcceleratedModel):
            return Adapter(self.function.snapshot[0])._parameters()
        return super()._parameters()

    def _ended(self, output: Nested) -> Nested:
        if not isinstance(self.function, AcceleratedModel):  # It is being exported.
            return output
        ended = list(map(Ended, _tensors(output), self.function._endings()))
        return _fill(paddle.utils.map_structure(_hollow, output), ended)


def accelerate(
    layer: paddle.nn.Layer,
    *,
    backend: str = "auto",
    device: str | None = None,
    threads: int | None = None,
    precision: str = "fp32",
) -> paddle.nn.Layer:
    """A snapshot of a Layer, in eval mode, on the runtime of `load_model`.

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

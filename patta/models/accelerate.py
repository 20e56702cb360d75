"""Puts an ordinary Layer on the runtime of saved models."""

from __future__ import annotations

import inspect
import math
import warnings
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping
from itertools import islice

from .. import arrays
from ..arrays import Array, Nested, compat
from ..arrays.compat import paddle
from ..support import checks
from .backends import first_line
from .backends.background import fork_safe_lock
from .backends.runtime import Refusal
from .backends.settings import Settings
from .conversion import Conversion, FlatLayer, map_arrays, take_apart
from .graph import Shape
from .interface import Adapter, ArrayLayer, DescribedOutput, Model, Native, RuntimeLayer
from .layers import copy_of, for_weights, layers_of, weights_of
from .outputs import OutputSpec

KEPT_GRAPHS = 8
_PROBES_PER_CALL = 4  # Of the weights that train, and as many of the others.


class _WeightProbes:
    """Notices that a Layer's weights have changed, by one entry of a few tensors at each call.

    Paddle does not count an optimiser's writes. A step changes every weight that trains, so it
    shows at once. The tensors take turns, so a change to only one shows within some calls.
    """

    def __init__(self, layer: paddle.nn.Layer) -> None:
        groups: dict[bool, list[tuple[paddle.Tensor, int, float]]] = {}
        for x in weights_of(layer).values():
            count = math.prod(x.shape)
            if count and not math.isnan(abs(value := x.item(count // 2))):
                groups.setdefault(x.stop_gradient, []).append((x, count // 2, value))
        self.groups = list(map(deque, groups.values()))

    def find_change(self) -> bool:
        for probes in self.groups:
            probes.rotate(_PROBES_PER_CALL)
            for x, index, value in islice(probes, _PROBES_PER_CALL):
                if x.item(index) != value:
                    return True
        return False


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


class AcceleratedModel(RuntimeLayer):
    """What `accelerate` returns. It keeps a graph for each structure of arguments that it meets."""

    def __init__(self, layer: paddle.nn.Layer, settings: Settings) -> None:
        super().__init__()
        self.settings, self.on_gpu = settings, settings.gpu is not None
        self.graphs: OrderedDict[Hashable, Conversion] = OrderedDict()
        self.needs_fixed_shapes: set[Hashable] = set()  # Signatures with one graph per shape.
        self.channels_last: dict[int, bool | None] = {}  # By input, once a graph has shown it.
        self.lock = fork_safe_lock()
        # In a tuple, a Layer is no sublayer: neither train() nor an optimiser reaches it.
        self.source = (layer,)
        self.refresh()

    def refresh(self) -> None:
        """Take the Layer's weights as they are now, with its batch norms' statistics.

        >>> import paddle, patta as tta
        >>> net = paddle.nn.Linear(1, 1)
        >>> fast = tta.accelerate(net)
        >>> net.bias.set_value(paddle.to_tensor([5.0]))
        >>> fast.refresh()
        >>> fast(paddle.zeros([1, 1])).item()
        5.0

        The next call puts them into the graph and compares that with the Layer. The Layer is only
        converted again if they differ, as they may when more than its weights has changed.
        """
        snapshot = copy_of(self.source[0])
        for part in layers_of(snapshot):
            compat.set_training(part, False)
        with self.lock:
            self.snapshot = (snapshot,)
            self.probes: _WeightProbes | None = _WeightProbes(self.source[0])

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
        with self.lock:
            self._warn_if_stale()
            return copy_of(self.snapshot[0])

    def _warn_if_stale(self) -> None:
        if self.probes and self.probes.find_change():
            self.probes = None
            warnings.warn(
                f"The weights of {type(self.source[0]).__name__} have changed, but the accelerated "
                "model still has the earlier ones. Call its refresh() to take the new ones.",
                stacklevel=2,
            )

    def forward(self, *args: Nested, **kwargs: Nested) -> Nested:
        return map_arrays(arrays.cpu_tensor, self.on_arrays(*args, **kwargs))

    def on_arrays(self, *args: Nested, **kwargs: Nested) -> Nested:
        template, given = take_apart((args, kwargs))
        inputs = [for_weights(x, self.snapshot[0]) for x in given]
        with self.lock:
            self._warn_if_stale()
            free = [_free_shape(x, self.channels_last.get(i)) for i, x in enumerate(inputs)]
            # The constant arguments may be of any type, so they are told apart by their text.
            signature = (repr(template), *free, *map(arrays.dtype, inputs))
            fixed: list[Shape] = [tuple(x.shape) for x in inputs]
            fixed_key = (signature, *fixed)
            tries_free = signature not in self.needs_fixed_shapes and not self._is_proved(fixed_key)
            if tries_free:
                try:
                    return self._run(signature, template, inputs, free)
                except (MemoryError, Refusal):
                    raise
                except Exception:  # The Layer's own code may raise anything on unknown sizes.
                    pass
            try:
                output = self._run(fixed_key, template, inputs, fixed)
            except Exception as error:
                raise self._explain(error, template, inputs) from error
            # A graph that has passed its trials still serves the other shapes.
            if tries_free and not self._is_proved(signature):
                self.needs_fixed_shapes.add(signature)
                self.graphs.pop(signature, None)
            return output

    def _is_proved(self, key: Hashable) -> bool:
        return key in self.graphs and self.graphs[key].is_proved

    def _run(
        self, key: Hashable, template: Nested, inputs: list[Array], shapes: list[Shape]
    ) -> Nested:
        layer, graph = self.snapshot[0], self.graphs.get(key)
        if graph and not graph.follows(layer, inputs):
            del self.graphs[key]
        if key not in self.graphs:
            self.graphs[key] = Conversion(FlatLayer(layer, template), inputs, shapes, self.settings)
            self.channels_last.update(self.graphs[key].channels_last)
            if len(self.graphs) > KEPT_GRAPHS:
                self.graphs.popitem(last=False)
        self.graphs.move_to_end(key)
        return self.graphs[key](inputs)

    def _explain(self, error: Exception, template: Nested, inputs: list[Array]) -> Exception:
        FlatLayer(self.snapshot[0], template).eager(inputs)  # The Layer names a bad input best.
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
        specs = iter(self.function._output_specs())
        return map_arrays(lambda x: DescribedOutput(x, next(specs)), output)


def accelerate(
    layer: paddle.nn.Layer,
    *,
    backend: str = "auto",
    device: str | None = None,
    threads: int | None = None,
    precision: str = "fp32",
) -> AcceleratedModel:
    """A snapshot of a Layer, in eval mode, on the runtime of `load_model`.

    >>> import paddle, patta as tta
    >>> net, images = paddle.nn.Conv2D(3, 4, 1), paddle.rand([2, 3, 8, 8])
    >>> fast = tta.accelerate(net)
    >>> bool(paddle.allclose(fast(images), net(images), atol=1e-5))
    True

    It is converted on the first call, for any size if the Layer allows, and compared with the
    Layer on random inputs. After more training, `fast.refresh()` takes the new weights.
    `backend`, `device`, `threads` and `precision` are as in `load_model`.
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

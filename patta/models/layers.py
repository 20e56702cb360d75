"""Finds the Layers that a model uses, and keeps them in eval mode while it runs."""

from __future__ import annotations

import copy
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from .. import arrays
from ..arrays import Array, compat
from ..arrays.compat import paddle

AnyLayer = TypeVar("AnyLayer", bound="paddle.nn.Layer")


def layer_of(model: object) -> paddle.nn.Layer | None:
    """The layer that a model is, or is a method of."""
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, paddle.nn.Layer) else None


def layers_of(model: object) -> list[paddle.nn.Layer]:
    """`Layer.sublayers` is several times slower, as it builds names."""
    root = layer_of(model)
    layers = [] if root is None else [root]
    for layer in layers:
        layers += [child for child in layer._sub_layers.values() if child is not None]
    return layers


def copy_of(layer: AnyLayer, stand_ins: Mapping[int, object] | None = None) -> AnyLayer:
    """A deep copy, in which `stand_ins` replace the objects of those ids.

    An RNN's scratch tensor is shared. Paddle 2 cannot copy it, as it holds no memory, and Paddle 3
    would give the copy a name by which it passes for a weight.
    """
    memo = dict(stand_ins or {})
    for part in layers_of(layer):
        memo.update((id(x), x) for x in part._buffers.values() if not _holds_values(x))
    return copy.deepcopy(layer, memo)


def weights_of(layer: paddle.nn.Layer) -> dict[tuple[int, str], paddle.Tensor]:
    """Its parameters and buffers, such as a batch norm's statistics, by sublayer and name."""
    return {
        (position, name): x
        for position, part in enumerate(layers_of(layer))
        for name, x in [*part._parameters.items(), *part._buffers.items()]
        if _holds_values(x)
    }


def _holds_values(x: paddle.Tensor | None) -> bool:
    return isinstance(x, paddle.Tensor) and x._is_initialized()


def for_weights(x: Array, model: object) -> Array:
    """NumPy makes float64 of its own accord, which a Layer with float32 weights refuses."""
    layer = layer_of(model) if arrays.on_host(x) and x.dtype == np.float64 else None
    weights = layer.parameters()[:1] if layer is not None else []
    return x.astype("float32") if [arrays.dtype(p) for p in weights] == ["float32"] else x


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Run a model with every Layer that it reaches in eval mode, and leave them as they were."""
    layers = layers_of(model)
    with _Hold() as hold, ExitStack() as stack:
        for layer in layers:
            hold.meet(layer)
            if isinstance(layer, compat.LOADED_LAYERS) and paddle.is_grad_enabled():
                stack.enter_context(compat.recording_gradients(layer))
        yield


class _Hold:
    """The layers that one call has met. Each is in eval mode until its last user is done.

    A function does not say which Layers it calls. So while any call runs, `_WatchedFlag` stands in
    for the attributes that hold a Layer's mode, and reports each Layer that looks at its own.
    """

    current: ContextVar[_Hold | None] = ContextVar("hold", default=None)
    _lock = threading.RLock()
    _running = 0
    _users: Counter[int] = Counter()  # noqa: RUF012  The calls that hold each layer, by its id.

    def __init__(self) -> None:
        self.met: dict[int, paddle.nn.Layer] = {}
        self.held: list[paddle.nn.Layer] = []

    def meet(self, layer: paddle.nn.Layer) -> None:
        if id(layer) in self.met:
            return
        self.met[id(layer)] = layer
        with self._lock:
            is_built = "training" in vars(layer)
            if id(layer) in self._users or (is_built and compat.is_training(layer)):
                self._users[id(layer)] += 1
                self.held.append(layer)
                compat.set_training(layer, False)

    def __enter__(self) -> _Hold:
        with self._lock:
            _Hold._running += 1
            if _Hold._running == 1:
                for name in compat.MODE_FLAGS:
                    setattr(paddle.nn.Layer, name, _WatchedFlag(name))
        self._token = self.current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        self.current.reset(self._token)
        with self._lock:
            for layer in self.held:
                self._users[id(layer)] -= 1
                if not self._users[id(layer)]:
                    del self._users[id(layer)]
                    compat.set_training(layer, True)
            _Hold._running -= 1
            if not _Hold._running:
                for name in compat.MODE_FLAGS:
                    delattr(paddle.nn.Layer, name)


class _WatchedFlag:
    """An ordinary attribute, to every thread but those that are inside a `_Hold`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, layer: paddle.nn.Layer | None, owner: type) -> object:
        if layer is None or self.name not in vars(layer):
            raise AttributeError(self.name)
        if hold := _Hold.current.get():
            hold.meet(layer)
        return vars(layer)[self.name]

    def __set__(self, layer: paddle.nn.Layer, value: bool) -> None:
        if hold := _Hold.current.get():  # A mode that the model sets for itself then stands.
            hold.meet(layer)
        vars(layer)[self.name] = value

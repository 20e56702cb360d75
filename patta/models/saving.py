"""Turns a live Layer into a saved model."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Callable

from ..arrays import Array, compat
from ..arrays.compat import paddle
from ..support.atomic import scratch_folder
from .files import SavedModel
from .specs import InputSpec

_OWN_PACKAGES = ("paddle", "patta")  # They know that a side may be free.


_lock = threading.RLock()  # Paddle converts code in global state.


def as_outputs(values: Sequence[Array]) -> list[Array]:
    """Copies, as Paddle drops a repeated output and, in version 3, a last `+ constant`."""
    return [paddle.assign(value) for value in values]


def save(layer: paddle.nn.Layer, specs: Sequence[InputSpec], prefix: str) -> None:
    """Paddle changes the layer that it converts, so pass a copy."""
    inputs = [paddle.static.InputSpec(list(spec.shape), spec.dtype, spec.name) for spec in specs]
    with _lock, compat.new_threads_stay_eager(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with compat.loaded_layers_keep_outputs():
            paddle.jit.save(layer, prefix, input_spec=[inputs])


def snapshot(layer: paddle.nn.Layer, specs: Sequence[InputSpec]) -> tuple[SavedModel, bool]:
    """The saved model, and whether the layer's Python code looked at a size that is free in it."""
    with scratch_folder() as folder:
        prefix = os.path.join(folder, "model")
        with _lock, _watching_free_sizes() as readers:
            save(layer, specs, prefix)
        return SavedModel.read(prefix), bool(readers)


@contextmanager
def _watching_free_sizes() -> Iterator[list[str]]:
    """The user's functions that read a free size, in a list that fills during the conversion.

    Code that Paddle does not convert, such as a hook, sees -1 there, and converted code sees a
    tensor that it may use as a key. Either way one answer is baked in, and is wrong at some sizes.
    """
    functions: list[str] = []

    def watch(read: Callable[..., object], is_free: Callable[[Any], bool]) -> Callable[..., object]:
        def watched_read(*args: object) -> object:
            result, caller = read(*args), sys._getframe(1)
            package = caller.f_globals.get("__name__", "").partition(".")[0]
            if package not in _OWN_PACKAGES and is_free(result):
                functions.append(caller.f_code.co_name)
            return result

        return watched_read

    with ExitStack() as stack:
        for owner in compat.SYMBOLIC_TYPES:
            shape = vars(owner)["shape"]
            watched_shape = property(watch(shape.fget, lambda sides: -1 in sides), shape.fset)
            stack.enter_context(_replaced(owner, "shape", watched_shape))
            for name in ("__hash__", "__bool__", "__str__", "__repr__"):
                read = getattr(owner, name, lambda _: True)  # Paddle 2's are all true.
                stack.enter_context(_replaced(owner, name, watch(read, lambda _: True)))
        yield functions


@contextmanager
def _replaced(owner: type, name: str, value: object) -> Iterator[None]:
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is None:
            delattr(owner, name)
        else:
            setattr(owner, name, before)

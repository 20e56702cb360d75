"""Turns a live Layer into a saved model."""

from __future__ import annotations

import os
import tempfile
import threading
import warnings
from collections.abc import Sequence

from ..arrays import Array, compat
from ..arrays.compat import paddle
from . import peeking
from .files import SavedModel
from .specs import InputSpec

_lock = threading.RLock()  # Paddle converts code in global state.


@paddle.jit.not_to_static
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
    with tempfile.TemporaryDirectory(prefix="patta-") as folder:
        prefix = os.path.join(folder, "model")
        with _lock, peeking.watched() as peekers:
            save(layer, specs, prefix)
        return SavedModel.read(prefix), bool(peekers)

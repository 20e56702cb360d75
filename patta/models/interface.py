"""What patta must know to call a model safely: its mode and the inputs it was saved for."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array, compat, sizes
from ..arrays.compat import paddle

Model = Callable[..., Any]

FIXED_SHAPE_REMEDIES = (
    "Use Zoom to scale at a fixed size, Tiled for larger images, or "
    "load_model(check_shape=False) if the model is known to take any size."
)


class InputSpec(NamedTuple):
    """One input of a saved model. None is a free side."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str

    @classmethod
    def of(cls, name: str, shape: Sequence[int], dtype: str) -> InputSpec:
        return cls(name, tuple(side if side >= 0 else None for side in shape), dtype)

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether all sides but the batch are as saved."""
        return len(shape) == len(self.shape) and all(
            saved in (None, side) for saved, side in zip(self.shape[1:], shape[1:])
        )

    def has_layout_of(self, shape: Sequence[int], channels_last: bool = False) -> bool:
        if len(shape) != len(self.shape) or len(shape) < 2:
            return False
        axis, other = (-1, 1) if channels_last else (1, -1)
        if self.shape[axis] is None:  # A few fixed entries at the other end are the channels.
            return self.shape[other] not in (1, 2, 3, 4) or self.shape[other] == shape[other]
        return self.shape[axis] == shape[axis]

    def remedy(self, shape: Sequence[int]) -> str:
        if self.has_layout_of(shape):
            return FIXED_SHAPE_REMEDIES
        return "Check the batch axis, the number of channels and whether they come first or last."


class ArrayLayer(paddle.nn.Layer):
    """A layer that reads NumPy arrays as they are, never writes to them, and has no gradients."""

    input_specs: Sequence[InputSpec] = ()
    takes_markers = False  # Whether `Spatial` and `PerSample` arguments should stay marked.


def input_specs(model: Model) -> Sequence[InputSpec]:
    """The inputs that a model was saved for; none for a live one."""
    if isinstance(model, ArrayLayer):
        return model.input_specs
    if not isinstance(model, compat.LOADED_LAYERS):
        return ()
    return getattr(model, "input_specs", None) or [
        InputSpec.of(spec.name, spec.shape, compat.dtype_name(spec.dtype))
        for spec in model._input_spec()  # type: ignore[attr-defined]
    ]


def in_order(
    specs: Sequence[InputSpec], args: Sequence[Any], named: Mapping[str, Any]
) -> list[Array]:
    """A saved model's inputs, in its order and dtypes. Positions fill the names not given."""
    names = [spec.name for spec in specs]
    unnamed = [name for name in names if name not in named]
    if len(args) != len(unnamed) or not set(named) <= set(names):
        raise TypeError(
            f"The model's inputs are {names}, but it was given {len(args)} by position and "
            f"{list(named) or 'none'} by name."
        )
    given = {**dict(zip(unnamed, args)), **named}
    return [_as_saved(given[spec.name], spec) for spec in specs]


def _as_saved(x: Array, spec: InputSpec) -> Array:
    if not arrays.is_array(x):
        raise TypeError(
            f"Input {spec.name!r} must be a tensor or an array, not {type(x).__name__}."
        )
    if arrays.is_float(x) and "float" not in spec.dtype:
        raise TypeError(f"Input {spec.name!r} must be {spec.dtype}, not {arrays.dtype(x)}.")
    if x.ndim >= 4 and arrays.dtype(x) in ("uint8", "uint16") and "float" in spec.dtype:
        raise TypeError(
            f"Input {spec.name!r} must be {spec.dtype}, not {arrays.dtype(x)}. Convert the images, "
            "and normalise them as in training."
        )
    return arrays.cast(arrays.tensor(x) if spec.dtype == "bfloat16" else x, spec.dtype)


def check_shapes(specs: Sequence[InputSpec], inputs: Sequence[Array], whole: bool = False) -> None:
    """Paddle does not check, and a model with a size baked in would return garbage."""
    for spec, x in zip(specs, inputs):
        if not spec.fits(x.shape) or (
            whole and spec.shape[:1] not in ((None,), tuple(x.shape[:1]))
        ):
            raise ValueError(
                f"Input {spec.name!r} has shape {sizes.show(tuple(x.shape))}, but the model was "
                f"saved for {sizes.show(spec.shape)}. {spec.remedy(x.shape)}"
            )


def serve(run: Model, specs: Sequence[InputSpec], inputs: Sequence[Array]) -> Any:
    """Call a saved model on inputs of checked shapes, in slices if its batch is fixed."""
    check_shapes(specs, inputs)
    pairs = [(spec.shape[0], x.shape[0]) for spec, x in zip(specs, inputs) if spec.shape]
    misfits = {(saved, given) for saved, given in pairs if saved not in (None, given)}
    if not misfits:
        return run(*inputs)
    (step, count), *others = misfits
    if others or not step or not count:
        found = ", ".join(f"{s.name!r} has {list(x.shape)}" for s, x in zip(specs, inputs))
        raise ValueError(f"The inputs' batches cannot be cut to the model's fixed batch: {found}.")

    def run_slice(start: int) -> Any:
        rows = np.arange(start, start + step).clip(max=count - 1)
        output = run(*(arrays.take(x, rows, 0) if [*x.shape][:1] == [count] else x for x in inputs))
        return paddle.utils.map_structure(lambda y: _first_rows(y, count - start, step), output)

    slices = [run_slice(start) for start in range(0, count, step)]
    return paddle.utils.map_structure(lambda *parts: arrays.concat(parts), *slices)


def _first_rows(output: Array, count: int, batch: int) -> Array:
    if output.ndim and count >= batch:
        return output
    if [*output.shape][:1] != [batch]:
        raise ValueError(
            f"The model has a fixed batch of {batch} and an output of shape {list(output.shape)}, "
            f"which cannot be shared out by image. Pass batches of {batch}."
        )
    return output[:count]


def check_callable(model: Model) -> Model:
    if not callable(model):
        raise TypeError(f"model must be callable, not {model!r}. For a path, use load_model.")
    return model


def layer_of(model: Model) -> paddle.nn.Layer | None:
    """The layer that a model is, or is a method of."""
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, paddle.nn.Layer) else None


def for_weights(x: Array, model: Model) -> Array:
    """NumPy makes float64 of its own accord, which a Layer with float32 weights refuses."""
    layer = layer_of(model) if arrays.on_host(x) and x.dtype == np.float64 else None
    weights = layer.parameters()[:1] if layer is not None else []
    return x.astype("float32") if [arrays.dtype(p) for p in weights] == ["float32"] else x


def layers_of(model: Model) -> list[paddle.nn.Layer]:
    """`Layer.sublayers` is several times slower, as it builds names."""
    root = layer_of(model)
    layers = [] if root is None else [root]
    for layer in layers:
        layers += [child for child in layer._sub_layers.values() if child is not None]
    return layers


_lock = threading.Lock()
_users: Counter[int] = Counter()  # How many calls hold each training layer in eval mode.


@contextmanager
def evaluating(model: Model, gradients: bool = False) -> Iterator[None]:
    """Run a model in eval mode, with or without gradients, and leave it as it was."""
    layers = layers_of(model)
    with _eval_mode(layers), paddle.set_grad_enabled(gradients), ExitStack() as stack:
        for layer in layers if gradients else ():
            if isinstance(layer, compat.LOADED_LAYERS):
                stack.enter_context(compat.recording_gradients(layer))
        yield


@contextmanager
def _eval_mode(layers: Sequence[paddle.nn.Layer]) -> Iterator[None]:
    """Each layer stays in eval mode until the last thread that uses it is done."""
    with _lock:
        held = {id(x): x for x in layers if compat.is_training(x) or id(x) in _users}
        for key, layer in held.items():
            _users[key] += 1
            compat.set_training(layer, False)
    try:
        yield
    finally:
        with _lock:
            for key, layer in held.items():
                _users[key] -= 1
                if not _users[key]:
                    del _users[key]
                    compat.set_training(layer, True)

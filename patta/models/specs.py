"""The inputs that a model was saved for, and calls that keep to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array, Nested, sizes
from ..arrays.compat import paddle
from .graph import Shape

FIXED_SHAPE_REMEDIES = (
    "Use Zoom to scale at a fixed size, Tiled for larger images, or "
    "load_model(check_shape=False) if the model is known to take any size. The command has "
    "--tile and --any-size."
)


class InputSpec(NamedTuple):
    """One input of a saved model. None is a free side."""

    name: str
    shape: Shape
    dtype: str
    channels_last: bool | None = None  # As its first convolution reads it, if the graph shows that.

    @classmethod
    def of(
        cls, name: str, shape: Sequence[int], dtype: str, channels_last: bool | None = None
    ) -> InputSpec:
        return cls(name, tuple(side if side >= 0 else None for side in shape), dtype, channels_last)

    def has_layout_of(self, shape: Sequence[int], channels_last: bool = False) -> bool:
        """Whether a batch of this shape and layout has the channels that the model takes."""
        if len(shape) != len(self.shape) or len(shape) < 2:
            return False
        if self.channels_last not in (None, channels_last):
            return False
        axis, other = (-1, 1) if channels_last else (1, -1)
        if self.shape[axis] is None and self.channels_last is None:
            # With no convolution to tell, a few fixed entries at the other end are the channels.
            return self.shape[other] not in (1, 2, 3, 4) or self.shape[other] == shape[other]
        return self.shape[axis] in (None, shape[axis])


def in_order(
    specs: Sequence[InputSpec], args: Sequence[Array], named: Mapping[str, Array]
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
    given = arrays.dtype(x)
    if given == spec.dtype:
        return x
    if arrays.is_float(x) and "float" not in spec.dtype:
        raise TypeError(f"Input {spec.name!r} must be {spec.dtype}, not {given}.")
    if x.ndim >= 4 and given in ("uint8", "uint16") and "float" in spec.dtype:
        raise TypeError(
            f"Input {spec.name!r} must be {spec.dtype}, not {given}. Convert the images, "
            "and normalise them as in training."
        )
    return arrays.cast(arrays.tensor(x) if spec.dtype == "bfloat16" else x, spec.dtype)


def check_shapes(specs: Sequence[InputSpec], inputs: Sequence[Array], start: int = 1) -> None:
    """Check the axes from `start` on. Paddle does not, and a baked-in size would give garbage."""
    for spec, x in zip(specs, inputs):
        sides = zip(spec.shape[start:], x.shape[start:])
        if x.ndim == len(spec.shape) and all(saved in (None, side) for saved, side in sides):
            continue
        remedy = "Check the batch axis, the number of channels and whether they come first or last."
        if spec.has_layout_of(x.shape, bool(spec.channels_last)):
            remedy = FIXED_SHAPE_REMEDIES
        raise ValueError(
            f"Input {spec.name!r} has shape {sizes.show(tuple(x.shape))}, but the model was "
            f"saved for {sizes.show(spec.shape)}. {remedy}"
        )


def serve(
    run: Callable[..., Nested], specs: Sequence[InputSpec], inputs: Sequence[Array]
) -> Nested:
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

    def run_slice(start: int) -> Nested:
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

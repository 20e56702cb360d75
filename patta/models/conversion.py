"""One graph of a live Layer, which is compared with the Layer before it serves a call."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Callable

import numpy as np

from .. import arrays
from ..arrays import Array, Nested
from ..arrays.compat import paddle
from . import saving
from .backends.agreement import agree
from .backends.runtime import LiveRuntime
from .backends.settings import Settings, eager_rounding
from .backends.trials import Shapes, Trial, Trials, noise_like, shapes_of
from .graph import Graph, Shape, Variable
from .layers import copy_of, weights_of
from .outputs import output_specs_of
from .specs import InputSpec

_ROUNDING = ("floor", "ceil", "round", "trunc", "floor_divide", "remainder")


def map_arrays(change: Callable[[Array], object], structure: Nested) -> Nested:
    """`...` counts as an array. Paddle's walk is slow, so it only gets the rarer containers."""
    if structure is ... or arrays.is_array(structure):
        return change(structure)
    if type(structure) in (list, tuple):
        return type(structure)([map_arrays(change, x) for x in structure])
    if type(structure) is dict:
        return {key: map_arrays(change, structure[key]) for key in structure}
    if paddle.utils.is_sequence(structure):
        return paddle.utils.map_structure(lambda x: map_arrays(change, x), structure)
    return structure


def take_apart(structure: Nested) -> tuple[Nested, list[Array]]:
    """The same structure with `...` in place of each array, and those arrays."""
    found: list[Array] = []

    def take(x: Array) -> object:
        found.append(x)
        return ...

    return map_arrays(take, structure), found


@paddle.jit.not_to_static
def _fill(template: Nested, values: list[Array]) -> Nested:
    """The inverse of `take_apart`."""
    rest = iter(values)
    return map_arrays(lambda _: next(rest), template)


class FlatLayer(paddle.nn.Layer):
    """A Layer as a function from a list of tensors to another, with all else held constant."""

    def __init__(self, layer: paddle.nn.Layer, template: Nested) -> None:
        super().__init__()
        self.layer, self.template = layer, template

    def forward(self, inputs: list[Array]) -> list[Array]:
        args, kwargs = _fill(self.template, inputs)
        return _outputs(self.layer(*args, **kwargs), inputs)

    def eager(self, inputs: list[Array]) -> Nested:
        args, kwargs = _fill(self.template, [arrays.tensor(x).clone() for x in inputs])
        with paddle.no_grad():
            return self.layer(*args, **kwargs)


@paddle.jit.not_to_static
def _outputs(result: Nested, inputs: list[Array]) -> list[Array]:
    """Paddle refuses to save an input that is not used, so each one's shape is an output too."""
    return saving.as_outputs(take_apart(result)[1] + [paddle.shape(x) for x in inputs])


def _rounds_sizes(graph: Graph) -> bool:
    """Whether it rounds a float that comes from sizes alone, as `int(height * 0.7)` does.

    Python has such a number in float64 and the graph in float32, so at some sizes they differ.
    """
    of_values = set(graph.inputs.values())
    of_sizes: set[Variable] = set()
    for op in graph.operators:
        if op.name in ("shape", "shape64"):
            of_sizes.update(op.outputs)
        elif not of_values.isdisjoint(op.inputs):
            of_values.update(op.outputs)
        elif not of_sizes.isdisjoint(op.inputs):
            of_sizes.update(op.outputs)
            takes_floats = any(x and "float" in str(x.dtype) for x in op.inputs)
            gives_whole = op.result.dtype in ("int32", "int64", "bool")
            if takes_floats and (gives_whole or op.name in _ROUNDING):
                return True
    return False


class Conversion:
    """It has to match the Layer on seeded random inputs, and again when its weights change."""

    def __init__(
        self, flat: FlatLayer, inputs: list[Array], shapes: list[Shape], settings: Settings
    ) -> None:
        self.tolerance = max(settings.tolerance, eager_rounding())
        self.specs = [
            InputSpec(f"input_{index}", shape, arrays.dtype(x))
            for index, (x, shape) in enumerate(zip(inputs, shapes))
        ]
        converted = copy_of(flat)
        # Where in the Layer each of the graph's weights comes from, by its name.
        self.places: dict[str, Hashable] = {
            x.name: place for place, x in weights_of(converted.layer).items()
        }
        saved, reads_sizes = saving.snapshot(converted, self.specs)
        self.may_depend_on_size = reads_sizes or _rounds_sizes(saved.program.graph)
        names = [spec.name for spec in self.specs]
        self.order = [names.index(spec.name) for spec in saved.program.inputs]
        self.channels_last = dict(zip(self.order, (x.channels_last for x in saved.program.inputs)))
        self.output_specs = output_specs_of(saved.program.graph)
        own_outputs = replace(saved.program, output_count=saved.program.output_count - len(inputs))
        saved = replace(saved, program=own_outputs)
        self.runtime = LiveRuntime(saved, settings, type(flat.layer).__name__)
        self.output: Nested = None
        self._compare_with(flat)

    def _compare_with(self, flat: FlatLayer) -> None:
        self.flat, self.is_proved = flat, False
        self.trials = Trials(self.specs, self._eager)
        self.checked: set[Shapes] = set()

    def follows(self, layer: paddle.nn.Layer, inputs: list[Array]) -> bool:
        """Take the weights of this copy of the Layer, if it is new. Say if the two then agree."""
        if layer is self.flat.layer:
            return True
        weights = weights_of(layer)
        named = {name: weights[place] for name, place in self.places.items() if place in weights}
        self.is_proved = False
        try:
            self.runtime.set_weights(named)
            self._compare_with(FlatLayer(layer, self.flat.template))
            self._prove([arrays.to_numpy(x) for x in inputs])
        except ValueError:
            return self.is_proved  # If it is, only this shape is at fault.
        return True

    def __call__(self, given: list[Array]) -> Nested:
        # An array is not borrowed, as that makes it read-only, and OpenVINO copies those.
        inputs = [x if isinstance(x, np.ndarray) else arrays.to_numpy(x) for x in given]
        if self.may_depend_on_size or not (self.is_proved and self.trials.cover(inputs)):
            self._prove(inputs)
        return _fill(self.output, self._run(inputs))

    def _prove(self, inputs: list[np.ndarray]) -> None:
        """Pass the trials, and one at this very shape unless they speak for it."""
        if self.is_proved and shapes_of(inputs) in self.checked:
            return
        self.is_proved = False
        self.trials.extend(inputs)
        for trial in self.trials.by_shapes.values():
            if shapes_of(trial.inputs) not in self.checked:
                self._check(trial)
        self.is_proved = True
        is_covered = self.trials.cover(inputs) and not self.may_depend_on_size
        if not is_covered and shapes_of(inputs) not in self.checked:
            noise = noise_like(self.specs, inputs)
            self._check(Trial(noise, self._eager(noise)))

    def _run(self, inputs: list[np.ndarray]) -> list[Array]:
        return self.runtime(*[inputs[index] for index in self.order])

    def _eager(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        self.output, outputs = take_apart(self.flat.eager(inputs))
        return [np.array(x) for x in outputs]

    def _check(self, trial: Trial) -> None:
        if not agree(self._run(trial.inputs), trial.expected, self.tolerance):
            raise ValueError("the converted graph's results differ from the Layer's")
        self.checked.add(shapes_of(trial.inputs))

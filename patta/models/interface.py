"""The one interface through which patta knows a model, and the adapter for users' own."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, Callable, NamedTuple, Union
from weakref import WeakKeyDictionary

from .. import arrays
from ..arrays import Array, Nested, compat
from ..arrays.compat import paddle
from ..views.steps import Step
from . import programs
from .calls import Call, PerSample
from .files import SavedModel
from .layers import copy_of, evaluating, for_weights, layer_of, layers_of
from .outputs import OutputSpec, output_specs_of, recorded_spec
from .specs import InputSpec, in_order, serve

ModelLike = Union[Callable[..., Nested], "paddle.Model"]  # A Layer, a function or a `paddle.Model`.

# What live models were seen to end in: by the model, and then by its method.
_recorded: WeakKeyDictionary[object, dict[object, Nested]] = WeakKeyDictionary()


@dataclass(frozen=True)
class DescribedOutput:
    """One of a model's outputs, with what is known of how it was made."""

    value: Array  # From before its argmax, if it ends in one.
    spec: OutputSpec


class Model:
    """What patta needs to know of a model. `adapt` makes one of whatever users hand in."""

    input_specs: Sequence[InputSpec] = ()  # What it was saved for; none if it is live.
    on_gpu: bool | None = None  # None if it runs wherever its input is.
    channels_last = False  # Whether it is known to take that layout.
    on_runtime = False  # Whether a back end runs it, which is fastest at a batch of its own.
    pad_to_multiple = 1  # What it pads its input's sides to by itself.
    before: tuple[Step, ...] = ()  # Its own preprocessing, which comes before each view.

    @property
    def saved(self) -> SavedModel | None:
        """What `load_model` read."""
        return None

    def required_inputs(self) -> list[str]:
        """The names of the arguments that have no default, with the image's."""
        raise NotImplementedError

    def extra_names(self) -> Sequence[str]:
        """The names of the arguments after the image."""
        raise NotImplementedError

    def layers(self) -> list[paddle.nn.Layer]:
        """The outermost Layers that it is known to hold."""
        raise NotImplementedError

    def accept(self, call: Call) -> Call:
        """The call without the optional arguments that this model does not have."""
        return call

    def run(self, call: Call) -> Nested:
        """The model's output, in which any array may be `DescribedOutput`."""
        raise NotImplementedError

    def describe_outputs(self, call: Call) -> Nested | None:
        """For each output a `DescribedOutput` with no value, if `run` gives none."""
        return None

    def traceable(self) -> Model:
        """A copy that Paddle can convert to a graph. The error says what stands in the way."""
        raise NotImplementedError


class Native(paddle.nn.Layer):
    """A Layer of patta's own, which describes itself."""

    def _interface(self) -> Model:
        raise NotImplementedError


class ArrayLayer(Native):
    """A layer that reads NumPy arrays as they are, never writes to them, and has no gradients."""

    on_gpu = False

    def as_layer(self) -> paddle.nn.Layer:
        """The same model on Paddle's own operators."""
        raise NotImplementedError


class RuntimeLayer(ArrayLayer):
    """A layer that a back end runs, which takes and returns NumPy arrays."""

    def on_arrays(self, *args: Nested, **kwargs: Nested) -> Nested:
        """`forward`, with the outputs left as arrays."""
        raise NotImplementedError


class SavedAs(NamedTuple):
    """What `load_model` read from a model's files."""

    input_specs: Sequence[InputSpec]
    output_specs: Sequence[OutputSpec] = ()


def adapt(model: ModelLike) -> Model:
    if isinstance(model, paddle.Model):
        model = model.network
    if isinstance(model, Native):
        return model._interface()
    if not callable(model):
        raise TypeError(f"model must be callable, not {model!r}. For a path, use load_model.")
    return Adapter(model, *_saved_as(model))


def _saved_as(model: object) -> SavedAs:
    if not isinstance(model, compat.LOADED_LAYERS):
        return SavedAs(())
    if "saved_as" in vars(model):  # It is from `load_model`.
        return vars(model)["saved_as"]
    if program := programs.of_loaded_layer(model):
        return SavedAs(program.inputs)
    specs = model._input_spec()  # type: ignore[attr-defined]
    return SavedAs([InputSpec.of(s.name, s.shape, compat.dtype_name(s.dtype)) for s in specs])


def image_spec(specs: Sequence[InputSpec], named: Mapping[Any, object]) -> InputSpec | None:
    """The first input that can hold images, and that is not given by name."""
    return next((s for s in specs if len(s.shape) >= 4 and s.name not in named), None)


@dataclass(frozen=True)
class Adapter(Model):
    """A Layer or a function."""

    function: Callable[..., Nested]
    input_specs: Sequence[InputSpec] = ()
    output_specs: Sequence[OutputSpec] = ()
    on_gpu: bool | None = None
    on_runtime: bool = False
    takes_markers: bool = False

    @property
    def saved(self) -> SavedModel | None:
        found = getattr(self.function, "saved", None)
        return found if isinstance(found, SavedModel) else None

    def required_inputs(self) -> list[str]:
        if self.input_specs:
            return [spec.name for spec in self.input_specs]
        given = self._parameters().values()
        return [x.name for x in given if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD]

    def extra_names(self) -> Sequence[str]:
        if self.input_specs:
            return [s.name for s in self.input_specs if s is not image_spec(self.input_specs, {})]
        return list(self._parameters())[1:]

    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(getattr(self.function, "forward", self.function)).parameters

    def layers(self) -> list[paddle.nn.Layer]:
        layer = layer_of(self.function)
        return [] if layer is None else [layer]

    def accept(self, call: Call) -> Call:
        if not (call.extras and self.input_specs):
            return call
        names = [spec.name for spec in self.input_specs]
        absent = [key for key, m in call.markers().items() if m.optional and m.title not in names]
        return replace(call, extras={k: x for k, x in call.extras.items() if k not in absent})

    def run(self, call: Call) -> Nested:
        image = arrays.move_axis(call.image, 1, -1) if call.channels_last else call.image
        image = self._handed(image, call.source, call)
        args, named = [], {}
        for key, value in call.extras.items():
            if isinstance(key, int):
                args.append(self._argument(value, call))
            else:
                named[key] = self._argument(value, call)
        with nullcontext() if self.on_runtime else evaluating(self.function):
            return self._with_specs(self._called(image, args, named, call.as_dict))

    def describe_outputs(self, call: Call) -> Nested | None:
        model = self.function
        if isinstance(model, compat.LOADED_LAYERS):
            program = programs.of_loaded_layer(model)
            return program and [
                DescribedOutput(None, spec) for spec in output_specs_of(program.graph)
            ]
        method = getattr(model, "__func__", None)
        owner = model.__self__ if inspect.ismethod(model) else model
        known: dict[object, Nested] = {}
        with suppress(TypeError):  # Some callables cannot be a weak key.
            known = _recorded.setdefault(owner, known)
        if method not in known and not arrays.tracing():
            with suppress(Exception):  # A model may refuse gradients in any way.
                known[method] = self._describe_by_gradients(call)
        return known.get(method)

    def _describe_by_gradients(self, call: Call) -> Nested:
        """Run one image with gradients, as each result then names the operators that made it."""
        one = call.take(slice(0, 1)) if call.divisible else call
        image = arrays.tensor(for_weights(one.image, self.function), call.source).detach()
        image.stop_gradient = not arrays.is_float(image)
        with paddle.set_grad_enabled(True):
            output = self.run(replace(one, image=image))
        return paddle.utils.map_structure(lambda x: DescribedOutput(None, recorded_spec(x)), output)

    def _argument(self, value: object, call: Call) -> object:
        if not isinstance(value, PerSample) or self.takes_markers:
            return value
        return self._handed(value.array, value.value, call)

    def _handed(self, x: Array, source: Array, call: Call) -> Array:
        """Users' models get a tensor of their own, as some normalise their input in place."""
        if self.on_runtime and self.input_specs:  # It is cast to the dtype that was saved.
            return x
        x, name = for_weights(x, self.function), arrays.dtype(source)
        if self.on_runtime and name not in arrays.HALF:
            return x
        own = x if arrays.on_host(x) or arrays.tracing() else x.clone()
        own = arrays.tensor(own, like=call.source)
        return arrays.cast(own, name) if name in arrays.HALF else own

    def _callable(self) -> Callable[..., Nested]:
        """A back end's outputs only become tensors if a hook may look at them."""
        model = self.function
        if arrays.tracing():
            return paddle.jit.dy2static.Call(model)
        if not isinstance(model, RuntimeLayer):
            return model
        return model if model._forward_pre_hooks or model._forward_post_hooks else model.on_arrays

    def _called(
        self, image: Array, args: list[object], named: dict[str, object], as_dict: bool
    ) -> Nested:
        function = self._callable()
        if spec := image_spec(self.input_specs, named):
            inputs = in_order(self.input_specs, args, {spec.name: image, **named})
            if self.on_runtime or arrays.tracing():
                return function(*inputs)
            return serve(function, self.input_specs, inputs)
        return function({"image": image, **named}) if as_dict else function(image, *args, **named)

    def _with_specs(self, output: Nested) -> Nested:
        if not self.output_specs:
            return output
        if arrays.is_array(output):
            return DescribedOutput(output, self.output_specs[0])
        described = list(map(DescribedOutput, paddle.utils.flatten(output), self.output_specs))
        return paddle.utils.pack_sequence_as(output, described)

    def traceable(self) -> Model:
        if not isinstance(self.function, paddle.nn.Layer):
            raise NotImplementedError("a Python function as model (use a paddle.nn.Layer)")
        stand_ins = {
            id(layer): layer.as_layer() if isinstance(layer, ArrayLayer) else layer
            for layer in layers_of(self.function)
            if isinstance(layer, (ArrayLayer, *compat.LOADED_LAYERS))
        }
        function = copy_of(self.function, stand_ins)
        return replace(self, function=function, on_gpu=None, on_runtime=False)

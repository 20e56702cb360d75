"""A model, its views and its kinds of output, checked and ready to merge any call."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array
from ..arrays.compat import paddle
from ..kinds.kind import Bound, Merging, Output, Value
from ..kinds.outputs import Outputs
from ..merging.confidence import Prediction, Spread
from ..merging.scores import require_numbers
from ..models.calls import Call, Images
from ..models.interface import Ended, Model
from ..models.loaded import class_ids
from ..views.geometry import Pad
from ..views.routes import View
from . import early_exit as exits
from .looks import Look, plan_looks
from .loop import Engine, Pass


class Member(NamedTuple):
    model: Model
    share: float = 1


class Composite(Model):
    """A model that is made of another, whose inputs and Layers are then its own."""

    model: Model

    def members(self, outputs: Outputs | None) -> list[Member]:
        """The models whose answers are merged, given the outputs that are wanted of them."""
        return [Member(self)]

    def extra_names(self) -> Sequence[str]:
        return self.model.extra_names()

    def layers(self) -> list[paddle.nn.Layer]:
        return self.model.layers()


def members_of(model: Model, outputs: Outputs | None) -> list[Member]:
    return model.members(outputs) if isinstance(model, Composite) else [Member(model)]


class Outcome(NamedTuple):
    """One merged output, as its kind reads it: with channels first, and before any argmax."""

    bound: Bound[Any]
    value: Value
    std: Array = None
    entropy: Array = None
    agreement: Array = None
    views_used: np.ndarray | None = None

    def ended(self) -> Value:
        """For a wrapper around this one."""
        value, ending = self.bound.finish(self.value), self.bound.ending
        return Ended(value, ending) if ending else value

    def returned(self, like: Array) -> Value:
        """In the form that the model itself returns, on the device of `like`."""
        value, ending = self.bound.finish(self.value), self.bound.ending
        if ending and ending.argmax:
            require_numbers(value)
            value = class_ids(value, ending.argmax)
        return arrays.tensor(value, like)


@dataclass
class Notes:
    """What a wrapper remembers between calls."""

    gives_ids: bool = False


@dataclass(frozen=True)
class Plan(Composite):
    model: Model
    outputs: Outputs | None = None  # None leaves it to the model's first answer.
    views: Sequence[View] = (View(),)
    weights: Sequence[float] = (1,)
    pad_to_multiple: int = 1
    early_exit: float | None = None
    channels_last: bool = False
    max_batch: int | None = None
    differentiable: bool = False
    notes: Notes = field(default_factory=Notes)

    @property
    def kinds(self) -> Sequence[Output]:
        return self.outputs.kinds if self.outputs else ()

    @cached_property
    def ensemble(self) -> list[Member]:
        return members_of(self.model, self.outputs)

    @cached_property
    def looks(self) -> list[Look]:
        return self.looks_at(self.views, self.weights)

    def looks_at(self, views: Sequence[View], weights: Sequence[float]) -> list[Look]:
        """Every member's look at each of some views, with this plan's padding."""
        padding = next((kind.padding for kind in self.kinds if kind.padding is not None), None)
        pad = Pad(self.pad_to_multiple, padding) if self.pad_to_multiple > 1 else None
        looks = plan_looks(views, weights, pad, [member.share for member in self.ensemble])
        for look in looks:
            for kind in self.kinds:
                kind.check(look.view)
        return looks

    def call(
        self, image: Images, args: Sequence[object] = (), kwargs: Mapping[str, object] | None = None
    ) -> Call:
        return Call.of(image, args, kwargs or {}, self.channels_last)

    @contextmanager
    def running(self, call: Call) -> Iterator[Engine]:
        """An engine that is ready to show any views of this call to the model."""
        with paddle.set_grad_enabled(self.differentiable and paddle.is_grad_enabled()):
            yield Engine([m.model for m in self.ensemble], self.outputs, call, self.max_batch)

    def outcomes(
        self,
        image: Images,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        measured: bool = False,
    ) -> list[Outcome]:
        with self.running(self.call(image, args, kwargs)) as engine:
            return self._merge(engine, measured)

    def result(self, call: Call) -> Any:
        """What a wrapper returns."""
        with self.running(call) as engine:
            values = [outcome.returned(call.source) for outcome in self._merge(engine)]
            return engine.outputs.arrange(values)

    def prediction(self, call: Call) -> Prediction:
        with self.running(call) as engine:
            outcomes = self._merge(engine, measured=True)

            def arranged(measures: Sequence[Array], finishes: Sequence[Any]) -> Any:
                values = [x if x is None else finish(x) for x, finish in zip(measures, finishes)]
                return engine.outputs.arrange([arrays.tensor(x, call.source) for x in values])

            bounds, _, std, entropy, agreement, used = zip(*outcomes)
            return Prediction(
                engine.outputs.arrange([outcome.returned(call.source) for outcome in outcomes]),
                arranged(std, [bound.finish for bound in bounds]),
                arranged(entropy, [bound.finish_measure for bound in bounds]),
                arranged(agreement, [bound.finish_measure for bound in bounds]),
                arrays.tensor(used[0]),
            )

    def run(self, call: Call) -> Any:
        with self.running(call) as engine:
            return engine.outputs.arrange([outcome.ended() for outcome in self._merge(engine)])

    def traceable(self) -> Plan:
        obstacles = [
            "early_exit" if self.early_exit is not None else None,
            *(kind.graph_obstacle() for kind in self.kinds),
            *(step.graph_obstacle for view in self.views for step in view.steps),
        ]
        if any(obstacles):
            raise NotImplementedError(" or ".join(dict.fromkeys(filter(None, obstacles))))
        return replace(self, model=self.model.traceable())

    def _merge(self, engine: Engine, measured: bool = False) -> list[Outcome]:
        spreads = [bound.spread() for bound in engine.bounds] if measured else []
        merges: list[Any] = []
        used = np.zeros(max(engine.call.batch, 0), "int64")
        for look, outputs in self._passes(engine, measured):
            merges = merges or [bound.merger() for bound in engine.bounds]
            consumers: list[Merging | Spread] = [*merges, *spreads]
            for consumer, (x, seen) in zip(consumers, outputs * 2):
                consumer.add(x, look.weight, seen, look.slots)
            del x
            exited = self.early_exit is not None and outputs[0].seen is not None
            used += arrays.to_numpy(outputs[0].seen).ravel() if exited else 1
        outcomes = [Outcome(bound, merge.result()) for bound, merge in zip(engine.bounds, merges)]
        if not measured:
            return outcomes
        return [
            Outcome(bound, value, *spread.measures(merge, value), used)
            for (bound, value, *_), spread, merge in zip(outcomes, spreads, merges)
        ]

    def _passes(self, engine: Engine, measured: bool) -> Iterator[Pass]:
        if self.early_exit is not None:
            return exits.until_settled(engine, self.looks, self.early_exit)
        first, *others = self.looks
        can_be_outvoted = first.view.hides or first.weight < sum(look.weight for look in others)
        if measured or can_be_outvoted or not others:
            return engine.run(self.looks)
        return self._unless_ids(engine)

    def _unless_ids(self, engine: Engine) -> Iterator[Pass]:
        """Class ids vote and the first view wins ties, so for those the others are not needed."""
        warned = self.notes.gives_ids
        stream = engine.run(self.looks[:1] if warned else self.looks)
        yield next(stream)
        self.notes.gives_ids = all(bound.holds_ids for bound in engine.bounds)
        if not self.notes.gives_ids:
            yield from stream
            yield from engine.run(self.looks[1:] if warned else [])
        elif not warned:
            warnings.warn(
                "The model returns class ids, and its other views could not outvote the plain one, "
                "so only that is run. Use a model that returns scores, or three or more views.",
                stacklevel=2,
            )

"""A model, its views and its kinds of output, checked and ready to merge any call."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Callable, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array, Nested
from ..arrays.compat import paddle
from ..kinds.kind import Merging, Output
from ..kinds.outputs import Outputs
from ..merging.confidence import Prediction, Spread
from ..models.calls import Call, Images
from ..models.files import SavedModel
from ..models.interface import Model
from ..views.geometry import Pad
from ..views.routes import View
from . import early_exit as exits
from .loop import Engine, Pass
from .outcomes import Outcome
from .schedule import Look, plan_looks
from .sweep import Source, Sweep, Tiling


class Member(NamedTuple):
    model: Model
    share: float = 1


class Composite(Model):
    """A model that is made of another, whose inputs and Layers are then its own."""

    model: Model

    def members(self, outputs: Outputs | None) -> list[Member]:
        """The models whose answers are merged, given the outputs that are wanted of them."""
        return [Member(self)]

    def untiled(self, outputs: Outputs, views: Sequence[View]) -> tuple[Tiling, Model] | None:
        """Its tiles and the model that takes them, if each tile can be given these views."""
        return None

    @property
    def saved(self) -> SavedModel | None:
        return self.model.saved

    def required_inputs(self) -> list[str]:
        return self.model.required_inputs()

    def extra_names(self) -> Sequence[str]:
        return self.model.extra_names()

    def last_operators(self, call: Call) -> Nested | None:
        return self.model.last_operators(call)

    def layers(self) -> list[paddle.nn.Layer]:
        return self.model.layers()


def members_of(model: Model, outputs: Outputs | None) -> list[Member]:
    return model.members(outputs) if isinstance(model, Composite) else [Member(model)]


def untiled(model: Model, outputs: Outputs, views: Sequence[View]) -> tuple[Tiling, Model] | None:
    return model.untiled(outputs, views) if isinstance(model, Composite) else None


@dataclass
class Notes:
    """What a wrapper remembers between calls."""

    gives_ids: bool = False
    warned_of_pairs: bool = False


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
    def by_tile(self) -> tuple[Tiling, list[Model]] | None:
        """The tiles that all members share and the models inside, if tiles come before views."""
        if self.outputs is None:
            return None
        found = [untiled(member.model, self.outputs, self.views) for member in self.ensemble]
        tilings, models = zip(*(pair or (None, None) for pair in found))
        if tilings[0] is None or any(tiling != tilings[0] for tiling in tilings):
            return None
        return tilings[0], list(models)

    @property
    def blends_tiles(self) -> bool:
        """Whether the views of each tile are merged before the tiles are blended."""
        return self.by_tile is not None and all(kind.is_map for kind in self.kinds)

    @cached_property
    def looks(self) -> list[Look]:
        return self.looks_at(self.views, self.weights)

    def looks_at(self, views: Sequence[View], weights: Sequence[float]) -> list[Look]:
        """Every member's look at each of some views, with this plan's padding."""
        padding = next((kind.padding for kind in self.kinds if kind.padding is not None), None)
        pad = Pad(self.pad_to_multiple, padding) if self.pad_to_multiple > 1 else None
        if pad and self.by_tile and not self.by_tile[0].is_kept_by(View((pad,))):
            pad = None  # The model gets the tile that was asked for.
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
        """An engine that is ready to show this plan's views of a call to the model."""
        self._check_sides(len(call.size))
        with paddle.set_grad_enabled(self.differentiable and paddle.is_grad_enabled()):
            models = [member.model for member in self.ensemble]
            yield (
                self._sweep(Source(call))
                if self.by_tile
                else Engine(models, self.outputs, call, self.max_batch)
            )

    def _check_sides(self, rank: int) -> None:
        views = [look.view for look in self.looks]
        for kind in self.kinds:
            kind.check_sides(views, rank)
            lacks_pairs = kind.needs_flip_pairs and kind.flip_pairs is None
            if lacks_pairs and not self.notes.warned_of_pairs and any(v.reflects for v in views):
                self.notes.warned_of_pairs = True
                warnings.warn(
                    "A view mirrors the image, so points with a left and a right are averaged "
                    "with each other. Name them, as in flip_pairs=[(1, 2)], or pass flip_pairs=[] "
                    "if there are none.",
                    stacklevel=2,
                )

    def _sweep(self, source: Source) -> Sweep:
        assert self.by_tile
        tiling, models = self.by_tile
        return Sweep(models, self.outputs, source, self.max_batch, tiling)

    def strips(self, source: Source, measured: bool, rows: int) -> Iterator[list[Outcome]]:
        """For a plan that goes by tile: its maps, so many rows at a time, or all its objects."""
        sweep = self._sweep(source)
        if self.blends_tiles:
            return sweep.strips(partial(self._merge_views, sweep, measured), rows)
        return iter([self.merge(sweep, measured)])

    def outcomes(
        self,
        image: Images,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        measured: bool = False,
    ) -> list[Outcome]:
        with self.running(self.call(image, args, kwargs)) as engine:
            return self.merge(engine, measured)

    def result(self, call: Call) -> Nested:
        """What a wrapper returns."""
        with self.running(call) as engine:
            values = [outcome.returned(call.source) for outcome in self.merge(engine)]
            return engine.outputs.arrange(values)

    def prediction(self, call: Call) -> Prediction:
        with self.running(call) as engine:
            outcomes = self.merge(engine, measured=True)

            def arranged(
                measures: Sequence[Array], finishes: Sequence[Callable[[Array], Array]]
            ) -> Nested:
                values = [x if x is None else finish(x) for x, finish in zip(measures, finishes)]
                return engine.outputs.arrange([arrays.tensor(x, call.source) for x in values])

            bounds, _, std, entropy, agreement, used, _ = zip(*outcomes)
            return Prediction(
                engine.outputs.arrange([outcome.returned(call.source) for outcome in outcomes]),
                arranged(std, [bound.finish for bound in bounds]),
                arranged(entropy, [bound.finish_measure for bound in bounds]),
                arranged(agreement, [bound.finish_measure for bound in bounds]),
                arrays.tensor(used[0]),
            )

    def run(self, call: Call) -> Nested:
        with self.running(call) as engine:
            return engine.outputs.arrange([outcome.ended() for outcome in self.merge(engine)])

    def last_operators(self, call: Call) -> None:
        """Its result is a merge, whatever its model ends in."""

    def traceable(self) -> Plan:
        obstacles = [
            "early_exit" if self.early_exit is not None else None,
            *(kind.graph_obstacle() for kind in self.kinds),
            *(step.graph_obstacle for view in self.views for step in view.steps),
        ]
        if any(obstacles):
            raise NotImplementedError(" or ".join(dict.fromkeys(filter(None, obstacles))))
        return replace(self, model=self.model.traceable())

    def merge(self, engine: Engine, measured: bool = False) -> list[Outcome]:
        if isinstance(engine, Sweep) and self.blends_tiles:
            return engine.stitched(partial(self._merge_views, engine, measured))
        return self._merge_views(engine, measured)

    def _merge_views(
        self, engine: Engine, measured: bool, tiles: Call | None = None
    ) -> list[Outcome]:
        spreads = [bound.spread() for bound in engine.bounds] if measured else []
        merges: list[Any] = []
        used = np.zeros(max((tiles or engine.call).batch, 0), "int64")
        growths = engine.growths
        for look, outputs in self._passes(engine, measured, tiles):
            if not merges:
                merges, growths = [bound.merger() for bound in engine.bounds], engine.growths
            elif engine.growths != growths:  # A finer member has answered, so start over.
                return self._merge_views(engine, measured, tiles)
            consumers: list[Merging | Spread] = [*merges, *spreads]
            for consumer, (x, seen) in zip(consumers, outputs * 2):
                consumer.add(x, look.weight, seen, look.slots)
            del x
            exited = self.early_exit is not None and outputs[0].seen is not None
            used += arrays.to_numpy(outputs[0].seen).ravel() if exited else 1
        outcomes = list(map(Outcome.of, engine.bounds, merges))
        if not measured:
            return outcomes
        return [
            Outcome(bound, value, *spread.measures(merge, value), used, total)
            for (bound, value, *_, total), spread, merge in zip(outcomes, spreads, merges)
        ]

    def _passes(self, engine: Engine, measured: bool, tiles: Call | None) -> Iterator[Pass]:
        if self.early_exit is not None:
            return exits.until_settled(engine, self.looks, self.early_exit)
        first, *others = self.looks
        can_be_outvoted = first.view.hides or first.weight < sum(look.weight for look in others)
        if measured or can_be_outvoted or not others:
            return engine.run(self.looks, tiles, may_grow=True)
        return self._unless_ids(engine, tiles)

    def _unless_ids(self, engine: Engine, tiles: Call | None) -> Iterator[Pass]:
        """Class ids vote and the first view wins ties, so for those the others are not needed."""
        warned = self.notes.gives_ids
        stream = engine.run(self.looks[:1] if warned else self.looks, tiles, may_grow=True)
        yield next(stream)
        self.notes.gives_ids = all(bound.holds_ids for bound in engine.bounds)
        if not self.notes.gives_ids:
            yield from stream
            yield from engine.run(self.looks[1:] if warned else [], tiles, may_grow=True)
        elif not warned:
            warnings.warn(
                "The model returns class ids, and its other views could not outvote the plain one, "
                "so only that is run. Use a model that returns scores, or three or more views.",
                stacklevel=2,
            )

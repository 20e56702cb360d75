"""A model, its views and its kinds of output, checked and ready to merge any call."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Nested
from ..arrays.compat import paddle
from ..kinds.kind import Merging, Output
from ..kinds.outputs import Outputs
from ..merging.merge import Prediction, Spread
from ..models.calls import Call, Images
from ..models.files import SavedModel
from ..models.interface import Model
from ..views.geometry import Pad
from ..views.routes import Undone, View
from . import early_exit as exits
from .loop import Loop, Outcome, UndonePass
from .schedule import Pass, Room, plan_passes
from .tiles import TileLoop, TileSource, Tiling


class Member(NamedTuple):
    model: Model
    share: float = 1


class SharedTiles(NamedTuple):
    tiling: Tiling
    models: list[Model]  # Each member's model, without its tiles.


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

    @property
    def pad_to_multiple(self) -> int:  # type: ignore[override]
        return self.model.pad_to_multiple

    def required_inputs(self) -> list[str]:
        return self.model.required_inputs()

    def extra_names(self) -> Sequence[str]:
        return self.model.extra_names()

    def describe_outputs(self, call: Call) -> Nested | None:
        return self.model.describe_outputs(call)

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
    room: Room = field(default_factory=dict)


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
    notes: Notes = field(default_factory=Notes, compare=False)
    tiling: Tiling | None = None  # Given by `Tiled`. A wrapper's plan asks its model.

    @property
    def kinds(self) -> Sequence[Output]:
        return self.outputs.kinds if self.outputs else ()

    @cached_property
    def ensemble(self) -> list[Member]:
        return members_of(self.model, self.outputs)

    @cached_property
    def by_tile(self) -> SharedTiles | None:
        """The tiles that all members share and the models inside, if tiles come before views."""
        if self.tiling:
            return SharedTiles(self.tiling, [member.model for member in self.ensemble])
        if self.outputs is None:
            return None
        found = [untiled(member.model, self.outputs, self.views) for member in self.ensemble]
        tiled = [pair for pair in found if pair is not None]
        if len(tiled) < len(found) or len({tiling for tiling, _ in tiled}) > 1:
            return None
        tilings, models = zip(*tiled)
        return SharedTiles(tilings[0], list(models))

    @property
    def blends_tiles(self) -> bool:
        """Whether the views of each tile are merged before the tiles are blended."""
        return self.by_tile is not None and all(kind.is_map for kind in self.kinds)

    @cached_property
    def passes(self) -> list[Pass]:
        return self.passes_for(self.views, self.weights)

    def passes_for(self, views: Sequence[View], weights: Sequence[float]) -> list[Pass]:
        """Every member's pass over each of some views, with this plan's padding."""
        padding = next((kind.padding for kind in self.kinds if kind.padding is not None), None)
        # A member may pad by itself, as those that a pipeline has tiled do.
        needs_pad = any(x.model.pad_to_multiple % self.pad_to_multiple for x in self.ensemble)
        pad = Pad(self.pad_to_multiple, padding) if needs_pad else None
        if pad and self.by_tile and not self.by_tile.tiling.is_kept_by(View((pad,))):
            pad = None  # The model gets the tile that was asked for.
        passes = plan_passes(views, weights, pad, [member.share for member in self.ensemble])
        for pass_ in passes:
            for kind in self.kinds:
                kind.check(pass_.view)
        return passes

    def call(
        self, image: Images, args: Sequence[object] = (), kwargs: Mapping[str, object] | None = None
    ) -> Call:
        return Call.of(image, args, kwargs or {}, self.channels_last)

    @contextmanager
    def running(self, call: Call) -> Iterator[Loop]:
        """A loop that is ready to show this plan's views of a call to the model."""
        self._check_sides(len(call.size))
        with paddle.set_grad_enabled(self.differentiable and paddle.is_grad_enabled()):
            yield self._loop(TileSource(call))

    def _loop(self, source: TileSource) -> Loop:
        if self.by_tile:
            tiling, models = self.by_tile
            return TileLoop(models, self.outputs, source, self.max_batch, self.notes.room, tiling)
        models = [member.model for member in self.ensemble]
        return Loop(models, self.outputs, source.call, self.max_batch, self.notes.room)

    def _check_sides(self, rank: int) -> None:
        views = [pass_.view for pass_ in self.passes]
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

    def strips(self, source: TileSource, measured: bool, rows: int) -> Iterator[list[Outcome]]:
        """For a plan that goes by tile: its maps, so many rows at a time, or all its objects."""
        return self._strips(self._loop(source), measured, rows)

    def outcomes(
        self,
        image: Images,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        measured: bool = False,
    ) -> list[Outcome]:
        with self.running(self.call(image, args, kwargs)) as loop:
            return self.merge(loop, measured)

    def result(self, call: Call) -> Nested:
        """What a wrapper returns."""
        with self.running(call) as loop:
            values = [outcome.returned(call.source) for outcome in self.merge(loop)]
            return loop.outputs.arrange(values)

    def prediction(self, call: Call) -> Prediction:
        with self.running(call) as loop:
            outcomes = self.merge(loop, measured=True)
            by_output = [outcome.predicted(call.source) for outcome in outcomes]
        value, std, entropy, agreement = map(loop.outputs.arrange, zip(*by_output))
        return Prediction(value, std, entropy, agreement, arrays.tensor(outcomes[0].views_used))

    def run(self, call: Call) -> Nested:
        with self.running(call) as loop:
            return loop.outputs.arrange([outcome.ended() for outcome in self.merge(loop)])

    def describe_outputs(self, call: Call) -> Nested | None:
        """A single pass with no activation ends as its model does. A merge may end otherwise."""
        first, *others = self.passes
        if others or any(kind != kind.unactivated() for kind in self.kinds):
            return None
        return self.model.describe_outputs(call.of_views([call.show(first.view)]))

    def traceable(self) -> Plan:
        obstacles = [
            "early_exit" if self.early_exit is not None else None,
            *(kind.graph_obstacle() for kind in self.kinds),
            *(step.graph_obstacle for view in self.views for step in view.steps),
        ]
        if any(obstacles):
            raise NotImplementedError(" or ".join(dict.fromkeys(filter(None, obstacles))))
        return replace(self, model=self.model.traceable())

    def merge(self, loop: Loop, measured: bool = False) -> list[Outcome]:
        """Each output for the whole image. If `measured`, with how far the views disagree."""
        (outcomes,) = self._strips(loop, measured, rows=loop.call.size[0])
        return outcomes

    def _strips(self, loop: Loop, measured: bool, rows: int) -> Iterator[list[Outcome]]:
        """The one place that orders tiles and views. Only blended tiles give several strips."""
        if isinstance(loop, TileLoop) and self.tiling and len(self.passes) == 1:
            yield loop.stitch_pass(self.passes[0])  # One model in `Tiled` has nothing to merge.
        elif isinstance(loop, TileLoop) and self.blends_tiles:
            yield from loop.strips(partial(self._merge_views, loop, measured), rows)
        else:
            yield self._merge_views(loop, measured)

    def _merge_views(self, loop: Loop, measured: bool, tiles: Call | None = None) -> list[Outcome]:
        spreads = [bound.spread() for bound in loop.bounds] if measured else []
        merges: list[Any] = []
        used: int | np.ndarray = 0  # The views of all images alike, or of each.
        growths = loop.growths
        for pass_, outputs in self._undone(loop, measured, tiles):
            if not merges:
                merges, growths = [bound.merger() for bound in loop.bounds], loop.growths
            elif loop.growths != growths:  # A finer member has answered, so start over.
                return self._merge_views(loop, measured, tiles)
            _add(merges, outputs, pass_)
            if measured:
                _add(spreads, outputs, pass_)
                exited = self.early_exit is not None and outputs[0].seen is not None
                used = used + (arrays.to_numpy(outputs[0].seen).ravel() if exited else 1)
        outcomes = list(map(Outcome.of, loop.bounds, merges))
        for index, spread in enumerate(spreads):
            std, entropy, agreement = spread.measures(merges[index], outcomes[index].value)
            views_used = np.full((tiles or loop.call).batch, used, "int64")
            outcomes[index] = outcomes[index]._replace(
                std=std, entropy=entropy, agreement=agreement, views_used=views_used
            )
        return outcomes

    def _undone(self, loop: Loop, measured: bool, tiles: Call | None) -> Iterator[UndonePass]:
        if self.early_exit is not None:
            return exits.until_settled(loop, self.passes, self.early_exit)
        if self._first_wins_votes and not measured:
            return self._unless_ids(loop, tiles)
        return loop.run(self.passes, tiles, may_grow=True)

    @cached_property
    def _first_wins_votes(self) -> bool:
        """Whether there are other passes, but all together could not outvote the first."""
        first, *others = self.passes
        return not first.view.hides and first.weight >= sum(pass_.weight for pass_ in others) > 0

    def _unless_ids(self, loop: Loop, tiles: Call | None) -> Iterator[UndonePass]:
        """Class ids vote and the first view wins ties, so for those the others are not needed."""
        gave_ids = self.notes.gives_ids
        # After ids the first pass runs alone, so that no other shares its call in vain.
        count = 1 if gave_ids else len(self.passes)
        stream = loop.run(self.passes[:count], tiles, may_grow=True)
        yield next(stream)
        self.notes.gives_ids = all(bound.holds_ids for bound in loop.bounds)
        if not self.notes.gives_ids:
            yield from stream
            yield from loop.run(self.passes[count:], tiles, may_grow=True)
        elif not gave_ids:
            warnings.warn(
                "The model returns class ids, and its other views could not outvote the plain one, "
                "so only that is run. Use a model that returns scores, or three or more views.",
                stacklevel=2,
            )


def _add(merges: Sequence[Merging | Spread], outputs: Sequence[Undone], pass_: Pass) -> None:
    for merge, (x, seen) in zip(merges, outputs):
        merge.add(x, pass_.weight, seen, pass_.slots)

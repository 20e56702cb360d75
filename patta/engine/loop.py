"""The one loop: show each view, run the model, read its outputs and undo them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import arrays
from ..arrays.sizes import Size
from ..kinds.kind import Answer, Bound, Context, Output, Value
from ..kinds.outputs import Outputs
from ..models.calls import Call, Shown
from ..models.interface import Model
from ..views.routes import Route, Undone
from .schedule import Look, batch_limit, check_fit


class Reading(NamedTuple):
    """Each of a model's outputs for one look, still in the view's frame."""

    look: Look
    route: Route
    values: list[Value]


class Pass(NamedTuple):
    look: Look
    outputs: list[Undone]


class Engine:
    """Serves one call. Memory grows neither with the number of views nor with that of members."""

    outputs: Outputs
    bounds: list[Bound[Output]]

    def __init__(
        self, members: Sequence[Model], outputs: Outputs | None, call: Call, max_batch: int | None
    ) -> None:
        """With no `outputs`, the model's first answer shows what they are."""
        for kind in outputs.kinds if outputs else ():
            call, max_batch = kind.prepare(call, members[0]), max_batch or kind.max_batch
        self.members, self.call, self.max_batch = members, call, max_batch
        self.bounds = []
        self._described: dict[int, tuple[int, str]] = {}  # By output: the first member's say.
        self.growths = 0  # How often a member's finer stride has made the undone maps larger.
        has_maps = outputs is None or any(kind.is_map for kind in outputs.kinds)
        self._unmeasured = set(range(len(members)) if has_maps and len(members) > 1 else ())
        if outputs:
            self._bind(outputs)

    def _bind(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.bounds = [
            kind.bind(Context(self.call.size, self.call, members=len(self.members)))
            for kind in outputs.kinds
        ]

    def run(
        self, looks: Sequence[Look], call: Call | None = None, may_grow: bool = False
    ) -> Iterator[Pass]:
        """The undone outputs, for the whole call or for `call`, some of its rows or tiles.

        Maps have the finest stride of any member, so each member's first answer is held until all
        have given one. With `may_grow` none is held, and the caller must watch `growths`.
        """
        readings, held = self.read(looks, call), []
        if arrays.tracing() or not may_grow:
            while self._unmeasured.intersection(look.member for look in looks):
                held.append(next(readings))
        for look, route, values in itertools.chain(held, readings):
            outputs = [bound.undo(x, route) for bound, x in zip(self.bounds, values)]
            if not all(isinstance(output, Undone) for output in outputs):
                raise TypeError("A kind's undo must return an Undone, as in `return Undone(x)`.")
            values.clear()
            yield Pass(look, outputs)
            outputs.clear()  # A large output must be gone before the next one is made.

    def read(self, looks: Sequence[Look], call: Call | None = None) -> Iterator[Reading]:
        call = call or self.call
        if call.extras and any(look.view.moves for look in looks):
            call.refuse_unmarked_maps()
        for group in self._unmeasured_first(list(self._groups(call, looks))):
            views = [call.show(look.view_for(self.members[look.member])) for look in group]
            routes = [shown.route for shown in views]
            results = self._predict(group[0].member, call, views)
            del views
            self._measure(group[0].member, results, routes[0])
            if len(group) == 1:
                yield Reading(group[0], routes[0], results)
            else:
                for index, (look, route) in enumerate(zip(group, routes)):
                    rows = slice(index * call.batch, (index + 1) * call.batch)
                    yield Reading(look, route, [x[rows] for x in results])
            del results

    def _unmeasured_first(self, groups: list[list[Look]]) -> list[list[Look]]:
        firsts = {group[0].member: group for group in reversed(groups)}
        leaders = {id(firsts[member]) for member in self._unmeasured & firsts.keys()}
        return sorted(groups, key=lambda group: id(group) not in leaders)

    def _measure(self, member: int, results: Sequence[Value], route: Route) -> None:
        if member in self._unmeasured:
            self._unmeasured.remove(member)
            self.growths += sum(bound.make_room(x, route) for bound, x in zip(self.bounds, results))

    def _groups(self, call: Call, looks: Sequence[Look]) -> Iterator[list[Look]]:
        """The looks that share a model call: those of one member, and of one known size."""
        by_member: dict[int, dict[Size | None, list[Look]]] = {}
        for look in looks:
            unknown = arrays.tracing() or look.view.opaque
            size = None if unknown else look.size_for(self.members[look.member], call.size)
            by_member.setdefault(look.member, {}).setdefault(size, []).append(look)
        for member, by_size in by_member.items():
            check_fit(self.members[member], call, by_size)
        for member, by_size in by_member.items():
            for size, alike in by_size.items():
                limit = batch_limit(self.members[member], call, size, self.max_batch) if size else 0
                step = max(1, limit // call.batch)
                for start in range(0, len(alike), step):
                    yield alike[start : start + step]

    def _predict(self, member: int, call: Call, views: list[Shown]) -> list[Value]:
        model = self.members[member]
        limit = batch_limit(model, call, views[0].route.trail[-1], self.max_batch)
        if call.batch > limit:
            return self._predict_in_parts(member, call, views[0], limit)
        shown = model.accept(call).of_views(views)
        output = model.run(shown)
        if not self.bounds:
            self._bind(Outputs.like(output, len(call.size)))
        answers = (Answer(output, key, shown, model) for key in self.outputs.keys)
        results = [bound.read(answer) for bound, answer in zip(self.bounds, answers)]
        for x in results if len(views) > 1 else ():
            if len(x) != shown.batch:
                raise ValueError(
                    f"The model returned {len(x)} rows for {shown.batch} images, so views cannot "
                    f"share a call. Pass max_batch={call.batch}."
                )
        if len(self.members) > 1:
            self._check_agreement(member, results)
        return results

    def _predict_in_parts(self, member: int, call: Call, shown: Shown, step: int) -> list[Value]:
        count = math.ceil(call.batch / step)
        ends = [call.batch * index // count for index in range(count + 1)]
        parts = [
            self._predict(member, call.take(rows), [Shown(shown.image[rows], shown.route)])
            for rows in map(slice, ends, ends[1:])
        ]
        return [
            [x for part in pieces for x in part]
            if isinstance(pieces[0], list)
            else arrays.concat(pieces)
            for pieces in zip(*parts)
        ]

    def _check_agreement(self, member: int, results: Sequence[Value]) -> None:
        for index, (bound, x) in enumerate(zip(self.bounds, results)):
            first, expected = self._described.setdefault(index, (member, bound.describe(x)))
            if bound.describe(x) != expected:
                raise ValueError(
                    f"The ensemble's members disagree: member {first} gives {expected}, but "
                    f"member {member} gives {bound.describe(x)}."
                )

"""The one loop, which runs the model on each view and undoes its outputs, and what they become."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Callable, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array
from ..arrays.sizes import Size
from ..kinds.kind import Answer, Bound, Context, Output, Value
from ..kinds.outputs import Outputs
from ..merging.merge import Merge
from ..models.calls import Call, Shown
from ..models.interface import DescribedOutput, Model
from ..views.routes import Route, Undone
from .schedule import Pass, Room, batch_limit, check_fit


class RawPass(NamedTuple):
    """Each of a model's outputs for one pass, still in the view's frame."""

    pass_: Pass
    route: Route
    values: list[Value]


class UndonePass(NamedTuple):
    """The same outputs in the image's frame."""

    pass_: Pass
    outputs: list[Undone]


class Loop:
    """Serves one call. Memory grows neither with the number of views nor with that of members."""

    outputs: Outputs
    bounds: list[Bound[Output]]

    def __init__(
        self,
        members: Sequence[Model],
        outputs: Outputs | None,
        call: Call,
        max_batch: int | None,
        room: Room,
    ) -> None:
        """With no `outputs`, the model's first answer shows what they are."""
        kinds = outputs.kinds if outputs else []
        for kind in kinds:
            call, max_batch = kind.prepare(call, members[0]), max_batch or kind.max_batch
        self.members, self.call, self.max_batch, self.room = members, call, max_batch, room
        self.bounds = []
        self._descriptions: dict[int, tuple[int, str]] = {}  # By output: the first member's.
        self.growths = 0  # How often a member's finer stride has made the undone maps larger.
        has_maps = outputs is None or any(kind.is_map for kind in kinds)
        # The members whose first output is still to show their stride.
        self._unknown_strides = set(range(len(members)) if has_maps and len(members) > 1 else ())
        if outputs:
            self._bind(outputs)

    def _bind(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.bounds = [
            kind.bind(Context(self.call.size, self.call, members=len(self.members)))
            for kind in outputs.kinds
        ]

    def run(
        self, passes: Sequence[Pass], call: Call | None = None, may_grow: bool = False
    ) -> Iterator[UndonePass]:
        """The undone outputs, for the whole call or for `call`, some of its rows or tiles.

        Maps have the finest stride of any member, so each member's first answer is held until all
        have given one. With `may_grow` none is held, and the caller must watch `growths`.
        """
        raw, held = self.read(passes, call), []
        if self._unknown_strides and (arrays.tracing() or not may_grow):
            while self._unknown_strides.intersection(pass_.member for pass_ in passes):
                held.append(next(raw))
        for pass_, route, values in itertools.chain(held, raw):
            outputs = list(map(_undone, self.bounds, values, itertools.repeat(route)))
            values.clear()
            yield UndonePass(pass_, outputs)
            outputs.clear()  # A large output must be gone before the next one is made.

    def read(self, passes: Sequence[Pass], call: Call | None = None) -> Iterator[RawPass]:
        call = call or self.call
        if call.extras and any(pass_.view.moves for pass_ in passes):
            call.refuse_unmarked_maps()
        for group in self._unknown_strides_first(list(self._groups(call, passes))):
            yield from self._read_group(group, call)

    def _read_group(self, group: list[Pass], call: Call) -> Iterator[RawPass]:
        """Show these views in one model call or, if memory is too short for that, in several."""
        member = group[0].member
        views = [call.show(pass_.view_for(self.members[member])) for pass_ in group]
        routes = [shown.route for shown in views]
        results = self._predict_if_room(member, call, views)
        del views
        if results is None:
            for smaller in self._split(group, call, routes[0].trail[-1]):
                yield from self._read_group(smaller, call)
            return
        self._learn_stride(member, results, routes[0])
        if len(group) == 1:
            yield RawPass(group[0], routes[0], results)
            return
        batch = call.batch
        for index, (pass_, route) in enumerate(zip(group, routes)):
            yield RawPass(pass_, route, [x[index * batch : (index + 1) * batch] for x in results])

    def _unknown_strides_first(self, groups: list[list[Pass]]) -> list[list[Pass]]:
        if not self._unknown_strides:
            return groups
        firsts = {group[0].member: group for group in reversed(groups)}
        leaders = {id(firsts[member]) for member in self._unknown_strides & firsts.keys()}
        return sorted(groups, key=lambda group: id(group) not in leaders)

    def _learn_stride(self, member: int, results: Sequence[Value], route: Route) -> None:
        if member in self._unknown_strides:
            self._unknown_strides.remove(member)
            self.growths += sum(bound.make_room(x, route) for bound, x in zip(self.bounds, results))

    def _groups(self, call: Call, passes: Sequence[Pass]) -> Iterator[list[Pass]]:
        """The passes that share a model call: those of one member, and of one known size."""
        by_member: dict[int, dict[Size | None, list[Pass]]] = {}
        is_traced = arrays.tracing()
        for pass_ in passes:
            unknown = is_traced or pass_.view.opaque
            size = None if unknown else pass_.size_for(self.members[pass_.member], call.size)
            by_member.setdefault(pass_.member, {}).setdefault(size, []).append(pass_)
        for member, by_size in by_member.items():
            check_fit(self.members[member], call, by_size)
        for by_size in by_member.values():
            for size, alike in by_size.items():
                yield from self._split(alike, call, size)

    def _split(self, alike: list[Pass], call: Call, size: Size | None) -> list[list[Pass]]:
        step = max(1, self._limit(alike[0].member, call, size) // call.batch) if size else 1
        return [alike[start : start + step] for start in range(0, len(alike), step)]

    def _limit(self, member: int, call: Call, size: Size) -> int:
        """The most images in one model call."""
        if not call.divisible or arrays.tracing():
            return call.batch
        limit = batch_limit(self.members[member], call, size, self.max_batch)
        return min(limit, self.room.get((member, size), limit))

    def _predict_if_room(self, member: int, call: Call, views: list[Shown]) -> list[Value] | None:
        """None if memory has run out at this batch, in which case the limit has been halved."""
        size = views[0].route.trail[-1]
        limit, wanted = self._limit(member, call, size), len(views) * call.batch
        if len(views) > 1 and wanted > limit:
            return None
        try:
            if wanted > limit:
                return self._predict_in_parts(member, call, views[0], limit)
            return self._predict(member, call, views)
        except MemoryError:
            tried = min(wanted, limit)
            if tried < 2 or not call.divisible:
                raise
        self.room[member, size] = (tried + 1) // 2
        return None

    def _predict(self, member: int, call: Call, views: list[Shown]) -> list[Value]:
        model = self.members[member]
        shown = model.accept(call).of_views(views)
        output = model.run(shown)
        if not self.bounds:
            self._bind(Outputs.like(output, len(call.size)))
        results = [
            bound.read(Answer(output, key, shown, model))
            for bound, key in zip(self.bounds, self.outputs.keys)
        ]
        for x in results:
            if len(views) > 1 and len(x) != shown.batch:
                raise ValueError(
                    f"The model returned {len(x)} rows for {shown.batch} images, so views cannot "
                    f"share a call. Pass max_batch={call.batch}."
                )
        if len(self.members) > 1:
            self._check_agreement(member, results)
        return results

    def _predict_in_parts(self, member: int, call: Call, shown: Shown, limit: int) -> list[Value]:
        count = math.ceil(call.batch / limit)
        ends = [call.batch * index // count for index in range(count + 1)]
        parts = [
            self._predict(member, call.take(rows), [Shown(shown.image[rows], shown.route)])
            for rows in map(slice, ends, ends[1:])
        ]
        return list(map(_one_batch, zip(*parts)))

    def _check_agreement(self, member: int, results: Sequence[Value]) -> None:
        for index, (bound, x) in enumerate(zip(self.bounds, results)):
            first, expected = self._descriptions.setdefault(index, (member, bound.describe(x)))
            if bound.describe(x) != expected:
                raise ValueError(
                    f"The ensemble's members disagree: member {first} gives {expected}, but "
                    f"member {member} gives {bound.describe(x)}."
                )


def _undone(bound: Bound[Output], x: Value, route: Route) -> Undone:
    output = bound.undo(x, route)
    if not isinstance(output, Undone):
        raise TypeError("A kind's undo must return an Undone, as in `return Undone(x)`.")
    return output


def _one_batch(parts: Sequence[Value]) -> Value:
    """One output, from its parts of a batch. Objects come as lists, and all else as arrays."""
    if isinstance(parts[0], list):
        return list(itertools.chain.from_iterable(parts))
    return arrays.concat(parts)


class Outcome(NamedTuple):
    """One merged output, as its kind reads it: with channels first, and before any argmax."""

    bound: Bound[Output]
    value: Value
    std: Array = None
    entropy: Array = None
    agreement: Array = None
    views_used: np.ndarray | None = None
    total: Array = 1  # What a probability of 1 comes to. In a sum, that differs by pixel.

    @classmethod
    def of(cls, bound: Bound[Output], merge: Any) -> Outcome:
        value = merge.result()
        total = merge.scale(value) if isinstance(merge, Merge) else 1
        return cls(bound, value, total=total)

    @property
    def mean(self) -> Value:
        """The value on the scale of one view, whatever the merge mode. Decide on this."""
        is_same = np.isscalar(self.total) and self.total == 1
        return self.value if is_same else self.value / self.total

    @property
    def layers(self) -> dict[str, Value]:
        """The value and those of its measures that are there, by name."""
        named = {name: getattr(self, name) for name in ("value", "std", "entropy", "agreement")}
        return {name: x for name, x in named.items() if x is not None}

    def map(self, change: Callable[[Value], Value]) -> Outcome:
        return self._replace(**{name: change(x) for name, x in self.layers.items()})

    def ended(self) -> Value:
        """For a wrapper around this one."""
        value, spec = self.bound.finish(self.value), self.bound.spec
        return DescribedOutput(value, spec) if spec else value

    def returned(self, like: Array) -> Value:
        """In the form that the model itself returns, on the device of `like`."""
        spec = self.bound.spec
        value = self.bound.returned(self.mean if spec and spec.argmax else self.value)
        return self.bound.for_graph(value) if arrays.tracing() else arrays.tensor(value, like)

    def predicted(self, like: Array) -> tuple[Value, Array, Array, Array]:
        """The value, the deviation, the entropy and the agreement, as a wrapper returns them."""

        def finished(x: Array, finish: Callable[[Array], Array]) -> Array:
            return None if x is None else arrays.tensor(finish(x), like)

        return (
            self.returned(like),
            finished(self.std, self.bound.finish),
            finished(self.entropy, self.bound.finish_measure),
            finished(self.agreement, self.bound.finish_measure),
        )

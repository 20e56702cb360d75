"""Keeps every view's outputs, so that any mix of views can be tried without the model."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from ..engine.loop import Engine
from ..engine.schedule import Look
from ..kinds.kind import Bound
from ..merging.scores import require_numbers
from ..views.routes import Undone, View
from .batches import Batch
from .metrics import scorer_for
from .metrics.scorer import Census, Scoring, Truth
from .shelf import Shelf
from .subject import Subject

JOINED_VALUES = 2**18  # Batches of class scores are read together until a view has so many.


class Recorded(NamedTuple):
    outputs: dict[tuple[int, int], Undone]  # By candidate and member.
    truth: Truth
    costs: np.ndarray  # [candidates, B], for one member in the mean.
    start: int


class Recording:
    def __init__(self, subject: Subject, file: IO[bytes]) -> None:
        self.subject, self.shelf = subject, Shelf[Any](file)
        self.places = {looks[0].view: place for place, looks in enumerate(subject.looks)}
        self.scorer: Any = None  # The first output settles it.
        self.images, self.census = 0, Census()
        self.groups: list[str] = []
        self.left_out: dict[View, str] = {}
        self._costs = np.zeros(len(self.places))  # Added up over the images.
        self._batches: list[tuple[int, Bound[Any], np.ndarray, int]] = []

    @property
    def costs(self) -> dict[int, float]:
        """The mean cost of each candidate that the model can take."""
        usable = (place for view, place in self.places.items() if view not in self.left_out)
        return {place: round(float(self._costs[place]) / self.images, 9) for place in usable}

    def fill(self, batches: Iterable[Batch], scoring: Scoring) -> None:
        for batch in batches:
            with self.subject.plan.running(batch.call) as engine:
                self._add(engine, batch, scoring)
            self.images += batch.call.batch
            self.groups += batch.groups
        if self.scorer:
            self.scorer = self.scorer.readings(self.census)[-1]

    def _add(self, engine: Engine, batch: Batch, scoring: Scoring) -> None:
        subject, bound = self.subject, engine.bounds[self.subject.index]
        plain = list(subject.run(engine, subject.plain))
        x = subject.of_all_members(bound, plain, plain)
        require_numbers(x)
        self.scorer = self.scorer or scorer_for(scoring, x, bound)
        truth = Truth(self.scorer.read(batch.targets, x), bound, batch.call.size)
        self.scorer.record(x, truth)  # Bad targets fail now, and not after the last batch.
        self.census.update(self.scorer.census(x, truth))
        keep, truth = self.scorer.sample(x, truth)
        self.shelf.add((truth.targets, truth.size))
        count, costs = 0, np.zeros((len(self.places), batch.call.batch))
        for outputs in (plain, self._others(engine)):
            for look, output in outputs:
                require_numbers(output.value)
                self.shelf.add(((self.places[look.view], look.member), keep(output)))
                costs[self.places[look.view]] += subject.cost(look, truth.size) / len(plain)
                count += 1
        bound = copy.copy(bound)
        bound.context = bound.context._replace(call=None)  # That holds the images.
        self._batches.append((count, bound, costs, batch.start))
        self._costs += costs.sum(1)

    def _others(self, engine: Engine) -> Iterator[tuple[Look, Undone]]:
        """A view is left out if the model fails on it, and it has another size than the plain."""
        subject, size = self.subject, engine.call.size
        by_size: dict[Any, list[Look]] = {}
        for looks in (looks for looks in subject.looks[1:] if looks[0].view not in self.left_out):
            by_size.setdefault(subject.size_shown(looks[0], size), []).extend(looks)
        yield from subject.run(engine, by_size.pop(subject.size_shown(subject.plain[0], size), []))
        for looks in by_size.values():
            try:
                yield from subject.run(engine, looks)
            except Exception as error:  # A live model may refuse a size in any way.
                self.left_out |= dict.fromkeys((look.view for look in looks), str(error))

    def _read(self) -> Iterator[Recorded]:
        items = iter(self.shelf)
        for count, bound, costs, start in self._batches:
            targets, size = next(items)
            outputs = dict(itertools.islice(items, count))
            yield Recorded(outputs, Truth(targets, bound, size), costs, start)

    def __iter__(self) -> Iterator[Recorded]:
        """Small batches of class scores are joined, since each costs every trial a fixed time."""
        held: list[Recorded] = []
        for batch in self._read():
            if held and not (self.scorer.joins_batches and _can_join(held, batch)):
                yield _joined(held)
                held = []
            held.append(batch)
        yield _joined(held)


def _can_join(held: list[Recorded], batch: Recorded) -> bool:
    values = (batch.start - held[0].start) * next(iter(batch.outputs.values())).value[0].size
    return values < JOINED_VALUES


def _joined(batches: list[Recorded]) -> Recorded:
    if len(batches) == 1:
        return batches[0]
    first, last = batches[0], batches[-1]
    outputs = {
        key: Undone(np.concatenate([batch.outputs[key].value for batch in batches]))
        for key in last.outputs
    }
    targets = np.concatenate([batch.truth.targets for batch in batches])
    costs = np.hstack([batch.costs for batch in batches])
    return Recorded(outputs, first.truth._replace(targets=targets), costs, first.start)

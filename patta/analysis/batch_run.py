"""Measures one batch: the plain model, each view, each member of an ensemble, and the whole."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import arrays
from ..engine.loop import Engine
from ..engine.schedule import Look
from ..merging.scores import require_numbers
from ..views.routes import Undone
from . import cases, exits, sensitivity
from .batches import Batch
from .measurements import Effort, Measurements
from .metrics import scorer_for
from .metrics.rows import Rows
from .metrics.scorer import Scoring, Truth, classes_of
from .subject import Subject, result_of


class BatchRun:
    """The baseline runs at once, and apart, so that its time is its own."""

    def __init__(
        self, subject: Subject, engine: Engine, batch: Batch, found: Measurements, scoring: Scoring
    ) -> None:
        self.subject, self.engine, self.batch, self.found = subject, engine, batch, found
        self.bound, self.seconds = engine.bounds[subject.index], 0.0
        self.plain_outputs = list(self._outputs(subject.looks[0]))
        self.plain_seconds = self.seconds
        if not subject.looks[0][0].weight:  # The wrapper itself would not run the baseline.
            self.seconds = 0.0
        self.plain = self._of_all_members(self.plain_outputs)
        self.scorer = found.scorer = found.scorer or scorer_for(scoring, self.plain, self.bound)
        self.truth = Truth(self.scorer.read(batch.targets, self.plain), self.bound, batch.call.size)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Only what the wrapper itself would do is timed."""
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started

    def _outputs(self, looks: Sequence[Look]) -> Iterator[tuple[Look, Undone]]:
        stream = self.subject.run(self.engine, looks)
        for _ in looks:
            with self._timed():
                look, output = next(stream)
            require_numbers(output.value)
            yield look, output

    def _others(self) -> Iterator[list[tuple[Look, Undone]]]:
        """The outputs for each view after the baseline. Only a single model's views share calls."""
        others = self.subject.looks[1:]
        if len(self.subject.members) > 1:
            return (list(self._outputs(looks)) for looks in others)
        return ([pair] for pair in self._outputs([look for [look] in others]))

    def _of_all_members(self, outputs: list[tuple[Look, Undone]]) -> Any:
        return self.subject.of_all_members(self.bound, outputs, self.plain_outputs)

    def _record(self, x: Any, seen: Any = None) -> Rows:
        return self.scorer.record(x, self.truth, seen)

    def run(self) -> None:
        subject, found, call = self.subject, self.found, self.batch.call
        members = subject.members if len(subject.members) > 1 else []
        self.merge, self.kept = self.bound.merger(), dict[Look, Any]()
        self.member_merges = {member: self.bound.merger() for member in members}
        before = self._record(self.plain)
        found.add_part(("view", 0), before)
        for member, (_, output) in zip(members, self.plain_outputs):
            found.add_part(("baseline", member), self._record(output.value))
        self._feed(self.plain_outputs)
        places = {looks[0].view: place for place, looks in enumerate(subject.looks)}
        for outputs in self._others():
            self._feed(outputs)
            look, (_, seen) = outputs[0]
            found.add_part(
                ("view", places[look.view]), self._record(self._of_all_members(outputs), seen)
            )
        for member, merge in self.member_merges.items():
            found.add_part(("score", member), self._record(result_of(merge, self.bound)))

        result, passes, cost = self._result()
        after, images = self._record(result), cases.flat(arrays.to_numpy(call.image), 4)
        self._keep_cases(images, result, before, after)
        found.add(self.batch, before, after, [sensitivity.qualities(image) for image in images])
        found.effort = found.effort.plus(
            Effort(passes, cost, call.batch, self.plain_seconds, self.seconds)
        )

    def _feed(self, outputs: list[tuple[Look, Undone]]) -> None:
        for look, (x, seen) in (pair for pair in outputs if pair[0].weight):
            with self._timed():
                self.merge.add(x, look.weight, seen, look.slots)
            if self.member_merges:
                self.member_merges[look.member].add(x, look.weight, seen, look.slots)
            if self.subject.plan.early_exit is not None:
                self.kept[look] = x

    def _result(self) -> tuple[Any, int, float]:
        """What the wrapper would return, and the passes and the cost that it would take."""
        plan, call = self.subject.plan, self.batch.call
        costs = {look: self.subject.cost(look, call.size) for look in plan.looks}
        with self._timed():
            result = result_of(self.merge, self.bound)
        if plan.blends_tiles and self.bound.kind.merge_mode not in ("mean", "sum"):
            # The wrapper merges before it blends, and for these modes the order matters.
            result = plan.merge(self.engine)[self.subject.index].value
        require_numbers(result)
        passes, cost = len(costs) * call.batch, sum(costs.values()) * call.batch
        if plan.early_exit is None:
            return result, passes, cost
        means, stages = exits.replay(self.kept, costs, classes_of(self.bound))
        last = stages.last(plan.early_exit)
        spent = float(exits.at(stages.costs, last).sum())
        self.seconds *= spent / cost
        return exits.at(means, last), int(np.sum(last + 1)), spent

    def _keep_cases(self, images: np.ndarray, result: Any, before: Rows, after: Rows) -> None:
        found, batch = self.found, self.batch
        found.census.update(self.scorer.census(self.plain, self.truth))
        names = batch.names or [f"image {batch.start + index}" for index in range(len(images))]
        for reading, scorer in enumerate(self.scorer.readings(found.census)):
            shares = (scorer.shares_right(scorer.resolve(x), len(images)) for x in (before, after))
            new = list(map(cases.Case, names, *(share.tolist() for share in shares)))
            kept = found.cases[reading] = cases.strongest([*found.cases.get(reading, []), *new])
            for index, case in enumerate(new):
                if case in kept:
                    case.note, pixels = scorer.change(self.plain, result, self.truth, index)
                    case.thumbnail = cases.thumbnail(images[index], pixels)

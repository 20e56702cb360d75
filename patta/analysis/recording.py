"""Keeps every view's outputs, so that any mix of views can be tried without the model."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from ..arrays.compat import paddle
from ..views.routes import Undone
from . import batches
from .metrics import Scorer, Truth
from .subject import Subject


class Recorded(NamedTuple):
    outputs: list[Undone]  # For each candidate.
    truth: Truth
    start: int


class Recording:
    """`file` is a temporary file of our own, so its pickles are too."""

    def __init__(self, subject: Subject, file: IO[bytes]) -> None:
        self.subject, self.file = subject, file
        self.candidates = [subject.plain, *subject.others]
        self.images = self.batches = 0
        self.bounds: list[Any] = []

    def fill(self, data: Iterable[Any], scorer: Scorer, progress: bool) -> None:
        subject, places = self.subject, {task: i for i, task in enumerate(self.candidates)}
        for batch in batches.read(data, "Running the candidates", progress):
            with paddle.no_grad(), subject.plan.running(subject.plan.call(batch.images)) as engine:
                call, bound = engine.call, engine.bounds[subject.index]
                for done in engine.run(self.candidates):
                    output = subject.output_of(done)
                    if (
                        done.look is subject.plain
                    ):  # Bad targets fail now, not after the last batch.
                        scorer.record(
                            output.value, Truth(batch.targets, subject.kind, bound, call.size)
                        )
                    self._write((places[done.look], output))
            bound.context = bound.context._replace(call=None)
            self.bounds.append(bound)
            self._write((batch.targets, call.size, batch.start))
            self.images, self.batches = self.images + call.batch, self.batches + 1

    def _write(self, item: Any) -> None:
        pickle.dump(item, self.file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[Recorded]:
        self.file.seek(0)
        for bound in self.bounds:
            outputs = dict(pickle.load(self.file) for _ in self.candidates)
            targets, size, start = pickle.load(self.file)
            truth = Truth(targets, self.subject.kind, bound, size)
            yield Recorded([outputs[place] for place in range(len(outputs))], truth, start)

"""Keeps every view's outputs, so that any mix of views can be tried without the model."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from ..arrays.compat import paddle
from ..views.routes import Undone
from . import batches
from .metrics import Scorer, Truth
from .subject import Subject, on_host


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

    def fill(self, data: Iterable[Any], scorer: Scorer, progress: bool) -> None:
        subject, places = self.subject, {task: i for i, task in enumerate(self.candidates)}
        for batch in batches.read(data, "Running the candidates", progress):
            with paddle.no_grad(), subject.wrapper.running(batch.images) as (engine, call):
                memo = engine.memos[subject.index]
                for done in engine.run(call, self.candidates):
                    output = subject.output_of(done)
                    if (
                        done.task is subject.plain
                    ):  # Bad targets fail now, not after the last batch.
                        scorer.record(
                            output.value, Truth(batch.targets, subject.kind, memo, call.size)
                        )
                    self._write((places[done.task], output))
            notes = {key: on_host(value) for key, value in memo.items() if key != "points"}
            self._write((batch.targets, notes, call.size, batch.start))
            self.images, self.batches = self.images + call.batch, self.batches + 1

    def _write(self, item: Any) -> None:
        pickle.dump(item, self.file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[Recorded]:
        self.file.seek(0)
        for _ in range(self.batches):
            outputs = dict(pickle.load(self.file) for _ in self.candidates)
            targets, memo, size, start = pickle.load(self.file)
            truth = Truth(targets, self.subject.kind, memo, size)
            yield Recorded([outputs[place] for place in range(len(outputs))], truth, start)

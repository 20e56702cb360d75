"""What a pipeline is made of, and the loop that runs it on a stream of images."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, TypeVar

from .. import arrays
from ..engine.outcomes import Outcome
from ..support.version import __version__
from ..wrappers import plan_of
from .feed import Chunks, Feed, Item, Reporter, batches
from .inputs import Sample
from .members import Member
from .results import Result, Task

Made = TypeVar("Made")


@dataclass(frozen=True)
class Job:
    members: Sequence[Member]
    task: Task
    feed: Feed
    settings: Mapping[str, object]  # All that results depend on, but for the models.

    def stream(
        self, chunks: Chunks, finish: Callable[[Sample, Result], Made], reporter: Reporter
    ) -> Iterator[Made]:
        """While the model runs on one batch, the last is finished and the next is read."""

        def work(item: Item, outcome: Outcome, row: int) -> Made:
            return finish(item.sample, self.task.result(item, outcome, row))

        def collect(pending: list[tuple[Item, Future[Made]]]) -> Iterator[Made]:
            for item, future in pending:
                if isinstance(error := future.exception(), ValueError):
                    reporter.failed(item.sample, error)
                else:
                    yield future.result()

        with ThreadPoolExecutor(self.feed.batch_size) as pool:
            pending: list[tuple[Item, Future[Made]]] = []
            for batch in batches(chunks, self.feed.load, reporter):
                answered = self._answered(batch, reporter)
                yield from collect(pending)
                pending = [(x, pool.submit(work, x, outcome, row)) for x, outcome, row in answered]
            yield from collect(pending)

    def _answered(self, batch: list[Item], reporter: Reporter) -> list[tuple[Item, Outcome, int]]:
        """A batch that fails is tried image by image, so that only those at fault are left out."""
        try:
            outcome = self._outcome(batch)
        except ValueError as error:
            if len(batch) > 1:
                return [found for item in batch for found in self._answered([item], reporter)]
            reporter.failed(batch[0].sample, error)
            return []
        return [(item, outcome, row) for row, item in enumerate(batch)]

    def _outcome(self, batch: Sequence[Item]) -> Outcome:
        image, extras = self.feed.arguments(batch)
        (found,) = plan_of(self.task.wrapper).outcomes(image, (), extras, self.task.uncertainty)
        return Outcome._make(arrays.to_numpy(x) if arrays.is_array(x) else x for x in found)

    def count_classes(self, samples: Sequence[Sample]) -> int | None:
        """From the first image that can be read; None if the model returns class ids."""
        for sample in samples:
            with suppress(Exception):  # The pass itself names the images that fail.
                item = self.feed.load(sample)
                break
        else:
            return None
        scores = self._outcome([item]).value
        return max(scores.shape[-1], 2) if arrays.is_float(scores) else None

    @property
    def files(self) -> list[Path]:
        """The models' programs and configs."""
        programs = [member.saved.path for member in self.members if member.saved]
        return programs + [member.config.path for member in self.members if member.config.path]

    def fingerprint(self) -> dict[str, str]:
        """Digests of all that the command's results depend on, but for images and hardware."""
        saved = [member.saved for member in self.members if member.saved]
        parts = {name: [repr(value).encode()] for name, value in self.settings.items()}
        parts["model"] = [part for each in saved for part in (each.content, each.weights)]
        digests = {name: [hashlib.sha256(x).hexdigest() for x in parts[name]] for name in parts}
        return {"patta version": __version__, **{name: " ".join(digests[name]) for name in digests}}

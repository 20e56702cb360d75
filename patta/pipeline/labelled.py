"""Labelled files as the batches that `evaluate` and `tune` read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .feed import Item, batches
from .inputs import Sample, Truth
from .job import Job
from .labels import Labels
from .ranks import Ranks
from .reporting import Reporter
from .scenes import windows

Batch = tuple["np.ndarray | dict[str, object]", list["Truth | None"], list[str]]


@dataclass(frozen=True)
class Labelled:
    """Batches of images, targets and names. The files are read anew on every pass."""

    job: Job
    chunks: Sequence[Sequence[Sample]]
    labels: Labels
    reporter: Reporter
    ranks: Ranks

    @property
    def class_names(self) -> Sequence[str]:
        return self.labels.class_names

    @property
    def unlisted(self) -> int:
        """How many images are left out, as the annotation file does not list them."""
        return self.labels.unlisted

    def _load(self, sample: Sample) -> Item:
        job, is_map = self.job, self.job.task.kind.is_map  # Objects are not scored by window.
        item = job.feed.load(sample, job.tile_rows if is_map else None)
        if item.scene and is_map:
            target = windows.target(self.labels, item, item.scene)
        else:
            target = self.labels.target(sample, item.route, job.feed.reader.max_pixels)
        if target is None:
            raise ValueError(f"It has no label for the task {self.job.task.name}.")
        return item._replace(target=target)

    def _batch(self, items: Sequence[Item]) -> Batch:
        x, extras = self.job.feed.arguments(items)
        images = {"image": x, **extras} if extras else x
        return images, [item.target for item in items], [item.sample.name for item in items]

    def __iter__(self) -> Iterator[Batch]:
        count = 0
        for batch in self._batches():
            count += 1
            yield batch
        if not any(self.ranks.gather(count)):
            raise ValueError(
                "There is nothing to score: every image was left out, or holds no data."
            )

    def _batches(self) -> Iterator[Batch]:
        with self.reporter.progress("Measuring", sum(map(len, self.chunks))) as advance:
            for batch in batches(self.chunks, self._load, self.reporter):
                if not batch[0].is_windowed:
                    yield self._batch(batch)
                    advance(len(batch))
                    continue
                for item in batch:
                    parts = windows.windows(self.job.task, self.job.feed, item, advance)
                    try:
                        yield from (self._batch([part]) for part in parts)
                    except ValueError as error:  # A damaged block. The windows before it count.
                        self.reporter.failed(item.sample, error)

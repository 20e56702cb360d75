"""Labelled files as the batches that `evaluate` and `tune` read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .feed import Feed, Item, Reporter, batches
from .inputs import Label, Sample
from .results import Task

Batch = tuple["np.ndarray | dict[str, np.ndarray]", list["Label | None"], list[str]]


@dataclass(frozen=True)
class Labelled:
    """Batches of images, targets and names. The files are read anew on every pass."""

    feed: Feed
    task: Task
    chunks: Sequence[Sequence[Sample]]
    class_names: Sequence[str]
    reporter: Reporter

    def _load(self, sample: Sample) -> Item:
        item = self.feed.load(sample)
        target = self.task.target(sample, item.route, self.feed.max_pixels)
        if target is None:
            raise ValueError(f"It has no label for the task {self.task.name}.")
        return item._replace(target=target)

    def __iter__(self) -> Iterator[Batch]:
        with self.reporter.progress("Measuring", sum(map(len, self.chunks))) as advance:
            for batch in batches(self.chunks, self._load, self.reporter):
                x, extras = self.feed.arguments(batch)
                images = {"image": x, **extras} if extras else x
                yield images, [item.target for item in batch], [item.sample.name for item in batch]
                advance(len(batch))

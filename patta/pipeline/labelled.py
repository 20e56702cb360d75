"""Labelled files as the batches that `evaluate` and `tune` read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from . import windows
from .feed import Feed, Item, Reporter, batches
from .inputs import Label, Sample
from .results import Task

Batch = tuple["np.ndarray | dict[str, object]", list["Label | None"], list[str]]


@dataclass(frozen=True)
class Labelled:
    """Batches of images, targets and names. The files are read anew on every pass."""

    feed: Feed
    task: Task
    chunks: Sequence[Sequence[Sample]]
    class_names: Sequence[str]
    reporter: Reporter
    tile_rows: int | None = None  # The height of a tile, if scenes can be read by window.

    def _load(self, sample: Sample) -> Item:
        is_map = self.task.kind.is_map
        item = self.feed.load(sample, self.tile_rows if is_map else None)
        if item.scene and is_map:
            target = windows.target(self.task, item, item.scene)
        else:
            target = self.task.target(sample, item.route, self.feed.max_pixels)
        if target is None:
            raise ValueError(f"It has no label for the task {self.task.name}.")
        return item._replace(target=target)

    def _batch(self, items: Sequence[Item]) -> Batch:
        x, extras = self.feed.arguments(items)
        images = {"image": x, **extras} if extras else x
        return images, [item.target for item in items], [item.sample.name for item in items]

    def __iter__(self) -> Iterator[Batch]:
        with self.reporter.progress("Measuring", sum(map(len, self.chunks))) as advance:
            for batch in batches(self.chunks, self._load, self.reporter):
                if not batch[0].is_windowed:
                    yield self._batch(batch)
                    advance(len(batch))
                    continue
                for item in batch:
                    parts = windows.windows(self.task, self.feed, item, advance)
                    try:
                        yield from (self._batch([part]) for part in parts)
                    except ValueError as error:  # A damaged block. The windows before it count.
                        self.reporter.failed(item.sample, error)

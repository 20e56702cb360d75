"""Reads images ahead of the model, and groups them into batches."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Callable, NamedTuple

import numpy as np
from typer import Exit

from . import terminal
from .inputs import Sample
from .preprocessing import Frame
from .ranks import Ranks

BATCH_PIXELS = 8 * 512 * 512  # A batch is full at this many, so large images go one by one.
AHEAD = 16  # The most images that are read at once.


class Item(NamedTuple):
    """An image that is ready for the model."""

    sample: Sample
    input: np.ndarray
    frame: Frame
    extra: Any = None  # Its target, or its pixels for an overlay.

    @property
    def pixels(self) -> int:
        return max(math.prod(self.frame.size), math.prod(self.frame.whole))


class Failures(dict[str, str]):
    """Why each image was left out, by name."""

    def add(self, sample: Sample, error: BaseException) -> None:
        if sample.name not in self:
            self[sample.name] = terminal.reason(error)
            terminal.complain(f"{sample.path}: {self[sample.name]}")

    def gather(self, ranks: Ranks) -> None:
        """Take in the other ranks' too, as the launcher only shows the first one's messages."""
        for name, reason in itertools.chain(*(found.items() for found in ranks.gather(dict(self)))):
            if name not in self and ranks.leads:
                terminal.complain(f"{name}: {reason}")
            self[name] = reason

    def exit_if_any(self) -> None:
        if self:
            terminal.complain(f"{len(self)} image(s) were left out, as named above.")
            raise Exit(1)


def share_of(samples: Sequence[Sample], size: int, ranks: Ranks) -> list[Sequence[Sample]]:
    """This rank's chunks.

    No batch spans two chunks, and a chunk is the same however the work is shared or resumed. So
    the model meets the same batches, and rounds in the same way.
    """
    listing = repr([sample.name for sample in samples]).encode()
    ranks.agree((size, hashlib.sha256(listing).digest()), "images")
    starts = range(ranks.index * size, len(samples), ranks.count * size)
    return [samples[start : start + size] for start in starts]


def batches(
    chunks: Sequence[Sequence[Sample]],
    load: Callable[[Sample], Item],
    failures: Failures,
    title: str,
) -> Iterator[list[Item]]:
    """Runs of images whose inputs have one shape."""
    loading = _ahead(load, itertools.chain(*chunks))
    with terminal.progress(title, sum(map(len, chunks))) as advance:
        for chunk in chunks:
            batch: list[Item] = []
            for sample, future in zip(chunk, loading):
                if error := future.exception():  # Decoders raise all sorts on damaged files.
                    failures.add(sample, error)
                    continue
                if batch and not _fits(future.result(), batch):
                    yield batch
                    batch = []
                batch.append(future.result())
            if batch:
                yield batch
            advance(len(chunk))


def _fits(item: Item, batch: list[Item]) -> bool:
    pixels = sum(x.pixels for x in (item, *batch))
    return item.input.shape == batch[0].input.shape and pixels <= BATCH_PIXELS


def _ahead(load: Callable[[Sample], Item], samples: Iterable[Sample]) -> Iterator[Future[Item]]:
    """Each image has a thread, since a thread gets few turns while the model holds the GIL."""
    waiting: deque[Future[Item]] = deque()
    samples, room = iter(samples), 2
    with ThreadPoolExecutor(AHEAD) as pool:
        while True:
            for sample in itertools.islice(samples, max(room - len(waiting), 0)):
                waiting.append(pool.submit(load, sample))
            if not waiting:
                return
            future = waiting.popleft()
            if not future.exception():
                room = min(max(4 * BATCH_PIXELS // future.result().pixels, 2), AHEAD)
            yield future

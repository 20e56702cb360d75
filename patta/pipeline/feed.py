"""Reads images ahead of the model, and groups them into the wrapper's batches."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Callable, NamedTuple

import numpy as np

from ..arrays import sizes
from ..support.progress import bar
from ..views.routes import Route, View
from .images import as_pixels, read_image
from .inputs import Label, Sample
from .members import Layout
from .ranks import Ranks
from .toolkits.paddledetection import extra_inputs
from .values import option

BATCH_PIXELS = 8 * 512 * 512  # A batch is full at this many, so large images go one by one.
AHEAD = 16  # The most images that are read at once.

Chunks = Iterable[Sequence[Sample]]


class Item(NamedTuple):
    """An image that is ready for the model."""

    sample: Sample
    image: np.ndarray
    input: np.ndarray  # A batch of one.
    route: Route
    target: Label | None = None

    @property
    def pixels(self) -> int:
        return max(map(math.prod, self.route.trail))


class Reporter:
    """Hears how a run goes. This one shows nothing, and raises unless it has `on_error`."""

    def __init__(self, on_error: Callable[[str, BaseException], object] | None = None) -> None:
        self.on_error = on_error

    def failed(self, sample: Sample, error: BaseException) -> None:
        if self.on_error:
            self.on_error(sample.path or sample.name, error)
        elif isinstance(error, OSError) and error.filename:
            raise error
        else:
            raise ValueError(f"{sample.path or sample.name}: {error}") from error

    def progress(self, title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return bar(title, shown=False)


class Failures(Reporter):
    """Lets a run go on, and keeps the reason for each image that was left out, by its name."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}

    def failed(self, sample: Sample, error: BaseException) -> None:
        self._add(sample.name, sample.path, str(error) or type(error).__name__)

    def gather(self, ranks: Ranks) -> None:
        """Take in the other ranks' too, as the launcher only shows the first one's messages."""
        for reasons in ranks.gather(self.reasons):
            for name, reason in reasons.items() if ranks.leads else ():
                self._add(name, name, reason)

    def _add(self, name: str, path: str, reason: str) -> None:
        if name not in self.reasons:
            self.reasons[name] = reason
            self.show(f"{path}: {reason}")

    def show(self, text: str) -> None:
        """Called once for each image that is left out."""


class Raising(Failures):
    """Keeps the reasons too, but raises unless it has `on_error`."""

    def __init__(self, on_error: Callable[[str, BaseException], object] | None) -> None:
        super().__init__()
        self.on_error = on_error

    def failed(self, sample: Sample, error: BaseException) -> None:
        Reporter.failed(self, sample, error)
        super().failed(sample, error)


@dataclass(frozen=True)
class Feed:
    preprocessing: View
    layout: Layout
    extras: tuple[str, ...]  # The names of the model's other inputs.
    max_pixels: int
    batch_size: int

    def load(self, sample: Sample) -> Item:
        if sample.pixels is None:
            image = read_image(sample.path, self.max_pixels, self.layout.channels)
        else:
            image = as_pixels(sample.pixels, self.layout.channels)
        x, route = self.preprocessing.apply(image.transpose(2, 0, 1)[None], image.shape[:2])
        if any(saved not in (None, side) for saved, side in zip(self.layout.size, x.shape[2:])):
            raise ValueError(
                f"The model was saved for {sizes.show(self.layout.size)}, but would get "
                f"{sizes.show(x.shape[2:])}. Use {option('resize')} or {option('tile')}, or "
                f"{option('any_size')} if it takes any size."
            )
        return Item(sample, image, x, route)

    def arguments(self, batch: Sequence[Item]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The wrapper's image, and its other inputs by name."""
        x = np.concatenate([item.input for item in batch])
        extras = extra_inputs([item.route for item in batch]) if self.extras else {}
        x = x.transpose(0, 2, 3, 1) if self.layout.channels_last else x
        return x, {name: extras[name] for name in self.extras}


def batches(
    chunks: Chunks, load: Callable[[Sample], Item], reporter: Reporter
) -> Iterator[list[Item]]:
    """Runs of images whose inputs have one shape. No run spans two chunks."""
    chunks, ahead = itertools.tee(chunks)
    loading = _ahead(load, itertools.chain.from_iterable(ahead))
    for chunk in chunks:
        batch: list[Item] = []
        for sample, future in zip(chunk, loading):
            if error := future.exception():  # Decoders raise all sorts on damaged files.
                reporter.failed(sample, error)
                continue
            if batch and not _fits(future.result(), batch):
                yield batch
                batch = []
            batch.append(future.result())
        if batch:
            yield batch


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

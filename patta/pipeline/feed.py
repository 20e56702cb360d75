"""Reads images ahead of the model, and groups them into the wrapper's batches."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Callable, NamedTuple

import numpy as np

from ..arrays import sizes
from ..models.calls import Spatial
from ..views.routes import Route, View
from .inputs import Sample, Truth
from .layout import Layout
from .options import option
from .reader import Reader
from .reporting import Reporter
from .scene import Pixels, Scene
from .toolkits.paddledetection import extra_inputs

BATCH_PIXELS = 8 * 512 * 512  # A batch is full at this many, so large images go one by one.
AHEAD = 16  # The most images that are read at once.

_BY_ROWS = "That is one row of tiles, or of the file's own blocks."
_WHOLE = (
    f"A scene is read by window with {option('tile')}, if it is not resized and its views only "
    "flip, turn, scale or change colours."
)

Chunks = Iterable[Sequence[Sample]]


class Item(NamedTuple):
    """An image that is ready for the model."""

    sample: Sample
    image: np.ndarray
    input: np.ndarray  # A batch of one, or of its two dates.
    route: Route
    target: Truth | None = None
    scene: Scene | None = None
    valid: np.ndarray | None = None  # Where a scene or a masked array has data.

    @property
    def is_windowed(self) -> bool:
        """Whether its pixels are still in their file."""
        return not self.input.size

    @property
    def pixels(self) -> int:
        return max(map(math.prod, self.route.trail))


@dataclass(frozen=True)
class Feed:
    preprocessing: View
    layout: Layout
    extras: tuple[str, ...]  # The names of the model's other inputs.
    reader: Reader
    batch_size: int

    def load(self, sample: Sample, tile_rows: int | None = None) -> Item:
        """With `tile_rows`, the height of a tile, a scene is only opened, to be read by window."""
        scene = self.reader.scene(sample, by_window=bool(tile_rows))
        if scene is None:
            return self.prepared(sample, self.reader.pictures(sample))
        scene.require_room(_BY_ROWS if tile_rows else _WHOLE, tile_rows)
        if not tile_rows:
            return self.prepared(sample, scene.read(scene.whole))._replace(scene=scene)
        image = np.broadcast_to(np.uint8(0), (*scene.size, 1))
        return Item(sample, image, np.empty(0), View().predict(scene.size), scene=scene)

    def prepared(self, sample: Sample, pixels: Pixels) -> Item:
        image = pixels.dates[0]
        x, route = self.preprocessing.apply(self.reader.stacked(pixels.dates), image.shape[:2])
        if any(saved not in (None, side) for saved, side in zip(self.layout.size, x.shape[2:])):
            raise ValueError(
                f"The model was saved for {sizes.show(self.layout.size)}, but would get "
                f"{sizes.show(x.shape[2:])}. Use {option('resize')} or {option('tile')}, or "
                f"{option('any_size')} if it takes any size."
            )
        return Item(sample, image, x, route, valid=pixels.valid)

    def arguments(self, batch: Sequence[Item]) -> tuple[np.ndarray, dict[str, object]]:
        """The wrapper's image, and its other inputs by name."""
        x = np.concatenate([item.input for item in batch])
        first = x[::2] if self.reader.second else x
        return self._laid_out(first), {**self._extras(batch), **self.second_image(x)}

    def stand_in(self, item: Item) -> tuple[np.ndarray, dict[str, object]]:
        """The same for a scene that stays in its file, with an image that takes no memory."""
        x = np.broadcast_to(np.float32(0), (1, self.layout.channels, *item.route.trail[0]))
        return self._laid_out(x), self._extras([item])

    def second_image(self, x: np.ndarray) -> dict[str, object]:
        """From inputs in which the first and the second date take turns."""
        name = self.reader.second
        return {name: Spatial(self._laid_out(x[1::2]), image=True)} if name else {}

    def _extras(self, batch: Sequence[Item]) -> dict[str, object]:
        extras = extra_inputs([item.route for item in batch]) if self.extras else {}
        return {name: extras[name] for name in self.extras}

    def _laid_out(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(0, 2, 3, 1) if self.layout.channels_last else x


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

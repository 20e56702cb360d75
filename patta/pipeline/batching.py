"""Reads and preprocesses images ahead of the model, and groups them into its batches."""

from __future__ import annotations

import itertools
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Callable, NamedTuple, TypeVar

import numpy as np

from ..arrays import sizes
from ..models.calls import Spatial
from ..views.routes import Route, View
from .inputs import Sample
from .members import Layout
from .options import option
from .reader import Pixels, Reader, Scene
from .reporter import Reporter
from .toolkits.paddledetection import extra_inputs

BATCH_PIXELS = 8 * 512 * 512  # A batch is full at this many, so large images go one by one.
MAX_READ_AHEAD = 16  # Images.
LIVE_WAIT_SECONDS = 0.01  # A source that idles for so long before an image has none in stock.

_WHY_ROWS = "That is one row of tiles, or of the file's own blocks."
_WHY_WHOLE = (
    f"A scene is read by window with {option('tile')}, if it is not resized and its views only "
    "flip, turn, scale or change colours."
)

Item = TypeVar("Item")
Chunks = Iterable[Sequence[Sample]]  # No batch spans two of these.


class LoadedImage(NamedTuple):
    """An image that is ready for the model."""

    sample: Sample
    image: np.ndarray  # [H, W, C] in 0..255.
    input: np.ndarray | None  # Preprocessed: a batch of one, or of two dates. None if windowed.
    route: Route  # From `image` to `input`.
    valid: np.ndarray | None = None  # Where a scene or a masked array has data.
    scene: Scene | None = None
    target: object = None  # What its result is scored against.

    @property
    def is_windowed(self) -> bool:
        """Whether its pixels are still in their file, to be read tile by tile."""
        return self.input is None

    @property
    def pixel_count(self) -> int:
        return max(map(math.prod, self.route.trail))


@dataclass(frozen=True)
class Loader:
    """Turns samples into the arguments of a pipeline's wrapper."""

    reader: Reader
    preprocessing: View
    layout: Layout
    extra_inputs: tuple[str, ...]  # The names of the model's inputs that are no images.

    def load(self, sample: Sample, tile_height: int | None = None) -> LoadedImage:
        """With `tile_height`, a scene is only opened, to be read by window."""
        scene = self.reader.scene(sample, by_window=bool(tile_height))
        if scene is None:
            return self.preprocess(sample, self.reader.pictures(sample))
        if not tile_height:
            scene.require_room(_WHY_WHOLE)
            return self.preprocess(sample, scene.read(scene.whole))._replace(scene=scene)
        scene.require_room(_WHY_ROWS, tile_height)
        blank = np.broadcast_to(np.uint8(0), (*scene.size, 1))
        return LoadedImage(sample, blank, None, View().predict(scene.size), scene=scene)

    def preprocess(self, sample: Sample, pixels: Pixels) -> LoadedImage:
        image = pixels.dates[0]
        x, route = self.preprocessing.apply(self.reader.stacked(pixels.dates), image.shape[:2])
        if any(saved not in (None, side) for saved, side in zip(self.layout.size, x.shape[2:])):
            raise ValueError(
                f"The model was saved for {sizes.show(self.layout.size)}, but would get "
                f"{sizes.show(x.shape[2:])}. Use {option('resize')} or {option('tile')}, or "
                f"{option('any_size')} if it takes any size."
            )
        return LoadedImage(sample, image, x, route, pixels.valid)

    def arguments(self, batch: Sequence[LoadedImage]) -> tuple[np.ndarray, dict[str, object]]:
        """The wrapper's image, and its other inputs by name."""
        values = extra_inputs([x.route for x in batch]) if self.extra_inputs else {}
        extras: dict[str, object] = {name: values[name] for name in self.extra_inputs}
        if batch[0].is_windowed:  # A stand-in of its size, which takes no memory.
            shape = (1, self.layout.channels, *batch[0].route.trail[0])
            return self._laid_out(np.broadcast_to(np.float32(0), shape)), extras
        inputs = np.concatenate([x.input for x in batch if x.input is not None])
        first_dates = inputs[::2] if self.reader.second else inputs
        return self._laid_out(first_dates), {**extras, **self.second_image(inputs)}

    def second_image(self, inputs: np.ndarray) -> dict[str, object]:
        """The model's second input, from a batch in which the two dates take turns."""
        name = self.reader.second
        return {name: Spatial(self._laid_out(inputs[1::2]), image=True)} if name else {}

    def _laid_out(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(0, 2, 3, 1) if self.layout.channels_last else x


class HeldError:
    """Keeps an iterator's error back, until the results of what it gave before are out."""

    def __init__(self) -> None:
        self.error: Exception | None = None

    def until_error(self, items: Iterable[Item]) -> Iterator[Item]:
        try:
            yield from items
        except Exception as error:
            self.error = error

    def release(self) -> None:
        if self.error is not None:
            raise self.error


def chunked(samples: Iterator[Sample], size: int) -> Chunks:
    while chunk := list(itertools.islice(samples, size)):
        yield chunk


def bursts(samples: Iterator[Sample]) -> Iterator[Iterator[Sample]]:
    """Runs of samples that may be read ahead, as their source has them in stock.

    The first sample ends a run, and so does each that had to be waited for. The source is only read
    in the caller's thread, since a camera may be released there at any time.
    """
    has_ended = False

    def until_a_wait(is_first: bool) -> Iterator[Sample]:
        nonlocal has_ended
        while True:
            idle_before = time.perf_counter() - time.thread_time()
            sample = next(samples, None)
            waited = time.perf_counter() - time.thread_time() - idle_before
            if sample is None:
                has_ended = True
                return
            yield sample
            if is_first or waited > LIVE_WAIT_SECONDS:
                return

    yield until_a_wait(is_first=True)
    while not has_ended:
        yield until_a_wait(is_first=False)


def batches(
    chunks: Chunks, load: Callable[[Sample], LoadedImage], reporter: Reporter
) -> Iterator[list[LoadedImage]]:
    """Runs of images whose inputs have one shape. Those that cannot be read are reported."""
    chunks, chunks_ahead = itertools.tee(chunks)
    loading = _read_ahead(load, itertools.chain.from_iterable(chunks_ahead))
    for chunk in chunks:
        batch: list[LoadedImage] = []
        for sample, future in zip(chunk, loading):
            if error := future.exception():  # Decoders raise all sorts on damaged files.
                if batch and not reporter.on_error:  # The error ends the run.
                    yield batch
                reporter.failed(sample, error)
                continue
            if batch and not _fits(future.result(), batch):
                yield batch
                batch = []
            batch.append(future.result())
        if batch:
            yield batch


def _fits(loaded: LoadedImage, batch: list[LoadedImage]) -> bool:
    pixel_count = sum(x.pixel_count for x in (loaded, *batch))
    shapes = {None if x.input is None else x.input.shape for x in (loaded, batch[0])}
    return len(shapes) == 1 and pixel_count <= BATCH_PIXELS


def _read_ahead(
    load: Callable[[Sample], LoadedImage], samples: Iterator[Sample]
) -> Iterator[Future[LoadedImage]]:
    """Keeps about four batches loading, going by the size of the last image."""
    waiting: deque[Future[LoadedImage]] = deque()
    wanted = 2
    # Each image has a thread, since a thread gets few turns while the model holds the GIL.
    with ThreadPoolExecutor(MAX_READ_AHEAD) as pool:
        while True:
            for sample in itertools.islice(samples, max(wanted - len(waiting), 0)):
                waiting.append(pool.submit(load, sample))
            if not waiting:
                return
            future = waiting.popleft()
            if not future.exception():
                fitting = 4 * BATCH_PIXELS // future.result().pixel_count
                wanted = min(max(fitting, 2), MAX_READ_AHEAD)
            yield future

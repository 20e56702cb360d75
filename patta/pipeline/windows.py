"""Runs a scene from its file, tile by tile, and gives the result a strip of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Callable

import numpy as np

from ..arrays.sizes import Size
from ..engine.plan import Plan
from ..engine.tiles import TileSource
from ..functional import rearrange
from ..models.calls import Call, Shown
from ..views.geometry import Window
from ..views.routes import View
from . import geofiles
from .batching import LoadedImage, Loader
from .reader import Pixels
from .reporter import Advance
from .tasks import Decoded, Task


def count_tiles(plan: Plan, size: Size) -> int:
    return sum(1 for _ in plan.by_tile.tiling.grid(size).corners()) if plan.by_tile else 1


def strips(
    task: Task, plan: Plan, loader: Loader, loaded: LoadedImage, advance: Advance
) -> Iterator[Decoded]:
    """Maps come from the top down. Objects come at once, after a pass for each view."""
    height, width = loaded.image.shape[:2]
    strip_height = geofiles.BLOCK if plan.blends_tiles else height
    passes = 1 if plan.blends_tiles else len(plan.passes)
    stand_in, extras = loader.arguments([loaded])
    on_tile = partial(advance, 1 / passes)
    source = _FileTiles(plan.call(stand_in, (), extras), loader, loaded, on_tile, plan.blends_tiles)
    outcomes = plan.strips(source, task.options.uncertainty, strip_height)
    for top, (outcome,) in zip(range(0, height, strip_height), outcomes):
        bottom = min(top + strip_height, height)
        decoded = task.decode(outcome, 0, View().predict((bottom - top, width)))
        yield replace(decoded, valid=source.take_valid(top, bottom))


class _FileTiles(TileSource):
    """Reads each tile when its turn comes, and notes where it has no data if `notes_gaps`."""

    def __init__(
        self,
        call: Call,
        loader: Loader,
        loaded: LoadedImage,
        on_tile: Callable[[], None],
        notes_gaps: bool,
    ) -> None:
        super().__init__(call)
        assert loaded.scene
        self.loader, self.sample, self.size = loader, loaded.sample, loaded.scene.size
        self.on_tile, self.notes_gaps = on_tile, notes_gaps
        self.read = loaded.scene.from_the_top()
        self.last_read: tuple[Window, Pixels] | None = None
        self.gaps: dict[int, np.ndarray] = {}  # By the top of a row of tiles: what it lacks.

    def has_data(self, window: Window) -> bool:
        self.on_tile()
        return self._pixels(window).has_data

    def cut(self, call: Call, window: Window) -> Call:
        inputs = self.loader.preprocess(self.sample, self._pixels(window)).input
        assert inputs is not None
        inputs = rearrange.window(inputs, (0, 0), window.size)  # A tile may pass the scene's edge.
        tile = call.of_views([Shown(inputs[:1], View((window,)).predict(call.size))])
        return tile.with_extras(
            dict([*tile.extras.items(), *self.loader.second_image(inputs).items()])
        )

    def _pixels(self, window: Window) -> Pixels:
        if self.last_read and self.last_read[0] == window:
            return self.last_read[1]
        top, left = window.start
        bottom, right = np.minimum(np.add(window.start, window.size), self.size).tolist()
        pixels = self.read(((top, bottom), (left, right)))
        if self.notes_gaps and pixels.valid is not None and not pixels.valid.all():
            if top not in self.gaps:
                self.gaps[top] = np.zeros((bottom - top, self.size[1]), bool)
            self.gaps[top][:, left:right] = ~pixels.valid
        self.last_read = window, pixels
        return pixels

    def take_valid(self, top: int, bottom: int) -> np.ndarray | None:
        """Where the next rows have data, once all their tiles are read; None if they all have."""
        if not self.gaps:
            return None
        valid = np.ones((bottom - top, self.size[1]), bool)
        for start, missing in self.gaps.items():
            first, end = max(start, top), min(start + len(missing), bottom)
            if first < end:
                valid[first - top : end - top] &= ~missing[first - start : end - start]
        self.gaps = {start: x for start, x in self.gaps.items() if start + len(x) > bottom}
        return valid

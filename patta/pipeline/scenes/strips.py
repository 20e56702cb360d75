"""Runs a scene from its file, and gives the results a strip of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Callable, NamedTuple

import numpy as np

from ...engine.sweep import Source
from ...functional.rearrange import window as padded
from ...models.calls import Call, Shown
from ...views.geometry import Window
from ...views.routes import View
from ...wrappers import plan_of
from ..feed import Feed, Item
from ..geofiles import BLOCK
from ..reporting import Advance
from ..result import Result, Task
from ..scene import Pixels, Scene


class Strip(NamedTuple):
    result: Result  # Where there is no data, its values mean nothing.
    valid: np.ndarray | None


class _FileTiles(Source):
    """Reads each tile when its turn comes. Its call has a stand-in that takes no memory."""

    def __init__(
        self,
        call: Call,
        feed: Feed,
        item: Item,
        scene: Scene,
        tick: Callable[[], None],
        keeps_gaps: bool,
    ) -> None:
        super().__init__(call)
        self.feed, self.item, self.scene, self.tick = feed, item, scene, tick
        self.keeps_gaps = keeps_gaps
        self.read = scene.from_the_top()
        self.last: tuple[Window, Pixels] | None = None
        self.gaps: dict[int, np.ndarray] = {}  # For each row of tiles, by its top: what is missing.

    def _pixels(self, window: Window) -> Pixels:
        if self.last and self.last[0] == window:
            return self.last[1]
        (top, left), (bottom, right) = window.start, np.add(window.start, window.size)
        bottom, right = min(bottom, self.scene.size[0]), min(right, self.scene.size[1])
        pixels = self.read(((top, bottom), (left, right)))
        if self.keeps_gaps and pixels.valid is not None and not pixels.valid.all():
            if top not in self.gaps:
                self.gaps[top] = np.zeros((bottom - top, self.scene.size[1]), bool)
            self.gaps[top][:, left:right] = ~pixels.valid
        self.last = window, pixels
        return pixels

    def has_data(self, window: Window) -> bool:
        self.tick()
        return self._pixels(window).has_data

    def cut(self, call: Call, window: Window) -> Call:
        x = self.feed.prepared(self.item.sample, self._pixels(window)).input
        x, route = padded(x, (0, 0), window.size), View((window,)).predict(call.size)
        tile = call.of_views([Shown(x[:1], route)])
        return tile.with_extras(dict([*tile.extras.items(), *self.feed.second_image(x).items()]))

    def valid(self, top: int, bottom: int) -> np.ndarray | None:
        """For the next rows, all of whose tiles have been read."""
        if not self.gaps:
            return None
        valid = np.ones((bottom - top, self.scene.size[1]), bool)
        for start, missing in self.gaps.items():
            part = missing[max(top - start, 0) : max(bottom - start, 0)]
            valid[max(start - top, 0) :][: len(part)] &= ~part
        self.gaps = {start: x for start, x in self.gaps.items() if start + len(x) > bottom}
        return valid


def count_tiles(task: Task, scene: Scene) -> int:
    by_tile = plan_of(task.wrapper).by_tile
    return sum(1 for _ in by_tile[0].grid(scene.size).corners()) if by_tile else 1


def strips(task: Task, feed: Feed, item: Item, scene: Scene, advance: Advance) -> Iterator[Strip]:
    """Objects come all at once, after a pass over the file for each view."""
    plan, (height, width) = plan_of(task.wrapper), scene.size
    share = 1 if plan.blends_tiles else 1 / len(plan.looks)
    image, extras = feed.stand_in(item)
    source = _FileTiles(
        plan.call(image, (), extras), feed, item, scene, lambda: advance(share), plan.blends_tiles
    )
    rows = BLOCK if plan.blends_tiles else height
    outcomes = plan.strips(source, task.uncertainty, rows)
    for top, (outcome,) in zip(range(0, height, rows), outcomes):
        bottom = min(top + rows, height)
        route = View().predict((bottom - top, width))
        result = task.result(item._replace(image=item.image[top:bottom], route=route), outcome, 0)
        yield Strip(result, source.valid(top, bottom))


def whole(result: Result, item: Item, advance: Advance) -> Iterator[Strip]:
    """A scene that was run in memory is one strip."""
    advance(1)
    yield Strip(result, item.valid)

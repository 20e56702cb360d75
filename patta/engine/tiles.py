"""The loop over tiles: it cuts each one, runs the model on it, and stitches what comes back."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Callable, NamedTuple

import numpy as np

from .. import arrays
from ..arrays.compat import paddle
from ..arrays.sizes import Size
from ..kinds.outputs import Outputs
from ..merging.mosaic import Grid
from ..models.calls import Call
from ..models.interface import Model
from ..support import checks
from ..views.geometry import Orient, Pad, Rescale, Window
from ..views.routes import Route, Undone, View
from ..views.steps import Adjust, Step
from .loop import Loop, Outcome, UndonePass
from .schedule import Pass, Room, saved_size

_LARGEST_STRIDE = 64  # Of common models.

TileFunction = Callable[[Call], list[Outcome]]  # What is made of a batch of tiles.


def is_local(view: View) -> bool:
    """Whether it means the same on a tile as on the image, which a crop or a shift does not."""

    return all(map(_is_local_step, view.steps))


def _is_local_step(step: Step) -> bool:
    if isinstance(step, Rescale):
        return not isinstance(step.target, tuple)
    if isinstance(step, Adjust):
        return not step.reads_whole_image
    return isinstance(step, (Orient, Pad))


class Tiling(NamedTuple):
    tile: int | Size
    overlap: float | tuple[float, ...]
    max_batch: int | None = None
    in_pixels: bool = False  # Whether a tile's maps are brought to its size before they blend.

    @classmethod
    def of(
        cls, tile: int | Sequence[int], overlap: float | Sequence[float], max_batch: int | None
    ) -> Tiling:
        tiling = cls(
            tuple(tile) if isinstance(tile, (Sequence, np.ndarray)) else tile,
            tuple(overlap) if isinstance(overlap, (Sequence, np.ndarray)) else overlap,
            None if max_batch is None else checks.whole("max_batch", max_batch),
        )
        tiling.layout(max(np.size(tiling.tile), np.size(tiling.overlap), 2))
        return tiling

    def layout(self, rank: int) -> tuple[Size, Size]:
        """The tile and the overlap in pixels, on each axis."""
        tile, overlap = ([v] * rank if np.ndim(v) == 0 else v for v in (self.tile, self.overlap))
        sides = checks.sides("tile", tile, (rank,))
        shares = [checks.number("overlap", by, low=0) for by in checks.listed("overlap", overlap)]
        pixels = tuple(int(by if by >= 1 else by * side) for by, side in zip(shares, sides))
        if len(shares) != rank or any(by >= side for by, side in zip(pixels, sides)):
            raise ValueError(f"overlap={self.overlap!r} must be less than tile={self.tile!r}.")
        return sides, pixels

    def is_kept_by(self, view: View) -> bool:
        """Whether a tile can be given this view, and still has its size."""
        tile = self.tile if isinstance(self.tile, tuple) else (self.tile,) * 3
        return is_local(view) and View(view.steps).predict(tile).trail[-1] == tile

    def grid(self, size: Size, units: Size | None = None) -> Grid:
        """Tiles start on multiples of `units`."""
        tile, overlap = self.layout(len(size))
        return Grid(size, tile, list(map(_starts, size, tile, overlap, units or [1] * len(size))))


def _starts(side: int, tile: int, overlap: int, unit: int) -> list[int]:
    """Even steps, and a last tile at the edge. So any run of tiles is the grid of its own span."""
    last = max(math.ceil((side - tile) / unit), 0) * unit
    return [*range(0, last, max((tile - overlap) // unit, 1) * unit), last]


class TileSource:
    """Where tiles come from. This one cuts them from a call's image."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def has_data(self, window: Window) -> bool:
        """Whether a tile is worth running. It is asked once for each, from the top down."""
        return True

    def cut(self, call: Call, window: Window) -> Call:
        """`call` is this source's, with the marks that the kinds of output gave it."""
        return call.of_views([call.show(View((window,)))])


class TileLoop(Loop):
    """All views and members share one grid, which lies on the image as it was given."""

    grid: Grid

    def __init__(
        self,
        members: Sequence[Model],
        outputs: Outputs | None,
        source: TileSource,
        max_batch: int | None,
        room: Room,
        tiling: Tiling,
    ) -> None:
        super().__init__(members, outputs, source.call, tiling.max_batch or max_batch, room)
        self.call.refuse_unmarked_maps()
        self.source, self.tiling = source, tiling
        tile = tiling.layout(len(self.call.size))[0]
        fixed = list(map(any, zip(*(saved_size(member, self.call) for member in members))))
        # The sizes to try, from the least padding to the most.
        sizes = [tuple(map(_fitted_side, self.call.size, tile, fixed)), tile]
        if not any(fixed) and all(map(operator.le, self.call.size, tile)):
            sizes.insert(0, self.call.size)
        self._sizes = list(dict.fromkeys(sizes))

    def run(
        self, passes: Sequence[Pass], call: Call | None = None, may_grow: bool = False
    ) -> Iterator[UndonePass]:
        """The undone outputs for the whole image, or for `call`, which is some of its tiles."""
        if call is not None:
            yield from super().run(passes, call, may_grow)
            return
        plain = View().predict(self.call.size)
        for pass_ in passes:
            outputs = [
                Undone(x.value) if x.bound.kind.is_map else x.bound.undo(x.value, plain)
                for x in self.stitch_pass(pass_, passes)
            ]
            yield UndonePass(pass_, outputs)
            outputs.clear()

    def stitch_pass(self, pass_: Pass, peers: Sequence[Pass] = ()) -> list[Outcome]:
        """One pass over every tile.

        Maps are undone within their tile. Other outputs are undone as they are stitched.
        The members among `peers` are shown one tile beforehand, for their strides.
        """

        def run_tiles(tiles: Call) -> list[Outcome]:
            for peer in peers:
                if peer.member in self._unknown_strides - {pass_.member}:
                    next(self.read([peer], tiles))  # Reading an answer records its stride.
            ((_, route, values),) = self.read([pass_], tiles)
            return [
                Outcome(bound, bound.undo(x, route).value if bound.kind.is_map else x)
                for bound, x in zip(self.bounds, values)
            ]

        height = self.call.size[0]  # The whole image is one strip.
        (outcomes,) = self.strips(run_tiles, height, pass_.view)
        return outcomes

    def strips(
        self, run_tiles: TileFunction, rows: int, view: View | None = None
    ) -> Iterator[list[Outcome]]:
        """The stitched outcomes, so many rows at a time, each as soon as it is complete."""
        stitchers: list[_Stitcher] = []
        top = 0
        for corner, outcomes in self._each_tile(run_tiles):
            stitchers = stitchers or [
                _Stitcher(x, self.grid._replace(strip=rows)) for x in outcomes
            ]
            while top + rows <= corner[0]:
                yield [stitcher.take() for stitcher in stitchers]
                top += rows
            steps = (Window(corner, self.grid.tile), *(view.steps if view else ()))
            route = View(steps, f"the tile at {corner}").predict(self.call.size)
            for stitcher, outcome in zip(stitchers, outcomes):
                stitcher.add(outcome, corner, route)
        for _ in range(top, self.call.size[0], rows):
            yield [stitcher.take() for stitcher in stitchers]

    def _each_tile(self, run_tiles: TileFunction) -> Iterator[tuple[Size, list[Outcome]]]:
        """The first tile runs alone, as it shows on which pixels the others may start."""
        size, batch = self.call.size, self.call.batch
        windows = (Window(corner, self._sizes[0]) for corner in self.tiling.grid(size).corners())
        found = next(filter(self.source.has_data, windows), None)
        first = found.start if found else (0,) * len(size)
        outcomes = self._first_tile(run_tiles, first)
        (tile,) = self._sizes
        for kind in self.outputs.kinds:
            kind.check(View((Window(first, tile),), f"the tile at {first}"))
        steps = [outcome.bound.tile_step(outcome.value, tile) for outcome in outcomes]
        units = tuple(math.lcm(*axis) for axis in zip(*steps))
        self.grid = self.tiling.grid(size, units)._replace(tile=tile)
        yield first, outcomes
        if found is None:
            return

        later = (Window(at, tile) for at in self.grid.corners() if at > first)
        cuts = ((x.start, self.source.cut(self.call, x)) for x in later if self.source.has_data(x))
        limit = min(self._limit(member, self.call, tile) for member in range(len(self.members)))
        while group := dict(itertools.islice(cuts, max(limit // batch, 1))):
            outcomes = self._run_tiles(run_tiles, _batched(list(group.values())))
            for index, corner in enumerate(group):
                own = operator.itemgetter(slice(index * batch, (index + 1) * batch))
                yield corner, [x.map(own) for x in outcomes] if len(group) > 1 else outcomes

    def _first_tile(self, run_tiles: TileFunction, corner: Size) -> list[Outcome]:
        """Settle the size of the tiles: the least that the model takes."""
        tile, *larger = self._sizes
        states, unknown = [dict(vars(bound)) for bound in self.bounds], set(self._unknown_strides)
        try:
            outcomes = self._run_tiles(run_tiles, self.source.cut(self.call, Window(corner, tile)))
        except Exception:  # A live model may need its whole tile, and says so in any way.
            if not larger:
                raise
            for bound, state in zip(self.bounds, states):
                vars(bound).update(state)
            self._sizes, self._unknown_strides = larger, unknown
            return self._first_tile(run_tiles, corner)
        self._sizes = [tile]
        return outcomes

    def _run_tiles(self, run_tiles: TileFunction, tiles: Call) -> list[Outcome]:
        with paddle.no_grad():
            outcomes = run_tiles(tiles)
        plain = View().predict(tiles.size)
        return [_restored(x, plain) for x in outcomes] if self.tiling.in_pixels else outcomes


class _Stitcher:
    """One output's tiles, and those of its measures."""

    def __init__(self, first: Outcome, grid: Grid) -> None:
        self.blank = Outcome(first.bound, None, views_used=first.views_used, total=first.total)
        self.layers = {name: first.bound.stitcher(x, grid) for name, x in first.layers.items()}

    def add(self, outcome: Outcome, corner: Size, route: Route) -> None:
        """Drops entropy and agreement if a tile lacks them."""
        self.layers = {name: self.layers[name] for name in outcome.layers}
        for name, x in outcome.layers.items():
            self.layers[name].add(x, corner, route)

    def take(self) -> Outcome:
        return self.blank._replace(**{name: each.result() for name, each in self.layers.items()})


def _restored(outcome: Outcome, route: Route) -> Outcome:
    bound = outcome.bound
    return outcome.map(lambda x: bound.restore(x, route)) if bound.kind.is_map else outcome


def _fitted_side(side: int, tile: int, is_fixed: bool) -> int:
    """The least that covers a side, and that any stride which suits the tile divides."""
    unit = math.gcd(tile, _LARGEST_STRIDE)
    return tile if is_fixed else min(tile, math.ceil(side / unit) * unit)


def _batched(calls: Sequence[Call]) -> Call:
    markers = {
        key: marker.holding(arrays.concat([call.markers()[key].value for call in calls]))
        for key, marker in calls[0].markers().items()
    }
    image = arrays.concat([call.image for call in calls])
    return replace(calls[0], image=image, extras={**calls[0].extras, **markers})

"""Runs a model on an image of any size, one batch of tiles at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from .. import arrays
from ..arrays.compat import paddle
from ..arrays.sizes import Size
from ..kinds.outputs import Kinds, Outputs
from ..merging.mosaic import Grid
from ..models.calls import DATA_FORMATS, Call, Images
from ..models.interface import ArrayLayer, Model, ModelLike, adapt
from ..support import checks
from ..views.geometry import Window
from ..views.routes import View
from .looks import Look, saved_size
from .loop import Engine, Reading
from .plan import Composite, Member, Outcome, Plan, members_of

_LARGEST_STRIDE = 64  # Of common models.


class Tiled(ArrayLayer):
    """A dense model or a detector that takes any size, by blending overlapping tiles.

    >>> import paddle
    >>> tiled = Tiled(lambda x: 2 * x, tile=4, overlap=1)
    >>> list(tiled(paddle.ones([1, 3, 9, 7])).shape)
    [1, 3, 9, 7]

    `tile` is one side, or a side for each axis. `overlap` is in pixels, or a fraction of the tile
    if below 1. `outputs` are the model's kinds, such as `Boxes()`; without them, and outside a
    wrapper, every output must be a map. `data_format` and `max_batch` are as in a wrapper. The
    result is built in the host's memory.
    """

    def __init__(
        self,
        model: ModelLike,
        tile: int | Sequence[int],
        overlap: float | Sequence[float] = 0.25,
        *,
        outputs: Kinds | None = None,
        data_format: str = "NCHW",
        max_batch: int | None = None,
    ) -> None:
        super().__init__()
        self.model, self.tile, self.overlap, self.outputs = model, tile, overlap, outputs
        self.data_format, self.max_batch = data_format, max_batch
        self._interface().layout(max(np.size(tile), np.size(overlap), 2))

    def _interface(self) -> Tiles:
        model = adapt(self.model)
        layout = checks.choice("data_format", self.data_format, DATA_FORMATS)
        return Tiles(
            model,
            self.tile,
            self.overlap,
            None if self.outputs is None else Outputs.of(self.outputs),
            layout.endswith("C") or model.channels_last,
            None if self.max_batch is None else checks.whole("max_batch", self.max_batch),
        )

    def as_layer(self) -> NoReturn:
        raise NotImplementedError("Tiled")

    def forward(self, image: Images, *args: object, **kwargs: object) -> Any:
        tiles = self._interface()
        call = Call.of(image, args, kwargs, tiles.channels_last)
        if len(members_of(tiles.model, tiles.outputs)) > 1:
            return Plan(tiles, tiles.outputs).result(call)
        outputs, outcomes = tiles.stitch(call)
        on_host = arrays.cpu_tensor(np.zeros(1))
        return outputs.arrange([outcome.returned(like=on_host) for outcome in outcomes])


@dataclass(frozen=True)
class Tiles(Composite):
    model: Model
    tile: int | Sequence[int]
    overlap: float | Sequence[float]
    outputs: Outputs | None
    channels_last: bool = False
    max_batch: int | None = None

    def members(self, outputs: Outputs | None) -> list[Member]:
        """Each member has a mosaic of its own. The wrapper activates what is stitched."""
        wanted = self.outputs or (outputs and outputs.map(lambda kind: kind.unactivated()))
        return [
            Member(replace(self, model=member.model, outputs=wanted), member.share)
            for member in members_of(self.model, wanted)
        ]

    def traceable(self) -> NoReturn:
        raise NotImplementedError("Tiled")

    def layout(self, rank: int) -> tuple[Size, Size]:
        """The tile and the overlap in pixels, on each axis."""
        tile, overlap = ([v] * rank if np.ndim(v) == 0 else v for v in (self.tile, self.overlap))
        sides = checks.sides("tile", tile, (rank,))
        shares = [checks.number("overlap", by, low=0) for by in checks.listed("overlap", overlap)]
        pixels = tuple(int(by if by >= 1 else by * side) for by, side in zip(shares, sides))
        if len(shares) != rank or any(by >= side for by, side in zip(pixels, sides)):
            raise ValueError(f"overlap={self.overlap!r} must be less than tile={self.tile!r}.")
        return sides, pixels

    def run(self, call: Call) -> Any:
        outputs, outcomes = self.stitch(call)
        return outputs.arrange([outcome.ended() for outcome in outcomes])

    def stitch(self, call: Call) -> tuple[Outputs, list[Outcome]]:
        with paddle.no_grad():
            (member,) = members_of(self.model, self.outputs)
            engine = Engine([member.model], self.outputs, call, self.max_batch)
            first = self._first_tile(engine)
            grid = self._grid(engine, first)
            stitchers = [bound.stitcher(x, grid) for bound, x in zip(engine.bounds, first.values)]
            corners = list(itertools.product(*grid.starts))
            others = engine.read([_look(corner, grid.tile) for corner in corners[1:]])
            for corner, reading in zip(corners, itertools.chain([first], others)):
                for stitcher, x in zip(stitchers, reading.values):
                    stitcher.add(x, corner, reading.route)
            results = [stitcher.result() for stitcher in stitchers]
            return engine.outputs, list(map(Outcome, engine.bounds, results))

    def _first_tile(self, engine: Engine) -> Reading:
        """A tile is no larger than the image, unless the model cannot do without the padding."""
        call = engine.call
        tile, origin = self.layout(len(call.size))[0], (0,) * len(call.size)
        snug = tuple(map(_snug, call.size, tile, saved_size(self.model, call)))
        if snug != tile:
            with suppress(Exception):  # A live model may need its tile, and says so in any way.
                return next(engine.read([_look(origin, snug)]))
        return next(engine.read([_look(origin, tile)]))

    def _grid(self, engine: Engine, first: Reading) -> Grid:
        """Tiles must start on whole cells of every output, and the first one shows how large."""
        size, tile = engine.call.size, first.route.trail[-1]
        for kind in engine.outputs.kinds:
            kind.check(first.look.view)
        steps = [bound.tile_step(x, tile) for bound, x in zip(engine.bounds, first.values)]
        units = [math.lcm(*axis) for axis in zip(*steps)]
        return Grid(size, tile, list(map(_starts, size, tile, self.layout(len(size))[1], units)))


def _snug(side: int, tile: int, saved: int | None) -> int:
    """The least that covers a side, and that any stride which suits the tile divides."""
    unit = math.gcd(tile, _LARGEST_STRIDE)
    return tile if saved else min(tile, math.ceil(side / unit) * unit)


def _look(corner: Size, tile: Size) -> Look:
    return Look(View((Window(corner, tile),), f"the tile at {corner}"), 1)


def _starts(side: int, tile: int, overlap: int, unit: int) -> list[int]:
    """Evenly spread multiples of `unit`, with at least `overlap` between neighbours."""
    last = max(math.ceil((side - tile) / unit), 0)
    gaps = math.ceil(last / max((tile - overlap) // unit, 1))
    return [unit * (index * last // max(gaps, 1)) for index in range(gaps + 1)]

"""Runs a model on an image of any size, one batch of tiles at a time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .. import arrays
from ..arrays import sizes
from ..arrays.compat import paddle
from ..arrays.sizes import Size
from ..kinds.boxes import Boxes
from ..kinds.outputs import Memo
from ..models import interface as models
from ..models.calls import DATA_FORMATS, Call
from ..models.interface import Model
from ..support import checks
from ..views.geometry import Window
from ..views.routes import View
from .loop import Engine, Task, batch_limit, views_per_call


class Tiled(models.ArrayLayer):
    """A dense model or a detector that takes any size, by blending overlapping tiles.

    >>> import paddle
    >>> tiled = Tiled(lambda x: 2 * x, tile=4, overlap=1)
    >>> list(tiled(paddle.ones([1, 3, 9, 7])).shape)
    [1, 3, 9, 7]

    `overlap` is in pixels, or a fraction of the tile if below 1. The result is built in the host's
    memory. For a detector outside a `DetectionTTAWrapper`, pass `outputs=Boxes()`.
    """

    takes_markers = True

    def __init__(
        self,
        model: Model,
        tile: int | Sequence[int],
        overlap: float | Sequence[float] = 0.25,
        *,
        outputs: Boxes | Mapping[Any, Boxes] | None = None,
        data_format: str = "NCHW",
        max_batch: int | None = None,
    ) -> None:
        super().__init__()
        self.model = models.check_callable(model)
        self.tile, self.overlap, self.outputs = tile, overlap, outputs
        self.data_format = checks.choice("data_format", data_format, DATA_FORMATS)
        self.max_batch = None if max_batch is None else checks.whole("max_batch", max_batch)
        kinds = list(outputs.values()) if isinstance(outputs, Mapping) else [outputs]
        if outputs is not None and not (len(kinds) == 1 and isinstance(kinds[0], Boxes)):
            raise TypeError(
                f"outputs must be Boxes(), or left out for a dense model, not {outputs!r}."
            )
        self._layout(max(np.size(tile), np.size(overlap), 2))

    def for_boxes(self, outputs: Any) -> Tiled:
        options: Any = {"data_format": self.data_format, "max_batch": self.max_batch}
        return Tiled(self.model, self.tile, self.overlap, outputs=outputs, **options)

    def _layout(self, rank: int) -> tuple[Size, Size]:
        """The tile and the overlap in pixels, on each axis."""
        tile, overlap = ([v] * rank if np.ndim(v) == 0 else v for v in (self.tile, self.overlap))
        tile = checks.sides("tile", tile, (rank,))
        shares = [checks.number("overlap", value, low=0) for value in overlap]  # type: ignore[union-attr]
        pixels = tuple(int(by if by >= 1 else by * side) for by, side in zip(shares, tile))
        if len(shares) != rank or any(by >= side for by, side in zip(pixels, tile)):
            raise ValueError(f"overlap={self.overlap!r} must be less than tile={self.tile!r}.")
        return tile, pixels

    def forward(self, image: Any, *args: Any, **kwargs: Any) -> Any:
        with models.evaluating(self.model):
            call = Call.of(self.model, image, args, kwargs, self.data_format)
            tile, overlap = self._layout(len(call.size))
            if self.outputs is None:
                return self._blend(call, tile, overlap)
            return self._detect(call, tile, overlap)

    def _detect(self, call: Call, tile: Size, overlap: Size) -> Any:
        keyed = self.outputs if isinstance(self.outputs, Mapping) else {None: self.outputs}
        ((key, kind),) = keyed.items()
        assert kind is not None
        memo: Memo = {}
        call, merge = kind.prepare(call, memo), kind.merger(memo)
        corners = itertools.product(*map(_starts, call.size, tile, overlap))
        tasks = [Task(_tile_view(corner, tile), 1, ()) for corner in corners]
        for done in Engine([(key, kind)], [memo], self.max_batch).run(call, tasks):
            merge.add(done.outputs[0].value, 1, done.outputs[0].seen)
        boxes = kind.finish(merge.result(), memo)
        return boxes if key is None else {key: boxes}

    def _blend(self, call: Call, tile: Size, overlap: Size) -> Any:
        # Tiles must start on whole cells of every output, and the first one shows their strides.
        first = call.run([call.show(_tile_view((0,) * len(tile), tile))])
        parts = _read(first, call)
        strides = [_strides(part, tile) for part in parts]
        units = [math.lcm(*(stride.numerator for stride in axis)) for axis in zip(*strides)]
        starts = list(map(_starts, call.size, tile, overlap, units))
        mosaics = [_Mosaic(part, call.size, starts, by) for part, by in zip(parts, strides)]
        places = list(itertools.product(*(range(len(axis)) for axis in starts)))
        others = self._run(call, places[1:], starts, tile)
        for place, found in itertools.chain([(places[0], parts)], others):
            for mosaic, part in zip(mosaics, found):
                mosaic.add(place, part)
        results = [
            arrays.cpu_tensor(arrays.contiguous(_laid_out(mosaic.canvas, given.ndim, call)))
            for mosaic, given in zip(mosaics, paddle.utils.flatten(first))
        ]
        return paddle.utils.pack_sequence_as(first, results)

    def _run(
        self, call: Call, places: list[tuple[int, ...]], starts: list[list[int]], tile: Size
    ) -> Iterator[tuple[tuple[int, ...], list[np.ndarray]]]:
        step = views_per_call(call, batch_limit(call, tile, self.max_batch))
        for first in range(0, len(places), step):
            group = places[first : first + step]
            corners = [tuple(axis[i] for axis, i in zip(starts, place)) for place in group]
            parts = _read(call.run([call.show(_tile_view(at, tile)) for at in corners]), call)
            yield from zip(group, map(list, zip(*(np.split(part, len(group)) for part in parts))))


def _tile_view(corner: Size, tile: Size) -> View:
    return View((Window(corner, tile),), f"the tile at {corner}")


def _starts(side: int, tile: int, overlap: int, unit: int = 1) -> list[int]:
    """Evenly spread multiples of `unit`, with at least `overlap` between neighbours."""
    last = max(math.ceil((side - tile) / unit), 0)
    gaps = math.ceil(last / max((tile - overlap) // unit, 1))
    return [unit * (index * last // max(gaps, 1)) for index in range(gaps + 1)]


def _read(output: Any, call: Call) -> list[np.ndarray]:
    """Each of the model's outputs, on the host, with channels first."""
    parts = []
    for given in paddle.utils.flatten(output):
        x = arrays.to_numpy(given)
        if x.ndim not in (call.image.ndim, call.image.ndim - 1):
            raise ValueError(
                f"Tiled blends maps, but the model has an output of shape {list(x.shape)}. Return "
                "maps only or, for a detector, pass outputs=Boxes()."
            )
        flat = x.ndim < call.image.ndim
        parts.append(x[:, None] if flat else np.moveaxis(x, -1, 1) if call.channels_last else x)
    return parts


def _laid_out(x: np.ndarray, ndim: int, call: Call) -> np.ndarray:
    return x[:, 0] if ndim < x.ndim else np.moveaxis(x, 1, -1) if call.channels_last else x


def _strides(part: np.ndarray, tile: Size) -> list[Fraction]:
    """Pixels per cell, on each axis."""
    strides = []
    for pixels, cells in zip(tile, part.shape[2:]):
        stride = (
            Fraction(round(pixels / cells)) if pixels >= cells else Fraction(1, cells // pixels)
        )
        if math.ceil(pixels / stride) != cells:
            raise ValueError(
                f"The model turns a tile of {sizes.show(tile)} into {sizes.show(part.shape[2:])}, "
                "which is no whole stride. Use a tile that is a multiple of the model's stride."
            )
        strides.append(stride)
    return strides


class _Mosaic:
    """One output's tiles, blended. The weights are a product of one ramp per axis, and each
    axis's ramps add up to 1, so no map of total weight is needed."""

    def __init__(
        self, part: np.ndarray, size: Size, starts: list[list[int]], strides: list[Fraction]
    ) -> None:
        cells = [math.ceil(side / stride) for side, stride in zip(size, strides)]
        self.canvas = np.zeros((*part.shape[:2], *cells), part.dtype)
        self.is_float = arrays.is_float(part)
        self.ramps = [
            self._ramps([int(start / stride) for start in axis], length, count)
            for axis, stride, length, count in zip(starts, strides, part.shape[2:], cells)
        ]

    def _ramps(self, starts: list[int], length: int, count: int) -> list[tuple[slice, np.ndarray]]:
        """Each tile's cells and their weights, which fall to nothing at its edges."""
        spans = [slice(start, min(start + length, count)) for start in starts]
        bell = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2
        ramps = [bell[: span.stop - span.start] for span in spans]
        total, best, owner = np.zeros(count), np.zeros(count), np.zeros(count, int)
        for index, (span, ramp) in enumerate(zip(spans, ramps)):
            total[span] += ramp
            owner[span][ramp > best[span]] = index
            best[span] = np.maximum(best[span], ramp)
        # Class ids cannot be blended, so the tile with the most weight takes the cell.
        return [
            (span, ramp / total[span] if self.is_float else owner[span] == index)
            for index, (span, ramp) in enumerate(zip(spans, ramps))
        ]

    def add(self, place: tuple[int, ...], part: np.ndarray) -> None:
        spans, ramps = zip(*(axis[index] for axis, index in zip(self.ramps, place)))
        weight = functools.reduce(np.multiply.outer, ramps).astype(part.dtype)
        target = self.canvas[(..., *spans)]
        part = part[tuple(map(slice, part.shape[:2] + weight.shape))]
        for channel in np.ndindex(part.shape[:2]):  # One at a time stays in the cache.
            target[channel] += part[channel] * weight

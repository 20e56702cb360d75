"""Blends the tiles of a map."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.sizes import Size
from ..views.routes import Route

_ALL = slice(None)


class Grid(NamedTuple):
    """Where the tiles of an image lie."""

    size: Size
    tile: Size
    starts: Sequence[Sequence[int]]  # On each axis.
    strip: int | None = None  # How many rows are handed over at a time, if not all.

    def corners(self) -> Iterator[Size]:
        return itertools.product(*self.starts)


def strides(cells: Size, tile: Size) -> list[Fraction]:
    """Pixels per cell, on each axis."""
    found = []
    for pixels, count in zip(tile, cells):
        stride = (
            Fraction(round(pixels / count)) if pixels >= count else Fraction(1, count // pixels)
        )
        if math.ceil(pixels / stride) != count:
            raise ValueError(
                f"The model turns a tile of {sizes.show(tile)} into {sizes.show(cells)}, "
                "which is no whole stride. Use a tile that is a multiple of the model's stride."
            )
        found.append(stride)
    return found


class Mosaic:
    """One output's tiles, blended in the host's memory. It holds only the strips that they reach.

    The weights are a product of one ramp per axis, and each axis's ramps add up to 1, so no map of
    total weight is needed.
    """

    def __init__(self, first: Array, grid: Grid) -> None:
        by_axis = strides(tuple(first.shape[2:]), grid.tile)
        cells = [math.ceil(side / stride) for side, stride in zip(grid.size, by_axis)]
        self.shape, self.dtype = (*first.shape[:2], *cells), np.dtype(arrays.dtype(first))
        self.height = math.ceil(grid.strip / by_axis[0]) if grid.strip else cells[0]
        self.strips: dict[int, np.ndarray] = {}  # By their first row.
        self.top = 0  # Of the first strip that has not been handed over.
        self.ramps = [
            dict(zip(axis, self._ramps([int(start / stride) for start in axis], length, count)))
            for axis, stride, length, count in zip(grid.starts, by_axis, first.shape[2:], cells)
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
            (span, ramp / total[span] if self.dtype.kind == "f" else owner[span] == index)
            for index, (span, ramp) in enumerate(zip(spans, ramps))
        ]

    def _strip(self, top: int) -> np.ndarray:
        if top not in self.strips:
            rows = min(self.height, self.shape[2] - top)
            self.strips[top] = np.zeros((*self.shape[:2], rows, *self.shape[3:]), self.dtype)
        return self.strips[top]

    def add(self, x: Array, corner: Size, route: Route) -> None:
        (rows, *spans), ramps = zip(*(axis[start] for axis, start in zip(self.ramps, corner)))
        weights = functools.reduce(np.multiply.outer, [ramp.astype(self.dtype) for ramp in ramps])
        tile = arrays.to_numpy(x)[(_ALL, _ALL, *map(slice, weights.shape))]
        for top in range(rows.start - rows.start % self.height, rows.stop, self.height):
            first, last = max(top, rows.start), min(top + self.height, rows.stop)
            target = self._strip(top)[(_ALL, _ALL, slice(first - top, last - top), *spans)]
            within = slice(first - rows.start, last - rows.start)
            for channel in np.ndindex(tile.shape[:2]):  # One at a time stays in the cache.
                target[channel] += tile[channel][within] * weights[within]

    def result(self) -> np.ndarray:
        """The next strip, which no later tile may reach."""
        strip = self._strip(self.top)
        del self.strips[self.top]
        self.top += self.height
        return strip

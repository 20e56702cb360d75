"""Carries the record of what a view saw from `deaugment_mask` to a `Merger`.

The record belongs to one tensor, and whatever is computed from that tensor has none. But the fill
shows in it, as one value wherever the view saw nothing, so such a copy can be refused.
"""

from __future__ import annotations

import math
import threading
import weakref
from dataclasses import dataclass

import cv2
import numpy as np

from .. import arrays
from ..arrays import Array
from ..views.geometry import fit

_SAMPLES = 1000  # Of the cells in a gap, and of those outside it.
_SMALLEST_SIDE = 8  # Of a resized map. Smaller arrays are more likely labels or points.


@dataclass
class Gap:
    """What one view did not see."""

    view_name: str
    seen: Array  # `[1, 1, *sides]` of booleans.
    awaited_in: int | None  # The thread that undid it, until it is merged or another loop starts.

    def shows_in(self, x: np.ndarray, is_in_loop: bool) -> bool:
        """Whether a map whose sides come last holds fill here.

        `is_in_loop` says that the map goes to a Merger which was there when the view was undone.
        """
        seen = arrays.to_numpy(self.seen)
        sides = x.shape[2 - seen.ndim :]
        is_resized = sides != seen.shape[2:]
        if is_resized and min(sides) < _SMALLEST_SIDE:
            return False
        shares = fit(seen.astype("float32"), sides)[0, 0]
        unseen = _sample(x, shares == 0)
        if not unseen.size:
            return False
        fill = np.sort(unseen)[:, unseen.shape[1] // 2, None]

        def share_of_fill(where: np.ndarray) -> float:
            is_fill = np.isclose(_sample(x, where), fill, atol=0, equal_nan=True).all(0)
            return is_fill.mean() if is_fill.size else 1

        if share_of_fill(shares == 0) <= 0.9:
            return False
        if unseen.shape[1] > 1 and share_of_fill(shares == 1) < 0.01:
            return True
        # Class ids can be as flat as fill, so they only count while the mask is still awaited.
        if is_resized or self.awaited_in != threading.get_ident():
            return False
        if is_in_loop:
            return bool((x != x.flat[0]).any())
        # A later Merger may be for other masks, whose background goes on past the gap's edge.
        rim = cv2.dilate((shares == 0).astype("uint8"), np.ones((3, 3), "uint8")) & (shares == 1)
        return share_of_fill(rim > 0) < 0.9


def _sample(x: np.ndarray, where: np.ndarray) -> np.ndarray:
    """`[channels, cells]`."""
    places = np.flatnonzero(where)
    at = np.unravel_index(places[:: len(places) // _SAMPLES + 1], where.shape)
    cells = x[(slice(None),) * (x.ndim - where.ndim) + at]
    return cells.reshape(math.prod(cells.shape[:-1]), -1)


class Coverages:
    """The coverage of each undone output that is alive, and the last gap that any view left.

    One gap is enough, as a loop that changes its masks changes that one too.
    """

    def __init__(self) -> None:
        self._by_id: dict[int, Array] = {}  # Paddle 2's tensors take no attributes.
        self.last_gap: Gap | None = None

    def attach(self, output: Array, coverage: Array) -> Array:
        """`coverage` is None for an output that is whole."""
        if id(output) not in self._by_id:
            self._by_id[id(output)] = coverage
            weakref.finalize(output, self._by_id.pop, id(output))
        return output

    def attached(self, output: Array) -> Array:
        return self._by_id.get(id(output))

    def note_gap(self, view_name: str, seen: Array) -> None:
        if not arrays.tracing() and not seen.all():
            self.last_gap = Gap(view_name, seen, threading.get_ident())

    def stop_waiting(self) -> None:
        if self.last_gap:
            self.last_gap.awaited_in = None

    def of(self, output: Array, earlier: Gap | None) -> Array:
        """Its coverage, or None if it is whole. `earlier` was the last gap as the Merger began."""
        if id(output) in self._by_id:
            return self._by_id[id(output)]
        gap = self.last_gap
        if gap and not arrays.tracing() and output.ndim >= gap.seen.ndim - 2:
            x = arrays.to_numpy(output)
            layouts = (x, np.moveaxis(x, -1, 0))
            if x.size and any(gap.shows_in(one, gap is not earlier) for one in layouts):
                raise ValueError(
                    f"This output holds fill where {gap.view_name} did not see the image, and no "
                    "longer says so, as it was copied or changed after it was undone. Change the "
                    "model's output before deaugment_mask, and append what that returns. Or pass "
                    "coverage=transformer.coverage(output), or coverage=True if it has no fill."
                )
        return None


COVERAGES = Coverages()

"""Carries the record of what a view saw from `deaugment_mask` to a `Merger`.

The record belongs to one tensor, and whatever is computed from that tensor has none. But the fill
shows in it, as one value wherever the view saw nothing, so such a copy can be refused.
"""

from __future__ import annotations

import math
import threading
import weakref
from dataclasses import dataclass

import numpy as np

from .. import arrays
from ..arrays import Array
from ..views.geometry import fit

_SAMPLES = 1000  # Of the cells in a gap, and of those outside it.
_SMALLEST_SIDE = 8  # Of a resized map. Smaller arrays are more likely labels or points.


@dataclass
class _Gap:
    """What one view did not see."""

    view_name: str
    seen: Array  # `[1, 1, *sides]` of booleans.
    awaited_in: int | None  # The thread that undid it, until it is merged or another loop starts.

    def shows_in(self, x: np.ndarray) -> bool:
        """Whether a map whose sides come last holds fill here."""
        seen = arrays.to_numpy(self.seen)
        sides = x.shape[2 - seen.ndim :]
        is_resized = sides != seen.shape[2:]
        if is_resized and min(sides) < _SMALLEST_SIDE:
            return False
        shares = fit(seen.astype("float32"), sides)[0, 0]
        unseen, others = _sample(x, shares == 0), _sample(x, shares == 1)
        if not unseen.size:
            return False
        fill = np.sort(unseen)[:, unseen.shape[1] // 2, None]
        unseen_fill, other_fill = (
            np.isclose(cells, fill, atol=0, equal_nan=True).all(0) for cells in (unseen, others)
        )
        # Class ids can be as flat as fill. That alone only counts while the mask is still awaited.
        is_awaited = self.awaited_in == threading.get_ident() and not is_resized
        stands_out = unseen_fill.size > 1 and other_fill.sum() < other_fill.size / 100
        return unseen_fill.mean() > 0.9 and (is_awaited or stands_out)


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
        self._gap: _Gap | None = None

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
            self._gap = _Gap(view_name, seen, threading.get_ident())

    def stop_waiting(self) -> None:
        if self._gap:
            self._gap.awaited_in = None

    def of(self, output: Array) -> Array:
        """Its coverage, or None if it is whole."""
        if id(output) in self._by_id:
            return self._by_id[id(output)]
        gap = self._gap
        if gap and not arrays.tracing() and output.ndim >= gap.seen.ndim - 2:
            x = arrays.to_numpy(output)
            if x.size and (gap.shows_in(x) or gap.shows_in(np.moveaxis(x, -1, 0))):
                raise ValueError(
                    f"This output holds fill where {gap.view_name} did not see the image, and no "
                    "longer says so, as it was copied or changed after it was undone. Change the "
                    "model's output before deaugment_mask, and append what that returns. Or pass "
                    "coverage=transformer.coverage(output), or coverage=True if it has no fill."
                )
        return None


COVERAGES = Coverages()

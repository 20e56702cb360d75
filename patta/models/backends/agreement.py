"""Whether two ways to run a model gave the same outputs, but for rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ... import arrays
from ...arrays import Array

_TIPPED_SHARE = 0.005  # Rounding may tip so many close decisions, such as those of an argmax.
_TIPPED_BOXES = 0.1  # One tipped decision of an NMS changes several boxes.
_BOX_COLUMNS = (6, 10)  # A class and a score, then two or four corners.
_ENOUGH_ENTRIES = 16  # Fewer can lie close together by chance.


def agree(found: Sequence[Array], expected: Sequence[Array], tolerance: float) -> bool:
    """Whether outputs are equal within `tolerance`, as a share of each one's variation."""
    pairs = list(zip(map(arrays.to_numpy, found), map(arrays.to_numpy, expected)))
    has_boxes = any(_is_boxes(b) for _, b in pairs)
    return len(found) == len(expected) and all(
        _same_entries(a, b, tolerance)
        or (_is_boxes(b) and _same_boxes(a, b, tolerance))
        or (has_boxes and _same_counts(a, b))
        for a, b in pairs
    )


def _largest(x: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.abs(np.where(np.isfinite(x), x, 0)).max(axis, initial=0)


def _variation(x: np.ndarray) -> np.ndarray:
    """The widest range within a channel, so that a large bias cannot hide a fault."""
    if _is_boxes(x):
        return _largest(x, 0)
    if x.size < _ENOUGH_ENTRIES:
        return _largest(x)
    is_map = math.prod(x.shape[2:]) >= _ENOUGH_ENTRIES
    channels = x.reshape(math.prod(x.shape[:2]) if is_map else 1, -1)
    finite = np.isfinite(channels)
    highest = channels.max(1, initial=-np.inf, where=finite).astype("float64")
    return (highest - channels.min(1, initial=np.inf, where=finite)).max(initial=0)


def _same_entries(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    if a.shape != b.shape:
        return False
    if arrays.is_float(b):
        special = ~(np.isfinite(a) & np.isfinite(b))
        if not np.array_equal(a[special], b[special], equal_nan=True):
            return False
        # Rounding grows with a value itself, however little the output varies.
        close = np.isclose(a, b, tolerance**1.5, tolerance * _variation(b), equal_nan=True)
    else:
        close = a == b
    return np.sum(~close) <= max(tolerance, _TIPPED_SHARE) * b.size


def _is_boxes(x: np.ndarray) -> bool:
    is_table = x.ndim == 2 and x.shape[1] in _BOX_COLUMNS and arrays.is_float(x)
    return is_table and bool((x[:, 0] == x[:, 0].round()).all())


def _same_boxes(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    """Boxes whose scores tie may come in any order, and any of them may be the last one kept."""
    if a.shape[1:] != b.shape[1:] or not _same_counts(np.array([len(a)]), np.array([len(b)])):
        return False
    if np.sum(~np.isfinite(a)) != np.sum(~np.isfinite(b)):
        return False
    slack = tolerance * _largest(b, 0)
    slack[0] = 0
    ties_with_last = a[:, 1] <= b[:, 1].min() + slack[1]
    is_matched = np.array([(np.abs(b - row) <= slack).all(1).any() for row in a])
    is_excused = ties_with_last & (np.abs(a[:, 1].min() - b[:, 1].min()) <= slack[1])
    return bool(is_matched.any() and np.mean(is_matched | is_excused) >= 1 - _TIPPED_BOXES)


def _same_counts(a: np.ndarray, b: np.ndarray) -> bool:
    """The number of boxes in each image."""
    are_counts = a.shape == b.shape and b.ndim == 1 and b.dtype.kind == "i"
    return are_counts and bool((np.abs(a - b) <= _TIPPED_BOXES * b).all())

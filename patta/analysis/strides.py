"""An undone flip or turn only changes an array's strides, and NumPy reads such arrays slowly."""

from __future__ import annotations

from typing import Callable

import numpy as np


def as_stored(x: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """A view with the pixels in the order of memory, and what turns a map of it back."""
    flips = tuple(axis for axis in range(2, x.ndim) if x.strides[axis] < 0)
    order = [*range(x.ndim)[:2], *sorted(range(2, x.ndim), key=lambda axis: -abs(x.strides[axis]))]
    stored = np.flip(x, flips).transpose(order)
    return stored, lambda found: np.flip(found.transpose(np.argsort(order)), flips)

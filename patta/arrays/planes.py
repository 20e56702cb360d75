"""Work on NumPy arrays, one image plane at a time: with OpenCV, in the cache, and on all cores."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Sequence
from typing import Callable

import cv2
import numpy as np

_LARGE_PLANE = 128 * 128  # Below this many pixels a call to OpenCV costs more than it saves.
_PER_THREAD = 768 * 1024  # Entries that repay the start of a thread.
_STRIP = 128  # Rows that are turned and merged while they are in the cache.
_OPENCV_TYPES = frozenset(map(np.dtype, ("u1", "i2", "u2", "i4", "f4", "f8")))

PlaneWork = Callable[[np.ndarray, np.ndarray], object]


def _planes(x: np.ndarray) -> Iterable[np.ndarray]:
    """Views of the last two axes."""
    if x.size and x.flags.c_contiguous:
        return x.reshape(-1, *x.shape[-2:])
    parts: Iterable[np.ndarray] = [x]
    for _ in range(x.ndim - 2):
        parts = itertools.chain.from_iterable(parts)
    return parts


def _on_all_cores(work: PlaneWork, x: np.ndarray, out: np.ndarray) -> np.ndarray:
    """For the OpenCV functions that use only one. No pool is kept: it would not survive a fork."""
    pairs, errors = list(zip(_planes(x), _planes(out))), []
    count = max(1, min(cv2.getNumThreads(), x.size // _PER_THREAD, len(pairs)))

    def run(first: int) -> None:
        try:
            for plane, target in pairs[first::count]:
                work(plane, target)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=(first,)) for first in range(1, count)]
    for thread in threads:
        thread.start()
    run(0)
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return out


def by_plane(x: np.ndarray, size: tuple[int, ...], fill: PlaneWork) -> np.ndarray:
    """Call an OpenCV function as `fill(plane, out)` on the last two axes."""
    if x.strides[-1] != x.itemsize or x.strides[-2] < 0:
        x = copy(x)
    out = np.empty((*x.shape[:-2], *size), x.dtype)
    for plane, target in zip(_planes(x), _planes(out)):
        fill(plane, target)
    return out


def _is_turned(x: np.ndarray) -> bool:
    """Whether `x` is a flipped or transposed view that OpenCV copies faster than NumPy."""
    if x.flags.c_contiguous or x.ndim < 2 or x.strides[-1] == x.itemsize:
        return False
    if x.shape[-1] * x.shape[-2] < _LARGE_PLANE:
        return False
    return x.dtype in _OPENCV_TYPES and x.itemsize in (abs(x.strides[-1]), abs(x.strides[-2]))


def _copy_turned(plane: np.ndarray, out: np.ndarray) -> np.ndarray:
    down, across = (1 if stride > 0 else -1 for stride in plane.strides)
    plane = plane[::down, ::across]
    if plane.strides[1] != plane.itemsize:
        plane = cv2.transpose(plane.T, out)
    if down < 0 or across < 0:
        cv2.flip(plane, -1 if down == across else int(across < 0), out)
    return out


def copy(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    out = np.empty(x.shape, x.dtype) if out is None else out
    if _is_turned(x):
        return _on_all_cores(_copy_turned, x, out)
    out[...] = x
    return out


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Batches of one dtype as one batch. A flipped or turned view is copied only once."""
    out = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    for part, end in zip(parts, itertools.accumulate(map(len, parts))):
        copy(part, out[end - len(part) : end])
    return out


def fold(combine: np.ufunc, running: np.ndarray, x: np.ndarray, weight: float) -> np.ndarray:
    """`combine(running, x * weight)`, in place.

    A view that is still flipped or transposed goes strip by strip, so it passes through the cache
    once and no copy of it is ever whole.
    """
    if not _is_turned(x):
        return combine(running, x * weight if weight != 1 else x, out=running)

    def fold_plane(plane: np.ndarray, whole: np.ndarray) -> None:
        buffer = np.empty(plane[:_STRIP].shape, x.dtype)
        for top in range(0, len(plane), _STRIP):
            target = whole[top : top + _STRIP]
            strip = _copy_turned(plane[top : top + _STRIP], buffer[: len(target)])
            if weight != 1:
                strip *= weight
            combine(target, strip, out=target)

    return _on_all_cores(fold_plane, x, running)

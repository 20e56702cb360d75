"""Chooses a few of an image's pixels to stand for all of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..strides import as_stored

PIXELS = 2048


def length_for(masks: Sequence[np.ndarray]) -> int:
    """How many pixels to keep of each mask in a batch."""
    return min(PIXELS, max(mask.size for mask in masks))


def by_stratum(planes: Sequence[np.ndarray], length: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of `length` pixels, and how many each stands for. A small mask stays whole.

    Pixels with the same values in all the planes form a stratum, whose weights add up to its size.
    A stratum's share follows the root of its size, as small ones are rare classes and mistakes.
    """
    strata = np.zeros(planes[0].size, "int64")
    if len(strata) <= length:
        return np.arange(length) % len(strata), 1.0 * (np.arange(length) < len(strata))
    for plane in planes:
        strata = strata * (plane.max() + 1) + plane.ravel()
        strata = _renumbered(strata)
    sizes = np.bincount(strata)
    wanted = np.sqrt(sizes) / np.sqrt(sizes).sum() * (length - len(sizes))
    counts = np.minimum(wanted.astype("int64") + 1, sizes)
    rng, order = np.random.default_rng(0), np.argsort(strata.astype("uint16"), kind="stable")
    members = np.split(order, np.cumsum(sizes)[:-1])
    chosen = [rng.choice(part, count, replace=False) for part, count in zip(members, counts)]
    # Pixels of no weight fill up the length.
    filler = (0, length - counts.sum())
    places = np.pad(np.concatenate(chosen), filler)
    weights, order = np.pad(np.repeat(sizes / counts, counts), filler), np.argsort(places)
    return places[order], weights[order]


def picked(planes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`[C, N]` from `[C, ...]`, without a copy of planes that are flipped or turned."""
    stored, turn_back = as_stored(planes[None])
    if stored.strides[1:] != planes.strides:
        places = turn_back(np.arange(planes[0].size).reshape(stored[:, :1].shape)).take(places)
    return stored.reshape(len(planes), -1).take(places, axis=1)


def _renumbered(strata: np.ndarray) -> np.ndarray:
    """From 0 and without gaps. If there are too many to sample each, some are joined."""
    return (np.cumsum(np.bincount(strata) > 0) - 1)[strata] % (PIXELS // 2)

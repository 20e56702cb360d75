"""Chooses a few of an image's pixels to stand for all of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

PIXELS = 4096


def by_stratum(planes: Sequence[np.ndarray]) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The indices of `PIXELS` pixels, and how many each stands for. A small image is kept whole.

    Pixels with the same values in all the planes form a stratum, whose weights add up to its size.
    A stratum's share follows the root of its size, as small ones are rare classes and mistakes.
    """
    shape, strata = planes[0].shape, np.zeros(planes[0].size, "int64")
    if len(strata) <= PIXELS:
        return np.unravel_index(np.arange(len(strata)), shape), np.ones(len(strata))
    for plane in planes:
        strata = strata * (plane.max() + 1) + plane.ravel()
        strata = _renumbered(strata)
    sizes = np.bincount(strata)
    wanted = np.sqrt(sizes) / np.sqrt(sizes).sum() * (PIXELS - len(sizes))
    counts = np.minimum(wanted.astype("int64") + 1, sizes)
    rng, order = np.random.default_rng(0), np.argsort(strata.astype("uint16"), kind="stable")
    members = np.split(order, np.cumsum(sizes)[:-1])
    chosen = [rng.choice(part, count, replace=False) for part, count in zip(members, counts)]
    # The images of a batch need one length, so pixels of no weight fill it up.
    filler = (0, PIXELS - counts.sum())
    places = np.pad(np.concatenate(chosen), filler)
    return np.unravel_index(places, shape), np.pad(np.repeat(sizes / counts, counts), filler)


def _renumbered(strata: np.ndarray) -> np.ndarray:
    """From 0 and without gaps. If there are too many to sample each, some are joined."""
    return (np.cumsum(np.bincount(strata) > 0) - 1)[strata] % (PIXELS // 2)

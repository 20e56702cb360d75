"""The difference between two scores on the same images, and how sure it is."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .metrics import IMAGE, Rows, Scorer


class Gain(NamedTuple):
    baseline: float
    score: float
    interval: tuple[float, float]  # Of `score - baseline`.

    @property
    def verdict(self) -> str:
        low, high = self.interval
        return "helps" if low > 0 else "hurts" if high < 0 else "cannot tell"


def deal(images: int, groups: int, seed: int = 0) -> np.ndarray:
    """A group for each image. Shuffled, since data is often sorted by class."""
    return np.random.default_rng(seed).permutation(images) % groups


def images_of(rows: Rows) -> np.ndarray:
    return rows[:, IMAGE].astype("int64")


def by_image(rows: Rows, values: np.ndarray, images: int) -> np.ndarray:
    return np.bincount(images_of(rows), values, images)


def compare(scorer: Scorer, before: Rows, after: Rows, images: int, confidence: float) -> Gain:
    """A paired jackknife: both scores are taken again with each group of images left out.

    It suits any metric, also one such as mIoU that is no mean over images.
    """
    from scipy.special import stdtrit

    baseline, score = scorer.score(before), scorer.score(after)
    count = min(images, scorer.groups)
    groups = deal(images, count)
    old, new = (
        np.array([scorer.score(rows[of_row != group]) for group in range(count)])
        for rows, of_row in ((rows, groups[images_of(rows)]) for rows in (before, after))
    )
    error = math.sqrt((count - 1) * np.var(new - old)) * stdtrit(count - 1, (1 + confidence) / 2)
    if math.isnan(error):  # The score rests on a single group.
        return Gain(baseline, score, (-math.inf, math.inf))
    low, high = score - baseline - error, score - baseline + error
    # A few changes prove nothing however well they agree: coins could fall so too.
    old, new = (by_image(rows, scorer.stakes(rows), images) for rows in (before, after))
    if 2 * 0.5 ** np.count_nonzero(np.abs(new - old) > 1e-9) > 1 - confidence:
        low, high = min(low, 0), max(high, 0)
    return Gain(baseline, score, (float(low), float(high)))

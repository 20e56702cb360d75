"""The difference between two scores on the same images, and how sure it is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .metrics.rows import Rows, by_image, images_of
from .metrics.scorer import Scorer


class Gain(NamedTuple):
    baseline: float
    score: float
    interval: tuple[float, float]  # Of `score - baseline`.

    @property
    def verdict(self) -> str:
        low, high = self.interval
        return "helps" if low > 0 else "hurts" if high < 0 else "cannot tell"


def numbered(groups: Sequence[str], images: int) -> np.ndarray:
    """The number of each image's group. With no groups, each image is one."""
    return np.unique(groups, return_inverse=True)[1] if len(groups) else np.arange(images)


def deal(groups: np.ndarray, parts: int, seed: int = 0) -> np.ndarray:
    """A part for each image, with whole groups. Shuffled, since data is often sorted by class."""
    return (np.random.default_rng(seed).permutation(groups.max() + 1) % parts)[groups]


def compare(
    scorer: Scorer, before: Rows, after: Rows, groups: np.ndarray, confidence: float
) -> Gain:
    """A paired jackknife: both scores are taken again with each part of the images left out.

    It suits any metric, also one such as mIoU that is no mean over images.
    """
    from scipy.special import stdtrit

    baseline, score = scorer.score(before), scorer.score(after)
    count = min(groups.max() + 1, scorer.parts)
    parts = deal(groups, count)
    old, new = (
        np.array([scorer.score(rows[of_row != part]) for part in range(count)])
        for rows, of_row in ((rows, parts[images_of(rows)]) for rows in (before, after))
    )
    error = math.sqrt((count - 1) * np.var(new - old)) * stdtrit(count - 1, (1 + confidence) / 2)
    if math.isnan(error):  # The score rests on a single part.
        return Gain(baseline, score, (-math.inf, math.inf))
    low, high = score - baseline - error, score - baseline + error
    # A few changes prove nothing however well they agree: coins could fall so too.
    old, new = (by_image(rows, scorer.stakes(rows), len(groups)) for rows in (before, after))
    changed = np.unique(groups[np.abs(new - old) > 1e-9])
    if 2 * 0.5 ** len(changed) > 1 - confidence:
        low, high = min(low, 0), max(high, 0)
    return Gain(baseline, score, (float(low), float(high)))

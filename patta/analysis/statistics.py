"""The difference between two scores on the same images, and how sure it is."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .metrics.counts import CLASS, IMAGE, Counts, images_of, sum_by_image
from .metrics.scorer import Scorer


class Gain(NamedTuple):
    baseline: float
    score: float
    interval: tuple[float, float]  # Of `score - baseline`.

    @property
    def verdict(self) -> str:
        low, high = self.interval
        if low > 0:
            return "helps"
        return "hurts" if high < 0 else "cannot tell"


def number_groups(groups: Sequence[str], images: int) -> np.ndarray:
    """The number of each image's group. With no groups, each image is one."""
    return np.unique(groups, return_inverse=True)[1] if len(groups) else np.arange(images)


def split(groups: np.ndarray, parts: int, seed: int = 0) -> np.ndarray:
    """A part for each image, with whole groups. Shuffled, since data is often sorted by class."""
    return (np.random.default_rng(seed).permutation(groups.max() + 1) % parts)[groups]


def compare(
    scorer: Scorer, before: Counts, after: Counts, groups: np.ndarray, *confidences: float
) -> Iterator[Gain]:
    """The gain at each confidence, by a paired jackknife that leaves out each part of the images.

    It suits any metric, also one such as mIoU that is no mean over images.
    """
    from scipy.special import stdtrit

    baseline, score = scorer.score(before), scorer.score(after)
    count = min(groups.max() + 1, scorer.jackknife_parts)
    parts = split(groups, count)

    def without_each_part(rows: Counts) -> np.ndarray:
        part_of_row = parts[images_of(rows)]
        return np.array([scorer.score(rows[part_of_row != part]) for part in range(count)])

    variance = (count - 1) * np.var(without_each_part(after) - without_each_part(before))
    changed = len(_changed_groups(scorer, before, after, groups))
    for confidence in confidences:
        error = math.sqrt(variance) * float(stdtrit(count - 1, (1 + confidence) / 2))
        low, high = score - baseline - error, score - baseline + error
        if math.isnan(error):  # The score rests on a single part.
            low, high = -math.inf, math.inf
        elif changed < _changes_needed(confidence):
            low, high = min(low, 0), max(high, 0)
        yield Gain(baseline, score, (float(low), float(high)))


def too_few_changes(
    scorer: Scorer, before: Counts, after: Counts, groups: np.ndarray, confidence: float
) -> dict[str, int] | None:
    """If too few groups changed for a verdict: how many, and which way each moves the score."""
    changed, needed = _changed_groups(scorer, before, after, groups), _changes_needed(confidence)
    if len(changed) >= needed:
        return None
    baseline, gains = scorer.score(before), []
    for group in changed:
        kept, new = groups[images_of(before)] != group, groups[images_of(after)] == group
        rows = np.concatenate([before[kept], after[new]])
        gains.append(scorer.score(rows[np.argsort(rows[:, IMAGE], kind="stable")]) - baseline)
    better, worse = sum(gain > 1e-12 for gain in gains), sum(gain < -1e-12 for gain in gains)
    return {"needed": needed, "changed": len(changed), "better": better, "worse": worse}


def _changes_needed(confidence: float) -> int:
    """Fewer prove nothing however well they agree, since coins could all fall one way too."""
    return math.ceil(math.log2(2 / (1 - confidence)))


def _changed_groups(
    scorer: Scorer, before: Counts, after: Counts, groups: np.ndarray
) -> np.ndarray:
    if scorer.class_id is not None:
        before, after = (rows[rows[:, CLASS] == scorer.class_id] for rows in (before, after))
    old, new = (sum_by_image(rows, scorer.checksums(rows), len(groups)) for rows in (before, after))
    return np.unique(groups[np.abs(new - old) > 1e-9])

"""What `evaluate` keeps of its pass, which is counts and no prediction, and the report of those."""

from __future__ import annotations

import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Callable, NamedTuple

import numpy as np

from . import sensitivity, statistics
from .data import DataBatch
from .metrics.counts import ACTUAL, CLASS, IMAGE, Counts, images_of, mean
from .metrics.scorer import Scorer
from .report import Report
from .report.findings import Case

KEPT_CASES = 12  # Of the fixed ones, and of the broken ones.


class Effort(NamedTuple):
    """Sums over the images."""

    plain_passes: int = 0
    passes: int = 0
    cost: float = 0
    timed_images: int = 0
    plain_seconds: float = 0
    seconds: float = 0

    def plus(self, other: Effort) -> Effort:
        return Effort._make(a + b for a, b in zip(self, other))


class _RowBuffer:
    """Rows in one block of memory, as an array for each small batch would waste much."""

    def __init__(self) -> None:
        self._values, self._width, self._pooled_length = array("d"), 1, 0

    def add(self, rows: np.ndarray, pool: Callable[[Counts], Counts] | None = None) -> None:
        """The rows are pooled whenever they have doubled, so those that stay apart move seldom."""
        self._width = rows.shape[1]
        self._values.frombytes(rows.tobytes())
        if pool and len(self._values) > 2 * self._pooled_length:
            self._values = array("d", pool(self.rows()).tobytes())
            self._pooled_length = len(self._values)

    def rows(self) -> np.ndarray:
        return np.reshape(self._values, (-1, self._width))


@dataclass(eq=False)
class Measurements:
    """What `measure` found. It can be pickled, and combined with that of other images."""

    views: list[tuple[str, float]]  # With their weights.
    members: list[tuple[int, float]]
    confidence: float
    unlisted: int

    def __post_init__(self) -> None:
        self.scorer: Scorer  # The first output settles it.
        self.images, self.batches, self.effort, self.pixels = 0, 0, Effort(), Counter[str]()
        self.names: list[str] = []
        self.groups: list[str] = []
        self.cases: dict[int, list[Case]] = {}  # For each of the scorer's interpretations.
        self._before, self._after, self._qualities = _RowBuffer(), _RowBuffer(), _RowBuffer()
        self._alone: dict[tuple[str, int], _RowBuffer] = defaultdict(_RowBuffer)

    def add_alone(self, what: str, index: int, rows: Counts) -> None:
        """Rows of a "view", or of a member's "baseline" or "score". They come before `add`."""
        self._alone[what, index].add(self._renumbered(rows), self.scorer.pool)

    def add(
        self, source: DataBatch | Measurements, before: Counts, after: Counts, qualities: Counts
    ) -> None:
        self._before.add(self._renumbered(before))
        self._after.add(self._renumbered(after))
        self._qualities.add(qualities)
        self.names += source.names
        self.groups += source.groups
        self.batches += 1
        self.images += len(qualities)

    def _renumbered(self, rows: Counts) -> Counts:
        rows = rows.copy()
        rows[:, IMAGE] += self.images
        return rows

    @classmethod
    def combine(cls, parts: Iterable[Measurements]) -> Measurements:
        """Join the measurements of several shares of the data."""
        parts = list(parts)
        filled = [part for part in parts if part.images]
        if parts and not filled:
            return parts[0]
        runs = {(*x.views, *x.members, x.scorer.metric, x.confidence, not x.groups) for x in filled}
        if len(runs) != 1:
            raise ValueError("combine needs one or more measurements of one policy and options.")
        whole = replace(filled[0])  # It is empty. All processes count the same unlisted images.
        whole.scorer = filled[0].scorer
        for part in filled:
            for (what, index), buffer in part._alone.items():
                whole.add_alone(what, index, buffer.rows())
            whole.add(part, part._before.rows(), part._after.rows(), part._qualities.rows())
            whole.effort = whole.effort.plus(part.effort)
            for reading, cases in part.cases.items():
                whole.cases[reading] = most_changed(whole.cases.get(reading, []) + cases)
            whole.pixels.update(part.pixels)
        return whole

    def _order(self) -> np.ndarray:
        """The images by name, so that nothing depends on how they arrived."""
        if not self.images:
            raise ValueError("data holds no images. A generator is empty once it has been used.")
        if len(self.names) != self.images:
            return np.arange(self.images)
        ((name, count),) = Counter(self.names).most_common(1)
        if count > 1:
            raise ValueError(f"Each image needs a name of its own, but {count} are {name!r}.")
        return np.array(sorted(range(self.images), key=self.names.__getitem__))

    def report(self) -> Report:
        images, effort, order = self.images, self.effort, self._order()
        *others, scorer = self.scorer.interpretations(self.pixels, complete=True)
        positions = np.argsort(order)
        groups = np.arange(images)
        if self.groups:
            groups = statistics.number_groups(self.groups, images)[order]

        def in_order(buffer: _RowBuffer) -> Counts:
            rows = scorer.resolve(buffer.rows()).copy()
            rows[:, IMAGE] = positions[images_of(rows)]
            return rows[np.lexsort((rows[:, CLASS], rows[:, IMAGE]))]

        def alone(what: str, index: int) -> float:
            return round(scorer.score(in_order(self._alone[what, index])), 12)

        before, after = in_order(self._before), in_order(self._after)
        scorer.require_score(before)
        (gain,) = statistics.compare(scorer, before, after, groups, self.confidence)
        change = scorer.image_scores(after, images) - scorer.image_scores(before, images)
        old, new = scorer.scores(before), scorer.scores(after)
        calibration = _pair(scorer.calibration(before), scorer.calibration(after))
        members = self.members if len(self.members) > 1 else []
        return Report(
            metric=scorer.metric,
            unit=scorer.unit,
            images=images,
            unlisted=self.unlisted,
            groups=len(set(self.groups)) or None,
            ignored=scorer.ignored_share(self.pixels),
            baseline=gain.baseline,
            score=gain.score,
            interval=gain.interval,
            confidence=self.confidence,
            verdict=gain.verdict,
            too_few=statistics.too_few_changes(scorer, before, after, groups, self.confidence),
            fixed=int(np.sum(change > 0)),
            broken=int(np.sum(change < 0)),
            baseline_passes=effort.plain_passes / images,
            passes=effort.passes / images,
            cost=round(effort.cost / images, 12),
            baseline_seconds=effort.plain_seconds / effort.timed_images,
            seconds=effort.seconds / effort.timed_images,
            metrics={name: _pair(x, new.overall[name]) for name, x in old.overall.items()},
            classes=_classes(scorer, before, after),
            calibration=calibration if calibration["baseline"] else None,
            views=[
                {"name": name, "weight": weight, "score": alone("view", index)}
                for index, (name, weight) in enumerate(self.views)
            ],
            members=[
                {"id": i, "weight": weight} | _pair(alone("baseline", i), alone("score", i))
                for i, weight in members
            ],
            sensitivity=sensitivity.analyse(scorer, before, self._qualities.rows()[order], groups),
            cases=list(self.cases[len(others)]),
        )


def most_changed(cases: Iterable[Case]) -> list[Case]:
    """A hash settles ties, so the choice neither follows the data's order nor one class."""

    def rank(case: Case) -> tuple[float, int, str]:
        return -abs(case.after - case.before), zlib.crc32(ascii(case.name).encode()), case.name

    ranked = sorted(cases, key=rank)
    fixed = [case for case in ranked if case.after > case.before]
    broken = [case for case in ranked if case.after < case.before]
    return fixed[:KEPT_CASES] + broken[:KEPT_CASES]


def _classes(scorer: Scorer, before: Counts, after: Counts) -> list[dict[str, Any]]:
    if not scorer.class_metrics:
        return []
    old, new = scorer.scores(before).by_class, scorer.scores(after).by_class
    targets = np.bincount(before[:, CLASS].astype("int64"), before[:, ACTUAL])
    found = []
    for label in np.union1d(before[:, CLASS], after[:, CLASS]).astype("int64").tolist():
        own = slice(label, label + 1)  # It is empty for a class that only the other side has.
        found.append(
            {"id": label, "name": scorer.name_of(label), "targets": int(targets[own].sum())}
            | {name: _pair(mean(old[name][own]), mean(new[name][own])) for name in old}
        )
    return found


def _pair(baseline: object, score: object) -> dict[str, Any]:
    return {"baseline": baseline, "score": score}

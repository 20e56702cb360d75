"""What a pass over the data leaves behind: counts, and no image or prediction."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from . import cases, gains, sensitivity
from .batches import Batch
from .metrics.rows import ACTUAL, CLASS, IMAGE, WIDTH, Rows, images_of, mean
from .metrics.scorer import Census, Scorer
from .report import Report

Part = tuple[str, int]  # A "view" by its place, or the "baseline" or "score" of a member.


class Effort(NamedTuple):
    passes: int = 0
    cost: float = 0
    timed_images: int = 0
    plain_seconds: float = 0
    seconds: float = 0

    def plus(self, other: Effort) -> Effort:
        return Effort._make(a + b for a, b in zip(self, other))


class Measurements:
    """Can be pickled, and combined with those of other images."""

    def __init__(
        self, views: list[tuple[str, float]], members: list[tuple[int, float]], confidence: float
    ) -> None:
        self.views, self.members, self.confidence = views, members, confidence
        self.scorer: Any = None  # The first output settles it.
        self.images, self.effort, self.census = 0, Effort(), Census()
        self.names: list[str] = []
        self.groups: list[str] = []
        self.cases: dict[int, list[cases.Case]] = {}  # For each of the scorer's readings.
        self._before, self._after, self._qualities = array("d"), array("d"), array("d")
        self._parts: dict[Part, list[Rows]] = {}

    def __len__(self) -> int:
        return self.images

    def add_part(self, part: Part, rows: Rows) -> None:
        """Rows of which only the score is wanted, for the images that `add` is about to get."""
        tables = self._parts.setdefault(part, [np.zeros((0, WIDTH))])
        tables.append(self._renumbered(rows))
        if sum(map(len, tables[1:])) >= len(tables[0]):  # So boxes, which stay apart, move seldom.
            tables[:] = [self.scorer.pool(np.concatenate(tables))]

    def add(self, of: Batch | Measurements, before: Rows, after: Rows, qualities: Any) -> None:
        self._before.frombytes(self._renumbered(before).tobytes())
        self._after.frombytes(self._renumbered(after).tobytes())
        self._qualities.frombytes(np.asarray(qualities, "float64").tobytes())
        self.names += of.names
        self.groups += of.groups
        self.images += len(qualities)

    def _renumbered(self, rows: Rows) -> Rows:
        return rows + self.images * (np.arange(WIDTH) == IMAGE)

    def _tables(self) -> tuple[Rows, Rows, np.ndarray]:
        before, after = (np.reshape(rows, (-1, WIDTH)) for rows in (self._before, self._after))
        return before, after, np.reshape(self._qualities, (-1, len(sensitivity.REMEDIES)))

    @classmethod
    def combine(cls, parts: Iterable[Measurements]) -> Measurements:
        parts = list(parts)
        parts = [part for part in parts if part.images] or parts[:1]
        settings = {
            (*x.views, *x.members, x.scorer and x.scorer.metric, x.confidence, not x.groups)
            for x in parts
        }
        if len(settings) != 1:
            raise ValueError("combine needs one or more measurements of one policy and options.")
        whole = cls(parts[0].views, parts[0].members, parts[0].confidence)
        whole.scorer = parts[0].scorer
        for part in parts:
            for name, tables in part._parts.items():
                whole.add_part(name, np.concatenate(tables))
            whole.add(part, *part._tables())
            for reading, found in part.cases.items():
                whole.cases[reading] = cases.strongest(whole.cases.get(reading, []) + found)
            whole.effort = whole.effort.plus(part.effort)
            whole.census.update(part.census)
        return whole

    def _order(self) -> np.ndarray:
        """By name, so that nothing depends on how the images arrived."""
        if not self.images:
            raise ValueError("data holds no images. A generator is empty once it has been used.")
        if len(self.names) != self.images:
            return np.arange(self.images)
        ((name, count),) = Counter(self.names).most_common(1)
        if count > 1:
            raise ValueError(f"Each image needs a name of its own, but {count} are {name!r}.")
        return np.array(sorted(range(self.images), key=self.names.__getitem__))

    def report(self) -> Report:
        images, order, effort = self.images, self._order(), self.effort
        *other_readings, scorer = self.scorer.readings(self.census)
        ranks = np.argsort(order)
        groups = gains.numbered(self.groups, images)[order] if self.groups else np.arange(images)
        before, after, qualities = self._tables()
        before, after = (_sorted(scorer.resolve(rows), ranks) for rows in (before, after))
        scorer.require_score(before)
        gain = gains.compare(scorer, before, after, groups, self.confidence)
        change = scorer.shares_right(after, images) - scorer.shares_right(before, images)
        old, new = scorer.scores(before), scorer.scores(after)
        alone = {
            part: round(scorer.score(_sorted(scorer.resolve(np.concatenate(tables)), ranks)), 12)
            for part, tables in self._parts.items()
        }
        calibration = _pair(scorer.calibration(before), scorer.calibration(after))
        return Report(
            metric=scorer.metric,
            unit=scorer.unit,
            images=images,
            groups=len(set(self.groups)) or None,
            ignored=scorer.ignored_share(self.census),
            baseline=gain.baseline,
            score=gain.score,
            interval=gain.interval,
            confidence=self.confidence,
            verdict=gain.verdict,
            fixed=int(np.sum(change > 0)),
            broken=int(np.sum(change < 0)),
            passes=effort.passes / images,
            cost=round(effort.cost / images, 12),
            baseline_seconds=effort.plain_seconds / effort.timed_images,
            seconds=effort.seconds / effort.timed_images,
            metrics={name: _pair(x, new.overall[name]) for name, x in old.overall.items()},
            classes=_classes(scorer, before, after),
            calibration=calibration if calibration["baseline"] else None,
            views=[
                {"name": name, "weight": weight, "score": alone["view", place]}
                for place, (name, weight) in enumerate(self.views)
            ],
            members=[
                {"id": i, "weight": weight} | _pair(alone["baseline", i], alone["score", i])
                for i, weight in (self.members if len(self.members) > 1 else [])
            ],
            sensitivity=sensitivity.analyse(scorer, before, qualities[order], groups),
            cases=list(self.cases[len(other_readings)]),
        )


def _classes(scorer: Scorer, before: Rows, after: Rows) -> list[dict[str, Any]]:
    old, new = scorer.scores(before).by_class, scorer.scores(after).by_class
    support = np.bincount(before[:, CLASS].astype("int64"), before[:, ACTUAL])
    labels = np.union1d(before[:, CLASS], after[:, CLASS]).astype("int64").tolist()
    return [
        {"id": i, "name": scorer.name_of(i), "targets": int(support[i : i + 1].sum())}
        | {name: _pair(mean(old[name][i : i + 1]), mean(new[name][i : i + 1])) for name in old}
        for i in (labels if old else [])
    ]


def _sorted(rows: Rows, ranks: np.ndarray) -> Rows:
    rows = rows.copy()
    rows[:, IMAGE] = ranks[images_of(rows)]
    return rows[np.lexsort((rows[:, CLASS], rows[:, IMAGE]))]


def _pair(baseline: Any, score: Any) -> dict[str, Any]:
    return {"baseline": baseline, "score": score}

"""What a pass over the data leaves behind: counts, and no image or prediction."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from . import cases, gains, sensitivity
from .metrics import ACTUAL, CLASS, HITS, IMAGE, WIDTH, Rows, Scorer, mean
from .report import Report


class Cost(NamedTuple):
    passes: int = 0
    timed_images: int = 0
    plain_seconds: float = 0
    seconds: float = 0

    def plus(self, other: Cost) -> Cost:
        return Cost._make(a + b for a, b in zip(self, other))


def shares_right(rows: Rows, images: int) -> np.ndarray:
    """Of each image's targets."""
    hits, actual = (gains.by_image(rows, rows[:, column], images) for column in (HITS, ACTUAL))
    return (hits / np.maximum(actual, 1)).round(12)


class Measurements:
    """Can be pickled, and combined with those of other images."""

    def __init__(self, scorer: Scorer, views: list[tuple[str, float]], confidence: float) -> None:
        self.scorer, self.views, self.confidence = scorer, views, confidence
        self.images, self.cost = 0, Cost()
        self.names: list[str] = []
        self.cases: list[cases.Case] = []
        self._before, self._after, self._qualities = array("d"), array("d"), array("d")
        self._by_view: list[list[Rows]] = [[np.zeros((0, WIDTH))] for _ in views]

    def __len__(self) -> int:
        return self.images

    def add_view(self, place: int, rows: Rows) -> None:
        """One view's rows, for the images that `add` is about to get."""
        parts = self._by_view[place]
        parts.append(self._renumbered(rows))
        if sum(map(len, parts[1:])) >= len(parts[0]):  # So boxes, which stay apart, move seldom.
            parts[:] = [self.scorer.pool(np.concatenate(parts))]

    def add(self, names: list[str] | None, before: Rows, after: Rows, qualities: Any) -> None:
        self._before.frombytes(self._renumbered(before).tobytes())
        self._after.frombytes(self._renumbered(after).tobytes())
        self._qualities.frombytes(np.asarray(qualities, "float64").tobytes())
        self.names += names or []
        self.images += len(qualities)

    def _renumbered(self, rows: Rows) -> Rows:
        return rows + self.images * (np.arange(WIDTH) == IMAGE)

    def _tables(self) -> tuple[Rows, Rows, np.ndarray]:
        before, after = (np.reshape(rows, (-1, WIDTH)) for rows in (self._before, self._after))
        return before, after, np.reshape(self._qualities, (-1, len(sensitivity.REMEDIES)))

    @classmethod
    def combine(cls, parts: Iterable[Measurements]) -> Measurements:
        parts = list(parts)
        if len({(*part.views, part.scorer.metric, part.confidence) for part in parts}) != 1:
            raise ValueError("combine needs one or more measurements of one policy and metric.")
        whole = cls(parts[0].scorer, parts[0].views, parts[0].confidence)
        for part in parts:
            for place, rows in enumerate(part._by_view):
                whole.add_view(place, np.concatenate(rows))
            whole.add(part.names, *part._tables())
            whole.cases = cases.strongest(whole.cases + part.cases)
            whole.cost = whole.cost.plus(part.cost)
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
        scorer, images, order = self.scorer, self.images, self._order()
        before, after, qualities = self._tables()
        ranks = np.argsort(order)
        before, after = _sorted(before, ranks), _sorted(after, ranks)
        scorer.require_score(before)
        gain = gains.compare(scorer, before, after, images, self.confidence)
        change = shares_right(after, images) - shares_right(before, images)
        old, new = scorer.scores(before), scorer.scores(after)
        support = np.bincount(before[:, CLASS].astype("int64"), before[:, ACTUAL])
        labels = np.union1d(before[:, CLASS], after[:, CLASS]).astype("int64").tolist()
        calibration = _pair(scorer.calibration(before), scorer.calibration(after))
        return Report(
            metric=scorer.metric,
            images=images,
            baseline=gain.baseline,
            score=gain.score,
            interval=gain.interval,
            confidence=self.confidence,
            verdict=gain.verdict,
            fixed=int(np.sum(change > 0)),
            broken=int(np.sum(change < 0)),
            passes=self.cost.passes / images,
            baseline_seconds=self.cost.plain_seconds / self.cost.timed_images,
            seconds=self.cost.seconds / self.cost.timed_images,
            metrics={name: _pair(x, new.overall[name]) for name, x in old.overall.items()},
            classes=[
                {"id": i, "name": scorer.name_of(i), "targets": int(support[i : i + 1].sum())}
                | {
                    name: _pair(mean(x[i : i + 1]), mean(new.by_class[name][i : i + 1]))
                    for name, x in old.by_class.items()
                }
                for i in (labels if old.by_class else [])
            ],
            calibration=calibration if calibration["baseline"] else None,
            views=[
                {"name": name, "weight": weight, "score": self._view_score(rows, ranks)}
                for (name, weight), rows in zip(self.views, self._by_view)
            ],
            sensitivity=sensitivity.analyse(scorer, before, qualities[order]),
            cases=list(self.cases),
        )

    def _view_score(self, parts: list[Rows], ranks: np.ndarray) -> float:
        return round(self.scorer.score(_sorted(np.concatenate(parts), ranks)), 12)


def _sorted(rows: Rows, ranks: np.ndarray) -> Rows:
    rows = rows.copy()
    rows[:, IMAGE] = ranks[gains.images_of(rows)]
    return rows[np.lexsort((rows[:, CLASS], rows[:, IMAGE]))]


def _pair(baseline: Any, score: Any) -> dict[str, Any]:
    return {"baseline": baseline, "score": score}

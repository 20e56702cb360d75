"""A scorer turns predictions into a few rows of counts, and any set of those rows into scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Callable, NamedTuple, Union, cast

import numpy as np
from numpy.typing import ArrayLike

from ...arrays.sizes import Size
from ...kinds.kind import Bound
from ...kinds.scored import BoundScores
from ...merging.scores import Classes
from ...support import checks
from ...views.routes import Undone
from .rows import (
    ACTUAL,
    CLASS,
    HITS,
    PREDICTED,
    Rows,
    by_class,
    by_image,
    mean,
    ratio,
    share_hit,
    table,
)

Metric = Union[str, Callable[[Any, Any], float], None]
Census = Counter[str]  # What a scorer counts of the targets, added up over all the images.


class Scoring(NamedTuple):
    """The options of `evaluate` that concern the metrics."""

    metric: Metric
    class_names: Sequence[str] | None
    ignore_index: int | None
    pck_threshold: float


class Truth(NamedTuple):
    """What the outputs for one batch are scored against."""

    targets: Any  # One for each image, in the form that the scorer's `read` gave them.
    bound: Bound[Any]
    size: Size

    def finished(self, x: Any) -> Any:
        """An output as the wrapper returns it."""
        return self.bound.finish(x)


class Scores(NamedTuple):
    overall: dict[str, float]
    by_class: dict[str, np.ndarray]  # NaN for a class that has no score.


class Change(NamedTuple):
    """What TTA did to one image."""

    note: str = ""
    pixels: np.ndarray | None = None  # 1 where one was fixed, and -1 where one was broken.


class Scorer:
    """A kind's metrics need `record` and `scores`. The other methods have defaults.

    Every `x` is one batch's output in the image's own frame: undone, but not finished.
    """

    metrics: tuple[str, ...]  # The first is the default.
    class_metrics: tuple[str, ...] = ()
    parts = 100  # How many parts of the data an interval leaves out in turn.
    joins_batches = False  # Whether outputs and targets are arrays that need nothing of their call.
    unit = 100  # Tables show scores times this.

    def __init__(self, scoring: Scoring) -> None:
        names = scoring.class_names
        self.class_names = (
            [] if names is None else list(map(str, checks.listed("class_names", names)))
        )
        self.metric = self.metrics[0] if scoring.metric is None else str(scoring.metric)
        name, colon, chosen = self.metric.partition(":")
        valid = self.class_metrics if colon else self.metrics
        self.measure = checks.choice("metric", name.lower(), valid)
        self.chosen = self._class_called(chosen) if colon else None

    @classmethod
    def for_output(cls, scoring: Scoring, x: Any, bound: Bound[Any]) -> Scorer:
        """The scorer that suits outputs like this one."""
        return cls(scoring)

    def _class_called(self, name: str) -> int:
        if name.isdecimal() and name not in self.class_names:
            return int(name)
        if not self.class_names:
            raise ValueError(f"metric={self.metric!r} names a class, which needs class_names.")
        return self.class_names.index(checks.choice("The metric's class", name, self.class_names))

    def name_of(self, index: int | np.integer) -> str:
        return self.class_names[index] if index < len(self.class_names) else str(index)

    def read(self, targets: list[Any], x: Any) -> Any:
        """Check a batch's targets once, and give them the form that `record` takes."""
        return targets

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        """The rows for one batch. `seen` is the part that a single view could see."""
        raise NotImplementedError

    def scores(self, rows: Rows) -> Scores:
        raise NotImplementedError

    def score(self, rows: Rows) -> float:
        """By the chosen metric."""
        return self._chosen_of(self.scores(rows))

    def _chosen_of(self, scores: Scores) -> float:
        if self.chosen is None:
            return scores.overall.get(self.measure, np.nan)
        return mean(scores.by_class[self.measure][self.chosen : self.chosen + 1])

    def require_score(self, rows: Rows) -> None:
        if np.isnan(self.score(rows)):
            raise ValueError(
                f"The data gives no score for metric={self.metric!r}: it holds no target that "
                "the metric counts, or the model's output does not tell."
            )

    def pool(self, rows: Rows) -> Rows:
        """The fewest rows that give the same `score`."""
        classes, index = np.unique(rows[:, CLASS], return_inverse=True)
        return table(0, classes, *(np.bincount(index, column) for column in rows.T[HITS:]))

    def merits(self, rows: Rows) -> np.ndarray:
        """The score of each row that stands for a target."""
        return rows[:, HITS] / rows[:, ACTUAL]

    def shares_right(self, rows: Rows, images: int) -> np.ndarray:
        """For each image, the share of its targets that were hit."""
        hits, actual = (by_image(rows, rows[:, column], images) for column in (HITS, ACTUAL))
        return (hits / np.maximum(actual, 1)).round(12)

    def stakes(self, rows: Rows) -> np.ndarray:
        """A number for each row that changes when the row changes the chosen metric."""
        stakes = self._stakes(rows)
        return stakes if self.chosen is None else stakes * (rows[:, CLASS] == self.chosen)

    def _stakes(self, rows: Rows) -> np.ndarray:
        if self.measure in ("accuracy", "recall"):
            return rows[:, HITS]
        return rows[:, HITS] + np.pi * rows[:, PREDICTED]  # So no two changes of counts cancel.

    def calibration(self, rows: Rows) -> dict[str, Any] | None:
        return None

    def change(self, before: Any, after: Any, truth: Truth, image: int) -> Change:
        return Change()

    # Some targets can only be understood once all of them have been seen.

    def census(self, x: Any, truth: Truth) -> Census:
        return Counter()

    def readings(self, census: Census) -> list[Scorer]:
        """The ways to read such targets. The last one holds, unless more data rules it out."""
        return [self]

    def resolve(self, rows: Rows) -> Rows:
        """Recorded rows as this reading counts them."""
        return rows

    def ignored_share(self, census: Census) -> float | None:
        return None

    # These two make a search for views quicker and steadier.

    def sample(self, x: Any, truth: Truth) -> tuple[Callable[[Undone], Undone], Truth]:
        """What to keep of each view's output for a batch, and the targets of what is kept."""
        return lambda output: output, truth

    def smoothed(self, outputs: Callable[[], Iterator[tuple[Any, Truth]]]) -> Scorer:
        """A scorer that ranks mixes of views with less luck, given the plain model's outputs."""
        return self


class Averaged(Scorer):
    """For a metric that is the mean of the rows' own scores."""

    def scores(self, rows: Rows) -> Scores:
        each = ratio(*by_class(rows, HITS, ACTUAL))
        return Scores({self.measure: share_hit(rows)}, dict.fromkeys(self.class_metrics, each))


def classes_of(bound: Bound[Any]) -> Classes:
    """For the scorers of kinds that have classes."""
    return cast("BoundScores[Any]", bound).classes


def class_ids(values: ArrayLike, what: str, count: int | None = None) -> np.ndarray:
    ids = np.asarray(values)
    if ids.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be class ids, not values such as {ids.ravel()[:1]}.")
    bad = (ids < 0) | (ids >= (count or np.inf))
    if ids.dtype.kind == "f":
        bad |= ids != np.floor(ids)
    if bad.any():
        valid = f"0 to {count - 1}, as the model has {count} classes" if count else "0 or above"
        raise ValueError(f"{what} must be class ids, {valid}, but one is {ids[bad][0]}.")
    return ids.astype("int64", copy=False)

"""A scorer turns predictions into a few rows of counts, and any set of those rows into scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Callable, NamedTuple, Union

import numpy as np
from numpy.typing import ArrayLike

from ... import arrays
from ...arrays.sizes import Size
from ...kinds.kind import Value
from ...support import checks
from ...views.routes import Undone
from . import counts
from .counts import ACTUAL, CLASS, HITS, PREDICTED, Counts, mean, per_target, ratio, table

MetricFunction = Callable[[Any, Any], float]  # Of one image's prediction and target.
MetricLike = Union[str, MetricFunction, None]
Change = tuple[str, Union[np.ndarray, None]]  # A note, and 1 or -1 for a fixed or a broken pixel.
Sampler = Callable[[Undone], Undone]
Seen = Union[np.ndarray, None]  # The part of a map that one view could see, if not all of it.


class Scoring(NamedTuple):
    """The options of `evaluate` that concern the metrics."""

    metric: MetricLike = None
    class_names: Sequence[str] | None = None
    ignore_index: int | None = None  # None if neither the user nor the data set names one.
    pck_threshold: float = 0.05
    bgr: bool = False  # Whether an image's channels start with blue.


class GroundTruth(NamedTuple):
    """What the outputs for one batch are scored against."""

    targets: Any  # In the form that the scorer's `read` gave them.
    bound: Any  # The `Bound` of the scorer's own kind.
    size: Size  # Of the images.


class Scores(NamedTuple):
    overall: dict[str, float]
    by_class: dict[str, np.ndarray]  # NaN for a class that has no score.


class Scorer:
    """A kind's metrics need `record`, and `scores` unless they are the mean of HITS over targets.

    Every `x` is one batch's output in the image's own frame: undone, but not finished.
    """

    metrics: tuple[str, ...]  # The first is the default.
    class_metrics: tuple[str, ...] = ()
    jackknife_parts = 100  # How many parts of the data an interval leaves out in turn.
    joins_batches = False  # Whether outputs and targets are arrays that need nothing of their call.
    unit = 100  # Tables show scores times this.

    def __init__(self, scoring: Scoring) -> None:
        names = [] if scoring.class_names is None else scoring.class_names
        self.class_names = list(map(str, checks.listed("class_names", names)))
        # For the metric "recall:cat", the measure is "recall" and the class is that of "cat".
        self.metric = self.metrics[0] if scoring.metric is None else str(scoring.metric)
        measure, colon, class_name = self.metric.partition(":")
        valid = self.class_metrics if colon else self.metrics
        self.measure = checks.choice("metric", measure.lower(), valid)
        self.class_id = self._class_called(class_name) if colon else None

    @classmethod
    def for_output(cls, scoring: Scoring, x: Value, bound: Any) -> Scorer:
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

    def read(self, targets: list[Any], x: Value) -> Any:
        """Check a batch's targets once, and give them the form that `record` takes."""
        return targets

    def record(self, x: Value, truth: GroundTruth, seen: Seen = None) -> Counts:
        """The rows for one batch."""
        raise NotImplementedError

    def scores(self, rows: Counts) -> Scores:
        """Every metric, overall and by class."""
        each = ratio(*counts.sum_by_class(rows, HITS, ACTUAL))
        return Scores({self.measure: per_target(rows)}, dict.fromkeys(self.class_metrics, each))

    def score(self, rows: Counts) -> float:
        """The chosen metric."""
        scores = self.for_score_only().scores(rows)
        if self.class_id is None:
            return scores.overall.get(self.measure, np.nan)
        return mean(scores.by_class[self.measure][self.class_id : self.class_id + 1])

    def require_score(self, rows: Counts) -> None:
        if np.isnan(self.score(rows)):
            raise ValueError(
                f"The data gives no score for metric={self.metric!r}: it holds no target that "
                "the metric counts, or the model's output does not tell."
            )

    # What a report shows beside the scores.

    def target_scores(self, rows: Counts) -> np.ndarray:
        """The score of each row that stands for a target."""
        return rows[:, HITS] / rows[:, ACTUAL]

    def image_scores(self, rows: Counts, images: int) -> np.ndarray:
        """For each image, the share of its targets that were hit."""
        hits, actual = (counts.sum_by_image(rows, rows[:, i], images) for i in (HITS, ACTUAL))
        return (hits / np.maximum(actual, 1)).round(12)

    def checksums(self, rows: Counts) -> np.ndarray:
        """A number for each row that changes when the row changes the chosen measure."""
        if self.measure in ("accuracy", "recall"):
            return rows[:, HITS]
        return rows[:, HITS] + np.pi * rows[:, PREDICTED]  # So no two changes of counts cancel.

    def calibration(self, rows: Counts) -> dict[str, Any] | None:
        return None

    def change(self, before: Value, after: Value, truth: GroundTruth, image: int) -> Change:
        """What TTA did to one image."""
        return "", None

    # Only all the masks together tell whether their 255 is the foreground or is to be ignored.

    def count_pixels(self, x: Value, truth: GroundTruth) -> Counter[str]:
        """How many pixels of the targets hold each sort of value."""
        return Counter()

    def interpretations(self, pixels: Counter[str], complete: bool = False) -> list[Scorer]:
        """A scorer for each way to read the targets. The last holds once the data is `complete`."""
        return [self]

    def resolve(self, rows: Counts) -> Counts:
        """Recorded rows as this reading counts them."""
        return rows

    def ignored_share(self, pixels: Counter[str]) -> float | None:
        return None

    # These save time and memory where only `score` is wanted: for single views, and in a search.

    def for_score_only(self) -> Scorer:
        """A scorer that records and computes no more than the chosen metric needs."""
        return self

    def pool(self, rows: Counts) -> Counts:
        """The fewest rows that give the same `score`."""
        classes, index = np.unique(rows[:, CLASS], return_inverse=True)
        return table(0, classes, *(np.bincount(index, column) for column in rows.T[HITS:]))

    def sampler(self, x: Value, truth: GroundTruth) -> tuple[Sampler, GroundTruth]:
        """What picks the part of a view's output that a search keeps, and that part's targets."""
        return lambda output: output, truth

    def smoothed(self, outputs: Callable[[], Iterator[tuple[Value, GroundTruth]]]) -> Scorer:
        """A scorer that ranks mixes of views with less luck, given the plain model's outputs."""
        return self


class FunctionScorer(Scorer):
    """A row for each image, from a user's `function(prediction, target)`."""

    metrics = ("custom",)

    def __init__(self, function: MetricFunction) -> None:
        super().__init__(Scoring())
        self.function = function
        name = getattr(function, "__name__", type(function).__name__)
        self.metric = self.measure = name if name.isidentifier() else "custom"

    def __getstate__(self) -> dict[str, Any]:
        """Rows are scored without the function, which may be a lambda."""
        return {**vars(self), "function": None}

    def record(self, x: Value, truth: GroundTruth, seen: Seen = None) -> Counts:
        values = []
        for prediction, target in zip(truth.bound.finish(x), truth.targets):
            value = arrays.to_numpy(self.function(prediction, target))
            if value.size != 1 or value.dtype.kind not in "biuf" or np.isinf(value).any():
                raise ValueError(f"metric must return one number for an image, not {value!r}.")
            values.append(value.item())
        return table(np.arange(len(values)), 0, values, 0, 1)[~np.isnan(values)]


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

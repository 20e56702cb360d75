"""A scorer turns predictions into a few rows of counts, and any set of those rows into scores.

Intervals, fifths and folds are then only choices of rows, and no prediction has to be kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple, Union

import numpy as np

from .. import arrays
from ..arrays.sizes import Size
from ..functional.resample import resize
from ..kinds.heatmap import Heatmap
from ..kinds.kind import Output
from ..support import checks

Metric = Union[str, Callable[[Any, Any], float], None]
Rows = np.ndarray

# What the last two columns hold is up to each scorer.
IMAGE, CLASS, HITS, PREDICTED, ACTUAL, DETAIL, CONFIDENCE = range(7)
WIDTH = 7

CALIBRATION_BINS = 15


class Truth(NamedTuple):
    """What the outputs for one batch are scored against."""

    targets: Sequence[Any]
    kind: Output
    bound: Any
    size: Size


class Scores(NamedTuple):
    overall: dict[str, float]
    by_class: dict[str, np.ndarray]  # NaN for a class that has no score.


def table(*columns: Any) -> Rows:
    """Rows from their first columns."""
    padded = np.broadcast_arrays(*columns, *[0.0] * (WIDTH - len(columns)))
    return np.stack(padded, -1).reshape(-1, WIDTH)


def ratio(part: Any, whole: Any) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


def mean(values: np.ndarray) -> float:
    """Of the values that exist."""
    return float(ratio(np.nansum(values), np.count_nonzero(~np.isnan(values))))


def class_ids(values: Any, what: str, count: int | None = None) -> np.ndarray:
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


class Scorer:
    metrics: tuple[str, ...]  # The first is the default.
    class_metrics: tuple[str, ...]
    groups = 100  # How many parts of the data an interval leaves out in turn.

    def __init__(self, metric: str | None, class_names: Sequence[str] | None) -> None:
        given = () if class_names is None else checks.listed("class_names", class_names)
        self.class_names = [str(name) for name in given]
        self.metric = self.metrics[0] if metric is None else metric
        name, colon, chosen = str(self.metric).partition(":")
        valid = self.class_metrics if colon else self.metrics
        self.measure = checks.choice("metric", name.lower(), valid)
        self.chosen = self._class_called(chosen) if colon else None

    def _class_called(self, name: str) -> int:
        if name.isdecimal() and name not in self.class_names:
            return int(name)
        if not self.class_names:
            raise ValueError(f"metric={self.metric!r} names a class, which needs class_names.")
        return self.class_names.index(checks.choice("The metric's class", name, self.class_names))

    def name_of(self, index: int) -> str:
        return self.class_names[index] if index < len(self.class_names) else str(index)

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        """The rows for one batch's output, which is undone but not finished."""
        raise NotImplementedError

    def scores(self, rows: Rows) -> Scores:
        raise NotImplementedError

    def score(self, rows: Rows) -> float:
        """By the chosen metric."""
        overall, by_class = self.scores(rows)
        if self.chosen is None:
            return overall.get(self.measure, np.nan)
        return mean(by_class[self.measure][self.chosen : self.chosen + 1])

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

    def stakes(self, rows: Rows) -> np.ndarray:
        """A number for each row that changes when the row changes the chosen metric."""
        stakes = rows[:, DETAIL if self.measure == "top5" else HITS]
        if self.measure not in ("accuracy", "top5", "recall"):
            stakes = stakes + np.pi * rows[:, PREDICTED]  # So no two changes of counts cancel.
        return stakes if self.chosen is None else stakes * (rows[:, CLASS] == self.chosen)

    def calibration(self, rows: Rows) -> dict[str, Any] | None:
        return None


def _by_class(rows: Rows, *columns: int) -> list[np.ndarray]:
    classes = rows[:, CLASS].astype("int64")
    return [np.bincount(classes, rows[:, column]) for column in columns]


def _overlaps(rows: Rows) -> Scores:
    hits, predicted, actual = _by_class(rows, HITS, PREDICTED, ACTUAL)
    both = predicted + actual
    by_class = {
        "recall": ratio(hits, actual),
        "precision": np.where(both > 0, np.nan_to_num(ratio(hits, predicted)), np.nan),
        "f1": ratio(2 * hits, both),
        "iou": ratio(hits, both - hits),
    }
    return Scores({"accuracy": float(ratio(hits.sum(), actual.sum()))}, by_class)


def _require_numbers(x: np.ndarray) -> None:
    if np.isnan(x.max()):
        raise ValueError("The model's output holds NaN, which cannot be scored.")


class Labels(Scorer):
    """A row for each image's class, and one more for a wrong answer. DETAIL is a top-5 hit."""

    metrics = ("accuracy", "top5", "recall", "precision", "f1")
    class_metrics = ("recall", "precision", "f1")

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        x, images = self._scores(x, truth), np.arange(len(x))
        if arrays.is_float(x):
            labels, answers = self._labels(truth, x.shape[1]), arrays.argmax(x, 1)[:, 0]
            own = x[images, labels, None]
            ahead = (x > own) | (x == own) & (np.arange(x.shape[1]) < labels[:, None])
            details: Any = ahead.sum(1) < 5, self._confidence(x, truth)
        else:
            labels, answers = self._labels(truth, None), class_ids(x[:, 0], "Integer outputs")
            details = np.nan, np.nan
        right = answers == labels
        wrong = table(images, answers, 0, 1)[~right]
        return np.concatenate([table(images, labels, right, right, 1, *details), wrong])

    def record_smoothly(self, x: np.ndarray, truth: Truth, width: float) -> Rows:
        """As `record`, but an answer within about `width` of changing counts in part."""
        x, images = self._scores(x, truth).astype("float64"), np.arange(len(x))
        labels = self._labels(truth, x.shape[1])
        own, x[images, labels] = x[images, labels], -np.inf
        fifth = np.partition(x, -5)[:, -5] if self.measure == "top5" and x.shape[1] > 5 else -np.inf
        with np.errstate(invalid="ignore"):
            hit, top5 = (
                (1 + np.tanh((own - rival) / width / 2)) / 2 for rival in (x.max(1), fifth)
            )
        rivals = table(images, x.argmax(1), 0, 1 - hit)
        return np.concatenate([table(images, labels, hit, hit, 1, top5), rivals])

    def leads(self, x: np.ndarray, truth: Truth) -> np.ndarray:
        """By how much each answer's score leads."""
        return np.diff(np.partition(self._scores(x, truth), -2)[:, -2:])[:, 0]

    @staticmethod
    def _scores(x: np.ndarray, truth: Truth) -> np.ndarray:
        rows = x.reshape(len(x), -1)
        if rows.shape[1] != (x.shape[-1] if arrays.is_float(x) and x.ndim > 1 else 1):
            raise ValueError(
                f"An output of shape {list(x.shape)} is not one class for each image. Pass a "
                "function as metric."
            )
        if not arrays.is_float(x):
            return rows
        _require_numbers(rows)
        truth.bound.classes.require_choice(rows)
        return np.hstack([1 - rows, rows]) if rows.shape[1] == 1 else rows

    @staticmethod
    def _labels(truth: Truth, count: int | None) -> np.ndarray:
        labels = np.asarray(truth.targets)
        if labels.size != len(labels):
            raise ValueError(
                f"Targets must be one class id for each image, not of shape {list(labels.shape)}. "
                "For several labels an image, pass a function as metric."
            )
        return class_ids(labels.ravel(), "Targets", count)

    @staticmethod
    def _confidence(x: np.ndarray, truth: Truth) -> np.ndarray:
        classes = truth.bound.classes
        if classes.independent:
            return x.max(1)
        confidence = classes.probabilities(x).max(1)
        if truth.kind.merge_mode in ("mean", "sum", "vote"):
            return confidence
        # The other modes leave probabilities that do not add up to 1.
        bounded = ((x >= 0) & (x <= 1)).all(1) & x.any(1)
        return np.where(bounded, ratio(x.max(1), x.sum(1)), confidence)

    def scores(self, rows: Rows) -> Scores:
        overall, by_class = _overlaps(rows)
        if not np.isnan(top5 := ratio(rows[:, DETAIL].sum(), rows[:, ACTUAL].sum())):
            overall["top5"] = float(top5)
        del by_class["iou"]
        return Scores(overall | {name: mean(x) for name, x in by_class.items()}, by_class)

    def calibration(self, rows: Rows) -> dict[str, Any] | None:
        hits, confidence = rows[rows[:, ACTUAL] > 0][:, [HITS, CONFIDENCE]].T
        if np.isnan(confidence).any():
            return None
        bins = np.digitize(confidence, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], right=True)
        count, right, claimed = (np.bincount(bins, x) for x in (None, hits, confidence))
        used = count > 0
        return {
            "error": float(np.abs(right - claimed).sum() / len(hits)),
            "images": count[used].tolist(),
            "confidence": (claimed[used] / count[used]).tolist(),
            "accuracy": (right[used] / count[used]).tolist(),
        }


class Masks(Scorer):
    """A row of pixel counts for each class in each image."""

    metrics = ("miou", "accuracy", "dice")
    class_metrics = ("iou", "dice", "recall", "precision")

    def __init__(self, metric: Any, class_names: Any, ignore_index: int | None) -> None:
        super().__init__(metric, class_names)
        self.ignore_index = ignore_index

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        count = max(x.shape[1], 2) if arrays.is_float(x) else None
        parts = []
        for image in range(len(x)):
            found, target, kept = self.compare(x, truth, image)
            if seen is not None:
                kept &= resize(seen[:1, :1].astype("uint8"), target.shape)[0, 0] > 0
            what = f"Masks, other than at ignore_index={self.ignore_index},"
            found, target = found[kept], class_ids(target[kept], what, count)
            length = count or 1 + max(found.max(initial=0), target.max(initial=0))
            counts = [
                np.bincount(i, minlength=length) for i in (found[found == target], found, target)
            ]
            parts.append(table(image, np.arange(length), *counts)[np.any(counts, 0)])
        return np.concatenate(parts)

    def compare(self, x: np.ndarray, truth: Truth, image: int) -> tuple[np.ndarray, ...]:
        """One image's class ids at its target's size, the target, and the pixels that count."""
        x, target = x[image : image + 1], np.asarray(truth.targets[image])
        if target.ndim == x.ndim - 1 and 1 in (target.shape[0], target.shape[-1]):
            target = target[0] if len(target) == 1 else target[..., 0]
        if target.ndim != x.ndim - 2:
            raise ValueError(
                f"The target of an image must be a mask of class ids with {x.ndim - 2} axes, but "
                f"its shape is {list(target.shape)}."
            )
        if not arrays.is_float(x):
            ids = class_ids(resize(x, target.shape), "Integer outputs")
        else:
            truth.bound.classes.require_choice(x)
            x = arrays.contiguous(resize(x, target.shape, "linear"))
            _require_numbers(x)
            ids = (x > 0.5).astype("int64") if x.shape[1] == 1 else arrays.argmax(x, 1)
        return ids[0, 0], target, target != self.ignore_index

    def scores(self, rows: Rows) -> Scores:
        overall, by_class = _overlaps(rows)
        by_class["dice"] = by_class["f1"]
        overall = {"miou": mean(by_class["iou"]), **overall, "dice": mean(by_class["dice"])}
        return Scores(overall, {name: by_class[name] for name in self.class_metrics})

    def merits(self, rows: Rows) -> np.ndarray:
        return rows[:, HITS] / (rows[:, ACTUAL] + rows[:, PREDICTED] - rows[:, HITS])


class Averaged(Scorer):
    """A metric that is the mean of the rows' own scores."""

    def scores(self, rows: Rows) -> Scores:
        hits, actual = _by_class(rows, HITS, ACTUAL)
        overall = {self.measure: float(ratio(hits.sum(), actual.sum()))}
        return Scores(overall, {name: ratio(hits, actual) for name in self.class_metrics})


class Points(Averaged):
    """A row for each labelled keypoint, whose index is its class."""

    metrics = class_metrics = ("pck",)

    def __init__(self, metric: Any, class_names: Any, threshold: float) -> None:
        super().__init__(metric, class_names)
        self.threshold = checks.positive("pck_threshold", threshold)

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        rank = len(truth.size)
        x = self._peaks(x, truth) if isinstance(truth.kind, Heatmap) else x
        x, targets = x.reshape(len(x), -1, x.shape[-1]), np.asarray(truth.targets, "float64")
        batch, count = x.shape[:2]
        if targets.size not in (batch * count * rank, batch * count * (rank + 1)):
            raise ValueError(
                f"The model gives {count} points, so targets must be [B, {count}, {rank}], or "
                f"[B, {count}, {rank + 1}] with visibility, not {list(targets.shape)}."
            )
        targets = targets.reshape(batch, count, -1)
        labelled = np.isfinite(targets).all(-1) & (targets[..., rank:] > 0).all(-1)
        unit = truth.size[::-1] if getattr(truth.kind, "scaled", False) else 1
        distance = np.linalg.norm((x[..., :rank] - targets[..., :rank]) * unit, axis=-1)
        near = distance <= self.threshold * max(truth.size)
        return table(*np.nonzero(labelled), near[labelled], 0, 1)

    @staticmethod
    def _peaks(x: np.ndarray, truth: Truth) -> np.ndarray:
        cells = np.stack(np.unravel_index(x.reshape(*x.shape[:2], -1).argmax(-1), x.shape[2:]), -1)
        centre = 0 if getattr(truth.kind, "shift", False) else 0.5
        return ((cells + centre) * np.divide(truth.size, x.shape[2:]))[..., ::-1]


class Custom(Averaged):
    """A row for each image, from a user's `function(prediction, target)`."""

    class_metrics = ()

    def __init__(self, function: Callable[[Any, Any], float]) -> None:
        name = getattr(function, "__name__", type(function).__name__)
        self.function, self.metrics = function, ("custom",)
        super().__init__(None, None)
        self.metric = self.measure = name if name.isidentifier() else "custom"

    def __getstate__(self) -> dict[str, Any]:
        """Rows are scored without the function, which may be a lambda."""
        return {**vars(self), "function": None}

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        values = []
        for prediction, target in zip(finished(x, truth), truth.targets):
            value = arrays.to_numpy(self.function(prediction, target))
            if value.size != 1 or value.dtype.kind not in "biuf" or np.isinf(value).any():
                raise ValueError(f"metric must return one number for an image, not {value!r}.")
            values.append(value.item())
        return table(np.arange(len(values)), 0, values, 0, 1)[~np.isnan(values)]

    def stakes(self, rows: Rows) -> np.ndarray:
        return rows[:, HITS]


def finished(x: Any, truth: Truth) -> Any:
    """An output as the wrapper returns it. Boxes are finished in place, hence the copy."""
    return truth.bound.finish(x)

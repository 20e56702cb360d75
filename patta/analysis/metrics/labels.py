"""The metrics of classifiers, which choose one class or say yes or no to each."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Set
from typing import Any, Callable

import numpy as np

from ... import arrays
from . import counts
from .counts import ACTUAL, CLASS, EXTRA, HITS, PREDICTED, Counts, mean, per_target, ratio, table
from .scorer import Change, GroundTruth, Scorer, Scores, Scoring, Seen, class_ids

CONFIDENCE = EXTRA
TOP5 = EXTRA + 1  # For one class an image: whether it is among the best five.
DECISIONS = EXTRA + 1  # For independent classes: how many answers a row stands for.

CALIBRATION_BINS = 15
_RANKED = ("map", "ap")


class LabelScorer(Scorer):
    """A row for each image's class, and one more for a wrong answer."""

    metrics = ("accuracy", "top5", "recall", "precision", "f1")
    class_metrics = ("recall", "precision", "f1")
    joins_batches = True
    softness = 0.0  # An answer that is within about this much of changing counts in part.

    @classmethod
    def for_output(cls, scoring: Scoring, x: np.ndarray, bound: Any) -> Scorer:
        if math.prod(x.shape[1:]) != (x.shape[-1] if arrays.is_float(x) else 1):
            raise ValueError(
                f"An output of shape {list(x.shape)} is not one row of classes for each image. "
                "Pass a function as metric."
            )
        has_many = arrays.is_float(x) and x.shape[-1] > 1 and bound.classes.independent
        return MultiLabelScorer(scoring) if has_many else cls(scoring)

    def read(self, targets: list[Any], x: np.ndarray) -> np.ndarray:
        if shapes := [list(np.shape(target)) for target in targets if np.size(target) != 1]:
            raise ValueError(
                f"Targets must be one class id for each image, not of shape {shapes[0]}. "
                "For several labels an image, give the wrapper multi_label=True."
            )
        count = max(x.shape[-1], 2) if arrays.is_float(x) else None
        return class_ids(np.concatenate(list(map(np.ravel, targets))), "Targets", count)

    def record(self, x: np.ndarray, truth: GroundTruth, seen: Seen = None) -> Counts:
        if self.softness:
            return self._record_softly(_competing(x, truth), truth.targets)
        labels, answers, images = truth.targets, _answers(x, truth), np.arange(len(x))
        confidence = in_top5 = np.full(len(x), np.nan)
        if arrays.is_float(x):
            scores = _competing(x, truth)
            own = scores[images, labels, None]
            wins_ties = np.arange(scores.shape[1]) < labels[:, None]
            in_top5 = ((scores > own) | (scores == own) & wins_ties).sum(1) < 5
            confidence = _confidence(x.reshape(len(x), -1), answers, truth)
        right = answers == labels
        wrong = table(images, answers, 0, 1, 0, 0, 0)[~right]
        return np.concatenate([table(images, labels, right, right, 1, confidence, in_top5), wrong])

    def smoothed(self, outputs: Callable[[], Iterator[tuple[Any, GroundTruth]]]) -> Scorer:
        """Few answers change between mixes, so a count of them would choose by luck.

        Metrics that weigh the classes count close calls in part, within a width by Silverman's
        rule. So does a score with a threshold, which the likelihood would not know.
        """
        x, truth = next(outputs())
        if not arrays.is_float(x) or truth.bound.kind.merge_mode == "vote":
            return self
        has_threshold = x.shape[-1] == 1 or truth.bound.classes.shifts_choice
        if self.measure in ("accuracy", "top5") and not has_threshold:
            return LikelihoodScorer(outputs())
        best_two = [np.partition(_competing(*pair), -2)[:, -2:] for pair in outputs()]
        leads = np.diff(np.concatenate(best_two))
        width = 0.58 * float(np.median(leads)) * len(leads) ** -0.2
        scorer = copy.copy(self)
        scorer.softness = width if math.isfinite(width) else 0
        return scorer

    def _record_softly(self, x: np.ndarray, labels: np.ndarray) -> Counts:
        images = np.arange(len(x))
        own, others = x[images, labels].astype("float64"), x.copy()
        others[images, labels] = -np.inf
        rivals = others.argmax(1)
        hit = (1 + np.tanh((own - others[images, rivals]) / self.softness / 2)) / 2
        wrong = table(images, rivals, 0, 1 - hit, 0, 0, 0)
        return np.concatenate([table(images, labels, hit, hit, 1, 0, 1), wrong])

    def scores(self, rows: Counts) -> Scores:
        overall, found = {"accuracy": per_target(rows)}, counts.class_scores(rows)
        if not np.isnan(top5 := per_target(rows, TOP5)):
            overall["top5"] = top5
        by_class = {name: found[name] for name in self.class_metrics}
        return Scores(overall | {name: mean(x) for name, x in by_class.items()}, by_class)

    def score(self, rows: Counts) -> float:
        """A search asks thousands of times, and accuracy needs no class's own score."""
        return per_target(rows) if self.measure == "accuracy" else super().score(rows)

    def checksums(self, rows: Counts) -> np.ndarray:
        return rows[:, TOP5] if self.measure == "top5" else super().checksums(rows)

    def calibration(self, rows: Counts) -> dict[str, Any] | None:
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

    def change(self, before: Any, after: Any, truth: GroundTruth, image: int) -> Change:
        answers = (_answers(x[image : image + 1], truth).item() for x in (before, after))
        return " → ".join(map(self.name_of, answers)), None


def _answers(x: np.ndarray, truth: GroundTruth) -> np.ndarray:
    if not arrays.is_float(x):
        return class_ids(x.ravel(), "Integer outputs")
    return truth.bound.classes.decide(x).ravel().astype("int64")


def _competing(x: np.ndarray, truth: GroundTruth) -> np.ndarray:
    """Rows whose largest entry is the answer. A threshold stands in for the first class."""
    x = x.reshape(len(x), -1)
    if truth.bound.classes.shifts_choice:
        x, threshold = truth.bound.classes.second_class(x)
    elif x.shape[1] == 1:
        threshold = truth.bound.classes.thresholds(x)
    else:
        return x
    return np.hstack([np.full_like(x, threshold), x])


def _confidence(x: np.ndarray, answers: np.ndarray, truth: GroundTruth) -> np.ndarray:
    """The probability of each answer."""
    if x.shape[1] == 1:
        return np.where(answers, x[:, 0], 1 - x[:, 0])
    chosen = np.arange(len(x)), answers
    confidence = truth.bound.classes.probabilities(x)[chosen]
    if truth.bound.kind.merge_mode == "mean":
        return confidence
    # Other modes can leave probabilities that do not add up to 1.
    are_probabilities = ((x >= 0) & (x <= 1)).all(1) & x.any(1)
    return np.where(are_probabilities, ratio(x[chosen], x.sum(1)), confidence)


class LikelihoodScorer(Scorer):
    """Steers a search for accuracy: every image moves the log-likelihood of its true class.

    There is a row for each image, with its likelihood at four temperatures, and a mix is given its
    best. The highest is the plain model's own best, so merely softening the scores gains nothing.
    """

    metrics = ("likelihood",)
    temperatures = 2 ** (np.arange(-18, 19) / 3)  # Those that are tried on the plain model.
    # A mean of views is softer than one view, and a much better mix deserves to be sharper still.
    sharpenings = (1, 0.8, 0.63, 0.3)
    least = 1e-12  # A probability of 0 would outweigh all the other images.

    def __init__(self, outputs: Iterable[tuple[np.ndarray, GroundTruth]]) -> None:
        super().__init__(Scoring())
        totals = np.zeros(len(self.temperatures))
        for index, (x, truth) in enumerate(outputs):
            if index == 0:
                self.has_logits = bool(x.min() < 0 or x.max() > 1 + 1e-3)
            totals += np.sum(self._likelihoods(x, truth, self.temperatures), axis=1)
        self.temperature = self.temperatures[totals.argmax()]

    def _likelihoods(
        self, x: np.ndarray, truth: GroundTruth, temperatures: Iterable[float]
    ) -> list[np.ndarray]:
        logits = x.reshape(len(x), -1)
        if not self.has_logits:
            logits = np.log(logits.clip(min=self.least))
        logits = logits - logits.max(1, keepdims=True)
        found = []
        for temperature in temperatures:
            scaled = np.multiply(logits, 1 / temperature, dtype="float32")
            np.maximum(scaled, np.float32(np.log(self.least)), out=scaled)
            own = scaled[np.arange(len(scaled)), truth.targets]
            found.append(own - np.log(np.exp(scaled, out=scaled).sum(1)))
        return found

    def record(self, x: np.ndarray, truth: GroundTruth, seen: Seen = None) -> Counts:
        found = self._likelihoods(x, truth, [self.temperature * by for by in self.sharpenings])
        return table(np.arange(len(x)), 0, found[0], 0, 1, *found[1:])

    def scores(self, rows: Counts) -> Scores:
        totals = rows.sum(0)
        return Scores({self.measure: max(totals[HITS], *totals[EXTRA:]) / len(rows)}, {})


class MultiLabelScorer(Scorer):
    """A row for each class in each image."""

    metrics = ("f1", "map", "accuracy", "recall", "precision")
    class_metrics = ("f1", "ap", "recall", "precision")
    joins_batches = True
    jackknife_parts = 20  # Each may cost a ranking of all the scores.
    is_ranked = True  # Whether average precision is computed.

    def read(self, targets: list[Any], x: np.ndarray) -> np.ndarray:
        return np.array([_multi_hot(target, x.shape[-1]) for target in targets])

    def record(self, x: np.ndarray, truth: GroundTruth, seen: Seen = None) -> Counts:
        x = x.reshape(len(x), -1)
        found = truth.bound.classes.decide(x)
        return table(*np.indices(x.shape), found & truth.targets, found, truth.targets, x, 1)

    def scores(self, rows: Counts) -> Scores:
        by_class = counts.class_scores(rows)
        by_class["ap"] = np.full(len(by_class["f1"]), np.nan)
        if self.is_ranked and len(rows):
            order = np.lexsort((-rows[:, CONFIDENCE], rows[:, CLASS]))
            for part in np.split(rows[order], np.flatnonzero(np.diff(rows[order, CLASS])) + 1):
                by_class["ap"][int(part[0, CLASS])] = _average_precision(part)
        overall = {name: mean(values) for name, values in by_class.items()}
        overall["map"] = overall["ap"]
        overall["accuracy"] = float(ratio(_right(rows).sum(), rows[:, DECISIONS].sum()))
        return Scores(
            {name: overall[name] for name in self.metrics},
            {name: by_class[name] for name in self.class_metrics},
        )

    def for_score_only(self) -> Scorer:
        scorer = copy.copy(self)
        scorer.is_ranked = self.measure in _RANKED
        return scorer

    def pool(self, rows: Counts) -> Counts:
        return rows if self.measure in _RANKED else super().pool(rows)

    def image_scores(self, rows: Counts, images: int) -> np.ndarray:
        right = counts.sum_by_image(rows, _right(rows), images)
        return (right / (rows[:, CLASS].max() + 1)).round(12)

    def checksums(self, rows: Counts) -> np.ndarray:
        if self.measure in _RANKED:
            return rows[:, CONFIDENCE]
        return _right(rows) if self.measure == "accuracy" else super().checksums(rows)

    def change(self, before: Any, after: Any, truth: GroundTruth, image: int) -> Change:
        found = (np.flatnonzero(truth.bound.classes.decide(x)[image]) for x in (before, after))
        return " → ".join(", ".join(map(self.name_of, ids)) or "none" for ids in found), None


def _right(rows: Counts) -> np.ndarray:
    """How many of each row's yes-or-no answers are right."""
    return rows[:, DECISIONS] - (rows[:, PREDICTED] + rows[:, ACTUAL] - 2 * rows[:, HITS])


def _average_precision(rows: Counts) -> float:
    """Of one class's rows, best score first. Equal scores are accepted together."""
    ends = np.flatnonzero(np.diff(rows[:, CONFIDENCE], append=-np.inf))
    found = np.cumsum(rows[:, ACTUAL])[ends]
    return float(ratio(np.diff(found, prepend=0) @ (found / (ends + 1)), found[-1]))


def _multi_hot(target: Any, count: int) -> np.ndarray:
    """From a row of zeros and ones, or from class ids, among which -1 is padding."""
    values = np.ravel(list(target) if isinstance(target, Set) else target)
    if len(values) == count and np.isin(values, (0, 1)).all() and not isinstance(target, Set):
        if sorted(values) == [0, 1] and not isinstance(target, np.ndarray):
            raise ValueError(
                f"With two classes, the target {target} could be ids or a multi-hot row. Give "
                "ids as sets, and multi-hot rows as arrays."
            )
        return values.astype(bool)
    what = f"Targets, unless they are multi-hot rows of {count},"
    ids = class_ids(values[values != -1], what, count)
    if len(set(ids)) < len(ids):
        raise ValueError(f"{what} must be class ids with no repeats, not {values.tolist()}.")
    return np.isin(np.arange(count), ids)

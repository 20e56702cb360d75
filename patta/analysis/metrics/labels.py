"""The metrics of classifiers that choose one class for each image."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any, Callable

import numpy as np

from ... import arrays
from ...kinds.kind import Bound
from .likelihood import LikelihoodScorer
from .multi_labels import MultiLabelScorer
from .rows import ACTUAL, CONFIDENCE, DETAIL, HITS, Rows, mean, overlaps, ratio, share_hit, table
from .scorer import Change, Scorer, Scores, Scoring, Truth, class_ids, classes_of

CALIBRATION_BINS = 15


class LabelScorer(Scorer):
    """A row for each image's class, and one more for a wrong answer. DETAIL is a top-5 hit."""

    metrics = ("accuracy", "top5", "recall", "precision", "f1")
    class_metrics = ("recall", "precision", "f1")
    joins_batches = True
    width = 0.0  # An answer that is within about this much of changing counts in part.

    @classmethod
    def for_output(cls, scoring: Scoring, x: Any, bound: Bound[Any]) -> Scorer:
        if math.prod(x.shape[1:]) != (x.shape[-1] if arrays.is_float(x) else 1):
            raise ValueError(
                f"An output of shape {list(x.shape)} is not one row of classes for each image. "
                "Pass a function as metric."
            )
        has_many = arrays.is_float(x) and x.shape[-1] > 1 and classes_of(bound).independent
        return MultiLabelScorer(scoring) if has_many else cls(scoring)

    def read(self, targets: list[Any], x: np.ndarray) -> np.ndarray:
        for target in (target for target in targets if np.size(target) != 1):
            raise ValueError(
                f"Targets must be one class id for each image, not of shape {[*np.shape(target)]}. "
                "For several labels an image, give the wrapper multi_label=True."
            )
        count = max(x.shape[-1], 2) if arrays.is_float(x) else None
        return class_ids(np.concatenate(list(map(np.ravel, targets))), "Targets", count)

    def record(self, x: np.ndarray, truth: Truth, seen: Any = None) -> Rows:
        if self.width:
            return self._record_smoothly(_rivalling(x, truth), truth.targets)
        labels, answers, images = truth.targets, _answers(x, truth), np.arange(len(x))
        details: Any = np.nan, np.nan
        if arrays.is_float(x):
            scores = _rivalling(x, truth)
            own, earlier = (
                scores[images, labels, None],
                np.arange(scores.shape[1]) < labels[:, None],
            )
            ahead = (scores > own) | (scores == own) & earlier
            details = ahead.sum(1) < 5, _confidence(x.reshape(len(x), -1), answers, truth)
        right = answers == labels
        wrong = table(images, answers, 0, 1)[~right]
        return np.concatenate([table(images, labels, right, right, 1, *details), wrong])

    def smoothed(self, outputs: Callable[[], Iterator[tuple[Any, Truth]]]) -> Scorer:
        """Few answers change between mixes, so a count of them would choose by luck.

        Metrics that weigh the classes count close calls in part, within a width by Silverman's
        rule. So does a single score, whose threshold the likelihood would not know.
        """
        x, truth = next(outputs())
        if not arrays.is_float(x) or truth.bound.kind.merge_mode == "vote":
            return self
        if self.measure in ("accuracy", "top5") and x.shape[-1] > 1:
            return LikelihoodScorer(outputs())
        best_two = [np.partition(_rivalling(*pair), -2)[:, -2:] for pair in outputs()]
        leads = np.diff(np.concatenate(best_two))
        other, width = copy.copy(self), 0.58 * float(np.median(leads)) * len(leads) ** -0.2
        other.width = width if math.isfinite(width) else 0
        return other

    def _record_smoothly(self, x: np.ndarray, labels: np.ndarray) -> Rows:
        x, images = x.copy(), np.arange(len(x))
        own, x[images, labels] = x[images, labels].astype("float64"), -np.inf
        rivals = x.argmax(1)
        hit = (1 + np.tanh((own - x[images, rivals]) / self.width / 2)) / 2
        wrong = table(images, rivals, 0, 1 - hit)
        return np.concatenate([table(images, labels, hit, hit, 1, 1), wrong])

    def scores(self, rows: Rows) -> Scores:
        overall, found = {"accuracy": share_hit(rows)}, overlaps(rows)
        if not np.isnan(top5 := ratio(rows[:, DETAIL].sum(), rows[:, ACTUAL].sum())):
            overall["top5"] = float(top5)
        by_class = {name: found[name] for name in self.class_metrics}
        return Scores(overall | {name: mean(x) for name, x in by_class.items()}, by_class)

    def score(self, rows: Rows) -> float:
        """A search asks thousands of times, and accuracy needs no class's own score."""
        return share_hit(rows) if self.measure == "accuracy" else super().score(rows)

    def _stakes(self, rows: Rows) -> np.ndarray:
        return rows[:, DETAIL] if self.measure == "top5" else super()._stakes(rows)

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

    def change(self, before: Any, after: Any, truth: Truth, image: int) -> Change:
        answers = (_answers(x[image : image + 1], truth).item() for x in (before, after))
        return Change(" → ".join(map(self.name_of, answers)))


def _answers(x: np.ndarray, truth: Truth) -> np.ndarray:
    if not arrays.is_float(x):
        return class_ids(x.ravel(), "Integer outputs")
    return classes_of(truth.bound).decide(x).ravel().astype("int64")


def _rivalling(x: np.ndarray, truth: Truth) -> np.ndarray:
    """Rows whose largest entry is the answer. A single score competes with its threshold."""
    x = x.reshape(len(x), -1)
    return x if x.shape[1] > 1 else np.hstack([0 * x + classes_of(truth.bound).thresholds(x), x])


def _confidence(x: np.ndarray, answers: np.ndarray, truth: Truth) -> np.ndarray:
    if x.shape[1] == 1:
        return np.where(answers, x[:, 0], 1 - x[:, 0])
    confidence = classes_of(truth.bound).probabilities(x).max(1)
    if truth.bound.kind.merge_mode in ("mean", "sum", "vote"):
        return confidence
    # The other modes leave probabilities that do not add up to 1.
    bounded = ((x >= 0) & (x <= 1)).all(1) & x.any(1)
    return np.where(bounded, ratio(x.max(1), x.sum(1)), confidence)

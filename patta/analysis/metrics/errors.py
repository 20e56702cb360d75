"""What the metrics share that measure how far a map lies from its target."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...functional.resample import resize
from .rows import ACTUAL, CONFIDENCE, DETAIL, HITS, Rows, ratio, table
from .scorer import Scorer, Scores, Scoring, Truth

_COLUMNS = (HITS, DETAIL, CONFIDENCE)


class ErrorScorer(Scorer):
    """A row for each image, with the chosen metric in HITS and the others in the last columns.

    Higher is better for every score, so an error is negated, and its name starts with `neg_`.
    """

    unit = 1

    def __init__(self, scoring: Scoring) -> None:
        negated = f"neg_{scoring.metric}".lower()
        super().__init__(scoring._replace(metric=negated) if negated in self.metrics else scoring)
        self.measured = sorted(self.metrics, key=lambda name: name != self.measure)

    def compare(
        self, x: np.ndarray, target: np.ndarray, scored: np.ndarray, truth: Truth
    ) -> dict[str, float]:
        """The `measured` scores of a `[C, H, W]` map, on the pixels that are `scored`."""
        raise NotImplementedError

    def record(self, x: np.ndarray, truth: Truth, seen: Any = None) -> Rows:
        rows = table(np.arange(len(x)))
        for image, given in enumerate(truth.targets):
            target = _channels_first(given, x, truth)
            size, scored = target.shape[1:], np.isfinite(target).all(0)
            if seen is not None:
                own = seen[image % len(seen)][None].astype("float32")
                scored &= resize(own, size, "nearest")[0, 0] > 0
            if scored.any():
                found = self.compare(
                    resize(x[None, image], size, "linear")[0], target, scored, truth
                )
                for column, name in zip(_COLUMNS, self.measured):
                    rows[image, column] = found[name]
                rows[image, ACTUAL] = 1
        return rows[rows[:, ACTUAL] > 0]

    def scores(self, rows: Rows) -> Scores:
        means = (float(ratio(rows[:, column].sum(), rows[:, ACTUAL].sum())) for column in _COLUMNS)
        found = dict(zip(self.measured, means))
        return Scores({name: found[name] for name in self.metrics if name in found}, {})


def _channels_first(given: Any, x: np.ndarray, truth: Truth) -> np.ndarray:
    """A target in the model's own layout as `[C, ...]`, with NaN where it has no label."""
    target = np.ma.filled(np.asanyarray(given).astype("float32"), np.nan)
    if target.ndim == x.ndim - 2:
        target = target[None]
    elif target.ndim == x.ndim - 1 and truth.bound.class_axis == -1:  # type: ignore[attr-defined]
        target = np.moveaxis(target, -1, 0)
    if target.ndim != x.ndim - 1 or len(target) != x.shape[1]:
        raise ValueError(
            "The target of an image must have the channels and the layout of the model's output, "
            f"{list(truth.finished(x).shape[1:])}, but its shape is {list(np.shape(given))}."
        )
    return target

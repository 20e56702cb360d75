"""The metrics of classifiers whose classes are each a yes or no of their own."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

import numpy as np

from .rows import (
    ACTUAL,
    CLASS,
    CONFIDENCE,
    DETAIL,
    HITS,
    PREDICTED,
    Rows,
    by_image,
    mean,
    overlaps,
    ratio,
    table,
)
from .scorer import Change, Scorer, Scores, Truth, class_ids, classes_of


class MultiLabelScorer(Scorer):
    """A row for each class in each image. DETAIL counts the decisions that a row stands for."""

    metrics = ("f1", "map", "accuracy", "recall", "precision")
    class_metrics = ("f1", "ap", "recall", "precision")
    joins_batches = True
    parts = 20  # Each may cost a ranking of all the scores.

    def read(self, targets: list[Any], x: np.ndarray) -> np.ndarray:
        return np.array([_multi_hot(target, x.shape[-1]) for target in targets])

    def record(self, x: np.ndarray, truth: Truth, seen: Any = None) -> Rows:
        x = x.reshape(len(x), -1)
        found = classes_of(truth.bound).decide(x)
        return table(*np.indices(x.shape), found & truth.targets, found, truth.targets, 1, x)

    def scores(self, rows: Rows, ranked: bool = True) -> Scores:
        by_class = overlaps(rows)
        by_class["ap"] = np.full(len(by_class["f1"]), np.nan)
        if ranked and len(rows):
            order = np.lexsort((-rows[:, CONFIDENCE], rows[:, CLASS]))
            for part in np.split(rows[order], np.flatnonzero(np.diff(rows[order, CLASS])) + 1):
                by_class["ap"][int(part[0, CLASS])] = _average_precision(part)
        overall = {name: mean(values) for name, values in by_class.items()}
        overall["map"] = overall["ap"]
        overall["accuracy"] = float(ratio(_right(rows).sum(), rows[:, DETAIL].sum()))
        return Scores(
            {name: overall[name] for name in self.metrics},
            {name: by_class[name] for name in self.class_metrics},
        )

    @property
    def is_ranked(self) -> bool:
        return self.measure in ("map", "ap")

    def score(self, rows: Rows) -> float:
        return self._chosen_of(self.scores(rows, self.is_ranked))

    def pool(self, rows: Rows) -> Rows:
        return rows if self.is_ranked else super().pool(rows)

    def shares_right(self, rows: Rows, images: int) -> np.ndarray:
        return (by_image(rows, _right(rows), images) / (rows[:, CLASS].max() + 1)).round(12)

    def _stakes(self, rows: Rows) -> np.ndarray:
        if self.is_ranked:
            return rows[:, CONFIDENCE]
        return _right(rows) if self.measure == "accuracy" else super()._stakes(rows)

    def change(self, before: Any, after: Any, truth: Truth, image: int) -> Change:
        found = (np.flatnonzero(classes_of(truth.bound).decide(x)[image]) for x in (before, after))
        return Change(" → ".join(", ".join(map(self.name_of, ids)) or "none" for ids in found))


def _right(rows: Rows) -> np.ndarray:
    return rows[:, DETAIL] - (rows[:, PREDICTED] + rows[:, ACTUAL] - 2 * rows[:, HITS])


def _average_precision(rows: Rows) -> float:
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

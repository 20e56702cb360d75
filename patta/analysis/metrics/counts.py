"""The table of counts that a scorer makes of predictions.

Intervals, fifths and folds are then only choices of rows, and no prediction has to be kept.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

# Every row starts with these columns. From EXTRA on, each scorer names its own.
Counts = np.ndarray
IMAGE, CLASS, HITS, PREDICTED, ACTUAL, EXTRA = range(6)


def table(*columns: ArrayLike) -> Counts:
    """Rows from their columns, which are broadcast. Those up to ACTUAL default to 0."""
    padded = np.broadcast_arrays(*columns, *[0.0] * (EXTRA - len(columns)))
    return np.stack(padded, -1).astype("float64", copy=False).reshape(-1, len(padded))


def images_of(rows: Counts) -> np.ndarray:
    return rows[:, IMAGE].astype("int64")


def sum_by_image(rows: Counts, values: np.ndarray, images: int) -> np.ndarray:
    return np.bincount(images_of(rows), values, images)


def sum_by_class(rows: Counts, *columns: int) -> list[np.ndarray]:
    classes = rows[:, CLASS].astype("int64")
    return [np.bincount(classes, rows[:, column]) for column in columns]


def ratio(part: ArrayLike, whole: ArrayLike) -> np.ndarray:
    """NaN where the whole is 0."""
    return np.divide(part, np.where(np.greater(whole, 0), whole, np.nan))


def mean(values: np.ndarray) -> float:
    """The mean of the values that are not NaN."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else np.nan


def class_scores(rows: Counts) -> dict[str, np.ndarray]:
    """Each class's recall, precision, F1 and IoU."""
    hits, predicted, actual = sum_by_class(rows, HITS, PREDICTED, ACTUAL)
    both = predicted + actual
    return {
        "recall": ratio(hits, actual),
        "precision": np.where(both > 0, np.nan_to_num(ratio(hits, predicted)), np.nan),
        "f1": ratio(2 * hits, both),
        "iou": ratio(hits, both - hits),
    }


def per_target(rows: Counts, column: int = HITS) -> float:
    """A column's sum over the number of targets, whatever their class."""
    actual = rows[:, ACTUAL].sum()
    return float(rows[:, column].sum() / actual) if actual else np.nan

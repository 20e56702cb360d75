"""The table of counts that a scorer makes of predictions.

Intervals, fifths and folds are then only choices of rows, and no prediction has to be kept.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

Rows = np.ndarray

# What the last two columns hold is up to each scorer.
IMAGE, CLASS, HITS, PREDICTED, ACTUAL, DETAIL, CONFIDENCE = range(7)
WIDTH = 7


def table(*columns: ArrayLike) -> Rows:
    """Rows from their first columns."""
    padded = np.broadcast_arrays(*columns, *[0.0] * (WIDTH - len(columns)))
    return np.stack(padded, -1).astype("float64", copy=False).reshape(-1, WIDTH)


def images_of(rows: Rows) -> np.ndarray:
    return rows[:, IMAGE].astype("int64")


def by_image(rows: Rows, values: np.ndarray, images: int) -> np.ndarray:
    return np.bincount(images_of(rows), values, images)


def by_class(rows: Rows, *columns: int) -> list[np.ndarray]:
    classes = rows[:, CLASS].astype("int64")
    return [np.bincount(classes, rows[:, column]) for column in columns]


def ratio(part: ArrayLike, whole: ArrayLike) -> np.ndarray:
    return np.divide(part, np.where(np.greater(whole, 0), whole, np.nan))


def mean(values: np.ndarray) -> float:
    """Of the values that exist."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else np.nan


def overlaps(rows: Rows) -> dict[str, np.ndarray]:
    """Each class's recall, precision, F1 and IoU."""
    hits, predicted, actual = by_class(rows, HITS, PREDICTED, ACTUAL)
    both = predicted + actual
    return {
        "recall": ratio(hits, actual),
        "precision": np.where(both > 0, np.nan_to_num(ratio(hits, predicted)), np.nan),
        "f1": ratio(2 * hits, both),
        "iou": ratio(hits, both - hits),
    }


def share_hit(rows: Rows) -> float:
    """Of all the targets, whatever their class."""
    actual = rows[:, ACTUAL].sum()
    return float(rows[:, HITS].sum() / actual) if actual else np.nan

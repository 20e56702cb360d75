"""How the plain model's score follows an image's clarity, brightness, contrast and saturation."""

from __future__ import annotations

from pathlib import Path
from statistics import NormalDist
from typing import Any

import cv2
import numpy as np

from ..policies.policy import OneOf
from ..support.documents import from_json
from ..transforms import AdjustBrightness, AdjustContrast, AdjustSaturation, GaussianBlur, Sharpen
from .metrics.counts import ACTUAL, CLASS, Counts, images_of, mean, ratio
from .metrics.scorer import Scorer

# The transforms that move an image towards the lowest fifth, and towards the highest.
REMEDIES = {
    "clarity": ((GaussianBlur, 3), (Sharpen, 3)),
    "brightness": ((AdjustBrightness, 0.8), (AdjustBrightness, 1.2)),
    "contrast": ((AdjustContrast, 0.8), (AdjustContrast, 1.2)),
    "saturation": ((AdjustSaturation, 0.8), (AdjustSaturation, 1.2)),
}
FALSE_ALARMS = 0.05  # The chance of any suggestion at all when no trend is real.
FEWEST_IMAGES = 10
MOST_SUGGESTIONS = 3


def text_of(transform: type, value: float) -> str:
    return f"{transform.__name__}([{value}])"


def qualities(image: np.ndarray) -> list[float]:
    """Of a `[C, H, W]` image, in the order of `REMEDIES`."""
    image = np.ascontiguousarray(image, "float32")
    grey = image.mean(0)
    contrast = grey.std()
    # Relative to the contrast, or a dark image would count as a blurred one.
    clarity = cv2.Laplacian(grey, -1).std() / contrast if contrast else 0
    saturation = np.ptp(image, axis=0).mean() if len(image) == 3 else 0
    return [clarity, grey.mean(), contrast, saturation]


def analyse(scorer: Scorer, rows: Counts, values: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """For each quality that varies. `values` holds the `qualities` of each image."""
    found = {}
    for quality, column in zip(REMEDIES, values.T):
        if len(column) >= 5 and np.ptp(column) > 0:
            edges = np.quantile(column, [0.2, 0.4, 0.6, 0.8])
            fifths = np.searchsorted(edges, column)
            found[quality] = {
                "edges": edges.tolist(),
                "images": np.bincount(fifths, minlength=5).tolist(),
                **_scores_by_fifth(scorer, rows, fifths, quality, groups),
            }
    return found


def _scores_by_fifth(
    scorer: Scorer, rows: Counts, fifths: np.ndarray, quality: str, groups: np.ndarray
) -> dict[str, Any]:
    """Overall and for each class, with a suggestion wherever the trend is significant."""
    parts = [rows[fifths[images_of(rows)] == fifth] for fifth in range(5)]
    targets = rows[rows[:, ACTUAL] > 0]
    metric = next(iter(scorer.class_metrics), None)
    classes = targets[:, CLASS].astype("int64")
    labels, sizes = np.unique(classes if metric else [], return_counts=True)
    tests = len(REMEDIES) * (1 + np.count_nonzero(sizes >= FEWEST_IMAGES))
    needed = NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / tests)

    def line(name: str, scores: list[float], label: int | None) -> dict[str, Any]:
        own = targets if label is None else targets[classes == label]
        trend = _trend(groups[images_of(own)], fifths[images_of(own)], scorer.target_scores(own))
        spread = mean((np.array(scores) - mean(np.array(scores))) ** 2) ** 0.5
        suggestion = text_of(*REMEDIES[quality][trend > 0]) if abs(trend) > needed else None
        return {"name": name, "fifths": scores, "std": spread, "suggestion": suggestion}

    by_class = [scorer.scores(part).by_class[metric] for part in parts] if metric else []
    return {
        "overall": line("all", [scorer.score(part) for part in parts], scorer.class_id),
        "class_metric": metric,
        "classes": [
            line(scorer.name_of(label), [mean(x[label : label + 1]) for x in by_class], label)
            for label in labels
        ],
    }


def suggestions(found: dict[str, Any]) -> list[dict[str, Any]]:
    """The few transforms that matter most, with one direction for each quality.

    A transform serves every image, so classes that want opposite changes cancel out. `effect` is
    the spread between the fifths that is left, as a mean over all the classes.
    """
    ranked: list[dict[str, Any]] = []
    for quality, split in found.items():
        overall, classes = split["overall"], split["classes"]
        effects = {
            text: sum(line["std"] for line in classes if line["suggestion"] == text)
            for text in (text_of(*remedy) for remedy in REMEDIES[quality])
        }
        best = overall["suggestion"] or max(effects, key=effects.__getitem__)
        net = (2 * effects[best] - sum(effects.values())) / max(len(classes), 1)
        effect = overall["std"] if overall["suggestion"] else net
        if effect > 0:
            lines = [overall, *sorted(classes, key=lambda line: -line["std"])]
            names = [line["name"] for line in lines if line["suggestion"] == best]
            ranked.append(
                {"transform": best, "quality": quality, "effect": effect, "classes": names}
            )
    return sorted(ranked, key=lambda line: -line["effect"])[:MOST_SUGGESTIONS]


def as_candidates(suggested: list[dict[str, Any]]) -> OneOf:
    known = {text_of(*remedy): remedy for pair in REMEDIES.values() for remedy in pair}
    remedies = (known[line["transform"]] for line in suggested)
    return OneOf([kind([x]) for kind, x in remedies])


def suggested_in(path: Path) -> OneOf:
    """The candidates of a report that was saved as JSON."""
    try:
        return as_candidates(from_json(path.read_bytes())["suggestions"])
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"{path} is not a report that evaluate saved as JSON.") from error


def _trend(groups: np.ndarray, fifths: np.ndarray, scores: np.ndarray) -> float:
    """The correlation of groups' scores with their fifths, in standard errors."""
    _, index, counts = np.unique(groups, return_inverse=True, return_counts=True)
    if len(counts) < FEWEST_IMAGES:
        return 0
    x, y = (np.bincount(index, values) / counts for values in (fifths, scores))
    x, y = x - x.mean(), (y - y.mean()).round(12)
    # Each group brings its own variance, so that a few rare misses cannot make a trend.
    spread = max(np.sum((x * y) ** 2), np.sum(x**2) * np.mean(y**2))
    return float(np.nan_to_num(ratio(x @ y, np.sqrt(spread))))

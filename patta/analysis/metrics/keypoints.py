"""The share of keypoints that lie near their targets (PCK)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ...kinds.keypoints import peak_of
from ...support import checks
from .counts import Counts, table
from .scorer import GroundTruth, Scorer, Scoring, Seen


class KeypointScorer(Scorer):
    """A row for each labelled keypoint, whose index is its class."""

    metrics = class_metrics = ("pck",)

    def __init__(self, scoring: Scoring) -> None:
        super().__init__(scoring)
        self.threshold = checks.positive("pck_threshold", scoring.pck_threshold)

    def record(self, x: np.ndarray, truth: GroundTruth, seen: Seen = None) -> Counts:
        points, unit = self._points(x, truth)
        points = points.reshape(len(points), -1, points.shape[-1])
        batch, count = points.shape[:2]
        rank, targets = len(truth.size), np.asarray(truth.targets, "float64")
        if targets.size not in (batch * count * rank, batch * count * (rank + 1)):
            raise ValueError(
                f"The model gives {count} points, so targets must be [B, {count}, {rank}], or "
                f"[B, {count}, {rank + 1}] with visibility, not {list(targets.shape)}."
            )
        targets = targets.reshape(batch, count, -1)
        labelled = np.isfinite(targets).all(-1) & (targets[..., rank:] > 0).all(-1)
        distance = np.linalg.norm((points[..., :rank] - targets[..., :rank]) * unit, axis=-1)
        near = distance <= self.threshold * max(truth.size)
        return table(*np.nonzero(labelled), near[labelled], 0, 1)

    def _points(self, x: np.ndarray, truth: GroundTruth) -> tuple[np.ndarray, ArrayLike]:
        """The points, x first, and how many pixels their unit is."""
        return x, truth.size[::-1] if truth.bound.kind.scaled else 1


class HeatmapScorer(KeypointScorer):
    """Heatmaps are scored as the keypoints at their peaks."""

    def _points(self, x: np.ndarray, truth: GroundTruth) -> tuple[np.ndarray, ArrayLike]:
        cells = np.array([list(map(peak_of, maps)) for maps in x])
        centre = 0 if truth.bound.kind.shift else 0.5
        return ((cells + centre) * np.divide(truth.size, x.shape[2:]))[..., ::-1], 1

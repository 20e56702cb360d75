"""The share of keypoints that lie near their targets (PCK)."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...support import checks
from .rows import Rows, table
from .scorer import Averaged, Scoring, Truth


class KeypointScorer(Averaged):
    """A row for each labelled keypoint, whose index is its class."""

    metrics = class_metrics = ("pck",)

    def __init__(self, scoring: Scoring) -> None:
        super().__init__(scoring)
        self.threshold = checks.positive("pck_threshold", scoring.pck_threshold)

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        rank, (x, unit) = len(truth.size), self._located(x, truth)
        x, targets = x.reshape(len(x), -1, x.shape[-1]), np.asarray(truth.targets, "float64")
        batch, count = x.shape[:2]
        if targets.size not in (batch * count * rank, batch * count * (rank + 1)):
            raise ValueError(
                f"The model gives {count} points, so targets must be [B, {count}, {rank}], or "
                f"[B, {count}, {rank + 1}] with visibility, not {list(targets.shape)}."
            )
        targets = targets.reshape(batch, count, -1)
        labelled = np.isfinite(targets).all(-1) & (targets[..., rank:] > 0).all(-1)
        distance = np.linalg.norm((x[..., :rank] - targets[..., :rank]) * unit, axis=-1)
        near = distance <= self.threshold * max(truth.size)
        return table(*np.nonzero(labelled), near[labelled], 0, 1)

    def _located(self, x: np.ndarray, truth: Truth) -> tuple[np.ndarray, Any]:
        """The points, x first, and how many pixels their unit is."""
        return x, truth.size[::-1] if truth.bound.kind.scaled else 1

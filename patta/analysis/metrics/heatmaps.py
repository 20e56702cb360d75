"""Heatmaps are scored as the keypoints at their peaks."""

from __future__ import annotations

import numpy as np

from .keypoints import KeypointScorer
from .scorer import Truth


class HeatmapScorer(KeypointScorer):
    def _located(self, x: np.ndarray, truth: Truth) -> tuple[np.ndarray, int]:
        cells = np.stack(np.unravel_index(x.reshape(*x.shape[:2], -1).argmax(-1), x.shape[2:]), -1)
        centre = 0 if truth.bound.kind.shift else 0.5
        return ((cells + centre) * np.divide(truth.size, x.shape[2:]))[..., ::-1], 1

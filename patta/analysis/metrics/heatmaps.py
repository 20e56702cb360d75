"""Heatmaps are scored as the keypoints at their peaks."""

from __future__ import annotations

import numpy as np

from ...kinds.heatmap import peak_of
from .keypoints import KeypointScorer
from .scorer import Truth


class HeatmapScorer(KeypointScorer):
    def _located(self, x: np.ndarray, truth: Truth) -> tuple[np.ndarray, int]:
        cells = np.array([list(map(peak_of, maps)) for maps in x])
        centre = 0 if truth.bound.kind.shift else 0.5
        return ((cells + centre) * np.divide(truth.size, x.shape[2:]))[..., ::-1], 1

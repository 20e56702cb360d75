"""What a search for accuracy is steered by: the calibrated log-likelihood of the true classes.

Few answers change between mixes of views, but every image moves the likelihood.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .rows import CONFIDENCE, DETAIL, HITS, Rows, mean, table
from .scorer import Scorer, Scores, Scoring, Truth

TEMPERATURES = 2 ** (np.arange(-18, 19) / 3)
_LEAST = 1e-12  # A probability of 0 would outweigh all the other images.


class LikelihoodScorer(Scorer):
    """A row for each image, with its likelihood at the plain model's best temperature.

    Merely softening the scores therefore gains nothing. A much better mix deserves sharper scores,
    so DETAIL and CONFIDENCE hold the same at a half and a quarter of that temperature.
    """

    metrics = ("likelihood",)

    def __init__(self, outputs: Iterable[tuple[np.ndarray, Truth]]) -> None:
        super().__init__(Scoring(None, None, None, 0))
        totals = np.zeros(len(TEMPERATURES))
        for index, (x, truth) in enumerate(outputs):
            if index == 0:
                self.has_logits = bool(x.min() < 0 or x.max() > 1 + 1e-3)
            logits = self._logits(x)
            totals += [_likelihoods(logits, truth, value).sum() for value in TEMPERATURES]
        self.temperature = TEMPERATURES[totals.argmax()]

    def _logits(self, x: np.ndarray) -> np.ndarray:
        """Each row's largest is 0."""
        x = x.reshape(len(x), -1)
        x = x if self.has_logits else np.log(x.clip(min=_LEAST))
        return x - x.max(1, keepdims=True)

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        logits = self._logits(x)
        own, half, quarter = (
            _likelihoods(logits, truth, self.temperature / by) for by in (1, 2, 4)
        )
        return table(np.arange(len(x)), 0, own, 0, 1, half, quarter)

    def scores(self, rows: Rows) -> Scores:
        return Scores({self.measure: max(map(mean, rows.T[[HITS, DETAIL, CONFIDENCE]]))}, {})


def _likelihoods(logits: np.ndarray, truth: Truth, temperature: float) -> np.ndarray:
    scaled = (logits / float(temperature)).clip(min=np.log(_LEAST), dtype="float32")
    return scaled[np.arange(len(scaled)), truth.targets] - np.log(np.exp(scaled).sum(1))

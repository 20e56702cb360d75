"""What a search for accuracy is steered by: the calibrated log-likelihood of the true classes.

Few answers change between mixes of views, but every image moves the likelihood.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .rows import CONFIDENCE, DETAIL, HITS, PREDICTED, Rows, mean, table
from .scorer import Scorer, Scores, Scoring, Truth

TEMPERATURES = 2 ** (np.arange(-18, 19) / 3)
# A mean of views is softer than one view, and a much better mix deserves to be sharper still.
_SHARES = {HITS: 1, PREDICTED: 0.8, DETAIL: 0.63, CONFIDENCE: 0.3}
_LEAST = 1e-12  # A probability of 0 would outweigh all the other images.


class LikelihoodScorer(Scorer):
    """A row for each image, with its likelihood at four temperatures. A mix is given its best.

    The highest is the plain model's own best, so merely softening the scores gains nothing.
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
        logits, rows = self._logits(x), table(np.arange(len(x)), 0, 0, 0, 1)
        for column, share in _SHARES.items():
            rows[:, column] = _likelihoods(logits, truth, self.temperature * share)
        return rows

    def scores(self, rows: Rows) -> Scores:
        return Scores({self.measure: max(mean(rows[:, column]) for column in _SHARES)}, {})


def _likelihoods(logits: np.ndarray, truth: Truth, temperature: float) -> np.ndarray:
    scaled = np.multiply(logits, 1 / temperature, dtype="float32")
    np.maximum(scaled, np.float32(np.log(_LEAST)), out=scaled)
    own = scaled[np.arange(len(scaled)), truth.targets]
    return own - np.log(np.exp(scaled, out=scaled).sum(1))

"""The end-point error of vectors."""

from __future__ import annotations

import numpy as np

from .errors import ErrorScorer
from .scorer import Truth


class VectorScorer(ErrorScorer):
    """A target of another size than the output is in its own pixels, and so is its error."""

    metrics = ("neg_epe",)

    def compare(
        self, x: np.ndarray, target: np.ndarray, scored: np.ndarray, truth: Truth
    ) -> dict[str, float]:
        kind, cells = truth.bound.kind, truth.bound.canvas  # type: ignore[attr-defined]
        channels = list(kind.channels or range(scored.ndim))
        is_as_output = kind.unit or scored.shape == tuple(cells)
        factors = 1 if is_as_output else np.divide(scored.shape, truth.size)[::-1, None]
        errors = x[channels][:, scored] * factors - target[channels][:, scored]
        return {"neg_epe": -np.linalg.norm(errors, axis=0).mean(dtype="float64")}

"""PSNR, SSIM and the mean absolute error, by scikit-image."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, Callable

import numpy as np

from ...kinds.kind import Bound
from .errors import ErrorScorer
from .scorer import Scorer, Scoring, Truth

BEST_PSNR = 100  # In decibels. One exact image would make the mean infinite.
_WINDOW = 11  # The side of SSIM's Gaussian window, as in its paper.


class QuantityScorer(ErrorScorer):
    """For values without a range, such as depth."""

    metrics: tuple[str, ...] = ("neg_mae",)

    def compare(
        self, x: np.ndarray, target: np.ndarray, scored: np.ndarray, truth: Truth
    ) -> dict[str, float]:
        return {"neg_mae": -np.abs(x - target)[:, scored].mean(dtype="float64")}


class ImageScorer(QuantityScorer):
    """An image is clipped to its range, as it would be when it is saved."""

    metrics = ("psnr", "ssim", "neg_mae")

    @classmethod
    def for_output(cls, scoring: Scoring, x: Any, bound: Bound[Any]) -> Scorer:
        return cls(scoring) if bound.kind.value_range else QuantityScorer(scoring)

    def compare(
        self, x: np.ndarray, target: np.ndarray, scored: np.ndarray, truth: Truth
    ) -> dict[str, float]:
        low, high = truth.bound.kind.value_range
        x, target = ((values - low) / (high - low) for values in (x.clip(low, high), target))
        if np.nanmax(np.abs(target - 0.5)) > 0.51:
            raise ValueError(
                f"A target lies outside value_range=({low:g}, {high:g}). Give the range of the "
                "model's output, as in Image(value_range=(0, 255)), or None if it has none."
            )
        error = np.square(x - target)[:, scored].mean(dtype="float64")
        found = {"psnr": -10 * np.log10(max(error, 10 ** (-BEST_PSNR / 10)))}
        found["neg_mae"] = super().compare(x, target, scored, truth)["neg_mae"] * (high - low)
        if "ssim" in self.measured:
            found["ssim"] = _ssim(np.where(scored, x, 0), np.where(scored, target, 0), scored)
        return found

    def smoothed(self, outputs: Callable[[], Iterator[tuple[Any, Truth]]]) -> Scorer:
        """SSIM is slow, so a search only measures what it judges by."""
        scorer = copy.copy(self)
        scorer.measured = [self.measure]
        return scorer


def _ssim(x: np.ndarray, target: np.ndarray, scored: np.ndarray) -> float:
    """The mean over the scored pixels around which the window lies in the image."""
    from skimage.metrics import structural_similarity

    inner = (slice(_WINDOW // 2, -(_WINDOW // 2)),) * scored.ndim
    if not scored[inner].any():
        return np.nan
    window = {"gaussian_weights": True, "use_sample_covariance": False}
    _, each = structural_similarity(x, target, data_range=1, channel_axis=0, full=True, **window)
    return float(each.mean(0)[inner][scored[inner]].mean(dtype="float64"))

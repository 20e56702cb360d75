"""How far a map lies from its target: PSNR, SSIM, the absolute error and the end-point error."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np

from ...functional.resample import resize
from ...kinds.kind import Bound
from ...kinds.maps import Vectors
from .counts import EXTRA, HITS, Counts, per_target, table
from .scorer import GroundTruth, Scorer, Scores, Scoring, Seen

BEST_PSNR = 100  # In decibels. One exact image would make the mean infinite.
_SSIM_MARGIN = 5  # Half of the 11 x 11 Gaussian window of SSIM's paper.
_LUMA = np.array([65.481, 128.553, 24.966], "float32") / 255  # Of ITU-R BT.601, from 16 to 235.


class _Pair(NamedTuple):
    x: np.ndarray  # One image's output, `[C, H, W]` at its target's size.
    target: np.ndarray
    scored: np.ndarray
    output_size: tuple[int, ...]  # From before it was resized.


class MapScorer(Scorer):
    """A row for each image, with the chosen metric in HITS and the others from EXTRA on.

    Higher is better for every score, so an error is negated, and its name starts with `neg_`.
    """

    unit = 1

    def __init__(self, scoring: Scoring, *metrics: str) -> None:
        self.metrics, negated = metrics, f"neg_{scoring.metric}".lower()
        super().__init__(scoring._replace(metric=negated) if negated in metrics else scoring)
        self.recorded = sorted(metrics, key=lambda name: name != self.measure)
        self.luma = _LUMA[::-1] if scoring.bgr else _LUMA

    @classmethod
    def for_output(cls, scoring: Scoring, x: np.ndarray, bound: Bound[Any]) -> Scorer:
        if isinstance(bound.kind, Vectors):
            return cls(scoring, "neg_epe")
        if not bound.kind.value_range:
            return cls(scoring, "neg_mae")
        if x.ndim == 4 and x.shape[1] in (1, 3):
            return cls(scoring, "psnr", "ssim", "psnr_y", "ssim_y", "neg_mae")
        return cls(scoring, "psnr", "ssim", "neg_mae")

    def record(self, x: np.ndarray, truth: GroundTruth, seen: Seen = None) -> Counts:
        images, values = [], []
        for image, given in enumerate(truth.targets):
            target = _channels_first(given, x, truth)
            size, scored = target.shape[1:], np.isfinite(target).all(0)
            if seen is not None:
                own = seen[image % len(seen)][None].astype("float32")
                scored &= resize(own, size, "nearest")[0, 0] > 0
            if scored.any():
                pair = _Pair(resize(x[None, image], size, "linear")[0], target, scored, x.shape[2:])
                images.append(image)
                values += [self._compare(metric, pair, truth) for metric in self.recorded]
        chosen, *others = np.reshape(values, (-1, len(self.recorded))).T
        return table(images, 0, chosen, 0, 1, *others)

    def _compare(self, metric: str, pair: _Pair, truth: GroundTruth) -> float:
        x, target, scored, output_size = pair
        if metric == "neg_epe":
            return -_end_point_error(pair, truth)
        low, high = truth.bound.kind.value_range or (-np.inf, np.inf)
        x = x.clip(low, high)  # As it would be when it is saved.
        slack = (high - low) / 100
        if np.nanmin(target) < low - slack or np.nanmax(target) > high + slack:
            raise ValueError(
                f"A target lies outside value_range=({low:g}, {high:g}). Give the range of the "
                "model's output, as in Image(value_range=(0, 255)), or None if it has none."
            )
        if metric == "neg_mae":
            return -np.abs(x - target)[:, scored].mean(dtype="float64")
        x, target = ((values - low) / (high - low) for values in (x, target))
        if metric.endswith("_y") and len(x) == 3:
            x, target = (np.tensordot(self.luma, rgb, 1)[None] + 16 / 255 for rgb in (x, target))
        magnification = round(output_size[0] / truth.size[0])
        if metric.endswith("_y") and magnification > 1:
            inner = _box_around(scored, less=magnification)
            x, target, scored = x[inner], target[inner], scored[inner]
        if not scored.any():
            return np.nan
        return _psnr(x, target, scored) if metric.startswith("psnr") else _ssim(x, target, scored)

    def scores(self, rows: Counts) -> Scores:
        columns = dict(zip(self.recorded, [HITS, *range(EXTRA, rows.shape[1])]))
        names = [name for name in self.metrics if name in columns]
        return Scores({name: per_target(rows, columns[name]) for name in names}, {})

    def for_score_only(self) -> Scorer:
        scorer = copy.copy(self)
        scorer.recorded = [self.measure]
        return scorer


def _channels_first(given: object, x: np.ndarray, truth: GroundTruth) -> np.ndarray:
    """A target in the model's own layout as `[C, ...]`, with NaN where it has no label."""
    target = np.ma.filled(np.asanyarray(given).astype("float32"), np.nan)
    shape = list(target.shape)
    if target.ndim == x.ndim - 2:
        target = target[None]
    elif target.ndim == x.ndim - 1 and truth.bound.class_axis == -1:
        target = np.moveaxis(target, -1, 0)
    if target.ndim != x.ndim - 1 or len(target) != x.shape[1]:
        raise ValueError(
            "The target of an image must have the channels and the layout of the model's output, "
            f"{list(truth.bound.finish(x).shape[1:])}, but its shape is {shape}."
        )
    return target


def _box_around(scored: np.ndarray, less: int) -> tuple[Any, ...]:
    """The index of the image without its padding, and without a border of `less` pixels."""
    axes = set(range(scored.ndim))
    spans = (np.flatnonzero(scored.any(tuple(axes - {axis}))) for axis in sorted(axes))
    return (..., *(slice(span[0] + less, max(span[-1] + 1 - less, 0)) for span in spans))


def _end_point_error(pair: _Pair, truth: GroundTruth) -> float:
    """A target of another size than the output is in its own pixels, and so is its error."""
    x, target, scored, output_size = pair
    channels = list(truth.bound.kind.channels or range(scored.ndim))
    vectors = x[channels][:, scored]
    if not truth.bound.kind.unit and scored.shape != output_size:
        vectors = vectors * np.divide(scored.shape, truth.size)[::-1, None]
    return np.linalg.norm(vectors - target[channels][:, scored], axis=0).mean(dtype="float64")


def _psnr(x: np.ndarray, target: np.ndarray, scored: np.ndarray) -> float:
    error = np.square(x - target)[:, scored].mean(dtype="float64")
    return -10 * np.log10(max(error, 10 ** (-BEST_PSNR / 10)))


def _ssim(x: np.ndarray, target: np.ndarray, scored: np.ndarray) -> float:
    """The mean over the scored pixels around which the window lies in the image."""
    from skimage.metrics import structural_similarity

    inner = _box_around(scored, less=_SSIM_MARGIN)
    if not scored[inner].any():
        return np.nan
    x, target = np.where(scored, x, 0), np.where(scored, target, 0)
    window = {"gaussian_weights": True, "use_sample_covariance": False}
    _, each = structural_similarity(x, target, data_range=1, channel_axis=0, full=True, **window)
    return float(each.mean(0)[inner][scored[inner]].mean(dtype="float64"))

"""How far the views disagree, measured as they pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .. import arrays
from ..arrays import Array, Nested
from .merge import Majority, Merge, Slot, Tally
from .scores import Classes


class Prediction(NamedTuple):
    """A merged result and the confidence in it. A measure that has no meaning is None.

    >>> import numpy as np, patta as tta
    >>> image = np.float32([[[[1, 3]]]])
    >>> tta.ClassificationTTAWrapper(lambda x: x[:, :, 0, 0], "hflip").predict(image).std.tolist()
    [[1.0]]

    With several outputs, each field but `views_used` has the structure of the wrapper's result.
    """

    value: Nested
    std: Nested  # The deviation of the views' scores.
    entropy: Nested  # Of the views' mean probabilities, in nats, per sample or pixel.
    agreement: Nested  # The share of views that chose the merged class, per sample or pixel.
    views_used: Array  # The model's passes for each sample.


class Spread:
    """Follows a `Merge`. `classes` is None for outputs that are not a choice among classes."""

    def __init__(self, classes: Classes | None) -> None:
        self.classes = classes
        self.tally = Tally()
        self.mean: Array = None
        self.squares: Array = None
        self.probabilities = Merge("mean")
        self.votes = Merge("vote", classes)

    def add(self, x: Array, weight: float, seen: Array, slots: Sequence[Slot] = ()) -> None:
        if not arrays.is_float(x):
            return
        x = arrays.contiguous(x)
        self._add_deviation(x, weight, seen)
        if self.classes and self.classes.is_choice:
            self.probabilities.add(self.classes.probabilities(x), weight, seen)
            self.votes.add(x, weight, seen)

    def _add_deviation(self, x: Array, weight: float, seen: Array) -> None:
        """Welford's update, which stays exact when the spread is small beside the values."""
        self.tally.add(weight, seen)
        if self.mean is None:
            self.mean = self.squares = arrays.library(x).zeros_like(x)
        gap = x - self.mean if seen is None else arrays.where(seen, x - self.mean, 0)
        share = weight / (self.tally.total(x) + 1e-30)
        self.mean = self.mean + gap * share
        self.squares = self.squares + gap * gap * (weight * (1 - share))

    def measures(self, merge: Merge, value: Array) -> tuple[Array, Array, Array]:
        """Deviation, entropy and agreement. A reduced class axis is kept, with length 1."""
        if isinstance(merge.state, Majority):
            most = merge.state.winner()[1]
            total = merge.tally.total(most)
            entropy = sum(_surprise(votes / total) for _, votes in merge.state.candidates)
            return None, entropy, most / total
        std = (self.squares / self.tally.total(value)).clip(min=0) ** 0.5
        if self.classes is None or not self.classes.is_choice:
            return std, None, None
        mean, shares = self.probabilities.result(), self.votes.result()
        # A mean of roots is no probability, so a threshold has no meaning on it.
        is_root = merge.mode == "tsharpen" and self.classes.independent
        chosen = self.classes.votes(mean if is_root else value / merge.scale(value))
        if self.classes.independent:
            agreement = shares * chosen + (1 - shares) * (1 - chosen)
            return std, _surprise(mean) + _surprise(1 - mean), agreement
        agreement = arrays.total(shares * chosen, self.classes.axis)
        return std, arrays.total(_surprise(mean), self.classes.axis), agreement


def _surprise(p: Array) -> Array:
    return -p * arrays.library(p).log(p.clip(min=1e-30))

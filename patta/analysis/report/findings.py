"""What `evaluate` and `tune` find, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...wrappers import TTAWrapper
from .. import sensitivity


@dataclass
class Case:
    """An image that TTA changed much."""

    name: str
    before: float  # The share of the image's targets that were right.
    after: float
    note: str = ""
    thumbnail: str = ""  # A JPEG in Base64.


@dataclass(frozen=True, repr=False)
class Comparison:
    """`baseline` is the plain model's score and `score` that with TTA, both by `metric`."""

    metric: str
    unit: float  # Tables show scores times this.
    images: int
    unlisted: int  # How many more images were found, which the annotation file does not list.
    groups: int | None  # None if each image counts on its own.
    ignored: float | None  # The share of the masks' pixels that were not scored.
    baseline: float
    score: float
    interval: tuple[float, float]  # Of the gain.
    confidence: float
    verdict: str  # "helps", "hurts" or "cannot tell".
    passes: float  # For an image, in the mean. Each tile is one.
    cost: float  # The pixels that the model sees, over those of the plain view.

    @property
    def gain(self) -> float:
        return self.score - self.baseline


@dataclass(frozen=True, repr=False)
class Evaluation(Comparison):
    too_few: dict[str, int] | None  # If too few images, or groups, changed for a verdict.
    fixed: int  # Images of which TTA gets more right.
    broken: int
    baseline_passes: float
    baseline_seconds: float  # For an image, in the mean.
    seconds: float
    metrics: dict[str, dict[str, float]]
    classes: list[dict[str, Any]]
    calibration: dict[str, Any] | None
    views: list[dict[str, Any]]  # The baseline is first.
    members: list[dict[str, Any]]  # Of an ensemble.
    sensitivity: dict[str, Any]
    cases: list[Case]

    @property
    def suggestions(self) -> list[dict[str, Any]]:
        """The few transforms that follow from `sensitivity`, the most promising first."""
        return sensitivity.suggestions(self.sensitivity)


@dataclass(frozen=True)
class TuningOption:
    """The best policy within one limit. Its gain is on images that had no say in the search."""

    limit: str  # As the keywords of `tune`, such as "max_cost=2".
    cost: float
    gain: float
    interval: tuple[float, float]
    views: list[tuple[str, float]]  # Names and weights.
    members: list[int] | None  # Those of an ensemble that it uses.
    holds_up: bool  # Whether the held-out images bear it out, so that its limit would adopt it.
    wrapper: TTAWrapper


@dataclass(frozen=True, repr=False)
class TuningResult(Comparison):
    """The scores are of the search, by cross-validation, also when its choice was turned down."""

    folds: int
    candidates: int
    left_out: dict[str, str]  # The views that the model cannot take, and why.
    adopted: bool  # If not, the wrapper is the plain model.
    views: list[tuple[str, float]]  # Names and weights.
    members: list[int] | None  # Those of an ensemble that were kept.
    early_exit: float | None
    options: list[TuningOption]  # The cheapest first.

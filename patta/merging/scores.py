"""Turning a model's scores into probabilities, decisions and votes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Callable, Union

import numpy as np

from .. import arrays
from ..arrays import Array
from ..arrays.compat import paddle
from ..support import checks

Activation = Union[str, Callable[[Array], Array], None]
Threshold = Union[float, Sequence[float]]

_ROUNDING = 5e-3  # How far probabilities that were computed in half precision may stray.


def check_activation(activation: Activation) -> Activation:
    if activation is None or callable(activation):
        return activation
    return checks.choice("activation", activation, ("softmax", "sigmoid"))


def check_threshold(threshold: Threshold) -> Threshold:
    if isinstance(threshold, Iterable):
        values = checks.listed("threshold", threshold)
        return tuple(checks.number("threshold", value, 0, 1) for value in values)
    return checks.number("threshold", threshold, 0, 1)


def require_numbers(x: Array, finite: bool = False) -> None:
    """An argmax would take NaN for a class, and a merge or a metric may hide it.

    With `finite`, a largest value that is infinite is refused too. Lists of objects pass.
    """
    if arrays.tracing() or not (arrays.is_array(x) and arrays.is_float(x)) or 0 in x.shape:
        return
    if arrays.on_host(x):  # NumPy is slow to read an undone flip backwards.
        top = np.flip(x, tuple(np.flatnonzero(np.less(x.strides, 0)))).max()
    else:  # Paddle's max may skip NaN.
        top = np.nan if paddle.isnan(x).any() else x.max().item()
    if np.isnan(top) or (finite and np.isinf(top)):
        raise ValueError(f"The model's output holds {'NaN' if np.isnan(top) else 'infinity'}.")


@dataclass
class Classes:
    """How the class axis of one output is read. It learns from the scores that it activates."""

    axis: int = 1
    activation: Activation = None  # What each view's scores are to go through.
    multi_label: bool = False
    threshold: Threshold = 0.5
    count: int | None = field(default=None, init=False)
    # What the scores are known to have been through.
    applied: str | None = field(default=None, init=False)
    # The greatest distance of independent scores from 0.5.
    _reach: Array = field(default=None, init=False)
    # Whether a view's two scores were logits. None until a threshold on them makes that matter.
    _saw_logits: bool | None = field(default=None, init=False)

    @property
    def independent(self) -> bool:
        """Whether each class is a yes or no of its own."""
        return self.multi_label or self.applied == "sigmoid" or self.count == 1

    @property
    def is_choice(self) -> bool:
        """Whether the scores are of classes at all. A single channel may hold any quantity."""
        return not self.independent or self._reach is None or self._reach.item() < 0.5 + _ROUNDING

    @property
    def shifts_choice(self) -> bool:
        """Whether a threshold, and not the larger score, chooses among exclusive classes."""
        return not self.independent and self.threshold != 0.5

    def activate(self, x: Array, ends_in: str | None = None) -> Array:
        """One view's scores, from a model that may already end in an activation."""
        if isinstance(self.activation, str) and not arrays.is_float(x):
            raise checks.OptionError(
                f"The activation {self.activation!r} needs scores, but the model returns class ids "
                f"({arrays.dtype(x)}). Leave it out, or use a model that does not end in argmax."
            )
        if callable(self.activation):
            x = arrays.borrow(self.activation(arrays.tensor(x)), "The activation's result")
        else:
            self.applied = self.activation or self.applied or ends_in
            if self.activation not in (None, ends_in):
                x = arrays.sigmoid(x) if self.activation == "sigmoid" else self._softmax(x)
        if arrays.is_float(x):
            self._observe(x)
        return x

    def _observe(self, x: Array) -> None:
        self.count = x.shape[self.axis]
        if self.independent and not (self.applied or arrays.tracing() or 0 in x.shape):
            reach = arrays.library(x).maximum(x.max() - 0.5, 0.5 - x.min()).reshape([1])
            self._reach = arrays.fold("maximum", self._reach, reach)
            if self.multi_label:
                self.require_choice(x)
        elif self.shifts_choice and not (self.applied or arrays.tracing()):
            self._saw_logits = self._saw_logits or bool(self._are_logits(x).any())

    def _softmax(self, x: Array) -> Array:
        if x.shape[self.axis] == 1:
            raise checks.OptionError(
                f"A softmax needs two or more classes, but the output's shape is {list(x.shape)}. "
                'For one logit per pixel or image, use the activation "sigmoid".'
            )
        return self._distributions(x)

    def _are_logits(self, x: Array) -> Array:
        """An image's scores are logits, unless each row is not negative and adds up to 1."""
        within = tuple(range(1, x.ndim)) or 0
        is_off = arrays.library(x).abs(arrays.total(x, self.axis) - 1) > _ROUNDING
        return sum(arrays.total(fault.astype("float32"), within) for fault in (is_off, x < 0)) > 0

    def _distributions(self, x: Array) -> Array:
        """The softmax of each image whose scores are logits, and the others' scores as they are."""
        if arrays.on_host(x) and (x.min(tuple(range(1, x.ndim)) or 0, initial=0) < 0).all():
            return arrays.softmax(x, self.axis)
        are_logits = self._are_logits(x)
        kept = arrays.where(arrays.library(x).logical_not(are_logits), x, 0)
        return kept + arrays.where(are_logits, arrays.softmax(x, self.axis), 0)

    def probabilities(self, x: Array) -> Array:
        return x if self.applied or self.independent else self._distributions(x)

    def require_choice(self, x: Array) -> None:
        require_numbers(x)
        self._require_probabilities(x)

    def _require_probabilities(self, x: Array) -> None:
        if self.is_choice:
            return
        # A threshold of the user's may also cut a quantity such as an anomaly score, but no logit.
        if not (self.count == 1 and self.threshold != 0.5 and x.min() >= 0):
            raise checks.OptionError(
                "The scores of a single channel or of independent classes must be probabilities, "
                'but the model gives some outside 0..1. For logits, use the activation "sigmoid".'
            )

    def thresholds(self, x: Array) -> Array:
        """Shaped to be compared with `x`."""
        if np.ndim(self.threshold) and np.size(self.threshold) != x.shape[self.axis]:
            raise checks.OptionError(
                f"threshold has {np.size(self.threshold)} values, but the model has "
                f"{x.shape[self.axis]} classes."
            )
        return arrays.along(arrays.constant(np.ravel(self.threshold), x), self.axis, x.ndim)

    def second_class(self, x: Array) -> tuple[Array, float]:
        """The probability of the second of two exclusive classes, and its threshold."""
        if x.shape[self.axis] > 2:
            raise checks.OptionError(
                "The model's classes exclude each other, so threshold= (--threshold) has no "
                "meaning. If they do not, say so with multi_label= (--multi-label)."
            )
        if isinstance(self.threshold, Sequence):
            raise checks.OptionError(
                "Two classes that exclude each other take one threshold, on the second one's "
                f"probability, not {list(self.threshold)}."
            )
        # A merge such as "max" or "sum" leaves probabilities that no longer add up to 1.
        p = x if self._saw_logits is False else self.probabilities(x)
        second = arrays.take(p, np.array([1]), self.axis)
        return second / arrays.total(p, self.axis).clip(min=1e-30), self.threshold

    def decide(self, x: Array) -> Array:
        """Whether each independent class is there, or else the chosen class's id on that axis."""
        require_numbers(x)
        return self.decide_checked(x)

    def decide_checked(self, x: Array, id_type: str = "int64") -> Array:
        """The same for scores that are known to hold no NaN."""
        self._require_probabilities(x)
        if self.shifts_choice:
            probability, threshold = self.second_class(x)
            return (probability > threshold).astype(id_type)
        return x > self.thresholds(x) if self.independent else arrays.argmax(x, self.axis, id_type)

    def votes(self, x: Array) -> Array:
        """1 for each class that is chosen, and 0 for the others."""
        decided = self.decide(x)
        if self.independent:
            return decided.astype("float32")
        count = x.shape[self.axis]
        ids = np.arange(count) if count > 0 else paddle.arange(paddle.shape(x)[self.axis])
        ids = arrays.beside(arrays.along(ids.astype("int64"), self.axis, x.ndim), x)
        return (decided == ids).astype("float32")

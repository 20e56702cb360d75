"""Turning a model's scores into probabilities and votes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Union

import numpy as np

from .. import arrays
from ..arrays import Array
from ..arrays.compat import paddle
from ..support import checks

Activation = Union[str, Callable[[Array], Array], None]


def check_activation(activation: Activation) -> Activation:
    if activation is None or callable(activation):
        return activation
    return checks.choice("activation", activation, ("softmax", "sigmoid"))


@dataclass(frozen=True)
class Classes:
    """How an output's class axis is read."""

    axis: int = 1
    activation: Activation = None

    @property
    def independent(self) -> bool:
        """Whether each class is a yes or no of its own."""
        return self.activation == "sigmoid"

    def can_choose(self, x: Array) -> bool:
        return self.independent or (x.ndim > 1 and x.shape[self.axis] != 1)

    def require_choice(self, x: Array, purpose: str) -> None:
        if not self.can_choose(x):
            raise ValueError(
                f"{purpose} needs two or more classes, but the output's shape is {list(x.shape)}. "
                'For one logit per pixel or image, use activation="sigmoid".'
            )

    def activate(self, x: Array) -> Array:
        if self.activation is None:
            return x
        if callable(self.activation):
            return arrays.borrow(self.activation(arrays.tensor(x)), "The activation's result")
        if not arrays.is_float(x):
            raise ValueError(
                f"activation={self.activation!r} needs scores, but the model returns class ids "
                f"({arrays.dtype(x)}). Leave it out, or use a model that does not end in argmax."
            )
        if self.independent:
            return arrays.sigmoid(x)
        self.require_choice(x, 'activation="softmax"')
        return arrays.softmax(x, self.axis)

    def probabilities(self, x: Array) -> Array:
        """Activated scores as probabilities: rows that are no distribution yet are logits."""
        if isinstance(self.activation, str):
            return x
        xp = arrays.library(x)
        off = (
            xp.abs(arrays.total(x, self.axis) - 1) + arrays.largest(-x, self.axis).clip(min=0) * 1e3
        )
        is_logits = (off > 1e-2).astype(x.dtype)
        return arrays.softmax(x, self.axis) * is_logits + x * (1 - is_logits)

    def votes(self, x: Array) -> Array:
        """1 for the winning class and 0 for the others."""
        self.require_choice(x, "Voting")
        if self.independent:
            return (x > 0.5).astype("float32")
        count = x.shape[self.axis]
        ids = np.arange(count) if count > 0 else paddle.arange(paddle.shape(x)[self.axis])
        ids = arrays.beside(arrays.along(ids.astype("int64"), self.axis, x.ndim), x)
        return (arrays.argmax(x, self.axis) == ids).astype("float32")

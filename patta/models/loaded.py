"""Gives a saved model's class ids back, from the scores that were read in their place."""

from __future__ import annotations

from .. import arrays
from ..arrays import Array
from ..arrays.compat import paddle
from .endings import Argmax, Ending


def as_returned(scores: Array, spec: Ending) -> paddle.Tensor:
    """An output as the model itself gives it."""
    if spec.argmax is None:
        return scores
    return arrays.tensor(class_ids(arrays.borrow(scores), spec.argmax), scores)


def class_ids(scores: Array, argmax: Argmax) -> Array:
    ids = arrays.cast(arrays.argmax(scores, argmax.axis), argmax.dtype)
    return ids if argmax.keepdim else ids.squeeze(argmax.axis)

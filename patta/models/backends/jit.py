"""The `paddle.jit.load` back end: the slowest, and the last resort."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import arrays
from ...arrays.compat import paddle
from ..files import SavedModel


class Jit:
    def __init__(self, saved: SavedModel) -> None:
        self.layer = saved.jit_layer()

    def __call__(self, inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        with paddle.no_grad():
            outputs = self.layer(*(arrays.tensor(x).clone() for x in inputs))
        return [np.array(output) for output in paddle.utils.flatten(outputs)[:count]]

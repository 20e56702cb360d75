"""Compiles a model again for each shape that keeps coming, which can be much faster."""

from __future__ import annotations

import time
from collections import Counter, OrderedDict
from collections.abc import Sequence

import numpy as np

from ..files import SavedModel
from . import Predictor
from .candidates import Candidate
from .sandbox import Failure
from .trials import Shapes, Trial, noise_like, shapes_of

# A shape gets its own predictor after it has run for so many times as long as building one takes,
# and for so many calls, as proving one takes two more.
PAYBACK = 3
MIN_CALLS = 10
MIN_PATIENCE_SECONDS = 10

KEPT_SHAPES = 8
KEPT_BYTES = 2**29  # Each predictor has a copy of the weights.
_SANDBOX_SECONDS = 0.3


class FixedShapes:
    def __init__(
        self, general: Predictor, candidate: Candidate, saved: SavedModel, build_seconds: float
    ) -> None:
        self.general, self.candidate, self.saved = general, candidate, saved
        self.cost = _SANDBOX_SECONDS + 2 * build_seconds  # It is built there, and then here.
        self.capacity = min(KEPT_SHAPES, 1 + KEPT_BYTES // (len(saved.weights) + 1))
        self.predictors: OrderedDict[Shapes, Predictor] = OrderedDict()
        self.calls: Counter[Shapes] = Counter()
        self.is_worth_trying = True

    def __call__(self, inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        shapes = shapes_of(inputs)
        if shapes in self.predictors:
            self.predictors.move_to_end(shapes)
            return self.predictors[shapes](inputs, count)
        start = time.perf_counter()
        outputs = self.general(inputs, count)
        self.calls[shapes] += 1
        seconds = time.perf_counter() - start
        is_due = self.calls[shapes] >= max(MIN_CALLS, PAYBACK * self.cost / seconds)
        if is_due and self.is_worth_trying:
            self._fix(noise_like(self.saved.program.inputs, inputs), seconds)
        return outputs

    def _fix(self, inputs: list[np.ndarray], pass_seconds: float) -> None:
        """OpenVINO fuses other operators for a fixed shape, so the new predictor is proved too."""
        shapes = shapes_of(inputs)
        del self.calls[shapes]
        # The user's call is waiting, and the compiler may hang on a graph once its shape is fixed.
        patience = max(MIN_PATIENCE_SECONDS, 3 * (self.cost + pass_seconds))
        try:
            trial = Trial(inputs, self.general(inputs, self.saved.program.output_count))
            factory = self.candidate.factory(self.saved, shapes)
            self.candidate.prove(factory, [trial], patience)
            self.predictors[shapes] = factory()
        except (Failure, RuntimeError):
            self.is_worth_trying = False
        if len(self.predictors) > self.capacity:
            self.predictors.popitem(last=False)

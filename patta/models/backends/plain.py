"""Paddle's plain operators: the reference for the fast engines, and what is left if all fail."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...arrays.compat import paddle
from ..files import SavedModel
from .engines import Engine, first_line
from .inference import Inference
from .jit import Jit
from .settings import Settings

PADDLE_ERRORS = (RuntimeError, ValueError, TypeError, IndexError, OSError)


class Plain:
    """Paddle Inference with no optimisation, or `jit` for the few graphs that it refuses."""

    def __init__(self, saved: SavedModel, settings: Settings) -> None:
        self.saved, self.settings = saved, settings
        self.backend, self.has_run = "inference", False
        self.engine: Engine | None = None
        try:
            self.engine = self._open()
        except PADDLE_ERRORS as error:
            self.backend = "jit"
            with suppress(*PADDLE_ERRORS):
                self.engine = self._open()
                return
            problem = f"Paddle {paddle.__version__} cannot load {saved.path}"
            raise ValueError(f"{problem}: {first_line(error)}") from error

    def __call__(self, inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        engine, self.engine = self.engine or self._open(), None  # An error spoils a predictor.
        try:
            outputs = engine(inputs, count)
        except PADDLE_ERRORS:
            if self.backend == "inference" and not self.has_run:
                with suppress(*PADDLE_ERRORS):
                    outputs = Jit(self.saved)(inputs, count)
                    self.backend = "jit"
                    return outputs
            raise
        self.engine, self.has_run = engine, True
        return outputs

    def all_outputs(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self(inputs, self.saved.program.output_count)

    def release(self) -> None:
        """Free its memory, until it is needed again."""
        self.engine = None

    def _open(self) -> Engine:
        if self.backend == "jit":
            return Jit(self.saved)
        return Inference(self.saved, self.settings, tuned=False)

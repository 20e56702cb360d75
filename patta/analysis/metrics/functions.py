"""A user's own metric, for any kind of output."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from ... import arrays
from .rows import Rows, table
from .scorer import Averaged, Scoring, Truth


class FunctionScorer(Averaged):
    """A row for each image, from a user's `function(prediction, target)`."""

    metrics = ("custom",)

    def __init__(self, function: Callable[[Any, Any], float]) -> None:
        super().__init__(Scoring(None, None, None, 0))
        self.function, name = function, getattr(function, "__name__", type(function).__name__)
        self.metric = self.measure = name if name.isidentifier() else "custom"

    def __getstate__(self) -> dict[str, Any]:
        """Rows are scored without the function, which may be a lambda."""
        return {**vars(self), "function": None}

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        values = []
        for prediction, target in zip(truth.finished(x), truth.targets):
            value = arrays.to_numpy(self.function(prediction, target))
            if value.size != 1 or value.dtype.kind not in "biuf" or np.isinf(value).any():
                raise ValueError(f"metric must return one number for an image, not {value!r}.")
            values.append(value.item())
        return table(np.arange(len(values)), 0, values, 0, 1)[~np.isnan(values)]

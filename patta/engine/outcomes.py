"""What merging makes of one output."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array
from ..kinds.kind import Bound, Output, Value
from ..merging.merge import Merge
from ..models.interface import Ended


class Outcome(NamedTuple):
    """One merged output, as its kind reads it: with channels first, and before any argmax."""

    bound: Bound[Output]
    value: Value
    std: Array = None
    entropy: Array = None
    agreement: Array = None
    views_used: np.ndarray | None = None
    total: Array = 1  # What a probability of 1 comes to. In a sum, that differs by pixel.

    @classmethod
    def of(cls, bound: Bound[Output], merge: Any) -> Outcome:
        value = merge.result()
        total = merge.scale(value) if isinstance(merge, Merge) else 1
        return cls(bound, value, total=total)

    @property
    def mean(self) -> Value:
        """The value on the scale of one view, whatever the merge mode. Decide on this."""
        is_same = np.isscalar(self.total) and self.total == 1
        return self.value if is_same else self.value / self.total

    @property
    def layers(self) -> dict[str, Value]:
        """The value and those of its measures that are there, by name."""
        named = {name: getattr(self, name) for name in ("value", "std", "entropy", "agreement")}
        return {name: x for name, x in named.items() if x is not None}

    def map(self, change: Callable[[Value], Value]) -> Outcome:
        return self._replace(**{name: change(x) for name, x in self.layers.items()})

    def ended(self) -> Value:
        """For a wrapper around this one."""
        value, ending = self.bound.finish(self.value), self.bound.ending
        return Ended(value, ending) if ending else value

    def returned(self, like: Array) -> Value:
        """In the form that the model itself returns, on the device of `like`."""
        ending = self.bound.ending
        value = self.bound.returned(self.mean if ending and ending.argmax else self.value)
        return self.bound.for_graph(value) if arrays.tracing() else arrays.tensor(value, like)

    def predicted(self, like: Array) -> tuple[Value, Array, Array, Array]:
        """The value, the deviation, the entropy and the agreement, as a wrapper returns them."""

        def finished(x: Array, finish: Callable[[Array], Array]) -> Array:
            return None if x is None else arrays.tensor(finish(x), like)

        return (
            self.returned(like),
            finished(self.std, self.bound.finish),
            finished(self.entropy, self.bound.finish_measure),
            finished(self.agreement, self.bound.finish_measure),
        )

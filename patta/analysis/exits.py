"""Replays early exit on the outputs of all views."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..engine import early_exit
from ..engine.schedule import Look
from ..merging.merge import Merge
from ..merging.scores import Classes


class Stages(NamedTuple):
    """Each image after its first pass, its first two, and so on. All are `[passes, B]`."""

    margins: np.ndarray
    shares: Array  # Of the whole weight.
    costs: np.ndarray

    def last(self, threshold: float) -> np.ndarray:
        """The stage at which each image stops."""
        settled = early_exit.is_settled(self.margins, self.shares, threshold)
        settled[-1] = True
        return settled.argmax(0)

    def calibrate(self, budget: float) -> float:
        """The highest threshold, to six decimals, at which the mean cost is within the budget."""
        low, high = 0, int(1e6 / (1 - self.shares[:-1].max(initial=0))) + 1
        while high - low > 1:
            middle = (low + high) // 2
            within = at(self.costs, self.last(middle / 1e6)).mean() <= budget
            low, high = (middle, high) if within else (low, middle)
        return low / 1e6


def replay(
    outputs: Mapping[Look, np.ndarray], costs: Mapping[Look, Array], classes: Classes
) -> tuple[np.ndarray, Stages]:
    """One batch's mean at each stage, and the stages. `costs` are in the plan's order."""
    looks, merge, means = early_exit.most_useful_first(list(costs)), Merge("mean"), []
    for look in looks:
        merge.add(outputs[look], look.weight)
        means.append(merge.result())
    margins = np.stack([early_exit.margins(mean, classes) for mean in means])
    done = np.cumsum([look.weight for look in looks])[:, None]
    spent = np.cumsum([np.ravel(costs[look]) for look in looks], 0)
    return np.stack(means), Stages(*np.broadcast_arrays(margins, done / done[-1], spent))


def at(values: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Each image's value at its last stage."""
    return values[last, np.arange(len(last))]

"""Replays early exit on the outputs of all views."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..engine import early_exit
from ..engine.looks import Look
from ..merging.merge import Merge
from ..merging.scores import Classes


class Stages(NamedTuple):
    """One batch after its first view, its first two, and so on."""

    means: np.ndarray  # [views, B, ...]
    margins: np.ndarray  # [views, B]
    shares: np.ndarray  # [views, 1], of the whole weight.

    @classmethod
    def of(cls, outputs: Mapping[Look, np.ndarray], classes: Classes) -> Stages:
        """`outputs` are in the plan's order."""
        tasks, merge, means = early_exit.most_useful_first(list(outputs)), Merge("mean"), []
        for task in tasks:
            merge.add(outputs[task], task.weight)
            means.append(merge.result())
        done = np.cumsum([task.weight for task in tasks])[:, None]
        margins = [early_exit.margins(mean, classes) for mean in means]
        return cls(np.stack(means), np.stack(margins), done / done[-1])

    def exit(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Each image's result, and the passes that it took."""
        used = passes(self.margins, self.shares, threshold)
        return self.means[used - 1, np.arange(len(used))], used


def passes(margins: np.ndarray, shares: Array, threshold: float) -> np.ndarray:
    settled = early_exit.is_settled(margins, shares, threshold)
    settled[-1] = True
    return settled.argmax(0) + 1


def calibrate(margins: np.ndarray, shares: np.ndarray, budget: float) -> float:
    """The highest threshold, to six decimals, at which the mean of passes is within the budget."""
    low, high = 0, int(1e6 / (1 - shares[:-1].max(initial=0))) + 1
    while high - low > 1:
        middle = (low + high) // 2
        within = passes(margins, shares, middle / 1e6).mean() <= budget
        low, high = (middle, high) if within else (low, middle)
    return low / 1e6

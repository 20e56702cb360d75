"""Stops showing views of an image once more are unlikely to change its class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .. import arrays
from ..arrays import Array
from ..merging.merge import Merge
from ..merging.scores import Classes
from ..models.calls import Call
from ..views.routes import Undone
from .loop import Engine, Pass, Task

DEFAULT_THRESHOLD = 0.8


def most_useful_first(tasks: Sequence[Task]) -> list[Task]:
    """Heavier views lead. Among equals the plan's order holds, which is plainest first."""
    return sorted(tasks, key=lambda task: -task.weight)


def margins(mean: Array, classes: Classes) -> np.ndarray:
    """By how much probability each sample's answer leads."""
    if not arrays.is_float(mean):
        raise ValueError("early_exit needs scores, but the model returns class ids.")
    classes.require_choice(mean, "early_exit")
    p = arrays.to_numpy(classes.probabilities(mean))
    if classes.independent:
        lead = np.abs(2 * p - 1)
    else:
        top_two = np.partition(p, -2, axis=-1)
        lead = top_two[..., -1] - top_two[..., -2]
    return lead.reshape(len(lead), -1).min(axis=1)


def is_settled(margin: np.ndarray, share_done: float, threshold: float) -> np.ndarray:
    """The lead that is needed shrinks with the weight that could still overturn it."""
    return margin > threshold * (1 - share_done)


def until_settled(
    engine: Engine, call: Call, tasks: Sequence[Task], threshold: float
) -> Iterator[Pass]:
    """The engine's passes, in which a sample that has settled counts as unseen."""
    ((_, kind),) = engine.outputs
    mean, active = Merge("mean"), np.ones(call.batch, bool)
    done, whole = 0.0, sum(task.weight for task in tasks)
    for task in most_useful_first(tasks):
        rows = np.flatnonzero(active)
        narrowed = call.divisible and len(rows) < call.batch
        (x,) = [
            p.outputs[0].value for p in engine.run(call.take(rows) if narrowed else call, [task])
        ]
        if narrowed:
            x = arrays.take(x, (np.cumsum(active) - 1).clip(min=0), 0)
        seen = None if active.all() else arrays.beside(arrays.along(active.copy(), 0, x.ndim), x)
        mean.add(x, task.weight, seen)
        yield Pass(task, [Undone(x, seen)])
        done += task.weight
        active &= ~is_settled(margins(mean.result(), kind.classes), done / whole, threshold)
        if not active.any():
            return

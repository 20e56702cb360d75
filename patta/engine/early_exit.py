"""Stops showing views of an image once more are unlikely to change its class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .. import arrays
from ..arrays import Array
from ..kinds.labels import BoundLabel
from ..merging.merge import Merge
from ..merging.scores import Classes
from ..views.routes import Undone
from .loop import Loop, UndonePass
from .schedule import Pass

DEFAULT_THRESHOLD = 0.8


def most_useful_first(passes: Sequence[Pass]) -> list[Pass]:
    """Heavier views lead. Among equals the plan's order holds, which is plainest first."""
    return sorted(passes, key=lambda pass_: -pass_.weight)


def margins(mean: Array, classes: Classes) -> np.ndarray:
    """By how much probability each sample's answer leads."""
    if not arrays.is_float(mean):
        raise ValueError("early_exit needs scores, but the model returns class ids.")
    classes.require_choice(mean)
    p = arrays.to_numpy(classes.probabilities(mean))
    if classes.independent or classes.shifts_choice:
        p, cut = (p, classes.thresholds(p)) if classes.independent else classes.second_class(p)
        lead = np.abs(p - cut) / np.maximum(np.where(p > cut, 1 - cut, cut), 1e-9)
    else:
        top_two = np.partition(p, -2, axis=-1)
        lead = top_two[..., -1] - top_two[..., -2]
    return lead.reshape(len(lead), -1).min(axis=1)


def is_settled(margin: np.ndarray, share_done: float, threshold: float) -> np.ndarray:
    """The lead that is needed shrinks with the weight that could still overturn it."""
    return margin > threshold * (1 - share_done)


def until_settled(loop: Loop, passes: Sequence[Pass], threshold: float) -> Iterator[UndonePass]:
    """The loop's passes, in which a sample that has settled counts as unseen."""
    call, (bound,) = loop.call, loop.bounds
    assert isinstance(bound, BoundLabel)
    mean, active = Merge("mean"), np.ones(call.batch, bool)
    done, whole = 0.0, sum(pass_.weight for pass_ in passes)
    for pass_ in most_useful_first(passes):
        rows = np.flatnonzero(active)
        narrowed = call.divisible and len(rows) < call.batch
        (x,) = [
            p.outputs[0].value for p in loop.run([pass_], call.take(rows) if narrowed else call)
        ]
        if narrowed:
            x = arrays.take(x, (np.cumsum(active) - 1).clip(min=0), 0)
        seen = None if active.all() else arrays.beside(arrays.along(active.copy(), 0, x.ndim), x)
        mean.add(x, pass_.weight, seen)
        yield UndonePass(pass_, [Undone(x, seen)])
        done += pass_.weight
        active &= ~is_settled(margins(mean.result(), bound.classes), done / whole, threshold)
        if not active.any():
            return

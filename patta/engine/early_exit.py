"""Stops showing views of an image once more are unlikely to change its class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .. import arrays
from ..arrays import Array
from ..kinds.labels import BoundLabel
from ..merging.merge import Merge
from ..merging.scores import Classes
from ..views.routes import Undone, View
from .loop import Loop, UndonePass
from .schedule import Pass

DEFAULT_THRESHOLD = 0.8


def stages(passes: Sequence[Pass]) -> list[list[Pass]]:
    """The passes of each view, after which an image may stop. Every member has its say in each.

    Heavier views lead. Among equals the plan's order holds, which is plainest first.
    """
    by_view: dict[View, list[Pass]] = {}
    for pass_ in passes:
        by_view.setdefault(pass_.view, []).append(pass_)
    return sorted(by_view.values(), key=lambda stage: -sum(pass_.weight for pass_ in stage))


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
    for stage in stages(passes):
        narrowed = call.divisible and not active.all()
        shown = call.take(np.flatnonzero(active)) if narrowed else call
        for pass_, [(x, _)] in loop.run(stage, shown):
            if narrowed:  # A settled sample takes a neighbour's row, which counts as unseen.
                x = arrays.take(x, (np.cumsum(active) - 1).clip(min=0), 0)
            seen = arrays.beside(arrays.along(active.copy(), 0, x.ndim), x)
            undone = Undone(x, None if active.all() else seen)
            mean.add(x, pass_.weight, undone.seen)
            yield UndonePass(pass_, [undone])
            done += pass_.weight
        active &= ~is_settled(margins(mean.result(), bound.classes), done / whole, threshold)
        if not active.any():
            return

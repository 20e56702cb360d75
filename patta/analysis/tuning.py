"""Finds the views that are worth their cost."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Sequence
from typing import TypeVar

from ..kinds.kind import Key
from ..pipeline.images import Location
from ..pipeline.options import option
from ..pipeline.pipeline import Pipeline, on_true_colours
from ..policies.policy import PolicyLike, Views, as_policy
from ..support import checks
from ..support.progress import bar
from ..wrappers import TTAWrapper
from . import batches, gains, sensitivity, sources
from .batches import Groups
from .judging import FOLDS, Judge
from .metrics.scorer import Metric, Scoring
from .recording import Recording
from .report import Report
from .search import Limit, Search
from .sources import DataOrFiles
from .subject import Subject

Tuned = TypeVar("Tuned", TTAWrapper, Pipeline)


def tune(
    wrapper: Tuned,
    data: DataOrFiles,
    max_views: int = 4,
    *,
    labels: Location | None = None,
    max_cost: float | None = None,
    budget: float | None = None,
    candidates: Report | PolicyLike | None = None,
    metric: Metric = None,
    groups: Groups = None,
    class_names: Sequence[str] | None = None,
    ignore_index: int | None = 255,
    pck_threshold: float = 0.05,
    output: Key = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Tuned:
    """A new wrapper or pipeline with the best of this one's views, or else the plain model.

    >>> import numpy as np, patta as tta
    >>> images = np.random.default_rng(0).random((200, 3, 4, 4), "float32")
    >>> labels = (images[:, :, 0, 0] + images[:, :, 0, -1]).argmax(1)
    >>> flips = tta.aliases.flip_transform()
    >>> wrapper = tta.ClassificationTTAWrapper(lambda x: x[:, :, 0, 0], flips)
    >>> tune(wrapper, [(images, labels)]).tuning.views
    [('plain', 1), ('HorizontalFlip', 1)]

    A view costs its pixels over those of the plain view, for each member of an ensemble. The
    arguments that are not listed here are those of `evaluate`.

    Args:
        max_views: The most distinct views.
        max_cost: The most that all the chosen views may cost together.
        budget: The mean cost that early exit may spend on an image.
        candidates: More changes to try on the plain view: a policy, or a report of `evaluate`,
            whose "Transforms to try" are taken.
        cache_dir: Where predictions go, as a temporary file, once they outgrow memory.
    """
    given, data, class_names = sources.opened(wrapper, data, labels, class_names)
    max_views, limit = checks.whole("max_views", max_views), _limit(given, max_cost, budget)
    if isinstance(candidates, (str, os.PathLike)):
        raise TypeError(f"candidates must be a policy or a report of evaluate, not {candidates!r}.")
    if isinstance(candidates, Report):
        candidates = sensitivity.as_candidates(candidates.suggestions)
    if candidates is not None and isinstance(wrapper, Pipeline):
        candidates = on_true_colours(wrapper, as_policy(candidates))
    subject = Subject(_pool(Subject(given, output), candidates), output)
    if cache_dir is not None and not os.path.isdir(cache_dir):
        raise NotADirectoryError(f"cache_dir={os.fspath(cache_dir)!r} is not a folder.")
    if len(subject.members) > limit.max_cost and not subject.can_drop_members:
        raise ValueError(
            f"max_cost={max_cost} is less than the {len(subject.members)} members cost. Only "
            "those of a plain Ensemble, directly in the wrapper, can be left out."
        )
    folder = None if cache_dir is None else os.fspath(cache_dir)
    with tempfile.TemporaryFile(prefix="patta-", dir=folder) as file:
        recording = Recording(subject, file)
        recording.fill(
            batches.read(data, subject.plan, groups, "Running the candidates", progress),
            Scoring(metric, class_names, ignore_index, pck_threshold),
        )
        numbers = gains.numbered(recording.groups, recording.images)
        if (count := len(set(numbers))) < FOLDS:
            what = "images" if groups is None else "groups"
            raise ValueError(f"tune needs {FOLDS} {what} or more, but data has {count}.")
        with bar("Choosing views", shown=progress):
            tuned = Judge(Search(recording, max_views), numbers).tuned(limit)
    return wrapper.with_wrapper(tuned) if isinstance(wrapper, Pipeline) else tuned


def _limit(wrapper: TTAWrapper, max_cost: float | None, budget: float | None) -> Limit:
    if budget is not None and isinstance(wrapper, TTAWrapper):
        try:
            wrapper.with_views([], early_exit=True)
        except ValueError:
            raise ValueError(
                f"{option('budget')} is spent by early exit, which needs a classifier whose views "
                f"are merged by their mean. Use {option('max_cost')}."
            ) from None
    return Limit._make(
        math.inf if x is None else checks.number(name, x, low=1)
        for name, x in zip(Limit._fields, (max_cost, budget))
    )


def _pool(subject: Subject, candidates: PolicyLike | None) -> TTAWrapper:
    """The plain view, the wrapper's own, and the other candidates, all of one weight."""
    more = [] if candidates is None else as_policy(candidates).recipes
    recipes = [*subject.recipes, *((*recipe, *subject.recipes[0]) for recipe in more)]
    return subject.wrapper.with_views(Views(recipes))

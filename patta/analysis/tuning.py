"""Finds the views that are worth their cost, and judges them on images that had no say in that."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from .. import aliases
from ..kinds.kind import Key
from ..pipeline.images import Location
from ..pipeline.options import option
from ..pipeline.pipeline import Pipeline, on_true_colours
from ..policies.policy import PolicyLike, Views, as_policy
from ..support import checks
from ..support.progress import bar
from ..wrappers import TTAWrapper
from . import sensitivity, statistics
from .data import DataOrFiles, Groups, open_data, read_batches
from .metrics.counts import Counts, images_of
from .metrics.scorer import MetricLike, Scoring
from .passes import ExitStages, ViewSet, replay_early_exit, run_batches
from .report import Report, Tuning
from .report.findings import TuningOption
from .search import CostLimit, Mix, RecordedBatch, Recording, Search
from .statistics import Gain

FOLDS = 5
CONFIDENCE = 0.99  # Of the verdict, as in `evaluate`.
EVIDENCE = 0.9  # Of the intervals that decide whether a choice is adopted.
LOWER_LIMITS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # These are tried as well.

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
    metric: MetricLike = None,
    groups: Groups = None,
    class_names: Sequence[str] | None = None,
    ignore_index: int | None = None,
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
    scoring = Scoring(metric, class_names, ignore_index, pck_threshold)
    given, data, scoring = open_data(wrapper, data, labels, scoring)
    max_views, limit = checks.whole("max_views", max_views), _limit(given, max_cost, budget)
    views = _pool(wrapper, candidates, output)
    folder = None if cache_dir is None else os.fspath(cache_dir)
    if folder is not None and not os.path.isdir(folder):
        raise NotADirectoryError(f"cache_dir={folder!r} is not a folder.")
    if len(views.members) > limit.max_cost and not views.can_drop_members:
        raise ValueError(
            f"max_cost={max_cost} is less than the {len(views.members)} members cost. Only "
            "those of a plain Ensemble, directly in the wrapper, can be left out."
        )
    with tempfile.TemporaryFile(prefix="patta-", dir=folder) as file:
        recording = Recording(views, file)
        batches = read_batches(data, views.plan, groups, "Running the candidates", progress)
        run_batches(views, batches, scoring, recording.add)
        numbers = statistics.number_groups(recording.groups, recording.images)
        if (count := len(set(numbers))) < FOLDS:
            what = "images" if groups is None else "groups"
            raise ValueError(f"tune needs {FOLDS} {what} or more, but data has {count}.")
        with bar("Choosing views", shown=progress):
            validation = CrossValidation(Search(recording, max_views), numbers)
            tuned = validation.tuned(limit, getattr(data, "unlisted", 0))
    return wrapper.with_wrapper(tuned) if isinstance(wrapper, Pipeline) else tuned


def _limit(wrapper: TTAWrapper, max_cost: float | None, budget: float | None) -> CostLimit:
    if budget is not None and isinstance(wrapper, TTAWrapper):
        try:
            wrapper.with_views([], early_exit=True)
        except ValueError:
            raise ValueError(
                f"{option('budget')} is spent by early exit, which needs a classifier whose views "
                f"are merged by their mean. Use {option('max_cost')}."
            ) from None
    return CostLimit._make(
        math.inf if x is None else checks.number(name, x, low=1)
        for name, x in zip(CostLimit._fields, (max_cost, budget))
    )


def _pool(
    wrapper: TTAWrapper | Pipeline, candidates: Report | PolicyLike | None, output: Key
) -> ViewSet:
    """The plain view, the wrapper's own, and the other candidates, all of one weight."""
    if isinstance(candidates, os.PathLike):
        raise TypeError(f"candidates must be a policy or a report of evaluate, not {candidates!r}.")
    if isinstance(candidates, str):
        candidates = aliases.from_text(candidates)
    if isinstance(candidates, Report):
        candidates = sensitivity.as_candidates(candidates.suggestions)
    policy = as_policy([] if candidates is None else candidates)
    if isinstance(wrapper, Pipeline):
        wrapper, policy = wrapper.wrapper, on_true_colours(wrapper, policy)
    own = ViewSet(wrapper, output)
    more = [(*recipe, *own.centre_crop) for recipe in policy.recipes]
    return ViewSet(wrapper.with_views(Views([*own.recipes, *more])), output)


class Spending(NamedTuple):
    """What a mix takes for an image, in the mean."""

    passes: float
    cost: float
    threshold: float | None = None  # Of early exit.


class Judgement(NamedTuple):
    gain: Gain  # Of the mixes that were found within one limit, each on the fold it did not see.
    holds_up: bool


class CrossValidation:
    """Repeats a search without each fold of the images, and scores its choice on that fold."""

    def __init__(self, search: Search, groups: np.ndarray) -> None:
        self.search, self.scorer, self.groups = search, search.scorer, groups
        folds = statistics.split(groups, FOLDS, seed=1)
        self.training_sets = [folds != fold for fold in range(FOLDS)]
        self.all_images = np.ones(len(groups), bool)
        self.plain_rows = search.rows([search.plain], self.scorer)[search.plain]
        self.scorer.require_score(self.plain_rows)

    def tuned(self, limit: CostLimit, unlisted: int) -> TTAWrapper:
        """The wrapper that is adopted, with its `tuning`."""
        search, recording = self.search, self.search.recording
        dearest = sorted(search.costs.values())[-search.max_views :]
        top = min(limit.max_cost, sum(dearest) * len(search.plain.members))
        least = 1 if search.views.can_drop_members else len(search.plain.members)
        lower_limits = [CostLimit(cost) for cost in LOWER_LIMITS if least <= cost < top]
        subsets = [*self.training_sets, self.all_images]
        *lower_choices, (*by_fold, best) = search.choose([*lower_limits, limit], subsets)
        judgement = self._judge(by_fold, limit)

        # A lower limit is shown if it is the first to reach its mix.
        options: dict[Mix, TuningOption] = {}
        for lower, (*mixes, mix) in zip(lower_limits, lower_choices):
            if mix not in options and (mix != best or limit.budget < search.cost(mix)):
                options[mix] = self._option(mix, lower, self._judge(mixes, lower))
        shown = [*reversed(options.values()), self._option(best, limit, judgement)]

        mix = best if judgement.holds_up or not search.fits(search.plain, limit) else search.plain
        if mix == search.plain and limit.budget < search.cost(mix):
            # An ensemble then exits early, which has a price.
            judgement = self._judge([mix] * FOLDS, limit)
        chosen, gain = self._option(mix, limit, judgement), judgement.gain
        spending = self._spending(mix, limit, self.all_images)
        chosen.wrapper.tuning = Tuning(
            metric=self.scorer.metric,
            unit=self.scorer.unit,
            images=recording.images,
            unlisted=unlisted,
            groups=len(set(recording.groups)) or None,
            ignored=self.scorer.ignored_share(recording.pixels),
            baseline=gain.baseline,
            score=gain.score,
            interval=gain.interval,
            confidence=CONFIDENCE,
            verdict=gain.verdict,
            passes=spending.passes,
            cost=spending.cost,
            folds=FOLDS,
            candidates=len(search.costs),
            left_out={search.views.name_of(view): why for view, why in recording.left_out.items()},
            adopted=mix != search.plain or spending.threshold is not None,
            views=chosen.views,
            members=chosen.members,
            early_exit=spending.threshold,
            options=sorted(shown, key=lambda option: option.cost),
        )
        return chosen.wrapper

    def _option(self, mix: Mix, limit: CostLimit, judgement: Judgement) -> TuningOption:
        views, spending = self.search.views, self._spending(mix, limit, self.all_images)
        if mix == self.search.plain and spending.threshold is None:
            # It is the baseline itself, whatever the folds chose.
            judgement = Judgement(Gain(0, 0, (0, 0)), holds_up=True)
        return TuningOption(
            limit=str(limit),
            cost=spending.cost,
            gain=judgement.gain.score - judgement.gain.baseline,
            interval=judgement.gain.interval,
            views=[(views.name_of(view), weight) for view, weight in mix.weights.items()],
            members=list(mix.members) if len(views.members) > 1 else None,
            holds_up=judgement.holds_up,
            wrapper=views.wrapper_of(mix.weights, mix.members, spending.threshold),
        )

    def _judge(self, mixes: Sequence[Mix], limit: CostLimit) -> Judgement:
        """Within a cost that the user has named, the better bet will do. Other costs need proof.

        A few hundred images often cannot prove a real gain of a point, which would then be lost.
        """
        if limit.budget < math.inf:
            by_fold = [
                self._exit_rows(x, limit, seen) for x, seen in zip(mixes, self.training_sets)
            ]
        else:
            rows = self.search.rows(mixes, self.scorer)
            by_fold = [rows[mix] for mix in mixes]
        held_out = self._held_out(by_fold)
        gain, likely = statistics.compare(
            self.scorer, self.plain_rows, held_out, self.groups, CONFIDENCE, EVIDENCE
        )
        is_smoothed = self.search.smooth_scorer is not self.scorer
        evidence = self._smooth_gain(mixes) if is_smoothed else likely
        if limit == CostLimit():
            return Judgement(gain, evidence.verdict == "helps" and gain.score >= gain.baseline)
        return Judgement(gain, evidence.score > evidence.baseline and likely.verdict != "hurts")

    def _held_out(self, by_fold: Sequence[Counts]) -> Counts:
        """Each image's rows, from the search that did not see it."""
        pairs = zip(by_fold, self.training_sets)
        return np.concatenate([rows[~seen[images_of(rows)]] for rows, seen in pairs])

    def _smooth_gain(self, mixes: Sequence[Mix]) -> Gain:
        plain, scorer = self.search.plain, self.search.smooth_scorer
        rows = self.search.rows([plain, *mixes], scorer)
        held_out = self._held_out([rows[mix] for mix in mixes])
        return next(statistics.compare(scorer, rows[plain], held_out, self.groups, EVIDENCE))

    def _replay(self, mix: Mix, batch: RecordedBatch) -> tuple[np.ndarray, ExitStages]:
        view_passes = self.search.view_passes(mix).items()
        outputs = {pass_: batch.outputs[view, pass_.member].value for pass_, view in view_passes}
        costs = {pass_: batch.costs[view] for pass_, view in view_passes}
        return replay_early_exit(outputs, costs, batch.truth.bound.classes)

    def _spending(self, mix: Mix, limit: CostLimit, seen: np.ndarray) -> Spending:
        """With the threshold of early exit that keeps to the budget on the images `seen`."""
        search = self.search
        if search.cost(mix) <= limit.budget:
            passes = sum(map(search.recording.passes, search.view_passes(mix).values()))
            return Spending(passes, search.cost(mix))
        parts = [self._replay(mix, batch)[1] for batch in search.recording]
        stages = ExitStages._make(np.hstack(values)[:, seen] for values in zip(*parts))
        threshold = stages.threshold_for(limit.budget)
        stops = stages.stops(threshold)
        return Spending(float(stops[0].mean() + 1), float(stages.costs[stops].mean()), threshold)

    def _exit_rows(self, mix: Mix, limit: CostLimit, seen: np.ndarray) -> Counts:
        """The rows of all the images, under the early exit that is set on those `seen`."""
        threshold, parts = self._spending(mix, limit, seen).threshold, []
        for batch in self.search.recording:
            means, stages = self._replay(mix, batch)
            x = means[-1] if threshold is None else means[stages.stops(threshold)]
            parts.append(self.search.record(x, batch, self.scorer))
        return np.concatenate(parts)

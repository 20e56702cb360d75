"""Judges a search by images that had no say in it, and makes a wrapper of its choice."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..wrappers import TTAWrapper
from . import exits, gains
from .exits import Stages
from .metrics.rows import Rows, images_of
from .metrics.scorer import classes_of
from .recording import Recorded
from .report import Tuning
from .report.findings import Option
from .search import Limit, Mix, Search

FOLDS = 5
CONFIDENCE = 0.99  # Of the verdict, as in `evaluate`.
EVIDENCE = 0.9  # Of the intervals that decide whether a choice is adopted.
LADDER = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # The lower limits that are tried as well.


class Spending(NamedTuple):
    """What a mix takes for an image, in the mean."""

    passes: float
    cost: float
    threshold: float | None = None  # Of early exit.


class Judge:
    def __init__(self, search: Search, groups: np.ndarray) -> None:
        self.search, self.scorer, self.groups = search, search.scorer, groups
        folds = gains.deal(groups, FOLDS, seed=1)
        self.subsets = [folds != fold for fold in range(FOLDS)]
        self.everything = np.ones(len(groups), bool)
        self.plain = search.rows([search.plain], self.scorer)[search.plain]
        self.scorer.require_score(self.plain)

    def tuned(self, limit: Limit) -> TTAWrapper:
        search, recording = self.search, self.search.recording
        dearest = sorted(search.costs.values())[-search.max_views :]
        top = min(limit.max_cost, sum(dearest) * len(search.plain.members))
        limits = [*(Limit(cost) for cost in LADDER if cost < top), limit]
        choices = search.choose(limits, [*self.subsets, self.everything])
        *mixes, mix = choices[-1]
        gain = self._gain(mixes, limit)
        if search.fits(search.plain, limit) and not self._is_worth_adopting(mixes, limit):
            mix = search.plain
            if limit.budget < search.cost(mix):  # An ensemble then exits early, which has a price.
                gain = self._gain([mix] * FOLDS, limit)
        # A lower limit is shown if it is the first to reach its mix.
        lower = {found[-1]: (x, found[:-1]) for x, found in zip(limits[-2::-1], choices[-2::-1])}
        options = [
            self._option(best, x, self._gain(folds, x))
            for best, (x, folds) in lower.items()
            if best != choices[-1][-1] or limit.budget < search.cost(best)
        ]
        options.append(self._option(choices[-1][-1], limit, gain))
        chosen = self._option(mix, limit, gain)
        spending = self._spending(mix, limit, self.everything)
        chosen.wrapper.tuning = Tuning(
            metric=self.scorer.metric,
            unit=self.scorer.unit,
            images=recording.images,
            groups=len(set(recording.groups)) or None,
            ignored=self.scorer.ignored_share(recording.census),
            baseline=gain.baseline,
            score=gain.score,
            interval=gain.interval,
            confidence=CONFIDENCE,
            verdict=gain.verdict,
            passes=spending.passes,
            cost=spending.cost,
            folds=FOLDS,
            candidates=len(search.costs),
            left_out={view.name: reason for view, reason in recording.left_out.items()},
            adopted=mix != search.plain or spending.threshold is not None,
            views=chosen.views,
            members=chosen.members,
            early_exit=spending.threshold,
            options=sorted(options, key=lambda option: option.cost),
        )
        return chosen.wrapper

    def _option(self, mix: Mix, limit: Limit, gain: gains.Gain) -> Option:
        subject, spending = self.search.subject, self._spending(mix, limit, self.everything)
        return Option(
            limit=str(limit),
            cost=spending.cost,
            gain=gain.score - gain.baseline,
            interval=gain.interval,
            views=[(subject.views[place].name, weight) for place, weight in mix.weights.items()],
            members=list(mix.members) if len(subject.members) > 1 else None,
            wrapper=subject.narrowed(mix.weights, mix.members, spending.threshold),
        )

    def _held_out(self, results: Sequence[Rows]) -> Rows:
        """Each image's rows, from the search that did not see it."""
        return np.concatenate([x[~seen[images_of(x)]] for x, seen in zip(results, self.subsets)])

    def _is_worth_adopting(self, mixes: Sequence[Mix], limit: Limit) -> bool:
        """Within a cost that the user has named, the better bet will do. Other costs need proof.

        A few hundred images often cannot prove a real gain of a point, which would then be lost.
        """
        plain, scorer = self.search.plain, self.search.smooth_scorer
        rows = self.search.rows([plain, *mixes], scorer)
        held_out = self._held_out([rows[mix] for mix in mixes])
        evidence = gains.compare(scorer, rows[plain], held_out, self.groups, EVIDENCE)
        gain = self._gain(mixes, limit, EVIDENCE)
        if limit == Limit():
            return evidence.verdict == "helps" and gain.score >= gain.baseline
        return evidence.score > evidence.baseline and gain.verdict != "hurts"

    def _gain(
        self, mixes: Sequence[Mix], limit: Limit, confidence: float = CONFIDENCE
    ) -> gains.Gain:
        if limit.budget == math.inf:
            results = list(map(self.search.rows(mixes, self.scorer).__getitem__, mixes))
        else:
            results = [self._exited(mix, limit, seen) for mix, seen in zip(mixes, self.subsets)]
        return gains.compare(
            self.scorer, self.plain, self._held_out(results), self.groups, confidence
        )

    def _replay(self, mix: Mix, batch: Recorded) -> tuple[np.ndarray, Stages]:
        looks = self.search.looks(mix).items()
        outputs = {look: batch.outputs[place, look.member].value for look, place in looks}
        costs = {look: batch.costs[place] for look, place in looks}
        return exits.replay(outputs, costs, classes_of(batch.truth.bound))

    def _spending(self, mix: Mix, limit: Limit, seen: np.ndarray) -> Spending:
        """With the threshold that keeps to the budget on some of the images."""
        if self.search.cost(mix) <= limit.budget:
            return Spending(len(self.search.looks(mix)), self.search.cost(mix))
        parts = [self._replay(mix, batch)[1] for batch in self.search.recording]
        stages = Stages._make(np.hstack(values)[:, seen] for values in zip(*parts))
        threshold = stages.calibrate(limit.budget)
        last = stages.last(threshold)
        return Spending(
            float(last.mean() + 1), float(exits.at(stages.costs, last).mean()), threshold
        )

    def _exited(self, mix: Mix, limit: Limit, seen: np.ndarray) -> Rows:
        threshold, parts = self._spending(mix, limit, seen).threshold, []
        for batch in self.search.recording:
            means, stages = self._replay(mix, batch)
            x = means[-1] if threshold is None else exits.at(means, stages.last(threshold))
            parts.append(self.search.record(x, batch, self.scorer))
        return np.concatenate(parts)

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


class Judgement(NamedTuple):
    """Of the mixes that a search found within one limit, each on the fold that it did not see."""

    gain: gains.Gain
    holds_up: bool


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
        *folds, best = choices[-1]
        judged = self._judged(folds, limit)
        # A lower limit is shown if it is the first to reach its mix.
        lower = {found[-1]: (x, found[:-1]) for x, found in zip(limits[-2::-1], choices[-2::-1])}
        options = [
            self._option(mix, x, self._judged(own_folds, x))
            for mix, (x, own_folds) in lower.items()
            if mix != best or limit.budget < search.cost(mix)
        ]
        options.append(self._option(best, limit, judged))
        mix = best if judged.holds_up or not search.fits(search.plain, limit) else search.plain
        if mix == search.plain and limit.budget < search.cost(mix):
            # An ensemble then exits early, which has a price.
            judged = self._judged([mix] * FOLDS, limit)
        chosen, gain = self._option(mix, limit, judged), judged.gain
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
            left_out={
                search.subject.name_of(x): reason for x, reason in recording.left_out.items()
            },
            adopted=mix != search.plain or spending.threshold is not None,
            views=chosen.views,
            members=chosen.members,
            early_exit=spending.threshold,
            options=sorted(options, key=lambda option: option.cost),
        )
        return chosen.wrapper

    def _option(self, mix: Mix, limit: Limit, judged: Judgement) -> Option:
        subject, spending = self.search.subject, self._spending(mix, limit, self.everything)
        if mix == self.search.plain and spending.threshold is None:
            # It is the baseline itself, whatever the folds chose.
            judged = Judgement(gains.Gain(0, 0, (0, 0)), holds_up=True)
        return Option(
            limit=str(limit),
            cost=spending.cost,
            gain=judged.gain.score - judged.gain.baseline,
            interval=judged.gain.interval,
            views=[(subject.name_of(subject.views[place]), x) for place, x in mix.weights.items()],
            members=list(mix.members) if len(subject.members) > 1 else None,
            holds_up=judged.holds_up,
            wrapper=subject.narrowed(mix.weights, mix.members, spending.threshold),
        )

    def _held_out(self, results: Sequence[Rows]) -> Rows:
        """Each image's rows, from the search that did not see it."""
        return np.concatenate([x[~seen[images_of(x)]] for x, seen in zip(results, self.subsets)])

    def _judged(self, mixes: Sequence[Mix], limit: Limit) -> Judgement:
        """Within a cost that the user has named, the better bet will do. Other costs need proof.

        A few hundred images often cannot prove a real gain of a point, which would then be lost.
        """
        held_out = self._held_out(self._results(mixes, limit))
        gain, likely = (
            gains.compare(self.scorer, self.plain, held_out, self.groups, confidence)
            for confidence in (CONFIDENCE, EVIDENCE)
        )
        is_smoothed = self.search.smooth_scorer is not self.scorer
        evidence = self._smooth_gain(mixes) if is_smoothed else likely
        if limit == Limit():
            return Judgement(gain, evidence.verdict == "helps" and gain.score >= gain.baseline)
        return Judgement(gain, evidence.score > evidence.baseline and likely.verdict != "hurts")

    def _smooth_gain(self, mixes: Sequence[Mix]) -> gains.Gain:
        plain, scorer = self.search.plain, self.search.smooth_scorer
        rows = self.search.rows([plain, *mixes], scorer)
        held_out = self._held_out([rows[mix] for mix in mixes])
        return gains.compare(scorer, rows[plain], held_out, self.groups, EVIDENCE)

    def _results(self, mixes: Sequence[Mix], limit: Limit) -> list[Rows]:
        if limit.budget < math.inf:
            return [self._exited(mix, limit, seen) for mix, seen in zip(mixes, self.subsets)]
        rows = self.search.rows(mixes, self.scorer)
        return [rows[mix] for mix in mixes]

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

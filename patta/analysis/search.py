"""Greedy search for a mix of views within a cost. Picking a view again raises its weight."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.early_exit import most_useful_first
from ..engine.schedule import Look
from .metrics.rows import IMAGE, Rows, images_of
from .metrics.scorer import Scorer
from .recording import Recorded, Recording
from .subject import merged

AT_ONCE = 64  # Mixes that share one reading of the recording, and whose rows are held together.


class Mix(NamedTuple):
    views: tuple[int, ...]  # Candidates by their place, in order, as often as each was picked.
    members: tuple[int, ...]

    @property
    def weights(self) -> dict[int, int]:
        counts = Counter(self.views)
        return {place: count // math.gcd(*counts.values()) for place, count in counts.items()}

    def reduced(self) -> Mix:
        """The same mix with the least weights."""
        return self._replace(views=tuple(Counter(self.weights).elements()))


class Limit(NamedTuple):
    max_cost: float = math.inf
    budget: float = math.inf

    def __str__(self) -> str:
        given = (f"{name}={x:g}" for name, x in self._asdict().items() if x < math.inf)
        return ", ".join(given) or "none"


class Search:
    def __init__(self, recording: Recording, max_views: int) -> None:
        self.recording, self.subject, self.max_views = recording, recording.subject, max_views
        self.costs, self.scorer = recording.costs, recording.scorer
        self.plain = Mix((0,), tuple(self.subject.members))
        self._looks: dict[Mix, dict[Look, int]] = {}
        self.smooth_scorer = self.scorer.smoothed(
            lambda: ((self.merged(self.plain, batch), batch.truth) for batch in recording)
        )

    def cost(self, mix: Mix) -> float:
        return round(sum(self.costs[place] for place in set(mix.views)) * len(mix.members), 6)

    def looks(self, mix: Mix) -> dict[Look, int]:
        """As the tuned wrapper would plan them, each with its candidate's place."""
        if mix not in self._looks:
            views = [self.subject.views[place] for place in mix.weights]
            looks = self.subject.plan.looks_at(views, list(mix.weights.values()))
            places = self.recording.places
            self._looks[mix] = {x: places[x.view] for x in looks if x.member in mix.members}
        return self._looks[mix]

    def merged(self, mix: Mix, batch: Recorded) -> Any:
        outputs = ((x, batch.outputs[place, x.member]) for x, place in self.looks(mix).items())
        return merged(batch.truth.bound, outputs)

    def record(self, x: Any, batch: Recorded, scorer: Scorer) -> Rows:
        rows = scorer.resolve(scorer.record(x, batch.truth))
        rows[:, IMAGE] += batch.start
        return rows

    def rows(self, mixes: Iterable[Mix], scorer: Scorer) -> dict[Mix, Rows]:
        """In one reading of the recording."""
        parts: dict[Mix, list[Rows]] = {mix: [] for mix in mixes}
        for batch in self.recording:
            for mix, found in parts.items():
                found.append(self.record(self.merged(mix, batch), batch, scorer))
        return {mix: np.concatenate(found) for mix, found in parts.items()}

    def fits(self, mix: Mix, limit: Limit) -> bool:
        """Under early exit, every image pays for the first pass."""
        if limit.budget < self.cost(mix):
            looks = self.looks(mix)
            if self.costs[looks[most_useful_first(list(looks))[0]]] > limit.budget:
                return False
        return self.cost(mix) <= limit.max_cost

    def _starts(self) -> list[Mix]:
        """Most kinds need the plain view, which sees everything and settles the result's size."""
        is_free = all(kind.of_whole_image for kind in self.subject.plan.kinds)
        # A centre crop stays in the policy as its baseline, so it runs unless it can weigh 0.
        is_free &= self.subject.is_weighted or not self.subject.recipes[0]
        teams = [self.plain.members]
        teams += [(member,) for member in self.plain.members if self.subject.can_drop_members]
        return [Mix((place,), team) for place in (self.costs if is_free else [0]) for team in teams]

    def _neighbours(self, mix: Mix) -> list[Mix]:
        """With one more pick of a view, or with one member more or less."""
        is_weighted = self.subject.is_weighted
        found = [
            mix._replace(views=tuple(sorted((*mix.views, place))))
            for place in self.costs
            if (is_weighted if place in mix.views else len(set(mix.views)) < self.max_views)
        ]
        for member in self.plain.members if self.subject.can_drop_members else ():
            if team := set(mix.members) ^ {member}:
                found.append(mix._replace(members=tuple(sorted(team))))
        return found

    def choose(self, limits: Sequence[Limit], subsets: Sequence[np.ndarray]) -> list[list[Mix]]:
        """For each limit, the best mix on each subset of the images. The last limit is the widest.

        Each limit follows a path of its own, and may step onto any mix that another path on the
        same images has reached. So a cheap view that is second best alone can still lead the way.
        """
        scores: dict[Mix, list[float]] = {}
        best: dict[tuple[Limit, int], Mix] = {}
        reached = dict.fromkeys(range(len(subsets)), self._starts())

        def merit(mix: Mix, subset: int) -> tuple[float, float]:
            return scores[mix.reduced()][subset], -self.cost(mix)

        for step in range(2 * self.max_views + len(self.plain.members) - 1):
            new = {mix.reduced() for mixes in reached.values() for mix in mixes} - scores.keys()
            scores |= self._scores(sorted(new), subsets)
            for subset, mixes in reached.items():
                followed = set()
                for limit in limits:
                    fitting = [mix for mix in mixes if self.fits(mix, limit)]
                    mix = max(fitting, key=lambda mix: merit(mix, subset), default=None)
                    old = best.get((limit, subset))
                    improved = mix and (not old or merit(mix, subset) > merit(old, subset))
                    if mix and improved:
                        best[limit, subset] = mix
                    # Two views can tie where three have a majority, so a pair is never the end.
                    if mix and (improved or step < 2):
                        followed.add(mix)
                near = sorted({new for mix in followed for new in self._neighbours(mix)})
                reached[subset] = [mix for mix in near if self.cost(mix) <= limits[-1].max_cost]
        return [[best[limit, i].reduced() for i in range(len(subsets))] for limit in limits]

    def _scores(
        self, mixes: Sequence[Mix], subsets: Sequence[np.ndarray]
    ) -> dict[Mix, list[float]]:
        found = {}
        for start in range(0, len(mixes), AT_ONCE):
            for mix, rows in self.rows(mixes[start : start + AT_ONCE], self.smooth_scorer).items():
                scores = [
                    self.smooth_scorer.score(rows[subset[images_of(rows)]]) for subset in subsets
                ]
                found[mix] = [-math.inf if math.isnan(x) else round(x, 9) for x in scores]
        return found

"""Greedy search for a mix of views. Picking a view again raises its weight."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import arrays
from ..engine.looks import Look
from ..kinds.label import Label
from ..merging.merge import takes_weights
from .gains import images_of
from .metrics import IMAGE, Labels, Rows, Scorer
from .recording import Recorded, Recording

Mix = tuple[int, ...]  # Candidates by their place, in order, as often as each was picked.

PLAIN: Mix = (0,)


def weights_of(mix: Mix) -> dict[int, int]:
    counts = Counter(mix)
    return {place: count // math.gcd(*counts.values()) for place, count in counts.items()}


class Search:
    def __init__(
        self, recording: Recording, scorer: Scorer, max_views: int, plain_leads: bool
    ) -> None:
        self.recording, self.scorer, self.subject = recording, scorer, recording.subject
        self.max_views, self.plain_leads = max_views, plain_leads
        kinds = self.subject.plan.kinds
        self.weighted = all(takes_weights(kind.merge_mode) for kind in kinds)
        # Other kinds need the plain view, which sees everything and settles the result's size.
        self.start: Mix = (
            () if all(isinstance(k, Label) for k in kinds) and not plain_leads else PLAIN
        )
        self.width = self._smoothing_width()

    def _smoothing_width(self) -> float:
        """Few answers change between mixes, so a count of them would choose by luck. Counting
        close calls in part uses many more images; the width is by Silverman's rule."""
        if not isinstance(self.scorer, Labels) or self.subject.kind.merge_mode == "vote":
            return 0
        outputs = ((batch.outputs[0].value, batch.truth) for batch in self.recording)
        leads = [self.scorer.leads(x, truth) for x, truth in outputs if arrays.is_float(x)]
        typical = float(np.median(np.concatenate(leads))) if leads else 0
        return 0.58 * typical * self.recording.images**-0.2 if math.isfinite(typical) else 0

    def tasks(self, mix: Mix) -> dict[int, Look]:
        candidates = self.recording.candidates
        return {
            place: Look(candidates[place].view, weight, (index,))
            for index, (place, weight) in enumerate(weights_of(mix).items())
        }

    def merged(self, mix: Mix, batch: Recorded) -> Any:
        if len(set(mix)) == 1:
            return batch.outputs[mix[0]].value
        merge = batch.truth.bound.merger()
        for place, task in self.tasks(mix).items():
            x, seen = batch.outputs[place]
            merge.add(x, task.weight, seen, task.slots)
        return self.subject.result_of(merge)

    def record(self, x: Any, batch: Recorded, smooth: bool) -> Rows:
        if smooth and self.width and isinstance(self.scorer, Labels):
            rows = self.scorer.record_smoothly(x, batch.truth, self.width)
        else:
            rows = self.scorer.record(x, batch.truth)
        rows[:, IMAGE] += batch.start
        return rows

    def rows(self, mixes: Iterable[Mix], smooth: bool) -> dict[Mix, Rows]:
        """In one reading of the recording."""
        parts: dict[Mix, list[Rows]] = {mix: [] for mix in mixes}
        for batch in self.recording:
            for mix, found in parts.items():
                found.append(self.record(self.merged(mix, batch), batch, smooth))
        return {mix: np.concatenate(found) for mix, found in parts.items()}

    def _extensions(self, mix: Mix) -> list[Mix]:
        grown = (tuple(sorted((*mix, place))) for place in range(len(self.recording.candidates)))
        return [
            new
            for new in grown
            if len(set(new)) <= self.max_views
            and (self.weighted or len(set(new)) == len(new))
            and (not self.plain_leads or new.count(0) == max(map(new.count, new)))
        ]

    def choose(self, subsets: Sequence[np.ndarray]) -> list[Mix]:
        """The best mix on each subset of the images. The searches share their trials."""
        paths = dict.fromkeys(range(len(subsets)), self.start)
        plain = self.rows([PLAIN], smooth=True)[PLAIN]
        best = [(self._score(plain, subset), PLAIN) for subset in subsets]
        for _ in range(2 * self.max_views - len(self.start)):
            options = {index: self._extensions(mix) for index, mix in paths.items()}
            rows = self.rows({mix for mixes in options.values() for mix in mixes}, smooth=True)
            paths = {}
            for index, mixes in options.items():
                scored = [(self._score(rows[mix], subsets[index]), mix) for mix in mixes]
                score, mix = max(scored, key=lambda pair: pair[0], default=best[index])
                improved = score > best[index][0] + 1e-9
                if improved:
                    best[index] = score, mix
                # Two views can tie where three have a majority, so a pair is never the end.
                if mixes and (improved or len(mix) < 3):
                    paths[index] = mix
            if not paths:
                break
        return [mix for _, mix in best]

    def _score(self, rows: Rows, subset: np.ndarray) -> float:
        score = self.scorer.score(rows[subset[images_of(rows)]])
        return -math.inf if math.isnan(score) else score

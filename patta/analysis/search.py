"""Keeps every view's outputs, and searches them for the best mix of views within a cost."""

from __future__ import annotations

import copy
import itertools
import math
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from ..arrays.sizes import Size
from ..engine.early_exit import stages
from ..engine.schedule import Pass
from ..kinds.kind import Bound, Value
from ..views.routes import Undone
from .metrics.counts import IMAGE, Counts, images_of
from .metrics.scorer import GroundTruth, Scorer
from .passes import BatchRun, PassOutput, ViewSet, merge_outputs

IN_MEMORY = 256 * 2**20  # Bytes of outputs, beyond which the rest go to disk.
JOINED_VALUES = 2**18  # Batches of class scores are read together until a view has so many.
AT_ONCE = 64  # Mixes that share one reading of the recording, and whose rows are held together.


class RecordedBatch(NamedTuple):
    outputs: dict[tuple[int, int], Undone]  # By view and member.
    truth: GroundTruth
    costs: np.ndarray  # [views, B], for one member in the mean.
    start: int  # How many images came before.


class Recording:
    """The outputs of one pass, on which any mix of views can be tried without the model."""

    scorer: Scorer  # The first output settles it.

    def __init__(self, views: ViewSet, file: IO[bytes]) -> None:
        self.views, self.images, self.pixels = views, 0, Counter[str]()
        self.groups: list[str] = []
        self.left_out: dict[int, str] = {}  # The views that the model cannot take, and why.
        # For each view: the sums over the images, for one member in the mean.
        self._costs, self._passes = np.zeros((2, len(views.view_passes)))
        self._cache = _Cache(file)
        self._batches: list[tuple[int, Bound[Any], np.ndarray, int]] = []

    def costs(self) -> dict[int, float]:
        """The mean cost of each view that the model can take."""
        costs = enumerate(self._costs.tolist())
        return {i: round(cost / self.images, 9) for i, cost in costs if i not in self.left_out}

    def passes(self, view: int) -> float:
        """How often a member runs for a view of one image, in the mean."""
        return round(float(self._passes[view]) / self.images, 9)

    def add(self, run: BatchRun) -> None:
        images, members = run.batch.call.batch, len(self.views.members)
        self.scorer = run.scorer.for_score_only()
        self.scorer.record(run.plain, run.truth)  # Bad targets fail now, not after the last batch.
        self.pixels.update(self.scorer.count_pixels(run.plain, run.truth))
        self.scorer.interpretations(self.pixels)  # It raises as soon as 255 is ambiguous.
        sample, truth = self.scorer.sampler(run.plain, run.truth)
        self._cache.add((truth.targets, truth.size))
        count, costs = 0, np.zeros((len(self._costs), images))
        for pass_, output in itertools.chain(run.plain_outputs, self._other_outputs(run)):
            view = self.views.indices[pass_.view]
            self._cache.add(((view, pass_.member), sample(output)))
            costs[view] += run.cost(pass_) / members
            self._passes[view] += images * run.model_calls(pass_) / members
            count += 1
        bound = copy.copy(run.bound)
        bound.context = bound.context._replace(call=None)  # That holds the images.
        self._batches.append((count, bound, costs, run.batch.start))
        self._costs += costs.sum(1)
        self.images += images
        self.groups += run.batch.groups

    def _other_outputs(self, run: BatchRun) -> Iterator[PassOutput]:
        """A view is left out if the model fails on it, and it has another size than the plain."""
        by_size: dict[Size, list[Pass]] = {}
        for view, view_passes in enumerate(self.views.view_passes[1:], 1):
            if view not in self.left_out:
                by_size.setdefault(run.size_shown(view_passes[0]), []).extend(view_passes)
        yield from run.outputs(by_size.pop(run.size_shown(self.views.plain[0]), []))
        for view_passes in by_size.values():
            yield from run.outputs(view_passes, on_error=partial(self._leave_out, view_passes))

    def _leave_out(self, view_passes: list[Pass], error: Exception) -> None:
        self.left_out |= {self.views.indices[pass_.view]: str(error) for pass_ in view_passes}

    def __iter__(self) -> Iterator[RecordedBatch]:
        """Small batches of class scores are joined, since each costs every trial a fixed time."""
        items, values = iter(self._cache), 0.0
        held: list[RecordedBatch] = []
        for count, bound, costs, start in self._batches:
            targets, size = next(items)
            outputs = dict(itertools.islice(items, count))
            if values >= JOINED_VALUES:
                yield _concatenated(held)
                held, values = [], 0
            plain = next(iter(outputs.values())).value
            values += plain.size if self.scorer.joins_batches else math.inf
            held.append(RecordedBatch(outputs, GroundTruth(targets, bound, size), costs, start))
        yield _concatenated(held)


def _concatenated(batches: list[RecordedBatch]) -> RecordedBatch:
    if len(batches) == 1:
        return batches[0]
    first, last = batches[0], batches[-1]
    outputs = {
        key: Undone(np.concatenate([batch.outputs[key].value for batch in batches]))
        for key in last.outputs
    }
    targets = np.concatenate([batch.truth.targets for batch in batches])
    costs = np.hstack([batch.costs for batch in batches])
    return RecordedBatch(outputs, first.truth._replace(targets=targets), costs, first.start)


class _Cache:
    """`file` is a temporary file of our own, so its pickles are too. Arrays come back read-only."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size, self._on_disk = file, 0, 0
        self._in_memory: list[tuple[bytes, list[bytes]]] = []

    def add(self, item: object) -> None:
        # With the arrays' bytes kept apart, reading an item copies none of them.
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(item, 5, buffer_callback=buffers.append)
        contents = [buffer.raw().tobytes() for buffer in buffers]
        self._size += len(outline) + sum(map(len, contents))
        if self._size <= IN_MEMORY:
            self._in_memory.append((outline, contents))
        else:
            pickle.dump((outline, contents), self._file)
            self._on_disk += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        on_disk = (pickle.load(self._file) for _ in range(self._on_disk))
        for outline, contents in itertools.chain(self._in_memory, on_disk):
            yield pickle.loads(outline, buffers=contents)


class Mix(NamedTuple):
    views: tuple[int, ...]  # By their index, in order, as often as each was picked.
    members: tuple[int, ...]

    @property
    def weights(self) -> dict[int, int]:
        counts = Counter(self.views)
        divisor = math.gcd(*counts.values())
        return {view: count // divisor for view, count in counts.items()}

    def reduced(self) -> Mix:
        """The same mix with the least weights."""
        return self._replace(views=tuple(Counter(self.weights).elements()))


class CostLimit(NamedTuple):
    max_cost: float = math.inf
    budget: float = math.inf

    def __str__(self) -> str:
        given = (f"{name}={x:g}" for name, x in self._asdict().items() if x < math.inf)
        return ", ".join(given) or "none"


class Search:
    """A greedy search, in which picking a view again raises its weight."""

    def __init__(self, recording: Recording, max_views: int) -> None:
        self.recording, self.views, self.max_views = recording, recording.views, max_views
        self.costs = recording.costs()
        self.plain = Mix((0,), tuple(self.views.members))
        self._view_passes: dict[Mix, dict[Pass, int]] = {}
        self.scorer = recording.scorer.interpretations(recording.pixels, complete=True)[-1]
        self.smooth_scorer = self.scorer.smoothed(
            lambda: ((self.merged(self.plain, batch), batch.truth) for batch in recording)
        )

    def cost(self, mix: Mix) -> float:
        return round(sum(self.costs[view] for view in set(mix.views)) * len(mix.members), 6)

    def view_passes(self, mix: Mix) -> dict[Pass, int]:
        """As the tuned wrapper would plan them, each with its view's index."""
        if mix not in self._view_passes:
            views = [self.views.views[view] for view in mix.weights]
            view_passes = self.views.plan.passes_for(views, list(mix.weights.values()))
            self._view_passes[mix] = {
                pass_: self.views.indices[pass_.view]
                for pass_ in view_passes
                if pass_.member in mix.members
            }
        return self._view_passes[mix]

    def merged(self, mix: Mix, batch: RecordedBatch) -> Value:
        outputs = [(x, batch.outputs[view, x.member]) for x, view in self.view_passes(mix).items()]
        return merge_outputs(batch.truth.bound, outputs)

    def record(self, x: Value, batch: RecordedBatch, scorer: Scorer) -> Counts:
        rows = scorer.resolve(scorer.record(x, batch.truth))
        rows[:, IMAGE] += batch.start
        return rows

    def rows(self, mixes: Iterable[Mix], scorer: Scorer) -> dict[Mix, Counts]:
        """Each mix's rows, in one reading of the recording."""
        parts: dict[Mix, list[Counts]] = {mix: [] for mix in mixes}
        for batch in self.recording:
            for mix, found in parts.items():
                found.append(self.record(self.merged(mix, batch), batch, scorer))
        return {mix: np.concatenate(found) for mix, found in parts.items()}

    def fits(self, mix: Mix, limit: CostLimit) -> bool:
        """Under early exit, every image pays for the first view."""
        if limit.budget < self.cost(mix):
            view_passes = self.view_passes(mix)
            first_stage, *_ = stages(list(view_passes))
            if sum(self.costs[view_passes[pass_]] for pass_ in first_stage) > limit.budget:
                return False
        return self.cost(mix) <= limit.max_cost

    def _starts(self) -> list[Mix]:
        """Most kinds need the plain view, which sees everything and settles the result's size."""
        # A centre crop stays in the policy as its baseline, so it runs unless it can weigh 0.
        needs_crop = self.views.centre_crop and not self.views.is_weighted
        firsts = list(self.costs) if self.views.is_classifier and not needs_crop else [0]
        teams = [self.plain.members]
        if self.views.can_drop_members:
            teams += [(member,) for member in self.plain.members]
        return [Mix((view,), team) for view in firsts for team in teams]

    def _neighbours(self, mix: Mix) -> list[Mix]:
        """With one more pick of a view, or with one member more or less."""
        found, has_room = [], len(set(mix.views)) < self.max_views
        for view in self.costs:
            can_pick = self.views.is_weighted if view in mix.views else has_room
            if can_pick:
                found.append(mix._replace(views=tuple(sorted((*mix.views, view)))))
        if self.views.can_drop_members:
            teams = (set(mix.members) ^ {member} for member in self.plain.members)
            found += [mix._replace(members=tuple(sorted(team))) for team in teams if team]
        return found

    def choose(self, limits: Sequence[CostLimit], subsets: Sequence[np.ndarray]) -> list[list[Mix]]:
        """For each limit, the best mix on each subset of the images. The last limit is the widest.

        Each limit follows a path of its own, and may step onto any mix that another path on the
        same images has reached. So a cheap view that is second best alone can still lead the way.
        """
        scores: dict[Mix, list[float]] = {}
        best: dict[tuple[CostLimit, int], Mix] = {}
        reached = dict.fromkeys(range(len(subsets)), self._starts())

        def merit(mix: Mix, subset: int) -> tuple[float, float]:
            return scores[mix.reduced()][subset], -self.cost(mix)

        # Enough steps to add each view and weigh it again, and to drop all members but one.
        step_count = 2 * self.max_views + len(self.plain.members) - 1
        for step in range(step_count):
            new = {mix.reduced() for mixes in reached.values() for mix in mixes} - scores.keys()
            scores |= self._scores(sorted(new), subsets)
            for subset, mixes in reached.items():
                followed = set()
                for limit in limits:
                    fitting = [mix for mix in mixes if self.fits(mix, limit)]
                    if not fitting:
                        continue
                    mix = max(fitting, key=lambda mix: merit(mix, subset))
                    old = best.get((limit, subset))
                    improved = old is None or merit(mix, subset) > merit(old, subset)
                    if improved:
                        best[limit, subset] = mix
                    # Two views can tie where three have a majority, so a pair is never the end.
                    if improved or step < 2:
                        followed.add(mix)
                near = sorted({new for mix in followed for new in self._neighbours(mix)})
                reached[subset] = [mix for mix in near if self.cost(mix) <= limits[-1].max_cost]
        return [[best[limit, i].reduced() for i in range(len(subsets))] for limit in limits]

    def _scores(
        self, mixes: Sequence[Mix], subsets: Sequence[np.ndarray]
    ) -> dict[Mix, list[float]]:
        found, scorer = {}, self.smooth_scorer
        for start in range(0, len(mixes), AT_ONCE):
            for mix, rows in self.rows(mixes[start : start + AT_ONCE], scorer).items():
                scores = [scorer.score(rows[subset[images_of(rows)]]) for subset in subsets]
                found[mix] = [-math.inf if math.isnan(x) else round(x, 9) for x in scores]
        return found

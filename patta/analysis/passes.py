"""The pass over labelled data that `evaluate` and `tune` share: the baseline, then each view.

A `Pass` is the engine's word for one view as one member of an ensemble sees it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Callable, NamedTuple, cast

import numpy as np

from .. import arrays
from ..arrays.sizes import Size
from ..engine import early_exit
from ..engine.ensemble import Ensemble
from ..engine.loop import Loop, Outcome
from ..engine.plan import Composite
from ..engine.schedule import Pass
from ..engine.tiled import TiledModel
from ..engine.tiles import TileLoop
from ..kinds.kind import Bound, Key, Merging, Value
from ..merging.merge import Merge, takes_weights
from ..merging.scores import Classes, require_numbers
from ..models.interface import Model
from ..policies.policy import Recipe, Views, as_policy
from ..storing.policy_files import Chosen
from ..transforms import FiveCrops, Resize
from ..views.geometry import Crop
from ..views.routes import Undone, View
from ..wrappers import TTAWrapper, plan_of
from .data import DataBatch, on_host
from .metrics import scorer_for
from .metrics.scorer import GroundTruth, Scorer, Scoring

PassOutput = tuple[Pass, Undone]


class ViewSet:
    """A wrapper's distinct views, and the output that is scored. View 0 is the baseline."""

    def __init__(self, wrapper: TTAWrapper, output: Key) -> None:
        self.wrapper, self.plan = wrapper, plan_of(wrapper)
        keys = list(self.plan.outputs.keys) if self.plan.outputs else []
        if output not in keys and (output is not None or len(keys) > 1):
            raise ValueError(f"output={output!r} must say which to score of the outputs {keys}.")
        self.output_index = 0 if output is None else keys.index(output)
        self.is_weighted = all(takes_weights(kind.merge_mode) for kind in self.plan.kinds)
        self.is_classifier = all(kind.of_whole_image for kind in self.plan.kinds)
        members = wrapper.model.models if isinstance(wrapper.model, Ensemble) else ()
        self.can_drop_members = len(members) == len(self.plan.ensemble)

        policy = as_policy(wrapper.transforms)
        self.centre_crop = _centre_crop(policy) if self.is_classifier else ()
        self.plain = self.plan.passes_for(Views([self.centre_crop]).views, [1])
        self.members = [pass_.member for pass_ in self.plain]
        by_view: dict[View, list[Pass]] = {self.plain[0].view: []}
        for pass_ in self.plan.passes:
            by_view.setdefault(pass_.view, []).append(pass_)
        self.indices = {view: index for index, view in enumerate(by_view)}
        self.view_passes = list(by_view.values())  # For each view, by member.
        if not self.view_passes[0]:  # A baseline that is no view of the policy has no weight in it.
            self.view_passes[0] = [pass_._replace(weight=0, places=()) for pass_ in self.plain]
        others = (policy.recipes[view_passes[0].places[0]] for view_passes in self.view_passes[1:])
        self.recipes = [self.centre_crop, *others]
        self.views = Views(self.recipes).views

    def name_of(self, index: int) -> str:
        """Beside a centre crop, the unchanged image is not the plain view."""
        name = self.views[index].name
        return "whole image" if self.centre_crop and name == "plain" else name

    def wrapper_of(
        self, weights: Mapping[int, int], members: Sequence[int], threshold: float | None
    ) -> TTAWrapper:
        """A wrapper with some of the views and members, which exits early at the threshold."""
        if self.centre_crop:
            weights = {0: 0, **weights}  # A centre crop stays the baseline, even if it is not run.
        wrapper = self.wrapper.with_views(
            Views(self.recipes[index] for index in weights),
            weights=None if set(weights.values()) == {1} else weights.values(),
            early_exit=False if threshold is None else threshold,
        )
        if self.can_drop_members:
            ensemble = cast(Ensemble, wrapper.model)
            models, shares = ensemble.models, ensemble.weights
            wrapper.model = Chosen(
                [models[i] for i in members], weights=shares and [shares[i] for i in members]
            )
        return wrapper


def _centre_crop(policy: Views) -> Recipe:
    """A classifier that is shown crops was made for their size, so its plain view is the centre.

    A policy that has the whole image too keeps that as its plain view, unless it starts with the
    centre crop.
    """
    cropped = (recipe for recipe, view in zip(policy.recipes, policy.views) if view.has(Crop))
    centre = tuple(
        (transform, transform.check("centre") if isinstance(transform, FiveCrops) else value)
        for transform, value in next(cropped, ())
        if isinstance(transform, (FiveCrops, Resize))
    )
    has_whole = any(not view.steps for view in policy.views)
    return () if has_whole and Views([centre]).views[0] != policy.views[0] else centre


def run_batches(
    views: ViewSet,
    batches: Iterable[DataBatch],
    scoring: Scoring,
    consume: Callable[[BatchRun], None],
) -> None:
    """Run each batch's baseline, and let `consume` run the other views on the same engine."""
    scorer: Scorer | Scoring = scoring  # The first output shows which scorer suits the options.
    for batch in batches:
        with views.plan.running(batch.call) as engine:
            run = BatchRun(views, engine, batch, scorer)
            scorer = run.scorer
            consume(run)
            del run  # Its outputs must be gone before the next batch's are made.


class BatchRun:
    """One batch on its way through the engine. The baseline runs at once, and is timed apart."""

    def __init__(
        self, views: ViewSet, engine: Loop, batch: DataBatch, scorer: Scorer | Scoring
    ) -> None:
        self.views, self.engine, self.batch = views, engine, batch
        self.bound = engine.bounds[views.output_index]
        self.seconds = 0.0  # Of the work that the wrapper itself would do.
        self.plain_outputs = list(self.outputs(views.view_passes[0]))
        self.plain_seconds = self.seconds
        if not views.view_passes[0][0].weight:
            self.seconds = 0.0
        self.plain = self.merge_members(self.plain_outputs)
        if isinstance(scorer, Scoring):
            scorer = scorer_for(scorer, self.plain, self.bound)
        self.scorer, size = scorer, batch.call.size
        self.truth = GroundTruth(scorer.read(batch.targets, self.plain), self.bound, size)

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started

    def outputs(
        self, view_passes: Sequence[Pass], on_error: Callable[[Exception], None] | None = None
    ) -> Iterator[PassOutput]:
        """Each pass's undone output. If the model fails, `on_error` is told and the run ends."""
        stream = self.engine.run(view_passes)
        for _ in view_passes:
            try:
                with self.timed():
                    pass_, outputs = next(stream)
                    output = Undone(*map(on_host, outputs[self.views.output_index]))
            except Exception as error:  # A live model may refuse a size in any way.
                if on_error is None:
                    raise
                on_error(error)
                return
            require_numbers(output.value)
            yield pass_, output

    def merge_members(self, outputs: list[PassOutput]) -> Value:
        """Merge the members' outputs for one view. Scorers mask the parts that it did not see."""
        seen = self.plain_outputs[0][1].seen
        whole = [Undone(output.value, seen) for _, output in outputs]
        return merge_outputs(self.bound, list(zip(self.views.plain, whole)))

    def size_shown(self, pass_: Pass) -> Size:
        """What the member gets of the images, after any preprocessing of its own."""
        return pass_.size_for(self.views.plan.ensemble[pass_.member].model, self.batch.call.size)

    def cost(self, pass_: Pass) -> float:
        """The pixels that the member sees, over those of its plain view."""
        plain = self.views.plain[0]._replace(member=pass_.member)
        return math.prod(self.size_shown(pass_)) / math.prod(self.size_shown(plain))

    def model_calls(self, pass_: Pass) -> int:
        """How often the member runs for one image: once, or once for each tile."""
        model, size, tiles = self.engine.members[pass_.member], self.batch.call.size, 1
        if isinstance(self.engine, TileLoop):  # The engine cuts these tiles before it shows a view.
            size, tiles = self.engine.grid.tile, len(list(self.engine.grid.corners()))
        return tiles * _count_tiles(model, pass_.size_for(model, size))


def _count_tiles(model: Model, size: Size) -> int:
    if isinstance(model, TiledModel):
        grid = model.tiling.grid(size)
        return len(list(grid.corners())) * _count_tiles(model.model, grid.tile)
    return _count_tiles(model.model, size) if isinstance(model, Composite) else 1


def merge_outputs(bound: Bound[Any], outputs: Sequence[PassOutput]) -> Value:
    """A single output stays as it is."""
    if len(outputs) == 1:
        return outputs[0][1].value
    merge = bound.merger()
    for pass_, (x, seen) in outputs:
        merge.add(x, pass_.weight, seen, pass_.slots)
    return result_of(merge, bound)


def result_of(merge: Merging, bound: Bound[Any]) -> Value:
    """On the scale of one view, where a threshold has its meaning."""
    return on_host(Outcome.of(bound, merge).mean)


class ExitStages(NamedTuple):
    """Each image after its first pass, its first two, and so on. All are `[passes, B]`."""

    margins: np.ndarray
    shares: arrays.Array  # Of the whole weight.
    costs: np.ndarray

    def stops(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """The index of the stage at which each image exits."""
        settled = early_exit.is_settled(self.margins, self.shares, threshold)
        settled[-1] = True
        return settled.argmax(0), np.arange(settled.shape[1])

    def threshold_for(self, budget: float) -> float:
        """The highest threshold, to six decimals, at which the mean cost is within the budget."""
        low, high = 0, int(1e6 / (1 - self.shares[:-1].max(initial=0))) + 1
        while high - low > 1:
            middle = (low + high) // 2
            if self.costs[self.stops(middle / 1e6)].mean() <= budget:
                low = middle
            else:
                high = middle
        return low / 1e6


def replay_early_exit(
    outputs: Mapping[Pass, np.ndarray], costs: Mapping[Pass, Any], classes: Classes
) -> tuple[np.ndarray, ExitStages]:
    """One batch's mean at each stage, and the stages. `costs` are in the plan's order."""
    stages, merge, means = early_exit.stages(list(costs)), Merge("mean"), []
    for stage in stages:
        for pass_ in stage:
            merge.add(outputs[pass_], pass_.weight)
        means.append(merge.result())
    margins = np.stack([early_exit.margins(mean, classes) for mean in means])
    done = np.cumsum([sum(pass_.weight for pass_ in stage) for stage in stages])[:, None]
    spent = np.cumsum([sum(np.ravel(costs[pass_]) for pass_ in stage) for stage in stages], 0)
    return np.stack(means), ExitStages(*np.broadcast_arrays(margins, done / done[-1], spent))

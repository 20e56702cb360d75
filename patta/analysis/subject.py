"""What evaluation and tuning need to know of a wrapper: an output, its views and a baseline."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from .. import arrays
from ..arrays.sizes import Size
from ..engine.ensemble import Ensemble
from ..engine.loop import Engine
from ..engine.outcomes import Outcome
from ..engine.schedule import Look
from ..kinds.kind import Bound, Key
from ..merging.merge import takes_weights
from ..policies.policy import Recipe, Views, as_policy
from ..storing.members import Chosen
from ..transforms import FiveCrops, Resize
from ..views.geometry import Crop
from ..views.routes import Undone, View
from ..wrappers import TTAWrapper, plan_of

Outputs = list[tuple[Look, Undone]]  # Of one view, by member.


class Subject:
    def __init__(self, wrapper: TTAWrapper, output: Key) -> None:
        self.wrapper, self.plan = wrapper, plan_of(wrapper)
        keys = list(self.plan.outputs.keys) if self.plan.outputs else []
        if output not in keys and (output is not None or len(keys) > 1):
            raise ValueError(f"output={output!r} must say which to score of the outputs {keys}.")
        self.index = 0 if output is None else keys.index(output)
        policy = as_policy(wrapper.transforms)
        plain = _centre_crop(policy) if all(x.of_whole_image for x in self.plan.kinds) else ()
        self.plain = self.plan.looks_at(Views([plain]).views, [1])
        self.members = [look.member for look in self.plain]
        # A baseline that is no view of the policy has no weight in it.
        looks: dict[View, list[Look]] = {self.plain[0].view: []}
        for look in self.plan.looks:
            looks.setdefault(look.view, []).append(look)
        unused = [look._replace(weight=0, places=()) for look in self.plain]
        self.looks = [found or unused for found in looks.values()]  # By view, the baseline first.
        self.recipes = [plain, *(policy.recipes[look.places[0]] for look, *_ in self.looks[1:])]
        self.views = Views(self.recipes).views
        self.is_weighted = all(takes_weights(kind.merge_mode) for kind in self.plan.kinds)

    def name_of(self, view: View) -> str:
        """Beside a centre crop, the unchanged image is not the plain view."""
        return "whole image" if self.recipes[0] and view.name == "plain" else view.name

    @property
    def can_drop_members(self) -> bool:
        model = self.wrapper.model
        return isinstance(model, Ensemble) and len(model.models) == len(self.plan.ensemble)

    def narrowed(
        self, weights: Mapping[int, int], members: Sequence[int], early_exit: float | None
    ) -> TTAWrapper:
        """A wrapper with some of the views, given by their places, and some of the members."""
        if self.recipes[0]:
            weights = {0: 0, **weights}  # A centre crop stays the baseline, even if it is not run.
        wrapper = self.wrapper.with_views(
            Views(self.recipes[place] for place in weights),
            weights=None if set(weights.values()) == {1} else weights.values(),
            early_exit=False if early_exit is None else early_exit,
        )
        if self.can_drop_members:
            ensemble = cast(Ensemble, wrapper.model)
            models, shares = ensemble.models, ensemble.weights
            wrapper.model = Chosen(
                [models[i] for i in members], weights=shares and [shares[i] for i in members]
            )
        return wrapper

    def size_shown(self, look: Look, size: Size) -> Size:
        """What the member gets of an image of this size, after any preprocessing of its own."""
        return look.size_for(self.plan.ensemble[look.member].model, size)

    def cost(self, look: Look, size: Size) -> float:
        """The pixels that the member sees, over those of its plain view."""
        plain = self.plain[0]._replace(member=look.member)
        return math.prod(self.size_shown(look, size)) / math.prod(self.size_shown(plain, size))

    def run(self, engine: Engine, looks: Sequence[Look]) -> Iterator[tuple[Look, Undone]]:
        for look, outputs in engine.run(looks):
            yield look, Undone(*map(_on_host, outputs[self.index]))

    def of_all_members(self, bound: Bound[Any], outputs: Outputs, plain: Outputs) -> Any:
        """Their answer to one view, as if it saw what the plain one does. Scorers mask the rest."""
        whole = (Undone(output.value, plain[0][1].seen) for _, output in outputs)
        return merged(bound, zip(self.plain, whole))


def _centre_crop(policy: Views) -> Recipe:
    """A classifier that is shown crops was made for their size, so its plain view is the centre.

    A policy that has the whole image too keeps that as its plain view, unless it starts with the
    centre crop.
    """
    cropped = [recipe for recipe, view in zip(policy.recipes, policy.views) if view.has(Crop)]
    centre = tuple(
        (t, t.check("centre") if isinstance(t, FiveCrops) else value)
        for recipe in cropped[:1]
        for t, value in recipe
        if isinstance(t, (FiveCrops, Resize))
    )
    has_whole = any(not view.steps for view in policy.views)
    return () if has_whole and Views([centre]).views[0] != policy.views[0] else centre


def merged(bound: Bound[Any], outputs: Iterable[tuple[Look, Undone]]) -> Any:
    """A single output stays as it is."""
    outputs = list(outputs)
    if len(outputs) == 1:
        return outputs[0][1].value
    merge = bound.merger()
    for look, (x, seen) in outputs:
        merge.add(x, look.weight, seen, look.slots)
    return result_of(merge, bound)


def result_of(merge: Any, bound: Bound[Any]) -> Any:
    """A sum is scored as a mean, so that a threshold keeps its meaning."""
    return _on_host(Outcome.of(bound, merge).mean)


def _on_host(x: Any) -> Any:
    return arrays.to_numpy(x) if arrays.is_array(x) else x

"""Builds the wrapper that a pipeline's options, policy and configs describe."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple, cast

from ...engine.ensemble import Ensemble
from ...engine.sweep import Tiling
from ...kinds.kind import Pairs
from ...kinds.outputs import Outputs
from ...merging.merge import MergeMode
from ...merging.scores import Activation, Threshold
from ...models.interface import ModelLike
from ...policies.policy import PolicyLike, Recipe, Views
from ...storing.policy_files import load_policy
from ...support import checks
from ...transforms import Resize, Scale
from ...views.geometry import Crop
from ...views.routes import View
from ...views.steps import Step
from ...wrappers import TTAWrapper, plan_of
from ..images import Location
from ..layout import Layout
from ..options import option
from ..result import Task
from ..tasks import TASKS, check_options
from . import alias_text
from .cropping import as_zooms
from .members import Members
from .overrides import Overrides
from .prepared import Prepared
from .tiles import tiled


class Wrapping(NamedTuple):
    """The options that a policy file holds. None or False is one that was not given."""

    merge: MergeMode | None
    activation: Activation
    flip_pairs: Pairs | None
    early_exit: bool | float
    scaled: bool
    multi_label: bool
    threshold: Threshold | None
    output_index: int | None
    pad_to_multiple: int | None
    iou_threshold: float | None
    score_floor: float | None
    value_range: Sequence[float] | None
    channels_last: bool | None

    def build(
        self,
        members: Members,
        transforms: PolicyLike | Location,
        name: str | None,
        overrides: Overrides,
    ) -> tuple[TTAWrapper, type[Task]]:
        """A wrapper of the bare models. What the configs say holds under any policy."""
        first, is_file = members.each[0], alias_text.is_file(transforms)
        wrapper, task = self._as_given(members.model, transforms, name or members.task())
        multiples = (member.config.pad_to_multiple for member in members)
        wrapper.pad_to_multiple = math.lcm(wrapper.pad_to_multiple, *multiples)
        limits = [wrapper.max_batch, *(member.config.max_batch for member in members)]
        wrapper.max_batch = min(filter(None, limits), default=None)

        outputs = Outputs.of(wrapper.outputs)
        (kind,), said = outputs.kinds, members.kind_options()
        if task.name != first.config.task:
            said = {key: x for key, x in said.items() if key in task.options}
        if not is_file and self.value_range is None:
            said |= task.kind_defaults(overrides.normalize(first.config))
        own = {*kind.options(), *_given(self._asdict())}
        kind = replace(kind, **{key: x for key, x in said.items() if key not in own})
        wrapper.outputs = outputs.arrange([kind])

        mirrors = any(view.reflects for view in wrapper.transforms.views)
        if task.needs_flip_pairs and mirrors and not (is_file or "flip_pairs" in {*own, *said}):
            raise ValueError(
                f"This policy mirrors the image. Say with {option('flip_pairs')} which points "
                "swap sides: [(1, 2), (3, 4)] or [] in Python, and 1-2,3-4 or none as a flag."
            )
        for member in members if outputs.keys == [None] else ():
            if member.saved:
                task.check_outputs(member.saved.program, kind)
        return wrapper, task

    def _as_given(
        self, model: ModelLike, transforms: PolicyLike | Location, name: str | None
    ) -> tuple[TTAWrapper, type[Task]]:
        task = None if name is None else TASKS[checks.choice("task", name, TASKS)]
        given = _given(self._asdict())
        if alias_text.is_file(transforms):
            for key in given:
                raise ValueError(f"Leave out {option(key)}: the file {transforms} settles it.")
            return _from_file(model, transforms, task)
        if task is None:
            raise ValueError(f"Say what the model does with {option('task')}: {', '.join(TASKS)}.")
        check_options(task, given)
        of_kind = {field.name for field in fields(task.kind_type)}
        if self.channels_last and "channels_last" not in of_kind:
            raise ValueError(f"{option('channels_last')} does not apply to the task {task.name}.")
        kind = task.kind_type(**{key: x for key, x in given.items() if key in of_kind})
        is_text = isinstance(transforms, str)
        wrapper = TTAWrapper(
            model,
            alias_text.of_aliases(str(transforms)) if is_text else cast(PolicyLike, transforms),
            kind if self.output_index is None else {self.output_index: kind},
            merge_mode=self.merge or "mean",
            early_exit=self.early_exit,
            pad_to_multiple=given.get("pad_to_multiple", 1),
        )
        return wrapper, task


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: x for key, x in options.items() if x is not None and x is not False}


def _from_file(
    model: ModelLike, path: Any, said: type[Task] | None
) -> tuple[TTAWrapper, type[Task]]:
    wrapper = load_policy(path, model)
    kind, *others = plan_of(wrapper).kinds
    tasks = [task for task in TASKS.values() if type(kind) is task.kind_type]
    if others or not tasks:
        raise ValueError(f"{path} must be for one output, of a task among {', '.join(TASKS)}.")
    if said not in (None, *tasks):
        raise ValueError(f"{path} is for the task {tasks[0].name}, not {said and said.name}.")
    if said is None and tasks[1:] and kind.is_map:  # They would write different files.
        names = ", ".join(task.name for task in tasks)
        raise ValueError(f"{path} suits several tasks. Say which with {option('task')}: {names}.")
    return wrapper, said or tasks[0]


def fit_members(
    wrapper: TTAWrapper,
    members: Members,
    layouts: Sequence[Layout],
    steps: Sequence[tuple[Step, ...]],
    tiling: Tiling | None,
    has_extras: bool,
) -> tuple[View, Layout]:
    """Put all members in the wrapper. Gives the preprocessing before it, and what that must give.

    Steps that all members share run in the reading threads, and others inside the wrapper.
    """
    if not tiling and any(any(layout.size) for layout in layouts):
        _zoom_in_place_of_scales(wrapper)
    shared, models = steps[0] if len(set(steps)) == 1 else (), []
    for member, layout, own in zip(members, layouts, steps):
        model = tiled(member.model, tiling, layout, wrapper) if tiling else member.model
        is_ready = shared and (member.specs or not has_extras)
        models.append(model if is_ready else Prepared(model, () if shared else own))
    if len(models) > 1 or models[0] is not members.each[0].model:
        wrapper.model = Ensemble(models, weights=members.weights) if models[1:] else models[0]
    # Beside a crop, the whole image is only a candidate, which `tune` leaves out if it cannot run.
    views = [look.view for look in plan_of(wrapper).looks]
    is_shown = shared and not tiling and View() in views
    is_shown = is_shown and not any(view.has(Crop) for view in views)
    layout = layouts[0] if is_shown else layouts[0]._replace(size=(None, None))
    return View(shared, "preprocessing"), layout


def _zoom_in_place_of_scales(wrapper: TTAWrapper) -> None:
    """For a model that was saved for one size. A view that sets its own size stays as it is."""

    def zoomed(recipe: Recipe) -> Recipe:
        if any(isinstance(t, Resize) for t, _ in recipe) or Views([recipe]).views[0].has(Crop):
            return recipe
        return as_zooms(recipe)

    recipes = wrapper.transforms.recipes
    if any(isinstance(transform, Scale) for recipe in recipes for transform, _ in recipe):
        wrapper.transforms = Views(map(zoomed, recipes))

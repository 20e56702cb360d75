"""Builds the wrapper that a pipeline's options, policy and configs describe."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, cast

from ..arrays.sizes import Size
from ..engine.tiling import Tiled
from ..kinds.kind import Output, Pairs
from ..kinds.outputs import Kinds, Outputs
from ..merging.merge import MergeMode
from ..merging.scores import Activation, Threshold
from ..models.interface import ModelLike
from ..policies.policy import PolicyLike
from ..storing.policy_files import load_policy
from ..support import checks
from ..transforms import Resize
from ..wrappers import TTAWrapper, plan_of
from . import alias_text
from .images import Location
from .members import Layout
from .results import Task
from .tasks import TASKS
from .toolkits.config import Config
from .values import option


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

    def build(
        self, model: ModelLike, transforms: PolicyLike | Location, name: str | None
    ) -> tuple[TTAWrapper, type[Task]]:
        """`name` is the task's, if the user or a config has said it."""
        task = None if name is None else TASKS[checks.choice("task", name, TASKS)]
        given = were_given(self._asdict())
        if alias_text.is_file(transforms):
            for key in given:
                raise ValueError(f"Leave out {option(key)}: the file {transforms} settles it.")
            return _from_file(model, transforms, task)
        if task is None:
            raise ValueError(f"Say what the model does with {option('task')}: {', '.join(TASKS)}.")
        check_options(task, given)
        of_kind = {field.name for field in fields(task.kind_type)}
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
        mirrors = any(view.reflects for view in wrapper.transforms.views)
        if task.needs_flip_pairs and mirrors and self.flip_pairs is None:
            raise ValueError(
                f"This policy mirrors the image. Say with {option('flip_pairs')} which points "
                "swap sides: [(1, 2), (3, 4)] or [] in Python, and 1-2,3-4 or none as a flag."
            )
        return wrapper, task


def were_given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: x for key, x in options.items() if x is not None and x is not False}


def check_options(task: type[Task], given: dict[str, Any]) -> None:
    for key in given:
        if key not in task.options and any(key in other.options for other in TASKS.values()):
            raise ValueError(f"{option(key)} does not apply to the task {task.name}.")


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
    return wrapper, said or tasks[0]


def _with_kind(outputs: Kinds, kind: Output) -> Kinds:
    return Outputs.of(outputs).arrange([kind])


def complete(wrapper: TTAWrapper, configs: Sequence[Config], layout: Layout) -> None:
    """Add what the models' files say, which holds under any policy."""
    multiples = (config.pad_to_multiple for config in configs)
    wrapper.pad_to_multiple = math.lcm(wrapper.pad_to_multiple, *multiples)
    wrapper.data_format = layout.data_format
    (kind,) = Outputs.of(wrapper.outputs).kinds
    said = {key: x for key, x in configs[0].kind_options if key in vars(kind)}
    wrapper.outputs = _with_kind(wrapper.outputs, replace(kind, **{**said, **kind.options()}))


@dataclass(frozen=True)
class Tiling:
    tile: Size
    overlap: float

    def around(self, model: ModelLike, layout: Layout, wrapper: TTAWrapper) -> Tiled:
        """Each tile is resized to the size that the model was saved for, and padded if need be."""
        size = tuple(saved or side for saved, side in zip(layout.size, self.tile))
        if size != self.tile or wrapper.pad_to_multiple > 1:
            model = TTAWrapper(
                model,
                [] if size == self.tile else Resize([size], interpolation="linear"),
                _with_kind(wrapper.outputs, Outputs.of(wrapper.outputs).kinds[0].unactivated()),
                pad_to_multiple=wrapper.pad_to_multiple,
                data_format=layout.data_format,
            )
        return Tiled(model, self.tile, self.overlap, data_format=layout.data_format)

"""A model with preprocessing of its own, for an ensemble whose members' configs differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...engine.plan import Composite, Member, members_of, untiled
from ...engine.sweep import Tiling
from ...kinds.outputs import Outputs
from ...models.calls import Call
from ...models.interface import Model, ModelLike, Native, adapt
from ...views.routes import View
from ...views.steps import Step


class Prepared(Native):
    """A wrapper puts `steps` before each view, so the way back ends in the image's own pixels."""

    def __init__(self, model: ModelLike, steps: tuple[Step, ...]) -> None:
        super().__init__()
        self.model, self.steps = model, steps

    def _interface(self) -> Model:
        return _Prepared(adapt(self.model), self.steps)


@dataclass(frozen=True)
class _Prepared(Composite):
    model: Model
    before: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        for name in ("input_specs", "on_gpu", "channels_last", "on_runtime"):
            vars(self)[name] = getattr(self.model, name)

    def members(self, outputs: Outputs | None) -> list[Member]:
        inner = members_of(self.model, outputs)
        return [Member(replace(self, model=each.model), each.share) for each in inner]

    def untiled(self, outputs: Outputs, views: Sequence[View]) -> tuple[Tiling, Model] | None:
        """Steps that move nothing can wait until a tile is cut."""
        found = None if View(self.before).moves else untiled(self.model, outputs, views)
        return found and (found[0], replace(self, model=found[1]))

    def accept(self, call: Call) -> Call:
        """A live model, too, only gets the toolkit's inputs that it names."""
        extras = {name: x for name, x in call.extras.items() if name in self.extra_names()}
        return replace(call, extras=extras, as_dict=False)

    def run(self, call: Call) -> Any:
        return self.model.run(call)

    def traceable(self) -> Model:
        return replace(self, model=self.model.traceable())

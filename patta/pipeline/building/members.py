"""A pipeline's models, with their configs and the input that they take."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, Union

from ...engine.ensemble import Ensemble
from ...engine.plan import Composite
from ...engine.tiling import Tiled
from ...models.files import SavedModel
from ...models.interface import ModelLike, adapt
from ...models.loading import load_model
from ...models.specs import InputSpec
from ...storing.policy_files import chosen_among
from .. import toolkits
from ..images import Location
from ..layout import Layout
from ..options import option
from ..preprocessing import Normalize
from ..toolkits.config import Config

ModelOrPath = Union[Location, ModelLike]
Said = TypeVar("Said")


class Runtime(NamedTuple):
    """The options of `load_model`."""

    backend: str = "auto"
    device: str | None = None
    threads: int | None = None
    precision: str = "fp32"

    def load(self, path: Location, any_size: bool) -> ModelLike:
        return load_model(path, check_shape=not any_size, **self._asdict())

    def require_defaults(self) -> None:
        for name, value, default in zip(self._fields, self, Runtime()):
            if value != default:
                raise ValueError(
                    f"{name}= only applies to a model that is given by its path. Give it to "
                    "load_model or to accelerate instead."
                )


@dataclass(frozen=True)
class Configured:
    """One of a pipeline's models, with its config."""

    model: ModelLike
    saved: SavedModel | None
    config: Config

    @classmethod
    def of(cls, model: ModelLike, config: Location | None, no_config: bool) -> Configured:
        """A model inside a wrapper or an ensemble counts as live, as they change what it does."""
        inside = adapt(model)
        saved, found = None if isinstance(inside, Composite) else inside.saved, Config()
        if config is not None:
            found = toolkits.read(Path(config))
        elif inside.saved and not no_config and (saved or isinstance(model, Tiled)):
            found = toolkits.find(inside.saved.path.parent)
            if found.path and not saved:
                raise ValueError(
                    f"Tiled hides the config {found.path}. Give Pipeline the model itself, with "
                    f"{option('tile')}."
                )
        return cls(model, saved, found.for_model(saved) if saved else found)

    @property
    def specs(self) -> Sequence[InputSpec]:
        """As they were saved; none for a live model."""
        return self.saved.program.inputs if self.saved else adapt(self.model).input_specs

    def second_input(self, extras: Sequence[str]) -> str | None:
        """The name of the input for a second image, if the model needs one."""
        images = [name for name in adapt(self.model).required_inputs() if name not in extras]
        return images[1] if len(images) == 2 else None

    def image_spec(self, extras: Sequence[str], channels: int = 3) -> InputSpec:
        """A live model is taken to want so many channels, first."""
        images = [spec for spec in self.specs if spec.name not in extras]
        if not self.specs:
            return InputSpec("image", (None, channels, None, None), "float32")
        if len(images) > 2 or len({x.shape for x in images}) != 1 or len(images[0].shape) != 4:
            found = {spec.name: list(spec.shape) for spec in self.specs}
            raise ValueError(
                f"The model must take one batch of 2-D images, or two alike, but takes {found}."
            )
        return images[0]


@dataclass(frozen=True)
class Members:
    each: Sequence[Configured]
    weights: Sequence[float] | None

    @classmethod
    def open(
        cls,
        given: ModelOrPath | Sequence[ModelOrPath],
        runtime: Runtime,
        any_size: bool,
        config: Location | None,
        no_config: bool,
    ) -> Members:
        sources: Sequence[Any] = given if isinstance(given, (list, tuple)) else [given]
        weights = None
        if isinstance(given, Ensemble):
            sources, weights = given.models, given.weights
        if not sources:
            raise ValueError("A Pipeline needs at least one model, but the list is empty.")
        if config is not None and no_config:
            raise ValueError(f"Give {option('config')} or {option('no_config')}, not both.")
        if not any(isinstance(source, (str, os.PathLike)) for source in sources):
            runtime.require_defaults()

        def opened(source: ModelOrPath) -> Configured:
            if not isinstance(source, (str, os.PathLike)):
                return Configured.of(source, config, no_config)
            member = Configured.of(runtime.load(source, any_size), config, no_config)
            is_free = member.config.any_size and not any_size
            return replace(member, model=runtime.load(source, True)) if is_free else member

        return cls(list(map(opened, sources)), weights)

    def __iter__(self) -> Iterator[Configured]:
        return iter(self.each)

    @property
    def model(self) -> ModelLike:
        first, *others = models = [member.model for member in self]
        return Ensemble(models, weights=self.weights) if others else first

    def chosen_by(self, policy: Location) -> Members:
        """Without those that `tune` left out when it made a policy file."""
        places = chosen_among(policy, [member.model for member in self])
        weights = self.weights and [self.weights[i] for i in places]
        return Members([self.each[i] for i in places], weights)

    def task(self) -> str | None:
        return _agreed("task", [member.config.task for member in self])

    def class_names(self) -> tuple[str, ...]:
        return _agreed("class names", [member.config.class_names for member in self]) or ()

    def kind_options(self) -> dict[str, Any]:
        return dict(_agreed("kind options", [member.config.kind_options for member in self]) or ())

    def second_input(self, extras: Sequence[str]) -> str | None:
        first, *others = (member.second_input(extras) for member in self)
        if any(other != first for other in others):
            raise ValueError(
                "The members disagree on whether they take a second image, or its name."
            )
        return first

    def channels(self, extras: Sequence[str], normalize: Normalize) -> int | None:
        """As a model was saved for. A live one only tells by a mean or a deviation for each."""
        for member in self:
            if member.specs:
                return Layout.of(member.image_spec(extras), any_size=True).channels
        count = max(len(normalize.mean), len(normalize.std))
        return count if count > 1 else None

    def layouts(self, extras: Sequence[str], any_size: bool, channels: int) -> list[Layout]:
        found = [
            Layout.of(x.image_spec(extras, channels), any_size or x.config.any_size) for x in self
        ]
        _agreed("number and place of channels", [layout[:2] for layout in found])
        return found


def _agreed(what: str, values: Sequence[Said]) -> Said | None:
    """What the members say, of those that say anything."""
    said = [(index, value) for index, value in enumerate(values) if value]
    for index, value in said:
        if value != said[0][1]:
            raise ValueError(f"The members {said[0][0]} and {index} disagree on the {what}.")
    return said[0][1] if said else None

"""A pipeline's models, with their configs and the input that they take."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple, Union

from ..arrays.sizes import Size
from ..engine.ensemble import Ensemble
from ..engine.tiling import Tiled
from ..models.files import SavedModel
from ..models.interface import ModelLike, adapt
from ..models.loading import load_model
from ..models.specs import InputSpec
from ..storing.members import saved_in
from ..storing.policy_files import chosen_among
from ..support import checks
from ..views.steps import Step
from . import toolkits
from .images import MODES, Location
from .preprocessing import Centre, Fit, Normalize, Numbers
from .toolkits.config import Config
from .values import option

ModelOrPath = Union[Location, ModelLike]
Sides = Union[int, Sequence[int]]


def as_size(name: str, sides: Sides) -> Size:
    return checks.sides(name, sides if isinstance(sides, Sequence) else [sides] * 2, (2,))


class Runtime(NamedTuple):
    """The options of `load_model`."""

    backend: str = "auto"
    device: str | None = None
    threads: int | None = None
    precision: str = "fp32"

    def require_defaults(self) -> None:
        for name, value, default in zip(self._fields, self, Runtime()):
            if value != default:
                raise ValueError(
                    f"{name}= only applies to a model that is given by its path. Give it to "
                    "load_model or to accelerate instead."
                )


class Overrides(NamedTuple):
    """The options that take the place of a config's preprocessing."""

    mean: Numbers | None
    std: Numbers | None
    resize: Sides | None
    resize_short: int | None
    crop: Sides | None
    bgr: bool
    tiled: bool
    max_value: float | None = None

    def normalize(self, config: Config) -> Normalize:
        found = config.normalize
        if found is None or self.mean is not None or self.std is not None:
            found = Normalize.from_options(self.mean, self.std, self.max_value is not None)
        return replace(found, bgr=config.bgr or self.bgr)

    def steps(self, config: Config, channels: int) -> tuple[Step, ...]:
        normalize = self.normalize(config)
        normalize.terms(channels)  # A wrong number of values fails now, not for each image.
        return (*self._sizing(config), normalize)

    def _sizing(self, config: Config) -> Sequence[Step]:
        """Tiles are cut from the image at its full size, as a config's resize would defeat them."""
        if self.resize is not None and self.resize_short is not None:
            raise ValueError(f"Give {option('resize')} or {option('resize_short')}, not both.")
        steps: Sequence[Step] = () if self.tiled else config.sizing
        if self.resize is not None:
            steps = [Fit(as_size("resize", self.resize))]
        if self.resize_short is not None:
            steps = [Fit(short=checks.whole("resize_short", self.resize_short))]
        if self.crop is None:
            return steps
        return [*(x for x in steps if isinstance(x, Fit)), Centre(as_size("crop", self.crop))]


@dataclass(frozen=True)
class Configured:
    """One of a pipeline's models, with its config."""

    model: ModelLike
    saved: SavedModel | None
    config: Config

    @property
    def specs(self) -> Sequence[InputSpec]:
        """As they were saved; none for a live model."""
        return self.saved.program.inputs if self.saved else adapt(self.model).input_specs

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


class Layout(NamedTuple):
    """Of a model's image input."""

    channels: int
    channels_last: bool
    size: tuple[int | None, ...]  # None for a side that is free.

    @classmethod
    def of(cls, spec: InputSpec, any_size: bool) -> Layout:
        _, *shape = spec.shape
        first, second, last = shape
        has_bands_last = first == second and last is not None and last < (first or math.inf)
        is_last = first not in MODES and (last in MODES or has_bands_last)
        channels = shape.pop(2 if is_last else 0) or 3
        return cls(channels, is_last, (None, None) if any_size else tuple(shape))

    @property
    def data_format(self) -> str:
        return "NHWC" if self.channels_last else "NCHW"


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
        sources, weights = given if isinstance(given, (list, tuple)) else [given], None
        if isinstance(given, Ensemble):
            sources, weights = given.models, given.weights
        if not sources:
            raise ValueError("A Pipeline needs at least one model, but the list is empty.")
        if config is not None and no_config:
            raise ValueError(f"Give {option('config')} or {option('no_config')}, not both.")
        if not any(isinstance(source, (str, os.PathLike)) for source in sources):
            runtime.require_defaults()
        load: Callable[..., ModelLike] = partial(load_model, check_shape=not any_size)
        load = partial(load, **runtime._asdict())
        each = []
        for source in sources:
            model = load(source) if isinstance(source, (str, os.PathLike)) else source
            saved = getattr(model, "saved", None)  # All that `load_model` returns have it.
            found = Config()
            if config is not None:
                found = toolkits.read(Path(config))
            elif saved and not no_config:
                found = toolkits.find(saved.path.parent)
            elif isinstance(model, Tiled) and not no_config:
                _refuse_hidden_config(model)
            if found.any_size and model is not source:
                model = load(source, check_shape=False)
            each.append(Configured(model, saved, found.for_model(saved) if saved else found))
        return cls(each, weights)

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

    def agreed(self, field: str) -> Any:
        """What the configs say, of those that say anything."""
        return _agreed(field.replace("_", " "), [getattr(each.config, field) for each in self])

    def layouts(self, extras: Sequence[str], any_size: bool, channels: int) -> list[Layout]:
        found = [
            Layout.of(x.image_spec(extras, channels), any_size or x.config.any_size) for x in self
        ]
        _agreed("number and place of channels", [layout[:2] for layout in found])
        return found


def _refuse_hidden_config(model: Tiled) -> None:
    saved = saved_in(model)
    if saved and toolkits.find(saved.path.parent).path:
        raise ValueError(
            f"Tiled hides the config beside {saved.path}. Give Pipeline the model itself, with "
            f"tile={model.tile!r} and overlap={model.overlap!r}."
        )


def _agreed(what: str, values: Sequence[object]) -> object:
    said = [(index, value) for index, value in enumerate(values) if value]
    for index, value in said:
        if value != said[0][1]:
            raise ValueError(f"The members {said[0][0]} and {index} disagree on the {what}.")
    return said[0][1] if said else None

"""A pipeline's models: opens each with its config, and fits it with preprocessing and tiles."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Union

from ..arrays import Nested
from ..engine.ensemble import Ensemble
from ..engine.plan import Composite, Member, members_of, untiled
from ..engine.tiled import Tiled, TiledModel
from ..engine.tiles import Tiling, is_local
from ..kinds.kind import Output
from ..kinds.outputs import Outputs
from ..models.calls import Call
from ..models.files import SavedModel
from ..models.interface import Model, ModelLike, Native, adapt
from ..models.loading import InferenceModel, load_model
from ..models.specs import InputSpec
from ..transforms import Resize
from ..views.routes import View
from ..views.steps import Step
from ..wrappers import TTAWrapper
from . import toolkits
from .images import MODES, Location
from .options import Options, option
from .toolkits.config import Config

ModelOrPath = Union[Location, ModelLike]

_RUNTIME_OPTIONS = ("backend", "device", "threads", "precision")  # Those of `load_model`.
_TILES_IN_BLOCK = 4  # Along each side.


class Layout(NamedTuple):
    """How a model takes its image."""

    channels: int
    channels_last: bool
    size: tuple[int | None, ...] = (None, None)  # None for a side that is free.

    @classmethod
    def of(cls, spec: InputSpec) -> Layout:
        _, first, second, last = spec.shape
        channels_last = spec.channels_last
        if channels_last is None:  # The graph does not show it, which leaves the saved shape.
            has_bands_last = first == second and last is not None and last < (first or math.inf)
            channels_last = first not in MODES and (last in MODES or has_bands_last)
        if channels_last:
            return cls(last or 3, True, (first, second))
        return cls(first or 3, False, (second, last))

    @property
    def data_format(self) -> str:
        return "NHWC" if self.channels_last else "NCHW"


@dataclass(frozen=True)
class ConfiguredModel:
    """One of a pipeline's models, with its config."""

    model: ModelLike
    saved: SavedModel | None  # None for a live model.
    config: Config
    weight: float = 1  # In an ensemble.

    def expect_many_sizes(self) -> None:
        """Spare its runtime a compile for the first image's size, which may never come again."""
        for layer in adapt(self.model).layers():
            if isinstance(layer, InferenceModel):
                layer.runtime.expect([])

    def second_input(self, extra_inputs: Sequence[str]) -> str | None:
        """The name of the input for a second image, if the model needs one."""
        images = [name for name in adapt(self.model).required_inputs() if name not in extra_inputs]
        return images[1] if len(images) == 2 else None

    def image_spec(self, extra_inputs: Sequence[str]) -> InputSpec | None:
        """The image that it was saved for; None for a live model."""
        specs = self.saved.program.inputs if self.saved else adapt(self.model).input_specs
        if not specs:
            return None
        images = [spec for spec in specs if spec.name not in extra_inputs]
        if len(images) > 2 or len({x.shape for x in images}) != 1 or len(images[0].shape) != 4:
            found = {spec.name: list(spec.shape) for spec in specs}
            raise ValueError(
                f"The model must take one batch of 2-D images, or two alike, but takes {found}."
            )
        return images[0]


def open_members(
    given: ModelOrPath | Sequence[ModelOrPath], options: Options
) -> list[ConfiguredModel]:
    """Load the models that are given by path, and find each one's config."""
    weights = None
    if isinstance(given, Ensemble):
        sources, weights = list(given.models), given.weights
    else:
        sources = list(given) if isinstance(given, (list, tuple)) else [given]
    if not sources:
        raise ValueError("A Pipeline needs at least one model, but the list is empty.")
    runtime_options = [name for name in options.given() if name in _RUNTIME_OPTIONS]
    if runtime_options and not any(isinstance(x, (str, os.PathLike)) for x in sources):
        raise ValueError(
            f"{runtime_options[0]}= only applies to a model that is given by its path. Give it to "
            "load_model or to accelerate instead."
        )
    members = [_open(source, options) for source in sources]
    return [replace(x, weight=w) for x, w in zip(members, weights)] if weights else members


def _open(source: ModelOrPath, options: Options) -> ConfiguredModel:
    if not isinstance(source, (str, os.PathLike)):
        return _with_config(source, options)
    runtime = {name: getattr(options, name) for name in _RUNTIME_OPTIONS}
    member = _with_config(load_model(source, check_shape=not options.any_size, **runtime), options)
    if member.config.any_size and not options.any_size:
        return replace(member, model=load_model(source, check_shape=False, **runtime))
    return member


def _with_config(model: ModelLike, options: Options) -> ConfiguredModel:
    """A model inside a wrapper or an ensemble counts as live, as they change what it does."""
    interface = adapt(model)
    saved = None if isinstance(interface, Composite) else interface.saved
    config = Config()
    if options.config is not None:
        config = toolkits.read(Path(options.config))
    elif interface.saved and not options.no_config and (saved or isinstance(model, Tiled)):
        config = toolkits.find(interface.saved.path.parent)
        if config.path and not saved:
            raise ValueError(
                f"Tiled hides the config {config.path}. Give Pipeline the model itself, with "
                f"{option('tile')}."
            )
    return ConfiguredModel(model, saved, config.for_model(saved) if saved else config)


class Preprocessed(Native):
    """A model with preprocessing of its own, for an ensemble whose members' configs differ.

    A wrapper puts `steps` before each view, so the way back ends in the image's own pixels.
    """

    def __init__(self, model: ModelLike, steps: tuple[Step, ...]) -> None:
        super().__init__()
        self.model, self.steps = model, steps

    def _interface(self) -> Model:
        return _PreprocessedModel(adapt(self.model), self.steps)


@dataclass(frozen=True)
class _PreprocessedModel(Composite):
    model: Model
    before: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        for name in ("input_specs", "on_gpu", "channels_last", "on_runtime"):
            vars(self)[name] = getattr(self.model, name)

    def members(self, outputs: Outputs | None) -> list[Member]:
        inner = members_of(self.model, outputs)
        return [Member(replace(self, model=each.model), each.share) for each in inner]

    def untiled(self, outputs: Outputs, views: Sequence[View]) -> tuple[Tiling, Model] | None:
        """Steps that move no pixel can wait until a tile is cut."""
        found = None if View(self.before).moves else untiled(self.model, outputs, views)
        return found and (found[0], replace(self, model=found[1]))

    def accept(self, call: Call) -> Call:
        """A live model, too, only gets those of the toolkit's inputs that it names."""
        names = self.extra_names()
        extras = {key: x for key, x in call.extras.items() if isinstance(key, int) or key in names}
        return replace(call, extras=extras, as_dict=False)

    def run(self, call: Call) -> Nested:
        return self.model.run(call)

    def traceable(self) -> Model:
        return replace(self, model=self.model.traceable())


class _TiledInPixels(Tiled):
    """Tiles are blended at the image's resolution, so that a finished strip needs no neighbour."""

    def _interface(self) -> TiledModel:
        tiles = super()._interface()
        return replace(tiles, tiling=tiles.tiling._replace(in_pixels=True))


def tiled(
    model: ModelLike,
    tiling: Tiling,
    layout: Layout,
    outputs: Outputs,
    views: Sequence[View],
    pad_to_multiple: int,
) -> Tiled:
    """The model on tiles, each resized to the size that it was saved for and padded if need be."""
    tile, overlap = tiling.layout(2)
    model_size = tuple(saved or side for saved, side in zip(layout.size, tile))
    if model_size != tile or pad_to_multiple > 1:
        raw_kinds: list[Output] = [kind.unactivated() for kind in outputs.kinds]
        model = TTAWrapper(
            model,
            [] if model_size == tile else Resize([model_size], interpolation="linear"),
            outputs.arrange(raw_kinds),
            pad_to_multiple=pad_to_multiple,
            data_format=layout.data_format,
        )
    if all(map(is_local, views)) and not all(map(tiling.is_kept_by, views)):
        # A view that changes a tile's size is given to a block of tiles, which is tiled in turn.
        model = Tiled(model, tile, overlap, data_format=layout.data_format)
        tile = tuple(_TILES_IN_BLOCK * (side - by) + by for side, by in zip(tile, overlap))
    return _TiledInPixels(model, tile, overlap, data_format=layout.data_format)

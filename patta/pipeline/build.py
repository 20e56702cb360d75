"""The one place where a pipeline's options, policy file and configs meet.

An option comes first, then the policy file, then the config, and then the task's default. An option
that contradicts the file is refused, as the file's views were measured with the file's options.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from .. import aliases
from ..engine.ensemble import Ensemble
from ..engine.tiles import Tiling
from ..kinds.kind import Key, Output
from ..kinds.outputs import Outputs
from ..merging.merge import MergeMode
from ..merging.scores import Activation
from ..models.interface import ModelLike
from ..policies.policy import PolicyLike, Views, as_policy
from ..storing.policy_files import SavedPolicy, mark_of, read_policy
from ..support import checks
from ..views.geometry import Crop
from ..views.routes import View
from ..views.steps import Step
from ..wrappers import TTAWrapper, plan_of
from . import inputs, policy
from .batching import Loader
from .images import Location
from .members import ConfiguredModel, Layout, ModelOrPath, Preprocessed, open_members, tiled
from .options import Options, as_size, option
from .preprocessing import Centre, Fit, Normalize
from .reader import Bands, Reader
from .run import Runner
from .tasks import TASKS, Task, check_options
from .toolkits.config import Config

Setting = TypeVar("Setting")
Steps = tuple[Step, ...]  # One member's preprocessing.


class PolicyFile(NamedTuple):
    path: Location
    content: SavedPolicy


def build(
    model: ModelOrPath | Sequence[ModelOrPath], transforms: PolicyLike | Location, options: Options
) -> Runner:
    """Open the models, settle every option, and build the wrapper."""
    members = open_members(model, options)
    file = None
    if policy.is_policy_file(transforms):
        path = cast(Location, transforms)
        file = PolicyFile(path, read_policy(path, [member.model for member in members]))
        if file.content.members is not None:
            members = _chosen(members, file.content.members, path)
    task_type = _task_type(options, file, members)
    check_options(task_type, options.given())

    normalizes = [_normalize(options, member.config) for member in members]
    reader = _reader(options, members, task_type, normalizes[0])
    layouts = _layouts(options, members, task_type, reader.bands.channels or 3)
    for normalize in normalizes:
        normalize.terms(layouts[0].channels)  # A wrong number of values fails now, and only once.
    steps: list[Steps] = [
        (*_sizing(options, member.config, task_type), normalize)
        for member, normalize in zip(members, normalizes)
    ]

    views, steps = _views_and_steps(transforms, file, steps, set(normalizes))
    if options.tile is None and any(any(layout.size) for layout in layouts):
        views = policy.zooming(views)
    outputs = _outputs(options, file, members, task_type, normalizes[0], views)
    settings = _wrapper_settings(options, file, members)

    # Steps that all members share run in the reading threads, and others inside the wrapper.
    shared_steps = steps[0] if len(set(steps)) == 1 else ()
    takes_extras = bool(task_type.extra_inputs or reader.second)
    models = []
    for member, layout, own_steps in zip(members, layouts, steps):
        fitted = member.model
        if options.tile is not None:
            tiling = Tiling.of(as_size("tile", options.tile), options.overlap, None)
            fitted = tiled(fitted, tiling, layout, outputs, views.views, settings.pad_to_multiple)
        elif _keeps_ratio(own_steps):
            member.expect_many_sizes()
        is_live = member.image_spec(task_type.extra_inputs) is None
        if not shared_steps or (is_live and takes_extras):
            fitted = Preprocessed(fitted, () if shared_steps else own_steps)
        models.append(fitted)
    wrapper = TTAWrapper(
        _as_one(models, members),
        views,
        outputs.structure,
        data_format=layouts[0].data_format,
        **settings._asdict(),
    )

    layout = layouts[0]
    if options.tile is not None or not shared_steps or not _shows_whole_image(wrapper):
        layout = layout._replace(size=(None, None))
    loader = Loader(reader, View(shared_steps, "preprocessing"), layout, task_type.extra_inputs)
    kind, names = plan_of(wrapper).kinds[0], _class_names(options, members)
    task = task_type(kind, options, names, layout.channels, normalizes[0].bgr)
    return Runner(options, members, frozenset(normalizes), loader, wrapper, task)


def _chosen(
    members: list[ConfiguredModel], places: Sequence[int], path: Location
) -> list[ConfiguredModel]:
    """The members that `tune` chose. Its file knows them by their weights alone."""
    chosen = [members[place] for place in places]
    configs = {mark_of(member.model): member.config for member in chosen}
    for place, member in enumerate(members):
        twins_config = configs.get(mark_of(member.model), member.config)
        if place not in places and twins_config != member.config:
            raise ValueError(
                f"{path} cannot tell apart models that differ only in their configs. Give just "
                "those that tune chose."
            )
    return chosen


def _agreed(what: str, values: Sequence[Setting]) -> Setting | None:
    """What the members say, of those that say anything."""
    said = [(index, value) for index, value in enumerate(values) if value]
    for index, value in said:
        if value != said[0][1]:
            raise ValueError(f"The members {said[0][0]} and {index} disagree on the {what}.")
    return said[0][1] if said else None


def _task_type(
    options: Options, file: PolicyFile | None, members: Sequence[ConfiguredModel]
) -> type[Task]:
    name = options.task or _agreed("task", [member.config.task for member in members])
    named = None if name is None else TASKS[checks.choice("task", name, TASKS)]
    if file is None:
        if named is None:
            raise ValueError(f"Say what the model does with {option('task')}: {', '.join(TASKS)}.")
        return named
    kind, *others = Outputs.of(file.content.outputs).kinds
    suited = [task for task in TASKS.values() if type(kind) is task.kind_type]
    if others or not suited:
        raise ValueError(f"{file.path} must be for one output, of a task among {', '.join(TASKS)}.")
    if named is not None and named not in suited:
        raise ValueError(f"{file.path} is for the task {suited[0].name}, not {named.name}.")
    if named is None and len(suited) > 1 and kind.is_map:  # They would write different files.
        names = ", ".join(task.name for task in suited)
        raise ValueError(
            f"{file.path} suits several tasks. Say which with {option('task')}: {names}."
        )
    return named or suited[0]


def _class_names(options: Options, members: Sequence[ConfiguredModel]) -> tuple[str, ...]:
    given = options.class_names
    if isinstance(given, (str, os.PathLike)):
        return inputs.class_names(Path(given))
    if given is not None and len(given):
        return tuple(map(str, given))
    return _agreed("class names", [member.config.class_names for member in members]) or ()


def _normalize(options: Options, config: Config) -> Normalize:
    normalize = config.normalize
    if normalize is None or options.mean is not None or options.std is not None:
        normalize = Normalize.from_options(options.mean, options.std, options.max_value is not None)
    return replace(normalize, bgr=config.bgr or options.bgr)


def _sizing(options: Options, config: Config, task: type[Task]) -> Sequence[Step]:
    """One member's resizes, crop and margins."""
    sizing: Sequence[Step] = config.sizing
    if options.tile is not None:  # A config's resize would defeat the tiles.
        sizing = ()
    if options.resize is not None:
        sizing = [Fit(as_size("resize", options.resize))]
    if options.resize_short is not None:
        sizing = [Fit(short=checks.whole("resize_short", options.resize_short))]
    if options.crop is not None:
        resizes = [step for step in sizing if isinstance(step, Fit)]
        sizing = [*resizes, Centre(as_size("crop", options.crop))]
    if "crop" not in task.own_options and any(isinstance(step, Centre) for step in sizing):
        raise ValueError(
            f"{config.path} keeps only the centre of each image, which the task {task.name} cannot "
            f"undo. Give {option('resize')} in its place."
        )
    return sizing


def _keeps_ratio(steps: Steps) -> bool:
    """Whether the preprocessing ends in a resize whose size follows each image's shape."""
    moves = [step for step in steps if step.moves]
    return bool(moves) and isinstance(moves[-1], Fit) and not moves[-1].target


def _reader(
    options: Options, members: Sequence[ConfiguredModel], task: type[Task], normalize: Normalize
) -> Reader:
    specs = [spec for member in members if (spec := member.image_spec(task.extra_inputs))]
    if specs:
        channels: int | None = Layout.of(specs[0]).channels
    else:  # A live model only tells its channels by a mean or a deviation for each.
        count = max(len(normalize.mean), len(normalize.std))
        channels = count if count > 1 else None
    second_inputs = {member.second_input(task.extra_inputs) for member in members}
    if len(second_inputs) > 1:
        raise ValueError("The members disagree on whether they take a second image, or its name.")
    return Reader(
        Bands.of(channels, options.bands, options.max_value),
        options.max_pixels,
        second_inputs.pop(),
        None if options.after is None else os.path.abspath(options.after),
        normalize.bgr,
        keeps_form=task.name == "restore",
    )


def _layouts(
    options: Options, members: Sequence[ConfiguredModel], task: type[Task], channels: int
) -> list[Layout]:
    """How each member takes its image. A live one is taken to want so many channels, first."""
    layouts = []
    for member in members:
        spec = member.image_spec(task.extra_inputs)
        layout = Layout.of(spec) if spec else Layout(channels, channels_last=False)
        is_free = options.any_size or member.config.any_size
        layouts.append(layout._replace(size=(None, None)) if is_free else layout)
    _agreed("number and place of channels", [(x.channels, x.channels_last) for x in layouts])
    return layouts


def _views_and_steps(
    transforms: PolicyLike | Location,
    file: PolicyFile | None,
    steps: list[Steps],
    normalizes: set[Normalize],
) -> tuple[Views, list[Steps]]:
    """The policy, and each member's preprocessing. A final crop moves into views that need more."""
    crops = [policy.final_crop(own) for own in steps]
    crop = next(filter(None, crops), None)
    if file:  # Its changes of colour stay as they were measured.
        views = file.content.views
    elif isinstance(transforms, str):
        views = aliases.from_text(transforms, crop.size if crop else ())
    else:
        views = policy.on_true_colours(as_policy(cast(PolicyLike, transforms)), normalizes)
    if crop is None or not policy.sees_beyond_crop(views):
        return views, steps
    if any(other != crop for other in crops):
        raise ValueError(
            "The members' configs differ in their centre crops, so they can share only flips, "
            "turns and changes of colour. For other views, give each model a pipeline of its own."
        )
    return policy.cropping_to(views, crop.size), list(map(policy.keeping_surroundings, steps))


def _outputs(
    options: Options,
    file: PolicyFile | None,
    members: Sequence[ConfiguredModel],
    task: type[Task],
    normalize: Normalize,
    views: Views,
) -> Outputs:
    """The task's kind with its options, under the key of the output that it reads."""
    field_names = {field.name for field in fields(task.kind_type)}
    if options.channels_last and "channels_last" not in field_names:
        raise ValueError(f"{option('channels_last')} does not apply to the task {task.name}.")
    user_options = {name: x for name, x in options.given().items() if name in field_names}
    config_options = dict(_agreed("kind options", [x.config.kind_options for x in members]) or ())
    if task.name != members[0].config.task:
        config_options = {name: x for name, x in config_options.items() if name in task.own_options}

    key: Key = options.output_index
    if file:
        saved = Outputs.of(file.content.outputs)
        file_options, default_options = saved.kinds[0].options(), {}
        held = {"activation": file.content.settings["activation"], **file_options}
        checked = task.kind_type(**user_options)  # Its values are in the form of the file's.
        for name in user_options:
            _require_agreement(file, name, getattr(checked, name), held.get(name))
        _require_agreement(file, "output_index", key, saved.keys[0])
        key = saved.keys[0] if key is None else key
    else:
        file_options = {}
        default_options = {} if "value_range" in user_options else task.kind_defaults(normalize)
    kind_options: dict[str, Any] = {
        **default_options,
        **config_options,
        **file_options,
        **user_options,
    }
    kind: Output = task.kind_type(**kind_options)

    is_mirrored = any(view.reflects for view in views.views)
    if task.needs_flip_pairs and is_mirrored and not file and "flip_pairs" not in kind_options:
        raise ValueError(
            f"This policy mirrors the image. Say with {option('flip_pairs')} which points swap "
            "sides: [(1, 2), (3, 4)] or [] in Python, and 1-2,3-4 or none as a flag."
        )
    if key is not None:
        return Outputs.of({key: kind})
    for member in members:
        if member.saved:
            task.check_outputs(member.saved.program, kind)
    return Outputs.of(kind)


class WrapperSettings(NamedTuple):
    """The keywords of `TTAWrapper` that are not the kind's."""

    merge_mode: MergeMode
    weights: Sequence[float] | None
    activation: Activation
    early_exit: bool | float
    pad_to_multiple: int
    max_batch: int | None


def _wrapper_settings(
    options: Options, file: PolicyFile | None, members: Sequence[ConfiguredModel]
) -> WrapperSettings:
    held = file.content.settings if file else {}
    merge_mode, early_exit = options.merge, options.given().get("early_exit")
    if file:
        (kind,) = Outputs.of(file.content.outputs).kinds
        _require_agreement(file, "merge", merge_mode, kind.merge_mode or held["merge_mode"])
        _require_agreement(file, "early_exit", early_exit, held["early_exit"])
    # Each of these is a need of the model's, so all of them are met.
    multiples = [
        checks.whole("pad_to_multiple", options.given().get("pad_to_multiple", 1)),
        held.get("pad_to_multiple", 1),
        *(member.config.pad_to_multiple for member in members),
    ]
    batch_limits = [held.get("max_batch"), *(member.config.max_batch for member in members)]
    return WrapperSettings(
        merge_mode=held.get("merge_mode") or merge_mode or "mean",
        weights=held.get("weights"),
        activation=held.get("activation"),
        early_exit=held.get("early_exit", False) if early_exit is None else early_exit,
        pad_to_multiple=math.lcm(*multiples),
        max_batch=min(filter(None, batch_limits), default=None),
    )


def _require_agreement(file: PolicyFile, name: str, given: object, held: object) -> None:
    if given is not None and held is not None and given != held:
        raise ValueError(f"Leave out {option(name)}: the file {file.path} settles it as {held!r}.")


def _as_one(models: Sequence[ModelLike], members: Sequence[ConfiguredModel]) -> ModelLike:
    if len(models) == 1:
        return models[0]
    weights = [member.weight for member in members]
    return Ensemble(models, weights=weights if set(weights) != {1} else None)


def _shows_whole_image(wrapper: TTAWrapper) -> bool:
    """Whether the model must take the preprocessed image at its size.

    Beside a crop, the whole image is only a candidate, which `tune` leaves out if it cannot run.
    """
    views = [pass_.view for pass_ in plan_of(wrapper).passes]
    return View() in views and not any(view.has(Crop) for view in views)

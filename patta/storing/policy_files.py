"""Saves all of a wrapper but its model as JSON. A file can name built-in classes only."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Optional

from .. import transforms
from ..engine.ensemble import Ensemble
from ..kinds.boxes import Boxes, RotatedBoxes
from ..kinds.instances import Instances
from ..kinds.keypoints import Heatmap, Keypoints
from ..kinds.kind import Key, Output
from ..kinds.labels import Label
from ..kinds.maps import Image, Mask, Vectors
from ..kinds.outputs import Kinds, Outputs
from ..merging.merge import MODES
from ..models.interface import ModelLike, adapt
from ..policies.manual import Choice
from ..policies.policy import Views
from ..support import checks, documents
from ..support.atomic import write_text
from ..transforms import FiveCrops
from ..transforms.builtin import Switch
from ..wrappers import TTAWrapper, plan_of

if TYPE_CHECKING:  # Pydantic is slow to import.
    from . import policy_schema as schema

VERSION = 1

Mark = Optional[str]  # A digest of a member's weights. A live model has none.

_KINDS = {
    kind.__name__: kind
    for kind in (Label, Mask, Heatmap, Keypoints, Boxes, Image, Vectors, Instances, RotatedBoxes)
}
_TRANSFORMS = {name: getattr(transforms, name) for name in transforms.__all__ if name != "Lambda"}
_SETTINGS = (
    "merge_mode",
    "activation",
    "early_exit",
    "pad_to_multiple",
    "data_format",
    "max_batch",
)
# The transforms' options, each with the value that a file leaves out.
_OPTIONS = {
    "axes": (-2, -1),
    "original_size": None,
    "interpolation": None,
    "align_corners": False,
    "crop_height": None,
    "crop_width": None,
    "fill": 0,
    "value_range": None,
    "mean": (0,),
    "std": (1,),
    "pivot": None,
    "bgr": False,
    "seed": 0,
    "sigma": None,
}


def save_policy(wrapper: TTAWrapper, path: str | os.PathLike[str]) -> None:
    """Write the views, weights and options. Functions and users' own classes cannot be saved.

    >>> import patta as tta
    >>> tta.save_policy(tta.SegmentationTTAWrapper(abs, "d4"), "policy.json")
    """
    plan, given = plan_of(wrapper), Outputs.of(wrapper.outputs)
    outputs = list(map(_output_entry, given.keys, given.kinds))
    head: dict[str, Any] = {"version": VERSION, "outputs": outputs}
    if isinstance(given.structure, (list, tuple)):
        head["returns"] = "tuple" if isinstance(given.structure, tuple) else "list"
        if given.structure[-1] is None:
            head["length"] = len(given.structure)
    settings = {name: getattr(wrapper, name) for name in _SETTINGS}
    settings |= {
        name: getattr(plan, name) for name in ("early_exit", "pad_to_multiple", "max_batch")
    }
    head |= {name: x for name, x in settings.items() if x is not None}
    if isinstance(wrapper.model, Chosen):
        head["members"] = list(map(mark_of, wrapper.model.models))
    views = [
        {"weight": weight, "steps": [_step_entry(t, x) for t, x in recipe if t.steps(x)]}
        for recipe, weight in zip(wrapper.transforms.recipes, plan.weights)
    ]
    # A line for each view is easier to edit than a line for each number.
    fields = "".join(f'  "{name}": {_json(value)},\n' for name, value in head.items())
    lines = ",\n".join(f"    {_json(view)}" for view in views)
    write_text(path, f'{{\n{fields}  "views": [\n{lines}\n  ]\n}}\n')


def _json(value: Any) -> str:
    def refuse(x: Any) -> None:
        raise ValueError(
            f"A policy file holds no code, so {x!r} cannot be saved. Use a named mode."
        )

    return json.dumps(value, ensure_ascii=False, default=refuse)


def _built_in_name(x: Any, known: Mapping[str, type]) -> str:
    name = type(x).__name__
    if known.get(name) is not type(x):
        raise ValueError(f"A policy file holds no code, so {name} cannot be saved.")
    return name


def _output_entry(key: Key, kind: Output) -> dict[str, Any]:
    keyed = {} if key is None else {"key": key}
    return {"kind": _built_in_name(kind, _KINDS), **keyed, **kind.options()}


def _step_entry(transform: Any, value: Any) -> dict[str, Any]:
    entry: dict[str, Any] = {"transform": _built_in_name(transform, _TRANSFORMS)}
    if isinstance(transform, FiveCrops):
        entry["value"] = transform.name_of(value)
    elif not isinstance(transform, Switch):
        entry["value"] = transform.check(value)
    options = {name: x for name, x in vars(transform).items() if _OPTIONS.get(name, x) != x}
    return entry | {"options": options} if options else entry


def load_policy(path: str | os.PathLike[str], model: ModelLike) -> TTAWrapper:
    """The saved wrapper, around `model`, or around those of its members that `tune` chose.

    >>> import patta as tta
    >>> tta.save_policy(tta.SegmentationTTAWrapper(abs, "d4"), "policy.json")
    >>> len(tta.load_policy("policy.json", abs).transforms)
    8
    """
    if isinstance(model, (str, os.PathLike)):
        raise TypeError(f"load_policy takes a path and then a callable model, not {model!r}.")
    ensemble = model if isinstance(model, Ensemble) else Ensemble([model])
    saved = read_policy(path, ensemble.models)
    if saved.members is not None:
        weights = ensemble.weights and [ensemble.weights[place] for place in saved.members]
        model = Chosen([ensemble.models[place] for place in saved.members], weights=weights)
    with _blaming(f"Cannot load the policy {os.fspath(path)}"):
        return TTAWrapper(model, saved.views, saved.outputs, **saved.settings)


class SavedPolicy(NamedTuple):
    """What a policy file holds."""

    views: Views
    outputs: Kinds
    settings: dict[str, Any]  # The other keywords of `TTAWrapper`.
    members: list[int] | None  # The places of the models that `tune` chose, if it chose any.


def read_policy(path: str | os.PathLike[str], models: Sequence[ModelLike] = ()) -> SavedPolicy:
    """The file's members are looked for among `models`, if any are given."""
    with _blaming(f"Cannot load the policy {os.fspath(path)}"):
        policy = _parsed(Path(path).read_bytes())
        members = None
        if models and policy.members is not None:
            members = _places_of(policy.members, models)
        outputs = _outputs(policy)
        weights = [view.weight for view in policy.views]
        settings = {name: getattr(policy, name) for name in _SETTINGS}
        settings |= _unused(policy, Outputs.of(outputs).kinds)
        settings["weights"] = None if set(weights) == {1} else weights
        return SavedPolicy(_views(policy), outputs, settings, members)


def _unused(policy: schema.Policy, kinds: Sequence[Output]) -> dict[str, str | None]:
    """Version 1 may hold a merge mode or an activation that is for none of its outputs."""
    unused: dict[str, str | None] = {}
    if policy.merge_mode in MODES and not any(kind.takes(policy.merge_mode) for kind in kinds):
        unused["merge_mode"] = "mean"
    if not any(kind.with_activation(policy.activation) for kind in kinds):
        unused["activation"] = None
    return unused


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}") from None


def _parsed(content: bytes) -> schema.Policy:
    from pydantic import ValidationError

    from .policy_schema import Policy

    with _blaming("it is not JSON"):
        fields = documents.from_json(content)
    if not isinstance(fields, dict):
        raise ValueError("it must hold an object with the fields version, outputs and views.")
    if (version := fields.get("version", VERSION)) != VERSION:
        raise ValueError(f"version: this release of patta reads {VERSION}, not {version!r}.")
    try:
        return Policy.model_validate(fields)
    except ValidationError as error:
        problems = (f"{_field(e['loc'])}: {e['msg']}" for e in error.errors()[:5])
        raise ValueError("; ".join(problems) + ".") from None


def _field(location: tuple[Any, ...]) -> str:
    return "".join(f"[{x}]" if isinstance(x, int) else f".{x}" for x in location).lstrip(".")


def _outputs(policy: schema.Policy) -> Kinds:
    kinds: dict[Any, Output] = {}
    for index, entry in enumerate(policy.outputs):
        kind = _KINDS[checks.choice(f"outputs[{index}].kind", entry.kind, _KINDS)]
        with _blaming(f"outputs[{index}]"):
            if entry.key in kinds or (entry.key is None and len(policy.outputs) > 1):
                raise ValueError("each of several outputs needs a key of its own.")
            if policy.returns != "dict":
                checks.whole("key", entry.key, low=0, high=1000)
            options = entry.model_dump(exclude={"kind", "key"}, exclude_none=True)
            kinds[entry.key] = _kind_with(kind, options)
    if policy.returns == "dict":
        return kinds.get(None, kinds)
    listed = [kinds.get(position) for position in range(max(max(kinds) + 1, policy.length))]
    return tuple(listed) if policy.returns == "tuple" else listed


def _kind_with(kind: type[Output], options: Mapping[str, Any]) -> Output:
    annotations = {field.name: str(field.type) for field in dataclasses.fields(kind)}
    for name, value in options.items():
        checks.choice("option", name, annotations)
        # A kind takes anything as a switch, and the text "false" would be true.
        if "bool" in annotations[name] and not isinstance(value, (bool, int, float)):
            raise ValueError(f"{name} must be true or false, not {value!r}.")
    return kind(**options)


def _views(policy: schema.Policy) -> Views:
    return Views(
        [_choice(step, f"views[{i}].steps[{j}]") for j, step in enumerate(view.steps)]
        for i, view in enumerate(policy.views)
    )


def _choice(step: schema.StepEntry, place: str) -> Choice:
    with _blaming(place):
        kind = _TRANSFORMS[checks.choice("transform", step.transform, _TRANSFORMS)]
        for name, value in step.options.items():
            checks.choice("options", name, _OPTIONS)
            if isinstance(_OPTIONS[name], bool) and not isinstance(value, bool):
                raise ValueError(f"{name} must be true or false, not {value!r}.")
        if not issubclass(kind, Switch) and "value" not in step.model_fields_set:
            raise ValueError(f"value is missing, which {step.transform} needs.")
        values = [] if issubclass(kind, (Switch, FiveCrops)) else [[step.value]]
        transform = kind(*values, **step.options)
        return transform, transform.check(step.value)


class Chosen(Ensemble):
    """The members that a policy was tuned with, which its file records."""


def mark_of(model: ModelLike) -> Mark:
    """Weights stay as they were saved, unlike a program, which patta may edit as it loads it."""
    saved = adapt(model).saved
    return hashlib.sha256(saved.weights or saved.content).hexdigest()[:16] if saved else None


def _places_of(marks: Sequence[Mark], models: Sequence[ModelLike]) -> list[int]:
    """Where the recorded members are among the models. Live ones can only be counted."""
    given = list(map(mark_of, models))
    if None in (*marks, *given):
        if len(marks) != len(models):
            raise ValueError(
                f"it was tuned with {len(marks)} member(s) of an ensemble, but is given "
                f"{len(models)} model(s). Give just those that tuning.members lists."
            )
        return list(range(len(models)))
    places: list[int] = []
    for mark in marks:
        places += [i for i, x in enumerate(given) if x == mark and i not in places][:1]
    if len(places) < len(marks):
        raise ValueError(
            f"it was tuned with {len(marks)} saved model(s), of which {len(marks) - len(places)} "
            "are not among those given. Give them all, or tune again. To use its views with "
            'other models, delete its line "members".'
        )
    return places

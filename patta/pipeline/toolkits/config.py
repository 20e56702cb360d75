"""What a config says, and the reading that the toolkits' files share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable, Union

import cv2

from ...arrays.sizes import Size
from ...kinds.kind import Pairs
from ...models.files import SavedModel
from ...support import checks
from ...views.steps import Step
from ..preprocessing import Fit, Margin, Normalize

Section = dict[str, Any]  # Of a YAML file, so its values are not checked yet.
# What a toolkit's step does: a change to the pixels, or new values for fields of `Config`.
Effect = Union[Step, Section]
StepTable = Mapping[str, Callable[..., Union[Effect, list[Effect]]]]

OPENCV_METHODS = {
    "nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "bilinear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC, "bicubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4, "lanczos4": cv2.INTER_LANCZOS4,
}  # fmt: skip


@dataclass(frozen=True)
class Config:
    """What a config says of a model, in patta's terms. An empty one says nothing."""

    path: Path | None = field(default=None, compare=False)
    task: str | None = None
    sizing: tuple[Step, ...] = ()  # Resizes, crops and margins.
    normalize: Normalize | None = None
    bgr: bool = False
    pad_to_multiple: int = 1
    class_names: tuple[str, ...] = ()
    kind_options: tuple[tuple[str, object], ...] = ()  # Fields of the task's kind, by name.
    skeleton: tuple[int, Pairs] | None = None  # A number of points, and which of them are twins.
    any_size: bool = False  # Whether the toolkit gives the model other sizes than it was saved for.
    max_batch: int | None = None

    def for_model(self, saved: SavedModel) -> Config:
        """A config's metric names a skeleton, but models with other points use that metric too."""
        if self.skeleton is None:
            return self
        count, flip_pairs = self.skeleton
        if saved.program.output_shapes[0][1:2] != [count]:
            return self
        return replace(self, kind_options=(*self.kind_options, ("flip_pairs", flip_pairs)))

    def with_steps(self, steps: Sequence[tuple[str, Section | None]], table: StepTable) -> Config:
        """Add the steps that a config lists, each as its name and its parameters."""
        config = self
        for name, parameters in steps:
            read_step = table[checks.choice("step", name, table)]
            try:
                effects = read_step(**(parameters or {}))
                for effect in effects if isinstance(effects, list) else [effects]:
                    config = config._with(effect)
            except (TypeError, ValueError) as error:
                # Python's complaint about a parameter begins with the name of our own function.
                problem = str(error).split("() ")[-1]
                raise ValueError(f"in the step {name}, {problem}") from error
        # Steps without a normalisation ask for 0..255. No steps at all say nothing.
        return replace(config, normalize=config.normalize or Normalize()) if steps else config

    def _with(self, step: Effect) -> Config:
        if isinstance(step, dict):
            return replace(self, **step)
        if self.pad_to_multiple > 1 or (self.normalize and isinstance(step, (Margin, Normalize))):
            raise ValueError("it is not supported after normalising or PadStride.")
        if isinstance(step, Normalize):
            return replace(self, normalize=step)
        if self.normalize and isinstance(step, Fit):  # It then resizes floats, and none is rounded.
            step = replace(step, in_float=True)
        return replace(self, sizing=(*self.sizing, step))


def steps_by_type(steps: list[Section] | None) -> list[tuple[str, Section]]:
    """PaddleSeg and PaddleDetection write a step as `{type: NAME, PARAMETER: VALUE}`."""
    return [(step["type"], {k: v for k, v in step.items() if k != "type"}) for step in steps or ()]


def model_name(content: Section) -> str:
    """Only a model of PaddleX has one. Its config is read by PaddleX, which has other defaults."""
    return str((content.get("Global") or {}).get("model_name") or "")


def pair(value: int | list[int]) -> Size:
    """Two sides, in the order in which they are written."""
    return checks.sides("size", value if isinstance(value, list) else [value] * 2, (2,))


def flag(value: object) -> bool:
    if value not in (True, False):
        raise ValueError(f"{value!r} is neither true nor false.")
    return bool(value)


def interpolation_code(name: object, methods: Mapping[str, int] = OPENCV_METHODS) -> int:
    return methods[checks.choice("interpolation", str(name).lower(), methods)]


def class_names(labels: list[object] | None) -> tuple[str, ...]:
    return tuple(map(str, checks.listed("label_list", labels or [])))

"""What a config says, and the reading that the toolkits' files share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, Callable, Union

import cv2

from ...arrays.sizes import Size
from ...models.files import SavedModel
from ...support import checks
from ...views.steps import Step
from ..preprocessing import Fit, Margin, Normalize

Section = dict[str, Any]  # Of a YAML file, so its values are not checked yet.
Made = Union[Step, Section]
Makers = Mapping[str, Callable[..., Union[Made, list[Made]]]]

OPENCV_METHODS = {
    "nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "bilinear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC, "bicubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4, "lanczos4": cv2.INTER_LANCZOS4,
}  # fmt: skip


Pairs = tuple[tuple[int, int], ...]


class Unsupported(ValueError):
    """A config is in order, but its model's answers to views cannot be merged."""


@dataclass(frozen=True)
class Config:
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
        if self.skeleton and saved.program.output_shapes[0][1:2] == [self.skeleton[0]]:
            return replace(
                self, kind_options=(*self.kind_options, ("flip_pairs", self.skeleton[1]))
            )
        return self

    def then(self, steps: Sequence[tuple[str, Section | None]], makers: Makers) -> Config:
        """With these steps. A maker gives a change of size, a `Normalize`, fields or a list."""
        config = self
        for name, parameters in steps:
            make = makers[checks.choice("step", name, makers)]
            try:
                config = config._with(make(**(parameters or {})))
            except (TypeError, ValueError) as error:
                raise ValueError(f"in the step {name}, {str(error).split('() ')[-1]}") from error
        # Steps without a normalisation ask for 0..255. No steps at all say nothing.
        return replace(config, normalize=config.normalize or Normalize()) if steps else config

    def _with(self, step: Made | list[Made]) -> Config:
        if isinstance(step, list):
            return reduce(Config._with, step, self)
        if isinstance(step, dict):
            return replace(self, **step)
        if self.pad_to_multiple > 1 or (self.normalize and isinstance(step, (Margin, Normalize))):
            raise ValueError("it is not supported after normalising or PadStride.")
        if isinstance(step, Normalize):
            return replace(self, normalize=step)
        if self.normalize and isinstance(step, Fit):  # It then resizes floats, and none is rounded.
            step = replace(step, in_float=True)
        return replace(self, sizing=(*self.sizing, step))


def by_type(steps: list[Section] | None) -> list[tuple[str, Section]]:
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


def method(name: object, methods: Mapping[str, int] = OPENCV_METHODS) -> int:
    return methods[checks.choice("interpolation", str(name).lower(), methods)]


def names(labels: list[object] | None) -> tuple[str, ...]:
    return tuple(map(str, checks.listed("label_list", labels or [])))

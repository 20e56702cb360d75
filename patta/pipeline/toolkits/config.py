"""What a config says, and the reading that the toolkits' files share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable

import cv2

from ...arrays.sizes import Size
from ...support import checks
from ...views.steps import Step
from ..preprocessing import Margin, Normalize

Section = dict[str, Any]  # Of a YAML file, so its values are not checked yet.
Makers = Mapping[str, Callable[..., "Step | Section"]]

OPENCV_METHODS = {
    "nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "bilinear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC, "bicubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4, "lanczos4": cv2.INTER_LANCZOS4,
}  # fmt: skip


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

    def then(self, steps: Sequence[tuple[str, Section | None]], makers: Makers) -> Config:
        """With these steps. A maker gives a change of size, a `Normalize`, or other fields."""
        config = self
        for name, parameters in steps:
            make = makers[checks.choice("step", name, makers)]
            try:
                config = config._with(make(**(parameters or {})))
            except (TypeError, ValueError) as error:
                raise ValueError(f"in the step {name}, {str(error).split('() ')[-1]}") from error
        # Steps without a normalisation ask for 0..255. No steps at all say nothing.
        return replace(config, normalize=config.normalize or Normalize()) if steps else config

    def _with(self, step: Step | Section) -> Config:
        if isinstance(step, dict):
            return replace(self, **step)
        if self.pad_to_multiple > 1 or (self.normalize and isinstance(step, (Margin, Normalize))):
            raise ValueError("it is not supported after normalising or PadStride.")
        if isinstance(step, Normalize):
            return replace(self, normalize=step)
        return replace(self, sizing=(*self.sizing, step))


def by_type(steps: list[Section] | None) -> list[tuple[str, Section]]:
    return [(step["type"], {k: v for k, v in step.items() if k != "type"}) for step in steps or ()]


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

"""What the pipeline sees of labels, and what labels see of a task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ...views.routes import Route
from ..inputs import Sample, Truth


class LabelledTask(Protocol):
    """What decides how a model's labels are read."""

    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> Any: ...
    @property
    def class_names(self) -> Sequence[str]: ...
    @property
    def has_classes(self) -> bool: ...
    @property
    def channels(self) -> int: ...
    @property
    def bgr(self) -> bool: ...


@dataclass(frozen=True)
class Labels:
    """The samples to score, and the way from a sample's label to a target."""

    task: LabelledTask
    samples: list[Sample]
    class_names: Sequence[str] = ()
    unlisted: int = 0  # How many images are left out, as the file of labels does not list them.

    def target(self, sample: Sample, route: Route, max_pixels: int) -> Truth | None:
        """A sample's label in the terms of the wrapper's result, or None if it has none."""
        raise NotImplementedError

    def raster_of(self, sample: Sample) -> str | None:
        """The path of a sample's label, if that can be read by window."""
        return None

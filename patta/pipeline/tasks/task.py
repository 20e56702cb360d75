"""What a task is, and what it makes of one image."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Callable, ClassVar, Generic, TypeVar

import numpy as np

from ...engine.loop import Outcome
from ...kinds.instances import Objects
from ...kinds.kind import Output
from ...kinds.labels import BoundScores
from ...merging.scores import Classes, require_numbers
from ...models.programs import Program
from ...support.checks import OptionError
from ...views.routes import Route
from ..journal import Row
from ..options import Options
from ..preprocessing import Normalize

TaskKind = TypeVar("TaskKind", bound=Output)

MAPS = ("value", "entropy", "agreement", "scores", "std")  # The arrays that may be maps.
# The options of the tasks that choose among classes.
CLASS_OPTIONS = ("activation", "multi_label", "threshold", "uncertainty", "save_scores")


@dataclass(frozen=True, eq=False)
class Decoded:
    """The arrays of a `Result`, for a whole image or for a strip of its rows."""

    value: np.ndarray
    scores: np.ndarray | None = None
    std: np.ndarray | None = None
    entropy: np.ndarray | None = None
    agreement: np.ndarray | None = None
    views_used: int | None = None
    objects: Objects | None = None
    valid: np.ndarray | None = None  # `[H, W]`: where the image has data. None is everywhere.
    full_score: float = 1  # What a probability of 1 comes to in a classifier's `scores`.

    def maps(self) -> dict[str, np.ndarray]:
        """Those of `MAPS` that it has, by name."""
        return {name: x for name in MAPS if (x := getattr(self, name)) is not None}

    def with_maps(self, maps: Mapping[str, np.ndarray]) -> Decoded:
        return Decoded(**{**vars(self), **maps})


@dataclass(frozen=True)
class Task(Generic[TaskKind]):
    """Decodes a wrapper's merged output into an image's own pixels, and lists it as rows."""

    name: ClassVar[str]
    kind_type: ClassVar[type[Output]]
    own_options: ClassVar[tuple[str, ...]] = ()  # The keywords that it takes and some tasks do not.
    extra_inputs: ClassVar[tuple[str, ...]] = ()  # That its models may take beside the image.
    gives_maps: ClassVar[bool] = False  # Whether its results have a value for each pixel.
    keeps_place: ClassVar[bool] = False  # Whether a scene's result is saved with its place.
    has_classes: ClassVar[bool] = True  # Whether a COCO file's categories are matched to them.
    needs_flip_pairs: ClassVar[bool] = False  # Whether a mirrored view is wrong without them.

    kind: TaskKind
    options: Options
    class_names: tuple[str, ...]
    channels: int  # Of the model's input.
    bgr: bool  # Whether the model takes blue first.

    @classmethod
    def check_outputs(cls, program: Program, kind: TaskKind) -> None:
        """Raise if a saved model's outputs show that it is not for this task."""

    @classmethod
    def kind_defaults(cls, normalize: Normalize) -> dict[str, object]:
        """Options of its kind, for a pipeline that is given no `value_range`."""
        return {}

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        """The outcome of a batch's image, taken back along that image's preprocessing."""
        raise NotImplementedError

    def rows(self, decoded: Decoded) -> list[Row]:
        """The classes, boxes or points that were found, with their names."""
        raise NotImplementedError

    def class_columns(self, class_id: int | None) -> Row:
        """A class's id and name. None gives blanks, for an image in which nothing is found."""
        names = self.class_names
        if not names:
            return {"class": class_id}
        if class_id is not None and not 0 <= class_id < len(names):
            raise OptionError(
                f"The model gives class {class_id}, but {len(names)} classes have names."
            )
        return {"class": class_id, "name": None if class_id is None else names[class_id]}


def restored(outcome: Outcome, x: np.ndarray, index: int, route: Route) -> np.ndarray:
    """One image's part of an outcome's array, in its own pixels and as a batch of one."""
    require_numbers(x[index : index + 1], finite=True)
    return outcome.bound.restore(x[index : index + 1], route)


def classes_of(outcome: Outcome) -> Classes:
    """How the scores of an outcome become classes."""
    assert isinstance(outcome.bound, BoundScores)
    return outcome.bound.classes


def with_uncertainty(
    decoded: Decoded, outcome: Outcome, index: int, restore: Callable[[np.ndarray], np.ndarray]
) -> Decoded:
    """With what the outcome measured of the views. `restore` takes a batch of one to an image's."""
    measures = {name: x for name, x in outcome.layers.items() if name != "value"}
    views_used = None if outcome.views_used is None else int(outcome.views_used[index])
    own = {name: restore(x[index : index + 1]) for name, x in measures.items()}
    return replace(decoded.with_maps(own), views_used=views_used)


def magnified(plane: np.ndarray, like: np.ndarray) -> np.ndarray:
    """At the size of a map that a model has made several times as large."""
    factor = like.shape[-1] // plane.shape[-1]
    return plane.repeat(factor, -2).repeat(factor, -1) if factor > 1 else plane


def rounded(value: float) -> float:
    return float(f"{value:.6g}")

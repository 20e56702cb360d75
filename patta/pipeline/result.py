"""What a pipeline makes of one image, and the base of the tasks that make and write it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Optional, TypeVar, cast

import numpy as np

from ..engine.outcomes import Outcome
from ..kinds.instances import Objects
from ..kinds.kind import Bound, Output
from ..merging.scores import Classes, require_numbers
from ..models.programs import Program
from ..views.routes import Route
from ..wrappers import TTAWrapper, plan_of
from .feed import Item
from .images import Location, as_npy, encode, write_image
from .journal import Row
from .labels import Entry
from .options import option
from .preprocessing import Normalize

OwnBound = TypeVar("OwnBound", bound=Bound[Any])
Values = tuple[np.ndarray, Optional[np.ndarray]]  # A result's value and its scores.

MAPS = ("value", "entropy", "agreement", "scores", "std")  # The arrays of a result that is a map.
# The options of the tasks that choose among classes.
OF_CLASSES = ("activation", "multi_label", "threshold", "uncertainty", "save_scores")


@dataclass(frozen=True, eq=False)
class Result:
    """One image's result, as NumPy arrays in that image's own pixels.

    | Task | `value` | `scores` |
    | classify | The class id; with `multi_label`, all ids found | `[C]` |
    | segment | `[H, W]` class ids; with `multi_label`, `[C, H, W]` of 0 and 1 | `[C, H, W]` |
    | detect | `[N, 6]` of class, score, x1, y1, x2, y2 | `[N]` |
    | rotated | `[N, 10]` of class, score and four corners | `[N]` |
    | instances | As for detect. `masks` is `[N, H, W]`, and `objects` keeps them by box | `[N]` |
    | restore, matte, depth | `[C, H, W]` or `[H, W]`, on the model's scale | None |
    | flow | `[2, H, W]` of x and y | None |
    | keypoints, pose | `[K, 2]` of x and y | `[K]` |
    | score | `[C]`, as the model gives them | The same |

    `scores` is None if the model gives none. `std`, `entropy`, `agreement` and `views_used` are
    those of a `Prediction`, for a pipeline with `uncertainty=True`. The maps of a masked array
    are masked where it is.
    """

    value: np.ndarray
    scores: np.ndarray | None = field(repr=False)
    image: np.ndarray = field(repr=False)  # [H, W, C] in 0..255, upright.
    path: str | None  # None for an image that is no file.
    task: Task = field(repr=False)
    std: np.ndarray | None = field(default=None, repr=False)
    entropy: np.ndarray | None = field(default=None, repr=False)
    agreement: np.ndarray | None = field(default=None, repr=False)
    views_used: int | None = field(default=None, repr=False)
    objects: Objects | None = field(default=None, repr=False)

    @property
    def masks(self) -> np.ndarray | None:
        return None if self.objects is None else self.objects.masks

    def draw(self, path: Location | None = None) -> np.ndarray:
        """The result drawn on its image, as an RGB array. It is also saved to `path`, if given."""
        pixels = self.task.draw(replace(self, value=np.ma.filled(self.value, 0)))
        if path is not None:
            write_image(path, pixels)
        return pixels

    def rows(self) -> list[Row]:
        """The classes, boxes or points with their names, as the command's table lists them."""
        value = self.value
        if isinstance(value, np.ma.MaskedArray):
            missing = np.ma.getmaskarray(value)[(0,) * (value.ndim - 2)]
            # Runs need every pixel, so there those without data count as background.
            value = value.filled(0) if self.task.rle else value.data[..., None, ~missing]
            if not value.size:
                return []
        return self.task.rows(replace(self, value=value))


def overlay_file(result: Result, stem: str) -> dict[str, bytes]:
    return {f"overlays/{stem}.jpg": encode(result.draw(), ".jpg")}


def masked(result: Result, valid: np.ndarray) -> Result:
    """With its maps masked where the image has no data."""
    maps: Any = {
        name: np.ma.masked_array(x, np.broadcast_to(~magnified(valid, x), x.shape).copy())
        for name in MAPS
        if (x := getattr(result, name)) is not None
    }
    return replace(result, **maps)


def magnified(plane: np.ndarray, like: np.ndarray) -> np.ndarray:
    """At the size of a map that a model has made several times as large."""
    factor = like.shape[-1] // plane.shape[-1]
    return plane.repeat(factor, -2).repeat(factor, -1) if factor > 1 else plane


@dataclass(frozen=True)
class Task(Generic[OwnBound]):
    """All that is particular to one kind of model, between a wrapper and files."""

    name: ClassVar[str]
    kind_type: ClassVar[type[Output]]
    options: ClassVar[tuple[str, ...]] = ()  # The keywords that it takes and other tasks do not.
    extra_inputs: ClassVar[tuple[str, ...]] = ()  # That its models may take beside the image.
    has_classes: ClassVar[bool] = True  # Whether a COCO file's categories are matched to them.
    needs_flip_pairs: ClassVar[bool] = False  # Whether a mirrored view is wrong without them.

    wrapper: TTAWrapper
    class_names: tuple[str, ...]
    top_k: int
    min_score: float
    uncertainty: bool
    save_scores: bool
    rle: bool
    channels: int  # Of the model's input.
    bgr: bool

    @cached_property
    def kind(self) -> Any:
        return plan_of(self.wrapper).kinds[0]

    @classmethod
    def check_outputs(cls, program: Program, kind: Any) -> None:
        """Raise if a saved model's outputs show that it is not for this task."""

    @classmethod
    def kind_defaults(cls, normalize: Normalize) -> dict[str, object]:
        """Options of its kind, for a pipeline that is given no `value_range`."""
        return {}

    def result(self, item: Item, outcome: Outcome, row: int) -> Result:
        """One image's part of a batch's outcome, taken back along its preprocessing."""
        bound, rows = cast(OwnBound, outcome.bound), slice(row, row + 1)
        require_numbers(x := outcome.value[rows], finite=True)
        std, entropy, agreement = (
            None if found is None else self.restore_measure(found[rows], bound, item.route)
            for found in (outcome.std, outcome.entropy, outcome.agreement)
        )
        value, scores = self.read(bound.restore(x, item.route), bound, item)
        if self.kind.merge_mode == "sum" and "threshold" in self.options:
            value, _ = self.read(bound.restore(outcome.mean[rows], item.route), bound, item)
        used = None if outcome.views_used is None else int(outcome.views_used[row])
        path = item.sample.path or None
        return Result(value, scores, item.image, path, self, std, entropy, agreement, used)

    def read(self, x: np.ndarray, bound: OwnBound, item: Item) -> Values:
        """A result's value and scores, from a batch of one that is in the image's pixels."""
        raise NotImplementedError

    def restore_measure(self, x: np.ndarray, bound: OwnBound, route: Route) -> np.ndarray:
        """One image's deviation, entropy or agreement, from a batch of one."""
        return x[0]

    def rows(self, result: Result) -> list[Row]:
        raise NotImplementedError

    def draw(self, result: Result) -> np.ndarray:
        raise NotImplementedError

    def own_folders(self) -> list[str]:
        """Where the files of `written` go."""
        return []

    def folders(self) -> list[str]:
        return self.own_folders() + ["scores"] * self.save_scores

    def files(self, result: Result, stem: str) -> tuple[list[Row], dict[str, bytes]]:
        """What is `written`, and the merged scores if they are to be saved."""
        rows, files = self.written(result, stem)
        if self.save_scores:
            if result.scores is None:
                raise ValueError("The model gives class ids, so it has no scores to save.")
            files[f"scores/{stem}.npy"] = as_npy(result.scores)
        return rows, files

    def rows_naming(self, path: str, result: Result) -> list[Row]:
        """The table's rows, with `path` in place of each file that `written` would make."""
        rows, own = self.written(result, "")
        return [{key: path if x in own else x for key, x in row.items()} for row in rows]

    def written(self, result: Result, stem: str) -> tuple[list[Row], dict[str, bytes]]:
        """The rows for the command's table, and the content of each file by its path."""
        return self.rows(result), {}

    def coco_entries(self, rows: list[Any]) -> list[Entry]:
        """One image's rows in COCO's format of results, with classes in place of categories."""
        raise NotImplementedError

    def decide(self, x: np.ndarray, classes: Classes) -> np.ndarray:
        if not classes.independent and classes.threshold != 0.5:
            raise ValueError(
                f"The model's classes exclude each other, so {option('threshold')} has no meaning. "
                f"If they do not, say so with {option('multi_label')}."
            )
        return classes.decide(x)

    def named(self, label: int | None) -> Row:
        """The columns for a class. None gives blanks, for an image in which nothing is found."""
        names = self.class_names
        if names and label is not None and not 0 <= label < len(names):
            raise ValueError(f"The model gives class {label}, but {len(names)} classes have names.")
        name = {"name": None if label is None else names[label]} if names else {}
        return {"class": label, **name}

    def caption(self, label: int, score: float | None) -> str:
        return f"{self.named(label).get('name', label)}{'' if score is None else f' {score:.2f}'}"


def rounded(value: float) -> float:
    return float(f"{value:.6g}")

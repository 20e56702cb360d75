"""The output of classifiers, and the activation and argmax that all kinds with scores share."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import TypeVar

from .. import arrays
from ..arrays import Array, sizes
from ..merging.merge import MODES, Merge, Spread
from ..merging.scores import (
    Activation,
    Classes,
    Threshold,
    check_activation,
    check_threshold,
    require_numbers,
)
from ..models.interface import DescribedOutput
from ..models.outputs import OutputSpec, class_ids
from ..support.checks import OptionError
from ..views.geometry import Window
from ..views.routes import Route, Undone, View
from .kind import Answer, Bound, Context, Output, select

_FEW_SCORES = 100  # So many logits may all lie in 0..1 by chance.
_OVERSHOOT = 0.25  # How far a bicubic resize may take probabilities past 0 and 1.
_IN_RANGE = (
    'The activation is "sigmoid", but all the scores lie in 0..1 already. If they are '
    "probabilities, leave it out. If they are logits, pass activation=paddle.nn.functional.sigmoid."
)


@dataclass(frozen=True, repr=False)
class Scored(Output):
    activation: Activation = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_activation(self.activation)

    def with_activation(self, activation: Activation) -> Output:
        return replace(self, activation=self.activation or activation)

    def unactivated(self) -> Output:
        return replace(self, activation=None)

    def graph_obstacle(self) -> str | None:
        is_code = callable(self.activation)
        return "a Python function as activation" if is_code else super().graph_obstacle()

    def classes(self, axis: int) -> Classes:
        return Classes(axis, self.activation)


@dataclass(frozen=True, repr=False)
class Classified(Scored):
    multi_label: bool = False
    threshold: Threshold = 0.5

    modes = MODES

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(multi_label=bool(self.multi_label), threshold=check_threshold(self.threshold))

    def unactivated(self) -> Output:
        return replace(self, activation=None, multi_label=False)

    def classes(self, axis: int) -> Classes:
        return Classes(axis, self.activation, self.multi_label, self.threshold)


ScoredKind = TypeVar("ScoredKind", bound=Scored)


class BoundScores(Bound[ScoredKind]):
    """Reads a saved model's scores from before its argmax, which is then taken of the result."""

    def __init__(self, kind: ScoredKind, context: Context) -> None:
        super().__init__(kind, context)
        self.classes = kind.classes(self.axis)
        self._specs: dict[OutputSpec | None, None] = {}  # Each that was met, in order.
        self._has_sigmoid: dict[int, bool] = {}  # By the model's id. Its first answer settles it.

    def is_class_axis(self, axis: int, ndim: int) -> bool:
        raise NotImplementedError

    def arrange(self, x: Array, answer: Answer, spec: OutputSpec | None) -> Array:
        """With the classes on `axis`."""
        raise NotImplementedError

    def read(self, answer: Answer) -> Array:
        item = select(answer.output, answer.key)
        x, spec = (item.value, item.spec) if isinstance(item, DescribedOutput) else (item, None)
        if spec and spec.argmax and not self.is_class_axis(spec.argmax.axis, x.ndim):
            x, spec = answer.selected, None
        self._meet(spec)
        x = self.arrange(arrays.borrow(x, "The model's output"), answer, spec)
        ends_in = spec.activation if spec else None
        if self.kind.activation == "sigmoid" and ends_in != "sigmoid" and arrays.is_float(x):
            if id(answer.model) not in self._has_sigmoid:
                self._has_sigmoid[id(answer.model)] = _has_sigmoid(x, answer, spec)
            ends_in = "sigmoid" if self._has_sigmoid[id(answer.model)] else ends_in
        x = self.classes.activate(x, ends_in)
        self.holds_ids = not arrays.is_float(x)
        return x

    def _meet(self, spec: OutputSpec | None) -> None:
        self._specs[spec] = None
        found = {known.activation or "logits" for known in self._specs if known}
        if None in self._specs and "softmax" in found:  # A second softmax would do no harm.
            found.add("what may be logits")
        if len(found) > 1 and self.kind.activation is None:
            raise ValueError(
                f"The ensemble's members end in {' and '.join(sorted(found))}, which cannot be "
                "merged. Name the activation, and it is applied to the members that lack it."
            )

    @property
    def spec(self) -> OutputSpec | None:  # type: ignore[override]
        first = next(iter(self._specs), None)
        if first is None:
            return OutputSpec(self.classes.applied) if self.classes.applied else None
        all_give_ids = all(known and known.argmax for known in self._specs)
        return OutputSpec(
            self.classes.applied, first.class_axis, first.argmax if all_give_ids else None
        )

    def returned(self, x: Array) -> Array:
        """A saved model's argmax is taken of the merged scores."""
        argmax = self.spec.argmax if self.spec else None
        if argmax is None:
            return self.finish(x)
        require_numbers(x)
        scores = self.classes.votes(x) if self.classes.shifts_choice else x
        return class_ids(self.finish(scores), argmax)

    def for_graph(self, x: Array) -> Array:
        """A last sigmoid tells whoever loads the graph that its classes are independent."""
        are_probabilities = self.classes.multi_label or self.classes.applied == "sigmoid"
        if not (are_probabilities and arrays.is_float(x)) or self.kind.merge_mode == "sum":
            return x
        x = x.clip(1e-12, 1 - 1e-7)
        return arrays.sigmoid(x.log() - (1 - x).log())

    def describe(self, x: Array) -> str:
        return f"{x.shape[self.axis]} classes" if arrays.is_float(x) else "class ids"

    def merger(self) -> Merge:
        return Merge(self.kind.merge_mode or "mean", self.classes)

    def spread(self) -> Spread:
        return Spread(self.classes)


def _has_sigmoid(x: Array, answer: Answer, spec: OutputSpec | None) -> bool:
    """Whether scores that are to go through a sigmoid have done so, where that is not known yet."""
    if 0 in x.shape:
        return False
    excess = 0 if arrays.tracing() else max(float(x.max()) - 1, -float(x.min()))
    if not excess < _OVERSHOOT:
        return False
    if spec is None and answer.model and answer.call:
        found = answer.model.describe_outputs(answer.call)
        spec = None if found is None else select(found, answer.key).spec
    if spec and (spec.activation == "sigmoid" or spec.is_linear):
        return not spec.is_linear
    if not arrays.tracing() and excess <= 0 and math.prod(x.shape) > _FEW_SCORES:
        raise OptionError(_IN_RANGE)
    return False


@dataclass(frozen=True, repr=False)
class Label(Classified):
    """Scores or class ids for a whole image. Classes lie on the last axis.

    >>> import numpy as np, patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> flip.deaugment(np.float32([[1, 0, 5]]), tta.Label(flip_pairs=[(0, 1)])).tolist()
    [[0.0, 1.0, 5.0]]

    `activation` is "softmax", "sigmoid" or a function, for each view's scores. With `multi_label`,
    each class is a yes or no of its own, and is there above `threshold`: one number, or one for
    each class. `merge_mode` and `flip_pairs` are those of every kind.
    """

    of_whole_image = True

    def check(self, view: View) -> None:
        if view.has(Window):
            raise ValueError(
                "Tiled blends maps and fuses boxes, but this output is a label. Return maps only "
                "or, for a detector, pass outputs=Boxes()."
            )

    def bind(self, context: Context) -> BoundLabel:
        return BoundLabel(self, context)


class BoundLabel(BoundScores[Label]):
    axis = -1
    flat = False  # Whether the model gives one score for each image, with no class axis.

    def is_class_axis(self, axis: int, ndim: int) -> bool:
        return axis == ndim - 1 > 0

    def arrange(self, x: Array, answer: Answer, spec: OutputSpec | None) -> Array:
        is_by_image = answer.call is not None and list(x.shape) == [answer.call.batch]
        self.flat = is_by_image and arrays.is_float(x)
        return x[:, None] if self.flat else x

    def undo(self, x: Array, route: Route) -> Undone:
        size = route.trail[-1]
        if route.view.moves and x.ndim == len(size) + 2 and sizes.same(x.shape[2:], size):
            warnings.warn(
                "The output has the image's size but is merged as a label, so flips are not "
                "undone on it. For a mask, use SegmentationTTAWrapper or Mask().",
                stacklevel=2,
            )
        return Undone(self.swap_sides(route.undo_label(x), route.view, self.holds_ids))

    def finish(self, x: Array) -> Array:
        return x[:, 0] if self.flat else x

    def finish_measure(self, x: Array) -> Array:
        return self.finish(x) if self.holds_ids or self.classes.independent else x[..., 0]

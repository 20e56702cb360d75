"""A kind says what one of a model's outputs is. Bound to a call, it does all the work on it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, Union

import numpy as np

from .. import arrays
from ..arrays import Array, Nested
from ..arrays.compat import paddle
from ..arrays.sizes import Size
from ..merging.merge import MODES, Merge, MergeMode, Slot, Spread
from ..merging.mosaic import Grid
from ..merging.scores import Activation
from ..models.calls import Call
from ..models.interface import DescribedOutput, Model
from ..models.outputs import OutputSpec, as_returned
from ..support import checks
from ..views.routes import Route, Undone, View
from ..views.steps import Opaque

Key = Union[str, int, None]
Pairs = Iterable[Sequence[int]]
Value = Any  # One output for a batch: an array, or a list with an item for each image.


class Leaf(int):
    """A key that counts the arrays in an output of any structure."""


def select(output: Nested, key: Key) -> Nested:
    """One of a model's outputs. Of a list, it is in the first item unless the key is a position."""
    if isinstance(key, Leaf):
        return paddle.utils.flatten(output)[key]
    if isinstance(output, Mapping):
        if key is None and len(output) == 1:
            return next(iter(output.values()))
        if key not in output:
            problem = "an output key must say which to use" if key is None else f"not {key!r}"
            raise KeyError(f"The model returns a dict with the keys {list(output)}, {problem}.")
        return output[key]
    if key in getattr(output, "_fields", ()):
        return getattr(output, str(key))
    items = output if isinstance(output, (list, tuple)) else [output]
    if not isinstance(key, int) and items and isinstance(items[0], Mapping):
        return select(items[0], key)
    if isinstance(key, str):
        raise KeyError(
            f"The output key is {key!r}, but the model returns a {type(output).__name__}, not a "
            "dict. Give a position, or name a saved model's outputs: load_model(output_names=...)."
        )
    if not -len(items) <= (key or 0) < len(items):
        raise IndexError(f"The output key is {key}, but the model returns {len(items)} output(s).")
    return items[key or 0]


def bare(item: Nested) -> Nested:
    """An output as the model alone would have returned it."""
    return as_returned(item.value, item.spec) if isinstance(item, DescribedOutput) else item


class Answer(NamedTuple):
    """All that a model returned for one batch, and the key of the output to read."""

    output: Nested
    key: Key = None
    call: Call | None = None  # As the model got it. A hand-written loop has none.
    model: Model | None = None

    @property
    def selected(self) -> Nested:
        """As the model itself returns it: a back end's arrays are tensors."""
        x = bare(select(self.output, self.key))
        is_raw = self.model is not None and self.model.on_runtime and isinstance(x, np.ndarray)
        return arrays.cpu_tensor(x) if is_raw else x

    @property
    def spec(self) -> OutputSpec | None:
        item = select(self.output, self.key)
        return item.spec if isinstance(item, DescribedOutput) else None


class Context(NamedTuple):
    """What a kind is bound to."""

    size: Size  # Of the image.
    call: Call | None = None  # As the user made it.
    canvas: Size | None = None  # The size of undone maps, if the first one is not to settle it.
    members: int = 1  # How many models answer.


class Merging(Protocol):
    """Takes one undone output at a time."""

    def add(self, x: Value, weight: float, seen: Array, slots: Sequence[Slot]) -> None: ...

    def result(self) -> Value: ...


class Stitching(Protocol):
    """Takes one tile's output at a time, as it was read."""

    def add(self, x: Value, corner: Size, route: Route) -> None: ...

    def result(self) -> Value: ...


@dataclass(frozen=True)
class Output:
    """The base of all kinds. A subclass is a frozen dataclass that defines `bind`.

    `merge_mode` overrides the wrapper's. `flip_pairs` are the indices of the points, maps or
    classes that are each other's mirror image. They swap in a view with an odd number of
    reflections or, if `side_axis` is -3, -2 or -1, in one that reverses that axis.
    """

    merge_mode: MergeMode | None = None
    flip_pairs: Pairs | None = None
    side_axis: int | None = None

    modes: ClassVar[Sequence[str]] = tuple(mode for mode in MODES if mode != "vote")
    takes_function: ClassVar[bool] = True  # As its merge mode.
    of_whole_image: ClassVar[bool] = False  # Whether any one view gives a complete answer.
    needs_flip_pairs: ClassVar[bool] = False  # Whether it usually has a left and a right.
    is_map: ClassVar[bool] = False  # Whether it has a value for each pixel, at some stride.
    max_batch: ClassVar[int | None] = None  # The default, if the kind has one of its own.
    padding: ClassVar[float | None] = None  # What pads its views. None repeats the edge.

    def __post_init__(self) -> None:
        if self.merge_mode is not None and not self.takes(self.merge_mode):
            checks.choice(f"{type(self).__name__}'s merge_mode", self.merge_mode, self.modes)
        if self.flip_pairs is not None:
            self._set(flip_pairs=_checked_pairs(self.flip_pairs))
        if self.side_axis is not None:
            self._set(side_axis=checks.whole("side_axis", self.side_axis, -3, -1))
            if self.flip_pairs is None:
                raise ValueError("side_axis says when flip_pairs swap, so give those too.")

    def _set(self, **checked: object) -> None:
        """Put fields in their usual form, which only `__post_init__` may do."""
        vars(self).update(checked)

    def options(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {f.name: x for f, x in values if x is not f.default and x != f.default}

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self.options().items())
        return f"{type(self).__name__}({', '.join(options)})"

    @property
    def needs_size(self) -> bool:
        """Whether undoing it needs the image's size."""
        return not self.of_whole_image

    def channels_first(self, x: Array) -> Array:
        """A map with its sides last, going by the kind's own options."""
        return x

    def takes(self, merge_mode: MergeMode) -> bool:
        return self.takes_function if callable(merge_mode) else merge_mode in self.modes

    def with_merge_mode(self, merge_mode: MergeMode) -> Output:
        """A copy that falls back on the wrapper's mode, or else on the first of `modes`."""
        fallback = merge_mode if self.takes(merge_mode) else self.modes[0]
        return replace(self, merge_mode=self.merge_mode or fallback)

    def with_activation(self, activation: Activation) -> Output | None:
        """A copy that falls back on the wrapper's activation; None if the kind has no scores."""
        return None

    def unactivated(self) -> Output:
        """A copy that reads the model's numbers as they are."""
        return self

    def check(self, view: View) -> None:
        """Raise if the view or the tile cannot be undone on this kind."""

    def check_sides(self, views: Sequence[View], rank: int) -> None:
        """Raise unless it is clear in which of the views `flip_pairs` swap."""
        axis = self.side_axis
        if axis is None:
            flipped = {axis for view in views for axis in view.orientation.flips}
            if self.flip_pairs and rank == 3 and len(flipped) > 1:
                raise ValueError(
                    "The views flip several axes of a volume, but flip_pairs are mirror images "
                    "along only one. Say which: side_axis=-3 for D, -2 for H or -1 for W."
                )
            return
        if axis < -rank:
            raise ValueError(f"side_axis={axis} needs volumes. Images have the axes -2 and -1.")
        for view in views:
            has_own_mirror = any(isinstance(s, Opaque) and s.reflects for s in view.steps)
            if view.orientation.order[axis] != axis or has_own_mirror:
                raise ValueError(
                    f"With side_axis={axis}, {view.name} leaves no way to tell left from right. "
                    "Use built-in flips, and turns that keep that axis in its place."
                )

    def swaps_sides(self, view: View) -> bool:
        if self.side_axis is None:
            return view.reflects
        return self.side_axis in view.orientation.flips

    def graph_obstacle(self) -> str | None:
        """What keeps this output from being exported."""
        return "a Python function as merge_mode" if callable(self.merge_mode) else None

    def prepare(self, call: Call, model: Model) -> Call:
        """Mark those of the model's other arguments that this kind knows."""
        return call

    def bind(self, context: Context) -> Bound[Output]:
        raise NotImplementedError(f"{type(self).__name__} must define bind.")


def _checked_pairs(flip_pairs: Pairs) -> tuple[tuple[int, int], ...]:
    given = checks.listed("flip_pairs", flip_pairs)
    pairs = [checks.listed("Each of flip_pairs", pair) for pair in given]
    indices = [checks.whole("flip_pairs", index, low=0) for pair in pairs for index in pair]
    if any(len(pair) != 2 for pair in pairs) or len(set(indices)) != len(indices):
        raise ValueError(f"flip_pairs must be pairs in which no index repeats, not {pairs}.")
    return tuple(zip(indices[::2], indices[1::2]))


Kind = TypeVar("Kind", bound=Output, covariant=True)


class Bound(Generic[Kind]):
    """A kind at work on one call, which keeps what the first view settles for the others.

    Each view's output is read, undone and merged, and the result is finished. A subclass must
    define `undo`. Arrays are NumPy's where that is faster, and are then read-only.
    """

    axis = 1  # Of the classes or points, once read.
    holds_ids = False  # Whether what was read can only be put to a vote.
    spec: OutputSpec | None = None  # Of the finished result, where anything is known of it.

    def __init__(self, kind: Kind, context: Context) -> None:
        self.kind, self.context = kind, context

    def read(self, answer: Answer) -> Value:
        """The kind's output, checked, with a row for each image."""
        return arrays.borrow(answer.selected, "The model's output")

    def describe(self, x: Value) -> str:
        """What the members of an ensemble must agree on, such as "19 classes"."""
        return ""

    def make_room(self, x: Value, route: Route) -> bool:
        """Meet an ensemble member's first answer. Says whether undone outputs have grown by it."""
        return False

    def undo(self, x: Value, route: Route) -> Undone:
        """What was read, back in the image's own frame."""
        raise NotImplementedError(f"{type(self).__name__} must define undo.")

    def restore(self, x: Value, route: Route) -> Value:
        """A merged value, in the pixels of the image from before such a route as preprocessing."""
        return self.undo(x, route).value

    def merger(self) -> Merging:
        return Merge(self.kind.merge_mode or "mean")

    def spread(self) -> Spread:
        """What measures how far the views disagree."""
        return Spread(None)

    def tile_step(self, first: Value, tile: Size) -> Size:
        """The number of pixels that each tile's start must be a multiple of."""
        return (1,) * len(tile)

    def stitcher(self, first: Value, grid: Grid) -> Stitching:
        return _TilesAsViews(self)

    def finish(self, x: Value) -> Value:
        """A merged value in the layout that the model uses."""
        return x

    def returned(self, x: Value) -> Value:
        """A merged value as the model itself would return it."""
        return self.finish(x)

    def for_graph(self, x: Array) -> Array:
        """A finished value, as the last step of an exported graph."""
        return x

    def finish_measure(self, x: Array) -> Array:
        """The same for entropy or agreement, which have no class axis unless it is per class."""
        return x

    def swap_sides(self, x: Array, view: View, ids: bool = False) -> Array:
        """Exchange the `flip_pairs` along `axis`, or among `ids`, if the view is a mirror image."""
        pairs = list(self.kind.flip_pairs or ())
        if not pairs:
            return x
        highest = max(map(max, pairs))
        count = highest + 1 if ids else x.shape[self.axis]
        if highest >= count:
            raise checks.OptionError(
                f"flip_pairs holds index {highest}, but the output has only {count}."
            )
        if not self.kind.swaps_sides(view):
            return x
        if ids:
            moves = (
                ((x == a).astype("int64") - (x == b).astype("int64")) * (b - a) for a, b in pairs
            )
            return sum(moves, x.astype("int64")).astype(x.dtype)
        order = np.arange(count)
        for a, b in pairs:
            order[[a, b]] = b, a
        return arrays.take(x, order, self.axis)


class _TilesAsViews:
    """Undoes and merges each tile as any other view."""

    def __init__(self, bound: Bound[Output]) -> None:
        self.bound, self.merge = bound, bound.merger()

    def add(self, x: Value, corner: Size, route: Route) -> None:
        value, seen = self.bound.undo(x, route)
        self.merge.add(value, 1, seen, ())

    def result(self) -> Value:
        return self.merge.result()

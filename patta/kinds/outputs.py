"""An output kind checks one of a model's outputs, undoes a view on it and says how it merges."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Union

import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..functional.resample import sample
from ..merging.merge import Merge, MergeMode, check_mode
from ..merging.scores import Activation, Classes, check_activation
from ..models.calls import Call
from ..support import checks
from ..views.geometry import Crop, inside
from ..views.routes import WHOLLY_SEEN, Route, Undone, View
from ..views.steps import Points

Key = Union[str, int, None]
Pairs = Iterable[Sequence[int]]
Memo = dict[Any, Any]  # What the first view's output settles for the others.


def select(output: Any, key: Key) -> Any:
    """One of a model's outputs. With no key: a tensor whole, or the first item of a list."""
    if isinstance(output, Mapping):
        if key is None and len(output) == 1:
            return next(iter(output.values()))
        if key not in output:
            problem = "an output key must say which to use" if key is None else f"not {key!r}"
            raise KeyError(f"The model returns a dict with the keys {list(output)}, {problem}.")
        return output[key]
    if isinstance(key, str):
        if key in getattr(output, "_fields", ()):
            return getattr(output, key)
        raise KeyError(
            f"The output key is {key!r}, but the model returns a {type(output).__name__}, not a "
            "dict. Give a position, or name a saved model's outputs: load_model(output_names=...)."
        )
    items = output if isinstance(output, (list, tuple)) else [output]
    if not -len(items) <= (key or 0) < len(items):
        raise IndexError(f"The output key is {key}, but the model returns {len(items)} output(s).")
    return items[key or 0]


class Output:
    """The base of all kinds."""

    axis = 1  # Of classes or points.
    has_classes = False

    def __init__(
        self,
        *,
        merge_mode: MergeMode | None = None,
        activation: Activation = None,
        flip_pairs: Pairs | None = None,
    ) -> None:
        self.merge_mode = None if merge_mode is None else check_mode(merge_mode)
        self.activation = check_activation(activation)
        self.flip_pairs = _check_pairs(() if flip_pairs is None else flip_pairs)

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in vars(self).items() if value)
        return f"{type(self).__name__}({', '.join(options)})"

    def with_defaults(self, merge_mode: MergeMode, activation: Activation) -> Output:
        """A copy in which the wrapper's options fill the gaps."""
        kind = copy.copy(self)
        kind.merge_mode = self.merge_mode or merge_mode
        if kind.merge_mode == "vote" and not self.has_classes:
            raise ValueError(f'merge_mode="vote" needs classes, which {self!r} does not have.')
        if self.has_classes:
            kind.activation = self.activation or activation
        return kind

    @property
    def classes(self) -> Classes:
        return Classes(self.axis, self.activation)

    def check(self, view: View) -> None:
        """Raise if the view cannot be undone on this kind."""

    def prepare(self, call: Call, memo: Memo) -> Call:
        """Note what `undo` and `finish` must know of a call, before the model runs."""
        memo["channels_last"] = call.channels_last
        return call

    def read(self, output: Any, key: Key, batch: int) -> Any:
        return arrays.borrow(select(output, key), "The model's output")

    def undo(self, x: Array, route: Route, memo: Memo) -> Undone:
        raise NotImplementedError

    def merger(self, memo: Memo) -> Merge:
        return Merge(self.merge_mode or "mean", self.classes)

    def finish(self, x: Array, memo: Memo) -> Array:
        """A merged value in the layout that the model uses."""
        return x

    def finish_measure(self, x: Array, memo: Memo) -> Array:
        """The same for entropy or agreement, which have no class axis unless it is per class."""
        return x

    def _swap_sides(self, x: Array, view: View, ids: bool = False) -> Array:
        if not self.flip_pairs:
            return x
        highest = max(map(max, self.flip_pairs))
        count = highest + 1 if ids else x.shape[self.axis]
        if highest >= count:
            raise ValueError(f"flip_pairs holds index {highest}, but the output has only {count}.")
        if not view.reflects:
            return x
        if ids:
            moves = (
                ((x == a).astype("int64") - (x == b).astype("int64")) * (b - a)
                for a, b in self.flip_pairs
            )
            return sum(moves, x.astype("int64")).astype(x.dtype)
        order = np.arange(count)
        for a, b in self.flip_pairs:
            order[[a, b]] = b, a
        return arrays.take(x, order, self.axis)


def _check_pairs(flip_pairs: Pairs) -> list[tuple[int, int]]:
    pairs = [
        checks.listed("Each of flip_pairs", p) for p in checks.listed("flip_pairs", flip_pairs)
    ]
    indices = [checks.whole("flip_pairs", index, low=0) for pair in pairs for index in pair]
    if any(len(pair) != 2 for pair in pairs) or len(set(indices)) != len(indices):
        raise ValueError(f"flip_pairs must be pairs in which no index repeats, not {pairs}.")
    return list(zip(indices[::2], indices[1::2]))


class Label(Output):
    """Scores or class ids for a whole image. Classes lie on the last axis."""

    axis = -1
    has_classes = True

    def undo(self, x: Array, route: Route, memo: Memo) -> Undone:
        size = route.trail[-1]
        if route.view.moves and x.ndim == len(size) + 2 and sizes.same(x.shape[2:], size):
            warnings.warn(
                "The output has the image's size but is merged as a label, so flips are not "
                "undone on it. For a mask, use SegmentationTTAWrapper or Mask().",
                stacklevel=2,
            )
        x = route.undo_label(self.classes.activate(x))
        memo["scores"] = arrays.is_float(x)
        return Undone(self._swap_sides(x, route.view, ids=not memo["scores"]))

    def finish_measure(self, x: Array, memo: Memo) -> Array:
        return x[..., 0] if memo["scores"] and not self.classes.independent else x


class Mask(Output):
    """Scores or class ids per pixel, `[B, C, H, W]` or `[B, H, W]`, at any stride."""

    has_classes = True

    def undo(self, x: Array, route: Route, memo: Memo) -> Undone:
        rank = len(route.trail[0])
        if x.ndim not in (rank + 1, rank + 2):
            raise ValueError(
                f"A {type(self).__name__} output of a {rank}-D image has {rank + 2} or {rank + 1} "
                f"axes, but this one's shape is {list(x.shape)}."
            )
        memo["flat"] = x.ndim == rank + 1
        if memo["flat"]:
            x = x[:, None]
        elif memo.get("channels_last"):
            x = arrays.move_axis(x, -1, 1)
        x = self._swap_sides(self.classes.activate(x), route.view, ids=not arrays.is_float(x))
        if "canvas" not in memo:
            memo["canvas"] = route.plain_cells(sizes.size_of(x, rank))
        return route.undo_dense(x, memo["canvas"])

    def finish(self, x: Array, memo: Memo) -> Array:
        if memo["flat"]:
            return x[:, 0]
        return arrays.move_axis(x, 1, -1) if memo.get("channels_last") else x

    def finish_measure(self, x: Array, memo: Memo) -> Array:
        return self.finish(x, memo) if self.classes.independent else x[:, 0]


class Heatmap(Mask):
    """One map per keypoint, `[B, K, H, W]`.

    A model that puts pixel x at cell `x / stride` is off by most of a cell once flipped back.
    `shift=True` corrects that exactly; a number moves flipped views by so many cells.
    """

    has_classes = False

    def __init__(self, *, shift: bool | float = False, **options: Any) -> None:
        super().__init__(**options)
        self.shift = shift if isinstance(shift, bool) else checks.number("shift", shift)

    def undo(self, x: Array, route: Route, memo: Memo) -> Undone:
        x, seen = super().undo(arrays.floating(x), route, memo)
        if not self.shift:
            return Undone(x, seen)
        cells = memo["canvas"]
        for axis, count, drift in zip(range(-len(cells), 0), cells, self._drift(route, cells)):
            if sizes.known(drift) and abs(drift) < 1e-6:
                continue
            source = sizes.positions(count, drift) - drift
            x, within = sample(x, source, axis), inside(x, axis, source, count)
            if seen is not None:
                within = within * sample(seen.astype("float32"), source, axis)
            seen = within * arrays.library(x).ones_like(x[:1, :1], dtype="float32") > WHOLLY_SEEN
        return Undone(x, seen)

    def _drift(self, route: Route, cells: sizes.Size) -> list[Any]:
        """How many cells an undone peak lies before its place, on each axis."""
        strides = [sizes.at_least(sizes.nearest(p / c), 1) for p, c in zip(route.trail[0], cells)]
        lead = tuple((s - 1) / 2 if self.shift is True else s * self.shift / 2 for s in strides)
        start, end = tuple(0 * side for side in lead), lead
        for step, frames in route.way_back():
            if step.linear:
                start, end = step.undo_points(start, frames), step.undo_points(end, frames)
        return [(plain - (b - a)) / s for plain, a, b, s in zip(lead, start, end, strides)]


class Keypoints(Output):
    """Points as `[B, 2K]` or `[B, K, 2]`, x first, or `[B, K, 3]` with a score.

    They are in pixels of the view that the model saw, or in 0..1 if `scaled`. With `pixel_centers`,
    0 is the centre of the first pixel and not its edge.
    """

    axis = -2

    def __init__(
        self,
        *,
        scaled: bool = False,
        pixel_centers: bool = False,
        merge_mode: MergeMode | None = None,
        flip_pairs: Pairs | None = None,
    ) -> None:
        super().__init__(merge_mode=merge_mode, flip_pairs=flip_pairs)
        self.scaled, self.pixel_centers = scaled, pixel_centers

    def check(self, view: View) -> None:
        if view.has(Crop):
            raise ValueError(
                f"Keypoints cannot be used with crops, as in {view.name}: a model must place a "
                "point even if the crop cut it off. Use Zoom or Translate, or a Heatmap output."
            )

    def undo(self, x: Array, route: Route, memo: Memo) -> Undone:
        rank = len(route.trail[0])
        x = self._swap_sides(self._by_point(arrays.floating(x), rank, memo), route.view)
        half = 0.5 if self.pixel_centers else 0
        units_in, units_out = (route.trail[i] if self.scaled else (1,) * rank for i in (-1, 0))
        exact = x.astype("float64")
        points = route.undo_points(
            tuple(exact[..., rank - 1 - axis] * unit + half for axis, unit in enumerate(units_in))
        )
        columns = [((at - half) / unit)[..., None] for at, unit in zip(points, units_out)]
        scores = [exact[..., rank:]] if x.shape[-1] > rank else []
        value = arrays.concat(columns[::-1] + scores, -1).astype(arrays.dtype(x))
        if not route.view.hides:
            memo.setdefault("points", points)
        elif "points" in memo:
            return Undone(value, self._seen(memo["points"], route))
        return Undone(value)

    @staticmethod
    def _by_point(x: Array, rank: int, memo: Memo) -> Array:
        width = x.shape[-1]
        memo["flat"] = x.ndim == 2 and width % rank == 0
        if memo["flat"]:
            return x.reshape([x.shape[0], width // rank, rank])
        if width not in (rank, rank + 1):
            raise ValueError(
                f"Keypoints must be [B, {rank}K], [B, K, {rank}] or, with scores, "
                f"[B, K, {rank + 1}], but the shape is {list(x.shape)}."
            )
        return x

    @staticmethod
    def _seen(points: Points, route: Route) -> Array:
        """Which points the view could see, going by where a view that hides nothing put them."""
        (height, width), xp = route.trail[0], arrays.library(points[0])
        row, column = (xp.floor(sizes.clamp(at, side)) for at, side in zip(points, (height, width)))
        coverage = route.coverage(route.trail[-1], (height, width), like=row).reshape([-1])
        seen = arrays.take(coverage, (row * width + column).astype("int64").reshape([-1]), 0)
        return seen.reshape([*row.shape, 1]) > 0

    def finish(self, x: Array, memo: Memo) -> Array:
        return x.reshape([x.shape[0], x.shape[1] * x.shape[2]]) if memo["flat"] else x

"""The parts of a hand-written loop, and the record of what a view saw, which passes between them.

The record belongs to one tensor, and whatever is computed from that tensor has none. But the fill
shows in it, as one value wherever the view saw nothing, so such a copy can be refused.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.compat import paddle
from ..arrays.sizes import Size
from ..kinds.keypoints import Keypoints
from ..kinds.kind import Answer, Context, Output, Value
from ..kinds.labels import Label
from ..kinds.maps import BoundMap, Mask
from ..merging.merge import Merge, MergeMode, check_mode, check_weights
from ..merging.scores import Classes
from ..support import checks
from ..views.geometry import Crop, Rescale, Warp, fit
from ..views.routes import WHOLLY_SEEN, Route, View
from .custom import BaseTransform, Parameter

Canvases = dict[Size, list[Size]]  # The sizes of a loop's undone maps, by the image's size.
Choice = tuple[BaseTransform, Parameter]  # A transform, and one of its values.

_ANY_SIDE = 10**9  # Stands in for an unknown side, so large that whole pixels do not show.
_SAMPLES = 1000  # Of the cells in a gap, and of those outside it.
_SMALLEST_SIDE = 8  # Of a resized map. Smaller arrays are more likely labels or points.
_MASK, _LABEL, _POINTS = Mask(), Label(), Keypoints(scaled=True)


class Transformer:
    """One view. It remembers the size of the last image, which `size=` overrides."""

    def __init__(
        self, view: View, choices: Sequence[Choice] = (), canvases: Canvases | None = None
    ) -> None:
        self.view, self.choices = view, tuple(choices)
        self._route: Route | None = None
        self._canvases = {} if canvases is None else canvases  # Shared by the views of one loop.

    def __repr__(self) -> str:
        return f"Transformer({self.view.name})"

    def augment_image(self, image: Array) -> paddle.Tensor:
        x = arrays.borrow(image, "The image")
        if x.ndim < 2:
            raise ValueError(
                f"An image has a height and a width, but the shape is {list(x.shape)}."
            )
        x, self._route = self.view.apply(x, sizes.of_image(x))
        is_same = not self.view.steps and not arrays.on_host(image)
        return image if is_same else arrays.hand_back(x, image)

    def deaugment_mask(self, mask: Array, *, size: Size | None = None) -> paddle.Tensor:
        """Parts that the view did not see are zero, and a `Merger` gives them no vote."""
        if not self.view.moves and not self.view.opaque and isinstance(mask, paddle.Tensor):
            self._place(mask, size)  # The other views of the loop learn the model's stride.
            return COVERAGES.attach(mask, None)
        return self.deaugment(mask, _MASK, size=size)

    def deaugment_label(self, label: Array) -> paddle.Tensor:
        return self.deaugment(label, _LABEL) if self.view.opaque else label

    def deaugment_keypoints(self, keypoints: Array, *, size: Size | None = None) -> paddle.Tensor:
        """Points are in 0..1, with x and y on the last axis."""
        return self.deaugment(keypoints, _POINTS, size=size)

    def deaugment(self, output: Value, kind: Output, *, size: Size | None = None) -> Value:
        """Undo the view on any kind of output, such as `Heatmap(flip_pairs=[(1, 2)])`."""
        kind.check(self.view)
        if kind.is_map:
            route, canvas = self._place(kind.channels_first(arrays.borrow(output)), size)
        else:
            route, canvas = self._find_route(size, guess=not kind.needs_size), None
        kind.check_sides([self.view], len(route.trail[0]))
        bound = kind.bind(Context(route.trail[0], canvas=canvas))
        x = bound.read(Answer(output))
        undone, seen = bound.undo(x, route)
        if not arrays.is_array(undone):
            return bound.finish(undone)
        if isinstance(bound, BoundMap) and (earlier := COVERAGES.attached(output)) is not None:
            # A chain of hooks, or a loop inside a loop, undoes a mask that holds fill already.
            earlier = bound.arrange(earlier.astype("float32"), Answer(earlier), None)
            kept = route.undo_dense(earlier, tuple(undone.shape[2:])).value > WHOLLY_SEEN
            seen = kept if seen is None else kept & seen
        if seen is None:
            return COVERAGES.attach(arrays.hand_back(bound.finish(undone), output), None)
        if kind.is_map:
            COVERAGES.note_gap(self.view.name, seen)
        result = arrays.hand_back(bound.finish(arrays.where(seen, undone, 0)), output)
        return COVERAGES.attach(result, bound.finish(seen))

    def coverage(self, mask: Array = None, *, size: Size | None = None) -> paddle.Tensor:
        """`[1, 1, H, W]`: 1 where the view saw the image, else 0.

        For a model with a stride, pass its output, as it was before it was undone.
        """
        if mask is None:
            route = self._find_route(size)
            return arrays.tensor(route.coverage(route.trail[-1], route.trail[0], like=None))
        x = arrays.borrow(mask, "The mask")
        route, canvas = self._place(x, size)
        return arrays.tensor(route.coverage(sizes.size_of(x, len(canvas)), canvas, like=x), mask)

    def _place(self, x: Array, size: Size | None) -> tuple[Route, Size]:
        """A map's route and its size once undone, on which all the views of a loop agree."""
        if size is None and self._route is None:
            route = self.view.infer(sizes.of_image(x))
            return route, route.trail[0]
        route = self._find_route(size)
        cells = sizes.size_of(x, len(route.trail[0]))
        if sizes.same(cells, route.trail[-1]):
            return route, route.trail[0]
        canvas = route.plain_cells(cells)
        if not sizes.known(*canvas):
            return route, canvas
        # The stride tells a model's outputs apart; its rounding is only known from the plain view.
        known = self._canvases.setdefault(route.trail[0], [])
        if not self.view.has(Rescale, Crop):
            if canvas not in known:
                known.append(canvas)
            return route, canvas
        near = (c for c in known if all(abs(a - b) <= 1 for a, b in zip(c, canvas)))
        return route, canvas if canvas in known else next(near, canvas)

    def _find_route(self, size: Size | None, guess: bool = False) -> Route:
        if size is None and self._route is not None:
            return self._route
        if size is not None:
            size = checks.sides("size", size)
        elif guess and not any(isinstance(s, Warp) and s.needs_size for s in self.view.steps):
            size = (_ANY_SIDE,) * 2
        else:
            raise ValueError(
                f"Undoing {self.view.name} needs the image's size. Call augment_image first, or "
                "pass size=(height, width)."
            )
        return self.view.predict(size)


class Merger:
    """Merges outputs one at a time, without keeping them.

    >>> import numpy as np
    >>> merger = Merger("mean", weights=[3, 1])
    >>> merger.append(np.array([0.0]))
    >>> merger.append(np.array([1.0]))
    >>> merger.result.tolist()
    [0.25]

    A mean divides by what was appended, so `n` is only a record of how many are expected.
    """

    def __init__(
        self, type: MergeMode = "mean", n: int = 1, *, weights: Iterable[float] | None = None
    ) -> None:
        self.type, self.n = check_mode(type, "type"), checks.whole("n", n)
        self.weights = None if weights is None else check_weights(weights, [type])
        self._merge = Merge(type, Classes())
        self._count = 0
        self._earlier_gap = COVERAGES.last_gap

    def append(self, x: Array, *, coverage: Array = None) -> None:
        """`x` gets no vote where `coverage` is 0, and a vote everywhere if that is True.

        An undone mask brings its own coverage. One that was changed since has to be given it.
        """
        if self.weights is not None and self._count == len(self.weights):
            raise ValueError(
                f"The Merger has {len(self.weights)} weights, but got one more output."
            )
        value, seen = arrays.borrow(x, "The output"), None
        coverage = COVERAGES.of(x, self._earlier_gap) if coverage is None else coverage
        if self.type == "vote":
            self._merge.classes.activate(value)  # A single channel is a yes or no.
        if coverage is not None and coverage is not True:
            seen = _as_seen(coverage, value)
            COVERAGES.stop_waiting()
        if weight := 1 if self.weights is None else self.weights[self._count]:
            self._merge.add(value, weight, seen)
        self._count += 1

    @property
    def result(self) -> paddle.Tensor:
        return COVERAGES.attach(arrays.tensor(self._merge.result()), None)


def _as_seen(coverage: Array, x: Array) -> Array:
    seen = arrays.beside(arrays.borrow(coverage, "coverage").astype("float32") > 0, x)
    while seen.ndim > x.ndim and seen.shape[0] == 1:
        seen = seen[0]
    seen = seen[:, 0] if seen.ndim > x.ndim else seen
    fits = all(own in (1, side) for own, side in zip(seen.shape[::-1], x.shape[::-1]))
    if not fits and not arrays.tracing():
        raise ValueError(
            f"coverage is {list(coverage.shape)}, but the output is {list(x.shape)}. For a model "
            "with a stride, pass the model's output to transformer.coverage."
        )
    return seen


@dataclass
class Gap:
    """What one view did not see."""

    view_name: str
    seen: Array  # `[1, 1, *sides]` of booleans.
    awaited_in: int | None  # The thread that undid it, until it is merged or another loop starts.

    def shows_in(self, x: np.ndarray, is_in_loop: bool) -> bool:
        """Whether a map whose sides come last holds fill here.

        `is_in_loop` says that the map goes to a Merger which was there when the view was undone.
        """
        seen = arrays.to_numpy(self.seen)
        sides = x.shape[2 - seen.ndim :]
        is_resized = sides != seen.shape[2:]
        if is_resized and min(sides) < _SMALLEST_SIDE:
            return False
        shares = fit(seen.astype("float32"), sides)[0, 0]
        unseen = _sample(x, shares == 0)
        if not unseen.size:
            return False
        fill = np.sort(unseen)[:, unseen.shape[1] // 2, None]

        def share_of_fill(where: np.ndarray) -> float:
            is_fill = np.isclose(_sample(x, where), fill, atol=0, equal_nan=True).all(0)
            return is_fill.mean() if is_fill.size else 1

        if share_of_fill(shares == 0) <= 0.9:
            return False
        if unseen.shape[1] > 1 and share_of_fill(shares == 1) < 0.01:
            return True
        # Class ids can be as flat as fill, so they only count while the mask is still awaited.
        if is_resized or self.awaited_in != threading.get_ident():
            return False
        if is_in_loop:
            return bool((x != x.flat[0]).any())
        # A later Merger may be for other masks, whose background goes on past the gap's edge.
        rim = cv2.dilate((shares == 0).astype("uint8"), np.ones((3, 3), "uint8")) & (shares == 1)
        return share_of_fill(rim > 0) < 0.9


def _sample(x: np.ndarray, where: np.ndarray) -> np.ndarray:
    """`[channels, cells]`."""
    places = np.flatnonzero(where)
    at = np.unravel_index(places[:: len(places) // _SAMPLES + 1], where.shape)
    cells = x[(slice(None),) * (x.ndim - where.ndim) + at]
    return cells.reshape(math.prod(cells.shape[:-1]), -1)


class Coverages:
    """The coverage of each undone output that is alive, and the last gap that any view left.

    One gap is enough, as a loop that changes its masks changes that one too.
    """

    def __init__(self) -> None:
        self._by_id: dict[int, Array] = {}  # Paddle 2's tensors take no attributes.
        self.last_gap: Gap | None = None

    def attach(self, output: Array, coverage: Array) -> Array:
        """`coverage` is None for an output that is whole."""
        if id(output) not in self._by_id:
            self._by_id[id(output)] = coverage
            weakref.finalize(output, self._by_id.pop, id(output))
        return output

    def attached(self, output: Array) -> Array:
        return self._by_id.get(id(output))

    def note_gap(self, view_name: str, seen: Array) -> None:
        if not arrays.tracing() and not seen.all():
            self.last_gap = Gap(view_name, seen, threading.get_ident())

    def stop_waiting(self) -> None:
        if self.last_gap:
            self.last_gap.awaited_in = None

    def of(self, output: Array, earlier: Gap | None) -> Array:
        """Its coverage, or None if it is whole. `earlier` was the last gap as the Merger began."""
        if id(output) in self._by_id:
            return self._by_id[id(output)]
        gap = self.last_gap
        if gap and not arrays.tracing() and output.ndim >= gap.seen.ndim - 2:
            x = arrays.to_numpy(output)
            layouts = (x, np.moveaxis(x, -1, 0))
            if x.size and any(gap.shows_in(one, gap is not earlier) for one in layouts):
                raise ValueError(
                    f"This output holds fill where {gap.view_name} did not see the image, and no "
                    "longer says so, as it was copied or changed after it was undone. Change the "
                    "model's output before deaugment_mask, and append what that returns. Or pass "
                    "coverage=transformer.coverage(output), or coverage=True if it has no fill."
                )
        return None


COVERAGES = Coverages()

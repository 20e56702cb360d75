"""A view is a chain of steps. A route is a view that has met an image and knows the way back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.compat import paddle
from ..arrays.sizes import Size
from .geometry import Orient, Warp, fit
from .steps import Frames, Opaque, Points, Step

WHOLLY_SEEN = 0.99999  # A cell that is blended with fill or filler counts as unseen.


def _whole_cells(seen: Array) -> Array:
    """Zeros wherever ones have met zeros. A bicubic resize or a sharpening overshoots there."""
    return (arrays.library(seen).abs(seen - 1) < 1 - WHOLLY_SEEN).astype("float32")


def _ones(size: Size, like: Array) -> Array:
    if arrays.tracing():
        return paddle.ones([1, 1, *sizes.for_paddle(size)], "float32")
    return arrays.beside(np.ones((1, 1, *size), "float32"), like)


class Undone(NamedTuple):
    """An output in the image's own frame."""

    value: Any
    seen: Array = None  # Which parts the view could see; None for all.


@dataclass(frozen=True)
class View:
    """Views with equal steps are equal, whatever they are called."""

    steps: tuple[Step, ...] = ()
    name: str = field(default="plain", compare=False)
    planar: tuple[str, ...] = field(default=(), compare=False)  # Its 2-D only transforms.

    @classmethod
    def of(cls, steps: Iterable[Step], name: str, planar: tuple[str, ...] = ()) -> View:
        """Fold adjacent flips and turns. Other steps do not commute, so they keep their order."""
        folded: list[Step] = []
        for step in steps:
            if isinstance(step, Orient) and folded and isinstance(folded[-1], Orient):
                step = folded.pop().then(step)  # type: ignore[attr-defined]
            if step != Orient():
                folded.append(step)
        return cls(tuple(folded), name, planar)

    @cached_property
    def moves(self) -> bool:
        """Whether there is anything to undo on a map or on points."""
        return any(step.moves for step in self.steps)

    @cached_property
    def reflects(self) -> bool:
        return sum(step.reflects for step in self.steps) % 2 == 1

    @cached_property
    def orientation(self) -> Orient:
        """All its flips and turns in one, with each rotation taken to the nearest quarter turn."""
        whole = Orient()
        for step in self.steps:
            if isinstance(step, Orient):
                whole = whole.then(step)
            elif isinstance(step, Warp):
                for _ in range(round(step.degrees / 90) % 4):
                    whole = whole.then(Orient((-3, -1, -2), (-2,)))
        return whole

    @cached_property
    def hides(self) -> bool:
        return any(step.hides for step in self.steps)

    @cached_property
    def opaque(self) -> bool:
        """Whether it holds a user's transform, whose effect on sizes is not known beforehand."""
        return self.has(Opaque)

    def has(self, *wanted: type[Step]) -> bool:
        return any(isinstance(step, wanted) for step in self.steps)

    def require_built_in(self, kind: str) -> None:
        if any(isinstance(step, Opaque) and step.moves for step in self.steps):
            raise ValueError(
                f"{kind} cannot be used with {self.name}: a custom transform that moves pixels has "
                "no hook that undoes them."
            )

    def check_rank(self, rank: int) -> None:
        if self.planar and rank == 3:
            raise ValueError(f"{self.planar[0]} is 2-D only, but the input is a volume.")

    def predict(self, size: Size) -> Route:
        """The route of an image of this size, if users' own transforms keep the size."""
        self.check_rank(len(size))
        trail = [size]
        for step in self.steps:
            trail.append(step.output_size(trail[-1]))
        return Route(self, tuple(trail))

    def infer(self, size: Size) -> Route:
        """The likeliest route that ends at this size."""
        trail = [size]
        for step in reversed(self.steps):
            trail.insert(0, step.input_size(trail[0]))
        return Route(self, tuple(trail))

    def apply(self, image: Array, size: Size) -> tuple[Array, Route]:
        if not self.opaque:
            route = self.predict(size)
            for step in self.steps:
                image = step.apply(image)
            return image, route
        self.check_rank(len(size))
        trail = [size]
        for step in self.steps:
            expected, image = step.output_size(trail[-1]), step.apply(image)
            trail.append(sizes.size_of(image, len(size)) if isinstance(step, Opaque) else expected)
        return image, Route(self, tuple(trail))


@dataclass(frozen=True)
class Route:
    view: View
    trail: tuple[Size, ...]  # The image's size at the start, and after each step.

    @cached_property
    def legs(self) -> list[tuple[Step, Frames]]:
        return list(zip(self.view.steps, map(Frames, self.trail, self.trail[1:])))

    def way_back(self) -> Iterator[tuple[Step, Frames]]:
        return reversed(self.legs)

    def apply_aligned(self, x: Array) -> Array:
        for step in self.view.steps:
            x = step.apply_aligned(x)
        return x

    def plain_cells(self, cells: Size) -> Size:
        """The size of the plain image's map, judging by this view's."""
        for step, frames in self.way_back() if self.view.moves else ():
            cells = step.cells_before(cells, frames)
        return cells

    def undo_dense(self, x: Array, canvas: Size) -> Undone:
        """Bring a `[B, C, ...]` map back, at the size `canvas`."""
        legs, targets = self.legs, [canvas]
        for step, frames in legs[:-1]:
            targets.append(step.cells_after(targets[-1], frames))
        seen = self._clean_cells(x)
        for (step, frames), cells in zip(legs[::-1], targets[::-1]):
            if seen is None and step.hides:
                seen = arrays.library(x).ones_like(x[:1, :1], dtype="float32")
            if seen is not None:
                seen = step.undo_seen(seen, frames, cells)
                seen = _whole_cells(seen) if step.blends else seen
            x = step.undo_dense(x, frames, cells)
        # A model whose stride differs by axis gives a turned image a map of another size.
        is_off = not arrays.tracing() and tuple(x.shape[2:]) != canvas
        if is_off and not self.view.opaque:
            x, seen = fit(x, canvas), None if seen is None else fit(seen, canvas)
        return Undone(x, None if seen is None else seen > WHOLLY_SEEN)

    def _clean_cells(self, x: Array) -> Array:
        """Ones on the cells of a map that no later step blended with a warp's fill, if any did."""
        steps = self.view.steps
        first = next((at for at, step in enumerate(steps) if isinstance(step, Warp)), len(steps))
        later = steps[first + 1 :]
        is_unknown = any(isinstance(step, Opaque) and step.moves for step in later)
        if is_unknown or not any(step.blends for step in later):
            return None
        clean = _ones(self.trail[first], like=x)
        for step in steps[first:]:
            clean = _whole_cells(step.spread_fill(clean))
        return _whole_cells(fit(clean, sizes.size_of(x, 2)))

    def coverage(self, cells: Size, canvas: Size, like: Array) -> Array:
        """`[1, 1, *canvas]`, with ones where a map of `cells` has a vote and zeros elsewhere."""
        back, seen = self.undo_dense(_ones(cells, like), canvas)
        return back * 0 + 1 if seen is None else seen.astype("float32")

    def undo_points(self, points: Points) -> Points:
        for step, frames in self.way_back():
            points = step.undo_points(points, frames)
        return points

    def undo_offset(self, offset: Points) -> Points:
        """A distance along each axis, which turns and stretches but does not move."""
        start, end = tuple(0 * side for side in offset), offset
        for step, frames in self.way_back():
            if step.linear:
                start, end = step.undo_points(start, frames), step.undo_points(end, frames)
        return tuple(b - a for a, b in zip(start, end))

    def undo_matrix(self) -> np.ndarray:
        """`undo_points` as a 3 x 3 matrix on x, y and 1, for a 2-D route that does not wrap."""
        ys, xs = self.undo_points((np.array([0.0, 1, 0]), np.array([1.0, 0, 0])))
        return np.array([xs, ys, np.ones(3)]) @ [[1, 0, 0], [0, 1, 0], [-1, -1, 1]]

    def undo_label(self, label: Array) -> Array:
        for step in reversed(self.view.steps):
            label = step.undo_label(label)
        return label

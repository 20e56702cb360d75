"""Seeded random calls, on which a fast predictor must match a slow one before it is trusted.

The user's own images are no test: a blank or tiny one hides most faults.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, NamedTuple

import numpy as np

from ... import arrays, functional
from ...arrays import Array
from ..graph import Shape
from ..specs import InputSpec
from . import first_line

Shapes = tuple[tuple[int, ...], ...]  # One for each input.

# The first two of these that a model can run are used. Each is a batch and the last three sides.
_IMAGE_SIZES = (
    (1, (4, 64, 96)), (2, (5, 75, 67)), (2, (8, 128, 64)), (1, (4, 256, 128)), (2, (8, 128, 384)),
    (1, (4, 384, 256)),
)  # fmt: skip
_VOLUME_SIZES = ((1, (16, 32, 48)), (2, (19, 27, 13)), (2, (32, 48, 16)), (1, (32, 64, 96)))
_LARGE_SIZES = (  # For wrappers that crop.
    (2, (16, 128, 128)), (1, (8, 256, 320)), (2, (16, 352, 384)), (1, (8, 512, 640)),
    (2, (16, 672, 576)),
)  # fmt: skip
_WANTED = 2

_TIPPED_SHARE = 0.005  # Rounding may tip so many close decisions, such as those of an argmax.
_TIPPED_BOXES = 0.1  # One tipped decision of an NMS changes several boxes.
_BOX_COLUMNS = (6, 10)  # A class and a score, then two or four corners.


class Trial(NamedTuple):
    inputs: list[np.ndarray]
    expected: list[np.ndarray]


def shapes_of(inputs: Sequence[np.ndarray]) -> Shapes:
    return tuple(x.shape for x in inputs)


def random_inputs(specs: Sequence[InputSpec], shapes: Shapes) -> list[np.ndarray]:
    """Noise for images. Other inputs are often sizes, divisors or indices, so they stay tame."""
    random = np.random.default_rng([side for shape in shapes for side in shape])
    image_size = max(shapes, key=len)[-2:]

    def one(name: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        if name == "im_shape" and shape[1:] == (2,):
            return np.broadcast_to(image_size, shape)
        if "float" not in dtype:
            return random.integers(0, 2, shape)
        return random.standard_normal(shape) if len(shape) > 2 else random.uniform(1, 2, shape)

    return [np.array(one(s.name, x, s.dtype), s.dtype, order="C") for s, x in zip(specs, shapes)]


def smooth_inputs(specs: Sequence[InputSpec], shapes: Shapes) -> list[np.ndarray]:
    """Smooth images in 0..1, or in 0..255 as integers, on which two ways to warp agree."""
    random, images = np.random.default_rng(0), []
    for spec, shape in zip(specs, shapes):
        batch, channels, *size = (
            (shape[0], shape[-1], *shape[1:-1]) if spec.channels_last else shape
        )
        coarse = random.random([batch, channels, *(side // 8 + 2 for side in size)])
        image = functional.resize(coarse, tuple(size), "linear")
        if "float" not in spec.dtype:
            image = image * 255
        if spec.channels_last:
            image = np.moveaxis(image, 1, -1)
        images.append(np.array(image, spec.dtype, order="C"))
    return images


def noise_like(specs: Sequence[InputSpec], inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Random images beside a call's other inputs, for a model that needs those to make sense."""
    noise = random_inputs(specs, shapes_of(inputs))
    return [new if x.ndim > 2 else x.copy() for x, new in zip(inputs, noise)]


class Trials:
    """The trials of one model, and the shapes that they speak for."""

    def __init__(
        self,
        specs: Sequence[InputSpec],
        reference: Callable[[list[np.ndarray]], list[np.ndarray]],
        make_inputs: Callable[[Sequence[InputSpec], Shapes], list[np.ndarray]] = random_inputs,
    ) -> None:
        self.specs, self.reference, self.make_inputs = specs, reference, make_inputs
        is_volume = any(len(spec.shape) > 4 for spec in specs)
        self.sizes = _VOLUME_SIZES if is_volume else _IMAGE_SIZES
        self.by_shapes: dict[Shapes, Trial] = {}
        self.is_started, self.first_error = False, ""

    @property
    def shapes(self) -> list[Shape]:
        """A side is free only if it differs between trials."""
        return [
            tuple(sides[0] if len(set(sides)) == 1 else None for sides in zip(*seen))
            for seen in zip(*self.by_shapes)
        ]

    def cover(self, inputs: Sequence[np.ndarray]) -> bool:
        return bool(self.by_shapes) and all(
            len(known) == x.ndim and all(a in (None, b) for a, b in zip(known, x.shape))
            for known, x in zip(self.shapes, inputs)
        )

    def extend(self, inputs: Sequence[np.ndarray] | None) -> bool:
        """Add small trials, then those that a call with these inputs needs. Say if any are new."""
        before = len(self.by_shapes)
        if not self.is_started:
            self.is_started = True
            # A model of one size gets a single image, as each costs a full and slow pass.
            is_free = any(None in spec.shape[1:] for spec in self.specs)
            for small in self._shapes_at(self.sizes if is_free else self.sizes[:1]):
                if len(self.by_shapes) < _WANTED:
                    self._add(self.make_inputs(self.specs, small))
        if inputs is not None and all(x.size for x in inputs):
            for batch in (1, 2):
                if not self.cover(inputs):
                    self._add(self.make_inputs(self.specs, self._batched(inputs, batch)))
            if not self.cover(inputs):
                self._add(noise_like(self.specs, inputs))
        return len(self.by_shapes) > before

    def vary_every_free_side(self) -> bool:
        """Add trials until each free side has had two lengths. Say if that could be done."""
        for shapes in self._shapes_at((*self.sizes, *_LARGE_SIZES)):
            self._add(self.make_inputs(self.specs, shapes))
            if self.shapes == [spec.shape for spec in self.specs]:
                return True
        return False

    def _add(self, inputs: list[np.ndarray]) -> None:
        if (shapes := shapes_of(inputs)) not in self.by_shapes:
            try:
                self.by_shapes[shapes] = Trial(inputs, self.reference(inputs))
            except Exception as error:  # Many models take only some sizes.
                self.first_error = self.first_error or first_line(error)

    def _shapes_at(self, sizes: Sequence[tuple[int, Sequence[int]]]) -> list[Shapes]:
        found = (tuple(_filled(spec.shape, *size) for spec in self.specs) for size in sizes)
        return list(dict.fromkeys(found))

    def _batched(self, inputs: Sequence[np.ndarray], batch: int) -> Shapes:
        return tuple(
            (min(batch, shape[0]), *shape[1:]) if spec.shape[:1] == (None,) else shape
            for spec, shape in zip(self.specs, shapes_of(inputs))
        )


def _filled(shape: Shape, batch: int, sides: Sequence[int]) -> tuple[int, ...]:
    """Free sides are filled from the last. If all of an image's are free, it has three channels."""
    rest = list(sides[-2:] if len(shape) == 4 else sides)
    last_first = [side or (rest.pop() if rest else 3) for side in reversed(shape[1:])]
    return (shape[0] or batch, *reversed(last_first)) if shape else ()


def agree(found: Sequence[Array], expected: Sequence[Array], tolerance: float) -> bool:
    """Whether outputs are equal within `tolerance`, as a share of each one's largest value."""
    pairs = list(zip(map(arrays.to_numpy, found), map(arrays.to_numpy, expected)))
    has_boxes = any(_is_boxes(b) for _, b in pairs)
    return len(found) == len(expected) and all(
        _same_entries(a, b, tolerance)
        or (_is_boxes(b) and _same_boxes(a, b, tolerance))
        or (has_boxes and _same_counts(a, b))
        for a, b in pairs
    )


def _largest(x: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.abs(np.where(np.isfinite(x), x, 0)).max(axis, initial=0)


def _same_entries(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    if a.shape != b.shape:
        return False
    spread = _largest(b, 0 if _is_boxes(b) else None) if arrays.is_float(b) else 0
    close = np.isclose(a, b, rtol=0, atol=tolerance * spread, equal_nan=True)
    return (~close).sum() <= max(tolerance, _TIPPED_SHARE) * close.size


def _is_boxes(x: np.ndarray) -> bool:
    is_table = x.ndim == 2 and x.shape[1] in _BOX_COLUMNS and arrays.is_float(x)
    return is_table and bool((x[:, 0] == x[:, 0].round()).all())


def _same_boxes(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    """Boxes whose scores tie may come in any order, and any of them may be the last one kept."""
    if a.shape[1:] != b.shape[1:] or not _same_counts(np.array([len(a)]), np.array([len(b)])):
        return False
    slack = tolerance * _largest(b, 0)
    slack[0] = 0
    ties_with_last = a[:, 1] <= b[:, 1].min() + slack[1]
    is_matched = np.array([(np.abs(b - row) <= slack).all(1).any() for row in a])
    is_excused = ties_with_last & (np.abs(a[:, 1].min() - b[:, 1].min()) <= slack[1])
    return bool(is_matched.any() and np.mean(is_matched | is_excused) >= 1 - _TIPPED_BOXES)


def _same_counts(a: np.ndarray, b: np.ndarray) -> bool:
    """The number of boxes in each image."""
    are_counts = a.shape == b.shape and b.ndim == 1 and b.dtype.kind == "i"
    return are_counts and bool((np.abs(a - b) <= _TIPPED_BOXES * b).all())

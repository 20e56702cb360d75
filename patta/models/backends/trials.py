"""Seeded random calls, on which a fast engine must match a slow one before it is trusted.

The user's own images are no test: a blank or tiny one hides most faults.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Callable, NamedTuple

import numpy as np

from ..specs import InputSpec
from .engines import Shape

Shapes = tuple[tuple[int, ...], ...]  # One for each input.

# The first two of these that a model can run are used. Each is a batch and the last three sides.
_IMAGE_SIZES = (
    (1, (4, 64, 96)), (2, (5, 75, 67)), (2, (8, 128, 64)), (1, (4, 256, 128)), (2, (8, 128, 384)),
    (1, (4, 384, 256)),
)  # fmt: skip
_VOLUME_SIZES = ((1, (16, 32, 48)), (2, (19, 27, 13)), (2, (32, 48, 16)), (1, (32, 64, 96)))
_WANTED = 2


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


def noise_like(specs: Sequence[InputSpec], inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Random images beside a call's other inputs, for a model that needs those to make sense."""
    noise = random_inputs(specs, shapes_of(inputs))
    return [new if x.ndim > 2 else x.copy() for x, new in zip(inputs, noise)]


class Trials:
    """The trials of one model, and the shapes that they speak for."""

    def __init__(
        self, specs: Sequence[InputSpec], reference: Callable[[list[np.ndarray]], list[np.ndarray]]
    ) -> None:
        self.specs, self.reference = specs, reference
        self.held: dict[Shapes, Trial] = {}
        self.is_started = False

    @property
    def shapes(self) -> list[Shape]:
        """A side is free only if it differs between trials."""
        return [
            tuple(sides[0] if len(set(sides)) == 1 else None for sides in zip(*seen))
            for seen in zip(*self.held)
        ]

    def cover(self, inputs: Sequence[np.ndarray]) -> bool:
        return bool(self.held) and all(
            len(known) == x.ndim and all(a in (None, b) for a, b in zip(known, x.shape))
            for known, x in zip(self.shapes, inputs)
        )

    def extend(self, inputs: Sequence[np.ndarray] | None) -> bool:
        """Add small trials, then those that a call with these inputs needs. Say if any are new."""
        before = len(self.held)
        if not self.is_started:
            self.is_started = True
            for small in self._small_shapes():
                if len(self.held) < _WANTED:
                    self._add(random_inputs(self.specs, small))
        if inputs is not None and all(x.size for x in inputs):
            for batch in (1, 2):
                if not self.cover(inputs):
                    self._add(random_inputs(self.specs, self._batched(inputs, batch)))
            if not self.cover(inputs):
                self._add(noise_like(self.specs, inputs))
        return len(self.held) > before

    def _add(self, inputs: list[np.ndarray]) -> None:
        if (shapes := shapes_of(inputs)) not in self.held:
            with suppress(Exception):  # Many models take only some sizes.
                self.held[shapes] = Trial(inputs, self.reference(inputs))

    def _small_shapes(self) -> list[Shapes]:
        """A model of one size gets a single image, as each costs a full and slow pass."""
        is_volume = any(len(spec.shape) > 4 for spec in self.specs)
        sizes = _VOLUME_SIZES if is_volume else _IMAGE_SIZES
        is_free = any(None in spec.shape[1:] for spec in self.specs)
        return [
            tuple(_filled(spec.shape, batch, sides) for spec in self.specs)
            for batch, sides in (sizes if is_free else sizes[:1])
        ]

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

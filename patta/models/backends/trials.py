"""Seeded random calls, on which a fast predictor must match a slow one before it is trusted.

The user's own images are no test: a blank or tiny one hides most faults. Nor is noise of the wrong
size, which is a flat image to a model that scales its input. So a trial's image has some of both.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Callable, NamedTuple

import numpy as np

from ... import functional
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

_ZERO_SHARE = 0.05
_ZERO_SIDE = 8  # A larger flat patch would give scores that tie, in any order.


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
    noise = _resembling(random_inputs(specs, shapes_of(inputs)), inputs)
    return [new if x.ndim > 2 else x.copy() for x, new in zip(inputs, noise)]


def _resembling(noise: list[np.ndarray], inputs: Sequence[np.ndarray] | None) -> list[np.ndarray]:
    """A trial's inputs, with images that are like a call's."""
    if inputs is None:
        inputs = [np.zeros(0) for _ in noise]
    return [_image_like(x, real) if x.ndim > 2 else x for x, real in zip(noise, inputs)]


def _image_like(noise: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Noise in a real image's range, around a part of that image, and with exact zeros."""
    random, image = np.random.default_rng(noise.shape), noise.copy()
    sides = sorted(range(1, noise.ndim), key=lambda axis: noise.shape[axis])[-2:]
    middle, corner = [slice(None)] * noise.ndim, [slice(None)] * noise.ndim
    for axis in sides:
        length = noise.shape[axis]
        middle[axis] = slice(length // 4, 3 * length // 4)
        corner[axis] = slice(min(_ZERO_SIDE, length // 4))
    real = np.where(np.isfinite(real), real, 0)
    if real.ndim == noise.ndim and real.any():
        values = random.uniform(min(real.min(), 0), max(real.max(), 0), noise.shape)
        image[...] = values if noise.dtype.kind == "f" else values.round()
        part = image[tuple(middle)]
        centred = [(np.arange(n) + (m - n) // 2) % m for n, m in zip(part.shape, real.shape)]
        part[...] = real[np.ix_(*centred)]
    image[tuple(corner)] = 0
    image[random.random(noise.shape, "float32") < _ZERO_SHARE] = 0
    return image


def fits(shapes: Sequence[Shape], given: Shapes) -> bool:
    return len(shapes) == len(given) and all(
        len(shape) == len(sides) and all(a in (None, b) for a, b in zip(shape, sides))
        for shape, sides in zip(shapes, given)
    )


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
        self.shapes: list[Shape] = []  # A side is free only if it differs between trials.
        self.seconds = 0.0  # How long the reference has taken.
        self.is_started, self.first_error = False, ""

    def cover(self, inputs: Sequence[np.ndarray]) -> bool:
        return fits(self.shapes, shapes_of(inputs))

    def extend(self, inputs: Sequence[np.ndarray] | None) -> bool:
        """Add small trials, then those that a call with these inputs needs. Say if any are new."""
        before = len(self.by_shapes)
        if not self.is_started:
            self.is_started = True
            # A model of one size gets a single image, as each costs a full and slow pass.
            is_free = any(None in spec.shape[1:] for spec in self.specs)
            for small in self._shapes_at(self.sizes if is_free else self.sizes[:1]):
                if len(self.by_shapes) < _WANTED:
                    self._add(_resembling(self.make_inputs(self.specs, small), inputs))
        if inputs is not None and all(x.size for x in inputs) and not self.cover(inputs):
            for batch in (1, 2):
                if not self.cover(inputs):
                    noise = self.make_inputs(self.specs, self._batched(inputs, batch))
                    self._add(_resembling(noise, inputs))
            if not self.cover(inputs):
                self._add(noise_like(self.specs, inputs))
        return len(self.by_shapes) > before

    def repeat(self, inputs: Sequence[np.ndarray]) -> bool:
        """Make each trial anew, with images that are like these. Say if any could be run."""
        trials = list(self.by_shapes.values())
        return sum(self._run(_resembling(trial.inputs, inputs)) for trial in trials) > 0

    def vary_every_free_side(self) -> bool:
        """Add trials until each free side has had two lengths. Say if that could be done."""
        for shapes in self._shapes_at((*self.sizes, *_LARGE_SIZES)):
            self._add(self.make_inputs(self.specs, shapes))
            if self.shapes == [spec.shape for spec in self.specs]:
                return True
        return False

    def _add(self, inputs: list[np.ndarray]) -> None:
        if shapes_of(inputs) not in self.by_shapes and self._run(inputs):
            self.shapes = [
                tuple(sides[0] if len(set(sides)) == 1 else None for sides in zip(*seen))
                for seen in zip(*self.by_shapes)
            ]

    def _run(self, inputs: list[np.ndarray]) -> bool:
        start = time.perf_counter()
        try:
            self.by_shapes[shapes_of(inputs)] = Trial(inputs, self.reference(inputs))
        except Exception as error:  # Many models take only some sizes.
            self.first_error = self.first_error or first_line(error)
            return False
        self.seconds += time.perf_counter() - start
        return True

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

"""Transforms that move pixels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Callable

import numpy as np

from ..arrays import Array
from ..functional.resample import INTERPOLATIONS
from ..policies.custom import DualTransform, Parameter
from ..support import checks
from ..views.geometry import AXES, Crop, Orient, Rescale, Roll, Warp
from ..views.steps import Step
from .builtin import BuiltIn, Switch

MAX_SCALE = 64

CROP_ANCHORS = {
    "left-top": (0, 0),
    "left-bottom": (1, 0),
    "right-bottom": (1, 1),
    "right-top": (0, 1),
    "centre": (0.5, 0.5),
}


class HorizontalFlip(Switch, DualTransform):
    """Mirror left and right.

    >>> HorizontalFlip().params
    [False, True]
    """

    def step(self, value: bool) -> Step:
        return Orient(flips=(-1,))


class VerticalFlip(Switch, DualTransform):
    """Mirror top and bottom.

    >>> VerticalFlip().params
    [False, True]
    """

    def step(self, value: bool) -> Step:
        return Orient(flips=(-2,))


class DepthFlip(Switch, DualTransform):
    """Mirror the depth of a volume.

    >>> DepthFlip().params
    [False, True]
    """

    def step(self, value: bool) -> Step:
        return Orient(flips=(-3,))


class Transpose(Switch, DualTransform):
    """Swap rows and columns.

    >>> Transpose().params
    [False, True]
    """

    def step(self, value: bool) -> Step:
        return Orient(order=(-3, -1, -2))


class Rotate90(BuiltIn, DualTransform):
    """Turn counter-clockwise by multiples of 90 degrees, in the plane of two of the last 3 axes.

    >>> Rotate90([90, 180]).params
    [0, 90, 180]
    """

    identity_param = 0

    def __init__(self, angles: Iterable[int], *, axes: Sequence[int] = (-2, -1)) -> None:
        self.axes = tuple(checks.listed("axes", axes))
        if len(self.axes) != 2 or len(set(self.axes) & set(AXES)) != 2:
            raise ValueError(f"axes must be two of -3, -2 and -1, not {axes!r}.")
        super().__init__("angle", angles)

    def check(self, value: Parameter) -> int:
        if super().check(value) % 90:
            raise ValueError(
                f"Rotate90 takes multiples of 90, not {value}. Rotate takes any angle."
            )
        return int(value)

    def step(self, value: int) -> Step:
        first, second = self.axes
        order = tuple({first: second, second: first}.get(axis, axis) for axis in AXES)
        turn = Orient()
        for _ in range(value // 90 % 4):
            turn = turn.then(Orient(order, (first,)))
        return turn


class _Shift(BuiltIn, DualTransform):
    identity_param = 0
    axis: int

    def __init__(self, shifts: Iterable[float]) -> None:
        super().__init__("shifts", shifts)

    def check(self, value: Parameter) -> float:
        return checks.number(
            f"A value of {type(self).__name__}, a fraction of the side,", value, -1, 1
        )

    def step(self, value: float) -> Step:
        return Roll(self.axis, value)


class HorizontalShift(_Shift):
    """Shift right by fractions of the width, wrapping around.

    >>> HorizontalShift([0.1]).params
    [0, 0.1]
    """

    axis = -1


class VerticalShift(_Shift):
    """Shift down by fractions of the height, wrapping around.

    >>> VerticalShift([0.1]).params
    [0, 0.1]
    """

    axis = -2


class _Resampling(BuiltIn, DualTransform):
    def __init__(
        self, name: str, params: Iterable[Parameter], interpolation: str, align_corners: bool | None
    ) -> None:
        self.interpolation = checks.choice("interpolation", interpolation, INTERPOLATIONS)
        self.align_corners = bool(align_corners)
        super().__init__(name, params)


class Scale(_Resampling):
    """Resize each side to `int(side * scale)`.

    >>> Scale([0.5, 2], "linear").params
    [1, 0.5, 2]
    """

    identity_param = 1

    def __init__(
        self,
        scales: Iterable[float],
        interpolation: str = "nearest",
        align_corners: bool | None = False,
    ) -> None:
        super().__init__("scale", scales, interpolation, align_corners)

    def check(self, value: Parameter) -> float:
        return checks.positive("A value of Scale", value, MAX_SCALE)

    def step(self, value: float) -> Step:
        return Rescale(value, self.interpolation, self.align_corners)


class Resize(_Resampling):
    """Resize to each (height, width). `original_size`, if given, is one of the views.

    >>> Resize([(224, 224), (256, 320)]).params
    [(224, 224), (256, 320)]
    """

    def __init__(
        self,
        sizes: Iterable[Sequence[int]],
        original_size: Sequence[int] | None = None,
        interpolation: str = "nearest",
        align_corners: bool | None = False,
    ) -> None:
        self.original_size = None if original_size is None else self.check(original_size)
        self.identity_param = self.original_size
        super().__init__("size", sizes, interpolation, align_corners)

    def check(self, value: Parameter) -> tuple[int, ...]:
        return checks.sides("A size of Resize", value)

    def _own_steps(self, value: Parameter) -> tuple[Step, ...]:
        # An image that is not of `original_size` is still resized to it.
        size = self.check(value)
        return (Rescale(size, self.interpolation, self.align_corners, self.original_size),)


class FiveCrops(BuiltIn, DualTransform):
    """The four corners and the centre. A side that is not given is 87.5% of the image's.

    >>> len(FiveCrops(224, 224).params)
    5
    """

    planar = True

    def __init__(self, crop_height: int | None = None, crop_width: int | None = None) -> None:
        if (crop_height is None) != (crop_width is None):
            raise ValueError("Give both crop_height and crop_width, or neither.")
        self.crop_height = None if crop_height is None else checks.whole("crop_height", crop_height)
        self.crop_width = None if crop_width is None else checks.whole("crop_width", crop_width)
        super().__init__("crop_fn", CROP_ANCHORS)

    def check(self, value: Parameter) -> Crop:
        if isinstance(value, Crop):
            return value
        anchor = CROP_ANCHORS[checks.choice("crop_fn", value, CROP_ANCHORS)]
        return Crop(anchor, self.crop_height, self.crop_width)

    def name_of(self, value: Parameter) -> str:
        return next(name for name, at in CROP_ANCHORS.items() if at == self.check(value).anchor)

    def describe(self, value: Parameter) -> str:
        return super().describe(self.name_of(value))

    def step(self, value: Crop) -> Step:
        return value

    def _transformer(self, args: tuple[Parameter, ...], params: dict[str, Parameter]) -> Any:
        value = args[0] if args else params.get(self.pname)
        if callable(value) and not isinstance(value, Crop):
            return _OwnCrop(value)
        return super()._transformer(args, params)


class _OwnCrop:
    """A user's `crop_fn`, given straight to a hook."""

    def __init__(self, crop_fn: Callable[[Array], Array]) -> None:
        self.augment_image = crop_fn

    def deaugment_mask(self, *args: object, **kwargs: object) -> Array:
        raise ValueError("A crop_fn of your own cannot be undone.")

    deaugment_keypoints = deaugment_mask


class _Warping(BuiltIn, DualTransform):
    planar = True

    def __init__(self, name: str, params: Iterable[Parameter], fill: float) -> None:
        self.fill = checks.number("fill", fill)
        super().__init__(name, params)


class Rotate(_Warping):
    """Turn counter-clockwise by any angles, in a frame of the same size.

    >>> Rotate(limit=30).params
    [0, -30, 30]

    `limit=30` gives 0, -30 and 30 degrees, and lets `RandomViews` draw any angle between.
    """

    identity_param = 0

    def __init__(
        self, angles: Iterable[float] | None = None, *, limit: float | None = None, fill: float = 0
    ) -> None:
        if (angles is None) == (limit is None):
            raise ValueError("Rotate takes either a list of angles or limit=.")
        self.limit = 0 if limit is None else checks.positive("limit", limit, 180)
        super().__init__("angle", [-self.limit, self.limit] if angles is None else angles, fill)

    def draw(self, rng: np.random.Generator) -> float:
        return round(rng.uniform(-self.limit, self.limit), 2) if self.limit else super().draw(rng)

    def step(self, value: float) -> Step:
        return Warp(degrees=value, fill=self.fill)


class Translate(_Warping):
    """Move by each (right, down), without wrapping: whole pixels, or fractions of the side.

    >>> Translate([(4, 0), (0.1, 0.1)]).params
    [(0, 0), (4, 0), (0.1, 0.1)]
    """

    identity_param = (0, 0)

    def __init__(self, offsets: Iterable[Sequence[float]], *, fill: float = 0) -> None:
        super().__init__("offset", offsets, fill)

    def check(self, value: Parameter) -> tuple[float, ...]:
        pair = [checks.number("An offset", by) for by in value] if np.ndim(value) == 1 else []
        if len(pair) != 2 or any(abs(by) > 1 and by % 1 for by in pair):
            raise ValueError(
                "An offset of Translate must be (right, down), each in whole pixels or a fraction "
                f"below 1, not {value!r}."
            )
        return tuple(pair)

    def step(self, value: tuple[float, float]) -> Step:
        return Warp(offset=(value[1], value[0]), fill=self.fill)


class Zoom(_Warping):
    """Magnify or shrink about the centre, in a frame of the same size.

    >>> Zoom([0.9, 1.1]).params
    [1, 0.9, 1.1]
    """

    identity_param = 1

    def __init__(self, factors: Iterable[float], *, fill: float = 0) -> None:
        super().__init__("factor", factors, fill)

    def check(self, value: Parameter) -> float:
        return checks.positive("A value of Zoom", value, MAX_SCALE)

    def step(self, value: float) -> Step:
        return Warp(zoom=value, fill=self.fill)

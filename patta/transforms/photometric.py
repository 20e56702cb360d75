"""Transforms that change values and leave every pixel in its place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Callable, ClassVar

import numpy as np

from .. import arrays, functional
from ..arrays import Array
from ..functional.filters import KernelSize, Sigma, kernel_sides
from ..policies.custom import ImageOnlyTransform, Parameter
from ..support import checks
from ..views.steps import Adjust, Step
from .builtin import BuiltIn


class _Photometric(BuiltIn, ImageOnlyTransform):
    """For images normalised as `(image - mean) / std`, pass `mean` and `std`: the change and
    `value_range`, the (low, high) to clip to, then apply to the true colours."""

    kernel: ClassVar[Any]

    def __init__(
        self,
        name: str,
        params: Iterable[Parameter],
        *,
        value_range: Sequence[float] | None = None,
        mean: float | Sequence[float] = 0,
        std: float | Sequence[float] = 1,
    ) -> None:
        self.mean = tuple(checks.number("mean", value) for value in np.ravel(mean))
        self.std = tuple(checks.positive("std", value) for value in np.ravel(std))
        self.value_range = None
        if value_range is not None:
            self.value_range = tuple(checks.number("value_range", v) for v in np.ravel(value_range))
            if len(self.value_range) != 2 or self.value_range[0] >= self.value_range[1]:
                raise ValueError(f"value_range must be (low, high), not {value_range!r}.")
        super().__init__(name, params)

    def settings(self) -> tuple[Parameter, ...]:
        """The kernel's arguments after the value."""
        return ()

    def step(self, value: Parameter) -> Adjust:
        arguments = (value, *self.settings())
        return Adjust(type(self).kernel, arguments, self.value_range, self.mean, self.std)


class Add(_Photometric):
    """Add each value to every pixel.

    >>> Add([-0.1, 0.1]).params
    [0, -0.1, 0.1]
    """

    identity_param = 0
    kernel = functional.add

    def __init__(self, values: Iterable[float], **options: Any) -> None:
        super().__init__("value", values, **options)


class _Factor(_Photometric):
    identity_param = 1

    def __init__(self, factors: Iterable[float], **options: Any) -> None:
        super().__init__("factor", factors, **options)


class Multiply(_Factor):
    """Multiply every pixel by each factor.

    >>> Multiply([0.9, 1.1]).params
    [1, 0.9, 1.1]
    """

    kernel = functional.multiply


class AdjustBrightness(_Factor):
    """Scale the distance from black.

    >>> AdjustBrightness([0.8, 1.2], mean=0.5, std=0.5).params
    [1, 0.8, 1.2]
    """

    kernel = functional.adjust_brightness


class AdjustContrast(_Factor):
    """Scale the distance from each image's mean, or from `pivot`.

    >>> AdjustContrast([0.8, 1.2]).params
    [1, 0.8, 1.2]
    """

    kernel = functional.adjust_contrast

    def __init__(
        self, factors: Iterable[float], *, pivot: float | None = None, **options: Any
    ) -> None:
        self.pivot = None if pivot is None else checks.number("pivot", pivot)
        super().__init__(factors, **options)

    def settings(self) -> tuple[Parameter, ...]:
        return (self.pivot,)

    def step(self, value: Parameter) -> Adjust:
        return replace(super().step(value), reads_whole_image=self.pivot is None)


class AdjustSaturation(_Factor):
    """Scale each RGB pixel's distance from grey.

    >>> AdjustSaturation([0.5]).params
    [1, 0.5]
    """

    planar = True
    kernel = functional.adjust_saturation

    def __init__(self, factors: Iterable[float], *, bgr: bool = False, **options: Any) -> None:
        self.bgr = bool(bgr)
        super().__init__(factors, **options)

    def settings(self) -> tuple[Parameter, ...]:
        return (self.bgr,)


class AdjustHue(_Photometric):
    """Turn the hue of RGB pixels by fractions of the circle, from -0.5 to 0.5.

    >>> AdjustHue([-0.1, 0.1]).params
    [0, -0.1, 0.1]
    """

    identity_param = 0
    planar = True
    kernel = functional.adjust_hue

    def __init__(self, shifts: Iterable[float], *, bgr: bool = False, **options: Any) -> None:
        self.bgr = bool(bgr)
        super().__init__("shift", shifts, **options)

    def check(self, value: Parameter) -> float:
        return checks.number("A value of AdjustHue", value, -0.5, 0.5)

    def settings(self) -> tuple[Parameter, ...]:
        return (self.bgr,)


class GaussianNoise(_Photometric):
    """Add noise of each deviation. One seed gives the same noise on every call.

    >>> GaussianNoise([0.05]).params
    [0, 0.05]
    """

    identity_param = 0
    kernel = functional.gaussian_noise

    def __init__(self, sigmas: Iterable[float], *, seed: int = 0, **options: Any) -> None:
        self.seed = checks.whole("seed", seed, low=0)
        super().__init__("sigma", sigmas, **options)

    def check(self, value: Parameter) -> float:
        return checks.number("A value of GaussianNoise", value, low=0)

    def settings(self) -> tuple[Parameter, ...]:
        return (self.seed,)


class _Filter(_Photometric):
    identity_param = 1
    planar = True

    def __init__(self, kernel_sizes: Iterable[KernelSize], **options: Any) -> None:
        super().__init__("kernel_size", kernel_sizes, **options)

    def check(self, value: Parameter) -> KernelSize:
        sides = kernel_sides(value)
        return sides[0] if np.ndim(value) == 0 or sides == (1, 1) else sides

    def step(self, value: KernelSize) -> Adjust:
        return replace(super().step(value), blends=True)


class AverageBlur(_Filter):
    """Blur with a box of each size: an odd number or (width, height).

    >>> AverageBlur([3, (5, 1)]).params
    [1, 3, (5, 1)]
    """

    kernel = functional.average_blur


class GaussianBlur(_Filter):
    """Blur with a Gaussian of each size; `sigma` is (k - 1) / 4 unless given.

    >>> GaussianBlur([3, 5]).params
    [1, 3, 5]
    """

    kernel = functional.gaussian_blur

    def __init__(
        self, kernel_sizes: Iterable[KernelSize], sigma: Sigma = None, **options: Any
    ) -> None:
        given = () if sigma is None else tuple(checks.positive("sigma", s) for s in np.ravel(sigma))
        if len(given) > 2:
            raise ValueError(f"sigma must be a number or (x, y), not {sigma!r}.")
        self.sigma = given[0] if len(given) == 1 else given or None
        super().__init__(kernel_sizes, **options)

    def settings(self) -> tuple[Parameter, ...]:
        return (self.sigma,)


class Sharpen(_Filter):
    """Subtract the Laplacian of each size.

    >>> Sharpen([3]).params
    [1, 3]
    """

    kernel = functional.sharpen


class Lambda(ImageOnlyTransform):
    """The plain image, and `function(image)` for any function that moves no pixel.

    >>> len(Lambda(lambda image: 1 - image).params)
    2

    The function gets the batch as a tensor or, with `per_image`, each image as an `[H, W, C]` NumPy
    array, as OpenCV and Albumentations expect.
    """

    identity_param = False

    def __init__(self, function: Callable[[Array], Array], *, per_image: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"Lambda needs a function, not {function!r}.")
        self.function, self.per_image = function, per_image
        super().__init__("apply", [False, True])

    def steps(self, value: Parameter) -> tuple[Step, ...]:
        return super().steps(value) if value else ()

    def apply_aug_image(self, image: Array, apply: bool = False, **params: Parameter) -> Array:
        if not apply:
            return image
        if not self.per_image:
            return self.function(image)
        images = np.moveaxis(arrays.to_numpy(image), 1, -1)
        results = np.stack([self.function(one.copy()) for one in images])
        # OpenCV drops the axis of a single channel.
        results = results[..., None] if results.ndim < images.ndim else results
        return arrays.hand_back(np.moveaxis(results, -1, 1).astype(images.dtype), image)

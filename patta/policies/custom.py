"""The base classes of users' own transforms."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import arrays
from ..arrays import Array
from ..support import checks
from ..views.steps import Opaque, Step

Parameter = Any  # One of a transform's values, such as an angle, a size or a switch.

HOOKS = ("apply_aug_image", "apply_deaug_mask", "apply_deaug_label", "apply_deaug_keypoints")


class BaseTransform:
    """One parameter, `name`, and the values to try. Hooks are called as `hook(x, name=value)`."""

    identity_param: Parameter = None
    planar = False  # Whether it is 2-D only.

    def __init__(self, name: str, params: Iterable[Parameter]) -> None:
        self.pname = name
        self.params = checks.listed(f"The values of {type(self).__name__}", params)
        if self.identity_param is not None and not any(map(self.is_identity, self.params)):
            self.params.insert(0, self.identity_param)
        if not self.params:
            raise ValueError(
                f"{type(self).__name__} needs at least one value, but the list is empty."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.pname}={self.params!r})"

    def is_identity(self, value: Parameter) -> bool:
        if self.identity_param is None or arrays.is_array(value):
            return self.identity_param is not None and np.array_equal(value, self.identity_param)
        return bool(value == self.identity_param)

    def describe(self, value: Parameter) -> str:
        """The name of one variant, for printing."""
        shown = f"{value:.4g}" if isinstance(value, float) else getattr(value, "__name__", value)
        return type(self).__name__ + ("" if value is True else f"({shown})")

    def draw(self, rng: np.random.Generator) -> Parameter:
        """A value for `RandomViews`."""
        return self.params[rng.integers(len(self.params))]

    def steps(self, value: Parameter) -> tuple[Step, ...]:
        return (Opaque(self, value, moves=not isinstance(self, ImageOnlyTransform)),)

    def apply_aug_image(self, image: Array, *args: Parameter, **params: Parameter) -> Array:
        raise NotImplementedError

    def apply_deaug_mask(self, mask: Array, *args: Parameter, **params: Parameter) -> Array:
        raise NotImplementedError

    def apply_deaug_label(self, label: Array, *args: Parameter, **params: Parameter) -> Array:
        raise NotImplementedError

    def apply_deaug_keypoints(
        self, keypoints: Array, *args: Parameter, **params: Parameter
    ) -> Array:
        raise NotImplementedError


class DualTransform(BaseTransform):
    """Moves pixels, so it defines a hook for each kind of output that it is used with."""


class ImageOnlyTransform(BaseTransform):
    """Leaves every pixel in its place, so outputs need no undoing."""

    def apply_deaug_mask(self, mask: Array, *args: Parameter, **params: Parameter) -> Array:
        return mask

    def apply_deaug_label(self, label: Array, *args: Parameter, **params: Parameter) -> Array:
        return label

    def apply_deaug_keypoints(
        self, keypoints: Array, *args: Parameter, **params: Parameter
    ) -> Array:
        return keypoints

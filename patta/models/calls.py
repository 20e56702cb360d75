"""One call of a wrapper: the image, and the model's other arguments as each view needs them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.compat import paddle
from ..arrays.sizes import Size
from ..views.routes import Route, View
from . import interface as models
from .interface import ArrayLayer, Model

DATA_FORMATS = ("NCHW", "NHWC", "NCDHW", "NDHWC")


class PerSample:
    """Marks an argument that has one row per image and is the same for every view."""

    title = "PerSample"

    def __init__(self, value: Array) -> None:
        self.value = value
        self.array = arrays.borrow(value, f"The value of {self.title}")

    def check(self, call: Call) -> None:
        if [*self.array.shape][:1] != [call.batch]:
            raise ValueError(
                f"{self.title} needs one row for each of the {call.batch} images, but its "
                f"shape is {list(self.array.shape)}."
            )

    def for_view(self, route: Route, channels_last: bool) -> Array:
        return self.array


class Spatial(PerSample):
    """Marks an argument of the image's size, such as a depth map, that must move with the image."""

    title = "Spatial"

    def check(self, call: Call) -> None:
        super().check(call)
        rank = len(call.size)
        x = self._channels_first(rank, call.channels_last)
        if x.ndim != rank + 2 or sizes.size_of(x, rank) != call.size:
            raise ValueError(
                f"Spatial needs the image's size, {sizes.show(call.size)}, but its shape is "
                f"{list(self.array.shape)}."
            )

    def _channels_first(self, rank: int, channels_last: bool) -> Array:
        if self.array.ndim == rank + 1:
            return self.array[:, None]
        return arrays.move_axis(self.array, -1, 1) if channels_last else self.array

    def for_view(self, route: Route, channels_last: bool) -> Array:
        x = route.apply_aligned(self._channels_first(len(route.trail[0]), channels_last))
        if x.ndim > self.array.ndim:
            return x[:, 0]
        return arrays.move_axis(x, 1, -1) if channels_last else x


class ImShape(PerSample):
    """PaddleDetection's `im_shape`. Each view is shown as an image of its own."""

    title = "im_shape"

    def for_view(self, route: Route, channels_last: bool) -> Array:
        return self.array * 0 + arrays.constant(route.trail[-1], self.array)


class ScaleFactor(PerSample):
    """PaddleDetection's `scale_factor`: 1 for each view, so its boxes are in its own pixels."""

    title = "scale_factor"

    def for_view(self, route: Route, channels_last: bool) -> Array:
        return self.array * 0 + 1


_DETECTOR_INPUTS = {"im_shape": ImShape, "scale_factor": ScaleFactor}


class Shown(NamedTuple):
    """The image as one view shows it."""

    image: Array
    route: Route


@dataclass(frozen=True)
class Call:
    model: Model
    source: Array  # The image as the user gave it.
    image: Array  # Borrowed, with channels first.
    size: Size
    extras: dict[Any, Any]  # The other arguments, by position or name.
    channels_last: bool
    as_dict: bool  # PaddleDetection's models take one dict that holds "image".

    @classmethod
    def of(
        cls, model: Model, image: Any, args: Sequence[Any], kwargs: Mapping[str, Any], layout: str
    ) -> Call:
        as_dict = isinstance(image, Mapping) and "image" in image and not (args or kwargs)
        if as_dict:
            kwargs = {name: value for name, value in image.items() if name != "image"}
            image = image["image"]
        x = arrays.borrow(models.for_weights(image, model), "The image")
        if x.ndim not in (4, 5) or 0 in x.shape:
            raise ValueError(
                "The image must be a batch, [B, C, H, W] or [B, C, D, H, W], with no empty axis, "
                f"but its shape is {list(x.shape)}."
                + (" For one [C, H, W] image, pass image[None]." if x.ndim == 3 else "")
            )
        channels_last = layout.endswith("C")
        x = arrays.move_axis(x, -1, 1) if channels_last else x
        extras: dict[Any, Any] = dict(enumerate(args))
        extras.update(kwargs)
        call = cls(model, image, x, sizes.size_of(x, x.ndim - 2), extras, channels_last, as_dict)
        return call._checked()

    def _checked(self) -> Call:
        for marker in self.markers().values():
            marker.check(self)
        return self

    @property
    def batch(self) -> int:
        return self.image.shape[0]

    def markers(self) -> dict[Any, PerSample]:
        return {key: value for key, value in self.extras.items() if isinstance(value, PerSample)}

    @property
    def divisible(self) -> bool:
        """Whether rows can be repeated or left out, which an unmarked argument rules out."""
        return len(self.markers()) == len(self.extras)

    def for_detector(self) -> Call:
        """Mark the arguments called `im_shape` and `scale_factor`."""
        extras, names = dict(self.extras), _extra_names(self.model) if 0 in self.extras else {}
        for key, value in self.extras.items():
            if marker := _DETECTOR_INPUTS.get(names.get(key, key)):
                extras[key] = marker(value.value if isinstance(value, PerSample) else value)
        return replace(self, extras=extras)._checked()

    def take(self, rows: np.ndarray | slice) -> Call:
        """The same call on some of the images."""

        def of(x: Array) -> Array:
            return x[rows] if isinstance(rows, slice) else arrays.take(x, rows, 0)

        chosen = {key: type(marker)(of(marker.value)) for key, marker in self.markers().items()}
        return replace(self, image=of(self.image), extras={**self.extras, **chosen})

    def show(self, view: View) -> Shown:
        return Shown(*view.apply(self.image, self.size))

    def run(self, views: Sequence[Shown]) -> Any:
        """The model's output for views of one size, in one batch."""
        x = arrays.concat([shown.image for shown in views])
        x = self._handed(arrays.move_axis(x, 1, -1) if self.channels_last else x, self.source)
        extras = dict(self.extras)
        for key, marker in self.markers().items():
            parts = [marker.for_view(shown.route, self.channels_last) for shown in views]
            value = self._handed(arrays.concat(parts), marker.value)
            extras[key] = type(marker)(value) if getattr(self.model, "takes_markers", 0) else value
        if self.as_dict:
            return self.model({"image": x, **extras})
        args = [extras.pop(key) for key in self.extras if isinstance(key, int)]
        specs = () if isinstance(self.model, ArrayLayer) else models.input_specs(self.model)
        if specs and not arrays.tracing():
            return models.serve(self.model, specs, models.in_order(specs, [x, *args], extras))
        model = paddle.jit.dy2static.Call(self.model) if arrays.tracing() else self.model
        return model(x, *args, **extras)

    def _handed(self, x: Array, source: Array) -> Array:
        """Other models get a tensor of their own, as some normalise their input in place."""
        if isinstance(self.model, ArrayLayer) and arrays.dtype(source) not in arrays.HALF:
            return x
        own = x if arrays.on_host(x) or arrays.tracing() else x.clone()
        return arrays.hand_back(own, source)


def _extra_names(model: Model) -> dict[Any, str]:
    """The names of the arguments after the image, by position."""
    if getattr(model, "takes_markers", False):
        return _extra_names(model.model)  # type: ignore[attr-defined]
    names = [spec.name for spec in models.input_specs(model)]
    names = names or list(inspect.signature(getattr(model, "forward", model)).parameters)
    return dict(enumerate(names[1:]))

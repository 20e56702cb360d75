"""One call of a model: the image, and its other arguments as each view needs them."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar, Union

import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.compat import paddle
from ..arrays.sizes import Size
from ..views.routes import Route, View

DATA_FORMATS = ("NCHW", "NHWC", "NCDHW", "NDHWC")

Images = Union[Array, Mapping[str, object]]  # A batch, or a dict that holds one under "image".
Marker = TypeVar("Marker", bound="PerSample")


class PerSample:
    """Marks an argument that has one row per image and is the same for every view.

    >>> import paddle, patta as tta
    >>> model = lambda image, age: image.mean([2, 3]) * age
    >>> wrapper = tta.ClassificationTTAWrapper(model, tta.HorizontalFlip())
    >>> wrapper(paddle.ones([2, 1, 4, 4]), tta.PerSample(paddle.to_tensor([[3.0], [5.0]]))).tolist()
    [[3.0], [5.0]]
    """

    title = "PerSample"
    optional = False  # Whether a saved model that lacks this input does without it.

    def __init__(self, value: Array) -> None:
        self.value = value
        self.array = arrays.borrow(value, f"The value of {self.title}")

    def holding(self: Marker, value: Array) -> Marker:
        """The same marker on another value."""
        other = copy.copy(self)
        PerSample.__init__(other, value)
        return other

    def check(self, call: Call) -> None:
        if [*self.array.shape][:1] != [call.batch]:
            raise ValueError(
                f"{self.title} needs one row for each of the {call.batch} images, but its "
                f"shape is {list(self.array.shape)}."
            )

    def for_view(self, route: Route, channels_last: bool) -> Array:
        return self.array


class Spatial(PerSample):
    """Marks an argument of the image's size, such as a depth map, that must move with the image.

    >>> import paddle, patta as tta
    >>> wrapper = tta.SegmentationTTAWrapper(lambda x, depth: x * depth, tta.HorizontalFlip())
    >>> depth = paddle.to_tensor([[[[1.0, 2.0]]]])
    >>> wrapper(paddle.ones([1, 1, 1, 2]), tta.Spatial(depth)).tolist()
    [[[[1.0, 2.0]]]]

    Its values are kept. With `image=True` it is a second image, and gets changes of colour too.
    """

    title = "Spatial"

    def __init__(self, value: Array, *, image: bool = False) -> None:
        super().__init__(value)
        self.image = image

    def check(self, call: Call) -> None:
        super().check(call)
        if not call.lines_up(self.array) and not arrays.tracing():
            raise ValueError(
                f"Spatial needs the image's size, {sizes.show(call.size)}, but its shape is "
                f"{list(self.array.shape)}."
            )

    def for_view(self, route: Route, channels_last: bool) -> Array:
        size = route.trail[0]
        x = _channels_first(self.array, len(size), channels_last)
        x = route.view.apply(x, size)[0] if self.image else route.apply_aligned(x)
        if x.ndim > self.array.ndim:
            return x[:, 0]
        return arrays.move_axis(x, 1, -1) if channels_last else x


def _channels_first(x: Array, rank: int, channels_last: bool) -> Array:
    if x.ndim == rank + 1:
        return x[:, None]
    return arrays.move_axis(x, -1, 1) if channels_last else x


class Shown(NamedTuple):
    """The image as one view shows it."""

    image: Array
    route: Route


@dataclass(frozen=True)
class Call:
    source: Array  # The image as the user gave it, which tells its dtype and its device.
    image: Array  # Borrowed, with channels first.
    size: Size
    extras: Mapping[int | str, object]  # The other arguments, by position or name.
    channels_last: bool
    as_dict: bool  # Whether the model takes one dict that holds "image" and the extras.

    @classmethod
    def of(
        cls,
        image: Images,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        channels_last: bool,
    ) -> Call:
        as_dict = isinstance(image, Mapping) and "image" in image and not (args or kwargs)
        if as_dict:
            kwargs = {name: value for name, value in image.items() if name != "image"}
            image = image["image"]
        if np.ma.isMaskedArray(image) and np.ma.is_masked(image):
            raise ValueError(
                "The image is a masked array, but a model would read its masked pixels too. Pass "
                "image.filled(value), or use Pipeline, which takes them for no data."
            )
        x = arrays.borrow(image, "The image")
        if x.ndim not in (4, 5) or 0 in x.shape:
            raise ValueError(
                "The image must be a batch, [B, C, H, W] or [B, C, D, H, W], with no empty axis, "
                f"but its shape is {list(x.shape)}."
                + (" For one [C, H, W] image, pass image[None]." if x.ndim == 3 else "")
            )
        x = arrays.move_axis(x, -1, 1) if channels_last else x
        call = cls(image, x, sizes.size_of(x, x.ndim - 2), {}, channels_last, as_dict)
        if not (args or kwargs):
            return call
        return call.with_extras(dict([*enumerate(args), *kwargs.items()]))

    def with_extras(self, extras: Mapping[int | str, object]) -> Call:
        call = replace(self, extras=extras)
        for marker in call.markers().values():
            marker.check(call)
        return call

    @property
    def batch(self) -> int:
        return self.image.shape[0]

    def markers(self) -> dict[int | str, PerSample]:
        return {key: value for key, value in self.extras.items() if isinstance(value, PerSample)}

    def marker(self, wanted: type[Marker]) -> Marker | None:
        return next((value for value in self.extras.values() if isinstance(value, wanted)), None)

    @property
    def divisible(self) -> bool:
        """Whether rows can be repeated or left out, which an unmarked argument rules out."""
        return not self.extras or len(self.markers()) == len(self.extras)

    def lines_up(self, x: Array) -> bool:
        """Whether an array has a place for each of the image's pixels."""
        rank = len(self.size)
        if x.ndim not in (rank + 1, rank + 2):
            return False
        return sizes.same(
            sizes.size_of(_channels_first(x, rank, self.channels_last), rank), self.size
        )

    def refuse_unmarked_maps(self) -> None:
        """Such an argument would stay behind when the image moves, which is seldom meant."""
        for key, value in self.extras.items():
            is_marked = isinstance(value, PerSample)
            if is_marked or not any(map(self._is_map, paddle.utils.flatten(value))):
                continue
            name = f"Argument {key + 2}" if isinstance(key, int) else f"The argument {key!r}"
            raise ValueError(
                f"{name} holds an array of the image's size, but only the image would move. Pass "
                "that array as an argument of its own, with a row for each image: as Spatial(x) to "
                "move it too, as Spatial(x, image=True) if it is a second image, or as "
                "PerSample(x) to leave it as it is."
            )

    def _is_map(self, x: object) -> bool:
        if isinstance(x, PerSample):  # Inside a list or a dict, it would never be unwrapped.
            return True
        array: Array = x
        return arrays.is_array(x) and (self.lines_up(array) or tuple(array.shape) == self.size)

    def take(self, rows: np.ndarray | slice) -> Call:
        """The same call on some of the images."""

        def of(x: Array) -> Array:
            return x[rows] if isinstance(rows, slice) else arrays.take(x, rows, 0)

        chosen = {key: marker.holding(of(marker.value)) for key, marker in self.markers().items()}
        return replace(self, image=of(self.image), extras={**self.extras, **chosen})

    def show(self, view: View) -> Shown:
        return Shown(*view.apply(self.image, self.size))

    def of_views(self, views: Sequence[Shown]) -> Call:
        """The call that shows views of one size to a model, in one batch."""
        extras = dict(self.extras)
        for key, marker in self.markers().items():
            x = arrays.concat([marker.for_view(v.route, self.channels_last) for v in views])
            is_half = arrays.dtype(marker.value) in arrays.HALF
            extras[key] = marker.holding(arrays.hand_back(x, marker.value) if is_half else x)
        image = arrays.concat([shown.image for shown in views])
        size = views[0].route.trail[-1]
        return Call(self.source, image, size, extras, self.channels_last, self.as_dict)

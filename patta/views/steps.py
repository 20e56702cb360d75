"""A step is one frozen change to an image, which knows how to undo itself on an output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.sizes import Size
from ..functional.colour import per_channel
from ..functional.kernel import arithmetic

Points = tuple[Array, ...]  # One array of pixel coordinates per axis, in the order of a Size.


class Frames(NamedTuple):
    """The image's size before and after a step."""

    before: Size
    after: Size


class Step:
    """The defaults suit a step that leaves everything in its place."""

    moves = True  # Whether there is anything to undo on a map or on points.
    reflects = False  # Whether left and right change places.
    hides = False  # Whether part of the image may leave the view.
    blends = False  # Whether a pixel may be made from its neighbours.
    linear = False  # Whether it turns or stretches distances, alike everywhere.

    @property
    def graph_obstacle(self) -> str | None:
        """What keeps it from being exported."""
        return None

    def output_size(self, size: Size) -> Size:
        return size

    def input_size(self, size: Size) -> Size:
        """The best guess for a hook that is given nothing but an output."""
        return size

    def apply(self, image: Array) -> Array:
        raise NotImplementedError

    def apply_aligned(self, x: Array) -> Array:
        """Apply to an extra input that must stay aligned with the image."""
        return self.apply(x)

    def spread_fill(self, clean: Array) -> Array:
        """Apply to a map of ones and zeros. What then differs from 1 holds some fill."""
        return self.apply_aligned(clean)

    def cells_after(self, cells: Size, frames: Frames) -> Size:
        """The size of a model's map after the step, from its size before."""
        return tuple(map(sizes.cells_for, frames.after, frames.before, cells))

    def cells_before(self, cells: Size, frames: Frames) -> Size:
        return tuple(map(sizes.cells_for, frames.before, frames.after, cells))

    def undo_dense(self, x: Array, frames: Frames, cells: Size) -> Array:
        """Bring a `[B, C, ...]` map back; `cells` is its expected size. Unseen parts are filler."""
        return x

    def undo_seen(self, seen: Array, frames: Frames, cells: Size) -> Array:
        """Bring a map of ones and zeros back, with zeros where the step hid the image."""
        return self.undo_dense(seen, frames, cells)

    def undo_points(self, points: Points, frames: Frames) -> Points:
        return points

    def undo_label(self, label: Array) -> Array:
        return label


@dataclass(frozen=True)
class Adjust(Step):
    """Changes values only, on the image as it was before `(image - mean) / std`."""

    function: Callable[..., Array]
    arguments: tuple[object, ...]
    value_range: tuple[float, ...] | None = None
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    reads_whole_image: bool = False  # Whether a tile alone would be changed in another way.
    blends: bool = False
    moves = False

    @property
    def normalised(self) -> bool:
        return (self.mean, self.std) != ((0,), (1,))

    def apply(self, image: Array) -> Array:
        if self.value_range or self.normalised:
            return _adjust(image, self)
        return self.function(image, *self.arguments)

    def apply_aligned(self, x: Array) -> Array:
        return x

    def spread_fill(self, clean: Array) -> Array:
        return self.function(clean, *self.arguments) if self.blends else clean


@arithmetic
def _adjust(x: Array, step: Adjust) -> Array:
    if step.normalised:
        mean, std = per_channel(step.mean, x), per_channel(step.std, x)
        x = arrays.contiguous(x) * std + mean
    x = step.function(x, *step.arguments)
    if step.value_range:
        x = x.clip(*step.value_range)
    return (x - mean) / std if step.normalised else x


@dataclass(frozen=True, eq=False)
class Opaque(Step):
    """A user's transform. Its hooks get tensors of their own and `{pname: value}`, nothing else."""

    transform: Any
    value: object
    moves: bool = True
    reflects: bool = False

    @property
    def graph_obstacle(self) -> str:
        return f"the Python transform {type(self.transform).__name__}"

    def _hook(self, name: str, x: Array) -> Array:
        hook = getattr(self.transform, name)
        given = arrays.tensor(x) if arrays.on_host(x) else x.clone()
        try:
            result = hook(given, **{self.transform.pname: self.value})
        except NotImplementedError as error:
            raise NotImplementedError(
                f"{type(self.transform).__name__} must define {name} to be used here."
            ) from error
        return arrays.borrow(result, f"The result of {type(self.transform).__name__}.{name}")

    def apply(self, image: Array) -> Array:
        return self._hook("apply_aug_image", image)

    def apply_aligned(self, x: Array) -> Array:
        return self.apply(x) if self.moves else x

    def undo_dense(self, x: Array, frames: Frames, cells: Size) -> Array:
        return self._hook("apply_deaug_mask", x)

    def undo_label(self, label: Array) -> Array:
        return self._hook("apply_deaug_label", label)

    def undo_points(self, points: Points, frames: Frames) -> Points:
        unit = [(values / side)[..., None] for values, side in zip(points, frames.after)]
        moved = self._hook("apply_deaug_keypoints", arrays.concat(unit[::-1], -1).astype("float32"))
        moved = moved.astype("float64")
        return tuple(moved[..., -1 - axis] * side for axis, side in enumerate(frames.before))

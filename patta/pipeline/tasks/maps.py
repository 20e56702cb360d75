"""Values for each pixel: restored images, mattes, quantities such as depth, and optical flow."""

from __future__ import annotations

from typing import ClassVar, TypeVar

import numpy as np

from ...engine.loop import Outcome
from ...kinds.maps import Image, Map, Vectors
from ...models.programs import Program
from ...support.checks import OptionError
from ...views.routes import Route
from ..images import MODES, bgr_order
from ..options import option
from ..preprocessing import Normalize
from .task import Decoded, Row, Task, magnified, restored, rounded

MapKind = TypeVar("MapKind", bound=Map)

# Models overshoot a little. More than this share of pixels, so many levels outside 0..255, shows
# that the output has another range.
_STRAY_SHARE, _STRAY_LEVELS = 0.01, 64
_BLACK_LEVEL, _LIT_LEVEL = 2, 32  # So does a black output for an input that is lit.


class MapTask(Task[MapKind]):
    own_options: ClassVar[tuple[str, ...]] = ("tile",)
    gives_maps = keeps_place = True

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        (planes,) = restored(outcome, outcome.value, index, route)
        return Decoded(planes[0] if len(planes) == 1 else planes)

    def rows(self, decoded: Decoded) -> list[Row]:
        planes = decoded.value.reshape(-1, *decoded.value.shape[-2:])
        if decoded.valid is not None:
            planes = planes[:, magnified(decoded.valid, planes)]
        return [
            {"channel": channel, "min": rounded(x.min()), "max": rounded(x.max())}
            for channel, x in enumerate(planes)
            if x.size
        ]


class PictureTask(MapTask[Image]):
    """A map that can be shown as a picture, in which `value_range` runs from black to white."""

    kind_type, own_options = Image, ("tile", "value_range")

    def pixels(self, value: np.ndarray, image: np.ndarray) -> np.ndarray:
        """The result for an image as `[H, W, C]` floats, unclipped, in which white is 255."""
        planes = np.moveaxis(value.reshape(-1, *value.shape[-2:]), 0, -1)
        if planes.shape[2] not in MODES or not self.kind.value_range:
            raise OptionError(
                f"An output of {planes.shape[2]} channels and {self.kind!r} is no picture. The "
                "task depth saves any values as they are."
            )
        black, white = self.kind.value_range
        pixels = (planes - black) * (255 / (white - black))
        if self.options.value_range is None and self._has_other_range(pixels, image):
            raise OptionError(
                f"The model's output runs from {value.min():.4g} to {value.max():.4g}, but black "
                f"and white are taken to be {black:g} and {white:g}. Give them as "
                f"{option('value_range')}, such as 0,255."
            )
        return pixels

    def _has_other_range(self, pixels: np.ndarray, image: np.ndarray) -> bool:
        # With max_value, the input itself may be darker than black or brighter than white.
        low, high = (
            min(float(image.min()), 0) - _STRAY_LEVELS,
            max(float(image.max()), 255) + _STRAY_LEVELS,
        )
        return bool(np.mean((pixels < low) | (pixels > high)) > _STRAY_SHARE)


class Matte(PictureTask):
    """One channel, whose `value_range` is 0 to 1 unless given."""

    name = "matte"

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        decoded = super().decode(outcome, index, route)
        if decoded.value.ndim > 2:
            raise OptionError(
                f"A matte has 1 channel, but the model gives {len(decoded.value)}. Set "
                f"{option('task')} to restore for an image, or to segment for classes."
            )
        return decoded


class Restore(PictureTask):
    """An image on the input's scale, with red first, at any magnification."""

    name = "restore"

    @classmethod
    def kind_defaults(cls, normalize: Normalize) -> dict[str, object]:
        if len(set(normalize.mean)) > 1 or len(set(normalize.std)) > 1:
            raise ValueError(
                "The input is normalised by channel, so it does not tell the range of the output. "
                f"Give its values for black and white as {option('value_range')}, such as 0,1."
            )
        ends = np.array([0, 255]) * normalize.scale
        return {"value_range": ((ends - normalize.mean[0]) / normalize.std[0]).round(6).tolist()}

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        planes = super().decode(outcome, index, route).value
        if self.bgr and planes.ndim == 3:
            planes = planes[bgr_order(len(planes))]
        return Decoded(planes)

    def _has_other_range(self, pixels: np.ndarray, image: np.ndarray) -> bool:
        went_black = np.abs(pixels).max() < _BLACK_LEVEL and image.mean() > _LIT_LEVEL
        return bool(went_black) or super()._has_other_range(pixels, image)


class Depth(MapTask[Image]):
    """Any quantity, which stays as it is."""

    name, kind_type = "depth", Image

    @classmethod
    def kind_defaults(cls, normalize: Normalize) -> dict[str, object]:
        return {"value_range": None}


class Flow(MapTask[Vectors]):
    """A vector for each pixel, from the first of two images to the second."""

    name, kind_type = "flow", Vectors

    @classmethod
    def check_outputs(cls, program: Program, kind: Vectors) -> None:
        shape = program.output_shapes[0]
        if len(shape) == 4 and shape[1] > 2 and shape[-1] != 2 and not kind.channels:
            raise ValueError(
                f"Flow has 2 channels, x and y, but the model gives {shape[1]}. Is "
                f"{option('task')} right? If two of them are the flow, give a policy file whose "
                "kind is such as Vectors(channels=(0, 1))."
            )

    def vectors(self, value: np.ndarray) -> np.ndarray:
        """`[2, H, W]` of x and y, without the model's other channels."""
        return value[list(self.kind.channels or (0, 1))]

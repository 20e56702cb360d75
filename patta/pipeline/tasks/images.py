"""Images, mattes and quantities such as depth."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...kinds.image import Image
from ...kinds.maps import BoundMap
from .. import drawing, images
from ..feed import Item
from ..images import MODES, encode
from ..options import option
from ..preprocessing import Normalize
from ..result import Result, Values
from .maps import MapTask


class PictureTask(MapTask):
    """A map that is saved as a picture, in which `value_range` runs from black to white."""

    kind_type, options = Image, ("tile", "value_range")
    suffix = ".png"

    def pixels(self, result: Result) -> np.ndarray:
        """`[H, W, C]` bytes."""
        planes = np.moveaxis(result.value.reshape(-1, *result.value.shape[-2:]), 0, -1)
        if planes.shape[2] not in MODES or not self.kind.value_range:
            raise ValueError(
                f"An output of {planes.shape[2]} channels and {self.kind!r} is no picture. The "
                "task depth saves any values as they are."
            )
        return np.interp(planes, self.kind.value_range, (0, 255)).round().astype("uint8")

    def content(self, result: Result) -> bytes:
        return encode(self.pixels(result), self.suffix)


class Matte(PictureTask):
    """One channel, whose `value_range` is 0 to 1 unless given."""

    name, folder = "matte", "mattes"

    def read(self, x: np.ndarray, bound: BoundMap[Any], item: Item) -> Values:
        if x.shape[1] != 1:
            raise ValueError(
                f"A matte has 1 channel, but the model gives {x.shape[1]}. Set {option('task')} to "
                "restore for an image, or to segment for classes."
            )
        return super().read(x, bound, item)

    def draw(self, result: Result) -> np.ndarray:
        return drawing.on_green(result.image, self.pixels(result))


class Restore(PictureTask):
    """An image on the input's scale, with its channels in the input's order, at any size."""

    name, folder = "restore", "restored"

    @classmethod
    def kind_defaults(cls, normalize: Normalize) -> dict[str, object]:
        if len(set(normalize.mean)) > 1 or len(set(normalize.std)) > 1:
            raise ValueError(
                "The input is normalised by channel, so it does not tell the range of the output. "
                f"Give its values for black and white as {option('value_range')}, such as 0,1."
            )
        ends = np.array([0, 255]) * normalize.scale
        return {"value_range": ((ends - normalize.mean[0]) / normalize.std[0]).round(6).tolist()}

    def _in_order(self, planes: np.ndarray) -> np.ndarray:
        is_swapped = self.bgr and planes.ndim == 3 and len(planes) > 2
        return planes[[2, 1, 0, *range(3, len(planes))]] if is_swapped else planes

    def read(self, x: np.ndarray, bound: BoundMap[Any], item: Item) -> Values:
        return self._in_order(super().read(x, bound, item)[0]), None

    def draw(self, result: Result) -> np.ndarray:
        return drawing.as_rgb(self.pixels(result))


class Depth(MapTask):
    """Any quantity, which is saved as it is."""

    name, kind_type = "depth", Image
    folder, suffix = "depth", ".npy"

    @classmethod
    def kind_defaults(cls, normalize: Normalize) -> dict[str, object]:
        return {"value_range": None}

    def content(self, result: Result) -> bytes:
        return images.as_npy(result.value)

    def draw(self, result: Result) -> np.ndarray:
        return drawing.heat(result.value if result.value.ndim == 2 else result.value[0])

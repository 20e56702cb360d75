"""Picks an image's bands for a model, and brings its numbers to the scale of 0..255."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ..support import checks
from .images import MODES, InMemory, as_pixels, read_image
from .options import option


@dataclass(frozen=True)
class Bands:
    """What the options and the model say of each image's bands."""

    channels: int | None  # That the model takes of one image; None if a live model does not say.
    picked: tuple[int, ...] | None = None  # They count from 1.
    max_value: float | None = None
    is_halved: bool = field(default=False, repr=False)  # Whether two dates share the channels.

    @classmethod
    def of(
        cls, channels: int | None, picked: Sequence[int] | None, max_value: float | None
    ) -> Bands:
        if isinstance(picked, str):
            raise TypeError(f"bands must be numbers, such as [4, 3, 2], not the text {picked!r}.")
        if picked is not None:
            picked = tuple(checks.whole("bands", x) for x in checks.listed("bands", picked))
            if not picked or channels not in (None, len(picked), 2 * len(picked)):
                takes = channels or "at least one"
                raise ValueError(
                    f"{option('bands')} picks {len(picked)} band(s), but the model takes {takes}."
                )
        if max_value is not None:
            max_value = checks.positive("max_value", max_value)
        return cls(channels, picked, max_value)

    def among(self, colours: Sequence[str]) -> Sequence[int]:
        """The bands to read, given what each one is. Alpha is left out unless it is needed."""
        if self.picked and max(self.picked) > len(colours):
            raise ValueError(
                f"It has {len(colours)} band(s), but {option('bands')} asks for {max(self.picked)}."
            )
        count = len(colours)
        if colours[-1] == "alpha" and not self.picked:
            if self.channels is None:  # GDAL calls the fourth of four bytes alpha, infrared too.
                raise ValueError(
                    "Its last band is tagged as alpha, but may hold data such as infrared. Say "
                    f"which the model takes with {option('bands')}: {list(range(1, count))} or "
                    f"{list(range(1, count + 1))}."
                )
            if self.channels != count:
                count -= 1
        bands = self.picked or tuple(range(1, count + 1))
        if len(bands) == 1 and self.channels == 3:
            return bands * 3
        if self.channels not in (None, len(bands)):
            raise self._mismatch(f"It has {len(bands)} band(s)", len(bands))
        return bands

    def _mismatch(self, found: str, count: int) -> ValueError:
        each = " of each date" if self.is_halved else ""
        message = f"{found}, but the model takes {self.channels}{each}."
        if self.channels == 2 * count and not self.is_halved:
            message += f" If those are two dates, give the second as {option('after')}."
        elif count > (self.channels or 0):
            message += f" Pick them with {option('bands')}."
        return ValueError(message)

    def white(self, dtype: str, bits: int | None = None) -> float:
        """The number that stands for 1. Sensors seldom fill 16 bits, so the dtype does not tell."""
        if self.max_value is not None:
            return self.max_value
        if dtype == "uint8" or (dtype == "uint16" and bits):
            return 2 ** (bits or 8) - 1
        raise ValueError(
            f"Pixels of {dtype} have no known range. Give the number that stands for 1 as "
            f"{option('max_value')}, such as 10000 or 1."
        )

    def of_picture(self, image: str | InMemory, max_pixels: int) -> np.ndarray:
        """`[H, W, C]`, from a file that Pillow reads or from memory."""
        if isinstance(image, np.ndarray) and self._is_scene(image):
            x = np.atleast_3d(image)
            white = self.white(x.dtype.name)
            return scaled(self._pick(x), white)
        channels = self.channels or 3
        if self.picked:
            channels = 4 if 4 in self.picked else 3
        if channels not in MODES and isinstance(image, (str, Image.Image)):
            raise self._mismatch("It is a picture, of 1, 3 or 4 bands", min(channels // 2, 4))
        if isinstance(image, str):
            x = read_image(image, max_pixels, channels)
        else:
            x = as_pixels(image, channels)
        if self.picked:
            x = self._pick(x)
        if self.max_value is None:
            return x
        # Pixels of 16 bits have been divided by 257 already.
        return scaled(x, self.max_value if x.dtype == "uint8" else self.max_value / 257)

    def unmasked(self, image: np.ma.MaskedArray) -> np.ndarray:
        """Where none of the bands that the model gets is masked."""
        mask = np.atleast_3d(np.ma.getmaskarray(image))
        used = self._pick(mask) if self.picked else mask
        return ~used.max(2)

    def _pick(self, x: np.ndarray) -> np.ndarray:
        return x[..., np.subtract(self.among(["undefined"] * x.shape[2]), 1)]

    def _is_scene(self, x: np.ndarray) -> bool:
        """Whether an array holds more than the grey or the colours of a picture."""
        if x.ndim not in (2, 3) or not x.size or x.dtype.kind not in "iuf":
            return False
        height, width, count = np.atleast_3d(x).shape
        has_picture_dtype = x.dtype in ("uint8", "uint16")
        if self.picked:
            return not (has_picture_dtype and count in (1, 3) and max(self.picked) <= count)
        if count not in (*MODES, self.channels):
            return count <= min(height, width)  # Else its channels are first, by mistake.
        if count == 4 and x.dtype == "uint16" and self.channels in (None, 4):
            return True  # Its fourth band goes to the model, as a scene's would.
        return not (has_picture_dtype and self.channels in (None, *MODES))


def scaled(x: np.ndarray, white: float) -> np.ndarray:
    """With `white` at 255."""
    if x.dtype == "uint8" and white == 255:
        return x
    x = x.astype("float32")
    x /= np.float32(white / 255)
    return x

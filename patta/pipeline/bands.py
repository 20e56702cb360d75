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
    channels: int | None  # That the model takes of one image; None if a live model does not say.
    picked: tuple[int, ...] | None = None  # They count from 1.
    max_value: float | None = None
    is_halved: bool = field(default=False, repr=False)  # Whether two dates share the channels.

    @classmethod
    def of(cls, channels: int | None, picked: Sequence[int] | None, top: float | None) -> Bands:
        if isinstance(picked, str):
            raise TypeError(f"bands must be numbers, such as [4, 3, 2], not the text {picked!r}.")
        if picked is not None:
            picked = tuple(checks.whole("bands", x) for x in checks.listed("bands", picked))
            if not picked or channels not in (None, len(picked), 2 * len(picked)):
                takes = channels or "at least one"
                raise ValueError(
                    f"{option('bands')} picks {len(picked)} band(s), but the model takes {takes}."
                )
        return cls(channels, picked, None if top is None else checks.positive("max_value", top))

    def among(self, colours: Sequence[str]) -> Sequence[int]:
        """The bands to read, given what each one is. Alpha is left out unless it is needed."""
        if self.picked and max(self.picked) > len(colours):
            raise ValueError(
                f"It has {len(colours)} band(s), but {option('bands')} asks for {max(self.picked)}."
            )
        is_spare = colours[-1] == "alpha" and self.channels != len(colours)
        bands = self.picked or tuple(range(1, len(colours) - is_spare + 1))
        if len(bands) == 1 and self.channels == 3:
            return bands * 3
        if self.channels not in (None, len(bands)):
            raise self._mismatch(f"It has {len(bands)} band(s)", len(bands))
        return bands

    def _mismatch(self, found: str, count: int) -> ValueError:
        takes = f"the model takes {self.channels}" + " of each date" * self.is_halved
        if self.channels == 2 * count and not self.is_halved:
            remedy = f" If those are two dates, give the second as {option('after')}."
        else:
            remedy = f" Pick them with {option('bands')}." * (count > (self.channels or 0))
        return ValueError(f"{found}, but {takes}.{remedy}")

    def white(self, dtype: str, bits: int) -> float:
        """The number that stands for 1."""
        if self.max_value is None and dtype not in ("uint8", "uint16"):
            raise ValueError(
                f"Pixels of {dtype} have no known range. Give the number that stands for 1 as "
                f"{option('max_value')}, such as 10000 or 1."
            )
        return self.max_value or 2**bits - 1

    def of_picture(self, image: str | InMemory, max_pixels: int) -> np.ndarray:
        """`[H, W, C]`, from a file that Pillow reads or from memory."""
        if isinstance(image, np.ndarray) and self._is_raster(image):
            x = np.atleast_3d(image)
            white = self.white(x.dtype.name, 8 * x.itemsize)
            return scaled(x[..., np.subtract(self.among(["undefined"] * x.shape[2]), 1)], white)
        channels = (4 if 4 in self.picked else 3) if self.picked else self.channels or 3
        if channels not in MODES and isinstance(image, (str, Image.Image)):
            raise self._mismatch("It is a picture, of 1, 3 or 4 bands", min(channels // 2, 4))
        if isinstance(image, str):
            x = read_image(image, max_pixels, channels)
        else:
            x = as_pixels(image, channels)
        if self.picked:
            x = x[..., np.subtract(self.among(["undefined"] * channels), 1)]
        if self.max_value is None:
            return x
        return scaled(x, self.max_value if x.dtype == "uint8" else self.max_value / 257)

    def unmasked(self, image: np.ma.MaskedArray) -> np.ndarray:
        """Where none of the bands that the model gets is masked."""
        mask = np.atleast_3d(np.ma.getmaskarray(image))
        return ~mask[..., np.subtract(self.picked, 1) if self.picked else slice(None)].max(2)

    def _is_raster(self, x: np.ndarray) -> bool:
        """Whether an array holds more than the grey or the colours of a picture."""
        if x.ndim not in (2, 3) or not x.size or x.dtype.kind not in "iuf":
            return False
        *sides, count = np.atleast_3d(x).shape
        if count not in (*MODES, self.channels) and not self.picked:
            return count <= min(sides)  # Else its channels are likely to be first, by mistake.
        is_picture = x.dtype in ("uint8", "uint16") and self.channels in (None, *MODES)
        return bool(self.picked) or not is_picture


def scaled(x: np.ndarray, white: float) -> np.ndarray:
    if x.dtype == "uint8" and white == 255:
        return x
    x = x.astype("float32")
    x /= np.float32(white / 255)
    return x

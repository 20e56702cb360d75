"""Opens a sample as a picture or a scene, and gives the bands that the model takes in 0..255."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Callable, NamedTuple, cast

import numpy as np
from PIL import Image

from ..arrays import sizes
from ..arrays.sizes import Size
from ..support import checks
from . import rasters
from .images import MODES, InMemory, as_pixels, read_image
from .inputs import Sample
from .options import option
from .rasters import Bounds, Place, Raster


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


_STRIP_ROWS = 256  # About so many rows are decoded together.


class Pixels(NamedTuple):
    """A sample's pixels, or those of one of its windows."""

    dates: list[np.ndarray]  # Each is [H, W, C] in 0..255.
    valid: np.ndarray | None = None  # Where every date has data; None if nothing can be missing.

    @property
    def has_data(self) -> bool:
        return self.valid is None or bool(self.valid.any())

    def crop(self, window: tuple[slice, slice]) -> Pixels:
        valid = None if self.valid is None else self.valid[window]
        return Pixels([x[window] for x in self.dates], valid)


class SceneFile(NamedTuple):
    """One date of a scene, and how its bands are read."""

    raster: Raster
    bands: Sequence[int]
    alpha: int | None  # The band whose zeros stand for no data.
    white: float  # The number that stands for 1.

    @classmethod
    def open(cls, path: str, wanted: Bands, is_picture: bool) -> SceneFile:
        """A picture keeps its whole range and its alpha is passed over, as in a PNG."""
        raster = Raster.open(path)
        if "palette" in raster.colours:
            raise ValueError(
                "Its pixels are a palette's indices. Save it with a band for each colour."
            )
        bands, last = wanted.among(raster.colours), len(raster.colours)
        if is_picture:
            bits = 8 * np.dtype(raster.dtype).itemsize
            return cls(raster, bands, None, wanted.white(raster.dtype, bits))
        alpha = last if raster.colours[-1] == "alpha" and last not in bands else None
        return cls(raster, bands, alpha, wanted.white(raster.dtype, raster.bits))


@dataclass(frozen=True)
class Scene:
    dates: Sequence[SceneFile]
    max_pixels: int

    def __post_init__(self) -> None:
        for date in self.dates[1:]:
            self.require_lined_up(date.raster)

    @property
    def size(self) -> Size:
        return self.dates[0].raster.size

    @property
    def place(self) -> Place:
        return self.dates[0].raster.place

    @property
    def whole(self) -> Bounds:
        return (0, self.size[0]), (0, self.size[1])

    @property
    def _block_rows(self) -> int:
        return max(date.raster.block_rows for date in self.dates)

    def require_lined_up(self, other: Raster, may_lack_place: bool = False) -> None:
        problem = None
        if other.size != self.size:
            problem = f"they are {sizes.show(self.size)} and {sizes.show(other.size)}"
        elif not may_lack_place or (any(other.place) and any(self.place)):
            problem = self.place.difference(other.place, self.size)
        if problem:
            raise ValueError(
                f"It does not line up with {other.path}: {problem}. Warp both to one grid first."
            )

    def require_room(self, remedy: str, rows: int | None = None) -> None:
        """Raise unless the whole scene may be held in memory, or so many of its rows."""
        height, width = self.size
        held = (min(max(rows or height, self._block_rows), height), width)
        if math.prod(held) > self.max_pixels:
            raise ValueError(
                f"{sizes.show(held)} pixels would be held in memory, but {option('max_pixels')} "
                f"is {self.max_pixels}. {remedy}"
            )

    def read(self, box: Bounds) -> Pixels:
        return self._scaled(self._stored(box))

    def from_the_top(self) -> Callable[[Bounds], Pixels]:
        """What reads windows row after row. Each strip is decoded once, and soon dropped."""
        height, width = self.size
        step = self._block_rows * max(_STRIP_ROWS // self._block_rows, 1)
        strips: dict[int, Pixels] = {}  # By their first row.

        def read(box: Bounds) -> Pixels:
            (top, bottom), (left, right) = box
            starts = range(top - top % step, bottom, step)
            for start in strips.keys() - set(starts):
                del strips[start]
            parts = []
            for start in starts:
                if start not in strips:
                    strips[start] = self._stored(((start, min(start + step, height)), (0, width)))
                rows = slice(max(top - start, 0), bottom - start)
                parts.append(strips[start].crop((rows, slice(left, right))))
            return self._scaled(_stacked(parts))

        return read

    def _stored(self, box: Bounds) -> Pixels:
        """The files' own numbers, which take less memory than floats."""
        read = [date.raster.read(box, date.bands, date.alpha) for date in self.dates]
        masks = [valid for _, valid in read if valid is not None]
        valid = np.logical_and.reduce(masks) if masks else None
        return Pixels([planes.transpose(1, 2, 0) for planes, _ in read], valid)

    def _scaled(self, stored: Pixels) -> Pixels:
        dates = [scaled(x, date.white) for x, date in zip(stored.dates, self.dates)]
        return Pixels(dates, stored.valid)


def _stacked(parts: Sequence[Pixels]) -> Pixels:
    """One below the other."""
    dates = [np.concatenate(date) for date in zip(*(part.dates for part in parts))]
    masks = [part.valid for part in parts if part.valid is not None]
    return Pixels(dates, np.concatenate(masks) if masks else None)


@dataclass(frozen=True)
class Reader:
    bands: Bands
    max_pixels: int
    # The model's input for a second image. Without one, it gets two dates' bands in one image.
    second: str | None
    after: str | None  # The second date: a file, or a folder in which they have the first's names.
    bgr: bool
    keeps_form: bool = False  # Whether a picture's result is written in the form of its file.

    def __post_init__(self) -> None:
        if self.after is None:
            return
        if not os.path.exists(self.after):
            raise FileNotFoundError(
                f"There is no file or folder {self.after}, for {option('after')}."
            )
        self._bands_of_each(2)  # A model that cannot take two dates fails now, not at each image.

    def dates(self, sample: Sample) -> list[str | InMemory]:
        """The first date, and the second if there is one."""
        first, second = sample.path or cast(InMemory, sample.pixels), sample.after
        if second is None and self.after and not os.path.isdir(self.after):
            second = self.after
        elif second is None and self.after:
            if not sample.path:
                raise ValueError(
                    f"It has no name to look for in {self.after}. Give its second date too, as in "
                    "pipeline(image, after)."
                )
            second = os.path.join(self.after, sample.name or os.path.basename(sample.path))
        return [first] if second is None else [first, second]

    def _bands_of_each(self, count: int) -> Bands:
        """The bands of each of so many dates."""
        channels = self.bands.channels
        if self.second and count == 1:
            raise ValueError(f"The model takes two images. Give the second as {option('after')}.")
        if count == 2 and not self.second and self.bgr:
            raise ValueError(
                f"With two dates in one image, use {option('bands')} in place of {option('bgr')}."
            )
        if self.second or count == 1 or channels is None:
            return self.bands
        if channels % 2:
            raise ValueError(
                f"{option('after')} gives a second date, but the model takes one image of "
                f"{channels} bands, which cannot hold two."
            )
        return replace(self.bands, channels=channels // 2, is_halved=True)

    def scene(self, sample: Sample, by_window: bool) -> Scene | None:
        """None for pictures. Those that are TIFFs count as scenes if they can be read by window."""
        sources = self.dates(sample)
        bands = self._bands_of_each(len(sources))
        later = sources[1] if len(sources) == 2 else None
        if isinstance(later, str) and not os.path.exists(later):
            raise ValueError(f"It has no second date: there is no file {later}.")
        headers = [rasters.inspect(x) if isinstance(x, str) else None for x in sources]
        if all(header is None or header.is_picture for header in headers):
            fits = all(x and x.is_plain and bands.channels in (None, 3, x.bands) for x in headers)
            if not (by_window and fits and rasters.has_rasterio()):
                return None
            if not bands.picked:  # Grey becomes colour and alpha is dropped, as in other pictures.
                bands = replace(bands, channels=bands.channels or 3)
        files = []
        for source, header in zip(sources, headers):
            if header is None:
                raise ValueError(
                    "One date is a GeoTIFF or has many bands, so both must be TIFF files."
                )
            files.append(SceneFile.open(str(source), bands, header.is_picture))
        scene = Scene(files, self.max_pixels)
        is_picture = all(header and header.is_picture for header in headers)
        if is_picture and self.keeps_form and math.prod(scene.size) <= self.max_pixels:
            return None
        return scene

    def pictures(self, sample: Sample) -> Pixels:
        sources = self.dates(sample)
        bands = self._bands_of_each(len(sources))
        plain = (x.filled(0) if isinstance(x, np.ma.MaskedArray) else x for x in sources)
        dates = [bands.of_picture(x, self.max_pixels) for x in plain]
        if dates[0].shape != dates[-1].shape:
            first, second = (sizes.show(x.shape) for x in dates)
            raise ValueError(f"Its two dates do not line up: they are {first} and {second}.")
        masks = [bands.unmasked(x) for x in sources if isinstance(x, np.ma.MaskedArray)]
        if not masks:
            return Pixels(dates)
        valid = np.logical_and.reduce(masks)
        return Pixels([x * valid[..., None] for x in dates], valid)

    def stacked(self, dates: Sequence[np.ndarray]) -> np.ndarray:
        """`[1, C, H, W]`, or `[2, C, H, W]` for a model with an input for each date."""
        batches = [x.transpose(2, 0, 1)[None] for x in dates]
        if len(batches) == 1:
            return batches[0]
        return np.concatenate(batches, axis=0 if self.second else 1)

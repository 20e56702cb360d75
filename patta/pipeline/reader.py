"""Opens a sample: as a picture or as a scene, and with its second date if it has one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ..arrays import sizes
from . import rasters
from .bands import Bands
from .images import InMemory
from .inputs import Sample
from .options import option
from .scene import Pixels, Scene, SceneFile


@dataclass(frozen=True)
class Reader:
    bands: Bands
    max_pixels: int
    # The model's input for a second image. Without one, it gets two dates' bands in one image.
    second: str | None
    after: str | None  # The second date: a file, or a folder in which they have the first's names.
    bgr: bool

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
        return Scene(files, self.max_pixels)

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

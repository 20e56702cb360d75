"""Tells from its tags whether a TIFF is an ordinary picture. This needs no rasterio."""

from __future__ import annotations

import os
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import TiffImagePlugin as tags

# The pixel's scale, tie points, a matrix, the keys of a CRS, GDAL's no-data value, and RPCs.
_GEO_TAGS = (33550, 33922, 34264, 34735, 42113, 50844)
_GREY, _RGB, _YCBCR = 1, 2, 6


class Tiff(NamedTuple):
    is_picture: bool  # Whether it is grey or colour, of 8 or 16 bits, and has no place on a map.
    is_plain: bool = False  # Whether it is a picture that needs no turn and no change of colours.
    bands: int = 0


def world_file(path: str) -> Path | None:
    """The text file beside a TIFF that gives it a place."""
    files = (Path(path).with_suffix(suffix) for suffix in (".tfw", ".TFW", ".tifw"))
    return next(filter(os.path.isfile, files), None)


def inspect(path: str) -> Tiff | None:
    """None for any other sort of file."""
    with open(path, "rb") as stream:
        header = stream.read(16)
        if header[:4] not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            return None
        try:
            found = tags.ImageFileDirectory_v2(header if header[2] == ord("+") else header[:8])
            stream.seek(found.next)
            found.load(stream)
            return _described(found, path)  # Pillow may read a tag only when it is asked for.
        except (SyntaxError, ValueError, OSError, struct.error):
            return Tiff(is_picture=False)


def _described(found: tags.ImageFileDirectory_v2, path: str) -> Tiff:
    colours = found.get(tags.PHOTOMETRIC_INTERPRETATION)
    bands, bits = found.get(tags.SAMPLESPERPIXEL, 1), np.max(found.get(tags.BITSPERSAMPLE, 1))
    has_alpha = found.get(tags.EXTRASAMPLES) in ((1,), (2,))
    if bits <= 8:
        is_picture = bands - has_alpha == {0: 1, _GREY: 1, _RGB: 3}.get(colours or 0, bands)
    else:
        by_pixel = found.get(tags.PLANAR_CONFIGURATION, 1) == 1
        is_picture = bits == 16 and (bands == 1 or (colours == _RGB and bands == 3 and by_pixel))
    is_picture &= colours is not None and np.max(found.get(tags.SAMPLEFORMAT, 1)) == 1
    is_picture &= not (any(tag in found for tag in _GEO_TAGS) or world_file(path))
    is_upright = found.get(274, 1) == 1
    is_plain = is_picture and is_upright and bits >= 8 and colours in (_GREY, _RGB, _YCBCR)
    return Tiff(bool(is_picture), bool(is_plain), bands)

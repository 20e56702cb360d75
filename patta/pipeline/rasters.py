"""Reads a scene's file by window through GDAL: any bands and numbers, and their place on the map.

`inspect` tells scenes from pictures without GDAL, which is an optional dependency.
"""

from __future__ import annotations

import logging
import os
import re
import struct
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import ExifTags
from PIL import TiffImagePlugin as tags

from ..arrays.sizes import Size

if TYPE_CHECKING:
    from affine import Affine
    from rasterio.control import GroundControlPoint
    from rasterio.crs import CRS
    from rasterio.io import DatasetReader
    from rasterio.rpc import RPC

# The first and the end of some rows, and of some columns.
Bounds = tuple[tuple[int, int], tuple[int, int]]

# GDAL's driver for a file, by its first bytes. None of these formats can name another file.
_DRIVERS = {
    **dict.fromkeys([b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"], "GTiff"),
    **dict.fromkeys([b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"], "JP2OpenJPEG"),
    b"\x89PNG": "PNG",
    b"\xff\xd8\xff": "JPEG",
}
# The pixel's scale, tie points, a matrix, the keys of a CRS, GDAL's no-data value, and RPCs.
_GEO_TAGS = (33550, 33922, 34264, 34735, 42113, 50844)
_GEOJP2 = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")  # The UUID of a JPEG 2000's place.
_INVERTED, _GREY, _RGB, _YCBCR = 0, 1, 2, 6  # A TIFF's photometric interpretations.
_MAX_SHIFT = 0.01  # In pixels: more than rounding, and less than any shift that matters.


class Place(NamedTuple):
    """Where a raster lies on the map, in rasterio's names. A plain TIFF has none of these."""

    crs: CRS | None = None
    transform: Affine | None = None
    gcps: Sequence[GroundControlPoint] | None = None
    rpcs: RPC | None = None

    def magnified(self, factor: int) -> Place:
        """The same ground under smaller pixels."""
        if factor == 1:
            return self
        transform = self.transform
        if transform:
            transform = type(transform)(*(_matrix(transform)[:2] / [factor, factor, 1]).ravel())
        gcps = [type(p)(p.row * factor, p.col * factor, p.x, p.y, p.z) for p in self.gcps or ()]
        return Place(self.crs, transform, gcps or None)

    def difference(self, other: Place, size: Size) -> str | None:
        """Why two rasters of this size do not line up, if they do not."""
        if any(self) != any(other):
            return "only one of them has a place on the map"
        # A PROJ string with no datum equals no EPSG code, but PROJ knows which one it stands for.
        if self.crs != other.crs and str(self.crs) != str(other.crs):
            return f"their CRS are {self.crs} and {other.crs}"
        if self.transform and other.transform:
            corners = np.array([[0, size[1], 0, size[1]], [0, 0, size[0], size[0]], [1] * 4])
            on_map = _matrix(other.transform) @ corners
            if self.crs != other.crs:  # The string may still shift its datum.
                from rasterio import warp

                on_map[:2] = warp.transform(other.crs, self.crs, on_map[0], on_map[1])
            moved = np.linalg.solve(_matrix(self.transform), on_map)
            shift = np.abs(moved - corners).max()
            return f"they lie up to {shift:.3g} pixels apart" if shift > _MAX_SHIFT else None
        own, others = ([(p.row, p.col, p.x, p.y) for p in x.gcps or ()] for x in (self, other))
        if self.transform or other.transform or own != others or self.rpcs != other.rpcs:
            return "their control points differ"
        return None


def _matrix(transform: Affine) -> np.ndarray:
    return np.reshape(tuple(transform), (3, 3))


class Header(NamedTuple):
    is_picture: bool  # Whether it is grey or colour, of 8 or 16 bits, and has no place on a map.
    is_plain: bool = False  # Whether it is a picture that needs no turn and no change of colours.
    bands: int = 0


def inspect(path: str) -> Header | None:
    """None for a file that is neither a TIFF nor a scene."""
    driver = _driver_of(path)
    if driver is None:
        return None
    if _world_file(path) or _mask_file(path) or _aux_facts(path):
        return Header(is_picture=False)
    try:
        with open(path, "rb") as stream:
            if driver == "GTiff":
                return _tiff_header(stream)
            if driver == "JP2OpenJPEG" and not _is_jpeg2000_picture(stream):
                return Header(is_picture=False)
            return None
    except (SyntaxError, ValueError, OSError, struct.error):
        return Header(is_picture=False)  # GDAL may know better, or will say what is wrong.


def _driver_of(path: str) -> str | None:
    with open(path, "rb") as stream:
        start = stream.read(8)
    return next((name for magic, name in _DRIVERS.items() if start.startswith(magic)), None)


def _tiff_header(stream: BinaryIO) -> Header:
    start = stream.read(16)
    is_bigtiff = start[2:3] == b"+"
    fields = tags.ImageFileDirectory_v2(start if is_bigtiff else start[:8])
    stream.seek(fields.next)
    fields.load(stream)
    colours = fields.get(tags.PHOTOMETRIC_INTERPRETATION)
    bands, bits = fields.get(tags.SAMPLESPERPIXEL, 1), np.max(fields.get(tags.BITSPERSAMPLE, 1))
    colour_bands = bands - 1 if fields.get(tags.EXTRASAMPLES) in ((1,), (2,)) else bands
    if bits <= 8:
        is_picture = colour_bands == {_INVERTED: 1, _GREY: 1, _RGB: 3}.get(colours or 0, bands)
    else:
        by_pixel = fields.get(tags.PLANAR_CONFIGURATION, 1) == 1
        is_rgb = colours == _RGB and colour_bands == 3 and by_pixel
        is_picture = bits == 16 and (bands == 1 or is_rgb)
    is_unsigned = np.max(fields.get(tags.SAMPLEFORMAT, 1)) == 1
    has_geo_tags = any(tag in fields for tag in _GEO_TAGS)
    if colours is None or has_geo_tags or not (is_picture and is_unsigned):
        return Header(is_picture=False)
    is_upright = fields.get(ExifTags.Base.Orientation, 1) == 1
    return Header(True, bool(is_upright and bits >= 8 and colours in (_GREY, _RGB, _YCBCR)), bands)


def _is_jpeg2000_picture(stream: BinaryIO) -> bool:
    """The file is a row of boxes, one of which holds the codestream, or else only a codestream."""
    codestream, start = stream.read(43), 0
    end = 0 if codestream.startswith(b"\xff") else stream.seek(0, os.SEEK_END)
    while start + 8 <= end:
        stream.seek(start)
        length, kind = struct.unpack(">I4s", stream.read(8))
        if length == 1:  # The true length takes 64 bits.
            (length,) = struct.unpack(">Q", stream.read(8))
        content = stream.read(43)
        if content.startswith(_GEOJP2) or (kind == b"asoc" and b"gml.data" in content):
            return False
        if kind == b"jp2c":
            codestream = content
        start += length or end  # A box without a length is the last.
    bands, highest_bit = struct.unpack_from(">HB", codestream, 40)
    return (highest_bit == 7 and bands <= 4) or (highest_bit == 15 and bands == 1)


def side_files(path: str) -> list[Path]:
    """The files beside a scene that say where it lies, or where it has no data."""
    return [file for file in (_world_file(path), _mask_file(path), _aux_file(path)) if file]


def _first_file(*paths: str) -> Path | None:
    return next((Path(path) for path in paths if os.path.isfile(path)), None)


def _world_file(path: str) -> Path | None:
    """Such as `a.tfw` or `a.tifw` for `a.tif`, and `a.j2w` for `a.jp2`."""
    stem, suffix = os.path.splitext(path)
    short = f"{suffix[:2]}{suffix[-1:]}w"
    return _first_file(stem + short.lower(), stem + short.upper(), path + "w", stem + ".wld")


def _mask_file(path: str) -> Path | None:
    return _first_file(f"{path}.msk", f"{path}.MSK")


def _aux_file(path: str) -> Path | None:
    return _first_file(f"{path}.aux.xml")


def _aux_facts(path: str) -> dict[str, str]:
    """What an .aux.xml says of the place and of no-data, by tag. Most hold only statistics."""
    file = _aux_file(path)
    try:
        elements = ElementTree.parse(file).iter() if file else iter([])
    except (ElementTree.ParseError, ValueError) as error:
        raise ValueError(f"Its side file {file} is damaged: {error}. Mend or remove it.") from None
    wanted = ("SRS", "GeoTransform", "NoDataValue", "GCPList", "SourceGCPs")
    return {x.tag: (x.text or "").strip() for x in elements if x.tag in wanted}


_opening = threading.Lock()  # The filters of warnings belong to all threads.
_is_ours = ContextVar("is_ours", default=False)  # Whether GDAL is at work for patta.
_warned: set[str] = set()


def _is_shown(record: logging.LogRecord) -> bool:
    """Each warning is shown once, though a file is opened for every strip.

    Paddle turns on INFO for all loggers, and at that level rasterio repeats the errors it raises.
    """
    if not _is_ours.get():
        return True
    if record.levelno < logging.WARNING or record.getMessage() in _warned:
        return False
    _warned.add(record.getMessage())
    return True


for _name in ("rasterio._env", "rasterio._err"):
    logging.getLogger(_name).addFilter(_is_shown)


def has_rasterio() -> bool:
    return find_spec("rasterio") is not None


@contextmanager
def gdal() -> Iterator[None]:
    """GDAL looks at no file beside the one that it is given, as those may name others, or URLs."""
    if not has_rasterio():
        raise ValueError(
            "It has a place on the map, or its bands or numbers are not those of a picture. Such "
            "files are read through rasterio: pip install rasterio, or the extra geo"
        )
    import rasterio

    before = _is_ours.set(True)
    try:
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"):
            yield
    finally:
        _is_ours.reset(before)


def open_raster(path: str | Path, mode: str, driver: str, **options: object) -> DatasetReader:
    """Only as a local file of this format, whatever its name may suggest. Call it within `gdal`."""
    import rasterio

    with _opening, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        return rasterio.open(os.path.abspath(path), mode, driver=driver, **options)


@contextmanager
def _opened(path: str, subject: str = "It") -> Iterator[DatasetReader]:
    """For one read, as GDAL keeps the blocks that it decodes until their file is closed."""
    try:
        driver = _driver_of(path) or "GTiff"
        threads = {"num_threads": "all_cpus"} if driver == "GTiff" else {}
        with gdal(), open_raster(path, "r", driver, **threads) as file:
            yield file
    except OSError as error:
        raise ValueError(f"{subject} is damaged: {error.__cause__ or error}") from error


@dataclass(frozen=True)
class Raster:
    """A file that GDAL reads, with what its side files say. Bands count from 1."""

    path: str
    size: Size
    dtype: str
    bits: int | None  # Only if the file declares fewer than its dtype has.
    colours: tuple[str, ...]  # What each band is, such as "red", "alpha" or "undefined".
    nodata: float | None
    has_mask: bool  # Within the file.
    block_rows: int  # How many rows must be decoded together.
    place: Place

    @classmethod
    def open(cls, path: str) -> Raster:
        with _opened(path) as file:
            if "complex" in file.dtypes[0]:
                raise ValueError("Its pixels are complex numbers. Save their parts as bands.")
            bits = file.tags(1, "IMAGE_STRUCTURE").get("NBITS")
            place, nodata = _with_aux_facts(path, _place(file, path), file.nodata)
            return cls(
                path=path,
                size=file.shape,
                dtype=file.dtypes[0],
                bits=int(bits) if bits else None,
                colours=tuple(colour.name for colour in file.colorinterp),
                nodata=nodata,
                has_mask=[flag.name for flag in file.mask_flag_enums[0]] == ["per_dataset"],
                block_rows=file.block_shapes[0][0],
                place=place,
            )

    def read_all(self, box: Bounds) -> np.ndarray:
        """Every band's numbers as they are."""
        with _opened(self.path) as file:
            return file.read(window=box)

    def read(
        self, box: Bounds, bands: Sequence[int], alpha: int | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`[C, H, W]` with 0 for no data, and where there is data, if any can be missing.

        `alpha` is the band whose zeros stand for no data, if there is one.
        """
        masks = []
        with _opened(self.path) as file:
            planes = file.read(list(bands), window=box)
            if alpha:
                masks.append(file.read(alpha, window=box) > 0)
            if self.has_mask:
                masks.append(file.read_masks(1, window=box) > 0)
        if not self.has_mask and (mask_file := _mask_file(self.path)):
            with _opened(str(mask_file), f"Its side file {mask_file}") as file:
                if file.shape != self.size:
                    raise ValueError(f"Its side file {mask_file} is the mask of another size.")
                masks.append(file.read(window=box).all(0))
        if planes.dtype.kind == "f":
            masks.append(np.isfinite(planes).all(0))
        if self.nodata is not None:
            # Black and white are real values too, so they only count if all the bands have them.
            missing = _is_nodata(planes, self.nodata)
            masks.append(~missing.all(0) if self.nodata in (0, 255) else ~missing.any(0))
        if not masks:
            return planes, None
        valid = np.logical_and.reduce(masks)
        return planes if valid.all() else np.where(valid, planes, 0), valid


def _is_nodata(planes: np.ndarray, nodata: float) -> np.ndarray:
    """Floats need only be near, as in GDAL, because tools round the value that they write down."""
    if planes.dtype.kind != "f":
        return planes == nodata
    # Near the end of the range the sum is infinite, so -3.4e38 stands for the least float too.
    with np.errstate(over="ignore", invalid="ignore"):
        value = planes.dtype.type(nodata)
        tolerance = 2 * np.finfo("float32").eps * np.abs(planes + value)
        return (planes == value) | (np.abs(planes - value) < tolerance)


def _place(file: DatasetReader, path: str) -> Place:
    from affine import loadsw

    transform = None if file.transform.is_identity else file.transform
    if transform is None and (world_file := _world_file(path)):
        try:
            transform = loadsw(world_file.read_text("utf-8-sig"))
        except ValueError:
            raise ValueError(f"Its world file, {world_file}, must hold six numbers.") from None
    gcps, gcp_crs = file.gcps
    return Place(file.crs or gcp_crs, transform, gcps or None, file.rpcs)


def _with_aux_facts(path: str, place: Place, nodata: float | None) -> tuple[Place, float | None]:
    """As in GDAL, the .aux.xml overrules the file. Its CRS is never taken for a path or a URL."""
    from affine import Affine
    from rasterio.crs import CRS

    facts = _aux_facts(path)
    try:
        if "GCPList" in facts or "SourceGCPs" in facts:
            raise ValueError("it holds control points")
        if text := facts.get("SRS"):
            code = re.fullmatch(r"EPSG:(\d+)", text)
            place = place._replace(crs=CRS.from_epsg(code[1]) if code else CRS.from_wkt(text))
        if text := facts.get("GeoTransform"):
            place = place._replace(transform=Affine.from_gdal(*map(float, text.split(","))))
        if text := facts.get("NoDataValue"):
            nodata = float(text)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"Its side file {_aux_file(path)} is not read: {error}. Make one GeoTIFF of both with "
            "gdal_translate."
        ) from error
    return place, nodata

"""Reads TIFFs of any bands and numbers by window, with their place on the map."""

from __future__ import annotations

import logging
import os
import struct
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import numpy as np
from PIL import TiffImagePlugin as tags

from ..arrays.sizes import Size

if TYPE_CHECKING:
    from affine import Affine
    from rasterio.control import GroundControlPoint
    from rasterio.crs import CRS
    from rasterio.rpc import RPC

_TOLERANCE = 0.01  # In pixels: more than rounding, and less than any shift that matters.


class Place(NamedTuple):
    """The names are rasterio's. A plain TIFF has none of these."""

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
        if self.crs != other.crs:
            return f"their CRS are {self.crs} and {other.crs}"
        if self.transform and other.transform:
            corners = np.array([[0, size[1], 0, size[1]], [0, 0, size[0], size[0]], [1] * 4])
            moved = np.linalg.solve(_matrix(self.transform), _matrix(other.transform) @ corners)
            shift = np.abs(moved - corners).max()
            return f"they lie up to {shift:.3g} pixels apart" if shift > _TOLERANCE else None
        points = [[(p.row, p.col, p.x, p.y) for p in x.gcps or ()] for x in (self, other)]
        if self.transform or other.transform or points[0] != points[1] or self.rpcs != other.rpcs:
            return "their control points differ"
        return None


def _matrix(transform: Affine) -> np.ndarray:
    return np.reshape(tuple(transform), (3, 3))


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


if TYPE_CHECKING:
    from rasterio.io import DatasetReader

Box = tuple[tuple[int, int], tuple[int, int]]  # The first and the end of some rows, and of columns.

_STRIP = 256  # About so many rows are decoded together.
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
            "It is a GeoTIFF, or a TIFF whose bands or numbers are not those of a picture. Those "
            "are read through rasterio: pip install rasterio, or the extra geo"
        )
    import rasterio

    before = _is_ours.set(True)
    try:
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"):
            yield
    finally:
        _is_ours.reset(before)


def open_tiff(path: str | os.PathLike[str], mode: str = "r", **options: Any) -> Any:
    """Only as a local TIFF, whatever its name or its content may suggest. Call it within `gdal`."""
    import rasterio

    with _opening, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        return rasterio.open(os.path.abspath(path), mode, driver="GTiff", **options)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with gdal():
            yield
    except OSError as error:
        raise ValueError(f"It is damaged: {error.__cause__ or error}") from error


class Block(NamedTuple):
    planes: np.ndarray  # [C, H, W], with 0 for no data.
    valid: np.ndarray | None  # [H, W]; None if the file has no way to say that data is missing.


@dataclass(frozen=True)
class Raster:
    """A TIFF's header. Bands count from 1."""

    path: str
    size: Size
    dtype: str
    bits: int
    colours: tuple[str, ...]  # What each band is, such as "red", "alpha" or "undefined".
    nodata: float | None
    has_mask: bool
    block_rows: int  # How many rows must be decoded together.
    place: Place

    @classmethod
    def open(cls, path: str) -> Raster:
        with _reading(), open_tiff(path) as file:
            if "complex" in file.dtypes[0]:
                raise ValueError("Its pixels are complex numbers. Save their parts as bands.")
            bits = file.tags(1, "IMAGE_STRUCTURE").get("NBITS")
            return cls(
                path,
                file.shape,
                file.dtypes[0],
                int(bits or 8 * np.dtype(file.dtypes[0]).itemsize),
                tuple(colour.name for colour in file.colorinterp),
                file.nodata,
                [flag.name for flag in file.mask_flag_enums[0]] == ["per_dataset"],
                file.block_shapes[0][0],
                _place(file, path),
            )

    @contextmanager
    def _opened(self) -> Iterator[DatasetReader]:
        """For one read, as GDAL keeps the blocks that it decodes until their file is closed."""
        with _reading(), open_tiff(self.path, num_threads="all_cpus") as file:
            yield file

    def read_all(self, box: Box) -> np.ndarray:
        """Every band's numbers as they are."""
        with self._opened() as file:
            return file.read(window=box)

    def read(self, box: Box, bands: Sequence[int], alpha: int | None) -> Block:
        """`alpha` is the band whose zeros stand for no data, if there is one."""
        with self._opened() as file:
            planes = file.read(list(bands), window=box)
            masks = [file.read_masks(1, window=box) > 0] if self.has_mask else []
            masks += [file.read(alpha, window=box) > 0] if alpha else []
        if planes.dtype.kind == "f":
            masks.append(np.isfinite(planes).all(0))
        if self.nodata is not None:
            # Black and white are real values too, so they only count if all the bands have them.
            has_data = planes != planes.dtype.type(self.nodata)
            masks.append(has_data.any(0) if self.nodata in (0, 255) else has_data.all(0))
        if not masks:
            return Block(planes, None)
        valid = np.logical_and.reduce(masks)
        return Block(planes if valid.all() else np.where(valid, planes, 0), valid)


class Rows:
    """Reads windows from the top down. Each strip of the file is decoded once, and soon dropped."""

    def __init__(self, raster: Raster, read: Callable[[Box], Block]) -> None:
        self.size, self.read_strip = raster.size, read
        self.height = raster.block_rows * max(_STRIP // raster.block_rows, 1)
        self.strips: dict[int, Block] = {}  # By their first row.

    def read(self, box: Box) -> Block:
        (top, bottom), columns = box[0], slice(*box[1])
        starts = range(top - top % self.height, bottom, self.height)
        self.strips = {start: x for start, x in self.strips.items() if start in starts}
        planes, masks = [], []
        for start in starts:
            if start not in self.strips:
                end = min(start + self.height, self.size[0])
                self.strips[start] = self.read_strip(((start, end), (0, self.size[1])))
            strip, rows = self.strips[start], slice(max(top - start, 0), bottom - start)
            planes.append(strip.planes[:, rows, columns])
            masks += [] if strip.valid is None else [strip.valid[rows, columns]]
        return Block(np.concatenate(planes, 1), np.concatenate(masks) if masks else None)


def _place(file: DatasetReader, path: str) -> Place:
    from affine import loadsw

    transform = None if file.transform.is_identity else file.transform
    if transform is None and (beside := world_file(path)):
        try:
            transform = loadsw(beside.read_text("utf-8-sig"))
        except ValueError:
            raise ValueError(f"Its world file, {beside}, must hold six numbers.") from None
    gcps, gcp_crs = file.gcps
    return Place(file.crs or gcp_crs, transform, gcps or None, file.rpcs)

"""Writes results with their place on the map: GeoTIFFs by strip, and boxes as GeoJSON."""

from __future__ import annotations

import errno
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import shapely

from ..arrays.sizes import Size
from .rasters import Place, gdal, open_raster

BLOCK = 256  # The side of the file's own tiles. Strips that keep to them are compressed once.


def no_data(dtype: np.dtype) -> float:
    return np.nan if dtype.kind == "f" else np.iinfo(dtype).max


def create(path: Path, first: np.ndarray, size: Size, place: Place) -> None:
    """An empty file for `[C, H, W]` strips like the first."""
    is_float = first.dtype.kind == "f"
    profile = {
        **{name: x for name, x in place._asdict().items() if x is not None},
        "height": size[0],
        "width": size[1],
        "count": len(first),
        "dtype": first.dtype,
        "nodata": no_data(first.dtype),
        "photometric": "minisblack",  # Else three or four planes of bytes would pass for colours.
        "interleave": "band",
        "tiled": True,
        "blockxsize": BLOCK,
        "blockysize": BLOCK,
        "compress": "deflate",
        "predictor": 3 if is_float else 1,
        "bigtiff": "if_safer",
        "sparse_ok": True,  # No block is written before its turn.
    }
    with _writing(path):
        open_raster(path, "w", "GTiff", **profile).close()


def write(path: Path, top: int, planes: np.ndarray) -> None:
    """The file is closed after each strip, so that GDAL lets go of it."""
    with _writing(path), open_raster(path, "r+", "GTiff", num_threads="all_cpus") as file:
        file.write(planes, window=((top, top + planes.shape[1]), (0, planes.shape[2])))


def require_whole(path: Path) -> None:
    """rasterio does not raise if the disk fills up while a file is closed."""
    with _writing(path), open_raster(path, "r", "GTiff") as file:
        length = path.stat().st_size
        for band in file.indexes:
            for (row, column), _ in file.block_windows(band):
                start, size = (
                    int(file.get_tag_item(f"BLOCK_{what}_{column}_{row}", "TIFF", band) or 0)
                    for what in ("OFFSET", "SIZE")
                )
                if not size or start + size > length:
                    raise OSError("Not all of it could be written.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """GDAL fails in many ways on a full disk and names no cause, so a write of our own finds it."""
    with gdal():
        try:
            yield
        except Exception as error:
            try:
                with path.open("ab") as stream:
                    stream.write(bytes(2**20))
            except OSError as cause:
                raise OSError(cause.errno, cause.strerror, str(path)) from error
            raise OSError(errno.EIO, str(error.__cause__ or error), str(path)) from error


def can_locate(place: Place) -> bool:
    """A local frame, such as a building site's, has no place on the globe."""
    is_on_earth = place.crs and (place.crs.is_geographic or place.crs.is_projected)
    return bool(is_on_earth and (place.transform or place.gcps))


def features(rows: np.ndarray, properties: Sequence[Mapping[str, object]], place: Place) -> bytes:
    """Upright or rotated boxes as polygons, in WGS 84 and anticlockwise, as RFC 7946 has them."""
    from rasterio import transform, warp

    corners = rows[:, [2, 3, 4, 3, 4, 5, 2, 5]] if rows.shape[1] == 6 else rows[:, 2:]
    starts = corners.astype("float64").reshape(-1, 4, 2)
    # With points along the edges, a box that is wider than half the globe keeps its width.
    outlines = np.linspace(starts, np.roll(starts, -1, axis=1), 3, endpoint=False, axis=2)
    xs, ys = outlines.reshape(-1, 2).T
    with gdal():
        on_map = transform.xy(place.transform or place.gcps, ys, xs, offset="ul")
        degrees = np.transpose(warp.transform(place.crs, "EPSG:4326", *on_map)).reshape(-1, 12, 2)
    degrees[..., 0] = np.unwrap(degrees[..., 0], period=360)
    listed = [
        {"type": "Feature", "geometry": _geometry(ring), "properties": own}
        for own, ring in zip(properties, degrees[:, ::3])
    ]
    return json.dumps({"type": "FeatureCollection", "features": listed}).encode()


def _geometry(ring: np.ndarray) -> dict[str, object]:
    """Longitudes lie in -180..180, so a box across the antimeridian is cut in two."""
    full_turns = (ring[:, 0].min().round(8) + 180) // 360
    ring = (ring - [360 * full_turns, 0]).round(8)
    polygon = shapely.Polygon(ring)
    if ring[:, 0].max() <= 180 or not polygon.is_valid:
        return {"type": "Polygon", "coordinates": _coordinates(polygon)}
    west = polygon.intersection(shapely.box(-180, -90, 180, 90))
    east = shapely.Polygon(ring - [360, 0]).intersection(shapely.box(-180, -90, 180, 90))
    return {"type": "MultiPolygon", "coordinates": [_coordinates(west), _coordinates(east)]}


def _coordinates(polygon: shapely.Polygon) -> list[list[list[float]]]:
    ring = shapely.get_coordinates(polygon)[:-1].round(8)
    ring = ring if polygon.exterior.is_ccw else ring[::-1]
    return [np.vstack([ring, ring[:1]]).tolist()]

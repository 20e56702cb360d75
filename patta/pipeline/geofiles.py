"""Writes results with their place on the map: GeoTIFFs by strip, and boxes as GeoJSON."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely

from ..arrays.sizes import Size
from .rasters import Place, gdal, open_tiff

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
    with gdal():
        open_tiff(path, "w", **profile).close()


def write(path: Path, top: int, planes: np.ndarray) -> None:
    """The file is closed after each strip, so that GDAL lets go of it."""
    with gdal(), open_tiff(path, "r+", num_threads="all_cpus") as file:
        file.write(planes, window=((top, top + planes.shape[1]), (0, planes.shape[2])))


def require_whole(path: Path) -> None:
    """rasterio does not raise if the disk fills up while a file is closed."""
    with gdal(), open_tiff(path) as file:
        length = path.stat().st_size
        for band in file.indexes:
            for (row, column), _ in file.block_windows(band):
                start, size = (
                    int(file.get_tag_item(f"BLOCK_{what}_{column}_{row}", "TIFF", band) or 0)
                    for what in ("OFFSET", "SIZE")
                )
                if not size or start + size > length:
                    raise OSError(f"Not all of a result could be written to {path.parent}.")


FOLDER = "geojson"


def can_locate(place: Place) -> bool:
    """A local frame, such as a building site's, has no place on the globe."""
    is_on_earth = place.crs and (place.crs.is_geographic or place.crs.is_projected)
    return bool(is_on_earth and (place.transform or place.gcps))


def features(rows: np.ndarray, properties: Sequence[Mapping[str, object]], place: Place) -> bytes:
    """Upright or rotated boxes as polygons, in WGS 84 and anticlockwise, as RFC 7946 has them."""
    from rasterio import transform, warp

    corners = rows[:, [2, 3, 4, 3, 4, 5, 2, 5]] if rows.shape[1] == 6 else rows[:, 2:]
    xs, ys = corners.astype("float64").reshape(-1, 2).T
    with gdal():
        on_map = transform.xy(place.transform or place.gcps, ys, xs, offset="ul")
        degrees = np.transpose(warp.transform(place.crs, "EPSG:4326", *on_map)).round(8)
    listed = []
    for own, ring in zip(properties, degrees.reshape(-1, 4, 2)):
        ring = ring if shapely.LinearRing(ring).is_ccw else ring[::-1]
        geometry = {"type": "Polygon", "coordinates": [ring[[0, 1, 2, 3, 0]].tolist()]}
        listed.append({"type": "Feature", "geometry": geometry, "properties": own})
    return json.dumps({"type": "FeatureCollection", "features": listed}).encode()

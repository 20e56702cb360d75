"""Boxes on the map."""

from __future__ import annotations

import json

import numpy as np
import shapely

from ..geo.places import Place
from ..geo.rasters import gdal
from ..results import Task, rounded

FOLDER = "geojson"


def can_locate(place: Place) -> bool:
    """A local frame, such as a building site's, has no place on the globe."""
    is_on_earth = place.crs and (place.crs.is_geographic or place.crs.is_projected)
    return bool(is_on_earth and (place.transform or place.gcps))


def features(rows: np.ndarray, task: Task, place: Place) -> bytes:
    """Upright or rotated boxes as polygons, in WGS 84 and anticlockwise, as RFC 7946 has them."""
    from rasterio import transform, warp

    corners = rows[:, [2, 3, 4, 3, 4, 5, 2, 5]] if rows.shape[1] == 6 else rows[:, 2:]
    xs, ys = corners.astype("float64").reshape(-1, 2).T
    with gdal():
        on_map = transform.xy(place.transform or place.gcps, ys, xs, offset="ul")
        degrees = np.transpose(warp.transform(place.crs, "EPSG:4326", *on_map)).round(8)
    listed = []
    for (label, score), ring in zip(rows[:, :2].tolist(), degrees.reshape(-1, 4, 2)):
        ring = ring if shapely.LinearRing(ring).is_ccw else ring[::-1]
        geometry = {"type": "Polygon", "coordinates": [ring[[0, 1, 2, 3, 0]].tolist()]}
        properties = {**task.named(int(label)), "score": rounded(score)}
        listed.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return json.dumps({"type": "FeatureCollection", "features": listed}).encode()

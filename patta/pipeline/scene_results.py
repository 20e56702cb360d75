"""The result of a scene, which keeps its place on the map and need not fit in memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..support.progress import bar
from . import geojson, geotiffs
from .feed import Item
from .images import Location, encode
from .results import Result, Task
from .scene_runs import LIGHT, MAPS, SceneRun
from .store import Row, Store
from .strips import Advance, count_tiles
from .values import option

SMALL = 2048 * 2048  # A scene of up to so many pixels is run at once, like any image.

_FOLDERS = {"scores": "scores", "uncertainty": "entropy"}  # Any other one is for the value.


def _no_progress(steps: float) -> None:
    pass


def _on_demand(name: str) -> Any:
    def field(result: SceneResult) -> Any:
        result.run.hold((*LIGHT, name) if name in MAPS else LIGHT, _no_progress)
        return result.run.held[name]

    return property(field)


class SceneResult(Result):
    """A `Result` whose model runs when it is saved, or when one of its arrays is asked for.

    Where the scene has no data, maps hold NaN or the largest number of their type, such as 255.
    """

    value, entropy, agreement, scores, std = map(_on_demand, MAPS)
    views_used, objects = map(_on_demand, ("views_used", "objects"))

    run: SceneRun
    _item: Item

    def __init__(self, run: SceneRun, item: Item) -> None:
        vars(self).update(run=run, task=run.task, path=item.sample.path, _item=item)

    def __repr__(self) -> str:
        return f"SceneResult(path={self.path!r})"

    @cached_property
    def image(self) -> np.ndarray:
        if not self._item.is_windowed:
            return self._item.image
        self.run.require_room()
        return self.run.scene.read(self.run.scene.whole).dates[0]

    def _missing(self) -> np.ndarray:
        plane = self.value[(0,) * (self.value.ndim - 2)]
        is_float = plane.dtype.kind == "f"
        return np.isnan(plane) if is_float else plane == geotiffs.no_data(plane.dtype)

    def rows(self) -> list[Row]:
        value = self.value
        if self.task.kind.is_map:
            # Runs need every pixel, so there those without data count as background.
            missing = self._missing()
            value = np.where(missing, 0, value) if self.task.rle else value[..., None, ~missing]
            if not value.size:
                return []
        return self.task.rows(replace(self.run.form, value=value))

    def draw(self, path: Location | None = None) -> np.ndarray:
        image, value = self.image, self.value
        value = np.where(self._missing(), 0, value) if self.task.kind.is_map else value
        return replace(self.run.form, value=value, image=image).draw(path)

    def save(
        self,
        path: Location,
        *,
        scores: Location | None = None,
        uncertainty: Location | None = None,
        progress: bool = True,
    ) -> None:
        """Write the value as a GeoTIFF, or boxes as GeoJSON. Each file appears whole or not at all.

        Args:
            path: A .tif file for a map, and a .geojson file for boxes.
            scores: A .tif file for the merged scores, with a band for each class.
            uncertainty: A .tif file for the entropy, from a pipeline with `uncertainty=True`.
            progress: Show a bar that counts tiles, in a terminal or a notebook.
        """
        given = {"value": path, "scores": scores, "entropy": uncertainty}
        targets = {name: Path(x) for name, x in given.items() if x is not None}
        self._check(targets)
        with bar("Tiles", count_tiles(self.task, self.run.scene), progress) as advance:
            self.run.write(targets, None, advance)

    def _check(self, targets: Mapping[str, Path]) -> None:
        is_map, scene = self.task.kind.is_map, self.run.scene
        if not is_map and len(targets) > 1:
            raise ValueError("Boxes hold their own scores. Leave out scores= and uncertainty=.")
        if "entropy" in targets and not self.task.uncertainty:
            raise ValueError(f"The pipeline needs {option('uncertainty')} to measure that.")
        suffixes = (".tif", ".tiff") if is_map else (".geojson", ".json")
        for path in targets.values():
            if path.suffix.lower() not in suffixes or path.is_dir():
                raise ValueError(f"{path} must be a {' or '.join(suffixes)} file.")
            if path.exists() and any(path.samefile(x.raster.path) for x in scene.dates):
                raise ValueError(f"{path} is the scene itself. Choose another file.")
        if len({path.resolve() for path in targets.values()}) < len(targets):
            raise ValueError("The value, the scores and the uncertainty need a file each.")
        if not is_map and not geojson.can_locate(scene.place):
            raise ValueError("GeoJSON needs a scene with a CRS, and a transform or control points.")


def keeps_place(task: Task) -> bool:
    """Whether a task's results lie on the map, which holds for just those that can be tiled."""
    return "tile" in task.options


def folders(task: Task) -> list[str]:
    """Those that only the results of scenes go to."""
    return [geojson.FOLDER] if keeps_place(task) and not task.kind.is_map else []


def ready(result: Result) -> Result:
    """A small scene is run now, so that its errors come now and its file may then go."""
    if isinstance(result, SceneResult):
        scene = result.run.scene
        if math.prod(scene.size) <= min(SMALL, scene.max_pixels):
            result.run.hold(MAPS, _no_progress)
            result.image  # noqa: B018  It is kept from here on.
    return result


def try_out(result: SceneResult, overlay: bool) -> None:
    """Raise if the first strip fails."""
    if overlay or (result.task.rle and result.task.kind.is_map):
        result.run.require_room()
    next(result.run.strips(_no_progress))


def write_in(
    result: SceneResult, store: Store, stem: str, overlay: bool, advance: Advance
) -> tuple[list[Row], dict[str, bytes | None]]:
    """The command's rows and files for a scene. A file without content is in its place already."""
    run, task = result.run, result.task
    files: dict[str, bytes | None] = {}
    if overlay:
        run.require_room()
    if overlay or task.rle or not task.kind.is_map:  # These need the whole value.
        run.hold((*LIGHT, "scores") if task.save_scores else LIGHT, advance)
    if overlay:
        files[f"overlays/{stem}.jpg"] = encode(result.draw(), ".jpg")
    if task.kind.is_map:
        paths = {_FOLDERS.get(name, "value"): f"{name}/{stem}.tif" for name in task.folders()}
    elif geojson.can_locate(run.scene.place):
        paths = {"value": f"{geojson.FOLDER}/{stem}.geojson"}
    else:
        return result.rows(), files
    run.write({name: store.folder / path for name, path in paths.items()}, store.state, advance)
    files.update(dict.fromkeys(paths.values()))
    if task.rle or not task.kind.is_map:
        return result.rows(), files
    return task.rows_naming(paths["value"], run.form), files

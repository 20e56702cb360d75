"""The result of a scene, which keeps its place on the map and need not fit in memory."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...support.progress import bar
from ..feed import Item
from ..images import Location
from ..journal import Row, Store, require_suffix
from ..options import option
from ..reporting import Advance
from ..result import MAPS, Result, overlay_file
from .runs import LIGHT, SceneRun, Targets
from .strips import count_tiles

SMALL = 2048 * 2048  # A scene of up to so many pixels is run at once, like any image.


def _on_demand(name: str) -> Any:
    def field(result: SceneResult) -> Any:
        result.run.hold((*LIGHT, name) if name in MAPS else LIGHT)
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

    def rows(self) -> list[Row]:
        return self.run.whole().rows()

    def draw(self, path: Location | None = None) -> np.ndarray:
        image = self.image  # A scene that is too large to draw fails before it is run.
        return replace(self.run.whole(), image=image).draw(path)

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

    def _check(self, targets: Targets) -> None:
        self.run.check(targets)
        if "entropy" in targets and not self.task.uncertainty:
            raise ValueError(f"The pipeline needs {option('uncertainty')} to measure that.")
        for path in targets.values():
            require_suffix(path, self.run.suffixes)
            if path.exists() and any(path.samefile(x.raster.path) for x in self.run.scene.dates):
                raise ValueError(f"{path} is the scene itself. Choose another file.")
        if len({path.resolve() for path in targets.values()}) < len(targets):
            raise ValueError("The value, the scores and the uncertainty need a file each.")


def ready(result: Result) -> Result:
    """A small scene is run now, so that its errors come now and its file may then go."""
    if isinstance(result, SceneResult):
        scene = result.run.scene
        if math.prod(scene.size) <= min(SMALL, scene.max_pixels):
            result.run.hold(MAPS)
            result.image  # noqa: B018  It is kept from here on.
    return result


def write_in(
    result: SceneResult, store: Store, stem: str, overlay: bool, advance: Advance
) -> tuple[list[Row], dict[str, bytes | None]]:
    """The command's rows and files for a scene. A file without content is in its place already."""
    run, task = result.run, result.task
    if overlay:
        run.require_room()
    if overlay or task.rle:  # These need the whole value.
        run.hold((*LIGHT, "scores") if task.save_scores else LIGHT, advance)
    drawn, paths = overlay_file(result, stem) if overlay else {}, run.paths(stem)
    run.write({name: store.folder / path for name, path in paths.items()}, store.state, advance)
    return run.table_rows(paths), {**drawn, **dict.fromkeys(paths.values())}

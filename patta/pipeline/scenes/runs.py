"""Gathers a scene's strips: into files, or into memory for those who ask."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, ClassVar

import numpy as np

from ...support.atomic import replacing
from .. import geofiles
from ..journal import Row
from ..reporting import Advance
from ..result import MAPS, Result, Task, magnified, rounded
from ..scene import Scene
from .strips import Strip

LIGHT = ("value", "entropy", "agreement")  # These have no plane for each class.

Layers = dict[str, np.ndarray]  # Some rows of each of a result's maps, by its name.
Targets = Mapping[str, Path]  # A file for some of a result's arrays, by the array's name.


def no_progress(steps: float) -> None:
    pass


class SceneRun:
    """The model runs anew for whatever is not held yet."""

    suffixes: ClassVar[tuple[str, ...]]
    folders: ClassVar[tuple[str, ...]] = ()  # Those that the command writes to for scenes alone.
    form: Result  # An ordinary result, from the first run. Of each map it keeps one pixel.

    def __init__(self, task: Task, scene: Scene, strips: Callable[[Advance], Iterator[Strip]]):
        self.task, self.scene, self.strips = task, scene, strips
        self.held: dict[str, Any] = {}

    def require_room(self) -> None:
        self.scene.require_room("Save the result, and look at that in a GIS.")

    def try_out(self) -> None:
        """Raise if the first strip fails."""
        next(self.strips(no_progress))

    def write(self, targets: Targets, drafts: Path | None, advance: Advance) -> None:
        """Each file begins as a draft, and no draft gets its name before all are complete."""
        with ExitStack() as stack:
            files = {name: stack.enter_context(replacing(x, drafts)) for name, x in targets.items()}
            self._fill(files, advance)

    def _fill(self, files: Targets, advance: Advance) -> None:
        raise NotImplementedError

    def hold(self, names: Sequence[str], advance: Advance = no_progress) -> None:
        """Make some of the result's arrays whole in memory."""
        raise NotImplementedError

    def whole(self) -> Result:
        """An ordinary result, with all of the value."""
        raise NotImplementedError

    def check(self, targets: Targets) -> None:
        """Raise if the result cannot be saved so."""

    def paths(self, stem: str) -> dict[str, str]:
        """The command's files, as `targets` within its folder."""
        raise NotImplementedError

    def table_rows(self, paths: Mapping[str, str]) -> list[Row]:
        """The command's rows, once those files are written."""
        return self.whole().rows()


class ObjectRun(SceneRun):
    """A scene's objects come all at once, and are saved as GeoJSON."""

    suffixes, folders = (".geojson", ".json"), (geofiles.FOLDER,)

    def hold(self, names: Sequence[str], advance: Advance = no_progress) -> None:
        if not self.held:
            ((self.form, _),) = self.strips(advance)
            self.held = vars(self.form)

    def whole(self) -> Result:
        self.hold(LIGHT)
        return self.form

    def check(self, targets: Targets) -> None:
        if len(targets) > 1:
            raise ValueError("Boxes hold their own scores. Leave out scores= and uncertainty=.")
        if not geofiles.can_locate(self.scene.place):
            raise ValueError("GeoJSON needs a scene with a CRS, and a transform or control points.")

    def paths(self, stem: str) -> dict[str, str]:
        can_locate = geofiles.can_locate(self.scene.place)
        return {"value": f"{geofiles.FOLDER}/{stem}.geojson"} if can_locate else {}

    def _fill(self, files: Targets, advance: Advance) -> None:
        self.hold(LIGHT, advance)
        for file in files.values():
            boxes = self.form.value
            named = [{**self.task.named(int(x[0])), "score": rounded(x[1])} for x in boxes.tolist()]
            file.write_bytes(geofiles.features(boxes, named, self.scene.place))


class MapRun(SceneRun):
    """A scene's maps come strip by strip, and are saved as GeoTIFFs."""

    suffixes = (".tif", ".tiff")
    magnification = 1

    def try_out(self) -> None:
        if self.task.rle:
            self.require_room()
        super().try_out()

    def hold(self, names: Sequence[str], advance: Advance = no_progress) -> None:
        if all(name in self.held for name in names):
            return
        self.require_room()
        whole: dict[str, Any] = dict.fromkeys(names)
        for top, layers in self._layers(names, advance):
            for name, x in layers.items():
                if not top:
                    whole[name] = np.empty((*x.shape[:-2], *self._size), x.dtype)
                whole[name][..., top : top + x.shape[-2], :] = x
        self.held.update(whole, views_used=self.form.views_used, objects=None)

    def whole(self) -> Result:
        self.hold(LIGHT)
        value = self.held["value"]
        missing = np.isnan(value) | (value == geofiles.no_data(value.dtype))
        return replace(self.form, value=np.ma.masked_array(value, missing))

    def paths(self, stem: str) -> dict[str, str]:
        names = {"scores": "scores", "uncertainty": "entropy"}  # Any other folder has the value.
        return {names.get(x, "value"): f"{x}/{stem}.tif" for x in self.task.folders()}

    def table_rows(self, paths: Mapping[str, str]) -> list[Row]:
        if self.task.rle:
            return super().table_rows(paths)
        return self.task.rows_naming(paths["value"], self.form)

    def _fill(self, files: Targets, advance: Advance) -> None:
        for top, layers in self._layers(list(files), advance):
            for name, file in files.items():
                if name not in layers:
                    raise ValueError(f"The model's output gives no {name} to save.")
                planes = layers[name].reshape(-1, *layers[name].shape[-2:])
                if not top:
                    place = self.scene.place.magnified(self.magnification)
                    geofiles.create(file, planes, self._size, place)
                geofiles.write(file, top, planes)
        for file in files.values():
            geofiles.require_whole(file)

    @property
    def _size(self) -> tuple[int, ...]:
        return tuple(side * self.magnification for side in self.scene.size)

    def _layers(self, names: Sequence[str], advance: Advance) -> Iterator[tuple[int, Layers]]:
        """Each strip's first row, and those of the maps that the model's output has."""
        if all(name in self.held for name in names):
            yield 0, {name: self.held[name] for name in names if self.held[name] is not None}
            return
        top = 0
        for result, valid in self.strips(advance):
            if not top:
                self.form = _corner_of(result)
                self.magnification = result.value.shape[-1] // self.scene.size[1]
            found = {name: getattr(result, name) for name in names}
            yield top, {k: _filled(x, result, valid) for k, x in found.items() if x is not None}
            top += result.value.shape[-2]


def _corner_of(result: Result) -> Result:
    maps = {name: getattr(result, name) for name in MAPS}
    corners: Any = {name: x[..., :1, :1].copy() for name, x in maps.items() if x is not None}
    return replace(result, **corners)


def _filled(x: np.ndarray, result: Result, valid: np.ndarray | None) -> np.ndarray:
    """A map in a type that all strips share, and that has a number to spare for no data."""
    has_few_classes = result.scores is not None and len(result.scores) < 256
    dtype = np.dtype("float32" if x.dtype.kind == "f" else "uint8" if has_few_classes else "uint16")
    x = x.astype(dtype, copy=False)
    return (
        x
        if valid is None
        else np.where(magnified(valid, x), x, dtype.type(geofiles.no_data(dtype)))
    )

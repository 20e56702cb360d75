"""Gathers a scene's strips: into files, or into memory for those who ask."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

import numpy as np

from ..support.atomic import replacing
from . import geojson, geotiffs
from .results import Result, Task
from .scenes import Scene
from .strips import Advance, Strip

LIGHT = ("value", "entropy", "agreement")  # These have no plane for each class.
MAPS = (*LIGHT, "scores", "std")

Layers = dict[str, np.ndarray]  # Some rows of each of a result's maps, by its name.


class SceneRun:
    """The model runs anew for whatever is not held yet."""

    form: Result  # An ordinary result, from the first run. Of each map it keeps one pixel.

    def __init__(self, task: Task, scene: Scene, strips: Callable[[Advance], Iterator[Strip]]):
        self.task, self.scene, self.strips = task, scene, strips
        self.held: dict[str, Any] = {}
        self.magnification = 1

    def require_room(self) -> None:
        self.scene.require_room("Save the result, and look at that in a GIS.")

    def hold(self, names: Sequence[str], advance: Advance) -> None:
        """Make some maps whole in memory, or else all that is known of the objects."""
        if all(name in self.held for name in names):
            return
        if not self.task.kind.is_map:
            ((self.form, _),) = self.strips(advance)
            self.held = vars(self.form)
            return
        self.require_room()
        whole: dict[str, Any] = dict.fromkeys(names)
        for top, layers in self._layers(names, advance):
            for name, x in layers.items():
                whole[name] = (
                    whole[name] if top else np.empty((*x.shape[:-2], *self._size), x.dtype)
                )
                whole[name][..., top : top + x.shape[-2], :] = x
        self.held.update(whole, views_used=self.form.views_used, objects=None)

    def write(self, targets: Mapping[str, Path], drafts: Path | None, advance: Advance) -> None:
        """Each map goes to a draft, and no draft gets its name before all are complete."""
        with ExitStack() as stack:
            files = {name: stack.enter_context(replacing(x, drafts)) for name, x in targets.items()}
            if not self.task.kind.is_map:
                self.hold(LIGHT, advance)
                content = geojson.features(self.form.value, self.task, self.scene.place)
                files["value"].write_bytes(content)
                return
            for top, layers in self._layers(list(files), advance):
                for name, file in files.items():
                    if name not in layers:
                        raise ValueError(f"The model's output gives no {name} to save.")
                    planes = layers[name].reshape(-1, *layers[name].shape[-2:])
                    if not top:
                        place = self.scene.place.magnified(self.magnification)
                        geotiffs.create(file, planes, self._size, place)
                    geotiffs.write(file, top, planes)
            for file in files.values():
                geotiffs.require_whole(file)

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
            if valid is not None and self.magnification > 1:
                valid = valid.repeat(self.magnification, 0).repeat(self.magnification, 1)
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
    return x if valid is None else np.where(valid, x, dtype.type(geotiffs.no_data(dtype)))

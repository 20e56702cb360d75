"""Cuts a labelled scene into windows, which `evaluate` and `tune` score as images."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Callable, NamedTuple, cast

import numpy as np

from ...wrappers import plan_of
from ..feed import Feed, Item
from ..labels import Labels, with_margin
from ..preprocessing import Margin
from ..rasters import Box, Raster
from ..reporting import Advance
from ..result import Task, magnified
from ..scene import Scene

SIDE = 2048  # About so many pixels of a window's side are scored.

Targets = Callable[[Box], np.ndarray]


class Span(NamedTuple):
    """Along one axis: the pixels that are scored, and those of all the tiles that reach them."""

    scored: tuple[int, int]
    read: tuple[int, int]


def _spans(starts: Sequence[int], tile: int, side: int) -> list[Span]:
    count = max(SIDE // starts[1], 1) if starts[1:] else 1
    edges = [0, *starts[count + 1 :: count], side]
    spans = []
    for first, end in zip(edges, edges[1:]):
        reaching = [start for start in starts if first - tile < start < end]
        spans.append(Span((first, end), (reaching[0], min(reaching[-1] + tile, side))))
    return spans


def target(labels: Labels, item: Item, scene: Scene) -> Any:
    """A scene's target without its no-data or, if it is read by window, what reads the targets."""
    read = _reader(labels, item, scene)
    if read is None or item.is_windowed:
        return read
    whole = read(scene.whole)
    return whole if item.valid is None else _hidden(whole, ~item.valid, item)


def _reader(labels: Labels, item: Item, scene: Scene) -> Targets | None:
    """Masks in TIFFs are read by window, and other targets whole."""
    if path := labels.raster_of(item.sample):
        return _of_raster(path, scene, item)
    whole: Any = labels.target(item.sample, item.route, scene.max_pixels)
    if whole is None or not item.is_windowed:
        return None if whole is None else lambda box: whole
    factor = whole.shape[-1] // scene.size[1]
    return lambda box: whole[(..., *(slice(a * factor, b * factor) for a, b in box))]


def _of_raster(path: str, scene: Scene, item: Item) -> Targets:
    try:
        raster = Raster.open(path)
    except ValueError as error:
        raise ValueError(f"The mask {path} cannot be used. {error}") from error
    scene.require_lined_up(raster, may_lack_place=True)

    def read(box: Box) -> np.ndarray:
        planes = raster.read_all(box)
        if "red" in raster.colours:
            if (planes[:3] != planes[0]).any():
                raise ValueError(f"The mask {path} holds colours, not class ids.")
            planes = planes[:1]
        # Tools declare 0 and 255 as no data by habit, so those keep their usual meaning.
        missing = np.isnan(planes) | ((planes == raster.nodata) & (raster.nodata not in (0, 255)))
        target, missing = (
            x[0] if len(x) == 1 else x for x in (np.where(missing, 0, planes), missing)
        )
        return _hidden(with_margin(target, item.route), missing, item)

    return read


def _hidden(target: np.ndarray, where: np.ndarray, item: Item) -> np.ndarray:
    """The target with some of the image's pixels left out. It may be padded, or magnified."""
    where = where if item.route.view.has(Margin) else magnified(where, target)
    mask = np.ma.getmaskarray(target).copy()
    mask[..., : where.shape[-2], : where.shape[-1]] |= where
    return np.ma.masked_array(target, mask)


def windows(task: Task, feed: Feed, item: Item, advance: Advance) -> Iterator[Item]:
    """A window holds whole tiles of the scene's grid, so its scored part is the scene's result."""
    scene, by_tile, read = item.scene, plan_of(task.wrapper).by_tile, cast(Targets, item.target)
    assert scene
    assert by_tile
    grid = by_tile[0].grid(scene.size)
    spans = list(itertools.product(*map(_spans, grid.starts, grid.tile, grid.size)))
    for rows, columns in spans:
        box = rows.read, columns.read
        pixels = scene.read(box)
        within = tuple(slice(*np.subtract(x.scored, x.read[0])) for x in (rows, columns))
        scored = np.zeros(pixels.dates[0].shape[:2], bool)
        scored[within] = True if pixels.valid is None else pixels.valid[within]
        if scored.any():
            where = f" at row {rows.scored[0]}, column {columns.scored[0]}" if spans[1:] else ""
            sample = item.sample._replace(name=item.sample.name + where)
            yield feed.prepared(sample, pixels)._replace(target=_hidden(read(box), ~scored, item))
        advance(1 / len(spans))

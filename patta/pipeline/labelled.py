"""Labelled files as the batches that `evaluate` and `tune` read. A large scene gives several."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Callable, NamedTuple, Union, cast

import numpy as np

from ..views.routes import Route
from ..wrappers import plan_of
from .batching import LoadedImage, batches
from .inputs import Sample
from .labels import Labels, with_margin
from .preprocessing import Margin
from .ranks import Ranks
from .rasters import Bounds, Raster
from .reader import Scene
from .reporter import Advance, Reporter
from .run import Runner
from .tasks import magnified

WINDOW_SIDE = 2048  # About so many pixels of a window's side are scored.

# The wrapper's arguments, the targets and the images' names.
LabelledBatch = tuple[Union[np.ndarray, dict[str, object]], list[object], list[str]]
TargetReader = Callable[[Bounds], np.ndarray]


@dataclass(frozen=True)
class Labelled:
    """Batches of images, targets and names. The files are read anew on every pass."""

    runner: Runner
    chunks: Sequence[Sequence[Sample]]
    labels: Labels
    reporter: Reporter
    ranks: Ranks

    @property
    def class_names(self) -> Sequence[str]:
        return self.labels.class_names

    @property
    def unlisted(self) -> int:
        """How many images are left out, as the annotation file does not list them."""
        return self.labels.unlisted

    def __iter__(self) -> Iterator[LabelledBatch]:
        count = 0
        with self.reporter.progress("Measuring", sum(map(len, self.chunks))) as advance:
            for batch in self._loaded_batches(advance):
                count += 1
                image, extras = self.runner.loader.arguments(batch)
                arguments = {"image": image, **extras} if extras else image
                yield arguments, [x.target for x in batch], [x.sample.name for x in batch]
        if not any(self.ranks.gather(count)):
            raise ValueError(
                "There is nothing to score: every image was left out, or holds no data."
            )

    def _loaded_batches(self, advance: Advance) -> Iterator[list[LoadedImage]]:
        # Objects are not scored by window.
        tile_height = self.runner.tile_height if self.runner.task.gives_maps else None
        for batch in batches(self.chunks, lambda x: self._load(x, tile_height), self.reporter):
            if not batch[0].is_windowed:
                yield batch
                advance(len(batch))
                continue
            for loaded in batch:
                try:
                    yield from ([window] for window in self._windows(loaded, advance))
                except ValueError as error:  # A damaged block. The windows before it count.
                    self.reporter.failed(loaded.sample, error)

    def _load(self, sample: Sample, tile_height: int | None) -> LoadedImage:
        """The target of a scene that stays in its file is a `TargetReader`."""
        loaded = self.runner.loader.load(sample, tile_height)
        scene = loaded.scene if self.runner.task.gives_maps else None
        if scene and (path := self.labels.raster_of(sample)):
            read = _raster_reader(path, scene, loaded.route)
        else:
            target = self.labels.target(sample, loaded.route, self.runner.options.max_pixels)
            if target is None:
                raise ValueError(f"It has no label for the task {self.runner.task.name}.")
            if scene is None:
                return loaded._replace(target=target)
            read = _array_reader(cast(np.ndarray, target), scene)
        if loaded.is_windowed:
            return loaded._replace(target=read)
        whole = read(scene.whole)
        if loaded.valid is not None:
            whole = _masked(whole, ~loaded.valid, loaded.route)
        return loaded._replace(target=whole)

    def _windows(self, loaded: LoadedImage, advance: Advance) -> Iterator[LoadedImage]:
        """A window holds whole tiles of the scene's grid, so its scored part is as in the scene."""
        scene, by_tile = loaded.scene, plan_of(self.runner.wrapper).by_tile
        assert scene
        assert by_tile
        grid, read_target = by_tile.tiling.grid(scene.size), cast(TargetReader, loaded.target)
        windows = list(itertools.product(*map(_spans, grid.starts, grid.tile, grid.size)))
        for rows, columns in windows:
            box, inner = (rows.read, columns.read), (rows.inner, columns.inner)
            pixels = scene.read(box)
            is_scored = np.zeros(pixels.dates[0].shape[:2], bool)
            is_scored[inner] = True if pixels.valid is None else pixels.valid[inner]
            if is_scored.any():
                name = loaded.sample.name
                if len(windows) > 1:
                    name += f" at row {rows.scored[0]}, column {columns.scored[0]}"
                window = self.runner.loader.preprocess(loaded.sample._replace(name=name), pixels)
                yield window._replace(target=_masked(read_target(box), ~is_scored, loaded.route))
            advance(1 / len(windows))


class _Span(NamedTuple):
    """Along one axis: the pixels that are scored, and those of all the tiles that reach them."""

    scored: tuple[int, int]
    read: tuple[int, int]

    @property
    def inner(self) -> slice:
        """The scored pixels among those that are read."""
        return slice(self.scored[0] - self.read[0], self.scored[1] - self.read[0])


def _spans(starts: Sequence[int], tile: int, side: int) -> list[_Span]:
    """Divides a side, on which tiles begin at `starts`, among windows."""
    tiles_each = max(WINDOW_SIDE // starts[1], 1) if len(starts) > 1 else 1
    edges = [0, *starts[tiles_each + 1 :: tiles_each], side]
    spans = []
    for first, end in zip(edges, edges[1:]):
        reaching = [start for start in starts if first - tile < start < end]
        spans.append(_Span((first, end), (reaching[0], min(reaching[-1] + tile, side))))
    return spans


def _array_reader(target: np.ndarray, scene: Scene) -> TargetReader:
    """For a target that was read whole. It may be magnified, or have a margin."""
    factor = target.shape[-1] // scene.size[1]

    def read(box: Bounds) -> np.ndarray:
        rows, columns = (slice(first * factor, end * factor) for first, end in box)
        return target if box == scene.whole else target[..., rows, columns]

    return read


def _raster_reader(path: str, scene: Scene, route: Route) -> TargetReader:
    """For a mask in a TIFF, which is read by window."""
    try:
        raster = Raster.open(path)
    except ValueError as error:
        raise ValueError(f"The mask {path} cannot be used. {error}") from error
    scene.require_lined_up(raster, may_lack_place=True)

    def read(box: Bounds) -> np.ndarray:
        planes = raster.read_all(box)
        if "red" in raster.colours:
            if (planes[:3] != planes[0]).any():
                raise ValueError(f"The mask {path} holds colours, not class ids.")
            planes = planes[:1]
        ids = planes[0] if len(planes) == 1 else planes
        missing = np.isnan(ids)
        # Tools declare 0 and 255 as no data by habit, so those keep their usual meaning.
        if raster.nodata not in (None, 0, 255):
            missing |= ids == raster.nodata
        return _masked(with_margin(np.where(missing, 0, ids), route), missing, route)

    return read


def _masked(target: np.ndarray, where: np.ndarray, route: Route) -> np.ndarray:
    """The target with some of the image's pixels left out. It may be padded, or magnified."""
    if not route.view.has(Margin):
        where = magnified(where, target)
    mask = np.ma.getmaskarray(target).copy()
    mask[..., : where.shape[-2], : where.shape[-1]] |= where
    return np.ma.masked_array(target, mask)

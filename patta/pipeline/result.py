"""What a pipeline gives for one image. A picture is a scene with one strip and no place."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Callable, cast

import numpy as np

from ..arrays.sizes import Size
from ..kinds.instances import Objects
from ..support.atomic import replacing
from ..support.checks import OptionError
from ..support.progress import bar
from . import drawing, geofiles
from .batching import LoadedImage
from .images import Location, write_image
from .options import option, require_suffix
from .reporter import Advance
from .tasks import MAPS, Decoded, Row, Task, magnified, rounded

SMALL_SCENE = 2048 * 2048  # A scene of up to so many pixels is run at once, like any image.
# A scene keeps these once it has been run. The other maps have a plane for each class.
_LIGHT_MAPS = ("value", "entropy", "agreement")

Strips = Callable[[Advance], Iterator[Decoded]]  # From the top down. Each call may run the model.


def _no_progress(steps: float) -> None:
    pass


class Result:
    """One image's result, as NumPy arrays in that image's own pixels.

    >>> import numpy as np, patta as tta
    >>> pipeline = tta.Pipeline(lambda x: x, "hflip", task="segment", mean=0, std=1)
    >>> result = pipeline(np.uint8([[[9, 0, 0], [0, 0, 9]]]))
    >>> result.value.tolist(), result.scores.shape
    ([[0, 2]], (3, 1, 2))
    >>> result.rows()
    [{'class': 0, 'pixels': 1}, {'class': 2, 'pixels': 1}]

    | Task | `value` | `scores` |
    | classify | The class id; with `multi_label`, all ids found | `[C]` |
    | segment | `[H, W]` class ids; with `multi_label`, `[C, H, W]` of 0 and 1 | `[C, H, W]` |
    | detect | `[N, 6]` of class, score, x1, y1, x2, y2 | `[N]` |
    | rotated | `[N, 10]` of class, score and four corners | `[N]` |
    | instances | As for detect. `masks` is `[N, H, W]`, and `objects` keeps them by box | `[N]` |
    | restore, matte, depth | `[C, H, W]` or `[H, W]`, on the model's scale | None |
    | flow | `[2, H, W]` of x and y | None |
    | keypoints, pose | `[K, 2]` of x and y | `[K]` |
    | score | `[C]`, as the model gives them | The same |

    `scores` is None if the model gives none. `std`, `entropy`, `agreement` and `views_used` are
    those of a `Prediction`, for a pipeline with `uncertainty=True`. The maps of a masked array
    are masked where it is. `image` is the upright `[H, W, C]` input in 0..255, and `path` is its
    file, if it has one.
    """

    def __init__(self, task: Task, loaded: LoadedImage, decoded: Decoded) -> None:
        self.task, self.path = task, loaded.sample.path or None
        self._image, self._decoded = loaded.image, decoded

    def __repr__(self) -> str:
        return f"Result(value={self.value!r}, path={self.path!r})"

    def decoded(self, maps: Collection[str] = ()) -> Decoded:
        """The whole result, with at least the named maps."""
        return self._decoded

    def _array(self, name: str) -> np.ndarray | None:
        decoded = self.decoded([name])
        x = getattr(decoded, name)
        if x is None or not self.task.gives_maps:
            return x
        return self._marking_gaps(x, decoded)

    def _marking_gaps(self, x: np.ndarray, decoded: Decoded) -> np.ndarray:
        if decoded.valid is None:
            return x
        return np.ma.masked_array(x, np.broadcast_to(~magnified(decoded.valid, x), x.shape).copy())

    @cached_property
    def value(self) -> np.ndarray:
        return cast(np.ndarray, self._array("value"))

    @cached_property
    def scores(self) -> np.ndarray | None:
        return self._array("scores")

    @cached_property
    def std(self) -> np.ndarray | None:
        return self._array("std")

    @cached_property
    def entropy(self) -> np.ndarray | None:
        return self._array("entropy")

    @cached_property
    def agreement(self) -> np.ndarray | None:
        return self._array("agreement")

    @property
    def views_used(self) -> int | None:
        return self.decoded().views_used

    @property
    def objects(self) -> Objects | None:
        return self.decoded().objects

    @property
    def masks(self) -> np.ndarray | None:
        return None if self.objects is None else self.objects.masks

    @property
    def image(self) -> np.ndarray:
        return self._image

    def rows(self) -> list[Row]:
        """The classes, boxes or points with their names. Of a map: its classes, or its range."""
        return self.task.rows(self.decoded())

    def draw(self, path: Location | None = None) -> np.ndarray:
        """The result drawn on its image, as an RGB array. It is also saved to `path`, if given."""
        pixels = drawing.draw(self.task, self.image, self.decoded())
        if path is not None:
            write_image(path, pixels)
        return pixels


class SceneResult(Result):
    """A result with a place on the map, whose model runs when it is saved or an array is asked for.

    Where the scene has no data, maps hold NaN or the largest number of their type, such as 255.
    """

    def __init__(self, task: Task, loaded: LoadedImage, strips: Strips, steps: int = 1) -> None:
        """`steps` is how far `strips` moves a progress bar."""
        assert loaded.scene
        self.task, self.path, self.scene = task, loaded.sample.path, loaded.scene
        self._strips, self._steps = strips, steps
        self._read_image = None if loaded.is_windowed else loaded.image
        self._held: Decoded | None = None
        self._held_maps: set[str] = set()  # Those that it was asked for, which the model may lack.

    def __repr__(self) -> str:
        return f"SceneResult(path={self.path!r})"

    def _require_room(self) -> None:
        self.scene.require_room("Save the result, and look at that in a GIS.")

    def run_if_small(self) -> None:
        """Then its errors come now, and its file may go."""
        if math.prod(self.scene.size) <= min(SMALL_SCENE, self.scene.max_pixels):
            self.decoded(MAPS)
            self._read_image = self.image

    @property
    def image(self) -> np.ndarray:
        if self._read_image is None:
            self._require_room()
            self._read_image = self.scene.read(self.scene.whole).dates[0]
        return self._read_image

    def strips(self, maps: Collection[str], advance: Advance = _no_progress) -> Iterator[Decoded]:
        """The result from the top down, with at least the named maps. What is held is one strip."""
        if self._held is not None and self._held_maps.issuperset(maps):
            return iter([self._held])
        return self._strips(advance)

    def decoded(self, maps: Collection[str] = (), advance: Advance = _no_progress) -> Decoded:
        if self._held is not None and self._held_maps.issuperset(maps):
            return self._held
        if self.task.gives_maps:
            self._require_room()
            wanted = {*_LIGHT_MAPS, *self._held_maps, *maps}
            self._held = _whole_maps(self._strips(advance), wanted, self.scene.size)
        else:
            wanted = set(MAPS)
            (self._held,) = self._strips(advance)
        self._held_maps = wanted
        return self._held

    def _marking_gaps(self, x: np.ndarray, decoded: Decoded) -> np.ndarray:
        """In a type that all strips share, and that has a number to spare for no data."""
        has_few_classes = decoded.scores is not None and len(decoded.scores) < 256
        id_type = "uint8" if has_few_classes else "uint16"
        dtype = np.dtype("float32" if x.dtype.kind == "f" else id_type)
        x = x.astype(dtype, copy=False)
        if decoded.valid is None:
            return x
        return np.where(magnified(decoded.valid, x), x, dtype.type(geofiles.no_data(dtype)))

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
        files = {name: Path(x) for name, x in given.items() if x is not None}
        self._check_files(files)
        with bar("Tiles", self._steps, progress) as advance:
            if self.task.gives_maps:
                self.write_maps(files, advance)
            else:
                self.decoded(advance=advance)
                with replacing(Path(path)) as draft:
                    draft.write_bytes(self.geojson())

    def _check_files(self, files: Mapping[str, Path]) -> None:
        is_map = self.task.gives_maps
        if not is_map and len(files) > 1:
            raise ValueError("Boxes hold their own scores. Leave out scores= and uncertainty=.")
        if not is_map and not geofiles.can_locate(self.scene.place):
            raise ValueError("GeoJSON needs a scene with a CRS, and a transform or control points.")
        if "entropy" in files and not self.task.options.uncertainty:
            raise ValueError(f"The pipeline needs {option('uncertainty')} to measure that.")
        for path in files.values():
            require_suffix(path, (".tif", ".tiff") if is_map else (".geojson", ".json"))
            if path.exists() and any(path.samefile(x.raster.path) for x in self.scene.dates):
                raise ValueError(f"{path} is the scene itself. Choose another file.")
        if len({path.resolve() for path in files.values()}) < len(files):
            raise ValueError("The value, the scores and the uncertainty need a file each.")

    def geojson(self) -> bytes:
        boxes = self.value
        properties = [
            {**self.task.class_columns(int(class_id)), "score": rounded(score)}
            for class_id, score in boxes[:, :2].tolist()
        ]
        return geofiles.features(boxes, properties, self.scene.place)

    def write_maps(
        self, files: Mapping[str, Path], advance: Advance, drafts: Path | None = None
    ) -> int:
        """Write the named maps as GeoTIFFs, in one pass. Gives the value's number of planes.

        Each file begins as a draft, and no draft gets its name before all are complete.
        """
        with ExitStack() as stack:
            paths = {name: stack.enter_context(replacing(x, drafts)) for name, x in files.items()}
            top = 0
            for strip in self.strips(files, advance):
                height, width = strip.value.shape[-2:]
                for name, path in paths.items():
                    if name not in strip.maps():
                        raise OptionError(f"The model's output gives no {name} to save.")
                    planes = self._marking_gaps(strip.maps()[name], strip).reshape(
                        -1, height, width
                    )
                    if top == 0:
                        factor = width // self.scene.size[1]
                        size = (self.scene.size[0] * factor, width)
                        geofiles.create(path, planes, size, self.scene.place.magnified(factor))
                    geofiles.write(path, top, planes)
                top += height
            for path in paths.values():
                geofiles.require_whole(path)
        return strip.value.size // (height * width)


def _whole_maps(strips: Iterator[Decoded], names: Collection[str], size: Size) -> Decoded:
    """The named maps of a scene of this size, whole. Of its other maps, one pixel is kept."""
    maps: dict[str, np.ndarray] = {}
    valid, top = None, 0
    for strip in strips:
        height, width = strip.value.shape[-2:]
        factor = width // size[1]  # A model may magnify.
        for name, x in strip.maps().items():
            if name not in names:  # Its planes still count the classes.
                maps[name] = x[..., :1, :1].copy()
                continue
            if top == 0:
                maps[name] = np.empty((*x.shape[:-2], size[0] * factor, width), x.dtype)
            # Class ids above 255 may first come in a later strip.
            maps[name] = maps[name].astype(np.promote_types(maps[name].dtype, x.dtype), copy=False)
            maps[name][..., top : top + height, :] = x
        if strip.valid is not None:
            valid = np.ones(size, bool) if valid is None else valid
            valid[top // factor : (top + height) // factor] = strip.valid
        top += height
    return replace(strip.with_maps(maps), valid=valid)

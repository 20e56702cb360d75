"""Labels that are a file for each image: masks, pictures, depth and flow."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...arrays.sizes import Size
from ...views.routes import Route
from .. import images, rasters
from ..images import SUFFIXES, read_mask
from ..inputs import Sample, Truth, walk
from ..options import option
from ..preprocessing import Margin, scale_of
from .base import Labels

# A JPEG among masks is an image beside its mask.
_MASK_SUFFIXES = tuple(suffix for suffix in SUFFIXES if suffix not in (".jpg", ".jpeg"))
TARGET_SUFFIXES = {
    "restore": SUFFIXES,
    "matte": SUFFIXES,
    "depth": (".npy",),
    "flow": (".flo", ".npy"),
}


class MaskLabels(Labels):
    def raster_of(self, sample: Sample) -> str | None:
        label = sample.label
        return label if isinstance(label, str) and rasters.inspect(label) else None

    def target(self, sample: Sample, route: Route, max_pixels: int) -> np.ndarray | None:
        if not isinstance(sample.label, (str, tuple)):
            return None
        return with_margin(read_masks(sample.label, route.trail[0], max_pixels), route)


class MapLabels(Labels):
    def target(self, sample: Sample, route: Route, max_pixels: int) -> np.ndarray | None:
        if not isinstance(sample.label, str):
            return None
        target = self._read(sample.label, max_pixels)
        size, image = target.shape[-2:], route.trail[0]
        if self.task.name == "restore":
            if size[0] % image[0] or size[0] * image[1] != size[1] * image[0]:
                raise ValueError(f"Its size is {image}, but its target's, {size}, is no multiple.")
        elif size != image:
            raise ValueError(f"Its size is {image}, but its target's is {size}.")
        return with_margin(target, route)

    def _read(self, path: str, max_pixels: int) -> np.ndarray:
        """`[C, H, W]` or `[H, W]`, in the terms of the model's output."""
        task = self.task
        if task.name == "flow" and path.lower().endswith(".flo"):
            return images.read_flo(path)
        if task.name in ("flow", "depth"):
            return images.read_npy(path)
        channels = task.channels if task.name == "restore" else 1
        pixels = images.read_image(path, max_pixels, channels).astype("float32")
        if task.bgr and channels > 2:
            pixels = pixels[..., [2, 1, 0, *range(3, channels)]]
        low, high = task.kind.value_range or (0, 255)
        return np.moveaxis(pixels, -1, 0) * ((high - low) / 255) + low


def with_files(
    samples: Sequence[Sample], folder: Path | None, suffixes: tuple[str, ...], what: str
) -> list[Sample]:
    """An image without a file of its name keeps None, and is named when its turn comes."""
    if folder is None:
        if not any(isinstance(sample.label, str) for sample in samples):
            raise ValueError(
                f"Give a folder of {what}s as {option('labels')}, or `image {what}` lines."
            )
        return list(samples)
    files = _by_stem(folder, suffixes, what)
    return _matched(samples, files, set(files.values()), f"{folder} holds no {what}", suffixes)


def with_masks(
    samples: Sequence[Sample], folder: Path | None, names: Sequence[str]
) -> list[Sample]:
    """A mask for each image, or one in each of the subfolders that are named as the classes."""
    planes = _class_folders(folder, names) if folder else []
    found = [_by_stem(plane, _MASK_SUFFIXES, "mask") for plane in planes]
    by_stem = {stem: tuple(x.get(stem) for x in found) for files in found for stem in files}
    if not any(sample.stem in by_stem for sample in samples):
        return with_files(samples, folder, _MASK_SUFFIXES, "mask")
    own = {path for files in found for path in files.values()}
    return _matched(samples, by_stem, own, f"{folder} holds no mask", _MASK_SUFFIXES)


def _class_folders(folder: Path, names: Sequence[str]) -> list[Path]:
    """By the classes' names, or by their ids, as `predict` writes them."""
    if names and all((folder / name).is_dir() for name in names):
        return [folder / name for name in names]
    return list(itertools.takewhile(Path.is_dir, (folder / str(i) for i in itertools.count())))


def _by_stem(folder: Path, suffixes: tuple[str, ...], what: str) -> dict[str, str]:
    if not folder.is_dir():
        raise NotADirectoryError(f"There is no folder {folder}, for {option('labels')}.")
    files: dict[str, str] = {}
    for path in walk(os.path.abspath(folder), suffixes):
        stem = Path(os.path.relpath(path, folder)).with_suffix("").as_posix()
        if files.setdefault(stem, path) != path:
            raise ValueError(f"Both {files[stem]} and {path} could be the {what} of {stem}.")
    return files


def _matched(
    samples: Sequence[Sample],
    labels: Mapping[str, Truth],
    own: set[str],
    lack: str,
    suffixes: tuple[str, ...],
) -> list[Sample]:
    """The labels' `own` files may lie inside the folder of images."""
    found = [
        x._replace(label=labels.get(x.stem) or labels.get(os.path.splitext(x.name)[0]))
        for x in samples
        if x.path not in own
    ]
    if not any(sample.label for sample in found):
        suffix = ".png" if ".png" in suffixes else suffixes[0]
        raise ValueError(f"{lack} that is named as an image, such as {samples[0].stem}{suffix}.")
    return found


def read_masks(label: str | tuple[str | None, ...], size: Size, max_pixels: int) -> np.ndarray:
    """`[H, W]` of class ids, or `[C, H, W]`. A class that has no file is not in the image."""
    if isinstance(label, tuple):
        planes = [read_mask(x, max_pixels) if x else np.zeros(size, "int32") for x in label]
    else:  # PaddleSeg lays the planes of independent classes in a column, or in a row.
        mask = read_mask(label, max_pixels)
        axis = int(len(mask) == size[0])
        planes = np.array_split(mask, max(mask.shape[axis] // size[axis], 1), axis)
        planes = planes if all(plane.shape == size for plane in planes) else [mask]
    for plane in planes:
        if plane.shape != size:
            raise ValueError(f"Its size is {size}, but its mask's is {plane.shape}.")
    return np.stack(planes) if planes[1:] else planes[0]


def with_margin(target: np.ndarray, route: Route) -> np.ndarray:
    """A map for the padded input. No value can mark the margin, since 255 may be foreground."""
    if not any(isinstance(step, Margin) for step in route.view.steps):
        return target
    size = np.array(target.shape[-2:])
    padded = (route.trail[-1] / scale_of(route) * size / route.trail[0]).round().astype(int)
    margins = [(0, 0)] * (target.ndim - 2) + [(0, by) for by in padded - size]
    is_margin = np.pad(np.zeros(target.shape, bool), margins, constant_values=True)
    return np.ma.masked_array(np.pad(target, margins), is_margin)

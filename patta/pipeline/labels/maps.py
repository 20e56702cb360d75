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
from ..inputs import Sample, Truth, walk
from ..options import option
from ..preprocessing import Margin, scale_of
from . import matching
from .base import LabelledTask, Labels

_SUFFIXES = {
    # A JPEG among masks is an image beside its mask.
    "segment": tuple(suffix for suffix in images.SUFFIXES if suffix not in (".jpg", ".jpeg")),
    "restore": images.SUFFIXES,
    "matte": images.SUFFIXES,
    "depth": (".npy",),
    "flow": (".flo", ".npy"),
}


class MaskLabels(Labels):
    """A label is the path of a mask, or for independent classes a path or None for each."""

    def raster_of(self, sample: Sample) -> str | None:
        label = sample.label
        return label if isinstance(label, str) and rasters.inspect(label) else None

    def target(self, sample: Sample, route: Route, max_pixels: int) -> np.ndarray | None:
        """`[H, W]` of class ids, or `[C, H, W]`. A class that has no file is not in the image."""
        label, size = sample.label, route.trail[0]
        if isinstance(label, tuple):
            absent = np.zeros(size, "int32")
            planes = [images.read_mask(path, max_pixels) if path else absent for path in label]
        elif isinstance(label, str):
            planes = _split_planes(images.read_mask(label, max_pixels), size)
        else:
            return None
        for plane in planes:
            if plane.shape != size:
                raise ValueError(f"Its size is {size}, but its mask's is {plane.shape}.")
        return with_margin(np.stack(planes) if len(planes) > 1 else planes[0], route)


def _split_planes(mask: np.ndarray, size: Size) -> list[np.ndarray]:
    """PaddleSeg lays the planes of independent classes in a column, or in a row."""
    axis = 1 if len(mask) == size[0] else 0
    planes = np.array_split(mask, max(mask.shape[axis] // size[axis], 1), axis)
    return planes if all(plane.shape == size for plane in planes) else [mask]


class ValueLabels(Labels):
    """A label is the path of the right picture, depth or flow."""

    def target(self, sample: Sample, route: Route, max_pixels: int) -> np.ndarray | None:
        if not isinstance(sample.label, str):
            return None
        target, size = self._read(sample.label, max_pixels), route.trail[0]
        if self.task.name == "restore":
            target = _trimmed(target, size)
        elif target.shape[-2:] != size:
            raise ValueError(f"Its size is {size}, but its target's is {target.shape[-2:]}.")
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
        if task.bgr:
            pixels = pixels[..., images.bgr_order(channels)]
        low, high = task.kind.value_range or (0, 255)
        return np.moveaxis(pixels, -1, 0) * ((high - low) / 255) + low


def _trimmed(target: np.ndarray, size: Size) -> np.ndarray:
    """Without the last rows and columns, which were lost when it was shrunk to its image's size."""
    height, width = target.shape[-2:]
    factor = min(height // size[0], width // size[1])
    if not factor or (height // factor, width // factor) != size:
        raise ValueError(f"Its size is {size}, but its target's, {height, width}, is no multiple.")
    return target[..., : size[0] * factor, : size[1] * factor]


def with_margin(target: np.ndarray, route: Route) -> np.ndarray:
    """Pad a target as its input was. The margin is masked, since even 255 may be foreground."""
    if not route.view.has(Margin):
        return target
    size = np.array(target.shape[-2:])
    magnification = size / route.trail[0]
    padded = (route.trail[-1] / scale_of(route) * magnification).round().astype(int)
    margins = [(0, 0)] * (target.ndim - 2) + [(0, by) for by in padded - size]
    is_margin = np.pad(np.zeros(target.shape, bool), margins, constant_values=True)
    return np.ma.masked_array(np.pad(target, margins), is_margin)


def find(task: LabelledTask, samples: list[Sample], folder: Path | None) -> Labels:
    """An image without a file keeps None as its label, and is named when its turn comes."""
    what = "mask" if task.name == "segment" else "target"
    if folder:
        samples = _from_folder(task, samples, folder, what)
    elif not any(isinstance(sample.label, str) for sample in samples):
        raise ValueError(
            f"Give a folder of {what}s as {option('labels')}, or `image {what}` lines."
        )
    if task.name == "segment":
        return MaskLabels(task, samples, task.class_names)
    return ValueLabels(task, samples)


def _from_folder(
    task: LabelledTask, samples: list[Sample], folder: Path, what: str
) -> list[Sample]:
    """A file for each image, or a mask in each of the subfolders that are named as the classes."""
    if not folder.is_dir():
        raise NotADirectoryError(f"There is no folder {folder}, for {option('labels')}.")
    suffixes = _SUFFIXES[task.name]
    files = _by_stem(folder, suffixes, what)
    subfolders = _class_folders(folder, task.class_names) if task.name == "segment" else []
    planes = [matching.by_stem(samples, _by_stem(x, suffixes, what), what) for x in subfolders]
    labels: Mapping[str, Truth]
    labels = {image: tuple(x.get(image) for x in planes) for image in set().union(*planes)}
    labels = labels or matching.by_stem(samples, files, what)
    if not labels:
        suffix = ".png" if ".png" in suffixes else suffixes[0]
        raise ValueError(
            f"{folder} holds no {what} that is named as an image, such as "
            f"{samples[0].stem}{suffix}."
        )
    # The labels may lie among the images, and are no samples then.
    label_files = set(files.values())
    labelled_images = labels.keys()
    if not label_files.isdisjoint(labelled_images):
        label_files = {path for path in labels.values() if isinstance(path, str)}
    return [x._replace(label=labels.get(x.path)) for x in samples if x.path not in label_files]


def _class_folders(folder: Path, names: Sequence[str]) -> list[Path]:
    """The subfolders that are named as the classes, or by their ids, as `predict` writes them."""
    if names and all((folder / name).is_dir() for name in names):
        return [folder / name for name in names]
    return list(itertools.takewhile(Path.is_dir, (folder / str(i) for i in itertools.count())))


def _by_stem(folder: Path, suffixes: tuple[str, ...], what: str) -> dict[str, str]:
    files: dict[str, str] = {}
    for path in walk(os.path.abspath(folder), suffixes):
        stem = Path(os.path.relpath(path, folder)).with_suffix("").as_posix()
        if files.setdefault(stem, path) != path:
            raise ValueError(f"Both {files[stem]} and {path} could be the {what} of {stem}.")
    return files

"""Gives each image its label: from its list, its class folder or a folder of targets."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...arrays.sizes import Size
from ...views.routes import Route
from ..images import SUFFIXES, read_mask
from ..inputs import Sample, Truth, is_hidden, walk
from ..options import option
from ..preprocessing import Margin, scale_of

# A JPEG among masks is an image beside its mask.
_MASK_SUFFIXES = tuple(suffix for suffix in SUFFIXES if suffix not in (".jpg", ".jpeg"))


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


def with_classes(
    samples: Sequence[Sample], inputs: Sequence[Path], names: Sequence[str], count: int | None
) -> tuple[list[Sample], Sequence[str]]:
    """The labelled samples and the classes' names. `count` is the model's number of classes."""
    folders = [
        folder
        for given in inputs
        if given.is_dir()
        for folder in Path(os.path.abspath(given)).iterdir()
        if folder.is_dir() and not is_hidden(folder.name)
    ]
    if not folders:
        if not any(isinstance(sample.label, (int, tuple)) for sample in samples):
            raise ValueError(
                "Give the classes: a folder with a subfolder for each class, or a list of "
                "`image class_id` lines."
            )
        return list(samples), names
    order = _class_order(sorted({folder.name for folder in folders}), names, count)
    ids = {path: order.index(folder.name) for folder in folders for path in walk(str(folder))}
    return [s._replace(label=ids.get(s.path, s.label)) for s in samples], names or order


def _class_order(folders: list[str], names: Sequence[str], count: int | None) -> Sequence[str]:
    """The folders' names by class id: as the model names its classes, or else sorted."""
    strangers = [folder for folder in folders if folder not in names]
    if not strangers:
        return names
    count = count or len(names) or len(folders)
    if len(strangers) < len(folders):
        problem = f"The folder {strangers[0]!r} is not among the model's class names"
    elif len(folders) != count:
        problem = f"There are {len(folders)} class folders, but the model has {count} classes"
    elif all(map(str.isdecimal, folders)) and folders != sorted(folders, key=int):
        problem = "The class folders sort differently as numbers and as text"
    else:
        return folders
    raise ValueError(
        f"{problem}. List the folders' names in the model's order in {option('class_names')}."
    )

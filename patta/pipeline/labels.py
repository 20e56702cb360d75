"""Gives each image its label: from its list, its class folder or a folder of masks."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from .inputs import Sample, is_hidden, walk
from .values import option


def with_masks(samples: Sequence[Sample], folder: Path | None) -> list[Sample]:
    """An image without a mask keeps None, and is named when its turn comes."""
    if folder is None:
        if not any(isinstance(sample.label, str) for sample in samples):
            raise ValueError(
                f"Give a folder of masks as {option('labels')}, or `image mask` lines."
            )
        return list(samples)
    masks: dict[str, str] = {}
    for path in walk(os.path.abspath(folder)):
        if path.lower().endswith((".jpg", ".jpeg")):  # An image beside its mask.
            continue
        stem = Path(os.path.relpath(path, folder)).with_suffix("").as_posix()
        if masks.setdefault(stem, path) != path:
            raise ValueError(f"Both {masks[stem]} and {path} could be the mask of {stem}.")
    # The masks may lie inside the folder of images.
    own = set(masks.values())
    images = [sample for sample in samples if sample.path not in own]
    found = [
        sample._replace(label=masks.get(sample.stem) or masks.get(os.path.splitext(sample.name)[0]))
        for sample in images
    ]
    if not any(sample.label for sample in found):
        raise ValueError(
            f"{folder} holds no mask that is named as an image, such as {samples[0].stem}.png."
        )
    return found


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
        if not any(isinstance(sample.label, int) for sample in samples):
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

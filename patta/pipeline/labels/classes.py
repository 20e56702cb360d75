"""The classes of whole images, from a list or from a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...views.routes import Route
from ..inputs import Sample, is_hidden, walk
from ..options import option
from .base import Labels


class ClassLabels(Labels):
    def target(self, sample: Sample, route: Route, max_pixels: int) -> int | np.ndarray | None:
        if isinstance(sample.label, tuple):  # As an array, a row of 0 and 1 is never taken for ids.
            return np.array(sample.label)
        return sample.label if isinstance(sample.label, int) else None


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

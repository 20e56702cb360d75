"""The classes of whole images, from a list or from a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Callable

import numpy as np

from ...views.routes import Route
from ..inputs import ClassName, Sample, is_hidden, walk
from ..options import option
from .base import LabelledTask, Labels


class ClassLabels(Labels):
    def target(self, sample: Sample, route: Route, max_pixels: int) -> int | np.ndarray | None:
        if isinstance(sample.label, tuple):  # As an array, a row of 0 and 1 is never taken for ids.
            return np.array(sample.label)
        return sample.label if isinstance(sample.label, int) else None


def find(
    task: LabelledTask,
    samples: list[Sample],
    inputs: Sequence[Path],
    path: Path | None,
    count_classes: Callable[[], int | None],
) -> ClassLabels:
    if path:
        raise ValueError(f"Leave out {option('labels')}: classes come from subfolders or a list.")
    folders = [
        folder
        for given in inputs
        if given.is_dir()
        for folder in Path(os.path.abspath(given)).iterdir()
        if folder.is_dir() and not is_hidden(folder.name)
    ]
    words = {x.path: x.label.text for x in samples if isinstance(x.label, ClassName)}
    has_ids = any(isinstance(sample.label, (int, tuple)) for sample in samples)
    if words and has_ids:
        image, word = next(iter(words.items()))
        raise ValueError(f"The label {word!r} of {image} is no class id, as those of others are.")
    words |= {image: folder.name for folder in folders for image in walk(str(folder))}
    if not folders and not words:
        if not has_ids:
            raise ValueError(
                "Give the classes: a folder with a subfolder for each class, a list of "
                "`image class_id` lines, or a table with a column `label`."
            )
        return ClassLabels(task, samples, task.class_names)
    found = sorted({*words.values(), *(folder.name for folder in folders)})
    order = _class_order(found, task.class_names, count_classes, "folder" if folders else "label")
    ids = {name: order.index(name) for name in found}
    labelled = [x._replace(label=ids[words[x.path]]) if x.path in words else x for x in samples]
    return ClassLabels(task, labelled, task.class_names or order)


def _class_order(
    found: list[str], names: Sequence[str], count_classes: Callable[[], int | None], what: str
) -> Sequence[str]:
    """The names that were `found`, by class id: as the model names its classes, or else sorted."""
    unknown = sorted(set(found) - set(names))
    if not unknown:
        return names
    count = count_classes() or len(names) or len(found)
    if len(unknown) < len(found):
        problem = f"The {what} {unknown[0]!r} is not among the model's class names"
    elif len(found) != count:
        problem = f"There are {len(found)} class {what}s, but the model has {count} classes"
    elif all(map(str.isdecimal, found)) and found != sorted(found, key=int):
        problem = f"The class {what}s sort differently as numbers and as text"
    else:
        return found
    raise ValueError(
        f"{problem}. List the {what}s' names in the model's order in {option('class_names')}."
    )

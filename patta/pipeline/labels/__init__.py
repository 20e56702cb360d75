"""Reads the labels that `evaluate` and `tune` compare results with."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Callable

from ..inputs import Sample
from ..options import option
from . import classes, maps
from .base import Labels, Task
from .coco import Coco, Entry
from .maps import with_margin

__all__ = ["Coco", "Entry", "Labels", "find", "with_margin"]


def find(
    task: Task,
    samples: list[Sample],
    inputs: Sequence[Path],
    path: Path | None,
    count_classes: Callable[[], int | None],
) -> Labels:
    """The labels of the samples that `inputs` stand for. `path` is the user's `labels`.

    `count_classes` runs the model, and is called for a classifier only.
    """
    names = task.class_names
    if task.name == "score":
        raise ValueError("Plain scores have no classes to compare with labels.")
    if task.name == "classify":
        if path:
            raise ValueError(
                f"Leave out {option('labels')}: classes come from subfolders or a list."
            )
        found = classes.with_classes(samples, inputs, names, count_classes())
        return classes.ClassLabels(task, *found)
    if task.name == "segment":
        return maps.MaskLabels(task, maps.with_masks(samples, path, names), names)
    if suffixes := maps.TARGET_SUFFIXES.get(task.name):
        return maps.MapLabels(task, maps.with_files(samples, path, suffixes, "target"))
    return Coco(path, task).labels(samples)

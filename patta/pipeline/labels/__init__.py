"""Reads the labels that `evaluate` and `tune` compare results with.

`classes`, `maps` and `objects` each turn one sort of label into targets. A format of objects is a
file such as `coco`, which gives `objects` its `Annotation`s.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Callable

from ..inputs import LIST_SUFFIXES, Sample, read_list
from . import classes, maps, matching, objects
from .base import LabelledTask, Labels
from .coco import Coco
from .maps import with_margin

__all__ = ["Coco", "Labels", "find", "with_margin"]


def find(
    task: LabelledTask,
    samples: list[Sample],
    inputs: Sequence[Path],
    path: Path | None,
    count_classes: Callable[[], int | None],
) -> Labels:
    """The labels of the samples that `inputs` stand for. `path` is the user's `labels`.

    `count_classes` runs the model, and is called for a classifier only.
    """
    if task.name == "score":
        raise ValueError("Plain scores have no classes to compare with labels.")
    if task.name in objects.TASKS:
        return Coco(path, task).labels(samples)
    if path and path.suffix.lower() in LIST_SUFFIXES:
        listed = _listed_in(path, samples)
        labels = find(task, listed, [], None, count_classes)
        return replace(labels, unlisted=len(samples) - len(listed))
    if task.name == "classify":
        return classes.find(task, samples, inputs, path, count_classes)
    return maps.find(task, samples, path)


def _listed_in(path: Path, samples: list[Sample]) -> list[Sample]:
    """The samples that a list names, with the labels that it gives them."""
    listed = read_list(path)
    rows, labels = matching.by_path(samples, list(listed), path), list(listed.values())
    if not rows:
        raise ValueError(f"{path} lists none of the images, such as {samples[0].name}.")
    return [x._replace(label=labels[rows[x.path]]) for x in samples if x.path in rows]

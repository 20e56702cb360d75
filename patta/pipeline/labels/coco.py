"""A COCO annotation file: the labels of its images, and the ids that a result file needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import cv2
import numpy as np

from ...support.documents import from_json
from ..inputs import Sample, Truth
from ..options import option
from .base import Labels, Task
from .objects import BoxLabels, InstanceLabels, PointLabels

Entry = dict[str, Any]  # An annotation or a result. Those from a file are not checked yet.


class Coco:
    """A category's class is its place among the model's `names`, or else in the file."""

    def __init__(self, path: Path | None, task: Task) -> None:
        if path is None:
            raise ValueError(f"Give a COCO annotation file as {option('labels')}.")
        self.path, self.task = path, task
        names, has_classes = task.class_names, task.has_classes
        with self._reading():
            self.content = from_json(path.read_bytes())
            self._ids = {
                PurePath(image["file_name"].replace("\\", "/")).parts: image["id"]
                for image in self.content["images"]
            }
            categories = self.content["categories"] if has_classes else []
            self.names = names or [category["name"] for category in categories]
            self.classes = {x["id"]: self._class_called(x["name"]) for x in categories}
            self.categories = {label: key for key, label in self.classes.items()}
            if not has_classes:  # All that such a model finds is of the first category.
                self.categories = dict(
                    enumerate(x["id"] for x in self.content.get("categories", ()))
                )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            problem = f"{error} is missing." if isinstance(error, KeyError) else error
            raise ValueError(
                f"{self.path} cannot be used as COCO annotations: {problem}"
            ) from error

    def _class_called(self, name: str) -> int:
        if name not in self.names:
            raise ValueError(
                f"the category {name!r} is not among the model's class names. List the "
                f"categories in the model's order in {option('class_names')}."
            )
        return self.names.index(name)

    def _image_id(self, sample: Sample) -> int | str | None:
        """That of the longest `file_name` in which the sample's path ends."""
        parts = PurePath(sample.path).parts
        return next(
            (self._ids[parts[i:]] for i in range(len(parts)) if parts[i:] in self._ids), None
        )

    def image_ids(self, samples: Sequence[Sample]) -> dict[str, int | str]:
        """The id of each sample by its name, for results. All of them must be listed."""
        if not self.categories:
            raise ValueError(f"{self.path} has no categories, whose ids the results need.")
        ids = {}
        for sample in samples:
            if (key := self._image_id(sample)) is None:
                raise ValueError(f"No file_name in {self.path} is that of the image {sample.name}.")
            ids[sample.name] = key
        return ids

    def category_id(self, label: int) -> int | str | None:
        """That of one of the model's classes, or None if the file has no category for it."""
        return self.categories.get(label)

    def labels(self, samples: Sequence[Sample]) -> Labels:
        ids = list(map(self._image_id, samples))
        if all(key is None for key in ids):
            raise ValueError(
                f"No file_name in {self.path} is one of the images, such as {samples[0].name}."
            )
        with self._reading():
            objects: dict[object, list[Entry]] = {x["id"]: [] for x in self.content["images"]}
            for entry in self.content["annotations"]:
                objects[entry["image_id"]].append(entry)
            labels = [None if key is None else self._label(objects[key]) for key in ids]
        labelled = [sample._replace(label=x) for sample, x in zip(samples, labels)]
        return LABELS[self.task.name](self.task, labelled, self.names)

    def _label(self, entries: list[Entry]) -> Truth:
        if not self.task.has_classes:
            people = [entry["keypoints"] for entry in entries if not entry.get("iscrowd")]
            return np.array([np.reshape(points, (-1, 3)) for points in people], "float64")
        classes = [self.classes[entry["category_id"]] for entry in entries]
        crowd = [bool(entry.get("iscrowd")) for entry in entries]
        if self.task.name == "instances":
            return classes, [entry["segmentation"] for entry in entries], crowd
        if self.task.name == "rotated":
            corners = np.reshape([_rotated_corners(entry) for entry in entries], (-1, 8))
            crowd = [bool(x.get("iscrowd") or int(x.get("difficult") or 0)) for x in entries]
        else:
            corners = np.reshape([_corners(entry) for entry in entries], (-1, 4))
        return np.column_stack([classes, corners, crowd]).astype("float64")


LABELS: dict[str, type[Labels]] = {
    "detect": BoxLabels,
    "rotated": BoxLabels,
    "instances": InstanceLabels,
    "keypoints": PointLabels,
    "pose": PointLabels,
}


def _corners(entry: Entry) -> list[float]:
    x, y, width, height = entry["bbox"]
    return [x, y, x + width, y + height]


def _rotated_corners(entry: Entry) -> list[float]:
    """A polygon with more than four corners stands for the smallest box around it."""
    polygons = entry["segmentation"]
    if not isinstance(polygons, list) or not polygons:
        raise ValueError(f"the annotation {entry.get('id')} has no polygon as segmentation.")
    points = np.hstack(polygons).reshape(-1, 2)
    if len(points) != 4:
        points = cv2.boxPoints(cv2.minAreaRect(points.astype("float32")))
    return points.ravel().tolist()

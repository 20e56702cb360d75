"""A COCO annotation file: the labels of its images, and the ids that a result file needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Union

import numpy as np

from ...support.documents import from_json
from ..inputs import Sample
from ..options import option
from . import matching
from .base import LabelledTask
from .objects import Annotation, ObjectLabels, rotated_box

Entry = dict[str, Any]  # A row of one of the file's tables, not yet checked, or a result.
Id = Union[int, str]


class Coco:
    """A category's class is its place among the model's class names, or else in the file."""

    def __init__(self, path: Path | None, task: LabelledTask) -> None:
        if path is None:
            raise ValueError(f"Give a COCO annotation file as {option('labels')}.")
        self.path, self.task = path, task
        with self._reading():
            self._content = content = from_json(path.read_bytes())
            self._images = _by_id(content["images"], "images")
            self._file_names = [str(image["file_name"]) for image in self._images.values()]
            categories = content["categories"] if task.has_classes else content.get("categories")
            self._categories = _by_id(categories or [], "categories")
            self._classes = self._match_categories()
        self._category_ids = {x: self._categories[key]["id"] for key, x in self._classes.items()}

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            problem = f"{error} is missing." if isinstance(error, KeyError) else error
            raise ValueError(
                f"{self.path} cannot be used as COCO annotations: {problem}"
            ) from error

    def _match_categories(self) -> dict[str, int]:
        """The model's class for the key of each category that has one."""
        used = {_key(x.get("category_id")) for x in self._content.get("annotations") or ()}
        placeholder = _placeholder(self._categories, used)
        if not self.task.has_classes:  # All that such a model finds is of the first category.
            return dict.fromkeys([key for key in self._categories if key != placeholder][:1], 0)
        names = {key: _name(category) for key, category in self._categories.items()}
        listed, known = list(names.values()), [name.strip() for name in self.task.class_names]
        remedy = f"List the categories in the model's order in {option('class_names')}."
        if placeholder and not known:
            raise ValueError(
                f"no annotation has the first category, {listed[0]!r}, so the model's class 0 "
                f"could be that or {listed[1]!r}. {remedy}"
            )
        if not known or known == listed:
            return {key: index for index, key in enumerate(names)}
        # Roboflow names its placeholder after the project, which may be a class's name too.
        if placeholder and (listed[0] not in known or listed[0] in listed[1:]):
            del names[placeholder], listed[0]
        # While one of the model's classes lacks a category, an unknown name may be a misspelling.
        is_complete = set(known) <= set(listed)
        classes = {}
        for key, name in names.items():
            if name in known and known.count(name) + listed.count(name) > 2:
                raise ValueError(f"{name!r} names two categories or two classes. {remedy}")
            if name in known:
                classes[key] = known.index(name)
            elif key in used or not is_complete:
                raise ValueError(
                    f"the category {name!r} is not among the model's class names. {remedy}"
                )
        return classes

    def category_id(self, label: int) -> Id | None:
        """That of one of the model's classes, or None if the file has no category for it."""
        return self._category_ids.get(label)

    def image_ids(self, samples: Sequence[Sample]) -> dict[str, Id]:
        """The id of each sample by its name, for results. All of them must be listed."""
        if not self._category_ids:
            raise ValueError(f"{self.path} has no categories, whose ids the results need.")
        images = self._images_of(samples)
        for sample in samples:
            if sample.path not in images:
                raise ValueError(f"No file_name in {self.path} is that of the image {sample.name}.")
        return {sample.name: images[sample.path]["id"] for sample in samples}

    def _images_of(self, samples: Sequence[Sample]) -> dict[str, Entry]:
        """The row of `images` for the path of each sample that has one."""
        images = list(self._images.values())
        rows = matching.by_path(samples, self._file_names, self.path)
        return {path: images[row] for path, row in rows.items()}

    def labels(self, samples: Sequence[Sample]) -> ObjectLabels:
        """Those of the samples that the file lists."""
        images = self._images_of(samples)
        if not images:
            raise ValueError(
                f"No file_name in {self.path} is one of the images, such as {samples[0].name}."
            )
        labelled, sizes = [], {}
        with self._reading():
            entries: dict[str, list[Entry]] = {key: [] for key in self._images}
            for entry in self._content["annotations"]:
                entries[_reference(entry, "image_id", self._images)].append(entry)
            for sample in samples:
                if image := images.get(sample.path):
                    annotations = map(self._annotation, entries[_key(image["id"])])
                    labelled.append(sample._replace(label=tuple(annotations)))
                    size = _whole(image, "height"), _whole(image, "width")
                    if min(size) > 0:  # Some converters write 0 or -1 for a size they do not know.
                        sizes[sample.path] = size
        names = self.task.class_names
        if self.task.has_classes and not names:
            names = [_name(category) for category in self._categories.values()]
        return ObjectLabels(self.task, labelled, names, len(samples) - len(labelled), sizes)

    def _annotation(self, entry: Entry) -> Annotation:
        is_crowd = bool(_whole(entry, "iscrowd"))
        if not self.task.has_classes:
            points = None if is_crowd else _numbers(entry, entry["keypoints"]).reshape(-1, 3)
            return Annotation(0, points, is_crowd)
        class_id = self._classes[_reference(entry, "category_id", self._categories)]
        if self.task.name == "instances":
            return Annotation(class_id, entry["segmentation"], is_crowd)
        if self.task.name == "rotated":
            polygons = entry["segmentation"]
            if not isinstance(polygons, list) or not polygons:
                raise ValueError(f"{_called(entry)} has no polygon as segmentation.")
            corners = rotated_box(_numbers(entry, np.hstack(polygons)))
            return Annotation(class_id, corners, is_crowd or bool(_whole(entry, "difficult")))
        box = _numbers(entry, entry["bbox"])
        if box.shape != (4,) or min(box[2:]) < 0:
            raise ValueError(f"{_called(entry)} has {entry['bbox']} for [x, y, width, height].")
        x, y, width, height = box
        return Annotation(class_id, [x, y, x + width, y + height], is_crowd)


def _placeholder(categories: dict[str, Entry], used: set[str]) -> str | None:
    """The key of a first category that may be no class, as Roboflow and labelme write one."""
    if len(categories) < 2:
        return None
    key, (first, *others) = next(iter(categories)), categories.values()
    name = str(first.get("name")).strip()
    is_parent = all(other.get("supercategory") == name for other in others)
    is_background = name.strip("_").lower() == "background"
    # In a file without annotations, it tells nothing that category 0 has none.
    is_suspect = is_background or (key == "0" and (is_parent or bool(used)))
    return key if is_suspect and key not in used else None


def _key(id_: object) -> str:
    """One form for an id, which a file may write as 7 in one table and as "7" or 7.0 in another."""
    return str(int(id_) if isinstance(id_, float) and id_.is_integer() else id_).strip()


def _by_id(rows: list[Entry], table: str) -> dict[str, Entry]:
    by_id: dict[str, Entry] = {}
    for row in rows:
        if by_id.setdefault(_key(row["id"]), row) != row:
            raise ValueError(f"two {table} have the id {row['id']}.")
    return by_id


def _reference(entry: Entry, column: str, table: dict[str, Entry]) -> str:
    """The key of the image or the category that an annotation refers to."""
    if (key := _key(entry[column])) not in table:
        raise ValueError(f"{_called(entry)} has the {column} {key}, which the file does not list.")
    return key


def _name(category: Entry) -> str:
    return str(category["name"]).strip()


def _called(entry: Entry) -> str:
    return f"the annotation {entry['id']}" if "id" in entry else "an annotation"


def _whole(entry: Entry, column: str) -> int:
    """A number that may be written as text, or 0 if it is left out."""
    return int(float(entry.get(column) or 0))


def _numbers(entry: Entry, values: object) -> np.ndarray:
    numbers = np.array(values, "float64")
    if not np.isfinite(numbers).all():
        raise ValueError(f"{_called(entry)} has {values} where numbers belong.")
    return numbers

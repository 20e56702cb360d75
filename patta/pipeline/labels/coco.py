"""A COCO annotation file: the labels of its images, and the ids that a result file needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, Callable

from ...support.documents import from_json
from ..inputs import Sample, Truth
from ..options import option

Entry = dict[str, Any]  # An annotation or a result. Those from a file are not checked yet.


class Coco:
    """A category's class is its place among the model's `names`, or else in the file."""

    def __init__(self, path: Path | None, names: Sequence[str], has_classes: bool = True) -> None:
        if path is None:
            raise ValueError(f"Give a COCO annotation file as {option('labels')}.")
        self.path = path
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

    def image_id(self, sample: Sample) -> int | str | None:
        """That of the longest `file_name` in which the sample's path ends."""
        parts = PurePath(sample.path).parts
        return next(
            (self._ids[parts[i:]] for i in range(len(parts)) if parts[i:] in self._ids), None
        )

    def labelled(
        self, samples: Sequence[Sample], convert: Callable[[list[Entry]], Truth]
    ) -> tuple[list[Sample], Sequence[str]]:
        """`convert` makes a label of one image's annotations. The classes' names come second."""
        ids = list(map(self.image_id, samples))
        if all(key is None for key in ids):
            raise ValueError(
                f"No file_name in {self.path} is one of the images, such as {samples[0].name}."
            )
        with self._reading():
            objects: dict[object, list[Entry]] = {x["id"]: [] for x in self.content["images"]}
            for entry in self.content["annotations"]:
                objects[entry["image_id"]].append(entry)
            labels = [None if key is None else convert(objects[key]) for key in ids]
        return [sample._replace(label=x) for sample, x in zip(samples, labels)], self.names

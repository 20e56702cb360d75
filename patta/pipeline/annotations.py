"""Reads boxes and keypoints from a COCO annotation file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ..support.documents import from_json
from .inputs import Sample
from .values import option


def with_annotations(
    samples: Sequence[Sample], path: Path | None, names: Sequence[str], boxes: bool
) -> tuple[list[Sample], Sequence[str]]:
    """Labels in each image's pixels, and the names of the classes or points.

    A label is `[N, 6]` rows of class, x1, y1, x2, y2 and 1 for a crowd region, or `[N, K, 3]` of x,
    y and visibility.
    """
    if path is None:
        raise ValueError(f"Give a COCO annotation file as {option('labels')}.")
    try:
        coco = from_json(path.read_bytes())
        objects: dict[Any, list[Any]] = {image["id"]: [] for image in coco["images"]}
        for entry in coco["annotations"]:
            if boxes or not entry.get("iscrowd"):
                objects[entry["image_id"]].append(entry)
        if boxes:
            names, ids = _classes(coco["categories"], names)
        labels = {
            PurePath(image["file_name"].replace("\\", "/")).parts: (
                _boxes(objects[image["id"]], ids) if boxes else _points(objects[image["id"]])
            )
            for image in coco["images"]
        }
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        problem = f"{error} is missing." if isinstance(error, KeyError) else error
        raise ValueError(f"{path} cannot be used as COCO annotations: {problem}") from error

    def label_of(sample: Sample) -> Any:
        parts = PurePath(sample.path).parts
        return next((labels[parts[i:]] for i in range(len(parts)) if parts[i:] in labels), None)

    found = [sample._replace(label=label_of(sample)) for sample in samples]
    if all(sample.label is None for sample in found):
        raise ValueError(f"No file_name in {path} is one of the images, such as {found[0].name}.")
    return found, names


def _classes(categories: list[Any], names: Sequence[str]) -> tuple[Sequence[str], dict[Any, int]]:
    """A category's class is its place among the model's names, or else in the file."""
    names = names or [category["name"] for category in categories]
    for category in categories:
        if category["name"] not in names:
            raise ValueError(
                f"the category {category['name']!r} is not among the model's class names. List "
                f"the categories in the model's order in {option('class_names')}."
            )
    return names, {category["id"]: names.index(category["name"]) for category in categories}


def _boxes(entries: list[Any], ids: dict[Any, int]) -> np.ndarray:
    listed = [[ids[e["category_id"]], *e["bbox"], e.get("iscrowd") or 0] for e in entries]
    rows = np.array(listed, "float64").reshape(len(entries), 6)
    rows[:, 3:5] += rows[:, 1:3]
    return rows


def _points(entries: list[Any]) -> np.ndarray:
    return np.array([np.reshape(entry["keypoints"], (-1, 3)) for entry in entries], "float64")

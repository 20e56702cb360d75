"""COCO's mean average precision of masks, by pycocotools."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...arrays import to_numpy
from ...kinds.instances import Objects
from ...merging import runs
from ...merging.patches import Patch
from .boxes import Annotation, BoxScorer, evaluator
from .scorer import class_ids


class InstanceScorer(BoxScorer):
    def read(self, targets: list[Any], x: Any) -> list[Any]:
        return list(map(_annotations, targets))

    def evaluator(self, targets: list[Any], found: list[Objects]) -> Any:
        return evaluator(targets, list(map(_found, found, targets)), "segm")


def _found(objects: Objects, targets: list[Annotation]) -> list[Annotation]:
    """At the size of the targets' masks."""
    if targets:
        objects = objects.resized(tuple(targets[0]["segmentation"]["size"]))
    return [
        {"category_id": int(label), "score": score}
        | {"segmentation": runs.compressed(runs.of_patch(patch, objects.size), objects.size)}
        for (label, score), patch in zip(objects.boxes[:, :2].tolist(), objects.patches())
    ]


def _annotations(target: Any) -> list[Annotation]:
    """From `(labels, masks)` or `(labels, masks, crowd)`. A mask may be COCO's compressed runs."""
    if not isinstance(target, (list, tuple)) or len(target) not in (2, 3):
        raise ValueError(
            "The target of an image must be (labels, masks) of the shapes [N] and [N, H, W], with "
            f"a third item for crowd regions if it has any, not this {type(target).__name__}."
        )
    labels, masks = np.ravel(target[0]), target[1]
    crowd = np.ravel(target[2]) if len(target) > 2 else np.zeros(len(labels))
    if not len(labels) == len(masks) == len(crowd):
        raise ValueError(f"The target of an image has {len(labels)} labels but {len(masks)} masks.")
    class_ids(labels[labels != -1], "The labels of target masks")
    return [
        {"category_id": int(label), "iscrowd": int(is_crowd), "segmentation": _encoded(mask)}
        for label, mask, is_crowd in zip(labels, masks, crowd)
        if label != -1
    ]


def _encoded(mask: Any) -> Mapping[str, Any]:
    if isinstance(mask, Mapping):
        return mask
    pixels = to_numpy(mask) != 0
    if pixels.ndim != 2:
        raise ValueError(f"The target mask of an object must be [H, W], not {list(pixels.shape)}.")
    return runs.compressed(runs.of_patch(Patch(0, 0, pixels), pixels.shape), pixels.shape)

"""COCO's mean average precision, by pycocotools."""

from __future__ import annotations

import contextlib
import io
from typing import Any

import numpy as np

from .rows import ACTUAL, CLASS, CONFIDENCE, DETAIL, HITS, WIDTH, Rows, mean, table
from .scorer import Scorer, Scores, Truth, class_ids

_BITS = 1 << np.arange(10)  # One for each of the IoU thresholds 0.5, 0.55, ..., 0.95.
_CROWD = 1 << len(_BITS)  # Moves those bits to the places that stand for a crowd region.

Annotation = dict[str, Any]  # In COCO's format, without its ids.


class BoxScorer(Scorer):
    """A row for each object and each box.

    DETAIL has a bit for each IoU at which a box matched, and one for each at which it lay on a
    crowd region, where it counts as neither right nor wrong.
    """

    metrics = ("map", "map50", "map75")
    class_metrics = ("ap",)
    parts = 20  # Each costs a ranking of all the boxes.

    def read(self, targets: list[Any], x: Any) -> list[Any]:
        return list(map(_objects, targets))

    def evaluator(self, targets: list[Any], found: list[Any]) -> Any:
        """What matches a batch's objects with its targets."""
        return evaluator(list(map(_annotations, targets)), list(map(_annotations, found)), "bbox")

    def record(self, x: Any, truth: Truth, seen: Any = None) -> Rows:
        coco = self.evaluator(truth.targets, truth.finished(x))
        with contextlib.redirect_stdout(io.StringIO()):
            coco.evaluate()
        parts = [np.zeros((0, WIDTH))]
        for match in filter(None, coco.evalImgs):
            where = match["image_id"], match["category_id"]
            found = (match["gtMatches"] > 0).mean(0)[match["gtIgnore"] == 0]
            bits = _BITS @ (match["dtMatches"] > 0) + _CROWD * (_BITS @ match["dtIgnore"])
            parts.append(table(*where, found, 0, 1))
            parts.append(table(*where, 0, 1, 0, bits, match["dtScores"]))
        return np.concatenate(parts)

    def scores(self, rows: Rows) -> Scores:
        classes = np.unique(rows[rows[:, ACTUAL] > 0, CLASS]).astype("int64")
        # Matching is done, so the boxes of a class can be ranked as if they shared one image.
        coco = evaluator([], [], "bbox")
        coco.params.imgIds, coco.params.catIds = [0], classes.tolist()
        coco.params.maxDets, coco._paramsEval = [len(rows)], coco.params
        coco.evalImgs = [_matches(rows[rows[:, CLASS] == label]) for label in classes]
        with contextlib.redirect_stdout(io.StringIO()):
            coco.accumulate()
        ap = np.full((len(_BITS), classes.max(initial=0) + 1), np.nan)
        ap[:, classes] = coco.eval["precision"][..., 0, 0].mean(1)
        overall = {"map": mean(ap), "map50": mean(ap[0]), "map75": mean(ap[5])}
        return Scores(overall, {"ap": ap.mean(0)})

    def pool(self, rows: Rows) -> Rows:
        return rows

    def _stakes(self, rows: Rows) -> np.ndarray:
        return rows[:, HITS] + rows[:, CONFIDENCE]


def target_rows(target: Any, corners: str, count: int) -> np.ndarray:
    """An image's targets as boxes with a score of 1 and a crowd flag. A label of -1 is padding."""
    rows = np.asarray(target, "float64")
    if rows.size and (rows.ndim != 2 or rows.shape[1] - count not in (1, 2)):
        raise ValueError(
            f"The target of an image must be rows of (label, {corners}), with one more column "
            f"for crowd regions if it has any, but its shape is {list(rows.shape)}."
        )
    width = count + 2
    rows = np.c_[rows, np.zeros(len(rows))][:, :width] if rows.size else np.zeros((0, width))
    rows = rows[rows[:, 0] != -1]
    class_ids(rows[:, 0], "The labels of target boxes")
    if not np.isin(rows[:, -1], (0, 1)).all():
        raise ValueError("The column after a target's box must be 1 for a crowd region, else 0.")
    return np.insert(rows, 1, 1, axis=1)


def _objects(target: Any) -> np.ndarray:
    rows = target_rows(target, "x1, y1, x2, y2", 4)
    if (bad := ~(rows[:, 4:6] >= rows[:, 2:4]).all(1)).any():
        raise ValueError(
            "A target box must be (label, x1, y1, x2, y2), but "
            f"{rows[bad][0, [0, 2, 3, 4, 5]].tolist()} ends before it starts."
        )
    return rows


def _annotations(rows: np.ndarray) -> list[Annotation]:
    return [
        {"category_id": int(label), "score": score, "iscrowd": int(any(crowd))}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1]}
        for label, score, x1, y1, x2, y2, *crowd in rows.tolist()
    ]


def evaluator(targets: list[list[Annotation]], found: list[list[Annotation]], shape: str) -> Any:
    """pycocotools' `COCOeval` of each image's objects, whose `shape` is "bbox" or "segm"."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    labels = {entry["category_id"] for entries in targets + found for entry in entries}
    sets = COCO(), COCO()
    for coco, images in zip(sets, (targets, found)):
        listed = [(image, entry) for image, entries in enumerate(images) for entry in entries]
        coco.dataset = {
            # Only polygons would need the images' sizes.
            "images": [{"id": image, "height": 0, "width": 0} for image in range(len(images))],
            "categories": [{"id": label} for label in labels],
            "annotations": [
                {**entry, "id": index, "image_id": image, "area": 1}
                for index, (image, entry) in enumerate(listed, 1)
            ],
        }
        with contextlib.redirect_stdout(io.StringIO()):
            coco.createIndex()
    whole = COCOeval(*sets, shape)
    whole.params.areaRng, whole.params.maxDets = whole.params.areaRng[:1], [100]
    return whole


def _matches(rows: Rows) -> dict[str, np.ndarray]:
    boxes = rows[rows[:, ACTUAL] == 0]
    bits = boxes[:, DETAIL].astype("int64")
    return {
        "dtScores": boxes[:, CONFIDENCE],
        "dtMatches": bits & _BITS[:, None],
        "dtIgnore": bits & _CROWD * _BITS[:, None],
        "gtIgnore": np.zeros(len(rows) - len(boxes)),
    }

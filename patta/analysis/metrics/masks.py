"""Masks are scored by their pixels, at the size of their targets."""

from __future__ import annotations

import copy
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Callable

import numpy as np

from ... import arrays
from ...functional.resample import resize
from ...kinds.kind import Bound
from ...support import checks
from ...views.routes import Undone
from ..strides import as_stored
from . import sampling
from .rows import (
    ACTUAL,
    CONFIDENCE,
    DETAIL,
    HITS,
    PREDICTED,
    WIDTH,
    Rows,
    mean,
    overlaps,
    share_hit,
    table,
)
from .scorer import Census, Change, Scorer, Scores, Scoring, Truth, class_ids, classes_of

# Pixels without a class. WHITE is a 255 that may yet turn out to be the foreground.
WHITE, IGNORED, OUTSIDE = -1, -2, -3


@dataclass
class Target:
    """An image's mask, or the samples of a whole batch one after the other."""

    ids: np.ndarray  # [planes, ...]. An ordinary mask has one plane.
    weights: np.ndarray | None = None  # How many pixels each stands for, in a sample.

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids that occur, and for each pixel a number that tells its plane and its id."""
        occurs = np.bincount(self.ids.ravel() - OUTSIDE) > 0
        starts = arrays.along(np.arange(len(self.ids)) * occurs.sum(), 0, self.ids.ndim)
        places = (np.cumsum(occurs) - 1)[self.ids - OUTSIDE]
        return np.flatnonzero(occurs) + OUTSIDE, starts + places

    def counts(self, answers: np.ndarray, seen: np.ndarray | None = None) -> np.ndarray:
        """`[planes, classes, columns]`, with the columns from HITS on."""
        (ids, places), planes = self.distinct, len(self.ids)
        weights = self.weights if seen is None else np.broadcast_to(seen, places.shape).ravel()
        count, first = max(answers.max(), ids[-1], 1) + 1, ids.searchsorted(0)
        cells = planes * len(ids)
        pairs = np.bincount((answers * cells + places).ravel(), weights, count * cells)
        confusion = pairs.reshape(count, planes, -1).swapaxes(0, 1)
        classes, labelled = ids[first:], confusion[..., first:]
        counts = np.zeros((planes, count, WIDTH))
        counts[:, classes, HITS] = labelled[:, classes, np.arange(len(classes))]
        counts[..., PREDICTED], counts[:, classes, ACTUAL] = labelled.sum(2), labelled.sum(1)
        if first and ids[first - 1] == WHITE:
            counts[..., DETAIL] = confusion[..., first - 1]
            counts[:, 1, CONFIDENCE] = counts[..., DETAIL].sum(1)
        return counts[..., HITS:]


class MaskScorer(Scorer):
    """A row of pixel counts for each class in each image.

    Two-class masks are often saved as 0 and 255, which only the absence of any 1 tells from masks
    with ignored pixels. So white pixels are counted apart: DETAIL has those that were given the
    class, and CONFIDENCE those that are its targets if white is the foreground.
    """

    metrics: tuple[str, ...] = ("miou", "accuracy", "dice")
    class_metrics = ("iou", "dice", "recall", "precision")

    def __init__(self, scoring: Scoring) -> None:
        super().__init__(scoring)
        self.ignore_index, self.white_is_foreground = scoring.ignore_index, False
        if self.ignore_index is not None:
            checks.number("ignore_index", self.ignore_index)

    @classmethod
    def for_output(cls, scoring: Scoring, x: Any, bound: Bound[Any]) -> Scorer:
        has_planes = arrays.is_float(x) and x.shape[1] > 1 and classes_of(bound).independent
        return PlaneScorer(scoring) if has_planes else cls(scoring)

    def read(self, targets: list[Any], x: np.ndarray) -> list[Target]:
        return [Target(self._planes(np.asanyarray(target), x)) for target in targets]

    def _planes(self, target: np.ndarray, x: np.ndarray) -> np.ndarray:
        if target.ndim == x.ndim - 1 and 1 in (target.shape[0], target.shape[-1]):
            target = target[0] if len(target) == 1 else target[..., 0]
        if target.ndim != x.ndim - 2:
            raise ValueError(
                f"The target of an image must be a mask of class ids with {x.ndim - 2} axes, but "
                f"its shape is {list(target.shape)}. A plane for each of the model's "
                f"{x.shape[1]} classes goes first, and needs multi_label=True."
            )
        count = max(x.shape[1], 2) if arrays.is_float(x) else None
        return self._ids(target, count, _has_two_classes(x))[None]

    def _ids(self, target: np.ndarray, count: int | None, has_two_classes: bool) -> np.ndarray:
        """`count` is None for a model that gives ids. A masked array's padding is left out."""
        values, outside = np.ma.getdata(target), np.ma.getmaskarray(target)
        ignored = np.equal(values, np.nan if self.ignore_index is None else self.ignore_index)
        white = (values == 255) & has_two_classes
        what = f"Masks, other than at ignore_index={self.ignore_index},"
        ids = class_ids(np.where(ignored | white | outside, 0, values), what, count)
        ids[ignored], ids[white], ids[outside] = IGNORED, WHITE, OUTSIDE
        return ids

    def _answers(self, x: np.ndarray, truth: Truth, image: int) -> np.ndarray:
        """One image's class ids, shaped like its target."""
        return _decided(_fitted(x[image : image + 1], truth.targets[image]), truth)[0]

    def record(self, x: np.ndarray, truth: Truth, seen: Any = None) -> Rows:
        # Whole masks are fastest one by one, while they are in the cache, and samples all at once.
        counts: list[np.ndarray] = []
        if isinstance(truth.targets, Target):
            answers = _decided(x, truth).reshape(truth.targets.ids.shape)
            counts += self._by_image(truth.targets.counts(answers), len(x))
        else:
            for image, target in enumerate(truth.targets):
                shown = None if seen is None else _seen_of(seen, image, target)
                counts += self._by_image(target.counts(self._answers(x, truth, image), shown), 1)
        images = np.repeat(np.arange(len(x)), list(map(len, counts)))
        classes = np.concatenate([np.arange(len(part)) for part in counts])
        rows = table(images, classes, *np.concatenate(counts).T)
        return rows[rows[:, HITS:].any(1)]

    def _by_image(self, counts: np.ndarray, images: int) -> list[np.ndarray]:
        """From the counts of each plane, those of each image's classes."""
        return list(counts)

    def scores(self, rows: Rows) -> Scores:
        by_class = overlaps(rows)
        by_class["dice"] = by_class["f1"]
        overall = {"miou": mean(by_class["iou"]), "dice": mean(by_class["dice"])}
        overall["accuracy"] = share_hit(rows)
        return Scores(
            {name: overall[name] for name in self.metrics},
            {name: by_class[name] for name in self.class_metrics},
        )

    def merits(self, rows: Rows) -> np.ndarray:
        return rows[:, HITS] / (rows[:, ACTUAL] + rows[:, PREDICTED] - rows[:, HITS])

    def change(self, before: Any, after: Any, truth: Truth, image: int) -> Change:
        ids = truth.targets[image].ids
        ids = np.where(ids == WHITE, 1, ids) if self.white_is_foreground else ids
        old, new = ((self._answers(x, truth, image) == ids).sum(0) for x in (before, after))
        return Change(pixels=np.sign(new - old).astype("float32"))

    def census(self, x: np.ndarray, truth: Truth) -> Census:
        census = Counter(more_classes=int(not _has_two_classes(x)))
        for target in truth.targets:
            counts = np.bincount(target.ids.clip(max=1).ravel() - OUTSIDE, minlength=5).tolist()
            census.update(dict(zip(("ignored", "white", "zero", "others"), counts[1:])))
        return census

    def readings(self, census: Census) -> list[Scorer]:
        if census["others"] or census["more_classes"]:
            if census["white"] and self.ignore_index != 255:
                raise ValueError(
                    "The masks hold both 1 and 255, but the model has two classes and ignore_index="
                    f"{self.ignore_index}. Save them as 0 and 1 or as 0 and 255, or ignore 255."
                )
            return [self]
        other = copy.copy(self)
        other.white_is_foreground = True
        return [self, other]

    def resolve(self, rows: Rows) -> Rows:
        if self.white_is_foreground:
            rows = rows.copy()
            rows[:, HITS] += rows[:, DETAIL] * (rows[:, CONFIDENCE] > 0)
            rows[:, [PREDICTED, ACTUAL]] += rows[:, [DETAIL, CONFIDENCE]]
        return rows[rows[:, [PREDICTED, ACTUAL]].any(1)]

    def ignored_share(self, census: Census) -> float:
        ignored = census["ignored"] + (0 if self.white_is_foreground else census["white"])
        return ignored / sum(census[name] for name in ("ignored", "white", "zero", "others"))

    def sample(self, x: np.ndarray, truth: Truth) -> tuple[Callable[[Undone], Undone], Truth]:
        """Pixels of each pair of target and plain answer, so that the plain score stays exact."""
        targets: list[Target] = truth.targets
        length = sampling.length_for([target.ids[0] for target in targets])
        picks = [
            sampling.by_stratum([*(target.ids - OUTSIDE), *self._answers(x, truth, image)], length)
            for image, target in enumerate(targets)
        ]

        def keep(output: Undone) -> Undone:
            x, seen = output
            values, masks = [], []
            for image, (target, (where, _)) in enumerate(zip(targets, picks)):
                values.append(sampling.picked(_fitted(x[image : image + 1], target)[0], where))
                if seen is not None:
                    masks.append(sampling.picked(_seen_of(seen, image, target)[None], where))
            return Undone(np.stack(values), np.stack(masks) if masks else None)

        ids = [sampling.picked(target.ids, where) for target, (where, _) in zip(targets, picks)]
        weights = np.repeat([weights for _, weights in picks], len(ids[0]), axis=0).ravel()
        return keep, truth._replace(targets=Target(np.concatenate(ids), weights))


class PlaneScorer(MaskScorer):
    """For classes that may overlap: each is a plane of yes and no."""

    metrics = ("dice", "miou")

    def _planes(self, target: np.ndarray, x: np.ndarray) -> np.ndarray:
        count = x.shape[1]
        if target.ndim == x.ndim - 1 and len(target) == count:
            return self._ids(target, 2, True)
        ids = super()._planes(target, x)
        planes = ids == arrays.along(np.arange(count), 0, ids.ndim)
        return np.where(ids < 0, np.minimum(ids, IGNORED), planes)

    def _by_image(self, counts: np.ndarray, images: int) -> list[np.ndarray]:
        return np.split(counts[:, 1], images)

    def census(self, x: np.ndarray, truth: Truth) -> Census:
        return super().census(x[:, :1], truth)


def _decided(x: np.ndarray, truth: Truth) -> np.ndarray:
    if not arrays.is_float(x):
        return class_ids(x, "Integer outputs")
    stored, turn_back = as_stored(x)
    return turn_back(classes_of(truth.bound).decide_checked(stored)).astype("int64", copy=False)


def _has_two_classes(x: np.ndarray) -> bool:
    return bool(x.shape[1] <= 2 if arrays.is_float(x) else x.max() <= 1)


def _fitted(x: np.ndarray, target: Target) -> np.ndarray:
    size = target.ids.shape[1:]
    if x.shape[2:] == size:
        return x
    return resize(x, size, "linear" if arrays.is_float(x) else "nearest")


def _seen_of(seen: np.ndarray, image: int, target: Target) -> np.ndarray:
    return _fitted(seen[[image % len(seen)], :1].astype("uint8"), target)[0, 0] > 0

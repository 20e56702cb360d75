"""Masks are scored by their pixels, at the size of their targets."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Callable

import numpy as np

from ... import arrays
from ...functional.resample import resize
from ...pipeline.options import option
from ...support import checks
from ...views.routes import Undone
from . import counts
from .counts import ACTUAL, CLASS, EXTRA, HITS, PREDICTED, Counts, class_scores, mean, table
from .scorer import Change, FunctionScorer, GroundTruth, Scorer, Scores, Scoring, Seen, class_ids

SAMPLED_PIXELS = 2048  # The most that a search keeps of a mask.

# Pixels without a class. WHITE is a 255 that may yet turn out to be the foreground.
WHITE, IGNORED, OUTSIDE = -1, -2, -3
_COUNTED_IDS = {"ignored": IGNORED, "white": WHITE, "zero": 0, "one": 1, "higher": 2}
# What is added to a row's PREDICTED and ACTUAL if 255 is the foreground.
WHITE_PREDICTED, WHITE_ACTUAL = EXTRA, EXTRA + 1

_AMBIGUOUS = (
    "The masks hold both 1 and 255, so 255 may be the foreground or may mark unlabelled pixels. "
    f"Set {option('ignore_index')} to 255 to leave those pixels out, or to 1 if 255 is the "
    "foreground and the 1s are stray."
)


@dataclass
class TargetMask:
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

    def counts(self, answers: np.ndarray, seen: Seen = None) -> np.ndarray:
        """`[planes, classes, columns]`, with the columns from HITS on."""
        ids, places = self.distinct
        weights = self.weights if seen is None else np.broadcast_to(seen, places.shape).ravel()
        planes, count = len(self.ids), max(answers.max(), ids[-1], 1) + 1
        cells = planes * len(ids)
        pairs = np.bincount((answers * cells + places).ravel(), weights, count * cells)
        confusion = pairs.reshape(count, planes, -1).swapaxes(0, 1)  # [planes, answers, ids]
        classes, labelled = ids[ids >= 0], confusion[..., ids >= 0]
        found = np.zeros((planes, count, WHITE_ACTUAL + 1))
        found[:, classes, HITS] = labelled[:, classes, np.arange(len(classes))]
        found[..., PREDICTED] = labelled.sum(2)
        found[:, classes, ACTUAL] = labelled.sum(1)
        found[..., WHITE_PREDICTED] = confusion[..., ids == WHITE].sum(2)
        found[:, 1, WHITE_ACTUAL] = found[..., WHITE_PREDICTED].sum(1)
        return found[..., HITS:]


class MaskScorer(Scorer):
    """A row of pixel counts for each class in each image.

    Two-class masks are often saved as 0 and 255, which only the absence of any 1 tells from masks
    with ignored pixels. So white pixels are counted apart until all the masks have been seen.
    """

    metrics: tuple[str, ...] = ("miou", "accuracy", "dice")
    class_metrics = ("iou", "dice", "recall", "precision")
    white_is_foreground = False

    def __init__(self, scoring: Scoring) -> None:
        super().__init__(scoring)
        self.ignore_index = scoring.ignore_index
        if self.ignore_index is not None:
            checks.number("ignore_index", self.ignore_index)

    @classmethod
    def for_output(cls, scoring: Scoring, x: np.ndarray, bound: Any) -> Scorer:
        if not (arrays.is_float(x) and bound.classes.independent):
            return cls(scoring)
        return ForegroundScorer(scoring) if x.shape[1] == 1 else PlaneScorer(scoring)

    def read(self, targets: list[Any], x: np.ndarray) -> list[TargetMask]:
        return [TargetMask(self._planes(np.asanyarray(target), x)) for target in targets]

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
        ignore_index = self.ignore_index
        if ignore_index is None and (count is None or count <= 255):
            ignore_index = 255
        values, outside = np.ma.getdata(target), np.ma.getmaskarray(target)
        ignored = np.equal(values, np.nan if ignore_index is None else ignore_index)
        white = (values == 255) & has_two_classes
        what = f"Masks, other than at ignore_index={ignore_index},"
        ids = class_ids(np.where(ignored | white | outside, 0, values), what, count)
        ids[ignored], ids[white], ids[outside] = IGNORED, WHITE, OUTSIDE
        return ids

    def record(self, x: np.ndarray, truth: GroundTruth, seen: Seen = None) -> Counts:
        # Whole masks are fastest one by one, while they are in the cache, and samples all at once.
        parts: list[np.ndarray] = []
        if isinstance(truth.targets, TargetMask):
            answers = _decided(x, truth).reshape(truth.targets.ids.shape)
            parts += self._by_image(truth.targets.counts(answers), len(x))
        else:
            for image, target in enumerate(truth.targets):
                shown = None if seen is None else _seen_of(seen, image, target)
                parts += self._by_image(target.counts(_answers(x, truth, image), shown), 1)
        images = np.repeat(np.arange(len(x)), list(map(len, parts)))
        classes = np.concatenate([np.arange(len(part)) for part in parts])
        rows = table(images, classes, *np.concatenate(parts).T)
        return rows[rows[:, HITS:].any(1)]

    def _by_image(self, planes: np.ndarray, images: int) -> list[np.ndarray]:
        """From the counts of each plane, those of each image's classes."""
        return list(planes)

    def scores(self, rows: Counts) -> Scores:
        by_class = class_scores(rows)
        by_class["dice"] = by_class["f1"]
        overall = {"miou": mean(by_class["iou"]), "accuracy": counts.per_target(rows)}
        overall |= self._dice(rows, by_class["dice"])
        return Scores(
            {name: overall[name] for name in self.metrics},
            {name: by_class[name] for name in self.class_metrics},
        )

    def _dice(self, rows: Counts, by_class: np.ndarray) -> dict[str, float]:
        return {"dice": mean(by_class)}

    def target_scores(self, rows: Counts) -> np.ndarray:
        return rows[:, HITS] / (rows[:, ACTUAL] + rows[:, PREDICTED] - rows[:, HITS])

    def change(self, before: Any, after: Any, truth: GroundTruth, image: int) -> Change:
        ids = truth.targets[image].ids
        if self.white_is_foreground:
            ids = np.where(ids == WHITE, 1, ids)
        old, new = ((_answers(x, truth, image) == ids).sum(0) for x in (before, after))
        return "", np.sign(new - old).astype("float32")

    def count_pixels(self, x: np.ndarray, truth: GroundTruth) -> Counter[str]:
        pixels = Counter(gives_ids=int(not arrays.is_float(x)))
        pixels["more_classes"] = int(not may_be_binary(x, truth.bound))
        for target in truth.targets:
            found = np.bincount(target.ids.clip(max=2).ravel() - OUTSIDE, minlength=6).tolist()
            for name, value in _COUNTED_IDS.items():
                pixels[name] += found[value - OUTSIDE]
        return pixels

    def interpretations(self, pixels: Counter[str], complete: bool = False) -> list[Scorer]:
        has_more_classes = pixels["higher"] or pixels["more_classes"]
        if not (pixels["one"] or has_more_classes):
            other = copy.copy(self)
            other.white_is_foreground = True
            return [self, other]
        is_known = complete or not pixels["gives_ids"]  # Later ids may show more than two classes.
        if pixels["white"] and self.ignore_index not in (None, 255):
            raise ValueError(
                "The masks hold both 1 and 255, but the model has two classes and ignore_index="
                f"{self.ignore_index}. Save them as 0 and 1 or as 0 and 255, or ignore 255."
            )
        if pixels["white"] and self.ignore_index is None and is_known and not has_more_classes:
            raise ValueError(_AMBIGUOUS)
        return [self]

    def resolve(self, rows: Counts) -> Counts:
        if self.white_is_foreground:
            rows = rows.copy()
            rows[:, HITS] += rows[:, WHITE_PREDICTED] * (rows[:, WHITE_ACTUAL] > 0)
            rows[:, [PREDICTED, ACTUAL]] += rows[:, [WHITE_PREDICTED, WHITE_ACTUAL]]
        return rows[rows[:, [PREDICTED, ACTUAL]].any(1)]

    def ignored_share(self, pixels: Counter[str]) -> float:
        ignored = pixels["ignored"] + (0 if self.white_is_foreground else pixels["white"])
        return ignored / sum(pixels[name] for name in ("ignored", "white", "zero", "one", "higher"))

    def sampler(
        self, x: np.ndarray, truth: GroundTruth
    ) -> tuple[Callable[[Undone], Undone], GroundTruth]:
        """Pixels of each pair of target and plain answer, so that the plain score stays exact."""
        targets: list[TargetMask] = truth.targets
        length = min(SAMPLED_PIXELS, max(target.ids[0].size for target in targets))
        picks = [
            _sample_pixels([*(target.ids - OUTSIDE), *_answers(x, truth, image)], length)
            for image, target in enumerate(targets)
        ]

        def sample(output: Undone) -> Undone:
            x, seen = output
            values, masks = [], []
            for image, (target, (where, _)) in enumerate(zip(targets, picks)):
                values.append(_picked(_fitted(x[image : image + 1], target)[0], where))
                if seen is not None:
                    masks.append(_picked(_seen_of(seen, image, target)[None], where))
            return Undone(np.stack(values), np.stack(masks) if masks else None)

        ids = [_picked(target.ids, where) for target, (where, _) in zip(targets, picks)]
        weights = np.repeat([weights for _, weights in picks], len(ids[0]), axis=0).ravel()
        return sample, truth._replace(targets=TargetMask(np.concatenate(ids), weights))


class ForegroundScorer(MaskScorer):
    """For one channel, whose Dice is the foreground's alone."""

    metrics = ("miou", "accuracy", "dice", "image_dice")

    def _dice(self, rows: Counts, by_class: np.ndarray) -> dict[str, float]:
        """An image with no foreground in its mask or its answer has no such row, and scores 1."""
        images = len(np.unique(counts.images_of(rows)))
        found = rows[rows[:, CLASS] == 1]
        missed = np.sum(1 - 2 * found[:, HITS] / (found[:, PREDICTED] + found[:, ACTUAL]))
        image_dice = float(1 - missed / images) if images else np.nan
        return {"dice": mean(by_class[1:]), "image_dice": image_dice}

    def pool(self, rows: Counts) -> Counts:
        return rows if self.measure == "image_dice" else super().pool(rows)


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

    def _by_image(self, planes: np.ndarray, images: int) -> list[np.ndarray]:
        return np.split(planes[:, 1], images)


class MaskFunctionScorer(FunctionScorer):
    """A user's function gets masks of 0 and 255 as 0 and 1, unless 255 is said to be ignored."""

    def __init__(self, function: Callable[[Any, Any], float], ignore_index: int | None) -> None:
        super().__init__(function)
        self.ignore_index = ignore_index
        self._foregrounds: set[float] = set()

    def read(self, targets: list[Any], x: np.ndarray) -> list[Any]:
        return targets if self.ignore_index == 255 else list(map(self._as_ids, targets))

    def _as_ids(self, target: Any) -> Any:
        if not (isinstance(target, np.ndarray) and target.ndim > 1):  # It need not be a mask.
            return target
        values = set(np.unique(np.ma.compressed(target)).tolist()) - {0, self.ignore_index}
        if values <= {1, 255}:
            self._foregrounds |= values
        if len(self._foregrounds) > 1:
            raise ValueError(_AMBIGUOUS)
        if values == {255}:
            target = target.copy()
            target[np.ma.getdata(target) == 255] = 1
        return target


def may_be_binary(x: np.ndarray, bound: Any) -> bool:
    """Whether the output is of two classes, or each of its planes is."""
    return _has_two_classes(x) or (arrays.is_float(x) and bound.classes.independent)


def _has_two_classes(x: np.ndarray) -> bool:
    return bool(x.shape[1] <= 2 if arrays.is_float(x) else x.max() <= 1)


def _decided(x: np.ndarray, truth: GroundTruth) -> np.ndarray:
    if not arrays.is_float(x):
        return class_ids(x, "Integer outputs")
    stored, turn_back = _in_memory_order(x)
    return turn_back(truth.bound.classes.decide_checked(stored)).astype("int64", copy=False)


def _answers(x: np.ndarray, truth: GroundTruth, image: int) -> np.ndarray:
    """One image's class ids, shaped like its target."""
    return _decided(_fitted(x[image : image + 1], truth.targets[image]), truth)[0]


def _fitted(x: np.ndarray, target: TargetMask) -> np.ndarray:
    size = target.ids.shape[1:]
    if x.shape[2:] == size:
        return x
    return resize(x, size, "linear" if arrays.is_float(x) else "nearest")


def _seen_of(seen: np.ndarray, image: int, target: TargetMask) -> np.ndarray:
    return _fitted(seen[[image % len(seen)], :1].astype("uint8"), target)[0, 0] > 0


def _sample_pixels(planes: Sequence[np.ndarray], length: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of `length` pixels, and how many each stands for. A small mask stays whole.

    Pixels with the same values in all the planes form a stratum, whose weights add up to its size.
    A stratum's share follows the root of its size, as small ones are rare classes and mistakes.
    """
    strata = np.zeros(planes[0].size, "int64")
    if len(strata) <= length:
        return np.arange(length) % len(strata), 1.0 * (np.arange(length) < len(strata))
    for plane in planes:
        strata = strata * (plane.max() + 1) + plane.ravel()
        # They are numbered without gaps. If there are too many to sample each, some are joined.
        strata = (np.cumsum(np.bincount(strata) > 0) - 1)[strata] % (SAMPLED_PIXELS // 2)
    sizes = np.bincount(strata)
    wanted = np.sqrt(sizes) / np.sqrt(sizes).sum() * (length - len(sizes))
    picks = np.minimum(wanted.astype("int64") + 1, sizes)
    rng, order = np.random.default_rng(0), np.argsort(strata.astype("uint16"), kind="stable")
    members = np.split(order, np.cumsum(sizes)[:-1])
    chosen = [rng.choice(part, count, replace=False) for part, count in zip(members, picks)]
    # Pixels of no weight fill up the length.
    filler = (0, length - picks.sum())
    places = np.pad(np.concatenate(chosen), filler)
    weights = np.pad(np.repeat(sizes / picks, picks), filler)
    order = np.argsort(places)
    return places[order], weights[order]


def _picked(planes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`[C, N]` from `[C, ...]`, without a copy of planes that are flipped or turned."""
    stored, turn_back = _in_memory_order(planes[None])
    if stored.strides[1:] != planes.strides:
        places = turn_back(np.arange(planes[0].size).reshape(stored[:, :1].shape)).take(places)
    return stored.reshape(len(planes), -1).take(places, axis=1)


def _in_memory_order(x: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """A view with the pixels in the order of memory, and what turns a map of it back.

    An undone flip or turn only changes an array's strides, and NumPy reads such arrays slowly.
    """
    flips = tuple(axis for axis in range(2, x.ndim) if x.strides[axis] < 0)
    order = [0, 1, *sorted(range(2, x.ndim), key=lambda axis: -abs(x.strides[axis]))]
    stored = np.flip(x, flips).transpose(order)
    return stored, lambda found: np.flip(found.transpose(np.argsort(order)), flips)

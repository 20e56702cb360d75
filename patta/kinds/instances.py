"""The output of instance segmentation models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from .. import arrays
from ..arrays import Array
from ..arrays.sizes import Size
from ..merging import fusion, patches
from ..merging.patches import Patch, Sighting
from ..views.routes import Route, Undone, View
from . import paddledetection
from .boxes import (
    BoundDetections,
    Detections,
    check_upright,
    clipped,
    frame_of,
    has_area,
    undo_boxes,
)
from .kind import Answer, Context
from .paddledetection import ImShape, ScaleFactor


@dataclass(frozen=True, repr=False)
class Instances(Detections):
    """A box and a mask for each object. The result is one `Objects` for each image.

    >>> import numpy as np, patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> found = [([[0, 0.5, 0, 0, 1, 1]], np.array([[[1, 0, 0]]]))]
    >>> flip.deaugment(found, tta.Instances(), size=(1, 3))[0].masks.tolist()
    [[[False, False, True]]]

    The model may return `(boxes, masks)` for each image, PaddleDetection's `(bbox, bbox_num,
    mask)`, or SOLOv2's outputs. Objects are fused as `Boxes` are, with the same options, and the
    masks of those that become one are averaged by score.
    """

    max_batch = 1  # SOLOv2 answers for one image only, and others give whole masks for each object.

    def check(self, view: View) -> None:
        check_upright(view, "Instances")
        view.require_built_in("Instances")

    def bind(self, context: Context) -> BoundInstances:
        return BoundInstances(self, context)


class Objects:
    """The objects of one image, best first.

    `boxes` is `[N, 6]` of label, score, x1, y1, x2, y2. `masks` is `[N, H, W]` of booleans, and is
    made when it is first read. `patches()` gives each mask by its box, which takes far less memory.
    """

    def __init__(
        self, boxes: np.ndarray, sightings: Sequence[Sequence[Sighting]], size: Size | None
    ) -> None:
        self.boxes, self._sightings = boxes, sightings
        self.size: Size = size or ()

    def __len__(self) -> int:
        return len(self.boxes)

    def __repr__(self) -> str:
        return f"Objects({len(self)} in {' x '.join(map(str, self.size))})"

    def patches(self) -> Iterator[Patch]:
        """For each object: the top, the left and the pixels of the part that its mask reaches."""
        return (patches.draw(sightings, self.size) for sightings in self._sightings)

    @cached_property
    def masks(self) -> np.ndarray:
        masks = np.zeros((len(self), *self.size), bool)
        for mask, (top, left, pixels) in zip(masks, self.patches()):
            mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return masks

    def select(self, kept: np.ndarray) -> Objects:
        """The objects for which `kept`, an array of booleans, is true."""
        sightings = [self._sightings[index] for index in np.flatnonzero(kept).tolist()]
        return Objects(self.boxes[kept], sightings, self.size)

    def resized(self, size: Size) -> Objects:
        """The objects in the same image at another size."""
        x, y = np.divide(size, self.size)[::-1]
        boxes = (self.boxes * [1, 1, x, y, x, y]).astype(self.boxes.dtype)
        return self._moved(boxes, patches.scaling(x, y), size)

    def _moved(self, boxes: np.ndarray, matrix: np.ndarray, size: Size | None) -> Objects:
        sightings = [[one.moved(matrix) for one in group] for group in self._sightings]
        return Objects(boxes, sightings, size)


class BoundInstances(BoundDetections[Instances]):
    """Until undone, an `Objects` keeps the size of masks that must be fitted to the view."""

    def read(self, answer: Answer) -> list[Objects]:
        found = self.for_each_image(paddledetection.instances_by_image(answer), answer)
        has_own_pixels = answer.call and (
            answer.call.marker(ScaleFactor) or answer.call.marker(ImShape)
        )
        images = []
        for given, factor in zip(found, paddledetection.factors(answer.call, len(found))):
            objects = _objects(given)
            objects = objects.select(self.is_kept(objects.boxes))
            boxes = objects.boxes * [1, 1, *factor, *factor]
            size = None if has_own_pixels else objects.size
            images.append(objects._moved(boxes, patches.scaling(*factor), size))
        return images

    def undo(self, x: Sequence[Objects], route: Route) -> Undone:
        boxes, region = undo_boxes([objects.boxes for objects in x], route)
        images, back = [], route.undo_matrix()
        for objects, rows in zip(x, boxes):
            rows[:, 0] = self.swap_sides(rows[:, 0], route.view, ids=True)
            stretch = np.divide(route.trail[-1], objects.size or route.trail[-1])[::-1]
            moved = objects._moved(rows, back @ patches.scaling(*stretch), None)
            images.append(moved.select(has_area(rows)))
        return Undone(images, region)

    def restore(self, x: Sequence[Objects], route: Route) -> list[Objects]:
        images = self.undo(x, route).value
        return [
            Objects(one.boxes.astype("float32"), one._sightings, route.trail[0]) for one in images
        ]

    def merger(self) -> fusion.Fusion:
        return fusion.Fusion(partial(_fused, self.kind, self.context.size))

    def finish(self, x: Sequence[Objects]) -> list[Objects]:
        images = []
        for objects, (extent, factor) in zip(x, self.originals(len(x))):
            boxes = clipped(objects.boxes, extent) / [1, 1, *factor, *factor]
            size = tuple(np.floor(extent / factor + 0.5).astype(int).tolist()[::-1])
            moved = objects._moved(boxes.astype("float32"), patches.scaling(*1 / factor), size)
            images.append(moved.select(has_area(boxes)))
        return images


def _objects(given: Objects | paddledetection.Masked) -> Objects:
    """With one sighting for each object, in the pixels of the masks."""
    if isinstance(given, Objects):
        sightings = [[Sighting.of_patch(patch, given.size)] for patch in given.patches()]
        return Objects(given.boxes.astype("float64"), sightings, given.size)
    rows = arrays.to_numpy(given.rows).astype("float64")
    if not rows.size:
        return Objects(np.zeros((0, 6)), [], None)
    masks = _checked_masks(given.masks, len(rows))
    sightings = [[Sighting.of(mask)] for mask in masks]
    if given.lacks_boxes:
        rows = np.hstack([rows, [one.box for (one,) in sightings]])
    return Objects(rows, sightings, masks.shape[1:])


def _checked_masks(given: Array, count: int) -> np.ndarray:
    masks = arrays.to_numpy(given)
    masks = masks[:, 0] if masks.ndim == 4 and masks.shape[1] == 1 else masks
    if masks.ndim != 3 or len(masks) != count:
        raise ValueError(
            f"The masks of {count} objects must be [{count}, H, W], not {list(masks.shape)}."
        )
    if masks.dtype.kind == "f" and not 0 <= masks.min() <= masks.max() <= 1:
        raise ValueError("The masks of objects must be 0 and 1, or probabilities, and not logits.")
    return masks


def _fused(kind: Instances, size: Size, views: Sequence[fusion.Finding]) -> Objects:
    """One image's objects, from what each view found."""
    findings = [view._replace(rows=view.rows.boxes) for view in views]
    sightings = [group for view in views for group in view.rows._sightings]
    drawn = cache(lambda index: patches.draw(sightings[index], size))

    def agreement(pairs: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """By the masks, as the box around a piece of a bent object says little of the rest."""
        parts = ([drawn(i).within(box) for i in pair] for pair, box in zip(pairs.T, shared))
        return np.array([patches.iou(a, b) for a, b in parts])

    fused = kind.fused(findings, partial(fusion.Geometry, frame_of(size), agreement=agreement))
    groups: list[list[Sighting]] = [[] for _ in fused.rows]
    for group, target, strength in zip(sightings, fused.targets, fused.strengths):
        if target >= 0:
            # An object that was fused before has its score in its weights, which must count once.
            scale = strength / (max(one.weight for one in group) or 1)
            groups[target] += [one._replace(weight=one.weight * scale) for one in group]
    return Objects(fused.rows, groups, None)

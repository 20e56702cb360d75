"""Paddle's operators that make anchors, decode YOLO's boxes, and select boxes by NMS."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from .library import ops, ov
from .nodes import Node, ints, like, operator, rank, require, sides
from .tensors import meshgrid

OvTensor = Any  # An openvino.Tensor.


@operator("prior_box")
def prior_box(
    x: Node,
    image: Node,
    *,
    min_sizes: list[float],
    max_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[Node, Node]:
    """SSD's anchors at each cell, as corners in 0..1, and their variances."""
    ratios = [1.0]
    for ratio in aspect_ratios:
        if not np.isclose(ratios, ratio, 0, 1e-6).any():
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    extents = []
    for index, side in enumerate(min_sizes):
        found = [[side * ratio**0.5, side / ratio**0.5] for ratio in ratios]
        if max_sizes:
            square = [(side * max_sizes[index]) ** 0.5] * 2
            found.insert(1 if min_max_aspect_ratios_order else len(found), square)
        extents += found
    pixels, cells = (ops.convert(sides(y, [3, 2]), "f32") for y in (image, x))
    step = like([step_w, step_h], x) if step_w and step_h else ops.divide(pixels, cells)
    centre = ops.unsqueeze(ops.multiply(ops.add(_cells(x), like(offset, x)), step), ints(2))
    ends = [ops.add(centre, like(np.multiply(extents, half), x)) for half in (-0.5, 0.5)]
    corners = ops.concat([ops.divide(end, pixels) for end in ends], 3)
    spread = ops.broadcast(like(variances, x), ops.shape_of(corners))
    return ops.clamp(corners, 0, 1) if clip else corners, spread


def _cells(x: Node) -> Node:
    """The column and the row of each cell of a map, along a last axis."""
    lines = [ops.range(ints(0), sides(x, axis), ints(1), "f32") for axis in (2, 3)]
    return ops.concat([ops.unsqueeze(line, ints(2)) for line in meshgrid(lines)[::-1]], 2)


@operator("yolo_box")
def yolo_box(
    x: Node,
    image_size: Node,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1,
) -> tuple[Node, Node]:
    """Corners and scores for each anchor at each cell, or zeros where it sees no object."""
    cells = ops.convert(sides(x, [3, 2]), "f32")  # Across, then down.
    by_anchor = ops.concat([ints([0, len(anchors) // 2, 5 + class_num]), sides(x, [2, 3])], 0)
    x = ops.transpose(ops.reshape(x, by_anchor, True), ints([0, 1, 3, 4, 2]))
    shift, growth, objectness, classes = ops.variadic_split(x, 4, [2, 2, 1, class_num]).outputs()

    shift = ops.multiply(ops.sigmoid(shift), like(scale_x_y, x))
    shift = ops.add(shift, like((1 - scale_x_y) / 2, x))
    centre = ops.divide(ops.add(_cells(x), shift), cells)
    reach = like(np.reshape(anchors, (-1, 1, 1, 2)) / (2 * downsample_ratio), x)
    reach = ops.divide(ops.multiply(ops.exp(growth), reach), cells)

    pixels = ops.convert(ops.gather(image_size, ints(np.reshape([1, 0], (1, 1, 1, 2))), 1), "f32")
    low, high = (ops.multiply(end(centre, reach), pixels) for end in (ops.subtract, ops.add))
    if clip_bbox:
        low, high = ops.maximum(low, like(0, x)), ops.minimum(high, ops.add(pixels, like(-1, x)))

    objectness = ops.sigmoid(objectness)
    is_seen = ops.greater_equal(objectness, like(conf_thresh, x))

    def where_seen(values: Node, width: int) -> Node:
        return ops.reshape(ops.select(is_seen, values, like(0, x)), ints([0, -1, width]), True)

    scores = ops.multiply(objectness, ops.sigmoid(classes))
    return where_seen(ops.concat([low, high], 4), 4), where_seen(scores, class_num)


class NmsOptions(NamedTuple):
    """The operator's attributes, by Paddle's names."""

    score_threshold: float
    nms_top_k: int
    keep_top_k: int
    nms_threshold: float
    normalized: bool
    nms_eta: float
    background_label: int

    def rows(self, corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """One image's class, score and corners for each box that is kept, in order of class."""
        extents = corners[:, 2:] - corners[:, :2] + (0 if self.normalized else 1)
        # OpenCV would take any two boxes without an area for the same one.
        boxes = np.concatenate([corners[:, :2], extents.clip(1e-6)], 1).astype("float64")
        # Only better boxes decide a box's fate, so the weaker ones wait until they are needed.
        likely = scores[scores > self.score_threshold]
        count = 2 * self.keep_top_k if self.keep_top_k > 0 else len(likely)
        while True:
            is_all = count >= len(likely)
            is_in = scores > self.score_threshold if is_all else scores >= _nth(likely, count)
            labels, ids = self._kept(boxes, scores, is_in)
            if is_all or len(ids) >= self.keep_top_k:
                break
            count *= 4
        best = np.sort(_best(scores[labels, ids], self.keep_top_k))
        labels, ids = labels[best], ids[best]
        return np.column_stack([labels, scores[labels, ids], corners[ids]]).astype("float32")

    def _kept(self, boxes: np.ndarray, scores: np.ndarray, is_in: np.ndarray) -> np.ndarray:
        """The classes and the indices of the boxes that no better one of their class suppresses."""
        kept = [np.empty((0, 2), int)]
        for label in np.flatnonzero(is_in.any(1)):
            if label != self.background_label:
                found = self._of_one_class(boxes, scores[label], np.flatnonzero(is_in[label]))
                kept.append(np.stack([np.full_like(found, label), found], 1))
        return np.concatenate(kept).T

    def _of_one_class(self, boxes: np.ndarray, scores: np.ndarray, ids: np.ndarray) -> np.ndarray:
        ids = ids[_best(scores[ids], self.nms_top_k)]
        falling = np.arange(len(ids), 0, -1, dtype="float32")  # OpenCV needs only their order.
        kept = cv2.dnn.NMSBoxes(boxes[ids], falling, 0, self.nms_threshold, self.nms_eta)
        return ids[np.ravel(kept).astype(int)]


def _nth(scores: np.ndarray, count: int) -> float:
    """The lowest of the `count` highest scores."""
    return np.partition(scores, -count)[-count]


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest scores, best first, or of all if `count` is negative."""
    places = np.arange(len(scores))
    if 0 < count < len(scores):
        places = np.flatnonzero(scores >= _nth(scores, count))
    return places[np.argsort(-scores[places], kind="stable")][: count if count >= 0 else None]


_UNSET = NmsOptions._make([0] * len(NmsOptions._fields))
AttributeVisitor = Any  # An openvino.AttributeVisitor.


class PaddleNms(ov.Op):  # type: ignore[name-defined]
    """From a batch's corners and scores to its rows, and the number of them in each image.

    OpenVINO's own NMS crashes when many scores nearly tie.
    """

    def __init__(self, inputs: Sequence[Node] | None = None, options: NmsOptions = _UNSET) -> None:
        """OpenVINO makes one with no arguments when it loads a compiled model."""
        super().__init__(self, inputs)
        self.options = options

    def visit_attributes(self, visitor: AttributeVisitor) -> bool:
        """Writes the options into a compiled model that is saved, or reads them from one."""
        attributes = {"options": json.dumps(self.options)}
        visitor.on_attributes(attributes)
        self.options = NmsOptions(*json.loads(attributes["options"]))
        return True

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, ov.Type.f32, ov.PartialShape([-1, 6]))
        self.set_output_type(1, ov.Type.i32, ov.PartialShape([-1]))

    def clone_with_new_inputs(self, inputs: Sequence[Node]) -> PaddleNms:
        return PaddleNms(inputs, self.options)

    def has_evaluate(self) -> bool:
        return True

    def evaluate(self, outputs: Sequence[OvTensor], inputs: Sequence[OvTensor]) -> bool:
        found = list(map(self.options.rows, inputs[0].data, inputs[1].data))
        for tensor, result in zip(outputs, (np.concatenate(found), np.array([*map(len, found)]))):
            tensor.shape = result.shape
            tensor.data[...] = result
        return True


@operator("multiclass_nms3")
def multiclass_nms(
    boxes: Node,
    scores: Node,
    counts: Node,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Node, None, Node]:
    """The boxes' indices, which Paddle gives second, are left out."""
    require(counts is None and rank(scores) == 3, "the NMS of a two-stage detector")
    options = NmsOptions(
        score_threshold, nms_top_k, keep_top_k, nms_threshold, normalized, nms_eta, background_label
    )
    rows, numbers = PaddleNms([boxes, scores], options).outputs()
    return rows, None, numbers

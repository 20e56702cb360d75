"""Paddle's operator that decodes YOLO's boxes."""

from __future__ import annotations

import numpy as np

from .library import ops
from .nodes import Node, ints, like, operator, require, sides
from .shaping import meshgrid


@operator("yolo_box")
def yolo_box(
    x: Node,
    image_size: Node,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
) -> tuple[Node, Node]:
    """Corners and scores for each anchor at each cell, or zeros where it sees no object."""
    require(not iou_aware, "YOLO's boxes with a predicted overlap")
    cells = ops.convert(sides(x, [3, 2]), "f32")  # Across, then down.
    by_anchor = ops.concat([ints([0, len(anchors) // 2, 5 + class_num]), sides(x, [2, 3])], 0)
    x = ops.transpose(ops.reshape(x, by_anchor, True), ints([0, 1, 3, 4, 2]))
    shift, growth, objectness, classes = ops.variadic_split(x, 4, [2, 2, 1, class_num]).outputs()

    rows, columns = meshgrid([ops.range(ints(0), sides(x, at), ints(1), "f32") for at in (2, 3)])
    corner = ops.concat([ops.unsqueeze(line, ints(2)) for line in (columns, rows)], 2)
    shift = ops.multiply(ops.sigmoid(shift), like(scale_x_y, x))
    shift = ops.add(shift, like((1 - scale_x_y) / 2, x))
    centre = ops.divide(ops.add(corner, shift), cells)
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

"""How PaddleDetection's models are called, and how they answer.

They take `im_shape` and `scale_factor` beside the image. They return all of a batch's boxes in one
array with a count for each image, in the pixels of the image from before it was preprocessed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import arrays
from ..arrays import Array
from ..arrays.sizes import Size
from ..models.calls import Call, PerSample
from ..models.interface import Model
from ..views.geometry import Pad
from ..views.routes import Route
from .kind import Answer, bare, select

_SOLO_OUTPUTS = ("segm", "bbox_num", "cate_label", "cate_score")


def _keeps_frame(route: Route) -> bool:
    return all(isinstance(step, Pad) or not step.moves for step in route.view.steps)


def _unpadded(route: Route) -> Size:
    steps = route.view.steps
    ends_in_padding = steps and isinstance(steps[-1], Pad)
    return route.trail[-2] if ends_in_padding else route.trail[-1]


class ImShape(PerSample):
    """A view that moves pixels is shown as an image of its own, which ends before its padding."""

    title, optional = "im_shape", True

    def for_view(self, route: Route, channels_last: bool) -> Array:
        if _keeps_frame(route):
            return self.array
        return self.array * 0 + arrays.constant(_unpadded(route), self.array)


class ScaleFactor(PerSample):
    """Models round by it, so views of the image's size get the real one. Other views get 1."""

    title, optional = "scale_factor", True

    def for_view(self, route: Route, channels_last: bool) -> Array:
        return self.array if _unpadded(route) == route.trail[0] else self.array * 0 + 1


def mark_inputs(call: Call, model: Model) -> Call:
    markers = {marker.title: marker for marker in (ImShape, ScaleFactor)}
    names: dict[int | str, str] = {}  # Of the arguments that came by position.
    if 0 in call.extras:
        names.update(enumerate(model.extra_names()))
    extras = dict(call.extras)
    for key, value in call.extras.items():
        if marker := markers.get(names.get(key, str(key))):
            extras[key] = marker(value.value if isinstance(value, PerSample) else value)
    return call.with_extras(extras)


def given(call: Call | None, marker: type[PerSample]) -> np.ndarray | None:
    """`[B, 2]` of x and y, if the call has that input."""
    found = call.marker(marker) if call else None
    return None if found is None else arrays.to_numpy(found.array)[:, ::-1].astype("float64")


def factors(call: Call | None, count: int) -> np.ndarray:
    """`[B, 2]`: what a model divided its x and y by."""
    found = given(call, ScaleFactor)
    return np.ones((count, 2)) if found is None else found


def by_image(answer: Answer) -> Sequence[Array]:
    """A detector's rows for each image, in whichever of the usual forms it returns them."""
    output, key = answer.output, answer.key
    if isinstance(output, Mapping) and "bbox_num" in output and key in (None, "bbox"):
        return _split(bare(output["bbox"]), bare(output["bbox_num"]))
    if key in (None, 0) and _is_counted(output):
        return _split(bare(output[0]), bare(output[1]))
    if key is not None or isinstance(output, Mapping):
        output = select(output, key)
    found = bare(output)
    return [found] if arrays.is_array(found) and found.ndim < 3 else found


class Masked(NamedTuple):
    """One image's objects, as a model gave them."""

    rows: Array
    masks: Array
    lacks_boxes: bool = False  # Whether the rows end after the label and the score.


def instances_by_image(answer: Answer) -> Sequence[Any]:
    """For each image a `Masked`, or the `Objects` that another wrapper gave."""
    output = answer.output if answer.key is None else select(answer.output, answer.key)
    if isinstance(output, Mapping):
        names = ("bbox", "bbox_num", "mask") if "bbox" in output else _SOLO_OUTPUTS
        output = [select(output, name) for name in names]
    parts = [bare(part) for part in output] if isinstance(output, (list, tuple)) else [bare(output)]
    if not any(map(arrays.is_array, parts)):
        return [Masked(*part) if isinstance(part, (list, tuple)) else part for part in parts]
    ranks = [getattr(part, "ndim", None) for part in parts]
    if ranks == [2, 1, 3]:
        return list(map(Masked, _split(*parts[:2]), _split(parts[2], parts[1])))
    # SOLOv2's count may be a scalar, and some releases save its outputs by sorted key.
    if ranks in ([3, 1, 1, 1], [3, 0, 1, 1], [1, 1, 1, 3], [0, 1, 1, 3]):
        masks, _, labels, scores = parts if ranks[0] == 3 else [parts[3], *parts[:3]]
        rows = np.stack([arrays.to_numpy(labels), arrays.to_numpy(scores)], 1)
        return [Masked(rows, masks, lacks_boxes=True)]
    raise ValueError(
        "For Instances, the model must return (boxes, masks) for each image, (bbox, bbox_num, "
        f"mask), or SOLOv2's outputs, but it returned arrays with {ranks} axes."
    )


def _is_counted(output: object) -> bool:
    if not isinstance(output, (list, tuple)) or len(output) < 2:
        return False
    counts = arrays.to_numpy(bare(output[1]))
    return counts.ndim == 1 and counts.size > 0 and counts.dtype.kind in "iu"


def _split(boxes: Array, counts: Array) -> list[np.ndarray]:
    rows, ends = arrays.to_numpy(boxes), np.cumsum(arrays.to_numpy(counts))
    if ends[-1] not in (0, len(rows)):
        raise ValueError(f"bbox_num adds up to {ends[-1]}, but bbox has {len(rows)} rows.")
    return np.split(rows[: ends[-1]], ends[:-1])


def is_detection(rows: np.ndarray) -> np.ndarray:
    """A row that stands for "no box" has a label of -1 or, from the R-CNNs, a score of 0."""
    return ~(rows[:, 0] < 0) & (rows[:, 1] != 0)

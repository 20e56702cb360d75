"""Which model sees which view, in what order, and how many images share a call."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .. import arrays
from ..arrays import sizes
from ..arrays.compat import paddle
from ..arrays.sizes import Size
from ..merging.merge import Slot
from ..models.calls import Call
from ..models.interface import Model, image_spec
from ..models.specs import FIXED_SHAPE_REMEDIES
from ..views.geometry import Crop, Orient, Pad, Rescale
from ..views.routes import View

# The most pixels that share a model call, unless `max_batch` says otherwise.
GPU_PIXELS = 32 * 512 * 512
CPU_PIXELS = 4 * 224 * 224  # A larger batch is hardly faster, and slower once it leaves the cache.
GPU_BATCH = 32

Room = dict[tuple[int, Size], int]  # By member and size: the largest batch, once memory ran out.


class Pass(NamedTuple):
    """One forward pass, of one member on one distinct view. A single model is member 0."""

    view: View
    weight: float
    places: tuple[int, ...] = ()  # The positions in the policy of the views that it stands for.
    member: int = 0

    @property
    def slots(self) -> list[Slot]:
        return [(self.member, place) for place in self.places]

    def view_for(self, model: Model) -> View:
        """The view, after any preprocessing of the model's own."""
        if not model.before:
            return self.view
        return replace(self.view, steps=(*model.before, *self.view.steps))

    def size_for(self, model: Model, size: Size) -> Size:
        """What the model gets of an image of this size."""
        return self.view_for(model).predict(size).trail[-1]


def plan_passes(
    views: Sequence[View],
    weights: Sequence[float],
    pad: Pad | None = None,
    shares: Sequence[float] = (1,),
) -> list[Pass]:
    """Repeats run once. The plainest view leads, as its output settles the result's size."""
    places: dict[View, list[int]] = {}
    for place, view in enumerate(views):
        if weights[place]:
            places.setdefault(view, []).append(place)
    passes = [
        Pass(
            replace(view, steps=(*view.steps, pad)) if pad else view,
            share * sum(weights[place] for place in found),
            tuple(found),
            member,
        )
        for view, found in places.items()
        for member, share in enumerate(shares)
        if share
    ]
    return sorted(passes, key=lambda pass_: _distance_from_plain(pass_.view))


def _distance_from_plain(view: View) -> tuple[int, int, int]:
    """How far a view is from the plain image."""
    resampled = sum(isinstance(step, Rescale) or step.hides for step in view.steps)
    off_centre = sum(isinstance(s, Crop) and s.anchor != (0.5, 0.5) for s in view.steps)
    turned = sum(isinstance(s, Orient) and s.order != Orient().order for s in view.steps)
    return resampled + off_centre, turned, len(view.steps)


def batch_limit(model: Model, call: Call, size: Size, max_batch: int | None) -> int:
    """The most images in one model call. On a CPU, only a fast back end gains from a choice."""
    if max_batch is not None:
        return max_batch
    if _input_is_on_gpu(call) if model.on_gpu is None else model.on_gpu:
        return max(call.batch, min(GPU_BATCH, GPU_PIXELS // math.prod(size)))
    if not model.on_runtime:
        return call.batch
    fixed = [spec.shape[0] for spec in model.input_specs if spec.shape and spec.shape[0]]
    if fixed:
        return max(call.batch, *fixed)
    return max(CPU_PIXELS // math.prod(size), 1)


def _input_is_on_gpu(call: Call) -> bool:
    if arrays.on_host(call.source):
        return paddle.get_device() != "cpu"
    return not call.source.place.is_cpu_place()


def saved_size(model: Model, call: Call) -> tuple[int | None, ...]:
    """The sides that a model was saved for, with None for each that is free."""
    spec = image_spec(model.input_specs, call.extras)
    if spec is None or len(spec.shape) != call.image.ndim:
        return (None,) * len(call.size)
    given = arrays.move_axis(call.image, 1, -1).shape if call.channels_last else call.image.shape
    if not spec.has_layout_of(given, call.channels_last):
        raise ValueError(
            f"The images are {sizes.show(tuple(given))}, read with channels "
            f"{'last' if call.channels_last else 'first'}, but the model was saved for "
            f"{sizes.show(spec.shape)}. Give the images, and data_format, the model's layout."
        )
    return spec.shape[1:-1] if call.channels_last else spec.shape[2:]


def check_fit(model: Model, call: Call, by_size: Mapping[Size | None, Sequence[Pass]]) -> None:
    """Name every view that a model saved for a fixed size cannot take, before any has run."""
    saved = saved_size(model, call)
    if not any(saved):
        return
    misfits = [
        f"{pass_.view.name} ({sizes.show(size)})"
        for size, passes in by_size.items()
        if size and any(side not in (None, found) for side, found in zip(saved, size))
        for pass_ in passes
    ]
    if misfits:
        listing = "; ".join(misfits[:12]) + ("; ..." if len(misfits) > 12 else "")
        raise ValueError(
            f"The model was saved for a size of {sizes.show(saved)}, which {len(misfits)} view(s) "
            f"do not fit: {listing}. {FIXED_SHAPE_REMEDIES}"
        )

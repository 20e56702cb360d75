"""The one loop: show each view, run the model, undo its outputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .. import arrays
from ..arrays import sizes
from ..arrays.compat import paddle
from ..kinds.outputs import Key, Memo, Output
from ..models import interface as models
from ..models.calls import Call, Shown
from ..models.interface import ArrayLayer
from ..views.geometry import Crop, Orient, Pad, Rescale
from ..views.routes import Undone, View

# The most pixels that share a model call, unless `max_batch` says otherwise.
GPU_PIXELS = 32 * 512 * 512
CPU_PIXELS = 5 * 224 * 224
GPU_BATCH = 32


class Task(NamedTuple):
    """A distinct view, and the views of the policy that it stands for."""

    view: View
    weight: float
    places: tuple[int, ...]


class Pass(NamedTuple):
    task: Task
    outputs: list[Undone]


def plan(views: Sequence[View], weights: Sequence[float], multiple: int = 1) -> list[Task]:
    """Repeats run once. The plainest view leads, as its output settles the result's size."""
    places: dict[View, list[int]] = {}
    for place, view in enumerate(views):
        if weights[place]:
            places.setdefault(view, []).append(place)
    pad = (Pad(multiple),) if multiple > 1 else ()
    tasks = [
        Task(replace(view, steps=view.steps + pad), sum(weights[i] for i in found), tuple(found))
        for view, found in places.items()
    ]
    return sorted(tasks, key=lambda task: _departure(task.view))


def _departure(view: View) -> tuple[int, int, int]:
    """How far a view is from the plain image."""
    resampled = sum(isinstance(step, Rescale) or step.hides for step in view.steps)
    off_centre = sum(isinstance(s, Crop) and s.anchor != (0.5, 0.5) for s in view.steps)
    turned = sum(isinstance(s, Orient) and s.order != Orient().order for s in view.steps)
    return resampled + off_centre, turned, len(view.steps)


def batch_limit(call: Call, size: sizes.Size, max_batch: int | None) -> int:
    """The most images in one model call. On a CPU, only Paddle Inference gains from a choice."""
    if not call.divisible or arrays.tracing():
        return call.batch
    if max_batch is not None:
        return max_batch
    host = _on_cpu() if arrays.on_host(call.source) else call.source.place.is_cpu_place()
    if getattr(call.model, "on_gpu", not host):
        return max(call.batch, min(GPU_BATCH, GPU_PIXELS // math.prod(size)))
    if not isinstance(call.model, ArrayLayer) or call.model.takes_markers:
        return call.batch
    fixed = [spec.shape[0] for spec in call.model.input_specs if spec.shape and spec.shape[0]]
    return max(call.batch, *fixed) if fixed else max(1, CPU_PIXELS // math.prod(size))


def views_per_call(call: Call, limit: int) -> int:
    return max(1, limit // call.batch)


def _on_cpu() -> bool:
    return paddle.get_device() == "cpu"


@dataclass
class Engine:
    """Serves one call. Memory does not grow with the number of views."""

    outputs: Sequence[tuple[Key, Output]]
    memos: Sequence[Memo]
    max_batch: int | None = None

    def run(self, call: Call, tasks: Sequence[Task]) -> Iterator[Pass]:
        for group, limit in self._batches(call, tasks):
            views = [call.show(task.view) for task in group]
            limit = limit or batch_limit(call, views[0].route.trail[-1], self.max_batch)
            results = self._predict(call, views, limit)
            routes = [shown.route for shown in views]
            del views
            for index, (task, route) in enumerate(zip(group, routes)):
                rows = slice(index * call.batch, (index + 1) * call.batch)
                outputs = [
                    kind.undo(x[rows] if len(group) > 1 else x, route, memo)
                    for (_, kind), x, memo in zip(self.outputs, results, self.memos)
                ]
                yield Pass(task, outputs)
                outputs.clear()  # A large output must be gone before the next one is made.
            del results

    def _batches(self, call: Call, tasks: Sequence[Task]) -> Iterator[tuple[list[Task], int]]:
        """Views that share a call, and the most images in one: 0 until their size is known."""
        by_size: dict[Any, list[Task]] = {}
        tracing = arrays.tracing()
        for task in tasks:
            unknown = tracing or task.view.opaque
            size = None if unknown else task.view.predict(call.size).trail[-1]
            by_size.setdefault(size, []).append(task)
        _check_fit(call, by_size)
        for size, alike in by_size.items():
            limit = batch_limit(call, size, self.max_batch) if size else 0
            step = views_per_call(call, limit)
            for start in range(0, len(alike), step):
                yield alike[start : start + step], limit

    def _predict(self, call: Call, views: list[Shown], limit: int) -> list[Any]:
        if call.batch > limit:
            return self._predict_in_parts(call, views[0], limit)
        output, rows = call.run(views), len(views) * call.batch
        results = [kind.read(output, key, rows) for key, kind in self.outputs]
        for x in results if len(views) > 1 else ():
            if len(x) != rows:
                raise ValueError(
                    f"The model returned {len(x)} rows for {rows} images, so views cannot share a "
                    f"call. Pass max_batch={call.batch}."
                )
        return results

    def _predict_in_parts(self, call: Call, shown: Shown, step: int) -> list[Any]:
        count = math.ceil(call.batch / step)
        ends = [call.batch * index // count for index in range(count + 1)]
        parts = [
            self._predict(call.take(rows), [Shown(shown.image[rows], shown.route)], step)
            for rows in map(slice, ends, ends[1:])
        ]
        return [
            [x for part in pieces for x in part]
            if isinstance(pieces[0], list)
            else arrays.concat(pieces)
            for pieces in zip(*parts)
        ]


def _check_fit(call: Call, by_size: dict[Any, list[Task]]) -> None:
    """Name every view that a model saved for a fixed size cannot take, before any has run."""
    specs = [
        spec
        for spec in models.input_specs(call.model)
        if len(spec.shape) == call.image.ndim and spec.name not in call.extras
    ]
    if not specs or arrays.tracing():
        return
    given = arrays.move_axis(call.image, 1, -1).shape if call.channels_last else call.image.shape
    if not specs[0].has_layout_of(given, call.channels_last):
        raise ValueError(
            f"The images are {sizes.show(tuple(given))}, read with channels "
            f"{'last' if call.channels_last else 'first'}, but the model was saved for "
            f"{sizes.show(specs[0].shape)}. Give the images, and data_format, the model's layout."
        )
    saved = specs[0].shape[1:-1] if call.channels_last else specs[0].shape[2:]
    misfits = [
        f"{task.view.name} ({sizes.show(size)})"
        for size, tasks in by_size.items()
        if size and any(side not in (None, found) for side, found in zip(saved, size))
        for task in tasks
    ]
    if misfits:
        listing = "; ".join(misfits[:12]) + ("; ..." if len(misfits) > 12 else "")
        raise ValueError(
            f"The model was saved for a size of {sizes.show(saved)}, which {len(misfits)} view(s) "
            f"do not fit: {listing}. {models.FIXED_SHAPE_REMEDIES}"
        )

"""Scores a wrapper, its plain model and each of its views in one pass over labelled data."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from functools import partial

import cv2
import numpy as np

from .. import arrays
from ..engine.schedule import Pass
from ..kinds.kind import Key, Merging, Value
from ..merging.scores import require_numbers
from ..pipeline.images import Location
from ..pipeline.pipeline import Pipeline
from ..support import checks
from ..wrappers import TTAWrapper
from . import sensitivity
from .data import DataOrFiles, Groups, open_data, read_batches
from .measurements import Effort, Measurements, most_changed
from .metrics.counts import Counts
from .metrics.scorer import MetricLike, Scoring
from .passes import BatchRun, PassOutput, ViewSet, replay_early_exit, result_of, run_batches
from .report import Report
from .report.findings import Case

__all__ = ["Measurements", "evaluate", "measure"]

THUMBNAIL_SIDE = 160
_FIXED, _BROKEN = (0, 158, 115), (213, 94, 0)  # Told apart with any colour vision.


def evaluate(
    wrapper: TTAWrapper | Pipeline,
    data: DataOrFiles,
    *,
    labels: Location | None = None,
    metric: MetricLike = None,
    groups: Groups = None,
    class_names: Sequence[str] | None = None,
    ignore_index: int | None = None,
    pck_threshold: float = 0.05,
    output: Key = None,
    confidence: float = 0.99,
    progress: bool = True,
) -> Report:
    """Whether the wrapper does better than its model alone.

    >>> import numpy as np, patta as tta
    >>> images = np.random.default_rng(0).random((200, 3, 4, 4), "float32")
    >>> labels = images[:, :, 0, 0].argmax(1)
    >>> wrapper = tta.ClassificationTTAWrapper(lambda x: x[:, :, 0, 0], tta.HorizontalFlip())
    >>> report = evaluate(wrapper, [(images, labels)])
    >>> report.baseline, report.verdict
    (1.0, 'hurts')

    Args:
        wrapper: Any TTA wrapper, or a `Pipeline`.
        data: A `paddle.io.Dataset`, or batches of `(images, targets)` with optional names last.
            A model's other inputs go between the images and the targets. For a pipeline: the
            images, folders and list files that the command takes.
        labels: For a pipeline: the folder of masks, or the COCO file.
        metric: A name such as "f1", a class's such as "recall:cat", or a function of one image's
            prediction and target that is higher for better.
        groups: Which images belong together, such as the frames of one video: an entry for each
            image, or a function of its name. The interval then rests on whole groups.
        class_names: Names by class id, or by keypoint.
        ignore_index: The value of a mask's unlabelled pixels. By default it is the data set's own
            `ignore_index`, or else 255 where that cannot be a class or the foreground.
        pck_threshold: A point is right within this share of the image's longer side.
        output: The key of the output to score, if the wrapper has several.
        confidence: Of the gain's interval.
        progress: Show a bar in a terminal or a notebook.
    """
    return measure(**locals()).report()


def measure(
    wrapper: TTAWrapper | Pipeline,
    data: DataOrFiles,
    *,
    labels: Location | None = None,
    metric: MetricLike = None,
    groups: Groups = None,
    class_names: Sequence[str] | None = None,
    ignore_index: int | None = None,
    pck_threshold: float = 0.05,
    output: Key = None,
    confidence: float = 0.99,
    progress: bool = True,
) -> Measurements:
    """The part of `evaluate` that runs the model, which processes can share among them.

    The arguments are those of `evaluate`. `Measurements.combine` joins the results.
    """
    scoring = Scoring(metric, class_names, ignore_index, pck_threshold)
    wrapper, data, scoring = open_data(wrapper, data, labels, scoring)
    views = ViewSet(wrapper, output)
    weights = [view_passes[0].weight / views.plain[0].weight for view_passes in views.view_passes]
    found = Measurements(
        views=[(views.name_of(index), weight) for index, weight in enumerate(weights)],
        members=[(pass_.member, pass_.weight) for pass_ in views.plain],
        confidence=checks.number("confidence", confidence, 0.5, 0.999999),
        unlisted=getattr(data, "unlisted", 0),
    )
    batches = read_batches(data, views.plan, groups, "Evaluating", progress)
    run_batches(views, batches, scoring, partial(_measure_batch, found))
    return found


def _measure_batch(found: Measurements, run: BatchRun) -> None:
    """Score the plain model, each view, each member of an ensemble, and the whole."""
    found.scorer = run.scorer
    before = run.scorer.record(run.plain, run.truth)
    result, effort = _wrapper_result(run, *_score_views(found, run))
    after = run.scorer.record(result, run.truth)

    found.pixels.update(run.scorer.count_pixels(run.plain, run.truth))
    images = _middle_slice(arrays.to_numpy(run.batch.call.image), rank=4)
    _keep_cases(found, run, result, before, after)
    qualities = np.array([sensitivity.qualities(image) for image in images], "float64")
    if found.batches == 1:  # The first batch paid for warming the model up.
        found.effort = found.effort._replace(timed_images=0, plain_seconds=0, seconds=0)
    found.add(run.batch, before, after, qualities)
    found.effort = found.effort.plus(effort)


def _outputs_by_view(run: BatchRun) -> Iterator[list[PassOutput]]:
    """Only a single model's views share calls, so that one view's outputs are held at a time."""
    yield run.plain_outputs
    others = run.views.view_passes[1:]
    if len(run.views.members) > 1:
        yield from (list(run.outputs(view_passes)) for view_passes in others)
    else:
        yield from ([output] for output in run.outputs([pass_ for [pass_] in others]))


def _score_views(found: Measurements, run: BatchRun) -> tuple[Merging, dict[Pass, np.ndarray]]:
    """Score each view and member alone. Gives their merge, and what early exit needs."""
    views, scorer = run.views, run.scorer.for_score_only()
    merge, kept = run.bound.merger(), {}
    member_merges = {i: run.bound.merger() for i in views.members if len(views.members) > 1}
    for outputs in _outputs_by_view(run):
        first, (_, seen) = outputs[0]
        index = views.indices[first.view]
        x, seen = (run.merge_members(outputs), seen) if index else (run.plain, None)
        found.add_alone("view", index, scorer.record(x, run.truth, seen))
        for pass_, (x, seen) in outputs:
            if member_merges and index == 0:
                found.add_alone("baseline", pass_.member, scorer.record(x, run.truth))
            if not pass_.weight:
                continue
            with run.timed():
                merge.add(x, pass_.weight, seen, pass_.slots)
            if member_merges:
                member_merges[pass_.member].add(x, pass_.weight, seen, pass_.slots)
            if views.plan.early_exit is not None:
                kept[pass_] = x
    for member, own in member_merges.items():
        found.add_alone("score", member, scorer.record(result_of(own, run.bound), run.truth))
    return merge, kept


def _wrapper_result(
    run: BatchRun, merge: Merging, outputs: dict[Pass, np.ndarray]
) -> tuple[Value, Effort]:
    """What the wrapper would return, and what that would take."""
    plan, count = run.views.plan, run.batch.call.batch
    with run.timed():
        result = result_of(merge, run.bound)
    if plan.blends_tiles and run.bound.kind.merge_mode != "mean":
        # The wrapper merges each tile's views before it blends, and here the order matters.
        result = plan.merge(run.engine)[run.views.output_index].mean
    require_numbers(result)
    costs = {pass_: run.cost(pass_) for pass_ in plan.passes}
    effort = Effort(
        plain_passes=count * sum(map(run.model_calls, run.views.plain)),
        passes=count * sum(map(run.model_calls, plan.passes)),
        cost=count * sum(costs.values()),
        timed_images=count,
        plain_seconds=run.plain_seconds,
        seconds=run.seconds,
    )
    if plan.early_exit is None:
        return result, effort
    means, stages = replay_early_exit(outputs, costs, run.truth.bound.classes)
    stops = stages.stops(plan.early_exit)
    passes, cost = int(np.sum(stops[0] + 1)), float(stages.costs[stops].sum())
    seconds = effort.seconds * cost / effort.cost
    return means[stops], effort._replace(passes=passes, cost=cost, seconds=seconds)


def _keep_cases(
    found: Measurements, run: BatchRun, result: Value, before: Counts, after: Counts
) -> None:
    """Make thumbnails of those images that are among the most changed so far."""
    count, start = run.batch.call.batch, run.batch.start
    names = run.batch.names or [f"image {start + index}" for index in range(count)]
    for reading, scorer in enumerate(run.scorer.interpretations(found.pixels)):
        old, new = (scorer.image_scores(scorer.resolve(rows), count) for rows in (before, after))
        cases = list(map(Case, names, old.tolist(), new.tolist()))
        found.cases[reading] = most_changed(found.cases.get(reading, []) + cases)
        for index, case in enumerate(cases):
            if case in found.cases[reading]:
                case.note, pixels = scorer.change(run.plain, result, run.truth, index)
                case.thumbnail = _thumbnail(arrays.to_numpy(run.batch.call.image[index]), pixels)


def _middle_slice(x: np.ndarray, rank: int) -> np.ndarray:
    """Of a volume. An array of `rank` axes is flat already."""
    return x if x.ndim == rank else x[..., x.shape[-3] // 2, :, :]


def _thumbnail(image: np.ndarray, changes: np.ndarray | None) -> str:
    """Of a `[C, H, W]` image on any scale, with pixels tinted where `changes` is 1 or -1."""
    image = _middle_slice(image, rank=3)
    pixels = np.moveaxis(image[[0, 1, 2] if len(image) >= 3 else [0, 0, 0]], 0, -1)
    height, width = image.shape[1:]
    size = [max(round(side * THUMBNAIL_SIDE / max(height, width)), 1) for side in (width, height)]
    pixels = cv2.resize(np.ascontiguousarray(pixels, "float32"), size, interpolation=cv2.INTER_AREA)
    pixels = np.nan_to_num((pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1))
    if changes is not None:
        changes = cv2.resize(_middle_slice(changes, rank=2), size, interpolation=cv2.INTER_NEAREST)
        pixels[changes > 0], pixels[changes < 0] = _FIXED, _BROKEN
    _, jpeg = cv2.imencode(".jpg", pixels[..., ::-1].astype("uint8"))
    return base64.b64encode(jpeg.tobytes()).decode()

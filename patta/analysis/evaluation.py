"""Scores a wrapper, its plain model and each of its views in one pass over labelled data."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import arrays
from ..arrays.compat import paddle
from ..engine.looks import Look
from ..engine.loop import Engine
from ..kinds.kind import Key
from ..models.calls import Call
from ..support import checks
from ..wrappers import TTAWrapper
from . import batches, cases, sensitivity
from .batches import Batch
from .exits import Stages
from .measurements import Cost, Measurements, shares_right
from .metrics import CLASS, IMAGE, PREDICTED, Labels, Masks, Metric, Rows, Scorer, Truth
from .report import Report
from .subject import Subject

__all__ = ["Measurements", "evaluate", "measure"]


def evaluate(wrapper: TTAWrapper, data: Iterable[Any], **options: Any) -> Report:
    """Whether the wrapper does better than its model alone.

    >>> import numpy as np, patta as tta
    >>> images = np.random.default_rng(0).random((200, 3, 4, 4), "float32")
    >>> labels = images[:, :, 0, 0].argmax(1)
    >>> wrapper = tta.ClassificationTTAWrapper(lambda x: x[:, :, 0, 0], tta.HorizontalFlip())
    >>> report = evaluate(wrapper, [(images, labels)])
    >>> report.baseline, report.verdict
    (1.0, 'hurts')

    `data` yields `(images, targets)` or `(images, targets, names)`. The options are `measure`'s.
    """
    return measure(wrapper, data, **options).report()


def measure(
    wrapper: TTAWrapper,
    data: Iterable[Any],
    *,
    metric: Metric = None,
    class_names: Sequence[str] | None = None,
    ignore_index: int | None = 255,
    pck_threshold: float = 0.05,
    output: Key = None,
    confidence: float = 0.99,
    progress: bool = True,
) -> Measurements:
    """The part of `evaluate` that runs the model, which processes can share among them.

    `metric` is a name such as "f1", a class's such as "recall:cat", or a function of one image's
    prediction and target that is higher for better. `output` is the key of the one to score.
    """
    subject = Subject(wrapper, output)
    scorer = subject.scorer(metric, class_names, ignore_index, pck_threshold)
    views = [(task.view.name, task.weight) for task in (subject.plain, *subject.others)]
    found = Measurements(scorer, views, checks.number("confidence", confidence, 0.5, 0.999999))
    for index, batch in enumerate(batches.read(data, "Evaluating", progress)):
        with paddle.no_grad(), subject.plan.running(subject.plan.call(batch.images)) as engine:
            cost = _measure_batch(subject, engine, engine.call, batch, found)
        if index == 1:  # The first batch pays for warming the model up.
            found.cost = Cost(found.cost.passes)
        found.cost = found.cost.plus(cost)
    return found


def _measure_batch(
    subject: Subject, engine: Engine, call: Call, batch: Batch, found: Measurements
) -> Cost:
    scorer, threshold = found.scorer, subject.plan.early_exit
    truth = Truth(batch.targets, subject.kind, engine.bounds[subject.index], call.size)
    merge, kept = truth.bound.merger(), dict[Look, Any]()
    places = {task: place for place, task in enumerate([subject.plain, *subject.others])}
    seconds = np.zeros(len(places))
    # The baseline runs apart, so that its time is its own.
    for tasks in ([subject.plain], subject.others):
        started = time.perf_counter()
        for done in engine.run(tasks):
            task, (x, seen) = done.look, subject.output_of(done)
            if task.weight:
                merge.add(x, task.weight, seen, task.slots)
            seconds[places[task]] = time.perf_counter() - started
            rows = scorer.record(x, truth, seen)
            found.add_view(places[task], rows)
            if task is subject.plain:
                plain, before = x, rows
            if threshold is not None:
                kept[task] = x
            started = time.perf_counter()
    merged, passes = subject.result_of(merge), len(subject.plan.looks) * call.batch
    spent = time.perf_counter() - started + seconds[0 if subject.plain.weight else 1 :].sum()
    if threshold is not None:
        outputs = {task: kept[task] for task in subject.plan.looks}
        merged, used = Stages.of(outputs, truth.bound.classes).exit(threshold)
        spent, passes = spent * used.sum() / passes, int(used.sum())
    after = scorer.record(merged, truth)

    images = cases.flat(arrays.to_numpy(call.image), 4)
    names = batch.names or [f"image {batch.start + index}" for index in range(call.batch)]
    shares = (shares_right(rows, call.batch).tolist() for rows in (before, after))
    new = list(map(cases.Case, names, *shares))
    found.cases = cases.strongest(found.cases + new)
    for index, case in enumerate(new):
        if case in found.cases:
            case.note = _note(scorer, truth, index, before, after)
            case.thumbnail = cases.thumbnail(
                images[index], _changes(scorer, truth, index, plain, merged)
            )
    found.add(batch.names, before, after, [sensitivity.qualities(image) for image in images])
    return Cost(passes, call.batch, float(seconds[0]), float(spent))


def _note(scorer: Scorer, truth: Truth, image: int, *results: Rows) -> str:
    if not isinstance(scorer, Labels):
        return ""
    answers = (rows[(rows[:, IMAGE] == image) & (rows[:, PREDICTED] > 0)] for rows in results)
    return " → ".join(scorer.name_of(int(rows[0, CLASS])) for rows in answers)


def _changes(scorer: Scorer, truth: Truth, image: int, *outputs: Any) -> np.ndarray | None:
    """1 where a pixel was fixed, and -1 where one was broken."""
    if not isinstance(scorer, Masks):
        return None
    (old, target, kept), (new, _, _) = (scorer.compare(x, truth, image) for x in outputs)
    return ((new == target).astype("float32") - (old == target)) * kept

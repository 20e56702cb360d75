"""Scores a wrapper, its plain model and each of its views in one pass over labelled data."""

from __future__ import annotations

from collections.abc import Sequence

from ..kinds.kind import Key
from ..pipeline.images import Location
from ..pipeline.pipeline import Pipeline
from ..support import checks
from ..wrappers import TTAWrapper
from . import batches, sources
from .batch_run import BatchRun
from .batches import Groups
from .measurements import Effort, Measurements
from .metrics.scorer import Metric, Scoring
from .report import Report
from .sources import DataOrFiles
from .subject import Subject

__all__ = ["Measurements", "evaluate", "measure"]


def evaluate(
    wrapper: TTAWrapper | Pipeline,
    data: DataOrFiles,
    *,
    labels: Location | None = None,
    metric: Metric = None,
    groups: Groups = None,
    class_names: Sequence[str] | None = None,
    ignore_index: int | None = 255,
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
        ignore_index: The value of a mask's unlabelled pixels.
        pck_threshold: A point is right within this share of the image's longer side.
        output: The key of the output to score, if the wrapper has several.
        confidence: Of the gain's interval.
        progress: Show a bar in a terminal or a notebook.
    """
    return measure(
        wrapper,
        data,
        labels=labels,
        metric=metric,
        groups=groups,
        class_names=class_names,
        ignore_index=ignore_index,
        pck_threshold=pck_threshold,
        output=output,
        confidence=confidence,
        progress=progress,
    ).report()


def measure(
    wrapper: TTAWrapper | Pipeline,
    data: DataOrFiles,
    *,
    labels: Location | None = None,
    metric: Metric = None,
    groups: Groups = None,
    class_names: Sequence[str] | None = None,
    ignore_index: int | None = 255,
    pck_threshold: float = 0.05,
    output: Key = None,
    confidence: float = 0.99,
    progress: bool = True,
) -> Measurements:
    """The part of `evaluate` that runs the model, which processes can share among them.

    The arguments are those of `evaluate`. `Measurements.combine` joins the results.
    """
    wrapper, data, class_names = sources.opened(wrapper, data, labels, class_names)
    subject = Subject(wrapper, output)
    scoring = Scoring(metric, class_names, ignore_index, pck_threshold)
    views = [
        (subject.name_of(look.view), look.weight / subject.plain[0].weight)
        for look, *_ in subject.looks
    ]
    members = [(look.member, look.weight) for look in subject.plain]
    found = Measurements(views, members, checks.number("confidence", confidence, 0.5, 0.999999))
    for index, batch in enumerate(batches.read(data, subject.plan, groups, "Evaluating", progress)):
        if index == 1:  # The first batch pays for warming the model up.
            found.effort = Effort(found.effort.passes, found.effort.cost)
        with subject.plan.running(batch.call) as engine:
            BatchRun(subject, engine, batch, found, scoring).run()
    return found

"""`patta evaluate` and `patta tune`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .. import api, arrays
from ..analysis.evaluation import Measurements, measure
from . import inputs, labels, terminal
from .annotations import with_annotations
from .batches import Failures, Item, batches, share_of
from .images import read_mask
from .inputs import Sample
from .job import Job
from .options import ImageOptions, LabelOptions, ModelOptions, Task
from .preprocessing import Frame
from .ranks import Ranks
from .store import check_target


class Labelled:
    """This rank's batches of images, targets and names. They are read anew on every pass."""

    def __init__(self, job: Job, options: LabelOptions, ranks: Ranks) -> None:
        self.job, self.options, self.failures = job, options, Failures()
        _, samples = inputs.find(job.images.inputs, job.images.root)
        names: Sequence[str] = job.class_names
        if job.task is Task.segment:
            samples = labels.with_masks(samples, options.labels)
        elif job.task is not Task.classify:
            boxes = job.task is Task.detect
            samples, names = with_annotations(samples, options.labels, names, boxes)
        elif options.labels:
            raise ValueError("Leave out --labels: classes come from subfolders or a list.")
        else:
            count = self._class_count(samples)
            samples, names = labels.with_classes(samples, job.images.inputs, names, count)
        self.chunks = share_of(samples, job.images.batch_size, ranks)
        self.keywords: dict[str, Any] = {
            "metric": options.metric,
            "class_names": list(names) or None,
            "ignore_index": options.ignore_index,
            "progress": False,
        }

    def _class_count(self, samples: Sequence[Sample]) -> int | None:
        """From the first image that can be read; None if the model returns class ids."""
        for sample in samples:
            with suppress(Exception):  # The pass itself names the images that fail.
                x, _ = self.job.arguments([self.job.load(sample)])
                break
        else:
            return None
        scores = self.job.unkeyed(self.job.wrapper(x))
        return max(scores.shape[-1], 2) if arrays.is_float(scores) else None

    def _load(self, sample: Sample) -> Item:
        item = self.job.load(sample)
        return item._replace(extra=self._target(sample.label, item.frame))

    def _target(self, label: Any, frame: Frame) -> Any:
        """A label in the terms of the model's output."""
        task = self.job.task
        expected: Any = {Task.classify: int, Task.segment: str}.get(task, np.ndarray)
        if not isinstance(label, expected):
            raise ValueError(f"It has no label for --task {task.value}.")
        if task is Task.segment:
            mask = read_mask(label, self.job.images.max_pixels)
            if mask.shape != frame.size:
                raise ValueError(f"Its size is {frame.size}, but its mask's is {mask.shape}.")
            margins = [(0, whole - side) for whole, side in zip(frame.padded, mask.shape)]
            return np.pad(mask, margins, constant_values=self.options.ignore_index)
        if task is Task.detect:
            return label / [1, *frame.scale, *frame.scale]
        if task is Task.keypoints:
            if len(label) != 1:
                raise ValueError(f"It has {len(label)} sets of keypoints, but the model gives one.")
            factor, offset = self.job.point_terms(frame)
            return (label[0] - [*offset, 0]) / [*factor, 1]
        return label

    def __iter__(self) -> Iterator[tuple[Any, list[Any], list[str]]]:
        for batch in batches(self.chunks, self._load, self.failures, "Measuring"):
            x, extras = self.job.arguments(batch)
            images = {"image": x, **extras} if extras else x
            yield images, [item.extra for item in batch], [item.sample.name for item in batch]


def evaluate(
    model: ModelOptions,
    images: ImageOptions,
    options: LabelOptions,
    policy: str,
    out: Path | None,
    overwrite: bool,
) -> None:
    ranks = Ranks()
    job = Job(model, policy, images)
    ranks.agree(job.fingerprint(), "model and options")
    if out:
        check_target(out, (".json", ".html"), overwrite, [*job.files, options.labels])
    data = Labelled(job, options, ranks)
    parts = ranks.gather(measure(job.wrapper, data, **data.keywords))
    data.failures.gather(ranks)
    if not ranks.leads:
        return
    report = Measurements.combine(parts).report()
    terminal.say(report)
    if out:
        report.save(out)
        terminal.say(f"The report is in {out}.")
    data.failures.exit_if_any()


def tune(
    model: ModelOptions,
    images: ImageOptions,
    options: LabelOptions,
    policy: str,
    max_views: int,
    out: Path,
    overwrite: bool,
) -> None:
    ranks = Ranks()
    if ranks.count > 1:
        raise ValueError("tune runs in one process. Start it without the launcher.")
    job = Job(model, policy, images)
    check_target(out, (".json",), overwrite, [*job.files, options.labels])
    data = Labelled(job, options, ranks)
    tuned = api.tune(job.wrapper, data, max_views, **data.keywords)
    terminal.say(tuned.tuning)
    api.save_policy(tuned, out)
    terminal.say(f"Use it with --tta {out}")
    data.failures.exit_if_any()

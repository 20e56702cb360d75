"""A model, its preprocessing and its views as one function from image files to results."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Union, cast

import numpy as np

from ..engine.sweep import Tiling
from ..kinds.kind import Pairs
from ..merging.merge import MergeMode
from ..merging.scores import Activation, Threshold
from ..policies.policy import PolicyLike, Views
from ..support import checks
from ..wrappers import TTAWrapper
from . import inputs
from .bands import Bands
from .building import alias_text, colours, cropping
from .building.members import Members, ModelOrPath, Runtime
from .building.overrides import Overrides, Sides, as_size
from .building.wrapping import Wrapping, fit_members
from .feed import Feed
from .folders import FolderRun, Summary
from .images import InMemory, Location
from .inputs import Locations, Sample, as_paths
from .job import Job
from .labelled import Labelled
from .labels import find as find_labels
from .options import MAX_PIXELS, OVERLAP, option
from .preprocessing import Centre, Numbers
from .ranks import Ranks
from .reader import Reader
from .reporting import OnError, Reporter
from .result import Result
from .scenes.scene_results import ready
from .tasks import check_options

Input = Union[Location, InMemory]


class Pipeline:
    """Runs a model with TTA on image files, and answers in each image's own pixels.

    >>> import numpy as np
    >>> pipeline = Pipeline(lambda x: x, "hflip", task="segment", mean=0, std=1)
    >>> pipeline(np.uint8([[[9, 0, 0], [0, 0, 9]]])).value.tolist()
    [[0, 2]]

    The config that PaddleSeg, PaddleClas or PaddleDetection exported beside the model gives the
    task, the preprocessing and the class names. The keywords are the command's flags.

    Args:
        model: A saved model's path, a loaded model, a Layer, or a list or `Ensemble` of them.
            Each member is preprocessed as its own config says.
        transforms: A policy, a policy file's path, or aliases such as "hflip+multiscale".
        task: "classify", "score", "segment", "detect", "instances", "rotated", "keypoints",
            "pose", "restore", "matte", "depth" or "flow". `Result` says what each gives.
        config: A config that is not beside the model.
        no_config: Ignore the config beside the model.
        mean, std: For `(pixel / 255 - mean) / std`: one value, or one for each channel.
        resize: A side, or a height and a width, in place of the config's resizes and crop.
        resize_short: The same, but for the short side, with the ratio kept.
        crop: The size of a classifier's central crop, after the resize.
        bgr: The model takes blue first.
        bands: Which bands the model gets, in order. They count from 1.
        max_value: The number that stands for 1, in place of 255 or 65535. Floats need it.
        after: The second date, for change detection: a file, or a folder with the inputs' names.
        tile: Run a segmenter or a detector on tiles of this size, from the full-size image.
        overlap: Of tiles: pixels, or a fraction if below 1.
        class_names: The names, or a text file with one on each line.
        merge: A wrapper's `merge_mode`.
        activation, early_exit, pad_to_multiple: As in `TTAWrapper`.
        multi_label, threshold, flip_pairs, scaled, iou_threshold, value_range: As in the task's
            kind, such as `Mask`.
        score_floor: Leave out each view's boxes below this score, before they are fused.
        channels_last: The model's maps are `[B, H, W, C]`, though its graph does not show it.
        output_index: Which of several outputs to use.
        uncertainty: Also measure how far the views disagree.
        top_k: How many classes a result draws and lists.
        min_score: Leave out fused boxes below this score.
        save_scores: `save` also writes the merged scores of classes, as .npy files.
        rle: A segmenter's rows hold each class's mask as runs.
        any_size: Ignore the height and width that the model was saved for.
        backend, device, threads, precision: As in `load_model`, for models given by path.
        root: Where the paths in a list of images start, if not in its own folder.
        max_pixels: Refuse a larger file before it is decoded.
        batch_size: The most images in a batch.
    """

    __slots__ = ("_job", "_root")  # So that setting an option afterwards is an error.

    def __init__(
        self,
        model: ModelOrPath | Sequence[ModelOrPath],
        transforms: PolicyLike | Location,
        *,
        task: str | None = None,
        config: Location | None = None,
        no_config: bool = False,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        resize: Sides | None = None,
        resize_short: int | None = None,
        crop: Sides | None = None,
        bgr: bool = False,
        bands: Sequence[int] | None = None,
        max_value: float | None = None,
        after: Location | None = None,
        tile: Sides | None = None,
        overlap: float = OVERLAP,
        class_names: Sequence[str] | Location | None = None,
        merge: MergeMode | None = None,
        activation: Activation = None,
        early_exit: bool | float = False,
        pad_to_multiple: int | None = None,
        multi_label: bool = False,
        threshold: Threshold | None = None,
        flip_pairs: Pairs | None = None,
        scaled: bool = False,
        channels_last: bool = False,
        iou_threshold: float | None = None,
        score_floor: float | None = None,
        value_range: Sequence[float] | None = None,
        output_index: int | None = None,
        uncertainty: bool = False,
        top_k: int = 1,
        min_score: float = 0,
        save_scores: bool = False,
        rle: bool = False,
        any_size: bool = False,
        backend: str = "auto",
        device: str | None = None,
        threads: int | None = None,
        precision: str = "fp32",
        root: Location | None = None,
        max_pixels: int = MAX_PIXELS,
        batch_size: int = 8,
    ) -> None:
        if transforms is None:
            raise TypeError(
                'transforms must be a policy, a policy file or aliases such as "hflip", not None. '
                'For the plain model, give "none".'
            )
        if tile is None and overlap != OVERLAP:
            raise ValueError(f"{option('overlap')} is that of tiles, so it needs {option('tile')}.")
        runtime = Runtime(backend, device, threads, precision)
        members = Members.open(model, runtime, any_size, config, no_config)
        if alias_text.is_file(transforms):
            members = members.chosen_by(cast(Location, transforms))
        wrapping = Wrapping(
            merge, activation, flip_pairs, early_exit, scaled, multi_label, threshold, output_index,
            pad_to_multiple, iou_threshold, score_floor, value_range, channels_last or None,
        )  # fmt: skip
        overrides = Overrides(
            mean, std, resize, resize_short, crop, bgr, tile is not None, max_value
        )
        wrapper, task_type = wrapping.build(members, transforms, task, overrides)
        extras, normalize = task_type.extra_inputs, overrides.normalize(members.each[0].config)
        taken = Bands.of(members.channels(extras, normalize), bands, max_value)
        later = None if after is None else os.path.abspath(after)
        max_pixels = checks.whole("max_pixels", max_pixels)
        reader = Reader(taken, max_pixels, members.second_input(extras), later, normalize.bgr)
        layouts = members.layouts(extras, any_size, taken.channels or 3)
        wrapper.data_format = layouts[0].data_format

        steps = [overrides.steps(member.config, layouts[0].channels) for member in members]
        crops = any(isinstance(step, Centre) for step in itertools.chain(*steps))
        wanted = {"uncertainty": uncertainty, "save_scores": save_scores, "rle": rle}
        asked = {"tile": tile, "crop": crops, "top_k": top_k != 1, "min_score": min_score, **wanted}
        check_options(task_type, filter(asked.get, asked))
        normalizes = frozenset(overrides.normalize(member.config) for member in members)
        if not alias_text.is_file(transforms):  # A file's views stay as they were measured.
            wrapper.transforms = colours.on_true_colours(wrapper.transforms, normalizes)
        steps = cropping.leave_to_views(wrapper, transforms, steps) if crop is None else steps
        tiling = None if tile is None else Tiling.of(as_size("tile", tile), overlap, None)
        has_extras = bool(extras or reader.second)
        preprocessing, layout = fit_members(wrapper, members, layouts, steps, tiling, has_extras)

        own_task = task_type(
            wrapper,
            _names(class_names) or members.class_names(),
            checks.whole("top_k", top_k),
            checks.number("min_score", min_score, 0, 1),
            channels=layout.channels,
            bgr=normalize.bgr,
            **wanted,
        )
        feed = Feed(preprocessing, layout, extras, reader, checks.whole("batch_size", batch_size))
        settings = {
            "options": (task_type.name, wrapping, tiling, any_size, precision),
            "config": [(m.config.pad_to_multiple, m.config.kind_options) for m in members],
            "preprocessing": (steps, taken, reader.after),
            "class names": own_task.class_names,
            "outputs": (wanted, top_k, min_score),
        }
        self._job = Job(members.each, own_task, feed, normalizes, settings)
        self._root = None if root is None else Path(root)

    @property
    def wrapper(self) -> TTAWrapper:
        """What runs on the preprocessed images."""
        return self._job.task.wrapper

    @property
    def class_names(self) -> tuple[str, ...]:
        """By class id; empty if neither the config nor the options name them."""
        return self._job.task.class_names

    @property
    def tuning(self) -> Any:
        """How the views were judged, if `tune` chose them."""
        return self.wrapper.tuning

    def __call__(self, image: Input, after: Input | None = None) -> Result:
        """The result for a file, a Pillow image or an `[H, W, C]` array, and its second date."""
        if isinstance(image, (str, os.PathLike)):
            if os.path.isdir(image):
                raise IsADirectoryError(f"{image} is a folder. Give it to map() or to save().")
            sample = Sample(os.path.abspath(image), "", "")
        else:
            sample = Sample("", "The image", "", pixels=image)
        later = os.path.abspath(after) if isinstance(after, (str, os.PathLike)) else after
        chunks = [[sample._replace(after=later)]]
        (result,) = self._job.stream(chunks, lambda _, result: ready(result), Reporter())
        return result

    def map(
        self,
        inputs: Input | Iterable[Input],
        *,
        on_error: OnError = None,
    ) -> Iterator[Result]:
        """The results for images, folders and list files, with the next images read meanwhile.

        They come in the order given, and by name within a folder or a list file. An image that
        fails raises an error, unless `on_error` is there to be called with its name and the error.
        """
        samples = self._samples(inputs)
        chunks = iter(lambda: list(itertools.islice(samples, self._job.feed.batch_size)), [])
        return self._job.stream(chunks, lambda _, result: ready(result), Reporter(on_error))

    def _samples(self, given: Input | Iterable[Input]) -> Iterator[Sample]:
        is_one = isinstance(given, (str, os.PathLike)) or not isinstance(given, Iterable)
        is_one = is_one or (isinstance(given, np.ndarray) and given.ndim < 4)
        many: Any = [given] if is_one else given
        for index, each in enumerate(many):
            if not isinstance(each, (str, os.PathLike)):
                # A copy, since a video reader may fill the same buffer with its next frame.
                yield Sample("", f"Image {index}", "", pixels=copy.copy(each))
            elif os.path.exists(each):
                yield from inputs.find([Path(each)], self._root)[1]
            else:
                yield Sample(os.path.abspath(each), "", "")

    def save(
        self,
        inputs: Locations,
        out: Location,
        *,
        format: str = "csv",
        coco: Location | None = None,
        overlay: bool = False,
        overwrite: bool = False,
        on_error: OnError = None,
    ) -> Path:
        """Write what `patta predict` writes, or resume it, and give the table's path.

        `coco` is an annotation file, with whose ids `out` also gets COCO's results.json. An image
        that fails raises an error, unless `on_error` is there, as for `map`.
        """
        ids = None if coco is None else Path(coco)
        run = FolderRun(self._job, self._root, overlay, Ranks(), Reporter(on_error), ids)
        return cast(Summary, run.write(as_paths(inputs), Path(out), format, overwrite)).table

    def labelled(
        self,
        images: Locations,
        labels: Location | None = None,
        *,
        reporter: Reporter | None = None,
        ranks: Ranks | None = None,
    ) -> Labelled:
        """The batches that `evaluate` and `tune` read, from what the command takes."""
        paths = as_paths(images)
        _, samples = inputs.find(paths, self._root)
        count = partial(self._job.count_classes, samples)
        path = None if labels is None else Path(labels)
        found = find_labels(self._job.task, samples, paths, path, count)
        ranks = ranks or Ranks()
        chunks = ranks.share(found.samples, self._job.feed.batch_size)
        return Labelled(self._job, chunks, found, reporter or Reporter(), ranks)

    def with_wrapper(self, wrapper: TTAWrapper) -> Pipeline:
        """A copy that runs another wrapper of the same model, such as a tuned one."""
        other = copy.copy(self)
        other._job = replace(self._job, task=replace(self._job.task, wrapper=wrapper))
        return other


def on_true_colours(pipeline: Pipeline, policy: Views) -> Views:
    """The policy, with its changes of colour made on the pixels before they were normalised."""
    return colours.on_true_colours(policy, pipeline._job.normalizes)


def job_of(pipeline: Pipeline) -> Job:
    return pipeline._job


def _names(given: Sequence[str] | Location | None) -> tuple[str, ...]:
    if isinstance(given, (str, os.PathLike)):
        return inputs.class_names(Path(given))
    return () if given is None else tuple(map(str, given))

"""A model, its preprocessing and its views as one function from image files to results."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Union, cast

import numpy as np

from ..kinds.kind import Pairs
from ..merging.merge import MergeMode
from ..merging.scores import Activation, Threshold
from ..policies.policy import PolicyLike, Views, as_policy
from ..wrappers import TTAWrapper, plan_of
from . import inputs, policy
from .batching import HeldError, bursts, chunked
from .build import build
from .folder import Folder, Summary
from .images import InMemory, Location
from .inputs import Locations, Sample, as_paths
from .labelled import Labelled
from .labels import find as find_labels
from .members import ModelOrPath
from .options import MAX_PIXELS, OVERLAP, Options, Sides
from .preprocessing import Numbers
from .ranks import Ranks
from .reporter import OnError, Reporter
from .result import Result, SceneResult
from .run import Runner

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
        crop: A classifier's centre crop, after the resize. It is the plain view, and the other
            views are cut from before it.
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

    __slots__ = ("_runner",)  # So that setting an option afterwards is an error.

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
        keywords = locals()
        if transforms is None:
            raise TypeError(
                'transforms must be a policy, a policy file or aliases such as "hflip", not None. '
                'For the plain model, give "none".'
            )
        options = Options(**{field.name: keywords[field.name] for field in fields(Options)})
        self._runner = build(model, transforms, options)

    @property
    def wrapper(self) -> TTAWrapper:
        """What runs on the preprocessed images."""
        return self._runner.wrapper

    @property
    def class_names(self) -> tuple[str, ...]:
        """By class id; empty if neither the config nor the options name them."""
        return self._runner.task.class_names

    @property
    def tuning(self) -> Any:
        """How the views were judged, if `tune` chose them."""
        return self.wrapper.tuning

    def __call__(self, image: Input, after: Input | None = None) -> Result:
        """The result for a file, a Pillow image or an `[H, W, C]` array, and its second date."""
        if isinstance(after, (str, os.PathLike)):
            after = os.path.abspath(after)
        if not isinstance(image, (str, os.PathLike)):
            sample = Sample("", "The image", "", pixels=image, after=after)
        elif os.path.isdir(image):
            raise IsADirectoryError(f"{image} is a folder. Give it to map() or to save().")
        else:
            sample = Sample(os.path.abspath(image), "", "", after=after)
        (result,) = self._runner.run([[sample]], _run_if_small, Reporter())
        return result

    def map(self, inputs: Input | Iterable[Input], *, on_error: OnError = None) -> Iterator[Result]:
        """The results for images, folders and list files, with the next images read meanwhile.

        They come in the order given, and by name within a folder or a list file. An image that
        fails raises an error, unless `on_error` is there to be called with its name and the error.
        A source that keeps it waiting, such as a camera, gets each result before its next frame.
        """
        held, reporter = HeldError(), Reporter(on_error)
        samples = held.until_error(self._samples(inputs))
        is_stream = isinstance(inputs, Iterable) and not isinstance(inputs, Sized)
        runs = bursts(samples) if is_stream else iter([samples])
        for burst in runs:
            chunks = chunked(burst, self._runner.options.batch_size)
            yield from self._runner.run(chunks, _run_if_small, reporter)
        held.release()

    def _samples(self, given: Input | Iterable[Input]) -> Iterator[Sample]:
        is_image = isinstance(given, np.ndarray) and given.ndim < 4
        is_one = (
            is_image or isinstance(given, (str, os.PathLike)) or not isinstance(given, Iterable)
        )
        for index, each in enumerate(cast(Iterable[Input], [given] if is_one else given)):
            if not isinstance(each, (str, os.PathLike)):
                # A copy, since a video reader may fill the same buffer with its next frame.
                yield Sample("", f"Image {index}", "", pixels=copy.copy(each))
            elif os.path.exists(each):
                _, found = inputs.find([Path(each)], self._runner.root)
                yield from found
            else:  # It fails in its turn, like any image that cannot be read.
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
        that fails raises an error, unless `on_error` is there, as for `map`. Only a saved model
        can resume, as Python code cannot be compared with an earlier run's.
        """
        folder = Folder(Path(out), self._runner, overlay, Ranks(), Reporter(on_error))
        annotations = None if coco is None else Path(coco)
        return cast(Summary, folder.write(as_paths(inputs), format, annotations, overwrite)).table

    def labelled(
        self,
        images: Locations,
        labels: Location | None = None,
        *,
        reporter: Reporter | None = None,
        ranks: Ranks | None = None,
    ) -> Labelled:
        """The batches that `evaluate` and `tune` read, from what the command takes."""
        runner, paths, ranks = self._runner, as_paths(images), ranks or Ranks()
        _, samples = inputs.find(paths, runner.root)
        path = None if labels is None else Path(labels)
        found = find_labels(
            runner.task, samples, paths, path, partial(runner.count_classes, samples)
        )
        chunks = ranks.share(found.samples, runner.options.batch_size)
        return Labelled(runner, chunks, found, reporter or Reporter(), ranks)

    def with_wrapper(self, wrapper: TTAWrapper) -> Pipeline:
        """A copy that runs another wrapper of the same model, such as a tuned one.

        The wrapper takes the preprocessed images. Its changes of colour are made to true colours.
        """
        given = as_policy(wrapper.transforms)
        views = on_true_colours(self, given)
        if views is not given:
            tuning = wrapper.tuning
            wrapper = wrapper.with_views(
                views, weights=wrapper.weights, early_exit=wrapper.early_exit
            )
            wrapper.tuning = tuning
        task = replace(self._runner.task, kind=plan_of(wrapper).kinds[0])
        other = copy.copy(self)
        other._runner = replace(self._runner, wrapper=wrapper, task=task)
        return other


def _run_if_small(sample: Sample, result: Result) -> Result:
    if isinstance(result, SceneResult):
        result.run_if_small()
    return result


def on_true_colours(pipeline: Pipeline, views: Views) -> Views:
    """The views, with their changes of colour made to the pixels from before normalisation.

    The pipeline's own transforms stay as they are, since those of a policy file were measured so.
    """
    recipes = as_policy(pipeline.wrapper.transforms).recipes
    own = [transform for recipe in recipes for transform, _ in recipe]
    return policy.on_true_colours(views, pipeline._runner.normalizes, kept=own)


def runner_of(pipeline: Pipeline) -> Runner:
    """A pipeline's parts, for the command and the analysis."""
    return pipeline._runner

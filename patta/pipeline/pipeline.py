"""A model, its preprocessing and its views as one function from image files to results."""

from __future__ import annotations

import copy
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Callable, TypeVar, Union

import numpy as np
from PIL import Image

from .. import __version__, arrays
from ..engine.ensemble import Ensemble
from ..engine.plan import Outcome
from ..kinds.kind import Output, Pairs
from ..merging.merge import MergeMode
from ..merging.scores import Activation, Threshold
from ..models.interface import ModelLike
from ..models.loading import load_model
from ..policies.policy import PolicyLike
from ..support import checks
from ..views.routes import View
from ..wrappers import TTAWrapper, plan_of
from . import alias_text, inputs
from .feed import Chunks, Feed, Item, Reporter, batches
from .images import InMemory, Location
from .inputs import Locations, Sample
from .labelled import Labelled
from .members import Layout, Member, Overrides, Sides, as_size
from .prepared import Prepared
from .preprocessing import Centre, Numbers
from .ranks import Ranks
from .results import Labelling, Result
from .values import MAX_PIXELS
from .wrapping import Tiling, Wrapping, check_options, complete, were_given

Source = Union[Location, ModelLike]
Input = Union[Location, InMemory]
Made = TypeVar("Made")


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
        task: "classify", "segment", "detect", "keypoints", or "score" for plain numbers.
        config: A config that is not beside the model.
        no_config: Ignore the config beside the model.
        mean, std: For `(pixel / 255 - mean) / std`: one value, or one for each channel.
        resize: A side, or a height and a width, in place of the config's resizes and crop.
        resize_short: The same, but for the short side, with the ratio kept.
        crop: The size of a classifier's central crop, after the resize.
        bgr: The model takes blue first.
        tile: Run a segmenter or a detector on tiles of this size, from the full-size image.
        overlap: Of tiles: pixels, or a fraction if below 1.
        class_names: The names, or a text file with one on each line.
        merge: A wrapper's `merge_mode`.
        activation, early_exit, pad_to_multiple: As in `TTAWrapper`.
        multi_label, threshold, flip_pairs, scaled: As in the task's kind, such as `Mask`.
        output_index: Which of several outputs to use.
        uncertainty: Also measure how far the views disagree.
        top_k: How many classes a result draws and lists.
        min_score: Leave out boxes below this score.
        any_size: Ignore the height and width that the model was saved for.
        backend, device, threads, precision: As in `load_model`, for models given by path.
        root: Where the paths in a list of images start, if not in its own folder.
        max_pixels: Refuse a larger file before it is decoded.
        batch_size: The most images in a batch.
    """

    def __init__(
        self,
        model: Source | Sequence[Source],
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
        tile: Sides | None = None,
        overlap: float = 0.25,
        class_names: Sequence[str] | Location | None = None,
        merge: MergeMode | None = None,
        activation: Activation = None,
        early_exit: bool | float = False,
        pad_to_multiple: int | None = None,
        multi_label: bool = False,
        threshold: Threshold | None = None,
        flip_pairs: Pairs | None = None,
        scaled: bool = False,
        output_index: int | None = None,
        uncertainty: bool = False,
        top_k: int = 1,
        min_score: float = 0,
        any_size: bool = False,
        backend: str = "auto",
        device: str | None = None,
        threads: int | None = None,
        precision: str = "fp32",
        root: Location | None = None,
        max_pixels: int = MAX_PIXELS,
        batch_size: int = 8,
    ) -> None:
        runtime: dict[str, Any] = {"device": device, "threads": threads, "precision": precision}
        load = partial(load_model, backend=backend, check_shape=not any_size, **runtime)
        given, weights = _listed(model)
        self.members = [Member.open(each, load, config, no_config) for each in given]
        self.uncertainty, self.root = uncertainty, None if root is None else Path(root)
        self._policy_file = Path(str(transforms)) if alias_text.is_file(transforms) else None
        configs = [member.config for member in self.members]

        wrapping = Wrapping(
            merge, activation, flip_pairs, early_exit, scaled, multi_label, threshold, output_index,
            pad_to_multiple,
        )  # fmt: skip
        said = task or _shared("task", [each.task for each in configs])
        self.wrapper, task_type = wrapping.build(self.members[0].model, transforms, said)
        layouts = [Layout.of(m.image_spec(task_type.extra_inputs), any_size) for m in self.members]
        _shared("number and place of channels", [layout[:2] for layout in layouts])
        complete(self.wrapper, configs, layouts[0])
        plan = plan_of(self.wrapper)
        self.task = task_type(
            plan.kinds[0],
            _names(class_names) or _shared("class names", [c.class_names for c in configs]) or (),
            checks.whole("top_k", top_k),
            checks.number("min_score", min_score, 0, 1),
            _total(self.wrapper),
        )
        for member in self.members if isinstance(self.wrapper.outputs, Output) else ():
            self.task.check_outputs(member.saved.program.output_count if member.saved else 1)

        overrides = Overrides(mean, std, resize, resize_short, crop, bgr, tile is not None)
        steps = [overrides.steps(each, layouts[0].channels) for each in configs]
        crops = any(isinstance(step, Centre) for step in itertools.chain(*steps))
        check_options(
            task_type, were_given({"tile": tile, "crop": crops, "uncertainty": uncertainty})
        )
        tiling = None if tile is None else Tiling(as_size("tile", tile), overlap)
        models = [
            tiling.around(member.model, layout, self.wrapper) if tiling else member.model
            for member, layout in zip(self.members, layouts)
        ]
        # Steps that all members share run in the reading threads, and others inside the wrapper.
        shared = steps[0] if len(set(steps)) == 1 else ()
        for index, member in enumerate(self.members):
            if not shared or (task_type.extra_inputs and not member.specs):
                models[index] = Prepared(models[index], () if shared else steps[index])
        if models != [self.wrapper.model]:
            self.wrapper.model = Ensemble(models, weights=weights) if models[1:] else models[0]
        is_shown = shared and not tiling and any(not look.view.steps for look in plan.looks)
        self.feed = Feed(
            View(shared, "preprocessing"),
            layouts[0] if is_shown else layouts[0]._replace(size=(None, None)),
            task_type.extra_inputs,
            checks.whole("max_pixels", max_pixels),
            checks.whole("batch_size", batch_size),
        )
        self._settings = {
            "policy": self._policy_file.read_bytes() if self._policy_file else transforms,
            "options": (task_type.name, wrapping, tiling, any_size, precision, weights),
            "config": [(each.pad_to_multiple, each.kind_options) for each in configs],
            "preprocessing": steps,
            "class names": self.task.class_names,
            "outputs": (uncertainty, top_k, min_score),
        }

    def __call__(self, image: Input) -> Result:
        """The result for a file, a Pillow image or an `[H, W, C]` RGB array of integers."""
        if isinstance(image, (str, os.PathLike)):
            sample = Sample(os.path.abspath(image), "", "")
        else:
            sample = Sample("", "The image", "", pixels=image)
        (result,) = self.stream([[sample]], lambda _, result: result, Reporter())
        return result

    def map(
        self,
        inputs: Input | Iterable[Input],
        *,
        on_error: Callable[[str, BaseException], object] | None = None,
    ) -> Iterator[Result]:
        """The results for images, folders and list files, with the next images read meanwhile.

        They come in the order given, and by name within a folder or a list file. An image that
        fails raises an error, unless `on_error` is there to be called with its name and the error.
        """
        samples = self._samples(inputs)
        chunks = iter(lambda: list(itertools.islice(samples, self.feed.batch_size)), [])
        return self.stream(chunks, lambda _, result: result, Reporter(on_error))

    def _samples(self, given: Input | Iterable[Input]) -> Iterator[Sample]:
        is_one = isinstance(given, (str, os.PathLike, Image.Image))
        is_one = is_one or (isinstance(given, np.ndarray) and given.ndim < 4)
        many: Any = [given] if is_one else given
        for index, each in enumerate(many):
            if not isinstance(each, (str, os.PathLike)):
                yield Sample("", f"Image {index}", "", pixels=each)
            elif os.path.exists(each):
                yield from inputs.find([Path(each)], self.root)[1]
            else:
                yield Sample(os.path.abspath(each), "", "")

    def stream(
        self, chunks: Chunks, finish: Callable[[Sample, Result], Made], reporter: Reporter
    ) -> Iterator[Made]:
        """While the model runs on one batch, the last is finished and the next is read."""

        def work(item: Item, outcome: Outcome, row: int) -> Made:
            return finish(item.sample, self.task.result(item, outcome, row))

        def collect(jobs: list[tuple[Item, Future[Made]]]) -> Iterator[Made]:
            for item, job in jobs:
                if isinstance(error := job.exception(), ValueError):
                    reporter.failed(item.sample, error)
                else:
                    yield job.result()

        with ThreadPoolExecutor(self.feed.batch_size) as pool:
            jobs: list[tuple[Item, Future[Made]]] = []
            for batch in batches(chunks, self.feed.load, reporter):
                try:
                    outcome = self._outcome(batch)
                except ValueError as error:  # Such as a size that the model does not take.
                    for item in batch:
                        reporter.failed(item.sample, error)
                    continue
                yield from collect(jobs)
                jobs = [(x, pool.submit(work, x, outcome, row)) for row, x in enumerate(batch)]
            yield from collect(jobs)

    def _outcome(self, batch: Sequence[Item]) -> Outcome:
        x, extras = self.feed.arguments(batch)
        (found,) = plan_of(self.wrapper).outcomes(x, (), extras, measured=self.uncertainty)
        return Outcome._make(arrays.to_numpy(x) if arrays.is_array(x) else x for x in found)

    def labelled(
        self,
        images: Locations,
        labels: Location | None = None,
        *,
        reporter: Reporter | None = None,
        ranks: Ranks | None = None,
    ) -> Labelled:
        """The batches that `evaluate` and `tune` read, from what the command takes."""
        paths = inputs.as_paths(images)
        _, samples = inputs.find(paths, self.root)
        count = partial(self._count_classes, samples)
        given = Labelling(samples, paths, None if labels is None else Path(labels), count)
        samples, names = self.task.labelled(given)
        chunks = (ranks or Ranks()).share(samples, self.feed.batch_size)
        return Labelled(self.feed, self.task, chunks, names, reporter or Reporter())

    def _count_classes(self, samples: Sequence[Sample]) -> int | None:
        """From the first image that can be read; None if the model returns class ids."""
        for sample in samples:
            with suppress(Exception):  # The pass itself names the images that fail.
                item = self.feed.load(sample)
                break
        else:
            return None
        scores = self._outcome([item]).value
        return max(scores.shape[-1], 2) if arrays.is_float(scores) else None

    def with_wrapper(self, wrapper: TTAWrapper) -> Pipeline:
        """A copy that runs another wrapper of the same model, such as a tuned one."""
        other = copy.copy(self)
        other.wrapper, other.task = wrapper, replace(self.task, total=_total(wrapper))
        return other

    @property
    def tuning(self) -> object:
        """How the views were judged, if `tune` chose them."""
        return self.wrapper.tuning

    @property
    def files(self) -> list[Path | None]:
        """Those that it was made from."""
        programs = [member.saved.path for member in self.members if member.saved]
        return [*programs, *(member.config.path for member in self.members), self._policy_file]

    def fingerprint(self) -> dict[str, str]:
        """Digests of all that the command's results depend on, but for images and hardware."""
        saved = [member.saved for member in self.members if member.saved]
        parts = {name: [repr(value).encode()] for name, value in self._settings.items()}
        parts["model"] = [part for each in saved for part in (each.content, each.weights)]
        digests = {
            name: " ".join(hashlib.sha256(x).hexdigest() for x in parts[name]) for name in parts
        }
        return {"patta version": __version__, **digests}


def _listed(model: Source | Sequence[Source]) -> tuple[Sequence[Source], Sequence[float] | None]:
    """The members and their weights."""
    if isinstance(model, Ensemble):
        return model.models, model.weights
    if not isinstance(model, (list, tuple)):
        return [model], None
    if not model:
        raise ValueError("A Pipeline needs at least one model, but the list is empty.")
    return model, None


def _shared(what: str, values: Sequence[Made]) -> Made | None:
    """What the members say, of those that say anything."""
    said = [(index, value) for index, value in enumerate(values) if value]
    for index, value in said:
        if value != said[0][1]:
            raise ValueError(f"The members {said[0][0]} and {index} disagree on the {what}.")
    return said[0][1] if said else None


def _total(wrapper: TTAWrapper) -> float:
    plan = plan_of(wrapper)
    return sum(look.weight for look in plan.looks) if plan.kinds[0].merge_mode == "sum" else 1


def _names(given: Sequence[str] | Location | None) -> tuple[str, ...]:
    if isinstance(given, (str, os.PathLike)):
        return inputs.class_names(Path(given))
    return () if given is None else tuple(map(str, given))

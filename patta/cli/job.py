"""Builds the wrapper that the options describe, and feeds it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__, api
from ..kinds.kind import Output
from ..kinds.outputs import Outputs
from ..support import checks
from ..wrappers import plan_of
from . import configs, inputs, values
from . import policy as policies
from .batches import Item
from .images import MODES, read_image
from .inputs import Sample
from .options import ImageOptions, ModelOptions, Task
from .preprocessing import Crop, Frame
from .ranks import cores_for_each

_KINDS = {
    Task.classify: api.Label,
    Task.segment: api.Mask,
    Task.keypoints: api.Keypoints,
    Task.detect: api.Boxes,
}
_WRAPPERS: dict[Task, Any] = {
    Task.classify: api.ClassificationTTAWrapper,
    Task.segment: api.SegmentationTTAWrapper,
    Task.keypoints: api.KeypointsTTAWrapper,
    Task.detect: api.DetectionTTAWrapper,
}
# A policy file settles these.
_WRAPPER_OPTIONS = (
    "merge", "activation", "flip_pairs", "early_exit", "scaled", "output_index", "pad_to_multiple",
)  # fmt: skip
# The tasks that an option is for, if not all.
_ONLY_FOR = {
    "early_exit": [Task.classify],
    "scaled": [Task.keypoints],
    "activation": [Task.classify, Task.segment],
    "tile": [Task.segment, Task.detect],
}


class Wrapped:
    """A saved model, its config, and the wrapper around it."""

    def __init__(self, options: ModelOptions, policy: str) -> None:
        self.options, self.policy = options, policy
        self.model: Any = api.load_model(
            options.model,
            "inference",
            device=options.device,
            threads=options.threads or cores_for_each(),
            precision=options.precision,
            check_shape=not options.any_size,
        )
        self.config = configs.Config()
        if options.config:
            self.config = configs.read(options.config)
        elif not options.no_config:
            self.config = configs.find(self.model.saved.path.parent)
        self._read_inputs()
        self.wrapper = self._from_file() if policies.is_file(policy) else self._from_flags()
        self.kind: Output = plan_of(self.wrapper).kinds[0]
        self.task = self._task_of_wrapper()

    @property
    def files(self) -> list[Any]:
        return [self.model.saved.path, self.config.path, self.policy]

    def _read_inputs(self) -> None:
        specs = self.model.saved.program.inputs
        images = [spec for spec in specs if spec.name not in ("im_shape", "scale_factor")]
        if len(images) != 1 or len(images[0].shape) != 4:
            found = {spec.name: list(spec.shape) for spec in specs}
            raise ValueError(f"The model must take one batch of 2-D images, but takes {found}.")
        self.spec = images[0]
        self.extras = [spec.name for spec in specs if spec is not self.spec]
        self.channels_last = self.spec.shape[1] not in MODES and self.spec.shape[3] in MODES
        self.channels = self.spec.shape[3 if self.channels_last else 1] or 3
        self.data_format = "NHWC" if self.channels_last else "NCHW"

    def _given(self, name: str) -> bool:
        value = getattr(self.options, name)
        return value is not None and value is not False

    def _tiled(self) -> Any:
        if self.options.tile is None:
            return self.model
        tile = values.size("--tile", self.options.tile)
        return api.Tiled(self.model, tile, self.options.overlap, data_format=self.data_format)

    def _from_file(self) -> api.TTAWrapper:
        for name in filter(self._given, _WRAPPER_OPTIONS):
            raise ValueError(f"Leave out {_flag(name)}: the policy file {self.policy} settles it.")
        return api.load_policy(self.policy, self._tiled())

    def _from_flags(self) -> api.TTAWrapper:
        options, views = self.options, policies.of_aliases(self.policy)
        task = options.task or self.config.task
        if task is None:
            raise ValueError(f"Say what the model does: --task {', '.join(t.value for t in Task)}.")
        self._check_options(task)
        mirrors = any(view.reflects for view in views.views)
        if task is Task.keypoints and mirrors and options.flip_pairs is None:
            raise ValueError(
                "This policy mirrors the image. Say which points swap sides, such as "
                "--flip-pairs 1-2,3-4, or pass --flip-pairs none."
            )
        more = {name: True for name in ("early_exit", "scaled") if self._given(name)}
        return _WRAPPERS[task](
            self._tiled(),
            views,
            options.merge or ("wbf" if task is Task.detect else "mean"),
            options.output_index,
            activation=options.activation,
            flip_pairs=values.pairs("--flip-pairs", options.flip_pairs or "none"),
            pad_to_multiple=options.pad_to_multiple or self.config.preprocessing.multiple,
            data_format=self.data_format,
            **more,
        )

    def _check_options(self, task: Task) -> None:
        for name, tasks in _ONLY_FOR.items():
            if self._given(name) and task not in tasks:
                raise ValueError(f"{_flag(name)} does not apply to --task {task.value}.")

    def _task_of_wrapper(self) -> Task:
        task = next((task for task, kind in _KINDS.items() if type(self.kind) is kind), None)
        if task is None or len(plan_of(self.wrapper).kinds) > 1:
            raise ValueError(
                f"{self.policy} must be for one label, mask, keypoints or boxes output."
            )
        if (said := self.options.task or self.config.task) not in (None, task):
            raise ValueError(f"{self.policy} is for --task {task.value}, not {Task(said).value}.")
        self._check_options(task)
        return task

    def point_terms(self, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset that turn the model's x and y into the image's pixels."""
        assert isinstance(self.kind, api.Keypoints)
        unit = frame.whole[::-1] if self.kind.scaled else 1
        return frame.scale * unit, (frame.scale - 1) * (0.5 if self.kind.pixel_centers else 0)

    def unkeyed(self, result: Any) -> Any:
        """The one output of a wrapper that has an output key."""
        key: Any = Outputs.of(self.wrapper.outputs).keys[0]
        return result if key is None or not isinstance(result, (dict, list, tuple)) else result[key]


class Job(Wrapped):
    """Also knows how files become the wrapper's input."""

    def __init__(self, options: ModelOptions, policy: str, images: ImageOptions) -> None:
        super().__init__(options, policy)
        self.images = images
        checks.choice("The model's number of channels", str(self.channels), [*map(str, MODES)])
        self.preprocessing = self.config.preprocessing.with_flags(images)
        assert self.preprocessing.normalize is not None
        self.preprocessing.normalize.terms(self.channels)
        crops = any(isinstance(step, Crop) for step in self.preprocessing.steps)
        if crops and self.task is not Task.classify:
            raise ValueError(
                f"A crop would leave part of each image out of --task {self.task.value}."
            )
        named = images.class_names
        self.class_names = inputs.class_names(named) if named else self.config.class_names

    def fingerprint(self) -> dict[str, str]:
        """All that results depend on, but for the images and the hardware."""
        saved = self.model.saved
        views = Path(self.policy).read_bytes() if policies.is_file(self.policy) else self.policy
        unplaced: Any = dict.fromkeys(["model", "config", "no_config", "device", "threads"])
        return {
            "patta version": __version__,
            "model": _digest(saved.content, saved.weights),
            "policy": _digest(repr(views).encode()),
            "options": repr(replace(self.options, task=self.task, **unplaced)),
            "preprocessing": repr(self.preprocessing),
            "class names": _digest(repr(self.class_names).encode()),
        }

    def load(self, sample: Sample, keep_pixels: bool = False) -> Item:
        pixels = read_image(sample.path, self.images.max_pixels, self.channels)
        return Item(sample, *self.preprocessing(pixels), pixels if keep_pixels else None)

    def arguments(self, batch: Sequence[Item]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The wrapper's input. Boxes stay in its pixels, as for a detector without these extras."""
        x = np.stack([item.input for item in batch])
        extras = {
            "im_shape": np.array([item.frame.content for item in batch], "float32"),
            "scale_factor": np.ones((len(batch), 2), "float32"),
        }
        x = x.transpose(0, 2, 3, 1) if self.channels_last else x
        return x, {name: extras[name] for name in self.extras}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()

"""Layers that run a model on every view and merge its outputs."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from . import arrays
from .arrays.compat import paddle
from .engine import early_exit as exits
from .engine.loop import Engine, Pass, plan
from .engine.tiling import Tiled
from .kinds.boxes import Boxes
from .kinds.outputs import Key, Keypoints, Label, Mask, Memo, Output, Pairs
from .merging.confidence import Prediction, Spread
from .merging.merge import MergeMode, check_mode, check_weights
from .merging.scores import Activation, check_activation
from .models import interface as models
from .models.calls import DATA_FORMATS, Call
from .models.interface import Model
from .policies.policy import as_policy
from .support import checks

if TYPE_CHECKING:
    from .analysis.tuning import Tuning


class TTAWrapper(paddle.nn.Layer):
    """Test-time augmentation for any model.

    >>> import paddle, patta as tta
    >>> def model(x):
    ...     return {"mask": x, "score": x.mean(axis=[2, 3])}
    >>> kinds = {"mask": tta.Mask(), "score": tta.Label(merge_mode="max")}
    >>> wrapper = tta.TTAWrapper(model, tta.aliases.d4_transform(), kinds)
    >>> list(wrapper(paddle.ones([1, 3, 4, 6]))["mask"].shape)
    [1, 3, 4, 6]

    `outputs` is one kind, a list of kinds by position or a dict of kinds by key, and the result has
    the same structure. Arguments after the image go to the model.
    """

    def __init__(
        self,
        model: Model,
        transforms: Any,
        outputs: Output | Sequence[Output | None] | Mapping[Any, Output],
        *,
        merge_mode: MergeMode = "mean",
        weights: Iterable[float] | None = None,
        activation: Activation = None,
        early_exit: bool | float = False,
        pad_to_multiple: int = 1,
        data_format: str = "NCHW",
        max_batch: int | None = None,
        differentiable: bool = False,
    ) -> None:
        super().__init__()
        self.model = models.check_callable(model)
        self.outputs = outputs
        self.merge_mode = check_mode(merge_mode)
        self.activation = check_activation(activation)
        self.kinds = [
            (k, kind.with_defaults(merge_mode, activation)) for k, kind in _keyed(outputs)
        ]
        self.pad_to_multiple = checks.whole("pad_to_multiple", pad_to_multiple)
        self.data_format = checks.choice("data_format", data_format, DATA_FORMATS)
        self.max_batch = None if max_batch is None else checks.whole("max_batch", max_batch)
        self.differentiable = self._check_differentiable(differentiable)
        self._adopt(transforms, weights, early_exit)

    def with_views(
        self,
        transforms: Any,
        *,
        weights: Iterable[float] | None = None,
        early_exit: bool | float = False,
    ) -> TTAWrapper:
        """A wrapper of the same model, with the same options, that shows other views."""
        other = copy.copy(self)
        tables = {name: copy.copy(x) for name, x in vars(self).items() if isinstance(x, dict)}
        other.__dict__.update(tables)  # A Layer keeps its sublayers and hooks in these.
        other._adopt(transforms, weights, early_exit)
        return other

    def _adopt(
        self, transforms: Any, weights: Iterable[float] | None, early_exit: bool | float
    ) -> None:
        self.transforms = as_policy(transforms)
        self.weights = None if weights is None else self._check_weights(weights)
        self.early_exit = self._check_early_exit(early_exit)
        self.tuning: Tuning | None = None  # How the views were judged, if `tune` chose them.
        views = self.transforms.views
        self.tasks = plan(views, self.weights or [1] * len(views), self.pad_to_multiple)
        for task in self.tasks:
            for _, kind in self.kinds:
                kind.check(task.view)

    def _check_weights(self, weights: Iterable[float]) -> list[float]:
        values = check_weights(weights, [kind.merge_mode for _, kind in self.kinds])
        if len(values) != len(self.transforms):
            raise ValueError(f"weights has {len(values)} values, for this {self.transforms}")
        return values

    def _check_early_exit(self, early_exit: bool | float) -> float | None:
        if early_exit is False or early_exit is None:
            return None
        (_, kind), *others = self.kinds
        if others or not isinstance(kind, Label) or kind.merge_mode != "mean":
            raise ValueError('early_exit needs a single Label output with merge_mode="mean".')
        threshold = exits.DEFAULT_THRESHOLD if early_exit is True else early_exit
        return checks.number("early_exit", threshold, low=0)

    def _check_differentiable(self, differentiable: bool) -> bool:
        for layer in models.layers_of(self.model) if differentiable else ():
            if isinstance(layer, models.ArrayLayer):
                raise ValueError(
                    f"differentiable=True needs gradients, which {type(layer).__name__} does not "
                    'keep. Use the live Layer itself, or load_model(path, backend="jit").'
                )
        return bool(differentiable)

    def forward(self, image: Any, *args: Any, **kwargs: Any) -> Any:
        with self.passes(image, *args, **kwargs) as (stream, memos):
            merges = [kind.merger(memo) for (_, kind), memo in zip(self.kinds, memos)]
            for done in stream:
                _feed(merges, done)
            return self._arrange([merge.result() for merge in merges], memos, image)

    def predict(self, image: Any, *args: Any, **kwargs: Any) -> Prediction:
        """The merged result, with how far the views disagree about it."""
        if any(isinstance(kind, Boxes) for _, kind in self.kinds):
            raise ValueError("predict does not measure Boxes: their fused scores show agreement.")
        with self.passes(image, *args, **kwargs) as (stream, memos):
            merges = [kind.merger(memo) for (_, kind), memo in zip(self.kinds, memos)]
            spreads = [Spread(kind.classes if kind.has_classes else None) for _, kind in self.kinds]
            used: Any = 0
            for done in stream:
                _feed(merges, done)
                _feed(spreads, done)
                x, seen = done.outputs[0]
                exited = self.early_exit is not None and seen is not None
                used = used + (
                    arrays.to_numpy(seen).ravel() if exited else np.ones(len(x), "int64")
                )
            values = [merge.result() for merge in merges]
            std, entropy, agreement = zip(*map(Spread.measures, spreads, merges, values))
            return Prediction(
                self._arrange(values, memos, image),
                self._arrange(std, memos, image),
                self._arrange(entropy, memos, image, per_class=False),
                self._arrange(agreement, memos, image, per_class=False),
                arrays.tensor(used),
            )

    @contextmanager
    def passes(
        self, image: Any, *args: Any, **kwargs: Any
    ) -> Iterator[tuple[Iterator[Pass], Sequence[Memo]]]:
        """The stream of undone outputs, and what each kind notes down while it runs."""
        with self.running(image, *args, **kwargs) as (engine, call):
            if self.early_exit is None:
                yield engine.run(call, self.tasks), engine.memos
            else:
                yield exits.until_settled(engine, call, self.tasks, self.early_exit), engine.memos

    @contextmanager
    def running(self, image: Any, *args: Any, **kwargs: Any) -> Iterator[tuple[Engine, Call]]:
        """An engine that is ready to show any views of this input to the model."""
        keeps_graph = self.differentiable and paddle.is_grad_enabled()
        with models.evaluating(self.model, keeps_graph):
            call = Call.of(self.model, image, args, kwargs, self.data_format)
            memos: list[Memo] = [{} for _ in self.kinds]
            for (_, kind), memo in zip(self.kinds, memos):
                call = kind.prepare(call, memo)
            yield Engine(self.kinds, memos, self.max_batch), call

    def _arrange(
        self, values: Sequence[Any], memos: Sequence[Memo], image: Any, per_class: bool = True
    ) -> Any:
        """One value for each kind, as tensors in the structure of `outputs`."""
        like = image if arrays.is_array(image) else None
        results = {}
        for (key, kind), x, memo in zip(self.kinds, values, memos):
            if x is not None:
                x = kind.finish(x, memo) if per_class else kind.finish_measure(x, memo)
            results[key] = arrays.tensor(x, like)
        if isinstance(self.outputs, Output):
            return results[None]
        if isinstance(self.outputs, Mapping):
            return results
        listed = [results.get(position) for position in range(len(self.outputs))]
        return tuple(listed) if isinstance(self.outputs, tuple) else listed


def _feed(consumers: Sequence[Any], done: Pass) -> None:
    for consumer, (x, seen) in zip(consumers, done.outputs):
        consumer.add(x, done.task.weight, seen, done.task.places)


def _keyed(outputs: Any) -> list[tuple[Key, Output]]:
    if isinstance(outputs, (list, tuple)):
        outputs = {position: kind for position, kind in enumerate(outputs) if kind is not None}
    pairs: Any = list(outputs.items()) if isinstance(outputs, Mapping) else [(None, outputs)]
    if not pairs or not all(isinstance(kind, Output) for _, kind in pairs):
        raise TypeError(
            "outputs must be a kind such as Mask(), or a list or dict of kinds such as "
            f'{{"mask": Mask(), "label": Label()}}, not {outputs!r}.'
        )
    return pairs


def _under(key: Key, kind: Output) -> Output | dict[Key, Output]:
    return kind if key is None else {key: kind}


class SegmentationTTAWrapper(TTAWrapper):
    """For a model that returns a mask. Takes the keyword options of `TTAWrapper`."""

    def __init__(
        self,
        model: Model,
        transforms: Any,
        merge_mode: MergeMode = "mean",
        output_mask_key: Key = None,
        *,
        flip_pairs: Pairs | None = None,
        **options: Any,
    ) -> None:
        outputs = _under(output_mask_key, Mask(flip_pairs=flip_pairs))
        super().__init__(model, transforms, outputs, merge_mode=merge_mode, **options)


class ClassificationTTAWrapper(TTAWrapper):
    """For a model that returns class scores. Takes the keyword options of `TTAWrapper`."""

    def __init__(
        self,
        model: Model,
        transforms: Any,
        merge_mode: MergeMode = "mean",
        output_label_key: Key = None,
        *,
        flip_pairs: Pairs | None = None,
        **options: Any,
    ) -> None:
        outputs = _under(output_label_key, Label(flip_pairs=flip_pairs))
        super().__init__(model, transforms, outputs, merge_mode=merge_mode, **options)


class KeypointsTTAWrapper(TTAWrapper):
    """For a model that returns points; see `Keypoints`. Takes the options of `TTAWrapper`."""

    def __init__(
        self,
        model: Model,
        transforms: Any,
        merge_mode: MergeMode = "mean",
        output_keypoints_key: Key = None,
        scaled: bool = False,
        *,
        flip_pairs: Pairs | None = None,
        pixel_centers: bool = False,
        **options: Any,
    ) -> None:
        kind = Keypoints(scaled=scaled, flip_pairs=flip_pairs, pixel_centers=pixel_centers)
        outputs = _under(output_keypoints_key, kind)
        super().__init__(model, transforms, outputs, merge_mode=merge_mode, **options)


class DetectionTTAWrapper(TTAWrapper):
    """For a detector; see `Boxes`. Returns one `[N, 6]` NumPy array per image, best box first."""

    def __init__(
        self,
        model: Model,
        transforms: Any,
        merge_mode: str = "wbf",
        output_boxes_key: Key = None,
        *,
        iou_threshold: float = 0.55,
        flip_pairs: Pairs | None = None,
        **options: Any,
    ) -> None:
        kind = Boxes(merge_mode=merge_mode, iou_threshold=iou_threshold, flip_pairs=flip_pairs)
        outputs = _under(output_boxes_key, kind)
        if isinstance(model, Tiled) and model.outputs is None:
            model = model.for_boxes(outputs)
        super().__init__(model, transforms, outputs, **options)

"""Layers that run a model on every view and merge its outputs."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from . import aliases
from .arrays import Nested
from .arrays.compat import paddle
from .engine.early_exit import DEFAULT_THRESHOLD
from .engine.plan import Notes, Plan
from .kinds.boxes import Boxes
from .kinds.keypoints import Keypoints
from .kinds.kind import Key, Output, Pairs
from .kinds.labels import Label
from .kinds.maps import Mask
from .kinds.outputs import Kinds, Outputs
from .merging.merge import MODES, MergeMode, Prediction, check_weights, takes_weights
from .merging.scores import Activation, Threshold, check_activation
from .models.calls import DATA_FORMATS, Images
from .models.interface import Adapter, ArrayLayer, Model, ModelLike, Native, adapt
from .models.layers import layers_of
from .policies.policy import PolicyLike, Views, as_policy
from .support import checks

_OF_THE_KIND = {
    *(field.name for kind in (Mask, Keypoints, Boxes) for field in fields(kind)),
    *(f"output_{name}_key" for name in ("mask", "label", "keypoints", "boxes")),
} - {"merge_mode", "activation"}


class TTAWrapper(Native):
    """Test-time augmentation for any model.

    >>> import paddle, patta as tta
    >>> def model(x):
    ...     return {"mask": x, "score": x.mean(axis=[2, 3])}
    >>> kinds = {"mask": tta.Mask(), "score": tta.Label(merge_mode="max")}
    >>> wrapper = tta.TTAWrapper(model, tta.aliases.d4_transform(), kinds)
    >>> list(wrapper(paddle.ones([1, 3, 4, 6]))["mask"].shape)
    [1, 3, 4, 6]

    Arguments after the image go to the model. Each option below is an attribute, and setting it
    changes the next call.

    Args:
        model: A Layer, a function, a `paddle.Model`, or such as `load_model` returns.
        transforms: A policy, a transform, a list of those to compose, or aliases as text, such as
            "hflip+multiscale".
        outputs: One kind, a list of kinds by position or a dict of kinds by key. The result has
            the same structure.
        merge_mode: "mean", "gmean", "sum", "max", "min", "tsharpen", "vote" or a function of the
            stacked views; for boxes "wbf" or "nms". A kind's own mode comes first.
        weights: One for each view. A view of weight 0 is not run.
        activation: "softmax", "sigmoid" or a function, for each view's scores. It is not applied
            to a model that already ends in it.
        early_exit: Stop showing views of an image once its class is clear. A higher number than
            0.8 is more careful.
        pad_to_multiple: Pad each view below and to the right until its sides divide by this.
        data_format: "NHWC" if images have their channels last.
        max_batch: The most images in one call of the model.
        differentiable: Keep the graph, for gradients.
    """

    def __init__(
        self,
        model: ModelLike,
        transforms: PolicyLike,
        outputs: Kinds,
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
        self.model = model.network if isinstance(model, paddle.Model) else model
        self.outputs, self.merge_mode, self.activation = outputs, merge_mode, activation
        self.pad_to_multiple, self.data_format = pad_to_multiple, data_format
        self.max_batch, self.differentiable = max_batch, differentiable
        self._adopt(transforms, weights, early_exit)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OF_THE_KIND and type(self).__module__ == __name__:
            raise AttributeError(
                f"{name} belongs to the wrapper's kind, so setting it here would change nothing. "
                "Make a new wrapper, or set wrapper.outputs."
            )
        self.__dict__.pop("_last_plan", None)
        super().__setattr__(name, _policy_of(value) if name == "transforms" else value)

    def _adopt(
        self, transforms: PolicyLike, weights: Iterable[float] | None, early_exit: bool | float
    ) -> None:
        self.transforms, self.early_exit = _policy_of(transforms), early_exit
        self.weights = None if weights is None else check_weights(weights, [])
        self.tuning: Any = None  # How the views were judged, if `tune` chose them.
        self._notes = Notes()
        plan_of(self).passes  # noqa: B018  A bad option fails now, and not at the first call.

    def with_views(
        self,
        transforms: PolicyLike,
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

    def forward(self, image: Images, *args: object, **kwargs: object) -> Nested:
        plan = plan_of(self)
        return plan.result(plan.call(image, args, kwargs))

    def predict(self, image: Images, *args: object, **kwargs: object) -> Prediction:
        """The merged result, with how far the views disagree about it."""
        plan = plan_of(self)
        return plan.prediction(plan.call(image, args, kwargs))

    def _interface(self) -> Model:
        has_own_code = type(self).forward is not TTAWrapper.forward
        return Adapter(self, takes_markers=True) if has_own_code else plan_of(self)


def _policy_of(transforms: PolicyLike) -> Views:
    return aliases.from_text(transforms) if isinstance(transforms, str) else as_policy(transforms)


def plan_of(wrapper: TTAWrapper) -> Plan:
    """A wrapper's options as they are now, checked. The plan is kept until one of them changes."""
    if not isinstance(wrapper, TTAWrapper):
        raise TypeError(
            f"wrapper must be a TTA wrapper, not {type(wrapper).__name__}. Wrap the model "
            "first, as in ClassificationTTAWrapper(model, transforms), or pass pipeline.wrapper."
        )
    # Setting an attribute drops the kept plan. These three can also change in place.
    weights = None if wrapper.weights is None else check_weights(wrapper.weights, [])
    model, outputs = adapt(wrapper.model), Outputs.of(wrapper.outputs)
    made_from, plan = wrapper.__dict__.get("_last_plan", (None, None))
    if made_from != (model, outputs, weights):
        plan = _new_plan(wrapper, model, outputs)
        wrapper.__dict__["_last_plan"] = (model, outputs, weights), plan
    return plan


def _new_plan(wrapper: TTAWrapper, model: Model, outputs: Outputs) -> Plan:
    policy, mode = wrapper.transforms, wrapper.merge_mode
    if not callable(mode):
        known = [*MODES, *(name for kind in outputs.kinds for name in kind.modes)]
        checks.choice("merge_mode", mode, dict.fromkeys(known))
    outputs = outputs.with_defaults(mode, check_activation(wrapper.activation))
    weights: list[float] = [1] * len(policy)
    if wrapper.weights is not None:
        weights = check_weights(wrapper.weights, [kind.merge_mode for kind in outputs.kinds])
    if len(weights) != len(policy):
        raise ValueError(f"weights has {len(weights)} values, for this {policy}")
    layout = checks.choice("data_format", wrapper.data_format, DATA_FORMATS)
    plan = Plan(
        model,
        outputs,
        policy.views,
        weights,
        checks.whole("pad_to_multiple", wrapper.pad_to_multiple),
        _exit_threshold(wrapper.early_exit, outputs),
        layout.endswith("C") or model.channels_last,
        None if wrapper.max_batch is None else checks.whole("max_batch", wrapper.max_batch),
        bool(wrapper.differentiable),
        wrapper._notes,
    )
    unweighted = [kind for kind in outputs.kinds if not takes_weights(kind.merge_mode)]
    if unweighted and len({member.share for member in plan.ensemble} - {0}) > 1:
        raise ValueError(f"An ensemble's weights have no meaning with {unweighted[0]!r}.")
    if plan.differentiable:
        _require_gradients(wrapper.model)
    return plan


def _require_gradients(model: ModelLike) -> None:
    for layer in layers_of(model):
        if isinstance(layer, ArrayLayer):
            raise ValueError(
                f"differentiable=True needs gradients, which {type(layer).__name__} does not "
                'keep. Use the live Layer itself, or load_model(path, backend="jit").'
            )


def _exit_threshold(early_exit: bool | float | None, outputs: Outputs) -> float | None:
    if early_exit is False or early_exit is None:
        return None
    kind, *others = outputs.kinds
    if others or not kind.of_whole_image or kind.merge_mode != "mean":
        raise ValueError('early_exit needs a single Label output with merge_mode="mean".')
    return checks.number("early_exit", DEFAULT_THRESHOLD if early_exit is True else early_exit, 0)


def _under(key: Key, kind: Output) -> Kinds:
    return kind if key is None else {key: kind}


class SegmentationTTAWrapper(TTAWrapper):
    """For a model that returns a mask; see `Mask`.

    >>> import numpy as np, patta as tta
    >>> image = np.float32([[[[1, 3]]]])
    >>> tta.SegmentationTTAWrapper(lambda x: x.cumsum(3), "hflip")(image).tolist()
    [[[[2.5, 3.5]]]]

    `output_mask_key` picks one of the model's outputs, and makes the result `{key: value}`.
    `flip_pairs` are the classes that a mirror swaps, and `side_axis` is the axis along which they
    differ. With `multi_label`, each class is a yes or no of its own, and is there above
    `threshold`. `channels_last` says where the mask's classes lie.
    The other options are those of `TTAWrapper`.
    """

    def __init__(
        self,
        model: ModelLike,
        transforms: PolicyLike,
        merge_mode: MergeMode = "mean",
        output_mask_key: Key = None,
        *,
        flip_pairs: Pairs | None = None,
        side_axis: int | None = None,
        multi_label: bool = False,
        threshold: Threshold = 0.5,
        channels_last: bool | None = None,
        weights: Iterable[float] | None = None,
        activation: Activation = None,
        early_exit: bool | float = False,
        pad_to_multiple: int = 1,
        data_format: str = "NCHW",
        max_batch: int | None = None,
        differentiable: bool = False,
    ) -> None:
        kind = Mask(
            flip_pairs=flip_pairs,
            side_axis=side_axis,
            multi_label=multi_label,
            threshold=threshold,
            channels_last=channels_last,
        )
        super().__init__(
            model,
            transforms,
            _under(output_mask_key, kind),
            merge_mode=merge_mode,
            weights=weights,
            activation=activation,
            early_exit=early_exit,
            pad_to_multiple=pad_to_multiple,
            data_format=data_format,
            max_batch=max_batch,
            differentiable=differentiable,
        )


class ClassificationTTAWrapper(TTAWrapper):
    """For a model that returns class scores; see `Label`.

    >>> import numpy as np, patta as tta
    >>> image = np.float32([[[[1, 3]]]])
    >>> tta.ClassificationTTAWrapper(lambda x: x[:, :, 0, 0], "hflip")(image).tolist()
    [[2.0]]

    `output_label_key` picks one of the model's outputs, and makes the result `{key: value}`.
    `flip_pairs` are the classes that a mirror swaps, and `side_axis` is the axis along which they
    differ. With `multi_label`, each class is a yes or no of its own, and is there above
    `threshold`.
    The other options are those of `TTAWrapper`.
    """

    def __init__(
        self,
        model: ModelLike,
        transforms: PolicyLike,
        merge_mode: MergeMode = "mean",
        output_label_key: Key = None,
        *,
        flip_pairs: Pairs | None = None,
        side_axis: int | None = None,
        multi_label: bool = False,
        threshold: Threshold = 0.5,
        weights: Iterable[float] | None = None,
        activation: Activation = None,
        early_exit: bool | float = False,
        pad_to_multiple: int = 1,
        data_format: str = "NCHW",
        max_batch: int | None = None,
        differentiable: bool = False,
    ) -> None:
        kind = Label(
            flip_pairs=flip_pairs, side_axis=side_axis, multi_label=multi_label, threshold=threshold
        )
        super().__init__(
            model,
            transforms,
            _under(output_label_key, kind),
            merge_mode=merge_mode,
            weights=weights,
            activation=activation,
            early_exit=early_exit,
            pad_to_multiple=pad_to_multiple,
            data_format=data_format,
            max_batch=max_batch,
            differentiable=differentiable,
        )


class KeypointsTTAWrapper(TTAWrapper):
    """For a model that returns points; see `Keypoints`.

    >>> import numpy as np, patta as tta
    >>> wrapper = tta.KeypointsTTAWrapper(lambda x: np.float32([[1, 2]]), "hflip", flip_pairs=[])
    >>> wrapper(np.zeros((1, 3, 4, 8), "float32")).tolist()
    [[4.0, 2.0]]

    `output_keypoints_key` picks one of the model's outputs, and makes the result `{key: value}`.
    Points are in pixels, or in 0..1 if `scaled`. With `pixel_centers`, 0 is a pixel's centre.
    `flip_pairs` are the points that a mirror swaps, or `[]` if none do, and `side_axis` is the
    axis along which they differ.
    The other options are those of `TTAWrapper`.
    """

    def __init__(
        self,
        model: ModelLike,
        transforms: PolicyLike,
        merge_mode: MergeMode = "mean",
        output_keypoints_key: Key = None,
        scaled: bool = False,
        *,
        flip_pairs: Pairs | None = None,
        side_axis: int | None = None,
        pixel_centers: bool = False,
        weights: Iterable[float] | None = None,
        activation: Activation = None,
        early_exit: bool | float = False,
        pad_to_multiple: int = 1,
        data_format: str = "NCHW",
        max_batch: int | None = None,
        differentiable: bool = False,
    ) -> None:
        kind = Keypoints(
            flip_pairs=flip_pairs, side_axis=side_axis, scaled=scaled, pixel_centers=pixel_centers
        )
        super().__init__(
            model,
            transforms,
            _under(output_keypoints_key, kind),
            merge_mode=merge_mode,
            weights=weights,
            activation=activation,
            early_exit=early_exit,
            pad_to_multiple=pad_to_multiple,
            data_format=data_format,
            max_batch=max_batch,
            differentiable=differentiable,
        )


class DetectionTTAWrapper(TTAWrapper):
    """For a detector; see `Boxes`. It returns one `[N, 6]` NumPy array per image, best box first.

    >>> import numpy as np, patta as tta
    >>> wrapper = tta.DetectionTTAWrapper(lambda x: [[[0, 0.5, 1, 1, 6, 3]]], "hflip")
    >>> wrapper(np.zeros((1, 3, 4, 8), "float32"))[0].tolist()
    [[0.0, 0.5, 1.5, 1.0, 6.5, 3.0]]

    `output_boxes_key` picks one of the model's outputs, and makes the result `{key: value}`.
    Boxes of different views that overlap by more than `iou_threshold` become one, and those
    below `score_floor` are left out before that.
    `flip_pairs` are the classes that a mirror swaps, and `side_axis` is the axis along which they
    differ.
    The other options are those of `TTAWrapper`.
    """

    def __init__(
        self,
        model: ModelLike,
        transforms: PolicyLike,
        merge_mode: MergeMode = "wbf",
        output_boxes_key: Key = None,
        *,
        flip_pairs: Pairs | None = None,
        side_axis: int | None = None,
        iou_threshold: float = 0.55,
        score_floor: float = 0,
        weights: Iterable[float] | None = None,
        activation: Activation = None,
        early_exit: bool | float = False,
        pad_to_multiple: int = 1,
        data_format: str = "NCHW",
        max_batch: int | None = None,
        differentiable: bool = False,
    ) -> None:
        kind = Boxes(
            flip_pairs=flip_pairs,
            side_axis=side_axis,
            iou_threshold=iou_threshold,
            score_floor=score_floor,
        )
        super().__init__(
            model,
            transforms,
            _under(output_boxes_key, kind),
            merge_mode=merge_mode,
            weights=weights,
            activation=activation,
            early_exit=early_exit,
            pad_to_multiple=pad_to_multiple,
            data_format=data_format,
            max_batch=max_batch,
            differentiable=differentiable,
        )

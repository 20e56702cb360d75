"""Saves a wrapper, with its model, as one ordinary Paddle inference model."""

from __future__ import annotations

import copy
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import arrays, functional
from ..arrays import compat
from ..arrays.compat import paddle
from ..kinds.boxes import Boxes
from ..models import interface as models
from ..models import saving
from ..models.backends.runner import agree, first_line
from ..models.files import SUFFIXES, find_program, is_json_program, prefix_of
from ..models.interface import InputSpec
from ..models.loading import load_model
from ..support import checks
from ..views.steps import Opaque
from ..wrappers import TTAWrapper

_TOLERANCE = 5e-3  # OpenCV 4 places a warp's samples to a 32nd of a pixel only.
_TRIAL_SIZES = ((64, 96), (256, 320), (512, 640))  # For free sides; the first that runs is used.


def export(
    wrapper: TTAWrapper,
    path: str | os.PathLike[str],
    input_shape: Sequence[int | None],
    *,
    dtype: str = "float32",
) -> Path:
    """Save to the prefix `path`, and return the program's file. None marks a free dimension.

    The saved model is compared with the wrapper at two shapes before it replaces any file.
    """
    _refuse_what_is_no_graph(wrapper)
    spec = InputSpec("image", _check_shape(input_shape, wrapper), dtype)
    prefix = Path(prefix_of(path))
    if prefix.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        prefix = prefix / "model"
    traceable = _traceable(wrapper)
    trials = _trials(traceable, spec)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".patta-", dir=prefix.parent) as folder:
        draft = os.path.join(folder, "model")
        try:
            saving.save(_Graph(traceable), [spec], draft)
        except Exception as error:  # The model's own code may raise anything.
            raise ValueError(f"The wrapper cannot be exported: {first_line(error)}") from error
        _verify(draft, trials)
        suffix = find_program(draft).suffix
        for end in sorted(SUFFIXES, key=lambda end: os.path.exists(draft + end), reverse=True):
            _replace(Path(draft + end), Path(f"{prefix}{end}"))
    return Path(f"{prefix}{suffix}")


def _replace(new: Path, old: Path) -> None:
    """An earlier model's file goes even without a successor, or it would meet the new weights."""
    if new.exists():
        new.replace(old)
    elif old.suffix != ".json" or is_json_program(old):
        old.unlink(missing_ok=True)


def _refuse_what_is_no_graph(wrapper: TTAWrapper) -> None:
    if not isinstance(wrapper, TTAWrapper):
        raise TypeError(f"export needs a TTA wrapper, not {type(wrapper).__name__}.")
    kinds = [kind for _, kind in wrapper.kinds]
    steps = [step for task in wrapper.tasks for step in task.view.steps]
    layers = models.layers_of(wrapper.model)
    found = {
        "early_exit": wrapper.early_exit is not None,
        "box fusion": any(isinstance(kind, Boxes) for kind in kinds),
        "a Python function as merge_mode": any(callable(kind.merge_mode) for kind in kinds),
        "a Python function as activation": any(callable(kind.activation) for kind in kinds),
        "a Python function as model (use a paddle.nn.Layer)": layers[:1] != [wrapper.model],
        "Tiled": any(getattr(layer, "takes_markers", False) for layer in layers),
        **{
            f"the Python transform {type(step.transform).__name__}": True
            for step in steps
            if isinstance(step, Opaque)
        },
    }
    if names := [name for name, present in found.items() if present]:
        raise ValueError(
            f"This wrapper cannot be exported, as no graph can hold {' or '.join(names)}."
        )


def _check_shape(input_shape: Any, wrapper: TTAWrapper) -> tuple[int | None, ...]:
    sides = checks.listed("input_shape", input_shape)
    shape = tuple(None if s in (None, -1) else checks.whole("input_shape", s) for s in sides)
    if len(shape) not in (4, 5) or shape[-1 if wrapper.data_format.endswith("C") else 1] is None:
        raise ValueError(
            "input_shape must be a batch with a fixed number of channels, such as "
            f"[None, 3, None, None], not {input_shape!r}."
        )
    for saved in models.input_specs(wrapper.model)[:1]:
        if saved.shape[0] not in (None, shape[0]):
            raise ValueError(
                f"The model has a fixed batch of {saved.shape[0]}; input_shape must too."
            )
    return shape


def _traceable(wrapper: TTAWrapper) -> TTAWrapper:
    """A copy of the wrapper, around a copy of the model that Paddle can convert."""
    stand_ins = {
        id(layer): layer.as_layer() if hasattr(layer, "as_layer") else layer
        for layer in models.layers_of(wrapper.model)
        if hasattr(layer, "as_layer") or isinstance(layer, compat.LOADED_LAYERS)
    }
    return copy.deepcopy(wrapper, stand_ins)


class _Graph(paddle.nn.Layer):
    def __init__(self, wrapper: TTAWrapper) -> None:
        super().__init__()
        self.wrapper = wrapper

    def forward(self, inputs: list[Any]) -> Any:
        return _trace(self.wrapper, inputs[0])


@paddle.jit.not_to_static
def _trace(wrapper: TTAWrapper, image: Any) -> Any:
    """The engine runs as it is and its operations are recorded. Only the model is converted."""
    outputs = saving.as_outputs(_flat(wrapper.forward(image)))
    compat.keep_float64_unfused()
    return outputs


def _flat(result: Any) -> list[Any]:
    return [x for x in paddle.utils.flatten(result) if x is not None]


def _trials(wrapper: TTAWrapper, spec: InputSpec) -> list[tuple[np.ndarray, list[Any]]]:
    """Two inputs that differ in every free dimension, and the wrapper's results for them."""
    errors = []
    for short, long in _TRIAL_SIZES:
        sides = ((1, 8, short, long), (3, 16, long + 32, short + 64))
        try:
            images = [_smooth_image(spec, wrapper.data_format, *free) for free in sides]
            return [(image, _flat(wrapper(image))) for image in images]
        except (ValueError, RuntimeError) as error:
            errors.append(error)
            if None not in spec.shape[1:]:
                break
    raise ValueError(
        f"The wrapper does not run on inputs of shape {list(spec.shape)}: {first_line(errors[0])}"
    ) from errors[0]


def _smooth_image(spec: InputSpec, layout: str, batch: int, *size: int) -> np.ndarray:
    last = layout.endswith("C")
    shape = (spec.shape[0], spec.shape[-1], *spec.shape[1:-1]) if last else spec.shape
    filled = [s or free for s, free in zip(shape, (batch, 0, *size[2 - len(shape) :]))]
    coarse = np.random.default_rng(batch).random([*filled[:2], *(s // 8 + 2 for s in filled[2:])])
    image = functional.resize(coarse, tuple(filled[2:]), "linear") * (
        1 if "float" in spec.dtype else 255
    )
    return arrays.contiguous(np.moveaxis(image, 1, -1) if last else image).astype(spec.dtype)


def _verify(prefix: str, trials: list[tuple[np.ndarray, list[Any]]]) -> None:
    model = load_model(prefix, backend="jit")
    for image, expected in trials:
        problem = "its results differ from the wrapper's"
        try:
            with paddle.no_grad():
                if agree(_flat(model(paddle.to_tensor(image))), expected, _TOLERANCE):
                    continue
        except (ValueError, RuntimeError) as error:
            problem = first_line(error)
        raise ValueError(
            f"The exported model fails at shape {list(image.shape)}, so nothing was saved: "
            f"{problem}. If the model works at one size only, fix that size in input_shape."
        )

"""Saves a wrapper, with its model, as one ordinary Paddle inference model."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Optional

import numpy as np

from .. import arrays, functional
from ..arrays import Array, compat
from ..arrays.compat import paddle
from ..engine.plan import Plan
from ..models import saving
from ..models.backends.agreement import agree
from ..models.backends.engines import first_line
from ..models.calls import Spatial
from ..models.files import SUFFIXES, find_program, is_json_program, prefix_of
from ..models.loading import load_model
from ..models.specs import InputSpec
from ..support import checks
from ..wrappers import TTAWrapper, plan_of

Shape = Sequence[Optional[int]]
Trial = tuple[list[np.ndarray], list[Array]]  # Inputs, and the wrapper's results for them.

_TOLERANCE = 5e-3  # OpenCV 4 places a warp's samples to a 32nd of a pixel only.
_TRIAL_SIZES = ((64, 96), (256, 320), (512, 640))  # For free sides; the first that runs is used.


def export(
    wrapper: TTAWrapper,
    path: str | os.PathLike[str],
    input_shape: Shape | Sequence[Shape],
    *,
    dtype: str = "float32",
) -> Path:
    """Save to the prefix `path`, and return the program's file. None marks a free dimension.

    For a model of several images, as in change detection, `input_shape` is a list with a shape for
    each. `dtype` is that of every input.

    The saved model is compared with the wrapper at two shapes before it replaces any file.
    """
    try:
        plan = plan_of(wrapper).traceable()
    except NotImplementedError as obstacle:
        raise ValueError(
            f"This wrapper cannot be exported, as no graph can hold {obstacle}."
        ) from None
    shapes = checks.listed("input_shape", input_shape)
    shapes = shapes if shapes and isinstance(shapes[0], Sequence) else [shapes]
    specs = [
        InputSpec(f"image_{count}" if count > 1 else "image", _check_shape(shape, plan), dtype)
        for count, shape in enumerate(shapes, 1)
    ]
    prefix = Path(prefix_of(path))
    if prefix.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        prefix = prefix / "model"
    trials = _trials(plan, specs)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".patta-", dir=prefix.parent) as folder:
        draft = os.path.join(folder, "model")
        try:
            saving.save(_Graph(plan), specs, draft)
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


def _check_shape(input_shape: Shape, plan: Plan) -> tuple[int | None, ...]:
    sides = checks.listed("input_shape", input_shape)
    shape = tuple(None if s in (None, -1) else checks.whole("input_shape", s) for s in sides)
    if len(shape) not in (4, 5) or shape[-1 if plan.channels_last else 1] is None:
        raise ValueError(
            "input_shape must be a batch with a fixed number of channels, such as "
            f"[None, 3, None, None], not {input_shape!r}."
        )
    for saved in (spec for member in plan.ensemble for spec in member.model.input_specs[:1]):
        if saved.shape[0] not in (None, shape[0]):
            raise ValueError(
                f"The model has a fixed batch of {saved.shape[0]}; input_shape must too."
            )
    return shape


class _Graph(paddle.nn.Layer):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan, self.held = plan, paddle.nn.LayerList(plan.layers())

    def forward(self, inputs: list[Array]) -> list[Array]:
        return _trace(self.plan, inputs)


@paddle.jit.not_to_static
def _trace(plan: Plan, inputs: list[Array]) -> list[Array]:
    """The engine runs as it is and its operations are recorded. Only the model is converted."""
    outputs = saving.as_outputs(_results(plan, inputs))
    compat.keep_float64_unfused()
    return outputs


def _results(plan: Plan, images: Sequence[Array]) -> list[Array]:
    call = plan.call(images[0], [Spatial(x, image=True) for x in images[1:]])
    return [x for x in paddle.utils.flatten(plan.result(call)) if x is not None]


def _trials(plan: Plan, specs: Sequence[InputSpec]) -> list[Trial]:
    """Two sets of inputs that differ in every free dimension."""
    errors = []
    for short, long in _TRIAL_SIZES:
        trials = []
        try:
            for sides in ((1, 8, short, long), (3, 16, long + 32, short + 64)):
                rng = np.random.default_rng(0)
                images = [_smooth_image(spec, plan.channels_last, rng, *sides) for spec in specs]
                trials.append((images, _results(plan, images)))
            return trials
        except (ValueError, RuntimeError) as error:
            errors.append(error)
            if None not in specs[0].shape[1:]:
                break
    shape = list(specs[0].shape)
    raise ValueError(
        f"The wrapper does not run on inputs of shape {shape}: {first_line(errors[0])}"
    ) from errors[0]


def _smooth_image(
    spec: InputSpec, last: bool, rng: np.random.Generator, batch: int, *size: int
) -> np.ndarray:
    shape = (spec.shape[0], spec.shape[-1], *spec.shape[1:-1]) if last else spec.shape
    filled = [s or free for s, free in zip(shape, (batch, 0, *size[2 - len(shape) :]))]
    coarse = rng.random([*filled[:2], *(s // 8 + 2 for s in filled[2:])])
    image = functional.resize(coarse, tuple(filled[2:]), "linear") * (
        1 if "float" in spec.dtype else 255
    )
    return arrays.contiguous(np.moveaxis(image, 1, -1) if last else image).astype(spec.dtype)


def _verify(prefix: str, trials: list[Trial]) -> None:
    model = load_model(prefix, backend="jit")
    for images, expected in trials:
        problem = "its results differ from the wrapper's"
        try:
            with paddle.no_grad():
                if agree(
                    paddle.utils.flatten(model(*map(paddle.to_tensor, images))),
                    expected,
                    _TOLERANCE,
                ):
                    continue
        except (ValueError, RuntimeError) as error:
            problem = first_line(error)
        raise ValueError(
            f"The exported model fails at shape {list(images[0].shape)}, so nothing was saved: "
            f"{problem}. If the model works at one size only, fix that size in input_shape."
        )

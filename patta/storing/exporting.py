"""Saves a wrapper, with its model, as one ordinary Paddle inference model."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..arrays import Array, compat
from ..arrays.compat import paddle
from ..engine.plan import Plan
from ..models import saving
from ..models.backends import first_line
from ..models.backends.agreement import agree
from ..models.backends.settings import eager_rounding
from ..models.backends.trials import Trials, smooth_inputs
from ..models.calls import Spatial
from ..models.files import SUFFIXES, find_program, is_json_program, prefix_of
from ..models.graph import Shape
from ..models.loading import load_model
from ..models.specs import InputSpec
from ..support import checks
from ..support.atomic import scratch_folder
from ..wrappers import TTAWrapper, plan_of

_TOLERANCE = 5e-3  # OpenCV 4 places a warp's samples to a 32nd of a pixel only.


def export(
    wrapper: TTAWrapper,
    path: str | os.PathLike[str],
    input_shape: Sequence[int | None] | Sequence[Sequence[int | None]],
    *,
    dtype: str = "float32",
) -> Path:
    """Save to the prefix `path`, and return the program's file. None marks a free dimension.

    >>> import paddle, patta as tta
    >>> wrapper = tta.SegmentationTTAWrapper(paddle.nn.Conv2D(3, 4, 1), tta.HorizontalFlip())
    >>> tta.export(wrapper, "deploy/model", [None, 3, None, None]).stem
    'model'

    For a model of several images, as in change detection, `input_shape` is a list with a shape for
    each. `dtype` is that of every input.

    The saved model is compared with the wrapper at several shapes before it replaces any file.
    """
    try:
        plan = plan_of(wrapper).traceable()
    except NotImplementedError as obstacle:
        raise ValueError(
            f"This wrapper cannot be exported, as no graph can hold {obstacle}."
        ) from None
    shapes = checks.listed("input_shape", input_shape)
    shapes = shapes if shapes and isinstance(shapes[0], Sequence) else [shapes]
    names = ["image", *(f"image_{count}" for count in range(2, len(shapes) + 1))]
    specs = [
        InputSpec(name, _check_shape(shape, plan), dtype, plan.channels_last)
        for name, shape in zip(names, shapes)
    ]
    prefix = Path(prefix_of(path))
    if prefix.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        prefix = prefix / "model"
    trials = Trials(specs, partial(_results, plan), smooth_inputs)
    if not trials.vary_every_free_side():
        shape = list(specs[0].shape)
        raise ValueError(
            f"The wrapper does not run on inputs of shape {shape}: {trials.first_error}"
        )
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder() as folder:
        draft = os.path.join(folder, "model")
        try:
            saving.save(_PlanAsLayer(plan), specs, draft)
        except Exception as error:  # The model's own code may raise anything.
            raise ValueError(f"The wrapper cannot be exported: {first_line(error)}") from error
        _verify(draft, trials)
        _install(draft, prefix)
        return Path(f"{prefix}{find_program(draft).suffix}")


def _install(draft: str, prefix: Path) -> None:
    """All the files reach the target's disk before any replaces an earlier model's."""
    written = [end for end in SUFFIXES if os.path.exists(draft + end)]
    with tempfile.TemporaryDirectory(prefix=".patta-", dir=prefix.parent) as folder:
        for end in written:
            shutil.copyfile(draft + end, Path(folder, "model" + end))
        for end in sorted(SUFFIXES, key=lambda end: end not in written):
            _replace(Path(folder, "model" + end), Path(f"{prefix}{end}"))


def _replace(new: Path, old: Path) -> None:
    """An earlier model's file goes even without a successor, or it would meet the new weights."""
    if new.exists():
        new.replace(old)
    elif old.suffix != ".json" or is_json_program(old):
        old.unlink(missing_ok=True)


def _check_shape(input_shape: Sequence[int | None], plan: Plan) -> Shape:
    sides = checks.listed("input_shape", input_shape)
    shape = tuple(None if s in (None, -1) else checks.whole("input_shape", s) for s in sides)
    if len(shape) not in (4, 5) or shape[-1 if plan.channels_last else 1] is None:
        raise ValueError(
            "input_shape must be a batch with a fixed number of channels, such as "
            f"[None, 3, None, None], not {input_shape!r}."
        )
    for member in plan.ensemble:
        specs = member.model.input_specs
        batch = specs[0].shape[0] if specs else None
        if batch not in (None, shape[0]):
            raise ValueError(f"The model has a fixed batch of {batch}; input_shape must too.")
    return shape


class _PlanAsLayer(paddle.nn.Layer):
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


def _verify(prefix: str, trials: Trials) -> None:
    model = load_model(prefix, backend="jit")
    for images, expected in trials.by_shapes.values():
        try:
            with paddle.no_grad():
                found = paddle.utils.flatten(model(*map(paddle.to_tensor, images)))
        except (ValueError, RuntimeError) as error:
            problem = first_line(error)
        else:
            if agree(found, expected, _TOLERANCE + eager_rounding()):
                continue
            problem = "its results differ from the wrapper's"
        raise ValueError(
            f"The exported model fails at shape {list(images[0].shape)}, so nothing was saved: "
            f"{problem}. If the model works at one size only, fix that size in input_shape."
        )

"""Opens a model that was saved with `paddle.jit.save`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace

from ..arrays.compat import paddle
from ..support import checks
from .backends.settings import Settings
from .endings import without_argmax
from .files import SavedModel
from .interface import SavedAs
from .loaded import ArgmaxModel, InferenceModel, load_jit
from .specs import InputSpec


def load_model(
    path: str | os.PathLike[str] = "output/model",
    backend: str = "auto",
    *,
    device: str | None = None,
    threads: int | None = None,
    precision: str = "fp32",
    output_names: Iterable[str] | None = None,
    check_shape: bool = True,
) -> paddle.nn.Layer:
    """Load a `.json` or `.pdmodel` model from its prefix, its folder or one of its files.

    Args:
        path: The prefix, a folder that holds one model, or one of the model's files.
        backend: "auto" takes the fastest that proves right, and the model's `backend` says which.
            "openvino" and "inference" (Paddle Inference) ask for one. "jit" gives the slow
            `paddle.jit.load` layer, which has gradients.
        device: "cpu", "gpu" or such as "gpu:1". The default is Paddle's current device.
        threads: How many cores to use. The default is all that this process may.
        precision: "fp32", or the faster "bf16" on a CPU and "fp16" on a GPU.
        output_names: The keys of the dict that the model returned before it was saved.
        check_shape: False lets a model that was saved for one size take others.
    """
    if not isinstance(path, (str, os.PathLike)):
        hint = " For a live Layer, use accelerate(layer)." if callable(path) else ""
        raise TypeError(
            f"load_model needs the path of a saved model, not {type(path).__name__}.{hint}"
        )
    checks.choice("backend", backend, ("auto", "openvino", "inference", "jit"))
    if backend == "jit" and (device, threads, precision) != (None, None, "fp32"):
        raise ValueError('device, threads and precision do not apply to backend="jit".')
    saved = SavedModel.read(path)
    program, endings = without_argmax(saved.program)
    saved = replace(saved, program=program)
    names = None if output_names is None else _check_names(output_names, saved)
    specs = saved.program.inputs if check_shape else list(map(_any_size, saved.program.inputs))
    saved_as = SavedAs(specs, endings)
    # Other accelerators than GPUs are only reached through Paddle's eager mode.
    elsewhere = device is None and not paddle.get_device().startswith(("cpu", "gpu"))
    if backend == "jit" or (backend == "auto" and elsewhere):
        model = load_jit(saved, saved_as, names)
    else:
        settings = Settings.of(device, threads, precision, backend)
        model = InferenceModel(saved, settings, saved_as, names)
    return ArgmaxModel(model) if any(ending.argmax for ending in endings) else model


def _check_names(output_names: Iterable[str], saved: SavedModel) -> list[str]:
    """Paddle saves a dict's values in the order of its sorted keys."""
    names, count = checks.listed("output_names", output_names), saved.program.output_count
    if len(set(names)) != count or len(names) != count:
        raise ValueError(f"output_names must be {count} distinct name(s), not {names}.")
    return sorted(names)


def _any_size(spec: InputSpec) -> InputSpec:
    """Free all of an image but its batch and, where the graph shows them, its channels."""
    if len(spec.shape) <= 2:
        return spec
    fixed = [0]
    if spec.channels_last is not None:
        fixed.append(len(spec.shape) - 1 if spec.channels_last else 1)
    return spec._replace(shape=tuple(x if i in fixed else None for i, x in enumerate(spec.shape)))

"""Runs a saved model on the fastest path that proves right."""

from __future__ import annotations

import re
import threading
import warnings
from collections.abc import Sequence
from typing import Any, Callable

import numpy as np

from ... import arrays
from ...arrays import Array, compat
from ...arrays.compat import paddle
from ..files import SavedModel
from . import onednn
from .predictor import TOLERANCE, Predictor
from .settings import Settings

Path = Callable[[Sequence[Array]], list[Array]]

TUNED, PLAIN, EAGER = LEVELS = range(3)  # The paths, fastest first.

_PADDLE_ERRORS = (RuntimeError, ValueError, TypeError, IndexError, OSError)


class Runner:
    """Safe to call from several threads."""

    def __init__(self, saved: SavedModel, settings: Settings, layer_name: str = "") -> None:
        """With `layer_name`, the caller compares the first results with that Layer's."""
        self.saved, self.settings, self.name = saved, settings, layer_name or saved.path.name
        if settings.precision == "bf16" and "1.while" in saved.program.operators:
            raise ValueError(f'{self.name} has a loop, which crashes Paddle in "bf16". Use "fp32".')
        self.compared: set[Any] = {()} if layer_name else set()
        self.resizes_on_onednn = settings.gpu is None and bool(saved.program.resizes)
        self.resizes_on_onednn &= not (saved.is_json and compat.ONEDNN_FAILS_ON_JSON_RESIZE)
        self.lock = threading.Lock()
        self.level = TUNED
        self.path: Path | None = None
        self._settle(lambda path: None, None)

    @property
    def backend(self) -> str:
        return "jit" if self.level == EAGER else "inference"

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.saved, self.settings)

    def __call__(self, *inputs: Array) -> list[Array]:
        with self.lock:
            kind = onednn.small_sides(x.shape for x in inputs) if self.resizes_on_onednn else ()
            if kind not in self.compared and self.level == TUNED:
                self._compare(inputs)
                self.compared.add(kind)
            return self._settle(lambda path: path(inputs), inputs)

    def _settle(self, use: Callable[[Path], Any], inputs: Sequence[Array] | None) -> Any:
        """Use the fastest path that works. If none does, the input is at fault and none is lost."""
        errors: list[Exception] = []
        for level in LEVELS[self.level :]:
            try:
                path, self.path = self.path or self._open(level), None  # An error spoils a path.
                result = use(path)
            except _PADDLE_ERRORS as error:
                errors.append(error)
                continue
            self.path, self.level = path, level
            if errors:
                self._warn(f"fails: {first_line(errors[0])}")
            return result
        cause = errors[min(1, len(errors) - 1)]  # The plain path's words are the clearest.
        if inputs is None:
            problem = f"Paddle {paddle.__version__} cannot load {self.saved.path}"
            raise ValueError(f"{problem}: {first_line(cause)}") from cause
        hint = "If its sides must be multiples of some number, use a wrapper's pad_to_multiple."
        if any(0 in x.shape for x in inputs):
            hint = "An input is empty."
        raise ValueError(
            f"{self.name} cannot run on inputs of shape {[list(x.shape) for x in inputs]}: "
            f"{first_line(cause)} {hint}"
        ) from cause

    def _open(self, level: int) -> Path:
        if level == EAGER:
            return _eager_path(self.saved)
        return Predictor(self.saved, self.settings, tuned=level == TUNED)

    def _compare(self, inputs: Sequence[Array]) -> None:
        """Some of oneDNN's operators ignore options, so the first sample takes both paths."""
        batches = {x.shape[0] if x.ndim else None for x in inputs}
        if len(batches) == 1 and all(s.shape[:1] == (None,) for s in self.saved.program.inputs):
            inputs = [x[:1] for x in inputs]
        found = self._settle(lambda path: path(inputs), inputs)
        if self.level != TUNED:
            return
        try:
            plain = self._open(PLAIN)
            expected = plain(inputs)
        except _PADDLE_ERRORS:  # A model with oneDNN's own operators runs nowhere else.
            expected = found
        if not agree(found, expected, TOLERANCE[self.settings.precision]):
            self.path, self.level = plain, PLAIN
            self._warn("gives other numbers than the plain one.")

    def _warn(self, reason: str) -> None:
        message = f"{self.name} runs on a slower path, as the tuned one {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _eager_path(saved: SavedModel) -> Path:
    layer = saved.jit_layer()

    def run(inputs: Sequence[Array]) -> list[Array]:
        with paddle.no_grad():
            return paddle.utils.flatten(layer(*(arrays.tensor(x).clone() for x in inputs)))

    return run


def agree(found: Sequence[Array], expected: Sequence[Array], tolerance: float) -> bool:
    """Whether outputs are equal but for rounding, which may also tip a few close decisions."""
    for a, b in zip(map(arrays.to_numpy, found), map(arrays.to_numpy, expected)):
        if a.shape != b.shape:
            return False
        spread = np.abs(b[np.isfinite(b)]).max(initial=0) if arrays.is_float(b) else 0
        close = np.isclose(a, b, rtol=0, atol=tolerance * spread + 1e-7, equal_nan=True)
        if (~close).sum() > max(tolerance, 0.005) * close.size:
            return False
    return len(found) == len(expected)


def first_line(error: BaseException) -> str:
    """The cause in one of Paddle's long messages."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    causes = [line for line in lines if re.match(r"\([A-Z]\w+\) |\w+Error: ", line)]
    return (causes[-1:] or lines or [type(error).__name__])[0][:400]

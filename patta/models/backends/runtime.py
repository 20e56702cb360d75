"""Runs a saved model on the fastest back end that proves right."""

from __future__ import annotations

import itertools
import os
import threading
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Callable
from weakref import WeakValueDictionary

import numpy as np

from ... import arrays
from ...arrays import Array
from ...arrays.compat import paddle
from ..files import SavedModel
from . import Factory, Predictor, first_line
from .candidates import Candidate, candidates_for, with_decisive_scores
from .fixed import FixedShapes
from .inference import PADDLE_ERRORS, Plain
from .sandbox import SANDBOX, Failure
from .settings import Settings
from .trials import Shapes, Trials, agree, shapes_of

ALLOWED_FAILURES = 3  # A predictor is given up when it fails on so many calls that Paddle can run.
SHAPES_PER_PREDICTOR = 200  # Predictors keep something of each shape, so they are built afresh.


class Refusal(ValueError):
    """The one back end that was asked for cannot run the model."""


class Runtime:
    """It chooses when it is first used, and is safe to call from several threads."""

    def __init__(self, saved: SavedModel, settings: Settings, name: str = "") -> None:
        self.given, self.settings, self.name = saved, settings, name or saved.path.name
        self.saved = with_decisive_scores(saved)  # It may have more outputs than the given one.
        self.plain = Plain(self.saved, settings)
        self.trials = Trials(saved.program.inputs, self.plain.all_outputs)
        self.candidates = list(candidates_for(settings))  # Those that have not failed.
        self.reasons: list[str] = []  # Why the others did.
        self.factory: Factory | None = None  # That of the first candidate, once it is proved.
        self.predictor: Predictor | None = None
        self.failures = 0
        self.seen: set[Shapes] = set()
        self.max_batch: dict[Shapes, int] = {}  # By the shapes of one sample, once memory ran out.
        self.lock = fork_safe_lock()
        _keep_freed_memory()

    def __reduce__(self) -> tuple[type[Runtime], tuple[SavedModel, Settings, str]]:
        return Runtime, (self.given, self.settings, self.name)

    @property
    def backend(self) -> str:
        with self.lock:
            self._choose(None)
            return self.candidates[0].backend if self.factory else self.plain.backend

    def __call__(self, *inputs: Array) -> list[Array]:
        with self.lock:
            outputs = self._within_memory(list(map(_on_host, inputs)))
        # Paddle's operators run on its current device, whichever one holds their tensors.
        if self.settings.gpu is not None and paddle.get_device() == f"gpu:{self.settings.gpu}":
            return [paddle.to_tensor(x) for x in outputs]
        return outputs

    def _within_memory(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """Halve a batch for which there is no room, and keep to that size."""
        batch, sample = len(inputs[0]) if inputs[0].ndim else 0, tuple(x.shape[1:] for x in inputs)
        if batch <= self.max_batch.get(sample, batch):
            try:
                return self._run(inputs)
            except MemoryError:
                self._free_memory()
                if batch < 2 or not self._takes_samples_apart():
                    raise
                self.max_batch[sample] = (batch + 1) // 2
        return _in_slices(self._within_memory, inputs, self.max_batch[sample])

    def _free_memory(self) -> None:
        self.predictor = None
        self.plain.release()
        self.seen.clear()

    def _takes_samples_apart(self) -> bool:
        """Whether a trial's images, run one by one, give the outputs that they gave together."""
        count = self.given.program.output_count
        for inputs, expected in self.trials.by_shapes.values():
            if {x.shape[:1] for x in inputs} == {(2,)}:
                found = _in_slices(self._run, inputs, 1)
                return agree(found, expected[:count], self.settings.tolerance)
        return False

    def _run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        count = self.given.program.output_count
        self._choose(inputs)
        self.seen.add(shapes_of(inputs))
        if len(self.seen) > SHAPES_PER_PREDICTOR:
            self._free_memory()
        if self.factory is None or not self.trials.cover(inputs) or not all(x.size for x in inputs):
            return self._run_plainly(inputs, count)
        try:
            if self.predictor is None:
                self.predictor = self._build(self.factory)
            return self.predictor(inputs, count)
        except PADDLE_ERRORS as error:
            self.predictor = None  # An error may have spoilt it.
            outputs = self._run_plainly(inputs, count)  # If this fails too, the input is at fault.
            self.failures += 1
            if self.failures == ALLOWED_FAILURES:
                self._give_up(f"It keeps failing: {first_line(error)}")
            return outputs

    def _run_plainly(self, inputs: list[np.ndarray], count: int) -> list[np.ndarray]:
        try:
            return self.plain(inputs, count)
        except PADDLE_ERRORS as error:
            hint = "If its sides must be multiples of some number, use a wrapper's pad_to_multiple."
            hint = hint if all(x.size for x in inputs) else "An input is empty."
            raise ValueError(
                f"{self.name} cannot run on inputs of shape {[list(x.shape) for x in inputs]}: "
                f"{first_line(error)} {hint}"
            ) from error

    def _choose(self, inputs: Sequence[np.ndarray] | None) -> None:
        """Make sure that the first candidate is proved, and for calls such as this."""
        if self.factory and (inputs is None or self.trials.cover(inputs)):
            return
        if self.candidates:
            with suppress(Failure):  # The trial will say so.
                SANDBOX.start(self.candidates[0].module)
            if self.trials.extend(inputs):
                self.factory = self.predictor = None
        while self.candidates and self.trials.by_shapes and self.factory is None:
            try:
                self._prove(self.candidates[0])
            except Failure as failure:
                self._give_up(str(failure))
        if not self.candidates and self.settings.backend == "openvino":
            raise Refusal(f'{self.name} cannot run on "openvino". {self.reasons[-1]}')

    def _prove(self, candidate: Candidate) -> None:
        factory = candidate.factory(self.saved, self.trials.shapes)
        candidate.prove(factory, list(self.trials.by_shapes.values()))
        self.factory, self.failures = factory, 0
        self.plain.release()
        if candidate.settings.precision != self.settings.precision:
            self._warn(f'in "fp32", not "{self.settings.precision}"')

    def _build(self, factory: Factory) -> Predictor:
        start = time.perf_counter()
        predictor, candidate = factory(), self.candidates[0]
        if candidate.backend == "openvino" and any(None in x for x in self.trials.shapes):
            return FixedShapes(predictor, candidate, self.saved, time.perf_counter() - start)
        return predictor

    def _give_up(self, reason: str) -> None:
        self.reasons.append(reason)
        self.candidates.pop(0)
        self.factory = self.predictor = None
        if not self.candidates and self.settings.backend != "openvino":
            self._warn("on a slower path, as no fast one proved right")

    def _warn(self, how: str) -> None:
        message = f"{self.name} runs {how}. {' '.join(dict.fromkeys(self.reasons))}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _keep_freed_memory() -> None:
    """Outputs are freed after each view, and fresh pages can cost a fifth of the next pass.

    glibc holds on to twice the largest block that it has seen freed, for blocks below 32 MB.
    """
    np.empty(2**25 - 2**16, "uint8")


def _on_host(x: Array) -> np.ndarray:
    """An array is not borrowed, as that makes it read-only, and OpenVINO copies those."""
    return arrays.contiguous(x if isinstance(x, np.ndarray) else arrays.to_numpy(x))


def _in_slices(
    run: Callable[[list[np.ndarray]], list[np.ndarray]], inputs: Sequence[np.ndarray], step: int
) -> list[np.ndarray]:
    parts = [run([x[at : at + step] for x in inputs]) for at in range(0, len(inputs[0]), step)]
    return [np.concatenate(list(map(np.atleast_1d, outputs))) for outputs in zip(*parts)]


# A fork waits for these locks, or its child would inherit them taken, and a model in mid-call.
_numbers = itertools.count()
_locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
_forking = threading.RLock()
_held: dict[int, threading.RLock] = {}


def fork_safe_lock() -> threading.RLock:
    """A thread that takes several of these must take the older first."""
    lock = _locks[next(_numbers)] = threading.RLock()
    return lock


def _take_all_locks() -> None:
    _forking.acquire()
    while waiting := sorted(_locks.copy().keys() - _held.keys()):
        if (lock := _locks.get(waiting[0])) is not None:
            lock.acquire()
            _held[waiting[0]] = lock


def _release_all_locks() -> None:
    while _held:
        _held.popitem()[1].release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_take_all_locks,
        after_in_parent=_release_all_locks,
        after_in_child=_release_all_locks,
    )

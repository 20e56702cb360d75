"""Runs a saved model on the fastest back end that proves right."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable

import numpy as np

from ... import arrays
from ...arrays import Array
from ...arrays.compat import paddle
from ..files import SavedModel
from . import first_line
from .agreement import agree
from .background import fork_safe_lock
from .candidates import Candidate, candidates_for, with_decisive_scores
from .fixed import Predictors
from .inference import PADDLE_ERRORS, Plain
from .proofs import Levels, Proof, ProofCache, levels_of
from .sandbox import SANDBOX, Failure
from .settings import Settings
from .trials import Shapes, Trials, shapes_of

ALLOWED_FAILURES = 3  # A predictor is given up when it fails on so many calls that Paddle can run.
SHAPES_PER_PREDICTOR = 200  # Predictors keep something of each shape, so they are built afresh.


class Refusal(ValueError):
    """The one back end that was asked for cannot run the model."""


class Runtime:
    """It chooses when it is first used, and is safe to call from several threads."""

    def __init__(self, saved: SavedModel, settings: Settings, name: str = "") -> None:
        self.given, self.settings, self.name = saved, settings, name or saved.path.name
        self.saved = with_decisive_scores(saved)  # It may have more outputs than the given one.
        self._plain: Plain | None = None
        self._trials: Trials | None = None
        self.cache = ProofCache(self.saved, settings)
        self.candidates = list(candidates_for(settings))  # Those that have not failed.
        self.reasons: list[str] = []  # Why the others did.
        self.predictors: Predictors | None = None  # The first candidate's, once it is proved.
        self.expected: set[tuple[int, ...]] | None = None
        self.failures = 0
        self.seen: set[Shapes] = set()
        self.max_batch: dict[Shapes, int] = {}  # By the shapes of one sample, once memory ran out.
        self.lock = fork_safe_lock()
        proofs = map(self.cache.read, self.candidates)
        if not any(proof and not proof.refusal for proof in proofs):
            _ = self.plain  # A model that Paddle cannot load is an error at once.
        _keep_freed_memory()

    def __reduce__(self) -> tuple[type[Runtime], tuple[SavedModel, Settings, str]]:
        return Runtime, (self.given, self.settings, self.name)

    @property
    def plain(self) -> Plain:
        """It is slow to build, and a model whose trial is remembered may never need it."""
        if self._plain is None:
            self._plain = Plain(self.saved, self.settings)
        return self._plain

    @property
    def trials(self) -> Trials:
        if self._trials is None:
            self._trials = Trials(self.saved.program.inputs, self.plain.all_outputs)
        return self._trials

    @property
    def backend(self) -> str:
        with self.lock:
            if self.predictors is None:
                self._choose(None, ())
            return self.candidates[0].backend if self.predictors else self.plain.backend

    def expect(self, sizes: Iterable[Sequence[int]]) -> None:
        """Say which image sizes will keep coming, so that each is compiled when it first does.

        Until this is said, the first size that comes is taken for such a one.
        """
        self.expected = set(map(tuple, sizes))

    def __call__(self, *inputs: Array) -> list[np.ndarray]:
        """Outputs stay on the host, where every back end leaves them, and are merged there."""
        with self.lock:
            return self._within_memory(list(map(_on_host, inputs)))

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

    def _free_memory(self, keep_fixed: bool = False) -> None:
        if self.predictors:
            self.predictors.release(keep_fixed)
        if self._plain:
            self._plain.release()
        self.seen.clear()

    def _takes_samples_apart(self) -> bool:
        """Whether a trial's images, run one by one, give the outputs that they gave together."""
        count = self.given.program.output_count
        self.trials.extend(None)
        for inputs, expected in self.trials.by_shapes.values():
            if {x.shape[:1] for x in inputs} == {(2,)}:
                found = _in_slices(self._run, inputs, 1)
                return agree(found, expected[:count], self.settings.tolerance)
        return False

    def _run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        count, shapes = self.given.program.output_count, shapes_of(inputs)
        self.seen.add(shapes)
        if len(self.seen) > SHAPES_PER_PREDICTOR:
            self._free_memory(keep_fixed=True)
        levels = levels_of(inputs)
        if levels is None:  # Back ends differ in what they make of NaN and infinity.
            return self._run_plainly(inputs, count)
        predictors = self._proved_for(shapes, levels) or self._choose(inputs, levels)
        if predictors is None:
            return self._run_plainly(inputs, count)
        try:
            return predictors.run(inputs, count, levels, self.expected)
        except FloatingPointError:  # The back end declines these values, and is none the worse.
            return self._run_plainly(inputs, count)
        except PADDLE_ERRORS as error:
            predictors.release()  # An error may have spoilt one.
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

    def _proved_for(self, shapes: Shapes, levels: Levels) -> Predictors | None:
        is_proved = self.predictors is not None and self.predictors.proof.covers(shapes, levels)
        return self.predictors if is_proved else None

    def _choose(self, inputs: Sequence[np.ndarray] | None, levels: Levels) -> Predictors | None:
        """Prove the first candidate that can be, for calls such as this, or else for any."""
        while self.candidates:
            try:
                self._prove(self.candidates[0], inputs, levels)
                return self._proved_for(shapes_of(inputs or ()), levels)
            except Failure as failure:
                self._give_up(str(failure))
        if self.settings.backend == "openvino":
            raise Refusal(f'{self.name} cannot run on "openvino". {self.reasons[-1]}')
        return None

    def _prove(
        self, candidate: Candidate, inputs: Sequence[np.ndarray] | None, levels: Levels
    ) -> None:
        known = self.cache.read(candidate)
        if known and (inputs is None or known.covers(shapes_of(inputs), levels)):
            if known.refusal:
                raise Failure(known.refusal)
            self._adopt(known, None)
            return
        with suppress(Failure):  # The trial will say so.
            SANDBOX.start(candidate.module)
        has_changed = self._prepare_trials(inputs, levels)
        if self.trials.by_shapes and (has_changed or self.predictors is None):
            earlier = self.predictors.proof if self.predictors else known
            trials = list(self.trials.by_shapes.values())
            proof = Proof.of(self.trials.shapes, trials, earlier)
            with self.cache.recording(candidate, proof):
                compiled = candidate.prove(self.saved, proof.shapes, trials, self.trials.seconds)
            self.cache.write_compiled(candidate, proof.shapes, compiled)
            self.plain.release()
            self._adopt(proof, compiled)

    def _prepare_trials(self, inputs: Sequence[np.ndarray] | None, levels: Levels) -> bool:
        """Make the trials speak for a call's values and shapes. Say if that changed them."""
        trials, is_repeated = list(self.trials.by_shapes.values()), False
        if inputs and trials and not Proof.of(self.trials.shapes, trials).reaches(levels):
            is_repeated = self.trials.repeat(inputs)
        return self.trials.extend(inputs) or is_repeated

    def _adopt(self, proof: Proof, compiled: bytes | None) -> None:
        candidate = self.candidates[0]
        self.predictors = Predictors(candidate, self.saved, proof, self.cache, compiled)
        self.failures = 0
        if candidate.settings.precision != self.settings.precision:
            self._warn(f'in "fp32", not "{self.settings.precision}"')

    def _give_up(self, reason: str) -> None:
        self.reasons.append(reason)
        self.candidates.pop(0)
        self.predictors = None
        if not self.candidates and self.settings.backend != "openvino":
            self._warn("on a slower path, as no fast one proved right")

    def _warn(self, how: str) -> None:
        message = f"{self.name} runs {how}. {' '.join(dict.fromkeys(self.reasons))}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


class LiveRuntime(Runtime):
    """A Layer's weights are new at each epoch, so its trials are not kept in the user's cache."""

    def __init__(self, saved: SavedModel, settings: Settings, name: str) -> None:
        super().__init__(saved, settings, name)
        self.cache.folder = Path(os.devnull)

    def set_weights(self, weights: Mapping[str, paddle.Tensor]) -> None:
        """The back end keeps its proof, so the caller must compare its results with the Layer's."""
        with self.lock:
            self.given = self.given.with_parameters(weights)
            self.saved = replace(self.saved, weights=self.given.weights)
            self._plain = self._trials = None
            if self.predictors:
                self._adopt(self.predictors.proof, compiled=b"")
            self.expect([])  # No call waits for its shape to be compiled again.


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

"""Compiles a model for each shape that keeps coming, which can be much faster than for any."""

from __future__ import annotations

import math
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from ..files import SavedModel
from ..graph import Shape
from . import Predictor
from .background import Worker, fork_safe_lock, fork_safe_predictor
from .candidates import Candidate
from .inference import PADDLE_ERRORS
from .proofs import Levels, Proof, ProofCache
from .sandbox import Failure
from .trials import Shapes, Trial, noise_like, shapes_of

# A shape is compiled in the background after so many calls, which took so many times as long as
# compiling does. It takes longer if another must make room, or shapes would keep taking turns.
MIN_CALLS = 5
PAYBACK = 1
PAYBACK_WHEN_FULL = 5

MIN_PIXELS = 128 * 128  # A first batch that is no larger is too quick to be worth a wait.
KEPT_SHAPES = 8
KEPT_BYTES = 2**29  # Each predictor has a copy of the weights.
_SANDBOX_SECONDS = 0.3
_LOADS_PER_COMPILE = 5  # Compiling takes about so many times as long as loading the result.

Size = tuple[int, ...]


class Predictors:
    """A proved back end's general predictor and those of fixed shapes, each built when needed."""

    def __init__(
        self,
        candidate: Candidate,
        saved: SavedModel,
        proof: Proof,
        cache: ProofCache,
        compiled: bytes | None,
    ) -> None:
        """`compiled` is what the trial gave, or None if its proof came from the cache."""
        self.candidate, self.saved, self.proof, self.cache = candidate, saved, proof, cache
        self.is_remembered, self.compiled = compiled is None, compiled
        self.general: Predictor | None = None
        self.compile_seconds = 0.0
        self.fixed: OrderedDict[Shapes, tuple[Predictor, Proof]] = OrderedDict()
        self.capacity = min(KEPT_SHAPES, 1 + KEPT_BYTES // (len(saved.weights) + 1))
        is_free = any(None in shape for shape in proof.shapes)
        self.is_worth_fixing = candidate.backend == "openvino" and is_free
        self.met: set[Size] = set()  # The expected sizes that have come.
        self.calls: Counter[Shapes] = Counter()  # On the general predictor, as are the seconds.
        self.seconds: defaultdict[Shapes, float] = defaultdict(float)
        self.worker = Worker()
        self.lock = fork_safe_lock()

    def run(
        self,
        inputs: Sequence[np.ndarray],
        count: int,
        levels: Levels,
        expected: Collection[Size] | None,
    ) -> list[np.ndarray]:
        shapes = shapes_of(inputs)
        with self.lock:
            is_unfixed = self.is_worth_fixing and shapes not in self.fixed
            if is_unfixed and self._is_worth_a_wait(shapes, levels, expected):
                self._fix(inputs, levels)
            if shapes in self.fixed and self.fixed[shapes][1].reaches(levels):
                self.fixed.move_to_end(shapes)
                return self.fixed[shapes][0](inputs, count)
            outputs, seconds = self._run_general(inputs, count)
            if self.is_worth_fixing:
                self.calls[shapes] += 1
                self.seconds[shapes] += seconds
                if self._is_due(shapes, expected) and not self.worker.is_busy:
                    del self.calls[shapes], self.seconds[shapes]
                    self.worker.start(partial(self._fix, [x.copy() for x in inputs], levels))
            return outputs

    def release(self, keep_fixed: bool = False) -> None:
        """Free their memory, until they are needed again."""
        with self.lock:
            self.general = None
            self.calls.clear()
            self.seconds.clear()
            if not keep_fixed:
                self.fixed.clear()

    def _build(self, shapes: Sequence[Shape], compiled: bytes | None) -> Predictor:
        compiled = compiled or self.cache.read_compiled(self.candidate, shapes)
        return fork_safe_predictor(self.candidate.build(self.saved, shapes, compiled))

    def _run_general(
        self, inputs: Sequence[np.ndarray], count: int
    ) -> tuple[list[np.ndarray], float]:
        """The outputs, and the seconds that they took."""
        with self.lock:
            if self.general is None:
                start = time.perf_counter()
                self.general, self.compiled = self._build(self.proof.shapes, self.compiled), None
                self.compile_seconds = _LOADS_PER_COMPILE * (time.perf_counter() - start)
            start = time.perf_counter()
            return self.general(inputs, count), time.perf_counter() - start

    def _image(self, shapes: Shapes) -> tuple[int, Size]:
        """The batch and the size of a call's first image."""
        for spec, shape in zip(self.saved.program.inputs, shapes):
            if len(shape) >= 4:
                return shape[0], shape[1:-1] if spec.channels_last else shape[2:]
        return 0, ()

    def _is_worth_a_wait(
        self, shapes: Shapes, levels: Levels, expected: Collection[Size] | None
    ) -> bool:
        batch, size = self._image(shapes)
        if expected is None:
            if self.met or batch * math.prod(size) <= MIN_PIXELS:
                return False
            self.met.add(size)
            # A mere guess is worth no trial of its own, if this run has needed none.
            return not self.is_remembered or self._known(shapes, levels) is not None
        if size not in expected or len(self.fixed) >= self.capacity:
            return False
        if size not in self.met:
            self.met.add(size)
            return True
        # Another batch of that size would have to wait for the general predictor instead.
        return self.general is None and self._known(shapes, levels) is not None

    def _is_due(self, shapes: Shapes, expected: Collection[Size] | None) -> bool:
        has_room = len(self.fixed) < self.capacity
        if has_room and expected and self._image(shapes)[1] in expected:
            return self.calls[shapes] > 1
        cost = _SANDBOX_SECONDS + self.compile_seconds
        payback = PAYBACK if has_room else PAYBACK * PAYBACK_WHEN_FULL
        return self.calls[shapes] >= MIN_CALLS and self.seconds[shapes] >= payback * cost

    def _known(self, shapes: Shapes, levels: Levels) -> Proof | None:
        proof = self.cache.read(self.candidate, shapes)
        return proof if proof and proof.reaches(levels) else None

    def _fix(self, inputs: Sequence[np.ndarray], levels: Levels) -> None:
        shapes = shapes_of(inputs)
        try:
            known = self._known(shapes, levels)
            proof, compiled = (known, None) if known else self._prove(inputs)
            if proof.refusal:
                raise Failure(proof.refusal)
            predictor = self._build(shapes, compiled)
        except (Failure, MemoryError):
            self.is_worth_fixing = False
            return
        except PADDLE_ERRORS:  # The model cannot take this shape, as its call will say.
            return
        with self.lock:
            self.fixed[shapes] = predictor, proof
            if len(self.fixed) > self.capacity:
                self.fixed.popitem(last=False)

    def _prove(self, inputs: Sequence[np.ndarray]) -> tuple[Proof, bytes]:
        """OpenVINO fuses other operators for a fixed shape, so it must match the general one."""
        shapes, noise = shapes_of(inputs), noise_like(self.saved.program.inputs, inputs)
        outputs, seconds = self._run_general(noise, self.saved.program.output_count)
        trials, seconds = [Trial(noise, outputs)], seconds + self.compile_seconds
        proof = Proof.of(shapes, trials, self.cache.read(self.candidate, shapes))
        with self.cache.recording(self.candidate, proof, shapes):
            compiled = self.candidate.prove(self.saved, shapes, trials, seconds)
        self.cache.write_compiled(self.candidate, shapes, compiled)
        return proof, compiled

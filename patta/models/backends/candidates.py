"""The fast back ends that a model may run on, best first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Callable, NamedTuple

from ...arrays.compat import paddle
from ..files import SavedModel
from ..graph import Shape
from . import Factory, Predictor, first_line
from .agreement import agree
from .inference import Inference
from .sandbox import SANDBOX, Failure, Mishap, run_here
from .settings import Settings
from .trials import Trial

# A trial has hung once it has taken so long, and so many times as long as its reference did.
PATIENCE_SECONDS = 15
PATIENCE_FACTOR = 20

QUANTISED_TOLERANCE = 0.1  # Rounding tips single steps of 8 bits, and each tips more after it.
OPENVINO_MODULE = f"{__package__}.openvino.predictor"
_COMPILED_MODULE = f"{__package__}.compiled"

# The operators that decide, and how many of their first inputs they go by.
_DECISIONS = {"argmax": 1, "multiclass_nms3": 2, "matrix_nms": 2}


class Candidate(NamedTuple):
    backend: str
    settings: Settings

    @property
    def module(self) -> str:
        return OPENVINO_MODULE if self.backend == "openvino" else Inference.__module__

    def factory(self, saved: SavedModel, shapes: Sequence[Shape]) -> Factory:
        return FACTORIES[self.backend](saved, self.settings, shapes)

    def build(self, saved: SavedModel, shapes: Sequence[Shape], compiled: bytes) -> Predictor:
        """Load a predictor from what its trial gave, or else make it anew."""
        if compiled:
            with suppress(RuntimeError):
                return import_module(_COMPILED_MODULE).Loaded(compiled)
        return self.factory(saved, shapes)()

    def prove(
        self, saved: SavedModel, shapes: Sequence[Shape], trials: Sequence[Trial], seconds: float
    ) -> bytes:
        """Raise Failure unless the trials pass. Their reference took so many seconds.

        It gives the compiled model, if the back end can hand one over.
        """
        factory = self.factory(saved, shapes)
        if self.backend == "openvino":
            factory = partial(import_module(_COMPILED_MODULE).reloaded, factory)
        calls, count = [trial.inputs for trial in trials], len(trials[0].expected)
        patience = PATIENCE_SECONDS + PATIENCE_FACTOR * seconds
        gpu, tolerance = self.settings.gpu, self.settings.tolerance
        try:
            reply = SANDBOX.run(factory, calls, count, patience)
        except Failure:
            if gpu is None or _sandbox_can_use(gpu):
                raise
            reply = run_here(factory, calls, count)
        finally:
            if gpu is not None:  # Give its share of the GPU's memory back at once.
                SANDBOX.stop()
        if saved.program.graph.is_quantised:
            tolerance = max(tolerance, QUANTISED_TOLERANCE)
        for found, trial in zip(reply.outputs, trials):
            if not agree(found, trial.expected, tolerance):
                raise Mishap("It gives other numbers than Paddle's plain operators.")
        return reply.compiled


def _sandbox_can_use(gpu: int) -> bool:
    """A GPU in exclusive mode allows one process, and this is it."""
    try:
        SANDBOX.run(partial(paddle.to_tensor, 0, place=f"gpu:{gpu}"), [], 0, PATIENCE_SECONDS)
    except Failure:
        return False
    return True


def candidates_for(settings: Settings) -> Iterator[Candidate]:
    """If half precision proves wrong, full precision is still far faster than the plain path."""
    names = list(FACTORIES) if settings.backend == "auto" else [settings.backend]
    if settings.backend == "auto" and (settings.gpu is not None or not find_spec("openvino")):
        names.remove("openvino")
    for precision in dict.fromkeys([settings.precision, "fp32"]):
        yield from (Candidate(name, replace(settings, precision=precision)) for name in names)


def _for_openvino(saved: SavedModel, settings: Settings, shapes: Sequence[Shape]) -> Factory:
    program = saved.program
    if program.graph.has_branches:
        raise Failure("It has branches or loops, and a trial would not take them all.")
    try:
        openvino = import_module(OPENVINO_MODULE)
    except (ImportError, OSError) as error:
        hint = "Install it with `pip install openvino`."
        raise Failure(f"OpenVINO cannot be imported: {first_line(error)}. {hint}") from error
    read = partial(openvino.translate, program.graph, saved.parameters())
    named = {spec.name: shape for spec, shape in zip(program.inputs, shapes)}
    return partial(openvino.OpenVino, read, named, settings.threads, settings.precision)


def _for_inference(saved: SavedModel, settings: Settings, shapes: Sequence[Shape]) -> Factory:
    if settings.precision == "bf16" and saved.is_json and "while" in saved.program.graph.names:
        raise Failure("It has a loop, which crashes Paddle in bf16.")
    return partial(Inference, saved, settings, tuned=True)


FACTORIES: dict[str, Callable[[SavedModel, Settings, Sequence[Shape]], Factory]] = {
    "openvino": _for_openvino,
    "inference": _for_inference,
}


def with_decisive_scores(saved: SavedModel) -> SavedModel:
    """The same model, with the scores behind its decisions as further outputs after its own.

    On noise, a trained detector finds no box and a segmenter one class, however wrong the scores.
    """
    graph = saved.program.graph
    # Two-stage detectors loop over proposals, whose order rounding can change.
    if graph.names.isdisjoint(_DECISIONS) or graph.has_branches:
        return saved
    scores = dict.fromkeys(x for op in graph.main for x in op.inputs[: _DECISIONS.get(op.name, 0)])
    outputs = {fetch.source for fetch in graph.fetches}
    added = [x for x in scores if x and x not in outputs]
    return replace(saved, program=saved.program.with_outputs(added))

"""The fast engines that a model may run on, best first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Callable, NamedTuple

from ..files import SavedModel
from . import sandbox
from .agreement import agree
from .engines import Recipe, Shape, first_line
from .inference import Inference
from .sandbox import Failure
from .settings import Settings
from .trials import Trial

PATIENCE_SECONDS = 300
_OPENVINO = f"{__package__}.openvino.engine"


class Candidate(NamedTuple):
    backend: str
    settings: Settings

    @property
    def module(self) -> str:
        return _OPENVINO if self.backend == "openvino" else Inference.__module__

    @property
    def gains_from_fixed_shapes(self) -> bool:
        return self.backend == "openvino"

    def recipe(self, saved: SavedModel, shapes: Sequence[Shape]) -> Recipe:
        return _RECIPES[self.backend](saved, self.settings, shapes)

    def prove(self, recipe: Recipe, trials: Sequence[Trial], patience: float = 0) -> None:
        """Run the trials in the sandbox, and raise Failure unless all pass."""
        calls, count = [trial.inputs for trial in trials], len(trials[0].expected)
        try:
            results = sandbox.run(recipe, calls, count, patience or PATIENCE_SECONDS)
        finally:
            if self.settings.gpu is not None:  # Give its share of the GPU's memory back at once.
                sandbox.close()
        for found, trial in zip(results, trials):
            if not agree(found, trial.expected, self.settings.tolerance):
                raise Failure("It gives other numbers than Paddle's plain operators.")


def candidates(settings: Settings) -> Iterator[Candidate]:
    """If half precision proves wrong, full precision is still far faster than the plain path."""
    names = list(_RECIPES) if settings.backend == "auto" else [settings.backend]
    if settings.backend == "auto" and (settings.gpu is not None or not find_spec("openvino")):
        names.remove("openvino")
    for precision in dict.fromkeys([settings.precision, "fp32"]):
        yield from (Candidate(name, replace(settings, precision=precision)) for name in names)


def _for_openvino(saved: SavedModel, settings: Settings, shapes: Sequence[Shape]) -> Recipe:
    program = saved.program
    if program.graph.has_float64 and not saved.is_json:  # A .json is judged operator by operator.
        raise Failure("OpenVINO would compute its float64 values in float32.")
    if program.graph.has_branches:
        raise Failure("It has branches or loops, and a trial would not take them all.")
    try:
        engine = import_module(_OPENVINO).OpenVino
    except (ImportError, OSError) as error:
        hint = "Install it with `pip install openvino`."
        raise Failure(f"OpenVINO cannot be imported: {first_line(error)}. {hint}") from error
    model = (program.graph, saved.parameters()) if saved.is_json else (saved.content, saved.weights)
    named = {spec.name: shape for spec, shape in zip(program.inputs, shapes)}
    return partial(engine, *model, named, settings.threads, settings.precision)


def _for_inference(saved: SavedModel, settings: Settings, shapes: Sequence[Shape]) -> Recipe:
    if settings.precision == "bf16" and saved.is_json and "while" in saved.program.graph.names:
        raise Failure("It has a loop, which crashes Paddle in bf16.")
    return partial(Inference, saved, settings, tuned=True)


_RECIPES: dict[str, Callable[[SavedModel, Settings, Sequence[Shape]], Recipe]] = {
    "openvino": _for_openvino,
    "inference": _for_inference,
}

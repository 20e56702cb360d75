"""What a model's outputs end in: an activation, logits or an argmax. Values alone cannot tell.

One table of rules serves saved graphs, and the operators that a live model's gradients record.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .. import arrays
from ..arrays import Array
from ..arrays.compat import paddle
from .graph import CONVOLUTIONS, POOLS, RESHAPES, RESIZES, SELECTIONS, Graph, Operator
from .programs import Program

# Scores come from a "softmax", a "sigmoid" or a "linear" layer. Each operator gives them such an
# origin, or keeps some. After any operator that is not here, nothing is known of them.
_GIVES = {
    "softmax": "softmax",
    "sigmoid": "sigmoid",
    **dict.fromkeys([*CONVOLUTIONS, "batch_norm", "linear", "linear_v2", "matmul"], "linear"),
}
_ALL = ("softmax", "sigmoid", "linear")
_KEEPS = {
    **dict.fromkeys(["assign", "share_data", "transpose", *RESHAPES, *RESIZES, *SELECTIONS], _ALL),
    # After these, probabilities still lie in 0..1, but need not add up to 1.
    **dict.fromkeys([*POOLS, "mean", "max", "min", "dropout"], ("sigmoid", "linear")),
    "clip": ("sigmoid",),  # CenterNet clips its own, to keep logs finite.
    "add": ("linear",),
}
_EXACT_FOR_IDS = ("int32", "int64", "float32", "float64")


class Argmax(NamedTuple):
    """How a model turns its scores into class ids."""

    axis: int  # Of the scores, counted from 0.
    keepdim: bool
    dtype: str


class OutputSpec(NamedTuple):
    """What is known of one output. None stands for what the operators do not show."""

    activation: str | None = None  # "softmax" or "sigmoid", if the scores have been through it.
    class_axis: int | None = None  # Of the scores, counted from 0.
    argmax: Argmax | None = None  # The last step, which was cut off to reach the scores.
    is_linear: bool = False  # Whether the scores are a linear layer's, and so logits.


def output_specs_of(graph: Graph) -> list[OutputSpec]:
    """One for each output, as the graph stands. Nothing is known of what follows an argmax."""
    return [_spec_after(graph.leading_to(fetch)) for fetch in graph.fetches]


def recorded_spec(tensor: object) -> OutputSpec:
    """That of a tensor which was computed with gradients."""

    def operators() -> Iterator[Operator]:
        node = getattr(tensor, "grad_fn", None)
        while node is not None:  # Its name is such as "BatchNormGradNode".
            words = re.findall(r"[A-Z][a-z\d]*", node.name().partition("GradNode")[0])
            yield Operator("_".join(words).lower())
            node = next(iter(node.next_functions), None)

    return _spec_after(operators())


def without_argmax(program: Program) -> tuple[Program, list[OutputSpec]]:
    """The program with scores in place of each output that ends in an argmax, and all the specs."""
    graph, output_specs = program.graph, output_specs_of(program.graph)
    bypasses, bypassed = {}, set()
    for index, fetch in enumerate(graph.fetches):
        steps = _steps_from_argmax(graph, fetch)
        if argmax := _as_one_argmax(steps):
            scores = _spec_after(graph.leading_to(steps[0]))
            axis = argmax.axis if scores.class_axis is None else scores.class_axis
            output_specs[index] = scores._replace(class_axis=axis, argmax=argmax)
            # Paddle 2's `jit.load` orders the outputs by these operators, so they have to stay.
            must_stay = str(fetch.source.key).startswith("save_infer_model/scale_")
            reader = steps.pop() if must_stay else fetch
            bypasses[reader] = steps[0]
            bypassed.update(steps)
    if not bypasses:
        return program, output_specs
    unused: set[Operator] = set()
    for op in sorted(bypassed, key=lambda op: op.position, reverse=True):
        if set(graph.readers[op.result]) <= {*bypasses, *unused}:
            unused.add(op)
    return program.with_bypasses(bypasses, unused), output_specs


def _steps_from_argmax(graph: Graph, fetch: Operator) -> list[Operator]:
    """The last argmax before an output and the operators after it, in order. Empty if none."""
    steps: list[Operator] = []
    for op in graph.leading_to(fetch):
        steps.append(op)
        if op.name == "argmax":
            return steps[::-1]
    return []


def _as_one_argmax(steps: list[Operator]) -> Argmax | None:
    """The argmax that does exactly what these operators do together."""
    if not steps or steps[0].attributes.get("flatten"):
        return None
    rank, result = steps[0].source.rank, steps[-1].result
    axes = steps[0].axes(rank)
    if not axes or any(op.result.dtype not in (*_EXACT_FOR_IDS, result.dtype) for op in steps):
        return None
    for op in steps[1:]:
        toggles_keepdim = (
            op.name in ("squeeze", "unsqueeze")
            and {op.source.rank, op.result.rank} == {rank, rank - 1}
            and op.axes(rank) == axes
        )
        is_copy = op.name == "scale" and _kept_by(op) == _ALL
        if not (toggles_keepdim or is_copy or op.name in ("assign", "share_data", "cast")):
            return None
    return Argmax(axes[0], result.rank == rank, str(result.dtype))


def _spec_after(nearest_first: Iterable[Operator]) -> OutputSpec:
    """Follow the scores' origin and their class axis, from the farthest operator to the last."""
    origin: str | None = None
    axis: int | None = None
    for op in reversed(list(nearest_first)):
        before, axis = axis, _class_axis_after(op, axis)
        if origin not in _kept_by(op) or (origin == "softmax" and _cuts_classes(op, before, axis)):
            origin = _GIVES.get(op.name)
        if op.name == "softmax" and op.axes(op.result.rank) != [axis]:
            origin = None  # Along another axis than the classes', it gives no probabilities.
    activation = None if origin == "linear" else origin
    return OutputSpec(activation, axis, is_linear=origin == "linear")


def _class_axis_after(op: Operator, axis: int | None) -> int | None:
    if op.name in CONVOLUTIONS or op.name in RESIZES:
        return op.channel_axis
    if axis is not None:
        return op.moved_axis(op.source, axis)
    rank = op.result.rank
    if op.name == "softmax":
        return next(iter(op.axes(rank)), None)
    order = [place % rank for place in op.attributes.get("perm", ())]
    return rank - 1 if rank > 3 and order == [0, *range(2, rank), 1] else None


def _cuts_classes(op: Operator, before: int | None, after: int | None) -> bool:
    """A softmax's probabilities only add up to 1 while all the classes stay on their axis."""
    if before is None or after is None:
        return True
    return op.result.shape[after] not in (op.source.shape[before], -1)


def _kept_by(op: Operator) -> tuple[str, ...]:
    """Two operators go by their attributes. Gradients record none, so there both are copies."""
    if op.name == "cast":
        return _ALL if op.result.dtype is None or "float" in op.result.dtype else ()
    if op.name != "scale":
        return _KEEPS.get(op.name, ())
    factor, bias = op.attributes.get("scale", 1), op.attributes.get("bias", 0)
    if (factor, bias) == (1, 0):
        return _ALL
    if factor is None or bias is None:
        return ("linear",)
    shift = bias if op.attributes.get("bias_after_scale", True) else bias * factor
    stays_in_range = 0 <= shift <= 1 and 0 <= factor + shift <= 1  # As `1 - p` does.
    return ("sigmoid", "linear") if stays_in_range else ("linear",)


def as_returned(scores: Array, spec: OutputSpec) -> paddle.Tensor:
    """An output as the model itself gives it."""
    if spec.argmax is None:
        return scores
    return arrays.tensor(class_ids(arrays.borrow(scores), spec.argmax), scores)


def class_ids(scores: Array, argmax: Argmax) -> Array:
    ids = arrays.cast(arrays.argmax(scores, argmax.axis), argmax.dtype)
    return ids if argmax.keepdim else ids.squeeze(argmax.axis)

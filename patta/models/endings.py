"""What a model's outputs end in: an activation, logits or an argmax. Values alone cannot tell.

One table of rules serves saved graphs, and the operators that a live model's gradients record.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Callable, NamedTuple

from .graph import CONVOLUTIONS, POOLS, RESHAPES, RESIZES, SELECTIONS, Graph, Operator
from .programs import Bypass, Program

_EXACT_FOR_IDS = ("int32", "int64", "float32", "float64")


class Argmax(NamedTuple):
    """How a model turns its scores into class ids."""

    axis: int  # Of the scores, counted from 0.
    keepdim: bool
    dtype: str


class Ending(NamedTuple):
    """What is known of one output. None stands for what the operators do not show."""

    activation: str | None = None  # "softmax" or "sigmoid", if the scores have been through it.
    class_axis: int | None = None  # Of the scores, counted from 0.
    argmax: Argmax | None = None  # The last step, which was cut off to reach the scores.
    is_linear: bool = False  # Whether the scores are a linear layer's, and so logits.


def output_specs_of(graph: Graph) -> list[Ending]:
    """One for each output, as the graph stands. Nothing is known of what follows an argmax."""
    return [_spec_after(graph.leading_to(fetch)) for fetch in graph.fetches]


def recorded_spec(tensor: object) -> Ending:
    """That of a tensor which was computed with gradients."""

    def operators() -> Iterator[Operator]:
        node = getattr(tensor, "grad_fn", None)
        while node is not None:  # Its name is such as "BatchNormGradNode".
            words = re.findall(r"[A-Z][a-z\d]*", node.name().partition("GradNode")[0])
            yield Operator("_".join(words).lower())
            node = next(iter(node.next_functions), None)

    return _spec_after(operators())


def without_argmax(program: Program) -> tuple[Program, list[Ending]]:
    """The program with scores in place of each output that ends in an argmax, and all the specs."""
    graph, output_specs = program.graph, output_specs_of(program.graph)
    bypasses, bypassed = [], set()
    for index, fetch in enumerate(graph.fetches):
        steps = _steps_from_argmax(graph, fetch)
        if argmax := _as_one_argmax(steps):
            scores = _spec_after(graph.leading_to(steps[0]))
            axis = argmax.axis if scores.class_axis is None else scores.class_axis
            output_specs[index] = scores._replace(class_axis=axis, argmax=argmax)
            # Paddle 2's `jit.load` orders the outputs by these operators, so they have to stay.
            must_stay = str(fetch.source.key).startswith("save_infer_model/scale_")
            bypasses.append(Bypass(steps.pop() if must_stay else fetch, steps[0]))
            bypassed.update(steps)
    if not bypasses:
        return program, output_specs
    readers = {bypass.reader for bypass in bypasses}
    unused: set[Operator] = set()
    for op in sorted(bypassed, key=lambda op: op.position, reverse=True):
        if set(graph.readers[op.result]) <= readers | unused:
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
        is_copy = op.name == "scale" and _scaled_range(op) == (0, 1)
        if not (toggles_keepdim or is_copy or op.name in ("assign", "share_data", "cast")):
            return None
    return Argmax(axes[0], result.rank == rank, str(result.dtype))


def _spec_after(nearest_first: Iterable[Operator]) -> Ending:
    """Follow the scores through the rules. An operator that has none hides what they were."""
    spec = Ending()
    for op in reversed(list(nearest_first)):
        rule, moved = _RULES.get(op.name), _with_axis_moved(op, spec)
        spec = rule(op, moved) if rule else Ending(class_axis=moved.class_axis)
    return spec


def _with_axis_moved(op: Operator, spec: Ending) -> Ending:
    """A softmax's probabilities only add up to 1 while all the classes stay on their axis."""
    axis = 1 if spec.class_axis is None and _moves_channels_last(op) else spec.class_axis
    if axis is None:
        return spec
    moved = op.moved_axis(op.source, axis)
    is_whole = moved is not None and op.result.shape[moved] in (op.source.shape[axis], -1)
    if spec.activation == "softmax" and not is_whole:
        return Ending(class_axis=moved)
    return spec._replace(class_axis=moved)


def _moves_channels_last(op: Operator) -> bool:
    rank = op.source.rank
    order = [axis % rank for axis in op.attributes.get("perm", ())]
    return rank > 3 and order == [0, *range(2, rank), 1]


def _scaled_range(op: Operator) -> tuple[float, float] | None:
    """What a `scale` makes of 0 and 1. Gradients record no numbers, so there it is a copy."""
    factor, bias = op.attributes.get("scale", 1), op.attributes.get("bias", 0)
    if factor is None or bias is None:
        return None
    shift = bias if op.attributes.get("bias_after_scale", True) else bias * factor
    return shift, factor + shift


# A rule gets an operator and its input's spec, whose class axis is already moved to the result.


def _copy(op: Operator, spec: Ending) -> Ending:
    return spec


def _cast(op: Operator, spec: Ending) -> Ending:
    is_float = op.result.dtype is None or "float" in op.result.dtype
    return spec if is_float else Ending(class_axis=spec.class_axis)


def _resize(op: Operator, spec: Ending) -> Ending:
    return spec._replace(class_axis=op.channel_axis)


def _pool(op: Operator, spec: Ending) -> Ending:
    """Probabilities stay in 0..1, but need no longer add up to 1."""
    return spec._replace(activation=None) if spec.activation == "softmax" else spec


def _clip(op: Operator, spec: Ending) -> Ending:
    """CenterNet clips its sigmoid to keep logs finite. Clipped logits may be meant as anything."""
    return _pool(op, spec)._replace(is_linear=False)


def _scale(op: Operator, spec: Ending) -> Ending:
    ends = _scaled_range(op)
    if ends == (0, 1):
        return spec
    if ends is not None and 0 <= min(ends) <= max(ends) <= 1:  # Such as `1 - p`.
        return _pool(op, spec)
    return spec._replace(activation=None)


def _add(op: Operator, spec: Ending) -> Ending:
    return spec._replace(activation=None)


def _linear(op: Operator, spec: Ending) -> Ending:
    axis = op.channel_axis if op.name in CONVOLUTIONS else spec.class_axis
    return Ending(class_axis=axis, is_linear=True)


def _sigmoid(op: Operator, spec: Ending) -> Ending:
    return Ending("sigmoid", spec.class_axis)


def _softmax(op: Operator, spec: Ending) -> Ending:
    """One along another axis than the classes' gives no class probabilities."""
    axes = op.axes(op.result.rank)
    if axes and spec.class_axis in (None, axes[0]):
        return Ending("softmax", axes[0])
    return Ending(class_axis=spec.class_axis)


_RULES: dict[str, Callable[[Operator, Ending], Ending]] = {
    **dict.fromkeys(["assign", "share_data", "transpose", *RESHAPES, *SELECTIONS], _copy),
    **dict.fromkeys(RESIZES, _resize),
    **dict.fromkeys([*POOLS, "mean", "max", "min", "dropout"], _pool),
    **dict.fromkeys([*CONVOLUTIONS, "batch_norm", "linear", "linear_v2", "matmul"], _linear),
    "add": _add,
    "cast": _cast,
    "clip": _clip,
    "scale": _scale,
    "sigmoid": _sigmoid,
    "softmax": _softmax,
}

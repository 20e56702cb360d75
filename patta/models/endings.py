"""What a saved graph shows of its outputs."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from .files import SavedModel
from .tails import JsonTails, Node, PdmodelTails

_RESIZES = ("bilinear_interp", "nearest_interp", "bicubic_interp", "trilinear_interp")
# These keep each axis in its place, though not the meaning of its values.
_POINTWISE = (
    "add", "subtract", "multiply", "divide", "scale", "cast", "clip", "dropout", "relu", "tanh",
    "log_softmax", "exp", "log", "sqrt", "pow", "abs", "slice", "strided_slice",
)  # fmt: skip
_EXACT_FOR_IDS = ("int32", "int64", "float32", "float64")


class Argmax(NamedTuple):
    """How a model turns its scores into class ids."""

    axis: int  # Of the scores, counted from 0.
    keepdim: bool
    dtype: str


class Ending(NamedTuple):
    """One output. None stands for what the graph does not show."""

    activation: str | None = None  # "softmax" or "sigmoid", if the scores have been through it.
    class_axis: int | None = None  # Of the scores, counted from 0.
    argmax: Argmax | None = None  # The last step, which was cut off to reach the scores.


def reopen(saved: SavedModel) -> tuple[SavedModel, list[Ending]]:
    """The model with scores in place of each output that ends in an argmax, and every ending."""
    tails = JsonTails(saved.content) if saved.is_json else PdmodelTails(saved.content)
    endings = []
    for fetch in tails.fetches:
        nodes = list(tails.leading_to(fetch))
        length = len(list(takewhile(lambda node: node.name != "argmax", nodes))) + 1
        if argmax := _argmax(nodes[:length]):
            activation, class_axis, _ = _scores(nodes[length:])
            class_axis = argmax.axis if class_axis is None else class_axis
            endings.append(Ending(activation, class_axis, argmax))
            tails.cut(fetch, nodes[:length])
        else:
            endings.append(_scores(nodes))
    is_cut = any(ending.argmax for ending in endings)
    return saved.with_program(bytes(tails)) if is_cut else saved, endings


def _argmax(tail: list[Node]) -> Argmax | None:
    """The one argmax that does exactly what the tail does. The tail runs from its last operator."""
    if not tail or tail[-1].name != "argmax" or tail[-1].options.get("flatten"):
        return None
    first, axes = tail[-1], _axes(tail[-1], tail[-1].source_rank)
    if not axes or any(node.dtype not in (*_EXACT_FOR_IDS, tail[0].dtype) for node in tail):
        return None
    for node in tail[:-1]:
        ranks = {node.rank, node.source_rank}
        toggles_keepdim = (
            node.name in ("squeeze", "unsqueeze")
            and ranks == {first.source_rank, first.source_rank - 1}
            and _axes(node, first.source_rank) == axes
        )
        if not (toggles_keepdim or node.name == "cast" or _is_copy(node)):
            return None
    return Argmax(axes[0], tail[0].rank == first.source_rank, tail[0].dtype)


def _scores(nodes: Iterable[Node]) -> Ending:
    """What is known of the scores, followed from the farthest operator to the last."""
    ending = Ending()
    for node in reversed(list(nodes)):
        ending = _after(node, ending)
    return ending


def _after(node: Node, before: Ending) -> Ending:
    activation, axis, _ = before
    if _is_copy(node) or (node.name == "cast" and "float" in node.dtype):
        return before
    if node.name == "clip" and activation == "sigmoid":  # As in CenterNet, to keep logs finite.
        return before
    if node.name == "sigmoid":
        return Ending("sigmoid", axis)
    if node.name == "softmax":
        summed = node.options["axis"] % max(node.rank, 1)
        return Ending("softmax", summed) if axis in (None, summed) else Ending(None, axis)
    if node.name == "transpose":
        order = [source % node.rank for source in node.options["perm"]]
        moves_channels_last = node.rank > 3 and order == [0, *range(2, node.rank), 1]
        axis = 1 if axis is None and moves_channels_last else axis
        return Ending(activation, None if axis is None else order.index(axis))
    if node.name in ("squeeze", "unsqueeze"):
        return Ending(activation, _reshaped_axis(node, axis))
    if node.name in _RESIZES or node.name.removeprefix("depthwise_").startswith("conv"):
        is_last = node.options.get("data_format", "").endswith("C")
        return Ending(
            activation if node.name in _RESIZES else None, node.rank - 1 if is_last else 1
        )
    keeps_axes = node.name in _POINTWISE and node.rank == node.source_rank
    return Ending(None, axis if keeps_axes else None)


def _reshaped_axis(node: Node, axis: int | None) -> int | None:
    """Where a squeeze or an unsqueeze puts an axis, if it keeps it."""
    longer = max(node.rank, node.source_rank)
    changed = _axes(node, longer)
    if axis is None or len(changed) != 1 or abs(node.rank - node.source_rank) != 1:
        return None
    kept = [place for place in range(longer) if place not in changed]
    if node.name == "unsqueeze":
        return kept[axis]
    return kept.index(axis) if axis in kept else None


def _is_copy(node: Node) -> bool:
    is_identity = (node.options.get("scale"), node.options.get("bias")) == (1, 0)
    return node.name in ("assign", "share_data") or (node.name == "scale" and is_identity)


def _axes(node: Node, rank: int) -> list[int]:
    """The axes that an operator names, counted from 0. Empty if the graph computes them."""
    given = node.options.get("axis")
    if given is None or rank == 0:
        return []
    return [int(axis) % rank for axis in ([given] if isinstance(given, (int, float)) else given)]

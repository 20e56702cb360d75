"""A saved model's operators, in one form for both of Paddle's formats. It needs no Paddle."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Optional

Shape = tuple[Optional[int], ...]  # None is a free side.

CONVOLUTIONS = (
    "conv2d", "conv3d", "depthwise_conv2d", "conv2d_transpose", "conv3d_transpose",
    "depthwise_conv2d_transpose",
)  # fmt: skip
RESIZES = ("bilinear_interp", "nearest_interp", "bicubic_interp", "trilinear_interp")
RESHAPES = ("reshape", "flatten", "squeeze", "unsqueeze")
POOLS = ("pool2d", "pool3d", "max_pool2d_with_index", "max_pool3d_with_index")
SELECTIONS = (  # Every entry of their result is an entry of their first input.
    "slice", "strided_slice", "split", "split_with_num", "builtin.split", "gather", "index_select",
    "flip", "roll", "tile", "expand",
)  # fmt: skip
_KEEP_AXES = {
    *RESIZES, *POOLS, *SELECTIONS, "abs", "add", "assign", "batch_norm", "builtin.combine", "cast",
    "clip", "concat", "dequantize_linear", "divide", "dropout", "exp", "log", "log_softmax",
    "maximum", "minimum", "multiply", "pad", "pad3d", "pow", "quantize_linear", "relu", "scale",
    "share_data", "sigmoid", "softmax", "sqrt", "subtract", "tanh",
    "fake_quantize_dequantize_moving_average_abs_max",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Variable:
    """One result of one operator. A list of tensors has no dtype, and its first item's shape."""

    key: int | str  # Its number or its name in the file.
    dtype: str | None = None
    shape: tuple[int, ...] = ()  # -1 is a free side.

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True, eq=False)
class Operator:
    """An operator, under Paddle 3's names for it and for its attributes.

    Its main input and its main result come first. An input that is left out is None, and so is an
    attribute that is computed as the model runs.
    """

    name: str
    inputs: Sequence[Variable | None] = ()
    outputs: Sequence[Variable] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    saved_name: str = ""  # As the file spells it.
    position: int = -1  # In its block of the file.
    slots: dict[str, list[Variable]] | None = None  # The inputs by name, if the file names them.

    @property
    def source(self) -> Variable:
        """The main input."""
        return (self.inputs[0] if self.inputs else None) or Variable("")

    @property
    def result(self) -> Variable:
        """The main result."""
        return self.outputs[0] if self.outputs else Variable("")

    @property
    def channel_axis(self) -> int:
        """Where a convolution or a resize has its channels."""
        return self.result.rank - 1 if self.attributes.get("data_format", "").endswith("C") else 1

    def axes(self, rank: int) -> list[int]:
        """The axes that it names, counted from 0. Empty if they are computed."""
        given = self.attributes.get("axis")
        if given is None or rank == 0:
            return []
        return [int(axis) % rank for axis in (given if isinstance(given, list) else [given])]

    def moved_axis(self, source: Variable, axis: int) -> int | None:
        """Where an axis of one of its inputs lies in the result, if that is known."""
        if self.name in _KEEP_AXES:
            return axis if axis < source.rank == self.result.rank else None
        if source is not self.source or axis >= source.rank:
            return None
        if self.name == "transpose":
            return [place % source.rank for place in self.attributes["perm"]].index(axis)
        if self.name in RESHAPES:
            return self._kept_axes().get(axis)
        return None

    def _kept_axes(self) -> dict[int, int]:
        """Each axis's new place, after a reshape that only adds or drops sides of 1."""
        before, after = self.source, self.result
        rank = max(before.rank, after.rank)
        changed = self.axes(rank) if self.name in ("squeeze", "unsqueeze") else []
        if changed and len(set(changed)) == abs(before.rank - after.rank):
            kept = [axis for axis in range(rank) if axis not in changed]
            if self.name == "unsqueeze":
                return dict(enumerate(kept))
            return {axis: place for place, axis in enumerate(kept)}
        old, new = (
            {i: side for i, side in enumerate(x.shape) if side != 1} for x in (before, after)
        )
        return dict(zip(old, new)) if list(old.values()) == list(new.values()) else {}


class Graph:
    """Inputs, weights and outputs are operators too, called "data", "parameter" and "fetch"."""

    def __init__(self, blocks: Sequence[list[Operator]]) -> None:
        self.main = blocks[0]  # The other blocks are the bodies of branches and loops.
        self.has_branches = len(blocks) > 1
        self.operators = [op for block in blocks for op in block]
        self.names = {op.name for op in self.operators}
        self.has_float64 = any(x.dtype == "float64" for op in self.operators for x in op.outputs)
        # Such a graph rounds its values to steps, so the least difference can tip a whole step.
        self.is_quantised = any("quantize" in name for name in self.names)
        self.inputs = {op.attributes["name"]: op.result for op in self._by_column("data")}
        self.fetches = self._by_column("fetch")
        self.makers = {x: op for op in self.operators for x in op.outputs}
        self.readers: dict[Variable | None, list[Operator]] = defaultdict(list)
        for op in self.operators:
            for x in op.inputs:
                self.readers[x].append(op)

    def _by_column(self, name: str) -> list[Operator]:
        found = [op for op in self.main if op.name == name]
        return sorted(found, key=lambda op: op.attributes.get("col", 0))

    def leading_to(self, op: Operator) -> Iterator[Operator]:
        """The operators that lead to `op` through main inputs, the nearest first."""
        while op.source in self.makers:
            op = self.makers[op.source]
            yield op

    def channels_last(self, image: Variable) -> bool | None:
        """Whether the first convolution takes an input's last axis as channels, or its second.

        Both axes are followed through the operators before it. None if neither gets there.
        """
        if image.rank < 4:
            return None
        waiting = deque([(image, 1, False), (image, image.rank - 1, True)])
        seen = set()
        while waiting:
            x, axis, is_last = waiting.popleft()
            for op in self.readers[x]:
                if op.name in CONVOLUTIONS and x is op.source and axis == op.channel_axis:
                    return is_last
                moved = op.moved_axis(x, axis)
                if moved is not None and (op, moved) not in seen:
                    seen.add((op, moved))
                    waiting.append((op.result, moved, is_last))
        return None

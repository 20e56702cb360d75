"""What must be true of a call's values, if OpenVINO is to compute what Paddle does.

It has no 64-bit integers, and takes floats for much of its integer arithmetic. It lets an index be
out of range, and its activations and pools turn NaN into plausible numbers. No trial can rule such
values out, so the model looks for them as it runs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Callable

import numpy as np

from ...graph import Operator
from .library import ops
from .nodes import (
    Node,
    converted,
    ints,
    is_constant,
    is_float,
    like,
    listed,
    rank,
    require,
    sides,
    value,
    vector,
)
from .tensors import indexed_sides

INT32_LIMIT = 2**31 - 2**10  # With room for the rounding of an estimate in float32.
_FLOAT32_LIMIT = 2**24  # Up to here it holds every integer.
_LEAST_PROBABILITY = 2e-28  # Paddle's softmax gives nothing lower, which only a log would show.
_EXP_LIMIT = 88  # Beyond it lies infinity, which the next layer would turn into NaN.

_EXACT_IN_INT32 = ("add", "subtract", "multiply", "scale", "add_n", "square")
_SUMS = ("sum", "cumsum", "matmul", "bmm", "einsum", "pow", "elementwise_pow")
_THROUGH_FLOATS = (
    "remainder", "floor_divide", "equal", "not_equal", "less_than", "less_equal", "greater_than",
    "greater_equal", "maximum", "minimum", "max", "min", "topk", "argmax", "where", "abs", "arange",
    "pad", "pad3d",
)  # fmt: skip


def conditions(op: Operator, given: Sequence[Node], function: Callable[..., Node]) -> list[Node]:
    """Tensors that must be true throughout. `function` restates `op` from the `given` inputs."""
    return [*_of_domain(op, given), *_of_indices(op, given), *_of_integers(op, given, function)]


def verdict(conditions: Sequence[Node]) -> Node:
    """One truth value for each condition."""
    flat = [ops.reshape(x, ints([-1]), False) for x in conditions]
    each = [ops.reduce_logical_and(x, ints([0]), True) for x in flat]
    return ops.concat([ops.constant(np.ones(1, bool)), *each], 0)


def _of_domain(op: Operator, given: Sequence[Node]) -> Iterator[Node]:
    """Only these operators make NaN or infinity from numbers of a usual size."""
    x = given[0]
    if op.name in ("divide", "floor_divide", "remainder"):
        if not is_constant(given[1]) or not value(given[1]).all():
            yield ops.not_equal(given[1], like(0, x))
    elif op.name in ("log", "rsqrt"):
        yield ops.less(like(_LEAST_PROBABILITY, x), x)
    elif op.name == "sqrt":
        yield ops.less_equal(like(0, x), x)
    elif op.name == "exp":
        yield ops.less(x, like(_EXP_LIMIT, x))
    elif op.name in ("pow", "elementwise_pow"):
        power = like(op.attributes["y"], x) if op.name == "pow" else given[1]
        if not is_constant(power) or (value(power) < 0).any() or (value(power) % 1).any():
            is_zero = ops.logical_and(ops.equal(x, like(0, x)), ops.less(like(0, x), power))
            yield ops.logical_or(ops.less(like(0, x), x), is_zero)


def _of_indices(op: Operator, given: Sequence[Node]) -> Iterator[Node]:
    """Whether an index may be negative depends on Paddle's version, so it is left to Paddle."""
    x = given[0]
    if op.name in ("gather", "index_select", "gather_nd"):
        indices = converted(given[1], "int64")
        if op.name == "gather_nd":
            yield ops.less(indices, indexed_sides(x, indices))
        else:
            axis = listed(given[2])[0] if op.name == "gather" else op.attributes["axis"]
            yield ops.less(indices, sides(x, axis % rank(x)))
        yield ops.less_equal(ints(0), indices)
    elif op.name == "strided_slice" and min(listed(given[3])) < 0:
        # A reversed slice that starts before the first entry is empty, but not for OpenVINO.
        yield ops.less_equal(ops.negative(sides(x, op.attributes["axes"])), vector(given[1]))


def _of_integers(
    op: Operator, given: Sequence[Node], function: Callable[..., Node]
) -> Iterator[Node]:
    dtype = op.result.dtype or ""
    operands = given[0] if isinstance(given[0], list) else given[:1]
    for x in filter(is_constant, operands):
        fits = is_float(x) or np.abs(value(x)).max(initial=0) < 2**31
        require(fits or op.name in ("cast", "assign"), "integers that need more than 32 bits")
    if op.name in _THROUGH_FLOATS:
        yield from (_is_small(x, _FLOAT32_LIMIT) for x in given if _is_wide_integer(x))
    elif op.name == "cast" and "int8" in dtype:  # Paddle wraps around, and OpenVINO saturates.
        x, bounds = converted(given[0], "float32"), np.iinfo(dtype)
        yield ops.less(like(bounds.min - 1, x), x)
        yield ops.less(x, like(bounds.max + 1, x))
    elif op.name == "cast" and "int" in dtype and is_float(given[0]):
        yield _is_small(given[0], INT32_LIMIT)
    elif op.name in _EXACT_IN_INT32 + _SUMS and "int" in dtype:
        require("int8" not in dtype, "arithmetic on bytes")
        limit = INT32_LIMIT if op.name in _EXACT_IN_INT32 else _FLOAT32_LIMIT
        yield _is_small(_estimate(op, given, function), limit)


def _estimate(op: Operator, given: Sequence[Node], function: Callable[..., Node]) -> Node:
    """The result in floats, which do not wrap around. Terms of a sum are not let cancel."""

    def floats(x: Node | list[Node]) -> Node | list[Node]:
        if isinstance(x, list):
            return list(map(floats, x))
        return ops.abs(converted(x, "float32")) if op.name in _SUMS else converted(x, "float32")

    if op.name in ("sum", "cumsum"):
        return function(floats(given[0]), given[1], dtype="float32")
    return function(*map(floats, given))


def _is_wide_integer(x: Node | list[Node] | None) -> bool:
    if x is None or isinstance(x, list):
        return False
    return not is_float(x) and x.get_element_type().bitwidth > 8


def _is_small(x: Node, limit: int) -> Node:
    x = converted(x, "float32")
    return ops.less(ops.abs(x), like(limit, x))

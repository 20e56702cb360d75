"""The vocabulary in which Paddle's operators are restated for OpenVINO.

An operator is a function of Paddle's inputs, by position, and of those attributes that it names as
keywords. `dtype` is its result's. An absent input is None, and a list of tensors is a list.
A keyword's default is what Paddle assumes for a file that is older than the attribute.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any, Callable, TypeVar, Union

import numpy as np

from .library import ops, ov

OvModel = Any  # An openvino.Model.
Node = Any  # An openvino.Node with one output, or an openvino.Output.
Integers = Union[Node, list[Node]]  # Paddle gives sizes and axes as a tensor or as a list of them.
Restatement = TypeVar("Restatement", bound=Callable[..., Any])

OPERATORS: dict[str, Callable[..., Any]] = {}


def operator(*names: str) -> Callable[[Restatement], Restatement]:
    def register(function: Restatement) -> Restatement:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


@cache
def keywords_of(function: Callable[..., Any]) -> dict[str, object]:
    """Each with its default, or with None."""
    spec = inspect.getfullargspec(function)
    return dict.fromkeys(spec.kwonlyargs) | (spec.kwonlydefaults or {})


def require(condition: object, what: str) -> None:
    """Refuse what has no exact counterpart, so that another back end takes the model."""
    if not condition:
        raise NotImplementedError(f"OpenVINO is not given {what}.")


def output(x: Node) -> Node:
    return x.output(0) if isinstance(x, ov.Node) else x


def rank(x: Node) -> int:
    return len(output(x).get_partial_shape())


def value(x: Node) -> np.ndarray:
    """What a constant holds."""
    require(is_constant(x), "an option that is computed as the model runs")
    return output(x).get_node().get_data()


def is_constant(x: Node) -> bool:
    return output(x).get_node().get_type_name() == "Constant"


def ints(values: int | Sequence[int] | np.ndarray) -> Node:
    return ops.constant(np.array(values, "int64"))


def like(number: float | Sequence[float] | np.ndarray, x: Node) -> Node:
    return ops.constant(np.array(number).astype(x.get_element_type().to_dtype()))


def converted(x: Node, dtype: str) -> Node:
    """A constant stays one, so that it can serve as an option."""
    if x.get_element_type().to_dtype() == dtype:
        return x
    if is_constant(x):
        return ops.constant(value(x).astype(dtype))
    return ops.convert(x, np.dtype(dtype))


def is_float(x: Node) -> bool:
    return x.get_element_type().is_real()


def quotient(x: Node, y: Node) -> Node:
    """Unless told not to, OpenVINO multiplies by the reciprocal, which rounds differently."""
    result = ops.divide(x, y)
    result.get_rt_info()["nonconvertable_divide_0"] = ""
    return result


def scalar(x: Node, other: Node) -> Node:
    """A tensor of one element, without axes and in the dtype of another."""
    if is_constant(x):
        return like(value(x).reshape(()), other)
    return ops.convert(ops.reshape(x, ints([]), False), other.get_element_type())


def vector(x: Integers) -> Node:
    parts = x if isinstance(x, list) else [x]
    if all(map(is_constant, parts)):
        return ints(np.concatenate([value(part).ravel() for part in parts]))
    flat = [ops.reshape(part, ints([-1]), False) if rank(part) != 1 else part for part in parts]
    return ops.concat([ops.convert(part, "i64") for part in flat], 0)


def listed(x: Integers) -> list[int]:
    return value(vector(x)).tolist()


def sides(x: Node, axes: int | Sequence[int]) -> Node:
    return ops.gather(ops.shape_of(x), ints(axes), 0)


def by_channel(values: Node, x: Node) -> Node:
    """A vector, shaped to broadcast along axis 1."""
    return ops.reshape(values, ints([1, -1] + [1] * (rank(x) - 2)), False)

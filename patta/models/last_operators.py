"""Whether a model that patta did not load ends in a sigmoid. Values alone cannot tell.

A program of `paddle.jit.load` is read. A live model is run once with gradients, as each of its
results then names the operators that made it.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from typing import Callable
from weakref import WeakKeyDictionary

from ..arrays import Nested, compat
from ..arrays.compat import paddle

# After these, probabilities are still probabilities and logits still logits.
_NEUTRAL = re.compile(
    r"assign|cast|clip|flatten.*|gather|indexselect|reshape|scale|(strided)?slice|split.*"
    r"|(un)?squeeze|transpose|.*interp"
)
_LINEAR = re.compile(r"(depthwise)?conv.*|matmul|linear|batchnorm")

# By the model, and then by its method.
_found: WeakKeyDictionary[object, dict[object, Nested]] = WeakKeyDictionary()


class Last(Enum):
    """The last operator that decides what an output's values mean."""

    SIGMOID = "sigmoid"
    LINEAR = "linear"
    UNKNOWN = "unknown"


def of(model: object, run_with_gradients: Callable[[], Nested] | None) -> Nested | None:
    """A `Last` for each of a model's outputs, in their structure. It is looked up once."""
    owner, method = (model.__self__, model.__func__) if inspect.ismethod(model) else (model, None)
    known: dict[object, Nested] = {}
    with suppress(TypeError):  # Some callables cannot be a weak key.
        known = _found.setdefault(owner, known)
    if method not in known and run_with_gradients:
        with suppress(Exception):  # A model may refuse gradients in any way.
            known[method] = _look_up(model, run_with_gradients)
    return known.get(method)


def _look_up(model: object, run_with_gradients: Callable[[], Nested]) -> Nested:
    if isinstance(model, compat.LOADED_LAYERS):
        return list(map(_last, compat.operators_before_outputs(model)))
    return paddle.utils.map_structure(lambda x: _last(_recorded(x)), run_with_gradients())


def _recorded(x: object) -> Iterator[str]:
    """The operators that led to a tensor through first inputs, the nearest first."""
    node = getattr(x, "grad_fn", None)
    while node is not None:
        yield node.name().partition("GradNode")[0]
        node = next(iter(node.next_functions), None)


def _last(operators: Iterable[str]) -> Last:
    has_bias = False
    for operator in operators:
        name = re.sub(r"^pd_op\.|^elementwise|_v2$|2$|_", "", operator).lower()
        if name == "add":
            has_bias = True
        elif name == "sigmoid" and not has_bias:
            return Last.SIGMOID
        elif not _NEUTRAL.fullmatch(name):
            return Last.LINEAR if _LINEAR.fullmatch(name) else Last.UNKNOWN
    return Last.UNKNOWN

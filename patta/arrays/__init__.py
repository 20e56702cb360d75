"""One vocabulary for NumPy arrays and Paddle tensors.

Paddle's CPU operators are many times slower than NumPy's and OpenCV's, so a CPU tensor that needs
no gradient is borrowed as a NumPy array, without a copy. Tensors on a GPU, tensors with gradients
and the symbolic tensors of an export stay as they are. Everything above this module takes either.

Borrowed arrays are read-only, which keeps users' data safe: `tensor` copies what it does not own.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import compat, planes  # The first says so if Paddle or OpenCV is missing.
from .compat import TENSOR_TYPES, dtype_name, paddle

Array = Any  # A NumPy array or a Paddle tensor.
Nested = Any  # An array, or lists and dicts that hold arrays, as models take and return.

HALF = ("float16", "bfloat16")
_ARRAY_TYPES: tuple[type, ...] = (np.ndarray, *TENSOR_TYPES)
_HOST_TYPES = (np.ndarray, np.generic)


def is_array(x: object) -> bool:
    return isinstance(x, _ARRAY_TYPES)


def on_host(x: object) -> bool:
    return isinstance(x, _HOST_TYPES)


def tracing() -> bool:
    """Whether operations are being recorded into a graph rather than run."""
    return not paddle.in_dynamic_mode()


def library(x: Array) -> ModuleType:
    """NumPy or Paddle, for the functions that both spell alike."""
    return np if on_host(x) else paddle


def dtype(x: Array) -> str:
    return _numpy_name(x.dtype) if on_host(x) else dtype_name(x.dtype)


@functools.cache
def _numpy_name(numpy_dtype: np.dtype) -> str:
    """NumPy works it out in Python each time."""
    return numpy_dtype.name


def is_float(x: Array) -> bool:
    return x.dtype.kind == "f" if on_host(x) else "float" in dtype(x)


def cast(x: Array, name: str) -> Array:
    return x if dtype(x) == name else x.astype(name)


def floating(x: Array) -> Array:
    """In float32, unless it is in float64 already."""
    return x if dtype(x) == "float64" else cast(x, "float32")


class _Memory:
    """Shows a CPU tensor's memory to NumPy, and keeps it alive. Paddle 2's DLPack would copy."""

    def __init__(self, source: paddle.Tensor) -> None:
        self.source, element = source.detach(), np.dtype(dtype(source))
        self.__array_interface__ = {
            "version": 3,
            "data": (source.data_ptr(), True),
            "shape": tuple(source.shape),
            "strides": None
            if source.is_contiguous()
            else tuple(s * element.itemsize for s in source.strides),
            "typestr": element.str,
        }


def _needs_gradient(x: paddle.Tensor) -> bool:
    return not x.stop_gradient and paddle.is_grad_enabled()


def borrow(x: Array, what: str = "The input") -> Array:
    """The fastest form of `x` to compute on. Half precision becomes float32."""
    if not is_array(x):
        raise TypeError(f"{what} must be a Paddle tensor or a NumPy array, not {type(x).__name__}.")
    if dtype(x) in HALF:
        x = x.astype("float32")
    if on_host(x):
        view = np.asarray(x, x.dtype.newbyteorder("=")).view()
    elif tracing() or not x.place.is_cpu_place() or _needs_gradient(x):
        return x
    else:  # An empty tensor has no memory to show.
        view = x.numpy() if 0 in x.shape else np.asarray(_Memory(x))
    view.setflags(write=False)
    return view


def to_numpy(x: Array) -> np.ndarray:
    x = borrow(x) if is_array(x) else np.asarray(x)
    return x if on_host(x) else x.numpy()


def tensor(x: Array, like: Array = None) -> paddle.Tensor:
    """`x` as a tensor, where the tensor `like` is, or else on Paddle's default device."""
    if not on_host(x):
        return x
    x = np.asarray(x)
    if x.dtype.kind == "u" and x.itemsize > 1:  # Paddle reads uint16 as bfloat16.
        x = x.astype("int32" if x.itemsize == 2 else "int64")
    if tracing():
        return paddle.to_tensor(np.array(x))
    if not x.flags.carray:  # Contiguous, aligned and writeable.
        x = planes.copy(x)
    if isinstance(like, paddle.Tensor):
        on_cpu = (place := like.place).is_cpu_place()
    else:
        on_cpu = isinstance(place := paddle.framework._current_expected_place(), paddle.CPUPlace)
    return cpu_tensor(x) if on_cpu else paddle.to_tensor(x, place=place)


def cpu_tensor(x: np.ndarray) -> paddle.Tensor:
    """A tensor that takes over a contiguous array's memory."""
    return paddle.Tensor(value=x, place=paddle.CPUPlace(), zero_copy=x.size > 0)


def hand_back(result: Array, source: Array) -> paddle.Tensor:
    """A result as a tensor on the device, and in the half precision, that its source had."""
    result, name = tensor(result, source), dtype(source)
    return cast(result, name) if name in HALF else result


def beside(x: Array, other: Array) -> Array:
    """`x` in a form that can be combined with `other`."""
    return x if other is None or on_host(other) else tensor(x, other)


def constant(values: ArrayLike, like: Array) -> Array:
    return beside(np.array(values, dtype(like)), like)


def total(x: Array, axis: int | tuple[int, ...]) -> Array:
    return x.sum(axis, keepdims=True) if on_host(x) else x.sum(axis, keepdim=True)


def largest(x: Array, axis: int) -> Array:
    return x.max(axis, keepdims=True) if on_host(x) else x.max(axis, keepdim=True)


def argmax(x: Array, axis: int, dtype: str = "int64") -> Array:
    """The first largest entry's index, with the axis kept."""
    if not on_host(x):
        return cast(x.argmax(axis, keepdim=True), dtype)
    count = x.shape[axis]
    if axis % x.ndim == x.ndim - 1 or count > 255:
        return np.expand_dims(x.argmax(axis), axis).astype(dtype, copy=False)
    if count == 2:
        first, second = np.split(x, 2, axis)
        return (second > first).astype(dtype)
    # NumPy's own transposes the whole array first, at five times the cost.
    x = contiguous(x)
    rank = along(np.arange(count, 0, -1, dtype="uint8"), axis, x.ndim)
    ranks = (x == largest(x, axis)).view("uint8") * rank
    return (count - ranks.max(axis, keepdims=True, initial=1)).astype(dtype, copy=False)


def softmax(x: Array, axis: int) -> Array:
    if not on_host(x):
        return paddle.nn.functional.softmax(x, axis)
    x = contiguous(x)
    powers = x - largest(x, axis)
    np.exp(powers, out=powers)
    powers /= total(powers, axis)
    return powers


def sigmoid(x: Array) -> Array:
    if not on_host(x):
        return paddle.nn.functional.sigmoid(x)
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def along(values: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape([-1] + [1] * (ndim - 1 - axis % ndim))


def where(condition: Array, x: Array, otherwise: float) -> Array:
    if on_host(x):
        return np.where(condition, x, x.dtype.type(otherwise))
    # Paddle 2 broadcasts by arithmetic, which would turn an infinity into NaN.
    condition = tensor(condition, x).astype("float32").expand_as(x) > 0
    return paddle.where(condition, x, paddle.full_like(x, otherwise))


def only_if(holds: Array, x: Array) -> Array:
    """`x`, in a graph that fails when it is run unless a condition holds.

    A graph cannot raise, but every engine refuses to reshape one entry into two.
    """
    length = 2 - holds.astype("int32").reshape([1])
    return x * paddle.ones([1], "float32").reshape(length).sum().astype(x.dtype)


def take(x: Array, indices: Array, axis: int) -> Array:
    if on_host(x):
        return contiguous(x).take(indices, axis)
    select = paddle.gather if compat.GATHER_IS_RIGHT else paddle.index_select
    return select(x, tensor(indices, x), axis % x.ndim)


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x.transpose(order)


def concat(parts: Sequence[Array], axis: int = 0) -> Array:
    if len(parts) == 1:
        return parts[0]
    if not all(map(on_host, parts)):
        return paddle.concat([tensor(part) for part in parts], axis)
    if axis == 0 and len({(part.shape[1:], part.dtype) for part in parts}) == 1:
        return planes.join(parts)
    return np.concatenate([contiguous(part) for part in parts], axis)


def contiguous(x: Array) -> Array:
    return planes.copy(x) if on_host(x) and not x.flags.c_contiguous else x


def copy(x: Array) -> Array:
    return planes.copy(np.asarray(x)) if on_host(x) else x.clone()


def fold(name: str, running: Array | None, x: Array, weight: float = 1) -> Array:
    """Apply "add", "maximum" or "minimum" to a running result and `x * weight`."""
    if running is None:
        running = copy(x)
        if weight != 1:
            running *= weight
        return running
    if on_host(running) and on_host(x):
        return planes.fold(getattr(np, name), running, x, weight)
    running, x = beside(running, x), beside(x, running)
    return getattr(paddle, name)(running, cast(x * weight if weight != 1 else x, dtype(running)))

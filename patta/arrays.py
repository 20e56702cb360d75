"""One vocabulary for NumPy arrays and Paddle tensors.

Paddle's CPU operators are many times slower than NumPy's and OpenCV's, so a CPU tensor that needs
no gradient is borrowed as a NumPy array, without a copy. Tensors on a GPU, tensors with gradients
and the symbolic tensors of an export stay as they are. Everything above this module takes either.

Borrowed arrays are read-only, which keeps users' data safe: `tensor` copies what it does not own.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np

from .compat import TENSOR_TYPES, dtype_name, paddle

Array = Any  # A NumPy array or a Paddle tensor.

HALF = ("float16", "bfloat16")
_ARRAY_TYPES, _HOST_TYPES = (np.ndarray, *TENSOR_TYPES), (np.ndarray, np.generic)
_CPU = paddle.CPUPlace()
_LARGE_PLANE = 64 * 64  # Below this many pixels a call to OpenCV costs more than it saves.
_STRIP = 128  # Rows that are turned and merged while they are in the cache.
_OPENCV_TYPES = ("uint8", "int16", "uint16", "int32", "float32", "float64")
_name_of = cache(lambda dtype: dtype.name if isinstance(dtype, np.dtype) else dtype_name(dtype))


def is_array(x: Any) -> bool:
    return isinstance(x, _ARRAY_TYPES)


def on_host(x: Any) -> bool:
    return isinstance(x, _HOST_TYPES)


def tracing() -> bool:
    """Whether operations are being recorded into a graph rather than run."""
    return not paddle.in_dynamic_mode()


def library(x: Array) -> Any:
    """NumPy or Paddle, for the functions that both spell alike."""
    return np if on_host(x) else paddle


def dtype(x: Array) -> str:
    return _name_of(x.dtype)


def is_float(x: Array) -> bool:
    return "float" in dtype(x)


def cast(x: Array, name: str) -> Array:
    return x if dtype(x) == name else x.astype(name)


def floating(x: Array) -> Array:
    """In float32, unless it is in float64 already."""
    return x if dtype(x) == "float64" else cast(x, "float32")


class _Memory:
    """Shows a CPU tensor's memory to NumPy, and keeps it alive. Paddle 2's DLPack would copy."""

    def __init__(self, source: paddle.Tensor, shape: tuple[int, ...], kind: np.dtype) -> None:
        self.source = source.detach()
        self.__array_interface__ = {
            "version": 3,
            "data": (source.data_ptr(), True),
            "shape": shape,
            "strides": None
            if source.is_contiguous()
            else tuple(s * kind.itemsize for s in source.strides),
            "typestr": kind.str,
        }


def borrow(x: Any, what: str = "The input") -> Array:
    """The fastest form of `x` to compute on. Half precision becomes float32."""
    if not is_array(x):
        raise TypeError(f"{what} must be a Paddle tensor or a NumPy array, not {type(x).__name__}.")
    name = dtype(x)
    if name in HALF:
        x, name = x.astype("float32"), "float32"
    if on_host(x):
        view = np.asarray(x, x.dtype.newbyteorder("=")).view()
        view.flags.writeable = False
        return view
    if tracing() or not x.place.is_cpu_place():
        return x
    if not x.stop_gradient and paddle.is_grad_enabled():
        return x
    shape = tuple(x.shape)
    return x.numpy() if 0 in shape else np.asarray(_Memory(x, shape, np.dtype(name)))


def to_numpy(x: Any) -> np.ndarray:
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
    if not (x.flags.writeable and x.flags.c_contiguous):
        x = copy(x)
    place = paddle.framework._current_expected_place() if like is None or on_host(like) else None
    if place is None and not like.place.is_cpu_place():
        place = like.place
    if place is None or isinstance(place, paddle.CPUPlace):
        return cpu_tensor(x)
    return paddle.to_tensor(x, place=place)


def cpu_tensor(x: np.ndarray) -> paddle.Tensor:
    """A tensor that takes over a contiguous array's memory."""
    return paddle.Tensor(value=x, place=_CPU, zero_copy=x.size > 0)


def hand_back(result: Array, source: Array) -> paddle.Tensor:
    """A result as a tensor on the device, and in the half precision, that its source had."""
    result, name = tensor(result, source), dtype(source)
    return cast(result, name) if name in HALF else result


def beside(x: Array, other: Array) -> Array:
    """`x` in a form that can be combined with `other`."""
    return x if other is None or on_host(other) else tensor(x, other)


def constant(values: Any, like: Array) -> Array:
    return beside(np.array(values, dtype(like)), like)


def total(x: Array, axis: int | tuple[int, ...]) -> Array:
    return x.sum(axis, keepdims=True) if on_host(x) else x.sum(axis, keepdim=True)


def largest(x: Array, axis: int) -> Array:
    return x.max(axis, keepdims=True) if on_host(x) else x.max(axis, keepdim=True)


def argmax(x: Array, axis: int) -> Array:
    """The first largest entry's index, with the axis kept."""
    if not on_host(x):
        return x.argmax(axis, keepdim=True)
    count = x.shape[axis]
    if axis % x.ndim == x.ndim - 1 or count > 255:
        return np.expand_dims(x.argmax(axis), axis)
    # NumPy's own transposes the whole array first, at five times the cost.
    x = contiguous(x)
    rank = along(np.arange(count, 0, -1, dtype="uint8"), axis, x.ndim)
    return (count - largest((x == largest(x, axis)) * rank, axis)).astype("int64") % count


def along(values: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape([-1] + [1] * (ndim - 1 - axis % ndim))


def where(condition: Array, x: Array, otherwise: float) -> Array:
    if on_host(x):
        return np.where(condition, x, x.dtype.type(otherwise))
    # Paddle 2 broadcasts by arithmetic, which would turn an infinity into NaN.
    condition = tensor(condition, x).astype("float32").expand_as(x) > 0
    return paddle.where(condition, x, paddle.full_like(x, otherwise))


def take(x: Array, indices: Array, axis: int) -> Array:
    if on_host(x):
        return np.take(contiguous(x), indices, axis)
    return paddle.index_select(x, tensor(indices, x), axis % x.ndim)


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x.transpose(order)


def concat(parts: Sequence[Array], axis: int = 0) -> Array:
    if len(parts) == 1:
        return parts[0]
    if not all(map(on_host, parts)):
        return paddle.concat([tensor(part) for part in parts], axis)
    return np.concatenate([contiguous(part) for part in parts], axis)


def planes(x: np.ndarray) -> list[np.ndarray]:
    """Views of the last two axes."""
    parts = [x]
    for _ in range(x.ndim - 2):
        parts = [piece for part in parts for piece in part]
    return parts


def _is_turned(x: np.ndarray) -> bool:
    """Whether `x` is a flipped or transposed view that OpenCV copies faster than NumPy."""
    if x.ndim < 2 or x.shape[-1] * x.shape[-2] < _LARGE_PLANE or dtype(x) not in _OPENCV_TYPES:
        return False
    return x.strides[-1] != x.itemsize and x.itemsize in (abs(x.strides[-1]), abs(x.strides[-2]))


def _copy_turned(plane: np.ndarray, out: np.ndarray) -> np.ndarray:
    down, across = (1 if stride > 0 else -1 for stride in plane.strides)
    plane = plane[::down, ::across]
    if plane.strides[1] != plane.itemsize:
        plane = cv2.transpose(plane.T, out)
    if down < 0 or across < 0:
        cv2.flip(plane, -1 if down == across else int(across < 0), out)
    return out


def copy(x: np.ndarray) -> np.ndarray:
    if not _is_turned(x):
        return x.copy()
    out = np.empty(x.shape, x.dtype)
    for plane, target in zip(planes(x), planes(out)):
        _copy_turned(plane, target)
    return out


def contiguous(x: Array) -> Array:
    return copy(x) if on_host(x) and not x.flags.c_contiguous else x


def fold(name: str, running: Array | None, x: Array, weight: float = 1) -> Array:
    """Apply "add", "maximum" or "minimum" to a running result and `x * weight`.

    On the host this works in place and strip by strip, so a view that is still flipped or
    transposed passes through the cache once and no copy of it is ever whole.
    """
    if running is None:
        running = copy(np.asarray(x)) if on_host(x) else x.clone()
        if weight != 1:
            running *= weight
        return running
    if not (on_host(running) and on_host(x)):
        running, x = beside(running, x), beside(x, running)
        return getattr(paddle, name)(
            running, cast(x * weight if weight != 1 else x, dtype(running))
        )
    combine = getattr(np, name)
    if not _is_turned(x):
        return combine(running, x * weight if weight != 1 else x, out=running)
    buffer = np.empty((min(_STRIP, x.shape[-2]), x.shape[-1]), x.dtype)
    for plane, whole in zip(planes(x), planes(running)):
        for top in range(0, len(plane), _STRIP):
            target = whole[top : top + _STRIP]
            strip = _copy_turned(plane[top : top + _STRIP], buffer[: len(target)])
            if weight != 1:
                strip *= weight
            combine(target, strip, out=target)
    return running

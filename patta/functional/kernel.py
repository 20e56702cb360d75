"""What all kernels share: where they run and how they treat dtypes."""

from __future__ import annotations

import functools
from typing import Callable, TypeVar, cast

import numpy as np

from .. import arrays
from ..arrays import Array

Kernel = TypeVar("Kernel", bound=Callable[..., Array])

_NARROW = ("bool", "uint8", "int8", "int16")  # Most of Paddle's operators refuse these.


def kernel(body: Kernel) -> Kernel:
    """Run `body` on the fastest form of its first argument, and give back the form it came in."""

    @functools.wraps(body)
    def run(x: Array, *args: object, **kwargs: object) -> Array:
        if arrays.on_host(x) and arrays.dtype(x) != "float16":
            return body(x, *args, **kwargs)
        work = arrays.borrow(x)
        if not arrays.on_host(work) and arrays.dtype(work) in _NARROW:
            return body(work.astype("int32"), *args, **kwargs).astype(arrays.dtype(work))
        result = body(work, *args, **kwargs)
        return result.astype(x.dtype) if arrays.on_host(x) else arrays.hand_back(result, x)

    return cast(Kernel, run)


def arithmetic(body: Kernel) -> Kernel:
    """A kernel that computes in floats. An integer image is rounded and clipped to its type."""
    on_floats = kernel(body)

    @functools.wraps(body)
    def run(x: Array, *args: object, **kwargs: object) -> Array:
        if not arrays.is_array(x) or arrays.is_float(x):
            return on_floats(x, *args, **kwargs)
        name = arrays.dtype(x)
        floats = arrays.borrow(x).astype("float64" if "64" in name else "float32")
        result = on_floats(floats, *args, **kwargs)
        low, high = (0, 1) if name == "bool" else (np.iinfo(name).min, np.iinfo(name).max)
        result = result.round().clip(float(low), float(high)).astype(name)
        return result if arrays.on_host(x) else arrays.tensor(result, x)

    return cast(Kernel, run)

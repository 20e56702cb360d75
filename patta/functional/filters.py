"""Kernels that mix neighbouring pixels. The border reflects, so a flat image stays flat."""

from __future__ import annotations

from typing import Any, Union

import cv2
import numpy as np

from .. import arrays
from ..arrays import Array
from ..arrays.compat import paddle
from ..arrays.planes import by_plane
from ..support import checks
from .kernel import arithmetic

KernelSize = Union[int, tuple[int, int]]
Sigma = Union[float, tuple[float, ...], None]

MAX_KERNEL = 255


def kernel_sides(kernel_size: Any) -> tuple[int, int]:
    """An odd int or a (width, height) as (width, height)."""
    pair = [kernel_size] * 2 if np.ndim(kernel_size) == 0 else list(kernel_size)
    sides = [checks.whole("kernel_size", side, 1, MAX_KERNEL) for side in pair]
    if len(sides) != 2 or not all(side % 2 for side in sides):
        raise ValueError(
            f"kernel_size must be an odd number or an odd (width, height), not {kernel_size!r}."
        )
    return sides[0], sides[1]


@arithmetic
def filter2d(x: Array, weights: np.ndarray) -> Array:
    """Correlate each channel with a 2-D array of odd sides."""
    if arrays.on_host(x):
        return by_plane(x, x.shape[-2:], lambda plane, out: cv2.filter2D(plane, -1, weights, out))
    down, across = (side // 2 for side in weights.shape)
    padded = paddle.nn.functional.pad(x, [across, across, down, down], mode="reflect")
    per_channel = arrays.constant(np.tile(weights, (x.shape[1], 1, 1, 1)), x)
    return paddle.nn.functional.conv2d(padded, per_channel, groups=x.shape[1])


@arithmetic
def _filter_separably(x: Array, across: np.ndarray, down: np.ndarray) -> Array:
    across, down = across / across.sum(), down / down.sum()
    if arrays.on_host(x):
        return by_plane(x, x.shape[-2:], lambda p, out: cv2.sepFilter2D(p, -1, across, down, out))
    return filter2d(x, np.outer(down, across))


def average_blur(x: Array, kernel_size: KernelSize) -> Array:
    """The mean of each pixel's neighbourhood."""
    return _filter_separably(x, *map(np.ones, kernel_sides(kernel_size)))


def gaussian_blur(x: Array, kernel_size: KernelSize, sigma: Sigma = None) -> Array:
    """Blur with a Gaussian. `sigma`, one or (x, y), is (k - 1) / 4 for a side of k by default."""
    sigmas = np.broadcast_to(sigma or 0, 2)
    bells = (
        np.exp(-0.5 * ((np.arange(k) - k // 2) / (spread or (k - 1) / 4 or 1)) ** 2)
        for k, spread in zip(kernel_sides(kernel_size), sigmas)
    )
    return _filter_separably(x, *bells)


def get_laplacian_kernel(k: KernelSize) -> np.ndarray:
    """Ones around a centre that brings the sum to zero."""
    width, height = kernel_sides(k)
    weights = np.ones((height, width), "float32")
    weights[height // 2, width // 2] -= weights.size
    return weights


def sharpen(x: Array, kernel_size: KernelSize) -> Array:
    """The image minus its Laplacian."""
    weights = -get_laplacian_kernel(kernel_size)
    weights[weights.shape[0] // 2, weights.shape[1] // 2] += 1
    return filter2d(x, weights)

"""Kernels that read between pixels: resizing and affine warps."""

from __future__ import annotations

from typing import Callable

import cv2
import numpy as np

from .. import arrays
from ..arrays import Array, sizes
from ..arrays.compat import paddle
from ..arrays.planes import by_plane
from ..arrays.sizes import Side, Size
from ..support import checks
from .kernel import arithmetic, kernel

INTERPOLATIONS = ("nearest", "linear", "bilinear", "trilinear", "bicubic", "area")

PointMap = Callable[[Array, Array], tuple[Array, ...]]  # (y, x) -> (y, x), affine


def scale(
    x: Array, scale_factor: float, interpolation: str = "nearest", align_corners: bool | None = None
) -> Array:
    """Resize each spatial side to `int(side * scale_factor)`."""
    size = sizes.of_image(x)
    return resize(x, scaled_size(size, scale_factor), interpolation, align_corners)


def scaled_size(size: Size, factor: float) -> Size:
    scaled = tuple(sizes.portion(side, factor) for side in size)
    if sizes.known(*scaled) and min(scaled) < 1:
        raise ValueError(f"A scale of {factor} leaves nothing of a {sizes.show(size)} image.")
    return scaled


def resize(
    x: Array, size: Size, interpolation: str = "nearest", align_corners: bool | None = None
) -> Array:
    """Resize the last axes to `size`. "linear" is bi- or trilinear; "nearest" reads centres."""
    checks.choice("interpolation", interpolation, INTERPOLATIONS)
    size, aligned = tuple(size), bool(align_corners)
    if sizes.same(size, sizes.size_of(x, len(size))):
        return x
    if interpolation == "nearest":
        return _resize_nearest(x, size, aligned)
    return _resize_smooth(
        x, size, "linear" if "linear" in interpolation else interpolation, aligned
    )


def _sources(old: Side, new: Side, aligned: bool) -> Array:
    """Where each new pixel's centre lies, counted in old pixels' centres."""
    index = sizes.positions(new, old)
    if aligned:
        return index * (old - 1) / sizes.at_least(new - 1, 1)
    return (2 * index + 1) * old / (2 * new) - 0.5


def _nearest_sources(old: Side, new: Side, aligned: bool) -> Array:
    return sizes.clamp(_sources(old, new, aligned) + 0.500001, old).astype("int64")


@kernel
def _resize_nearest(x: Array, size: Size, aligned: bool) -> Array:
    axes = list(zip(range(-len(size), 0), sizes.size_of(x, len(size)), size))
    # Reading along the last axis is the slow part, so it is done where the array is smallest.
    grows = sizes.known(*axes[0]) and axes[0][2] > axes[0][1]
    for axis, old, new in reversed(axes) if grows else axes:
        x = arrays.take(x, _nearest_sources(old, new, aligned), axis)
    return x


@arithmetic
def _resize_smooth(x: Array, size: Size, mode: str, aligned: bool) -> Array:
    rank = len(size)
    if mode == "bicubic" and rank == 3:
        raise ValueError('interpolation="bicubic" is 2-D only. Use "linear" on volumes.')
    if arrays.on_host(x) and mode != "area" and not aligned:
        flag = cv2.INTER_LINEAR if mode == "linear" else cv2.INTER_CUBIC
        across_first = size[:-3:-1]
        x = by_plane(x, size[-2:], lambda p, out: cv2.resize(p, across_first, out, 0, 0, flag))
        return x if rank == 2 else sample(x, _sources(x.shape[-3], size[0], aligned), -3)
    # Paddle reads the first pixel, not the centre, for a side of 1.
    if mode == "linear" and (arrays.on_host(x) or any(sizes.same((s,), (1,)) for s in size)):
        for axis, old, new in zip(range(-rank, 0), sizes.size_of(x, rank), size):
            x = sample(x, _sources(old, new, aligned), axis)
        return x
    if arrays.on_host(x):
        batch = arrays.cpu_tensor(arrays.copy(x).reshape(1, -1, *x.shape[-rank:]))
        return _interpolate(batch, size, mode, aligned).numpy().reshape(*x.shape[:-rank], *size)
    return _interpolate(x, size, mode, aligned)


def _interpolate(x: Array, size: Size, mode: str, aligned: bool) -> Array:
    linear, layout = ("bilinear", "NCHW") if len(size) == 2 else ("trilinear", "NCDHW")
    return paddle.nn.functional.interpolate(
        x,
        size=sizes.for_paddle(size),
        mode=linear if mode == "linear" else mode,
        align_corners=aligned and mode != "area",
        data_format=layout,
    )


def sample(x: Array, source: Array, axis: int) -> Array:
    """Read a float array at fractional positions along an axis, linearly."""
    side = sizes.size_of(x, -axis)[0]
    source = sizes.clamp(source, side)
    low = arrays.library(source).floor(source)
    share = arrays.along((source - low).astype(arrays.dtype(x)), axis, x.ndim)
    below = arrays.take(x, low.astype("int64"), axis)
    above = arrays.take(x, sizes.clamp(low + 1, side).astype("int64"), axis)
    return below + (above - below) * arrays.beside(share, x)


@arithmetic
def warp(x: Array, source: PointMap, size: Size, fill: float | None, ids: bool = False) -> Array:
    """An image of `size` whose point (y, x) shows the point `source(y, x)` of `x`.

    Outside `x` it shows `fill`, or the nearest edge if that is None. `ids` are never blended.
    """
    if arrays.on_host(x):
        # OpenCV counts from the centre of the first pixel, and puts x first.
        origin, right, down = (
            np.array(source(y + 0.5, x + 0.5)[::-1]) - 0.5 for y, x in ((0, 0), (0, 1), (1, 0))
        )
        matrix = np.stack([right - origin, down - origin, origin], axis=1)
        flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if ids else cv2.INTER_LINEAR)
        border = cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT
        return by_plane(
            x,
            size,
            lambda p, out: cv2.warpAffine(p, matrix, size[::-1], out, flags, border, fill or 0),
        )
    height, width = sizes.size_of(x, 2)
    rows, columns = (arrays.tensor(sizes.positions(side), x) + 0.5 for side in size)
    from_y, from_x = source(rows.unsqueeze(1), columns.unsqueeze(0))
    grid = paddle.stack([2 * from_x / width - 1, 2 * from_y / height - 1], axis=-1)
    grid = grid.astype(x.dtype).unsqueeze(0) + paddle.zeros_like(x[:, :1, :1, :1])
    warped = paddle.nn.functional.grid_sample(
        x - fill if fill else x,
        grid,
        mode="nearest" if ids else "bilinear",
        padding_mode="border" if fill is None else "zeros",
        align_corners=False,
    )
    return warped + fill if fill else warped

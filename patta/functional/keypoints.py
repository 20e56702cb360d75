"""Kernels on points in 0..1, with x and y first on the last axis.

Each gives the place of a point after the image kernel of the same name.
"""

from __future__ import annotations

from .. import arrays
from ..arrays import Array


def _moved(keypoints: Array, x: Array, y: Array) -> Array:
    scores = [keypoints[..., 2:]] if keypoints.shape[-1] > 2 else []
    return arrays.concat([x, y, *scores], -1)


def keypoints_hflip(keypoints: Array) -> Array:
    """Mirror left and right."""
    return _moved(keypoints, 1 - keypoints[..., :1], keypoints[..., 1:2])


def keypoints_vflip(keypoints: Array) -> Array:
    """Mirror top and bottom."""
    return _moved(keypoints, keypoints[..., :1], 1 - keypoints[..., 1:2])


def keypoints_rot90(keypoints: Array, k: int = 1) -> Array:
    """Turn counter-clockwise by `k` quarters."""
    for _ in range(k % 4):
        keypoints = _moved(keypoints, keypoints[..., 1:2], 1 - keypoints[..., :1])
    return keypoints


def keypoints_hshift(keypoints: Array, shifts: float = 0) -> Array:
    """Shift right by a fraction of the width, wrapping around."""
    return _moved(keypoints, roll_coordinate(keypoints[..., :1], shifts, 1), keypoints[..., 1:2])


def keypoints_vshift(keypoints: Array, shifts: float = 0) -> Array:
    """Shift down by a fraction of the height, wrapping around."""
    return _moved(keypoints, keypoints[..., :1], roll_coordinate(keypoints[..., 1:2], shifts, 1))


def roll_coordinate(values: Array, shift: Array, side: Array) -> Array:
    """Add a shift and wrap into 0..side. With no shift, even points outside stay where they are."""
    moved = values + shift
    wraps = arrays.library(values).floor(moved / side)
    is_shifted = (values * 0 + shift != 0).astype(arrays.dtype(moved))
    return moved - wraps * is_shifted * side

"""Kernels that change each pixel's values. Floats are never clipped, so any range will do."""

from __future__ import annotations

import numpy as np

from .. import arrays
from ..arrays import Array
from .kernel import arithmetic

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601


def image_axes(x: Array) -> tuple[int, ...]:
    """The axes of one image of a batch, channels first."""
    return tuple(range(1 if x.ndim > 3 else 0, x.ndim))


def per_channel(values: tuple[float, ...], x: Array) -> Array:
    """One value, or one for each channel, shaped to combine with `x`."""
    axes = image_axes(x)
    if len(values) not in (1, x.shape[axes[0]]):
        raise ValueError(f"{values} does not fit an image of {x.shape[axes[0]]} channels.")
    return arrays.constant(np.reshape(values, [-1] + [1] * (len(axes) - 1)), x)


def _rgb(x: Array, purpose: str) -> list[Array]:
    if x.ndim not in (3, 4) or x.shape[-3] != 3:
        raise ValueError(f"Changing {purpose} needs RGB images, [B, 3, H, W], not {list(x.shape)}.")
    x = arrays.contiguous(x)
    return [x[..., channel : channel + 1, :, :] for channel in range(3)]


@arithmetic
def add(x: Array, value: float) -> Array:
    """Add a value to every pixel."""
    return arrays.contiguous(x) + value


@arithmetic
def multiply(x: Array, factor: float) -> Array:
    """Multiply every pixel."""
    return arrays.contiguous(x) * factor


def adjust_brightness(x: Array, factor: float) -> Array:
    """Scale the distance from black."""
    return multiply(x, factor)


@arithmetic
def adjust_contrast(x: Array, factor: float, pivot: float | None = None) -> Array:
    """Scale the distance from `pivot`, or from each image's own mean."""
    x = arrays.contiguous(x)
    keep = {"keepdims" if arrays.on_host(x) else "keepdim": True}
    centre = x.mean(image_axes(x), **keep) if pivot is None else pivot
    result = x * factor
    result += centre * (1 - factor)
    return result


@arithmetic
def adjust_saturation(x: Array, factor: float, bgr: bool = False) -> Array:
    """Scale each RGB or BGR pixel's distance from its grey."""
    shares = _LUMA[::-1] if bgr else _LUMA
    first, second, third = (
        plane * (share * (1 - factor)) for plane, share in zip(_rgb(x, "saturation"), shares)
    )
    return x * factor + (first + second + third)


@arithmetic
def adjust_hue(x: Array, shift: float, bgr: bool = False) -> Array:
    """Turn each RGB or BGR pixel's HSV hue by a fraction of the circle."""
    shift = -shift if bgr else shift  # Swapping red and blue mirrors the circle.
    xp = arrays.library(x)
    red, green, blue = _rgb(x, "hue")
    top = xp.maximum(xp.maximum(red, green), blue)
    chroma = top - xp.minimum(xp.minimum(red, green), blue)
    hue = xp.where(
        top == red,
        green - blue,
        xp.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    hue = hue / chroma.clip(min=1e-20) + 6 * shift  # In sixths of the circle.
    channels = []
    for pure in (0, 2, 4):
        turns = (hue - pure) / 6
        distance = 6 * xp.abs(turns - turns.round())
        channels.append(top - chroma * (distance - 1).clip(0, 1))
    return arrays.concat(channels, x.ndim - 3)


@arithmetic
def gaussian_noise(x: Array, sigma: float, seed: int = 0) -> Array:
    """Add seeded noise. Every image gets the same field, so batch mates do not matter."""
    shape = [x.shape[axis] for axis in image_axes(x)]
    if min(shape) < 0:
        raise ValueError("GaussianNoise can only be exported with a fixed height and width.")
    field = np.random.default_rng([seed, round(sigma * 1e9)]).standard_normal(shape, "float32")
    return x + arrays.constant(field * sigma, x)

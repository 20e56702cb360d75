"""Keeps the few images that TTA changed most, as thumbnails."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

KEPT = 12  # Of the fixed cases, and of the broken ones.
SIDE = 160

_FIXED, _BROKEN = (0, 158, 115), (213, 94, 0)  # Told apart with any colour vision.


@dataclass
class Case:
    name: str
    before: float  # The share of the image's targets that were right.
    after: float
    note: str = ""
    thumbnail: str = ""  # A JPEG in Base64.


def strongest(cases: Iterable[Case]) -> list[Case]:
    """A hash settles ties, so the choice neither follows the data's order nor one class."""
    ranked = sorted(
        cases, key=lambda c: (-abs(c.after - c.before), zlib.crc32(ascii(c.name).encode()), c.name)
    )
    fixed = [case for case in ranked if case.after > case.before]
    return fixed[:KEPT] + [case for case in ranked if case.after < case.before][:KEPT]


def flat(x: np.ndarray, rank: int) -> np.ndarray:
    """The middle slice, if there are more than `rank` axes."""
    return x if x.ndim == rank else x[..., x.shape[-3] // 2, :, :]


def thumbnail(image: np.ndarray, changes: np.ndarray | None = None) -> str:
    """Of a `[C, H, W]` image on any scale, with pixels tinted where `changes` is 1 or -1."""
    pixels = np.moveaxis(image[[0, 1, 2] if len(image) >= 3 else [0, 0, 0]], 0, -1)
    size = [max(round(side * SIDE / max(image.shape[1:])), 1) for side in image.shape[:0:-1]]
    pixels = cv2.resize(np.ascontiguousarray(pixels, "float32"), size, interpolation=cv2.INTER_AREA)
    pixels = np.nan_to_num((pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1))
    if changes is not None:
        changes = cv2.resize(flat(changes, 2), size, interpolation=cv2.INTER_NEAREST)
        pixels[changes > 0], pixels[changes < 0] = _FIXED, _BROKEN
    _, jpeg = cv2.imencode(".jpg", pixels[..., ::-1].astype("uint8"))
    return base64.b64encode(jpeg.tobytes()).decode()

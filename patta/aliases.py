"""Ready-made policies."""

from __future__ import annotations

from collections.abc import Iterable

from .policies import Compose
from .transforms import DepthFlip, FiveCrops, HorizontalFlip, Rotate90, Scale, VerticalFlip


def hflip_transform() -> Compose:
    """The image and its left-right mirror."""
    return Compose([HorizontalFlip()])


def vflip_transform() -> Compose:
    """The image and its top-bottom mirror."""
    return Compose([VerticalFlip()])


def flip_transform() -> Compose:
    """The four mixes of both flips."""
    return Compose([HorizontalFlip(), VerticalFlip()])


def flip3d_transform() -> Compose:
    """The eight mixes of a volume's three flips."""
    return Compose([DepthFlip(), HorizontalFlip(), VerticalFlip()])


def d4_transform() -> Compose:
    """The eight flips and quarter turns of a square."""
    return Compose([HorizontalFlip(), Rotate90([0, 90, 180, 270])])


def multiscale_transform(scales: Iterable[float], interpolation: str = "nearest") -> Compose:
    """The image at its own size and at each scale."""
    return Compose([Scale(scales, interpolation)])


def five_crop_transform(crop_height: int | None = None, crop_width: int | None = None) -> Compose:
    """The four corners and the centre; 87.5% of each side unless given."""
    return Compose([FiveCrops(crop_height, crop_width)])


def ten_crop_transform(crop_height: int | None = None, crop_width: int | None = None) -> Compose:
    """Five crops of the image and five of its mirror."""
    return Compose([HorizontalFlip(), FiveCrops(crop_height, crop_width)])

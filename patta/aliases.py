"""Ready-made policies.

>>> len(d4_transform()), len(multiscale_transform([0.5, 2])), len(ten_crop_transform(224, 224))
(8, 3, 10)
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Callable

from .policies.policy import Compose, OneOf, Views
from .support import checks
from .support.text import numbers, size
from .transforms import (
    DepthFlip,
    FiveCrops,
    GaussianBlur,
    HorizontalFlip,
    Rotate90,
    Scale,
    Translate,
    VerticalFlip,
    Zoom,
)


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


def wide_crop_transform(crop_height: int | None = None, crop_width: int | None = None) -> Compose:
    """The centre crop, and a wider one shrunk to its size, each also mirrored.

    It is a cheap first try for classifiers. From 256 x 256, a crop of 224 is joined by the whole.
    """
    *_, centre = Compose([FiveCrops(crop_height, crop_width)])
    return Compose([HorizontalFlip(), Zoom([0.875]), Views([centre])])


def candidate_transform(crop_height: int | None = None, crop_width: int | None = None) -> Views:
    """A pool for `tune`: other scales and mild changes of framing, each also mirrored.

    With a crop's size, the centre crop is the plain view, and the whole image is a candidate too.
    It has no change of tone, whose gain holds only under the light that it was tuned in.
    """
    blur = GaussianBlur([3])
    if crop_height is None and crop_width is None:
        shifts = Translate([(0.03, 0.03), (-0.03, -0.03)])
        others = [Zoom([0.9, 1.1, 1.2]), shifts, VerticalFlip(), blur]
        return Compose([HorizontalFlip(), OneOf([Scale([0.75, 1.25], "linear"), *others])])
    *corners, centre = Compose([FiveCrops(crop_height, crop_width)])
    centred = Compose([OneOf([Zoom([0.875, 1.15]), blur]), Views([centre])])
    whole = Compose([Scale([0.75, 1.125, 1.25], "linear")])
    return Compose([HorizontalFlip(), Views([*centred, *corners, *whole])])


_FIXED: dict[str, Callable[[], Views]] = {
    "none": lambda: Compose([]),
    "hflip": hflip_transform,
    "vflip": vflip_transform,
    "flip": flip_transform,
    "flip3d": flip3d_transform,
    "d4": d4_transform,
}
_CROPPING: dict[str, Callable[..., Views]] = {
    "five_crop": five_crop_transform,
    "ten_crop": ten_crop_transform,
    "wide_crop": wide_crop_transform,
    "candidate": candidate_transform,
}


def from_text(text: str, crop: Sequence[int] = ()) -> Views:
    """The policy that some aliases name. A plus sign gives every combination of its two sides.

    >>> len(from_text("hflip+multiscale:0.75,1,1.25")), len(from_text("ten_crop:224x160"))
    (6, 10)

    `crop` is the (height, width) of the crops for which the text names none.
    """
    parts = [_alias(part.strip(), crop) for part in text.split("+")]
    return parts[0] if len(parts) == 1 else Compose(parts)


def _alias(text: str, crop: Sequence[int]) -> Views:
    name, _, argument = text.partition(":")
    known = [*_FIXED, *_CROPPING, "multiscale"]
    name = checks.choice("alias", name.removesuffix("_transform"), known)
    if name == "multiscale":
        return multiscale_transform(numbers(name, argument or "0.75,1,1.25"), "linear")
    if name in _CROPPING:
        return _CROPPING[name](*(size(name, argument) if argument else crop))
    if argument:
        raise ValueError(f"The alias {name} takes no value, but was given {argument!r}.")
    return _FIXED[name]()

"""Image files in and out."""

from __future__ import annotations

import io
import os

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm",
    ".pgm", ".jp2",
)  # fmt: skip
MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # By the number of channels that a model takes.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000")

Image.MAX_IMAGE_PIXELS = None  # `--max-pixels` takes the place of Pillow's own limit.


def _decode(path: str | os.PathLike[str], max_pixels: int) -> Image.Image:
    """Turned upright, if its EXIF data says so."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise ValueError(
                    f"It has {image.height} x {image.width} pixels, more than "
                    f"--max-pixels {max_pixels}."
                )
            # One long call to the decoder goes on while the model holds the GIL.
            image.decodermaxblock = max(min(os.path.getsize(path), 2**26), io.DEFAULT_BUFFER_SIZE)
            ImageOps.exif_transpose(image, in_place=True)
            return image
    except UnidentifiedImageError:
        raise ValueError(f"{os.path.basename(path)} is damaged or not an image.") from None


def read_image(path: str | os.PathLike[str], max_pixels: int, channels: int = 3) -> np.ndarray:
    """`[H, W, channels]` in 0..255: floats if the file has 16 bits, so that none is lost."""
    image = _decode(path, max_pixels)
    if image.mode in ("I", "F"):
        raise ValueError("Its 32-bit pixels have no known range. Save it with 8 or 16 bits.")
    if image.mode.startswith("I;16"):
        grey = np.asarray(image).astype("float32") / 257
        return np.dstack([grey, grey, grey, np.full_like(grey, 255)][:channels])
    if image.mode == "P":
        image = image.convert("RGBA")
    mode = MODES[channels]
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def read_mask(path: str | os.PathLike[str], max_pixels: int) -> np.ndarray:
    """Class ids: a palette image's indices, or a grey one's values."""
    image = _decode(path, max_pixels)
    if image.format == "JPEG":
        raise ValueError(f"The mask {path} is a JPEG, which blurs class ids. Use PNG.")
    planes = np.atleast_3d(np.asarray(image))
    colours = planes[..., : 1 if planes.shape[2] < 3 else 3]
    if image.mode == "F" or (colours != planes[..., :1]).any():
        raise ValueError(
            f"The mask {path} holds colours or fractions, not class ids. Save it as a grey or "
            "palette PNG."
        )
    return (planes[..., 0] != 0 if image.mode == "1" else planes[..., 0]).astype("int32")


def encode(pixels: np.ndarray, suffix: str) -> bytes:
    """A file's content, from grey or RGB pixels."""
    bgr = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    done, content = cv2.imencode(suffix, bgr)
    if not done:
        raise ValueError(f"An image of shape {list(pixels.shape)} does not fit a {suffix} file.")
    return content.tobytes()

"""Pictures in and out, and the .npy and .flo files that hold other maps."""

from __future__ import annotations

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Union

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, SAMPLESPERPIXEL, TiffImageFile

from ..support.atomic import replacing
from .options import option

SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm",
    ".pgm", ".jp2",
)  # fmt: skip
MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # By the number of channels that a model takes.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000")
# Files that are often taken for images, by their suffixes, and the way that works for each.
_OTHER_FILES = {
    (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv"): (
        "a video. Save its frames, as with ffmpeg -i VIDEO frames/%06d.png, or give them to "
        "Pipeline.map as arrays"
    ),
    (".nii", ".nii.gz"): (
        "a NIfTI volume. Read it with nibabel, and give the array to a wrapper such as "
        "SegmentationTTAWrapper"
    ),
    (".dcm",): "a DICOM file. Read it with pydicom, and give the array to a Pipeline",
    (".vrt",): (
        "a VRT, which may name other files and URLs. Make a GeoTIFF of it with gdal_translate"
    ),
    (".pdf",): "a PDF. Save its pages as images, as with pdftoppm -png",
}
_FLO_HEADER = struct.Struct("<4sii")  # A tag, the width and the height.
_FLO_TAG = b"PIEH"
_UNKNOWN_FLOW = 1e9

Location = Union[str, os.PathLike]
InMemory = Union[Image.Image, np.ndarray]


def read_image(path: Location, max_pixels: int, channels: int = 3) -> np.ndarray:
    """`[H, W, channels]` in 0..255, upright: floats if the file has 16 bits, so none is lost."""
    with _opened(path, max_pixels) as image:
        if len(image.getbands()) > 1 and _loses_bits(path, image):
            raise ValueError("Colours of more than 8 bits are only read from PNG and TIFF files.")
        if _has_16_bits(image) and len(image.getbands()) > 1:
            return as_pixels(_deep_colours(path, image), channels)
        ImageOps.exif_transpose(image, in_place=True)
        return _converted(image, channels)


@contextmanager
def _opened(path: Location, max_pixels: int) -> Iterator[ImageFile]:
    """An image that is not decoded yet."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise ValueError(
                    f"It has {image.height} x {image.width} pixels, but {option('max_pixels')} is "
                    f"{max_pixels}."
                )
            (bands,) = _tiff_tag(image, SAMPLESPERPIXEL) or (0,)
            if bands > len(image.getbands()):
                raise ValueError(f"It has {bands} bands, but only grey, colour and alpha are read.")
            # A single long call to the decoder can run while the model holds the GIL.
            image.decodermaxblock = max(min(os.path.getsize(path), 2**26), io.DEFAULT_BUFFER_SIZE)
            yield image
    except UnidentifiedImageError:
        for suffixes, remedy in _OTHER_FILES.items():
            if os.fspath(path).lower().endswith(suffixes):
                raise ValueError(f"It is {remedy}.") from None
        raise ValueError(
            "It is damaged, not an image, or a TIFF whose bands or numbers cannot be read."
        ) from None


def _tiff_tag(image: Image.Image, tag: int) -> list[int]:
    """Its values, or none."""
    return np.ravel(image.tag_v2.get(tag, ())).tolist() if isinstance(image, TiffImageFile) else []


def _has_16_bits(image: ImageFile) -> bool:
    """Whether a file that is not decoded yet has 16 bits."""
    is_deep_png = image.format == "PNG" and ";16" in str(image.tile)
    is_deep_tiff = 16 in _tiff_tag(image, BITSPERSAMPLE)
    return is_deep_png or is_deep_tiff or _is_deep_grey(image)


def _is_deep_grey(image: Image.Image) -> bool:
    """Pillow opens a PGM of 16 bits as if it had 32."""
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def _loses_bits(path: Location, image: Image.Image) -> bool:
    """Pillow reads the colours of these formats as 8 bits, whatever they have."""
    if image.format not in ("PPM", "JPEG2000"):
        return False
    pixels = cv2.imdecode(np.fromfile(path, "uint8"), cv2.IMREAD_UNCHANGED)
    return pixels is not None and pixels.itemsize > 1


def _deep_colours(path: Location, image: Image.Image) -> np.ndarray:
    """Upright RGB or RGBA. Pillow keeps only a colour's upper eight bits, so OpenCV decodes it."""
    if image.mode == "CMYK" or 2 in _tiff_tag(image, PLANAR_CONFIGURATION):
        raise ValueError("Colours of 16 bits are only read as RGB that is stored pixel by pixel.")
    pixels = cv2.imdecode(np.fromfile(path, "uint8"), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("It is damaged.")
    planes = [Image.fromarray(x) for x in cv2.split(_swap_red_and_blue(pixels))]
    if image.format == "PNG":  # OpenCV has turned a TIFF upright already.
        for plane in planes:
            plane.info["exif"] = image.getexif().tobytes()
    return np.dstack([np.asarray(ImageOps.exif_transpose(plane)) for plane in planes])


def bgr_order(channels: int) -> list[int]:
    """The channels' indices with red and blue swapped, if there are colours."""
    return [2, 1, 0, *range(3, channels)] if channels > 2 else list(range(channels))


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    """OpenCV puts blue first."""
    planes = np.atleast_3d(pixels)
    return planes if planes.shape[2] == 1 else planes[..., bgr_order(planes.shape[2])]


def _converted(image: Image.Image, channels: int) -> np.ndarray:
    if channels not in MODES:
        raise ValueError(f"It cannot be read as the {channels} channels that the model takes.")
    if _is_deep_grey(image):
        return as_pixels(np.asarray(image).astype("uint16"), channels)
    if image.mode in ("I", "F"):
        raise ValueError("Its 32-bit pixels have no known range. Save it with 8 or 16 bits.")
    if image.mode == "P":
        image = image.convert("RGBA")
    mode = MODES[channels]
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def as_pixels(image: InMemory, channels: int) -> np.ndarray:
    """An image in memory, as `read_image` would give its file."""
    if isinstance(image, Image.Image):
        return _converted(ImageOps.exif_transpose(image), channels)
    if not isinstance(image, np.ndarray):
        hint = " cv2.imread gives None for a file that it cannot read." if image is None else ""
        raise TypeError(
            f"It must be a path, a Pillow image or an array, not {type(image).__name__}.{hint}"
        )
    x = np.atleast_3d(image)
    if image.ndim not in (2, 3) or not x.size or x.shape[2] not in (*MODES, channels):
        raise ValueError(
            f"An image must be [H, W, {channels}], with its channels last, not {list(image.shape)}."
        )
    if x.dtype not in ("uint8", "uint16"):
        raise ValueError(f"Pixels of {x.dtype} have no known range. Give uint8 or uint16.")
    x = x.astype("float32") / 257 if x.dtype == "uint16" else x
    if x.shape[2] == channels:
        return x
    before, after = (MODES[count].replace("L", "GRAY") for count in (x.shape[2], channels))
    converted = np.atleast_3d(cv2.cvtColor(x, getattr(cv2, f"COLOR_{before}2{after}")))
    converted[..., 3:] = 255
    return converted


def read_mask(path: Location, max_pixels: int) -> np.ndarray:
    """Class ids: a palette image's indices, or a grey one's values."""
    try:
        with _opened(path, max_pixels) as image:
            ImageOps.exif_transpose(image, in_place=True)
    except ValueError as error:
        raise ValueError(f"The mask {path} cannot be used. {error}") from error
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
    """A file's content, from grey, RGB or RGBA pixels."""
    done, content = cv2.imencode(suffix, _swap_red_and_blue(pixels))
    if not done:
        raise ValueError(f"An image of shape {list(pixels.shape)} does not fit a {suffix} file.")
    return content.tobytes()


def write_image(path: Location, pixels: np.ndarray) -> None:
    suffix = Path(path).suffix
    if suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path} must end in an image's suffix, such as .png or .jpg.")
    with replacing(Path(path)) as draft:
        draft.write_bytes(encode(pixels, suffix))


class PictureForm(NamedTuple):
    """What a picture's file has beside the colours that a model sees."""

    bits: int = 8
    is_grey: bool = False
    alpha: np.ndarray | None = None  # Upright `[H, W]` floats in 0..255.
    icc_profile: bytes | None = None


def form_of(path: Location, max_pixels: int) -> PictureForm:
    with _opened(path, max_pixels) as image:
        bits = 16 if _has_16_bits(image) else 8
        # Pillow opens a PNG of 16-bit grey and alpha as RGBA.
        is_grey = Image.getmodebase(image.mode) == "L" or "LA;16" in str(image.tile)
        # A profile of inks does not describe the RGB that is read from them.
        profile = image.info.get("icc_profile") if image.mode not in ("CMYK", "LAB") else None
        alpha = None
        if bits == 16 and "A" in image.getbands():
            alpha = _deep_colours(path, image)[..., 3].astype("float32") / 257
        elif bits == 8 and image.has_transparency_data:
            alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"), "float32")[..., 3]
        return PictureForm(bits, is_grey, alpha, profile)


def encode_like(pixels: np.ndarray, form: PictureForm) -> bytes:
    """A PNG in this form, from `[H, W, C]` floats in 0..255. A fourth channel is the new alpha."""
    pixels = np.atleast_3d(pixels).astype("float32").clip(0, 255)
    colours, alpha = pixels[..., :3], form.alpha
    if pixels.shape[2] == 4:
        alpha = pixels[..., 3]
    elif alpha is not None:
        alpha = cv2.resize(alpha, pixels.shape[1::-1])
    if form.is_grey and colours.shape[2] == 3:
        colours = np.atleast_3d(cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY))
    # A profile for colours is not valid in a grey file.
    profile = form.icc_profile if form.is_grey or colours.shape[2] == 3 else None
    planes = colours if alpha is None else np.dstack([colours, alpha])
    levels = (planes * ((2**form.bits - 1) / 255)).round()
    return _png(levels.astype(">u2" if form.bits == 16 else "u1", order="C"), profile)


def _png(pixels: np.ndarray, icc_profile: bytes | None) -> bytes:
    """Pillow writes no colours of 16 bits, and OpenCV neither grey with alpha nor a profile."""
    height, width, channels = pixels.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    rows = pixels.view("uint8").reshape(height, -1)
    # PNG's filter 2 stores each row as its difference from the one above.
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    chunks = [b"IHDR" + struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, colour_type)]
    if icc_profile:
        chunks.append(b"iCCP" + b"ICC profile\0\0" + zlib.compress(icc_profile))
    chunks += [b"IDAT" + zlib.compress(filtered.tobytes(), 3), b"IEND"]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def as_npy(x: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, x)
    return stream.getvalue()


def read_npy(path: str) -> np.ndarray:
    try:  # Mapped, so that a header cannot ask for more memory than its file has.
        return np.array(np.lib.format.open_memmap(path, "r"), "float32")
    except ValueError as error:
        raise ValueError(f"{path} is no .npy file of numbers.") from error


def as_flo(flow: np.ndarray) -> bytes:
    """Of `[2, H, W]`, x first."""
    header = _FLO_HEADER.pack(_FLO_TAG, *flow.shape[:0:-1])
    return header + np.moveaxis(flow, 0, -1).astype("<f4").tobytes()


def read_flo(path: str) -> np.ndarray:
    """`[2, H, W]`, with NaN where the flow is unknown. OpenCV's reader takes a cut file."""
    content = Path(path).read_bytes()
    tag, width, height = _FLO_HEADER.unpack_from(content.ljust(_FLO_HEADER.size, b"\0"))
    if tag != _FLO_TAG or len(content) != _FLO_HEADER.size + 8 * width * height:
        raise ValueError(f"{path} is damaged, or no .flo file.")
    flow = np.frombuffer(content, "<f4", offset=_FLO_HEADER.size).reshape(height, width, 2)
    return np.moveaxis(np.where(np.abs(flow) < _UNKNOWN_FLOW, flow, np.nan), -1, 0)

"""Image files as people keep them."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from cli_support import photo, write
from PIL import Image, ImageCms
from support import close, identity

import patta as tta
from patta.pipeline.images import PictureForm, encode_like, form_of, read_image, read_mask

MANY = 10**8
TURNED = Image.Exif()
TURNED[0x0112] = 6  # To be shown a quarter turn clockwise.


def rewritten(path):
    return encode_like(read_image(path, MANY), form_of(path, MANY))


def decoded(content):
    return cv2.imdecode(np.frombuffer(content, "uint8"), cv2.IMREAD_UNCHANGED)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("L", "L"), ("LA", "LA"), ("RGB", "RGB"), ("RGBA", "RGBA"), ("P", "RGBA"), ("1", "L")],
)
def test_a_picture_is_written_as_it_came(tmp_path, mode, expected):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 4), "uint8")
    image = Image.fromarray(pixels)
    image = image.quantize() if mode == "P" else image.convert(mode)
    write(tmp_path / "a.png", image, exif=TURNED)
    found = Image.open(io.BytesIO(rewritten(tmp_path / "a.png")))
    assert found.mode == expected
    assert np.array_equal(found, np.rot90(image.convert(expected), -1))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (5, 7, 4)])
def test_sixteen_bits_are_written_as_they_came(tmp_path, shape, suffix):
    pixels = np.random.default_rng(0).integers(0, 2**16, shape, "uint16")
    path = tmp_path / f"a.{suffix}"
    cv2.imwrite(str(path), pixels)
    assert np.array_equal(decoded(rewritten(path)), pixels)


def test_deep_alpha_is_turned_with_its_colours(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 2**16, (5, 7, 4), "uint16")
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(0x0112, "H", 1, 6)])
    found = decoded(rewritten(tmp_path / "a.tif"))[..., [2, 1, 0, 3]]
    assert np.array_equal(found, np.rot90(pixels, -1))


def test_deep_grey_keeps_its_alpha(tmp_path):
    grey, alpha = np.random.default_rng(0).integers(0, 2**16, (2, 5, 7))
    content = encode_like(grey / 257, PictureForm(16, True, (alpha / 257).astype("float32")))
    assert np.array_equal(decoded(content), np.dstack([grey, grey, grey, alpha]))
    (tmp_path / "a.png").write_bytes(content)
    assert rewritten(tmp_path / "a.png") == content


def test_a_magnified_picture_keeps_its_alpha_and_its_profile(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    image = Image.fromarray(
        np.dstack([photo(tmp_path / "a.png"), photo(tmp_path / "a.png")[..., 0]])
    )
    write(tmp_path / "a.png", image, icc_profile=profile)
    content = encode_like(np.full((24, 36, 3), 300.0), form_of(tmp_path / "a.png", MANY))
    found = Image.open(io.BytesIO(content))
    assert found.info["icc_profile"] == profile
    assert (np.asarray(found)[..., :3] == 255).all()
    alpha = image.getchannel("A").resize((36, 24), Image.BILINEAR)
    close(np.asarray(found, float)[..., 3], np.asarray(alpha, float), atol=1)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("L", 70, "png", [70, 70, 70]),
        ("LA", (70, 9), "png", [70, 70, 70]),
        ("1", 1, "bmp", [255, 255, 255]),
        ("RGBA", (10, 20, 30, 0), "png", [10, 20, 30]),
        ("P", (10, 20, 30), "png", [10, 20, 30]),
        ("CMYK", (255, 0, 55, 0), "jpg", [0, 255, 200]),
        ("I;16", 1000, "png", [1000 / 257] * 3),
        ("I;16", 65535, "tiff", [255] * 3),
    ],
)
def test_every_kind_of_pixel_becomes_rgb(tmp_path, mode, colour, suffix, expected):
    write(tmp_path / f"a.{suffix}", Image.new(mode, (7, 5), colour))
    close(read_image(tmp_path / f"a.{suffix}", MANY), np.full((5, 7, 3), expected))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_deep_colours_keep_every_bit(tmp_path, suffix):
    pixels = np.random.default_rng(0).integers(0, 2**11, (5, 7, 3), "uint16")
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), pixels[..., ::-1])
    close(read_image(tmp_path / f"a.{suffix}", MANY) * 257, pixels, atol=1e-3)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(
    ("dtype", "bands", "form"),
    [
        ("uint8", 4, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        ("uint8", 4, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        ("uint8", 4, {"photometric": "minisblack"}),
        ("uint8", 6, {"photometric": "rgb"}),
        ("uint16", 3, {"photometric": "rgb"}),
        ("uint16", 3, {"photometric": "rgb", "tile": (16, 16)}),
        ("uint16", 3, {"photometric": "minisblack"}),
        ("uint16", 4, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        ("uint16", 4, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        ("float32", 3, {"photometric": "rgb"}),
    ],
)
def test_a_tiff_gives_every_band_and_bit_or_an_error(
    tmp_path, dtype, bands, form, planes, channels
):
    is_deep = dtype == "uint16"
    pixels = np.random.default_rng(0).integers(0, 2048 if is_deep else 256, (20, 37, bands))
    stored = pixels if planes == "contig" else np.moveaxis(pixels, 2, 0)
    tifffile.imwrite(tmp_path / "a.tif", stored.astype(dtype), planarconfig=planes, **form)
    has_alpha = form.get("extrasamples") == ["unassalpha"]
    is_rgb = form["photometric"] == "rgb" and bands == 3 + has_alpha and dtype != "float32"
    if is_rgb and (not is_deep or planes == "contig"):
        found = read_image(tmp_path / "a.tif", MANY, channels) * (257 if is_deep else 1)
        close(found[..., :bands], pixels[..., :channels], atol=1e-3)
    else:
        with pytest.raises(ValueError, match=r"bands|16 bits"):
            read_image(tmp_path / "a.tif", MANY, channels)


def test_the_library_leaves_pillows_limit_alone():
    assert Image.MAX_IMAGE_PIXELS == 1024**3 // 12


def test_exif_rotation(tmp_path):
    pixels, exif = photo(tmp_path / "a.png"), Image.Exif()
    exif[0x0112] = 6
    write(tmp_path / "a.png", pixels, exif=exif)
    close(read_image(tmp_path / "a.png", MANY), np.rot90(pixels, -1))


def test_a_large_image_is_refused_from_its_header(tmp_path):
    photo(path := tmp_path / "a.png", 40, 50)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"40 x 50 pixels, but max_pixels=.* is 1999"):
        read_image(path, 1999)
    with pytest.raises(OSError, match="truncated"):
        read_image(path, 2000)


def test_masks_are_class_ids(tmp_path):
    ids = np.array([[0, 5], [255, 1]], "uint8")
    palette = Image.fromarray(ids)
    palette.putpalette(np.random.default_rng(0).bytes(768))
    for name, image in {"p": palette, "l": ids, "rgb": np.dstack([ids] * 3)}.items():
        write(tmp_path / f"{name}.png", image)
        close(read_mask(tmp_path / f"{name}.png", MANY), ids)
    write(tmp_path / "colours.png", palette.convert("RGB"))
    with pytest.raises(ValueError, match="holds colours"):
        read_mask(tmp_path / "colours.png", MANY)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.MP4", "a video.*ffmpeg"),
        ("a.nii.gz", "NIfTI.*nibabel"),
        ("a.vrt", "VRT.*gdal_translate"),
    ],
)
def test_what_is_no_image_is_named(tmp_path, name, message):
    (tmp_path / name).write_bytes(bytes(400))
    with pytest.raises(ValueError, match=message):
        tta.Pipeline(identity, "none", task="segment", mean=0, std=1)(tmp_path / name)


def test_deep_colours_are_turned_upright(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 2**16, (5, 7, 3), "uint16")
    content = cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()
    chunk = b"eXIf" + TURNED.tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(content[:33] + chunk + content[33:])
    close(read_image(tmp_path / "a.png", MANY) * 257, np.rot90(pixels, -1))

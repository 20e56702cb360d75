"""Image files as people keep them."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from cli_support import photo, write
from PIL import Image, ImageCms
from support import close

from patta.pipeline.images import PictureForm, encode_like, form_of, read_image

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

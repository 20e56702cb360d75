"""Images, lists and configs as people keep them."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
import tifffile
import yaml
from cli_support import photo, write
from PIL import Image
from support import close

from patta.pipeline import inputs, toolkits
from patta.pipeline.images import read_image, read_mask
from patta.views.routes import View

MANY = 10**8


def test_help_imports_no_paddle():
    command = [sys.executable, "-X", "importtime", "-m", "patta", "predict", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "Usage" in done.stdout
    assert "typer" in imported
    assert "paddle" not in imported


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
    if is_rgb and (not is_deep or (planes, channels) == ("contig", 3)):
        found = read_image(tmp_path / "a.tif", MANY, channels) * (257 if is_deep else 1)
        close(found, pixels[..., :channels], atol=1e-3)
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


def test_folders(tmp_path):
    for name in ["a/x.PNG", "b/x.png", "b/x.bmp", "b/猫 1.png", "b/._x.png", ".cache/y.png"]:
        photo(tmp_path / name)
    (tmp_path / "a/notes.md").write_text("not an image")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    _, samples = inputs.find([tmp_path, tmp_path / "b/x.png"])
    assert [(sample.name, sample.stem) for sample in samples] == [
        ("a/x.PNG", "a/x"),
        ("b/x.bmp", "b/x.bmp"),
        ("b/x.png", "b/x.png"),
        ("b/猫 1.png", "b/猫 1"),
    ]


def test_lists(tmp_path):
    photo(tmp_path / "my images/a 1.png")
    lines = ["my images/a 1.png  my masks/a 1.png ", "", "my images\\b.JPG\t7", "my images/é.png"]
    (tmp_path / "val.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    _, samples = inputs.find([tmp_path / "val.txt"])
    assert [(sample.name, sample.label) for sample in samples] == [
        ("a 1.png", str(tmp_path / "my masks/a 1.png")),
        ("b.JPG", 7),
        ("é.png", None),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png 1\nimage label\n", "line 2: 'image label'"),
        (b"a.png 1.5\n", "line 1"),
        (b"a.png 1\na.png 2\n", "both 1 and 2"),
        (b"elsewhere/a.png 1\n", "--root"),
        ("a.png 1\n".encode("utf-16"), "Save it as UTF-8"),
        (b"\n", "holds no images"),
    ],
)
def test_bad_lists(tmp_path, content, message):
    photo(tmp_path / "a.png")
    (tmp_path / "val.txt").write_bytes(content)
    with pytest.raises((ValueError, OSError), match=message):
        inputs.find([tmp_path / "val.txt"])


def test_class_names(tmp_path):
    for text in ["tabby cat\ndog\n", "1 dog\r\n0 tabby cat\r\n\r\n"]:
        (tmp_path / "names.txt").write_text(text)
        assert inputs.class_names(tmp_path / "names.txt") == ("tabby cat", "dog")


def config_of(tmp_path, content):
    (tmp_path / "inference.yml").write_text(yaml.safe_dump(content))
    return toolkits.find(tmp_path)


def prepared(config, pixels):
    view = View((*config.sizing, config.normalize))
    return view.apply(pixels.transpose(2, 0, 1)[None], pixels.shape[:2])[0][0]


def seg(*steps):
    return {"Deploy": {"model": "model.pdmodel", "transforms": list(steps)}}


def test_paddleseg_config(tmp_path):
    pixels = photo(tmp_path / "a.png", 20, 30)
    content = seg(
        {"type": "Resize", "target_size": [14, 9]},
        {"type": "Padding", "target_size": [16, 12]},
        {"type": "Normalize"},
    )
    x = prepared(config_of(tmp_path, content), pixels)
    expected = np.full((12, 16, 3), 127.5)
    expected[:9, :14] = cv2.resize(pixels.astype("float32"), (14, 9))
    close(x, expected.transpose(2, 0, 1) / 127.5 - 1)


@pytest.mark.parametrize(
    ("step", "size"),
    [
        ({"type": "Resize", "target_size": [90, 40], "keep_ratio": True}, (40, 60)),
        ({"type": "Resize", "target_size": [9, 40], "size_divisor": 16}, (48, 16)),
        ({"type": "ResizeByShort", "short_size": 10}, (10, 15)),
        ({"type": "ResizeByShort", "short_size": 10, "max_size": 12}, (8, 12)),
        ({"type": "ResizeByLong", "long_size": 60}, (40, 60)),
        ({"type": "LimitLong", "max_long": 15}, (10, 15)),
        ({"type": "LimitLong", "max_long": 90, "min_long": 10}, (20, 30)),
        ({"type": "LimitLong", "min_long": 45}, (30, 45)),
    ],
)
def test_paddleseg_sizes(tmp_path, step, size):
    x = prepared(config_of(tmp_path, seg(step)), np.zeros((20, 30, 3), "uint8"))
    assert x.shape[1:] == size


@pytest.mark.parametrize("backend", ["cv2", "pil"])
def test_paddleclas_config(tmp_path, backend):
    pixels, mean, std = photo(tmp_path / "a.png", 20, 30), [0.4, 0.5, 0.6], [0.1, 0.2, 0.3]
    steps = [
        {"ResizeImage": {"resize_short": 10, "interpolation": "bicubic", "backend": backend}},
        {"CropImage": {"size": 8}},
        {"NormalizeImage": {"scale": "1.0/255.0", "mean": mean, "std": std, "order": ""}},
        {"ToCHWImage": None},
    ]
    after = {"Topk": {"topk": 5, "label_list": ["a", "b"]}}
    config = config_of(tmp_path, {"PreProcess": {"transform_ops": steps}, "PostProcess": after})
    small = {
        "cv2": cv2.resize(pixels, (15, 10), interpolation=cv2.INTER_CUBIC),
        "pil": np.asarray(Image.fromarray(pixels).resize((15, 10), Image.BICUBIC)),
    }[backend]
    close(prepared(config, pixels), ((small[1:9, 3:11] / 255 - mean) / std).transpose(2, 0, 1))
    assert (config.task, config.class_names) == ("classify", ("a", "b"))


@pytest.mark.parametrize(
    ("size", "factor"), [((37, 53), 24 / 37), ((21, 50), 40 / 50), ((50, 84), 0.48)]
)
def test_paddledetection_resizes_by_one_factor(tmp_path, size, factor):
    pixels = photo(tmp_path / "a.png", *size)
    steps = [
        {"type": "Resize", "target_size": [24, 40], "keep_ratio": True, "interp": 2},
        {"type": "NormalizeImage", "mean": [9] * 3, "std": [9] * 3, "norm_type": "none"},
        {"type": "Permute"},
    ]
    expected = cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC) / 255
    close(prepared(config_of(tmp_path, {"Preprocess": steps}), pixels), expected.transpose(2, 0, 1))


def test_a_config_without_end_is_refused(tmp_path):
    (tmp_path / "deploy.yaml").write_text("Deploy: " + "[" * 5000 + "]" * 5000)
    with pytest.raises(ValueError, match=r"deploy\.yaml cannot be used: It is nested"):
        toolkits.find(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (seg({"type": "Normalise"}), "Did you mean 'Normalize'"),
        (seg({"type": "Normalize", "means": [0.1]}), "step Normalize.*'means'"),
        (seg({"type": "Normalize", "std": [0]}), "std must be above 0"),
        (seg({"type": "Resize", "interp": "RANDOM"}), "interpolation='random'"),
        (seg({"type": "Resize", "keep_ratio": "false"}), "neither true nor false"),
        ({"PreProcess": {"transform_ops": []}, "PostProcess": {"Binarize": {}}}, "'Binarize'"),
        ({"Deploy": {}}, "'transforms' is missing"),
        ({"Global": {}}, "none of the sections Deploy, PreProcess, Preprocess"),
    ],
)
def test_bad_configs(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"inference.yml cannot be used: .*{message}"):
        config_of(tmp_path, content)

"""The configs of PaddleDetection's other families, PaddleOCR, matting models and PaddleX."""

import cv2
import numpy as np
import pytest
from cli_support import Of, configure, photo
from support import close, save
from test_pipeline_files import config_of, prepared, seg

import patta as tta
from patta.pipeline.toolkits.framing import Border, Frame, PersonFrame
from patta.views.routes import View

PADDLEX = {"Global": {"model_name": "Any"}}
IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def det(*steps, **more):
    return {"Preprocess": list(steps), **more}


def ocr(resize=None, model=None, name="DBPostProcess"):
    steps = [{"DecodeImage": {"img_mode": "BGR"}}, {"DetResizeForTest": resize}]
    steps += [{"NormalizeImage": {"scale": "1./255.", "order": "hwc"}}, {"ToCHWImage": None}]
    after = {"PostProcess": {"name": name, "thresh": 0.3}}
    return {"Global": {"model_name": model}, "PreProcess": {"transform_ops": steps}, **after}


def matting(step):
    return seg({"type": "LoadImages"}, step)


@pytest.mark.parametrize(
    ("content", "size"),
    [
        (det({"type": "WarpAffine", "keep_res": True}), (128, 192)),
        (det({"type": "WarpAffine", "input_h": 64, "input_w": 96}), (64, 96)),
        (det({"type": "Resize", "target_size": [50, 60]}), (38, 60)),
        (det({"type": "Resize", "target_size": [50, 60]}, **PADDLEX), (50, 60)),
        (seg({"type": "Resize", "target_size": [80, 80]}), (80, 80)),
        (seg({"type": "Resize", "target_size": [80, 80]}) | PADDLEX, (64, 96)),
        (ocr(), (736, 1184)),
        (ocr({"resize_long": 960}), (640, 1024)),
        (ocr({"resize_long": 960}, "PP-OCRv5_mobile_det"), (96, 160)),
        (ocr({"resize_long": 736}, "PP-OCRv4_mobile_seal_det"), (736, 1184)),
        (ocr({"limit_side_len": 64, "limit_type": "max"}), (32, 64)),
        (ocr({"image_shape": [64, 32], "keep_ratio": True}), (64, 128)),
        (matting({"type": "LimitShort", "max_short": 50}), (50, 80)),
        (matting({"type": "LimitShort", "max_short": 512}), (100, 160)),
        (matting({"type": "ResizeToIntMult", "mult_int": 64}), (64, 128)),
        (matting({"type": "Padding", "target_size": [128, 128]}), (128, 160)),
    ],
)
def test_sizes(tmp_path, content, size):
    assert (
        prepared(config_of(tmp_path, content), np.zeros((100, 160, 3), "uint8")).shape[1:] == size
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ocr(name="CTCLabelDecode"), "text recognition"),
        (ocr(name="ClsPostProcess"), "direction of text"),
        (ocr(name="EASTPostProcess"), "EASTPostProcess"),
        (det(arch="FairMOT", tracker={}), r"\(FairMOT\) tracks"),
        (det(arch="HigherHRNet"), "HigherHRNet"),
        (det(arch="HRNet", metric="Pose3DEval"), "3-D"),
        (det(arch="PicoDet"), "post_process=False"),
        (seg() | {"ModelName": "RVM"}, "RVM"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(tmp_path, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        config_of(tmp_path, content)
    assert "no_config" not in str(caught.value)


def test_a_resize_after_normalising_rounds_nothing(tmp_path):
    pixels = photo(tmp_path / "a.png")
    steps = {"type": "NormalizeImage"}, {"type": "Resize", "target_size": [30, 45]}
    expected = cv2.resize(pixels.astype("float32") / 255, (45, 30))
    close(prepared(config_of(tmp_path, det(*steps)), pixels), expected.transpose(2, 0, 1))


def test_padding_has_a_value_for_each_channel(tmp_path):
    pixels = photo(tmp_path / "a.png")
    content = det({"type": "Pad", "size": [13, 20], "fill_value": [1, 2, 3]})
    expected = cv2.copyMakeBorder(pixels, 0, 1, 0, 2, cv2.BORDER_CONSTANT, value=(1, 2, 3))
    close(prepared(config_of(tmp_path, content), pixels), expected.transpose(2, 0, 1))


@pytest.mark.parametrize("step", [Border(), Frame((48, 48)), PersonFrame((16, 24))])
def test_a_frame_is_undone_on_points_and_on_maps(step):
    ramps = np.mgrid[:24, :24].astype("float32")[None]
    x, route = View((step,)).apply(ramps, (24, 24))
    middle = np.floor_divide(x.shape[2:], 2) + 2
    close(route.undo_points(tuple(middle)), x[0, :, middle[0], middle[1]])
    back, seen = route.undo_dense(x, (24, 24))
    assert seen[0, 0, 12, 12]
    assert seen[0, 0, 1, 12] != isinstance(step, PersonFrame)
    close(back[..., 6:18, 6:18], ramps[..., 6:18, 6:18], atol=0.3)


def test_a_fourth_channel_of_zeros(tmp_path):
    pixels = photo(tmp_path / "a.png")
    save(Of(lambda x: x.mean([2, 3])), f"{tmp_path}/clas/model", [None, 4, None, None])
    steps = [{"NormalizeImage": {"channel_num": 4}}]
    folder = configure(tmp_path / "clas", {"PreProcess": {"transform_ops": steps}})
    expected = (pixels.mean((0, 1)) / 255 - IMAGENET[0]) / IMAGENET[1]
    close(tta.Pipeline(folder, "hflip")(pixels).scores, [*expected, 0])


def test_text_is_the_map_above_the_configs_threshold(tmp_path):
    pixels = photo(tmp_path / "a.png", 32, 64)
    save(Of(lambda x: x[:, :1].sigmoid()), f"{tmp_path}/ocr/model")
    folder = configure(tmp_path / "ocr", ocr({"resize_long": 960}, "PP-OCRv5_mobile_det"))
    blue = (pixels[..., 2] / 255 - IMAGENET[0][0]) / IMAGENET[1][0]
    assert np.array_equal(
        tta.Pipeline(folder, "hflip")(pixels).value, 1 / (1 + np.exp(-blue)) > 0.3
    )

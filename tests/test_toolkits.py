"""The toolkits' configs, against OpenCV and NumPy."""

import cv2
import numpy as np
import pytest
import yaml
from cli_support import Of, configure, photo
from PIL import Image
from support import close, save

import patta as tta
from patta.pipeline import toolkits
from patta.pipeline.toolkits.paddledetection import Border, Frame, PersonFrame
from patta.views.routes import View

PADDLEX = {"Global": {"model_name": "Any"}}
IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def config_of(tmp_path, content):
    (tmp_path / "inference.yml").write_text(yaml.safe_dump(content))
    return toolkits.find(tmp_path)


def prepared(config, pixels):
    view = View((*config.sizing, config.normalize))
    return view.apply(pixels.transpose(2, 0, 1)[None], pixels.shape[:2])[0][0]


def seg(*steps):
    return {"Deploy": {"model": "model.pdmodel", "transforms": list(steps)}}


def clas(model=None, **after):
    steps = [{"NormalizeImage": {"mean": [0], "std": [1]}}]
    return {**named(model), "PreProcess": {"transform_ops": steps}, "PostProcess": after}


def named(model):
    return {"Global": {"model_name": model}}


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
        (clas("PP-LCNet_x1_0_doc_ori", Topk={}), r"\(PP-LCNet_x1_0_doc_ori\).*direction of text"),
        (clas("PP-LCNet_x0_25_textline_ori", Topk={}), "direction of text"),
        (clas(Topk={"label_list": ["0_degree", "180_degree"]}), "direction of text"),
        (clas(Topk={"class_id_map_file": "text_image_orientation_label_list.txt"}), "direction"),
        (ocr(model="PP-OCRv5_mobile_rec", name="CTCLabelDecode"), "text recognition"),
        (ocr(name="TableLabelDecode"), "table's structure"),
        (named("UVDoc"), "unwarps"),
        (named("PP-TSM-R50_8frames_uniform"), "video"),
        (det(**named("YOLO-Worldv2-L")), "prompt"),
        (det(**named("PP-DocLayoutV3")), "order of reading"),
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
    assert seen is None or seen[0, 0, [1, 12], 12].all()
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


@pytest.mark.parametrize("options", [{}, {"tile": 50}])
def test_a_text_detector_only_gets_multiples_of_32(tmp_path, options):
    def joins_two_strides(x):
        coarse = x[:, :1, ::32, ::32].repeat_interleave(32, 2).repeat_interleave(32, 3)
        return (x[:, :1] + coarse).sigmoid()

    configure(tmp_path, ocr({"resize_long": 960}, "PP-OCRv5_mobile_det"))
    config = tmp_path / "inference.yml"
    pipeline = tta.Pipeline(Of(joins_two_strides), "multiscale", config=config, **options)
    assert pipeline(photo(tmp_path / "a.png", 70, 90)).value.shape == (70, 90)


def test_an_anomaly_is_a_score_above_a_hundredth(tmp_path):
    pixels = np.zeros((40, 80, 3), "uint8")
    pixels[:, 20:40], pixels[:, 40:] = 2, 3  # A hundredth of 255 lies between these.
    save(Of(lambda x: x[:, :1] * 1), f"{tmp_path}/model", [None, 3, 20, 20])
    steps = {"type": "Resize", "target_size": [20, 20]}, {"type": "Normalize", "mean": 0, "std": 1}
    result = tta.Pipeline(configure(tmp_path, seg(*steps) | named("STFPM")), "hflip")(pixels)
    assert np.array_equal(result.value, pixels[..., 0] == 3)


@pytest.mark.parametrize("threshold", [[0.1, 0.6, 0.7], {"default": 0.7, 0: 0.1, "1": 0.6}])
def test_a_threshold_for_each_class(tmp_path, threshold):
    save(Of(lambda x: x.mean([2, 3])), f"{tmp_path}/model")
    after = {"threshold": threshold, "label_list": ["a", "b", "c"]}
    (tmp_path / "inference.yml").write_text(
        yaml.safe_dump(clas("ResNet50_ML", MultiLabelThreshOutput=after), sort_keys=False)
    )
    pipeline = tta.Pipeline(tmp_path, "hflip")
    for level, found in [(0.2, [0]), (0.55, [0]), (0.65, [0, 1]), (0.75, [0, 1, 2])]:
        assert pipeline(np.full((4, 4, 3), round(255 * level), "uint8")).value.tolist() == found


def test_an_embedding_is_the_task_score(tmp_path):
    pixels = photo(tmp_path / "a.png")
    save(Of(lambda x: x.mean([2, 3]) - 2), f"{tmp_path}/model")
    folder = configure(tmp_path, clas("PP-ShiTuV2_rec", NormalizeFeatures=None))
    close(tta.Pipeline(folder, "hflip")(pixels).value, pixels.mean((0, 1)) / 255 - 2)


@pytest.mark.parametrize("size", [(400, 140), (140, 400)])
def test_a_persons_crop_keeps_all_its_points(tmp_path, size):
    points = np.linspace((30, 30), np.subtract(size, 30), 3)  # Head, hip and feet.
    squares = np.square(np.indices(size)[..., None] - points.T[:, None, None]).sum(0)
    pixels = (255 * np.exp(-squares / 100)).round().astype("uint8")
    steps = {"type": "TopDownEvalAffine", "trainsize": [192, 256]}, {"type": "NormalizeImage"}
    config = configure(tmp_path, det(*steps, arch="HRNet")) / "inference.yml"
    pipeline = tta.Pipeline(lambda x: x[:, :, ::4, ::4], "none", config=config)
    close(pipeline(pixels).value, points[:, ::-1], atol=1)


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
        (clas(MultiLabelThreshOutput={"threshold": {1: 0.5}}), "'default' is missing"),
        ({"Deploy": {}}, "'transforms' is missing"),
        ({"Global": {}}, "none of the sections Deploy, PreProcess, Preprocess"),
    ],
)
def test_bad_configs(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"inference.yml cannot be used: .*{message}"):
        config_of(tmp_path, content)

"""`Pipeline` on stand-ins for each toolkit's exports, against NumPy and OpenCV."""

import hashlib
import inspect
import json
import re
import shutil
import time
from pathlib import Path

import cli_support as models
import cv2
import numpy as np
import pytest
from cli_support import (
    ANY,
    UNIT,
    Of,
    classifier,
    configure,
    contents,
    detector,
    patta,
    photo,
    read,
    red_box,
    segmenter,
    table,
    write,
)
from PIL import Image
from support import Recorder, SegNet, close, eager, save, softmax
from typer.main import get_command

import patta as tta
from patta.arrays.compat import paddle
from patta.cli.app import app

F = paddle.nn.functional


def flipped_mean(net, pixels):
    x = (pixels / 255).astype("float32").transpose(2, 0, 1)[None]
    return (eager(net, x).numpy() + eager(net, x[..., ::-1].copy()).numpy()[..., ::-1])[0] / 2


def test_one_line_draws_what_the_command_writes():
    red_box()
    resize = {"type": "Resize", "target_size": [20, 30], "keep_ratio": False}
    exports = (
        segmenter(SegNet()),
        classifier(models.LeftColour()),
        detector(models.RedBox(), resize),
    )
    for folder in exports:
        drawn = tta.Pipeline(folder, "hflip")("a.png").draw("drawn.jpg")
        patta("predict", folder, "a.png", "--tta", "hflip", "--overlay", "--out", f"{folder}/out")
        assert Path("drawn.jpg").read_bytes() == contents(f"{folder}/out")["overlays/a.jpg"]
        assert drawn.shape == (40, 60, 3)
        assert (drawn != read("a.png")).any()


def test_every_form_of_model_policy_and_image():
    pixels, folder = photo("a.png"), segmenter(net := SegNet())
    expected, flip = flipped_mean(net, pixels), tta.aliases.hflip_transform()
    tta.save_policy(tta.SegmentationTTAWrapper(net, flip), "policy.json")
    for pipeline in [
        tta.Pipeline(Path(folder), Path("policy.json")),
        tta.Pipeline(tta.load_model(folder), flip),
        tta.Pipeline(folder, "hflip", backend="jit"),
        tta.Pipeline(paddle.Model(net), "hflip", task="segment", mean=0, std=1),
        tta.Pipeline(net, "hflip", task="segment", mean=0, std=[1, 1, 1]),
    ]:
        rgba = np.dstack([pixels, pixels[..., 0]])
        for image in ("a.png", Image.fromarray(pixels), pixels, rgba, pixels * np.uint16(257)):
            result = pipeline(image)
            close(result.scores, expected, atol=1e-4)
            close(result.value, result.scores.argmax(0))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((4, 5, 3)), "no known range"),
        (np.zeros((3, 8, 9), "uint8"), r"must be \[H, W, 3\]"),
        ("missing.png", "missing.png"),
    ],
)
def test_bad_images(image, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        tta.Pipeline(lambda x: x, "none", task="segment", mean=0, std=1)(image)


def test_deep_colours_are_not_cut_to_eight_bits():
    with open("deep.ppm", "wb") as file:
        file.write(b"P6 2 2 65535\n" + np.arange(12, dtype=">u2").tobytes())
    with pytest.raises(ValueError, match="more than 8 bits"):
        tta.Pipeline(lambda x: x, "none", task="segment", mean=0, std=1)("deep.ppm")


def test_a_pgm_of_16_bits():
    levels = np.uint16([[0, 1, 300, 65535]])
    Path("deep.pgm").write_bytes(b"P5 4 1 65535\n" + levels.astype(">u2").tobytes())
    result = tta.Pipeline(lambda x: x, "none", task="depth", mean=0, std=1)("deep.pgm")
    close(result.value[0] * 65535, levels, atol=0.01)


def test_a_tuned_member_is_not_taken_for_its_twin_with_another_config():
    folders = [segmenter(SegNet()), shutil.copytree("seg", "twin")]
    tta.save_policy(tta.SegmentationTTAWrapper(abs, "hflip"), "policy.json")
    policy = json.loads(Path("policy.json").read_text())
    policy["members"] = [hashlib.sha256(Path("seg/model.pdiparams").read_bytes()).hexdigest()[:16]]
    Path("policy.json").write_text(json.dumps(policy))
    tta.Pipeline(folders, "policy.json")
    configure("twin", {"Deploy": {"transforms": [{"type": "Normalize"}]}})
    with pytest.raises(ValueError, match="differ only in their configs"):
        tta.Pipeline(folders, "policy.json")


def test_map_keeps_the_order_and_reads_only_a_little_ahead():
    pipeline = tta.Pipeline(lambda x: x, "hflip", task="segment", mean=0, std=1, batch_size=2)
    images = [photo(f"in/{index}.png", 5 + index // 3, 7, index) for index in range(5)]
    Path("in/2b.png").write_text("no image")
    failed = []
    results = list(
        pipeline.map([images[4], "in", "in/0.png"], on_error=lambda *x: failed.append(x))
    )
    for result, pixels in zip(results, [images[4], *images, images[0]]):
        close(result.value, pixels.argmax(2))
    assert [r.path and Path(r.path).stem for r in results] == [None, *"012340"]
    assert [Path(name).name for name, _ in failed] == ["2b.png"]
    with pytest.raises(ValueError, match=r"2b\.png: It is damaged"):
        list(pipeline.map("in"))

    frames = iter([images[0]] * 1000)
    next(pipeline.map(frames))
    assert len(list(frames)) > 950


def test_map_gives_the_results_that_come_before_an_error():
    def failing_camera():
        yield from [pixels] * 20
        raise OSError("camera gone")

    pixels = photo("a.png")
    pipeline = tta.Pipeline(lambda x: x, "none", task="segment", mean=0, std=1)
    for source, count in [(failing_camera(), 20), ([pixels] * 11 + ["gone.png", pixels], 11)]:
        results = pipeline.map(source)
        for _ in range(count):
            close(next(results).value, pixels.argmax(2))
        with pytest.raises(OSError, match="gone"):
            next(results)


def test_map_answers_a_camera_frame_by_frame_and_batches_a_recording():
    model, taken = Recorder(), []
    pipeline = tta.Pipeline(model, "none", task="segment", mean=0, std=1)

    def camera():
        for index in range(10):
            time.sleep(0.02 if index else 0)
            taken.append(index)
            yield np.zeros((4, 4, 3), "uint8")

    assert [len(taken) for _ in pipeline.map(camera())] == list(range(1, 11))
    model.shapes.clear()
    assert len(list(pipeline.map(iter([np.zeros((4, 4, 3), "uint8")] * 40)))) == 40
    assert max(shape[0] for shape in model.shapes) > 1


def test_an_argmax_export_gives_the_masks_of_its_logits():
    pixels, net = photo("a.png", 24, 36), SegNet()
    resize = {"type": "Resize", "target_size": [24, 16]}
    ids = paddle.nn.Sequential(net, Of(lambda x: paddle.argmax(x, 1, dtype="int32")))
    logits = tta.Pipeline(segmenter(net, resize, UNIT), "hflip")(pixels)
    folder = segmenter(ids, resize, UNIT, folder="ids")
    close(tta.Pipeline(folder, "hflip")(pixels).value, logits.value)
    assert (tta.Pipeline(folder, "none")(pixels).value != logits.value).any()


def test_paddlers_scores_have_their_classes_last():
    def outputs(x):
        scores = F.softmax(x * 4, 1).transpose([0, 2, 3, 1])
        return [paddle.argmax(x, 1), scores]

    pixels, folder = photo("a.png"), segmenter(Of(outputs))
    for index in (0, 1):
        patta("predict", folder, "a.png", "--tta", "d4", "--output-index", index, "--out", index)
        close(read(f"{index}/masks/a.png"), pixels.argmax(2))


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_one_channel_that_ends_in_a_sigmoid(activation):
    pixels, folder = photo("a.png"), segmenter(Of(lambda x: F.sigmoid(x[:, :1] * 8 - 4)))
    close(tta.Pipeline(folder, "d4", activation=activation)(pixels).value, pixels[..., 0] > 127.5)
    close(tta.Pipeline(folder, "d4", merge="sum")(pixels).value, pixels[..., 0] > 127.5)
    strict = tta.Pipeline(folder, "d4", activation=activation, threshold=0.9)(pixels)
    close(strict.value, pixels[..., 0] / 255 * 8 - 4 > np.log(9))


def test_a_mask_for_each_independent_class():
    pixels = photo("a.png")
    for layer, flags, limits in [
        (Of(lambda x: F.sigmoid(x * 8 - 4)), [], [0.5] * 3),
        (Of(lambda x: x * 1), ["--multi-label", "--threshold", "0.25,0.5,0.7"], [0.25, 0.5, 0.7]),
    ]:
        command = ["predict", segmenter(layer), "a.png", "--tta", "hflip", *flags, "--overwrite"]
        patta(*command, "--overlay", "--uncertainty", "--out", "out")
        for label, row in enumerate(table("out")):
            assert (row["class"], row["mask"]) == (str(label), f"masks/{label}/a.png")
            close(read(f"out/{row['mask']}"), pixels[..., label] / 255 > limits[label])
        assert label == 2


def test_a_threshold_cuts_a_score_above_1_but_no_logit():
    pixels, options = photo("a.png"), {"task": "segment", "mean": 0, "std": 1, "threshold": 0.7}
    scores = tta.Pipeline(lambda x: x[:, :1] * 3, "hflip", **options)
    close(scores(pixels).value, pixels[..., 0] / 255 * 3 > 0.7)
    with pytest.raises(ValueError, match="For logits"):
        tta.Pipeline(lambda x: x[:, :1] * 3 - 1, "hflip", **options)(pixels)


def test_a_threshold_is_never_ignored():
    folder = classifier(constant([0.4, 0.6]), MultiLabelThreshOutput={"threshold": 0.3})
    close(tta.Pipeline(folder, "none", threshold=0.5)(photo("a.png")).value, [1])
    with pytest.raises(ValueError, match="exclude each other"):
        tta.Pipeline(segmenter(SegNet()), "none", threshold=0.3)("a.png")


def constant(scores):
    return Of(lambda x: x.mean([1, 2, 3]).unsqueeze(1) * 0 + paddle.to_tensor([scores]))


@pytest.mark.parametrize(
    ("after", "scores", "found"),
    [
        ({"MultiLabelThreshOutput": {"threshold": 0.3}}, [0.4, 0.2, 0.9], [2, 0]),
        ({"MultiLabelThreshOutput": {"threshold": 0.95}}, [0.4, 0.2, 0.9], []),
        ({"PersonAttribute": {}}, [0.4, 0.35] + [0.1] * 16 + [0.55, 0.55] + [0.1] * 6, [19, 1]),
        ({"VehicleAttribute": {"type_threshold": 0.3}}, [0.4] * 11 + [0.1] * 8, [10]),
        ({"ThreshOutput": {"threshold": 0.8, "label_0": "no", "label_1": "yes"}}, [0.3, 0.7], [0]),
        ({"ScoreOutput": {"decimal_places": 2}}, [7.25], [0]),
    ],
)
def test_paddleclas_endings(after, scores, found):
    photo("a.png")
    folder = classifier(constant(scores), main_indicator=next(iter(after)), **after)
    patta(
        "predict", folder, "a.png", "--tta", "hflip", "--overlay", "--uncertainty", "--out", "out"
    )
    assert [row["class"] for row in table("out")] == ([str(label) for label in found] or [""])
    close([float(row["score"]) for row in table("out") if found], [scores[i] for i in found])
    close(tta.Pipeline(folder, "hflip")("a.png").scores, scores)


@pytest.mark.parametrize("merge", ["mean", "max", "vote"])
def test_nan_is_an_error(merge):
    photo("in/a.png")
    write("in/black.png", np.zeros((12, 18, 3), "uint8"))
    folder = segmenter(Of(lambda x: x / x.sum([1, 2, 3], keepdim=True)))
    run = patta(
        "predict", folder, "in", "--tta", "flip", "--merge", merge, "--out", "out", status=1
    )
    assert "black.png: The model's output" in run.err
    assert sorted(contents("out")) == ["masks/a.png", "results.csv"]


@pytest.mark.parametrize("shape", [ANY, [None, 3, 8, 8]])
def test_tiles_are_cut_from_the_full_size_image(shape):
    pixels, resize = photo("a.png", 32, 48), {"type": "Resize", "target_size": [8, 8]}
    folder = segmenter(models.Channels(), resize, UNIT, shape=shape)
    close(tta.Pipeline(folder, "hflip", tile=8)(pixels).value, pixels.argmax(2))
    if shape is not ANY:  # Each tile is resized for the model.
        tiles = [[pixels[y : y + 16, x : x + 16] / 255 * 4 for x in (0, 16, 32)] for y in (0, 16)]
        again = [[cv2.resize(cv2.resize(tile, (8, 8)), (16, 16)) for tile in row] for row in tiles]
        scores = tta.Pipeline(folder, "none", tile=16, overlap=0)(pixels).scores
        close(scores, np.vstack(list(map(np.hstack, again))).transpose(2, 0, 1), atol=1e-4)


class Reports(paddle.nn.Layer):
    """As the R-CNNs: any size. Its box ends at `im_shape`, and its score tells the padded size."""

    def forward(self, im_shape, image, scale_factor):
        one, end = im_shape[:, 0] * 0 + 1, im_shape / scale_factor
        pixels = paddle.ones_like(image[:, 0]).sum([1, 2])
        rows = [
            one,
            pixels / 1e4,
            scale_factor[:, 1],
            scale_factor[:, 0],
            end[:, 1] / 2,
            end[:, 0] / 2,
        ]
        return paddle.stack(rows, 1), one.astype("int32")


class WithoutShape(models.RedBox):
    """As PP-YOLOE and PicoDet."""

    def forward(self, image, scale_factor):
        return models.RedBox.forward(self, scale_factor, image, scale_factor)


class WithMasks(models.RedBox):
    """As Mask R-CNN."""

    def forward(self, im_shape, image, scale_factor):
        boxes, counts = models.RedBox.forward(self, im_shape, image, scale_factor)
        return boxes, counts, (image[:, 0] > 0.5).astype("int32")


def test_a_detector_gets_the_inputs_that_its_toolkit_gives():
    resize = {"type": "Resize", "target_size": [24, 40], "keep_ratio": True}
    folder = detector(Reports(), resize, {"type": "PadStride", "stride": 16})
    factor = 24 / 37  # So 37 x 53 becomes 24 x 34, which is padded to 32 x 48.
    expected = [1, 32 * 48 / 1e4, factor, factor, 17 / factor, 12 / factor]
    tta.save_policy(tta.DetectionTTAWrapper(abs, []), "policy.json")
    for policy in ("none", "policy.json"):
        close(tta.Pipeline(folder, policy)(photo("a.png", 37, 53)).value, [expected])


@pytest.mark.parametrize(
    ("layer", "names"),
    [
        (WithoutShape, ("image", "scale_factor")),
        (models.RedBox, ("im_shape", "image", "scale_factor")),  # As YOLOv3 and RT-DETR.
    ],
)
def test_detectors_of_a_fixed_size(layer, names):
    expected, resize = red_box(), {"type": "Resize", "target_size": [20, 15], "keep_ratio": False}
    folder = detector(layer(), resize, names=names, shape=[None, 3, 20, 15])
    for policy, tiles in [("none", {}), ("flip", {}), ("hflip", {"tile": (40, 30), "overlap": 0})]:
        result = tta.Pipeline(folder, policy, **tiles)("a.png")
        close(result.value, expected, atol=1e-4)
    assert result.rows()[0]["name"] == "red"


def test_a_live_detector_needs_no_toolkits_inputs():
    def boxes(image):
        ones = paddle.ones([image.shape[0], 2])
        return models.RedBox()(ones, image, ones)

    expected = red_box()
    pipeline = tta.Pipeline(boxes, "hflip", task="detect", mean=0, std=1, resize=(20, 15))
    close(pipeline("a.png").value, expected, atol=1e-4)


def test_instance_masks_are_not_dropped_in_silence():
    expected, folder = red_box(), detector(WithMasks())
    with pytest.raises(ValueError, match="also gives masks"):
        tta.Pipeline(folder, "hflip")
    close(tta.Pipeline(folder, "hflip", output_index=0)("a.png").value, expected)


def test_folds_are_merged():
    pixels, nets = photo("a.png"), [SegNet(), SegNet()]
    folders = [segmenter(net, folder=f"fold{index}") for index, net in enumerate(nets)]
    first, second = (flipped_mean(net, pixels) for net in nets)
    close(tta.Pipeline(folders, "hflip")(pixels).scores, (first + second) / 2, atol=1e-4)
    weighted = tta.Ensemble(map(tta.load_model, folders), weights=[3, 1])
    close(tta.Pipeline(weighted, "hflip")(pixels).scores, (3 * first + second) / 4, atol=1e-4)
    patta("export", folders[0], "--also", folders[1], "--tta", "hflip", "--out", "both")
    close(tta.Pipeline("both", "none")(pixels).scores, (first + second) / 2, atol=1e-4)


def test_members_keep_their_own_configs():
    pixels = photo("in/a.png", 24, 36)
    small = [
        {"type": "Resize", "target_size": [18, 12]},
        {"type": "Padding", "target_size": [20, 16]},
    ]
    folders = [segmenter(SegNet(), *small, {"type": "Normalize"}), segmenter(SegNet(), folder="b")]
    for options in ({}, {"tile": 16}):
        alone = [tta.Pipeline(folder, "hflip", **options)(pixels).scores for folder in folders]
        both = tta.Pipeline(folders, "hflip", uncertainty=True, **options)(pixels)
        close(both.scores, np.mean(alone, 0), atol=1e-4)
    assert both.entropy.shape == (24, 36)
    flags = [folders[0], "in", "--also", folders[1], "--tta", "hflip"]
    patta("predict", *flags, "--out", "out")
    close(read("out/masks/a.png"), tta.Pipeline(folders, "hflip")(pixels).value)
    assert tta.evaluate(tta.Pipeline(folders, "hflip"), "in", labels="out/masks").score == 1
    assert "differ" in patta("export", *flags[:1], *flags[2:], "--out", "x", status=1).err
    with pytest.raises(ValueError, match="members 0 and 1 disagree on the task"):
        tta.Pipeline([folders[0], classifier(models.LeftColour())], "none")


def test_changes_of_colour_are_made_to_the_true_colours():
    pixels, mean, std = photo("a.png"), [0.2, 0.5, 0.7], [0.1, 0.2, 0.4]
    hsv = cv2.cvtColor(np.float32(pixels / 255), cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + 90) % 360
    turned = (cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) - mean) / std

    def shown(policy):
        options = {"task": "segment", "mean": mean, "std": std}
        return tta.Pipeline(lambda x: x, policy, **options)(pixels).scores.transpose(1, 2, 0)

    hue = tta.AdjustHue([0.25])
    close(shown(tta.Views([[(hue, 0.25)]])), turned, atol=1e-4)
    assert hue.mean == (0,)

    # A transform's own mean holds, and so do a file's views.
    plain = (pixels / 255 - mean) / std
    close(shown(tta.Views([[(tta.AdjustBrightness([2], mean=1), 2)]])), 2 * plain + 1, atol=1e-4)
    brighter = tta.Views([[(tta.AdjustBrightness([2]), 2)]])
    tta.save_policy(tta.SegmentationTTAWrapper(abs, brighter), "policy.json")
    close(shown("policy.json"), 2 * plain, atol=1e-4)
    close(shown(brighter), (2 * (pixels / 255) - mean) / std, atol=1e-4)


@pytest.mark.parametrize("transform", [tta.AdjustHue([0.3]), tta.AdjustSaturation([0.2])])
def test_a_model_that_takes_blue_first_sees_the_same_colours(transform):
    pixels, options = photo("a.png"), {"task": "segment", "mean": 0.5, "std": 0.25}
    rgb, bgr = (tta.Pipeline(lambda x: x, transform, bgr=x, **options) for x in (False, True))
    close(bgr(pixels).scores[::-1], rgb(pixels).scores, atol=1e-4)
    tta.save_policy(bgr.wrapper, "policy.json")
    reloaded = tta.Pipeline(lambda x: x, "policy.json", bgr=True, **options)
    close(reloaded(pixels).scores, bgr(pixels).scores)


def test_contrast_in_tiles_turns_about_the_whole_images_mean():
    halves = np.zeros((16, 32, 3), "uint8")
    halves[:, 16:] = 255
    flatter = tta.Views([[(tta.AdjustContrast([0.6]), 0.6)]])
    tiled = tta.Pipeline(lambda x: x, flatter, task="segment", mean=0, std=1, tile=16, overlap=0)
    close(tiled(halves).scores[0, 0, [0, -1]], [0.2, 0.8])


def test_members_that_normalise_differently_cannot_share_a_change_of_colour():
    folders = [segmenter(SegNet(), {"type": "Normalize"}), segmenter(SegNet(), UNIT, folder="b")]
    with pytest.raises(ValueError, match="members normalise them differently"):
        tta.Pipeline(folders, tta.AdjustHue([0.2]))


def test_an_export_cannot_hold_a_precision():
    flags = [segmenter(SegNet()), "--tta", "hflip", "--precision", "bf16", "--out", "x"]
    assert "Give --precision to predict" in patta("export", *flags, status=1).err


def test_detectors_and_classifiers_keep_their_own_configs():
    expected = red_box()
    sizes = [
        {"type": "Resize", "target_size": x, "keep_ratio": False} for x in ([20, 15], [20, 30])
    ]
    first = detector(models.RedBox(), sizes[0], shape=[None, 3, 20, 15])
    second = detector(WithoutShape(), sizes[1], names=("image", "scale_factor"), folder="b")
    close(tta.Pipeline([first, second], "hflip")("a.png").value, expected, atol=1e-4)

    pixels, net = photo("a.png"), models.LeftColour()
    save(net, "crop/model")
    steps = [{"CropImage": {"size": 9}}, {"NormalizeImage": {"mean": [0], "std": [1]}}]
    folders = [configure("crop", {"PreProcess": {"transform_ops": steps}}), classifier(net)]
    logits = np.stack([pixels[1:10, 4:8].mean((0, 1)), pixels[:, :4].mean((0, 1))]) / 25.5
    close(
        tta.Pipeline(folders, "none", activation="softmax")(pixels).scores, softmax(logits).mean(0)
    )


def test_evaluate_and_tune_take_a_pipeline():
    for index in range(200):
        pixels = photo("scratch.png", seed=index)
        edges = pixels[:, :4].mean((0, 1)) + pixels[:, -4:].mean((0, 1))
        write(f"in/{edges.argmax()}/{index}.png", pixels)
    folder = classifier(models.LeftColour())
    report = tta.evaluate(tta.Pipeline(folder, "hflip"), "in")
    assert (report.score, report.verdict) == (1, "helps")
    tuned = tta.tune(tta.Pipeline(folder, "flip"), "in")
    assert tuned.tuning.adopted
    assert all(str(x.value) == Path(x.path).parent.name for x in tuned.map("in"))


def test_options_cannot_be_set_afterwards():
    with pytest.raises(AttributeError):
        tta.Pipeline(abs, "hflip", task="segment", mean=0, std=1).merge = "max"


def test_every_keyword_is_a_flag_with_the_same_default():
    keywords = inspect.signature(tta.Pipeline).parameters.values()
    flags = {flag.name: flag for flag in get_command(app).commands["predict"].params}
    for keyword in (x for x in keywords if x.kind is x.KEYWORD_ONLY):
        assert flags[keyword.name].default == keyword.default
        assert re.search(rf"\b{keyword.name}[:,]", tta.Pipeline.__doc__)


def test_options_beside_a_policy_file_hold_unless_it_settles_them():
    pixels, folder = photo("a.png"), segmenter(Of(lambda x: x[:, :1] * 1))
    wrapper = tta.SegmentationTTAWrapper(abs, "hflip")
    tta.save_policy(wrapper, "policy.json")
    patta("predict", folder, "a.png", "--tta", "policy.json", "--threshold", 0.7, "--out", "out")
    close(read("out/masks/a.png"), pixels[..., 0] > 0.7 * 255)

    tta.save_policy(tta.SegmentationTTAWrapper(abs, "hflip", threshold=0.25), "policy.json")
    close(
        tta.Pipeline(folder, "policy.json", threshold=0.25)(pixels).value, pixels[..., 0] > 255 / 4
    )
    for name, value in [("threshold", 0.7), ("merge", "max")]:
        with pytest.raises(ValueError, match=f"Leave out {name}=.*settles it"):
            tta.Pipeline(folder, "policy.json", **{name: value})


def test_another_wrapper_changes_the_true_colours():
    pixels, mean, std = photo("a.png"), [0.2, 0.5, 0.7], [0.1, 0.2, 0.4]
    pipeline = tta.Pipeline(lambda x: x, "none", task="segment", mean=mean, std=std)
    brighter = pipeline.wrapper.with_views(tta.Views([[(tta.AdjustBrightness([2]), 2)]]))
    scores = pipeline.with_wrapper(brighter)(pixels).scores
    close(scores.transpose(1, 2, 0), (2 * (pixels / 255) - mean) / std, atol=1e-4)


def test_the_place_of_the_channels_is_read_from_the_first_convolution():
    net = paddle.nn.Conv2D(6, 2, 3, padding=1, data_format="NHWC")
    save(net, "model/model", [None, 16, 8, 6])
    bands = np.random.default_rng(0).random((16, 8, 6), "float32")
    result = tta.Pipeline("model", "none", task="segment", mean=0, std=1, max_value=1)(bands)
    close(result.scores, eager(net, bands[None]).numpy()[0].transpose(2, 0, 1), atol=1e-4)


def test_a_live_model_whose_classes_come_last():
    options = {"task": "segment", "mean": 0, "std": 1, "channels_last": True}
    pixels = photo("a.png")
    result = tta.Pipeline(lambda x: x.transpose([0, 2, 3, 1]), "d4", **options)(pixels)
    close(result.value, pixels.argmax(2))


def test_a_sum_meets_the_threshold_by_the_views_that_saw_each_pixel():
    pixels = np.full((16, 24, 1), 200, "uint8")
    write("in/a.png", pixels[..., 0])
    write("labels/a.png", np.ones((16, 24), "uint8"))
    options = {"task": "segment", "mean": 0, "std": 1, "multi_label": True, "merge": "sum"}
    pipeline = tta.Pipeline(lambda x: x[:, :1], tta.Zoom([1, 2, 3]), **options)
    result = pipeline("in/a.png")
    close(result.scores[0, [0, 8], [0, 12]], [200 / 255, 3 * 200 / 255])
    assert result.value.all()
    assert tta.evaluate(pipeline, "in", labels="labels").score == 1


@pytest.mark.parametrize("tile", [None, 8])
def test_a_masked_array_keeps_its_mask(tile):
    pixels, seen = photo("a.png").astype("float32"), []
    image = np.ma.masked_array(pixels.copy())
    image.data[2:5, 3:9, 1] = np.nan
    image[2:5, 3:9, 1] = image[0, 0, 0] = np.ma.masked
    missing = image.mask.any(2)

    def model(x):
        seen.append(x.numpy())
        return x

    options = {"task": "segment", "mean": 0, "std": 1, "max_value": 255, "tile": tile}
    (result,) = tta.Pipeline(model, "hflip", **options, uncertainty=True).map([image])
    assert not seen[0][0, :, 2:5, 3:8].any()
    for x in (result.value, result.scores[2], result.entropy):
        close(x.mask, missing)
    close(result.value.compressed(), pixels.argmax(2)[~missing])
    assert sum(row["pixels"] for row in result.rows()) == (~missing).sum()
    assert not result.draw()[missing].any()

    picked = tta.Pipeline(model, "hflip", **options, bands=[1, 3])(image)
    assert picked.value.mask.sum() == 1
    larger = tta.Pipeline(
        lambda x: F.interpolate(x, scale_factor=2), "hflip", **{**options, "task": "restore"}
    )(image)
    close(larger.value.mask[0], missing.repeat(2, 0).repeat(2, 1))

"""The tasks for objects, poses and maps, and the files that people hand in."""

import contextlib
import io
import json
from pathlib import Path

import cli_support as models
import cv2
import numpy as np
import pytest
from cli_support import (
    ANY,
    PLAIN,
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
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import close, save

import patta as tta
from patta.arrays.compat import paddle

F = paddle.nn.functional
UNIT = {"mean": 0, "std": 1}
HALVE = {"type": "Resize", "target_size": [20, 30], "keep_ratio": False, "interp": 0}


def evaluate(pipeline, inputs, labels=None, **options):
    return tta.evaluate(pipeline, inputs, labels=labels, progress=False, **options)


def annotate(size=(40, 60), **shape):
    """The red box of a.png, with ids that are no class's number."""
    entry = {"id": 1, "image_id": 42, "category_id": 7, "iscrowd": 0, "area": 160}
    content = {
        "info": {},
        "images": [{"id": 42, "file_name": "a.png", "height": size[0], "width": size[1]}],
        "categories": [{"id": 7, "name": "red"}],
        "annotations": [{**entry, "bbox": [8, 10, 20, 8], **shape}],
    }
    Path("coco.json").write_text(json.dumps(content))
    return "coco.json"


def cocos_map(kind):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO("coco.json")
        coco = COCOeval(truth, truth.loadRes("out/results.json"), kind)
        coco.evaluate(), coco.accumulate(), coco.summarize()
    return round(coco.stats[0], 6)


def with_config(folder, **more):
    path = Path(folder, "inference.yml")
    path.write_text(path.read_text() + "".join(f"{key}: {x}\n" for key, x in more.items()))
    return folder


OUTLINE = [[8, 10, 28, 10, 28, 18, 8, 18]]


class RedMask(paddle.nn.Layer):
    """As Mask R-CNN, with its mask in the pixels from before the resize."""

    def forward(self, im_shape, image, scale_factor):
        red = (image[:, :1] > 0.5).astype("float32")
        mask = F.interpolate(red, (im_shape[0] / scale_factor[0] + 0.5).astype("int32"))
        rows, counts = models.RedBox()(im_shape, image, scale_factor)
        return rows, counts, mask[:, 0].astype("int32")


class RedCorners(paddle.nn.Layer):
    def forward(self, im_shape, image, scale_factor):
        rows, counts = models.RedBox()(im_shape, image, scale_factor)
        order = paddle.to_tensor([0, 1, 2, 3, 4, 3, 4, 5, 2, 5])
        return paddle.index_select(rows, order, 1), counts


@pytest.mark.parametrize(
    "shape",
    [OUTLINE, {"size": [40, 60], "counts": [330, *[8, 32] * 19, 8, 1302]}],
    ids=["polygon", "runs"],
)
def test_instances_from_a_file_to_cocos_results(shape):
    expected, folder = red_box(), with_config(detector(RedMask(), HALVE), mask=True)
    pipeline = tta.Pipeline(folder, "hflip")
    result = pipeline("a.png")
    close(result.value, expected)
    assert np.array_equal(result.masks, [read("a.png")[..., 0] > 0])
    assert (result.draw() != result.image).any(2)[14, 25]
    assert evaluate(pipeline, "a.png", annotate(segmentation=shape)).score == pytest.approx(1)
    patta("predict", folder, "a.png", "--tta", "hflip", "--coco", "coco.json", "--out", "out")
    assert table("out")[0]["rle"] == " ".join(f"{40 * x + 11} 8" for x in range(8, 28))
    assert cocos_map("segm") == cocos_map("bbox") == 1


def test_an_image_without_instances_has_a_row_of_blanks():
    write("a.png", np.zeros((40, 60, 3), "uint8"))
    pipeline = tta.Pipeline(with_config(detector(RedMask()), mask=True), "hflip")
    assert pipeline("a.png").masks.shape == (0, 40, 60)
    pipeline.save("a.png", "out", coco=annotate(), overlay=True)
    assert [row["class"] for row in table("out")] == [""]
    assert json.loads(Path("out/results.json").read_text()) == []


def test_rotated_boxes_from_a_file_to_cocos_results():
    red_box()
    folder = with_config(detector(RedCorners(), HALVE), metric="RBOX")
    pipeline = tta.Pipeline(folder, "hflip")
    close(pipeline("a.png").value, [[1, 0.9, *OUTLINE[0]]])
    assert evaluate(pipeline, "a.png", annotate(segmentation=OUTLINE)).score == pytest.approx(1)
    pipeline.save("a.png", "out", coco="coco.json", overlay=True)
    assert cocos_map("segm") == cocos_map("bbox") == 1


@pytest.mark.parametrize(
    ("layer", "more"), [(RedMask, {"mask": True}), (RedCorners, {"metric": "RBOX"})]
)
def test_objects_under_tiles_members_and_tune(layer, more):
    red_box()
    plain = with_config(detector(layer(), folder="plain"), **more)
    halved = with_config(detector(layer(), HALVE), **more)
    labels = annotate(segmentation=OUTLINE)
    for pipeline in (tta.Pipeline(plain, "hflip", tile=32), tta.Pipeline([plain, halved], "hflip")):
        (row,) = pipeline("a.png").rows()
        assert (row["x1"], row["y1"], row["score"]) == pytest.approx((8, 10, 0.9))
        assert evaluate(pipeline, "a.png", labels).score == pytest.approx(1)

    coco = json.loads(Path(labels).read_text())
    coco["images"] = [{"id": i, "file_name": f"{i}.png"} for i in range(10)]
    coco["annotations"] = [{**coco["annotations"][0], "image_id": i} for i in range(10)]
    Path(labels).write_text(json.dumps(coco))
    for image in coco["images"]:
        red_box(f"images/{image['file_name']}")
    patta("tune", halved, "images", "--labels", labels, "--tta", "flip", "--out", "policy.json")
    assert len(tta.Pipeline(halved, "policy.json")("a.png").value) == 1


def test_a_coco_file_that_does_not_fit_fails_before_anything_is_written():
    red_box("b.png")
    with pytest.raises(ValueError, match=r"No file_name .* b\.png"):
        tta.Pipeline(detector(models.RedBox()), "none").save("b.png", "out", coco=annotate())
    with pytest.raises(ValueError, match=r"coco.* does not apply to the task segment"):
        tta.Pipeline(segmenter(models.Channels()), "none").save("b.png", "out", coco=annotate())
    assert not Path("out").exists()


def test_the_options_of_fusion():
    def model(x):
        is_plain = float(x[0, 0, 12, 10]) > 0
        return [np.float32([[0, 0.9, 8, 10, 28, 18] if is_plain else [0, 0.3, 34, 10, 54, 18]])]

    def scores(**options):
        return tta.Pipeline(model, "hflip", task="detect", **UNIT, **options)("a.png").scores

    red_box()
    close(scores(), [0.6])
    close(scores(iou_threshold=0.9), [0.45, 0.15])
    close(scores(score_floor=0.5), [0.45])


@pytest.mark.parametrize(
    "step", [{"type": "Pad", "size": 64}, {"type": "WarpAffine", "keep_res": True}]
)
def test_boxes_come_back_through_a_border(step):
    expected, folder = red_box(), detector(models.RedBox(), step)
    if step["type"] == "WarpAffine":  # It puts blue first.
        write("a.png", read("a.png")[..., ::-1].copy())
    pipeline = tta.Pipeline(folder, "flip")
    close(pipeline("a.png").value, expected)
    assert evaluate(pipeline, "a.png", annotate()).score == pytest.approx(1)


def test_multiscale_zooms_for_a_detector_of_one_size():
    expected, folder = red_box(), detector(models.RedBox(), shape=[None, 3, 40, 60])
    pipeline = tta.Pipeline(folder, "hflip+multiscale")
    assert len(set(pipeline.wrapper.transforms.views)) == 6
    close(pipeline("a.png").value, expected, atol=0.5)


def poser(count, size=(48, 64), folder="pose"):
    """Every map is the red channel, with pixel x at the cell x / 4."""
    save(
        Of(lambda x: x[:, :1, ::4, ::4].tile([1, count, 1, 1])),
        f"{folder}/model",
        [None, 3, *size[::-1]],
    )
    steps = [{"type": "TopDownEvalAffine", "trainsize": list(size)}, {"type": "NormalizeImage"}]
    return configure(
        folder, {"arch": "HRNet", "metric": "KeyPointTopDownCOCOEval", "Preprocess": steps}
    )


@pytest.mark.parametrize("policy", ["none", "hflip"])
def test_a_pose_is_found_between_the_cells(policy):
    ys, xs = np.mgrid[:110, :96]
    spot = np.exp(-((xs - 37) ** 2 + (ys - 61) ** 2) / 400)
    write("a.png", (spot[..., None] * [255, 0, 0]).round().astype("uint8"))
    pipeline = tta.Pipeline(poser(17), policy)
    close(pipeline("a.png").value, [[37, 61]] * 17, atol=0.3)
    labels = annotate((110, 96), keypoints=[37, 61, 2] * 17, num_keypoints=17, area=2000)
    assert evaluate(pipeline, "a.png", labels).score == 1
    pipeline.save("a.png", "out", coco=labels, overlay=True)
    assert cocos_map("keypoints") == 1


def test_poses_of_members_with_their_own_frames_are_merged():
    spot = np.exp(-np.square(np.mgrid[-61:49, -37:59]).sum(0) / 400)
    write("a.png", (spot[..., None] * [255, 0, 0]).round().astype("uint8"))
    both = tta.Pipeline([poser(17), poser(17, size=[96, 128], folder="large")], "hflip")
    close(both("a.png").value, [[37, 61]] * 17, atol=1)


def test_crops_of_members_frames_cover_an_image_of_odd_width():
    members = [poser(17), poser(17, size=[96, 128], folder="large")]
    pipeline = tta.Pipeline(members, "five_crop", any_size=True)
    assert pipeline(photo("a.png", 45, 27)).value.shape == (17, 2)


def test_only_cocos_own_points_have_known_twins():
    assert tta.Pipeline(poser(17), "hflip").wrapper.outputs.flip_pairs[0] == (1, 2)
    with pytest.raises(ValueError, match="which points swap sides"):
        tta.Pipeline(poser(21), "hflip")


@pytest.mark.parametrize(
    ("top", "options"),
    [
        (1, UNIT),
        (1, {"mean": 0.5, "std": 0.5, "bgr": True}),
        (255, {**UNIT, "value_range": (0, 255)}),
    ],
)
def test_a_magnified_image_is_written_and_scored(top, options):
    large = photo("images/a.png").repeat(2, 0).repeat(2, 1)
    write("large/a.png", large)
    model = Of(lambda x: F.interpolate(x, scale_factor=2) * top)
    pipeline = tta.Pipeline(model, "d4", task="restore", **options)
    pipeline.save("images", "out")
    assert np.array_equal(read("out/restored/a.png"), large)
    assert evaluate(pipeline, "images", "large").score == 100
    tiled = tta.Pipeline(model, "hflip", task="restore", tile=8, **options)
    assert np.array_equal(tiled("images/a.png").draw(), large)


def test_the_range_of_an_image_is_not_guessed():
    with pytest.raises(ValueError, match="value_range"):
        tta.Pipeline(lambda x: x, "none", task="restore", mean=[0.4, 0.5, 0.6], std=0.2)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((6, 9), "uint16"), ((6, 9), "uint8"), ((6, 9, 4), "uint8"), ((6, 9, 3), "uint16")],
)
@pytest.mark.parametrize(("name", "tile"), [("a.png", None), ("a.tif", 4)])
def test_a_restored_image_is_written_as_it_came(shape, dtype, name, tile):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    if len(shape) == 3 and shape[2] == 4:
        write(name, pixels[..., [2, 1, 0, 3]])  # OpenCV would not say that a TIFF has alpha.
    else:
        cv2.imwrite(name, pixels)
    tta.Pipeline(lambda x: x, "d4", task="restore", tile=tile, **UNIT).save(name, "out")
    written = cv2.imread("out/restored/a.png", cv2.IMREAD_UNCHANGED)
    assert written.dtype == dtype
    assert np.array_equal(written, pixels)


def test_a_restored_image_keeps_the_scale_of_its_max_value():
    pixels = np.arange(0, 6000, 100, dtype="uint16").reshape(6, 10)
    cv2.imwrite("a.png", pixels)
    tta.Pipeline(lambda x: x, "hflip", task="restore", max_value=4095, **UNIT).save("a.png", "out")
    assert np.array_equal(read("out/restored/a.png"), pixels)


@pytest.mark.parametrize("model", [lambda x: x * 255, lambda x: x / 255, lambda x: x * 2 - 1])
def test_an_image_on_another_scale_is_not_written_white_or_black(model):
    photo("a.png")
    with pytest.raises(ValueError, match=r"output runs from.*value_range"):
        tta.Pipeline(model, "hflip", task="restore", **UNIT).save("a.png", "out")
    assert not contents("out")


def test_a_matte_comes_back_through_its_padding():
    pixels = photo("images/a.png")
    write("alpha/a.png", pixels[..., 0])
    steps = {"type": "LoadImages"}, {"type": "Padding", "target_size": [16, 16]}
    folder = segmenter(Of(lambda x: x[:, :1] / 2 + 0.5), *steps, {"type": "Normalize"})
    patta("predict", folder, "images", "--tta", "flip", "--overlay", "--out", "out")
    assert np.array_equal(read("out/mattes/a.png"), pixels[..., 0])
    assert evaluate(tta.Pipeline(folder, "flip"), "images", "alpha").score == 100


def test_depth_is_saved_and_scored_as_it_is():
    depth = photo("images/a.png")[..., 0] / 255 * 80
    pipeline = tta.Pipeline(lambda x: x[:, 0] * 80, "hflip", task="depth", **UNIT)
    pipeline.save("images", "out", overlay=True)
    close(np.load("out/depth/a.npy"), depth)
    np.save("a.npy", depth + 2)
    Path("list.txt").write_text("images/a.png a.npy")
    report = evaluate(pipeline, "list.txt")
    assert (report.metric, report.score) == ("neg_mae", pytest.approx(-2, abs=1e-4))


def test_flow_is_in_the_files_pixels():
    photo("images/a.png")
    save(Of(lambda x: x[:, :2] * 0 + 1), "flow/model", ANY)
    flags = ["--task", "flow", *PLAIN, "--resize", "6x6", "--tta", "none"]
    patta("predict", "flow", "images", *flags, "--overlay", "--out", "out")
    flow = cv2.readOpticalFlow("out/flow/a.flo")
    close(flow, np.full((12, 18, 2), [3, 2]))
    flow[0], flow[1:] = 1e10, np.add(flow[1:], [3, 4])  # The first row is unknown.
    cv2.writeOpticalFlow("images/a.flo", flow)
    assert "-5.0000" in patta("evaluate", "flow", "images", "--labels", "images", *flags).out
    Path("images/a.flo").write_bytes(Path("images/a.flo").read_bytes()[:-4])
    run = patta("evaluate", "flow", "images", "--labels", "images", *flags, status=1)
    assert "a.flo is damaged" in run.err


class Shift(paddle.nn.Layer):
    """The flow between two frames: how far the centre of their red pixels has moved."""

    def forward(self, first, second):
        start, end = models.Centroids()(first)[:, 0], models.Centroids()(second)[:, 0]
        return first[:, :2] * 0 + (end - start).reshape([-1, 2, 1, 1])


class StackedShift(paddle.nn.Layer):
    def forward(self, both):
        return Shift()(both[:, :3], both[:, 3:])


@pytest.mark.parametrize(
    ("layer", "shapes"), [(Shift, [ANY, ANY]), (StackedShift, [[None, 6, None, None]])]
)
def test_flow_between_two_frames(layer, shapes):
    red_box("first/a.png")
    write("second/a.png", np.roll(read("first/a.png"), (2, 5), (0, 1)))
    save(layer(), "flow/model", *shapes)
    flags = ["--after", "second", "--task", "flow", *PLAIN, "--tta", "d4"]
    patta("predict", "flow", "first", *flags, "--overlay", "--out", "out")
    close(cv2.readOpticalFlow("out/flow/a.flo"), np.full((40, 60, 2), [5, 2]), atol=1e-3)
    pipeline = tta.Pipeline("flow", "d4", task="flow", after="second", **UNIT)
    assert evaluate(pipeline, "first", "out/flow").score == pytest.approx(0, abs=1e-3)


def test_scores_and_runs_from_python_and_the_command():
    pixels, folder = photo("images/a.png"), segmenter(models.Channels())
    pipeline = tta.Pipeline(folder, "hflip", save_scores=True, rle=True)
    assert pipeline.save("images", "mine") == Path("mine/results.csv")
    patta("predict", folder, "images", "--tta", "hflip", "--save-scores", "--rle", "--out", "out")
    assert contents("mine") == contents("out")
    close(np.load("out/scores/a.npy"), pixels.transpose(2, 0, 1) / 255 * 4)
    assert [row["class"] for row in table("out")] == ["1", "2"]
    for row in table("out"):
        mask = np.zeros(12 * 18, bool)
        for start, length in np.array(row["rle"].split(), int).reshape(-1, 2):
            mask[start - 1 : start - 1 + length] = True
        assert np.array_equal(mask.reshape(18, 12).T, pixels.argmax(2) == int(row["class"]))


def test_save_raises_for_a_bad_image_unless_told_otherwise():
    photo("images/a.png"), Path("images/b.png").write_text("no image")
    pipeline, failed = tta.Pipeline(segmenter(models.Channels()), "none"), []
    with pytest.raises(ValueError, match=r"b\.png"):
        pipeline.save("images", "out")
    pipeline.save("images", "out", on_error=lambda name, _: failed.append(Path(name).name))
    assert (failed, [row["file"] for row in table("out")]) == (["b.png"], ["a.png"])


@pytest.mark.parametrize("lines", [("\t1,0,1", "\t0,1,0"), (" 0, 2", ",1")])
def test_a_list_gives_several_labels(lines):
    write("a.png", np.full((4, 4, 3), [255, 0, 255], "uint8"))
    write("b.png", np.full((4, 4, 3), [255, 255, 0], "uint8"))
    Path("list.txt").write_text(f"a.png{lines[0]}\nb.png{lines[1]}\n")
    folder = classifier(Of(lambda x: x.mean([2, 3])), MultiLabelThreshOutput={})
    report = evaluate(tta.Pipeline(folder, "hflip"), "list.txt")
    assert report.metrics["f1"]["score"] == pytest.approx((2 / 3 + 1 + 1) / 3)


@pytest.mark.parametrize("form", ["folders", "column", "row"])
def test_a_mask_for_each_class_is_a_label(form):
    planes = (photo("images/a.png") > 127.5).transpose(2, 0, 1).astype("uint8")
    pipeline = tta.Pipeline(lambda x: x, "hflip", task="segment", multi_label=True, **UNIT)
    if form == "folders":
        pipeline.save("images", "out")
    else:
        write("out/masks/a.png", np.concatenate(planes, int(form == "row")))
    report = evaluate(pipeline, "images", "out/masks")
    assert report.score == 1
    assert [row["targets"] for row in report.classes] == planes.sum((1, 2)).tolist()

"""The mAP of boxes and instances against pycocotools, and of rotated boxes by DOTA's rules."""

import contextlib
import io
import json

import cv2
import numpy as np
import pytest
from analysis_support import HFLIP, batched, unwrapped
from cli_support import write
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import blob_detector, close, noise

import patta as tta
from patta.merging import runs
from patta.merging.patches import Patch

METRICS = ["map", "map50", "map75", "map_small", "map_medium", "map_large"]


def cocos_scores(targets, found, shape, size):
    """In the order of METRICS, from each image's annotations."""
    truth = COCO()
    targets, found = (
        [x | {"image_id": image} for image, entries in enumerate(side) for x in entries]
        for side in (targets, found)
    )
    truth.dataset = {
        "info": {},
        "images": [{"id": i, "height": size, "width": size} for i in range(100)],
        "categories": [{"id": i} for i in range(3)],
        "annotations": [x | {"id": i} for i, x in enumerate(targets, 1)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        coco = COCOeval(truth, truth.loadRes(found), shape)
        coco.evaluate(), coco.accumulate(), coco.summarize()
    return np.where(coco.stats[:6] < 0, np.nan, coco.stats[:6])


def cocos_box_scores(objects, boxes):
    def entry(label, x1, y1, x2, y2, crowd=0):
        box, area = [x1, y1, x2 - x1, y2 - y1], (x2 - x1) * (y2 - y1)
        return {"category_id": int(label), "bbox": box, "area": area, "iscrowd": int(crowd)}

    targets = [[entry(*row) for row in rows] for rows in objects]
    found = [[entry(c, *box) | {"score": s} for c, s, *box in rows.tolist()] for rows in boxes]
    return cocos_scores(targets, found, "bbox", 256)


def numbered_images(count, side):
    return np.arange(count, dtype="f4")[:, None, None, None] + np.zeros((1, side, side), "f4")


def by_number(answers):
    return lambda x: [answers[int(i)] for i in np.asarray(x)[:, 0, 0, 0]]


def scores_of(report, side="baseline"):
    return [report.metrics[name][side] for name in METRICS]


@pytest.mark.parametrize("crowded", [0, 0.3])
def test_boxes_agree_with_cocos_own_evaluation(capsys, crowded):
    """The boxes crowd each other and the limits of the sizes, and tie in score and in IoU."""
    rng = np.random.default_rng(0)
    objects, boxes = [], []
    for count in rng.integers(9, size=16):
        starts = rng.integers(10, 20, (count + 2, 2))
        sides = rng.choice([20, 31, 32, 33, 60, 94, 96, 99, 150], (count + 2, 1))
        rows = np.c_[rng.integers(3, size=count + 2), starts, starts + sides]
        objects.append(np.c_[rows[:count], rng.random(count) < crowded][:, : 6 if crowded else 5])
        rows = rows[rng.integers(count + 2, size=count + 4)]
        scores = rng.integers(1, 9, len(rows)) / 8
        boxes.append(np.c_[rows[:, 0], scores, rows[:, 1:] + rng.integers(-3, 4, (len(rows), 4))])
    images = numbered_images(16, 256)
    wrapper = tta.DetectionTTAWrapper(by_number(boxes), HFLIP)
    data = batched(images, objects, size=5)
    report = tta.evaluate(wrapper, data)
    assert capsys.readouterr().out == ""
    for side, found in (("baseline", wrapper.with_views([])(images)), ("score", wrapper(images))):
        close(scores_of(report, side), cocos_box_scores(objects, found), 1e-9)
    assert report.views[0]["score"] == pytest.approx(report.baseline)
    assert "map_small" in str(report)
    medium = tta.evaluate(wrapper, data, metric="map_medium")
    close([medium.baseline, medium.views[0]["score"]], [scores_of(report)[4]] * 2)
    assert not tta.tune(wrapper, data).tuning.adopted


def test_a_box_on_a_crowd_region_is_neither_right_nor_wrong():
    boxes = np.float32([[0, 0.9, 32, 32, 40, 40], [0, 0.8, 2, 2, 12, 12]])
    wrapper = tta.DetectionTTAWrapper(lambda x: [boxes], [])
    targets = [[[0, 2, 2, 12, 12, 0], [0, 30, 30, 60, 60, 1]]]
    report = tta.evaluate(wrapper, [(noise(1, 3, 64, 64), targets)])
    close([report.score, report.classes[0]["targets"]], [1, 1])


def squares(count):
    """Rows of (0, x1, y1, x2, y2) in an image of 80 x 80."""
    starts = 4 * np.transpose(np.divmod(np.arange(count), 20)) + 1
    return np.c_[np.zeros(count), starts, starts + 2].astype(int)


@pytest.mark.parametrize("kind", [tta.Boxes, tta.RotatedBoxes, tta.Instances])
def test_a_perfect_detector_scores_100_on_400_objects(kind):
    target = squares(400)
    if kind is tta.RotatedBoxes:
        target = target[:, [0, 1, 2, 3, 2, 3, 4, 1, 4]]
    found = np.insert(target.astype("float32"), 1, 0.9, axis=1)
    if kind is tta.Instances:
        masks = np.zeros((400, 80, 80), bool)
        for mask, (_, x1, y1, x2, y2) in zip(masks, target):
            mask[y1:y2, x1:x2] = True
        found, target = (found, masks), (target[:, 0], masks)
    wrapper = tta.TTAWrapper(lambda x: [found], [], kind())
    report = tta.evaluate(wrapper, [(numbered_images(1, 80), [target])])
    close(scores_of(report), [1, 1, 1, 1, np.nan, np.nan])
    assert report.score == report.views[0]["score"] == 1


def test_only_an_image_with_over_100_objects_may_have_over_100_boxes():
    """Each object is found, after 100 wrong boxes."""
    objects = [squares(100), squares(101)]
    wrong = np.tile([0, 0.9, 70, 70, 79, 79], (100, 1))
    boxes = [np.r_[wrong, np.insert(rows.astype(float), 1, 0.5, axis=1)] for rows in objects]
    wrapper, images = tta.DetectionTTAWrapper(by_number(boxes), []), numbered_images(2, 80)
    sparse, dense = (tta.evaluate(wrapper, [x]).baseline for x in batched(images, objects, size=1))
    close([sparse, dense], [cocos_box_scores(objects[:1], boxes[:1])[0], 101 / 201])


def test_boxes_of_a_paddledetection_dict_are_scored_in_the_original_image():
    """The box is a medium one in the pixels that the model sees."""
    inputs = {"image": noise(5, 3, 80, 80), "scale_factor": np.full((5, 2), 2, "float32")}
    box = np.float32([[1, 0.9, 20, 8, 60, 48]])
    wrapper = tta.DetectionTTAWrapper(
        lambda x: [box / [1, 1, *f, *f] for f in x["scale_factor"].numpy()], HFLIP
    )
    data = [(inputs, [[[1, 10, 4, 30, 24], [-1, 0, 0, 0, 0]]] * 5)]
    report = tta.evaluate(wrapper, data)
    close([report.score, tta.tune(wrapper, data).tuning.score], [1, 1])
    close(scores_of(report), [1, 1, 1, 1, np.nan, np.nan])


def ellipses(rng, count):
    masks = np.zeros((count, 160, 160), "uint8")
    for mask in masks:
        axes = rng.choice([20, 60, 130]) * rng.uniform(0.9, 1.1, 2)
        cv2.ellipse(mask, (rng.uniform(70, 90, 2), axes, rng.uniform(0, 180)), 1, -1)
    return masks


def boxed(labels, masks, scores):
    boxes = np.array([cv2.boundingRect(mask) for mask in masks], "float32")
    return np.c_[labels, scores, boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], masks


def test_instances_have_cocos_mask_map():
    def entries(labels, masks, values, name):
        encoded = [coco_mask.encode(np.asfortranarray(mask)) for mask in masks]
        return [
            {"category_id": label, "segmentation": rle, "area": coco_mask.area(rle), name: value}
            for label, rle, value in zip(labels.tolist(), encoded, values.tolist())
        ]

    rng = np.random.default_rng(0)
    targets = [(rng.integers(0, 2, 4), ellipses(rng, 4), np.arange(4) // 3) for _ in range(5)]
    answers = [(c, np.roll(m, rng.integers(5), 2), rng.uniform(0.1, 1, 4)) for c, m, _ in targets]
    wrapper = tta.TTAWrapper(by_number([boxed(*x) for x in answers]), HFLIP, tta.Instances())
    report = tta.evaluate(wrapper, [(numbered_images(5, 160), targets)])
    truth, found = (
        [entries(*x, "iscrowd") for x in targets],
        [entries(*x, "score") for x in answers],
    )
    close(scores_of(report), cocos_scores(truth, found, "segm", 160))
    assert 0.3 < min(scores_of(report)) < 0.9
    doubled = [(c, m.repeat(2, 1).repeat(2, 2), crowd) for c, m, crowd in targets]
    again = tta.evaluate(wrapper, [(numbered_images(5, 160), doubled)])
    assert again.baseline == pytest.approx(report.baseline, abs=0.03)


def tilted(x, degrees):
    return cv2.boxPoints(((x, 30), (40, 6), degrees)).ravel().tolist()


def rotated_report(found, targets):
    wrapper = tta.TTAWrapper(lambda x: [np.array(found)], [], tta.RotatedBoxes())
    return tta.evaluate(wrapper, [(np.zeros((1, 1, 60, 200), "float32"), [np.array(targets)])])


def test_rotated_map50_has_11_recall_points():
    """Recall is 0.5 at precision 1, which reaches 6 of the points."""
    # The second box shares its target's upright box but hardly its area. The third is difficult.
    targets = [[0, *tilted(30, 45), 0], [0, *tilted(90, 45), 0], [0, *tilted(150, 10), 1]]
    found = [[0, 0.8, *tilted(30.5, 45)], [0, 0.7, *tilted(90, -45)], [0, 0.9, *tilted(150, 10)]]
    report = rotated_report(found, targets)
    assert (report.metric, report.baseline) == ("map50", pytest.approx(6 / 11))


def test_a_rotated_box_whose_nearest_object_is_taken_is_wrong():
    """COCO would give it the next one, with which its IoU is 0.67."""
    targets = [[0, *tilted(50, 0)], [0, *tilted(60, 0)]]
    found = [[0, 0.9, *tilted(50, 0)], [0, 0.8, *tilted(52, 0)]]
    close(rotated_report(found, targets).baseline, 6 / 11)


@pytest.mark.parametrize("seed", range(20))
def test_runs_are_those_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    top, left = rng.integers(0, 2, 2)
    pixels = rng.random((5 - top, 7 - left)) < rng.choice([0, 0.3, 0.8, 1])
    mask = np.pad(pixels, [(top, 0), (left, 0)]).astype("uint8", order="F")
    lengths = runs.of_patch(Patch(top, left, pixels), (5, 7))
    assert runs.compressed(lengths, (5, 7))["counts"].encode() == coco_mask.encode(mask)["counts"]
    again = runs.of_text(runs.as_text(lengths), (5, 7))
    assert np.array_equal(np.repeat(np.arange(len(again)) % 2, again), mask.ravel("F"))


def test_the_report_counts_the_images_that_the_coco_file_does_not_list(tmp_path):
    pixels = np.zeros((20, 30, 3), "uint8")
    pixels[4:10, 8:20, 0] = 255
    for index in range(8):
        write(tmp_path / f"in/{index}.png", pixels)
    coco = {
        "images": [{"id": i, "file_name": f"{i}.png"} for i in range(5)],
        "annotations": [{"image_id": i, "category_id": 1, "bbox": [8, 4, 12, 6]} for i in range(5)],
        "categories": [{"id": 1, "name": "red"}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    pipeline = tta.Pipeline(
        lambda x: blob_detector(x["image"] if isinstance(x, dict) else x),
        "hflip",
        task="detect",
        mean=0,
        std=1,
    )
    files = {"data": tmp_path / "in", "labels": tmp_path / "coco.json"}
    for found in (tta.evaluate(pipeline, **files), tta.tune(pipeline, **files).tuning):
        assert (found.images, found.baseline, found.to_dict()["unlisted"]) == (5, 1, 3)
        assert "do not list, left out: 3" in unwrapped(found)
        assert "do not list, left out: 3" in found._repr_html_()

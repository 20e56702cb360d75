"""The metrics of images, vectors, instances and rotated boxes, against plain computations."""

import contextlib
import io

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import patta as tta
from patta.merging import runs
from patta.merging.patches import Patch

HFLIP = tta.aliases.hflip_transform()
TILT = np.linspace(-0.1, 0.1, 19, dtype="float32")  # An error that a mirror cancels.


def images(count=12, channels=3):
    return np.random.default_rng(0).uniform(0.2, 0.8, (count, channels, 13, 19)).astype("float32")


def evaluate(model, kind, data, policy=HFLIP, **options):
    return tta.evaluate(tta.TTAWrapper(model, policy, kind), [data], progress=False, **options)


@pytest.mark.parametrize("top", [1, 255])
def test_images_are_scored_as_scikit_image_scores_them(top):
    x, kind = images() * top, tta.Image(value_range=(0, top))
    report = evaluate(lambda x: x.numpy() + TILT * top, kind, (x, x))
    pairs = list(zip(x, x + TILT * top))
    window = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    expected = {
        "psnr": np.mean([peak_signal_noise_ratio(*pair, data_range=top) for pair in pairs]),
        "ssim": np.mean([structural_similarity(*p, data_range=top, **window) for p in pairs]),
        "neg_mae": -np.abs(TILT).mean() * top,
    }
    found = {name: scores["baseline"] for name, scores in report.metrics.items()}
    assert found == pytest.approx(expected, rel=1e-4)
    assert (report.score, report.verdict, report.fixed) == (100, "helps", 12)


def test_quantities_have_an_absolute_error_on_their_labelled_pixels(tmp_path):
    x = images(channels=1) * 80
    targets = x[:, 0].copy()
    targets[..., :10] = np.nan
    with pytest.raises(ValueError, match="value_range"):
        evaluate(lambda x: x, tta.Image(), (x, targets))
    kind = tta.Image(value_range=None)
    report = evaluate(lambda x: x.numpy() + TILT, kind, (x, targets), metric="mae")
    assert report.baseline == pytest.approx(-TILT[10:].mean(), abs=1e-5)
    tta.save_policy(tta.TTAWrapper(lambda x: x, HFLIP, kind), tmp_path / "policy.json")
    assert not tta.load_policy(tmp_path / "policy.json", lambda x: x).outputs.value_range


def test_a_view_is_scored_on_what_it_saw_and_a_wrong_layout_is_named():
    x = images()
    report = evaluate(lambda x: x, tta.Image(), (x, x), tta.aliases.five_crop_transform())
    assert [view["score"] for view in report.views] == [100] * 6
    with pytest.raises(ValueError, match=r"layout .* \[3, 13, 19\]"):
        evaluate(lambda x: x, tta.Image(), (x, x.transpose(0, 2, 3, 1)))


def test_the_end_point_error_is_in_the_targets_pixels():
    def model(x):
        return np.ones((len(x), 2, 13, 19), "float32") * np.float32([3, 4])[:, None, None]

    x = images()
    report = evaluate(model, tta.Vectors(), (x, np.zeros((12, 2, 13, 19))))
    assert (report.baseline, report.score, report.verdict) == (-5, -4, "helps")
    assert evaluate(model, tta.Vectors(), (x, np.zeros((12, 2, 26, 38)))).baseline == -10


def test_tune_finds_the_view_that_helps_an_image():
    x = images(40)
    wrapper = tta.TTAWrapper(lambda x: x.numpy() + TILT, tta.aliases.flip_transform(), tta.Image())
    tuned = tta.tune(wrapper, [(x, x)], progress=False)
    np.testing.assert_allclose(tuned(x).numpy(), x, atol=1e-6)


def blobs(rng, count):
    masks = np.zeros((count, 40, 50), "uint8")
    for mask in masks:
        cv2.ellipse(
            mask, (rng.uniform(10, 35, 2), rng.uniform(8, 25, 2), rng.uniform(0, 180)), 1, -1
        )
    return masks


def boxed(labels, scores, masks):
    boxes = np.array([cv2.boundingRect(mask) for mask in masks], "float32")
    return np.c_[labels, scores, boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], masks


def cocos_map(targets, answers):
    def entries(images, last):
        for image, (labels, masks, values) in enumerate(images):
            for label, mask, value in zip(labels.tolist(), masks, values.tolist()):
                encoded = coco_mask.encode(np.asfortranarray(mask))
                yield {
                    "image_id": image,
                    "category_id": label,
                    "segmentation": encoded,
                    last: value,
                }

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": i, "height": 40, "width": 50} for i in range(len(targets))],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [
            {**entry, "id": i, "area": 1} for i, entry in enumerate(entries(targets, "iscrowd"), 1)
        ],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        coco = COCOeval(truth, truth.loadRes(list(entries(answers, "score"))), "segm")
        coco.evaluate(), coco.accumulate(), coco.summarize()
    return coco.stats[0]


def test_instances_have_cocos_mask_map():
    rng = np.random.default_rng(0)
    targets = [(rng.integers(0, 2, 4), blobs(rng, 4), np.arange(4) // 3) for _ in range(5)]
    answers = [(c, np.roll(m, rng.integers(3), 2), rng.uniform(0.1, 1, 4)) for c, m, _ in targets]
    x = np.arange(5, dtype="float32").reshape(5, 1, 1, 1) * np.ones((40, 50), "float32")

    def model(x):
        labels, masks, scores = answers[int(x.max())]
        return [boxed(labels, scores, masks)]

    report = evaluate(model, tta.Instances(), (x, targets))
    assert 0.3 < report.baseline == pytest.approx(cocos_map(targets, answers))
    doubled = [(c, m.repeat(2, 1).repeat(2, 2), crowd) for c, m, crowd in targets]
    again = evaluate(model, tta.Instances(), (x, doubled))
    assert again.baseline == pytest.approx(report.baseline, abs=0.03)


def test_rotated_boxes_are_matched_by_their_polygons():
    def row(x, degrees):
        return cv2.boxPoints(((x, 30), (40, 6), degrees)).ravel().tolist()

    # The second box shares its target's upright box but hardly its area. The third is difficult.
    targets = [[0, *row(30, 45), 0], [0, *row(90, 45), 0], [0, *row(150, 10), 1]]
    found = [[0, 0.8, *row(30.5, 45)], [0, 0.7, *row(90, -45)], [0, 0.9, *row(150, 10)]]
    many = [[1, 0.5, *row(10 * i, 90)] for i in range(150)]
    targets += [[1, *box[2:], 0] for box in many]
    data = np.zeros((1, 1, 60, 1500), "float32"), [np.array(targets)]
    report = evaluate(lambda x: [np.array(found + many)], tta.RotatedBoxes(), data, [])
    assert (report.metric, report.baseline) == ("map50", pytest.approx((51 / 101 + 1) / 2))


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

"""The forms that targets take: masks of 0 and 255, and classes that are independent."""

import itertools
import pickle

import numpy as np
import pytest
from analysis_support import (
    FLIPS,
    HFLIP,
    batched,
    corner,
    untimed,
)
from sklearn import metrics
from support import brightest, close, identity, noise, positional, softmax

import patta as tta
from patta.analysis.evaluation import Measurements, measure


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


TWO_CLASSES = {
    "scores": positional,
    "one channel": lambda x: sigmoid(np.diff(positional(x), axis=1)),
    "ids": lambda x: positional(x).argmax(1),
}


@pytest.mark.parametrize("ignore_index", [255, None])
@pytest.mark.parametrize("model", TWO_CLASSES)
def test_masks_of_0_and_255_score_as_those_of_0_and_1(model, ignore_index):
    images = noise(12, 2, 9, 11)
    masks = images.argmax(1).astype("uint8")
    masks[:4] = 0
    wrapper = tta.SegmentationTTAWrapper(TWO_CLASSES[model], FLIPS)
    parts = [
        measure(wrapper, [(images[i], 255 * masks[i], i.astype(str))], ignore_index=ignore_index)
        for i in np.split(np.arange(12), 3)
    ]
    found = Measurements.combine(pickle.loads(pickle.dumps(parts))).report()
    expected = tta.evaluate(wrapper, [(images, masks, np.arange(12).astype(str))])
    assert untimed(found) == untimed(expected)
    assert found.cases == expected.cases
    assert found.ignored == 0
    tunings = [tta.tune(wrapper, [(images, masks * value)]).tuning for value in (1, 255)]
    assert tunings[0].to_dict() == tunings[1].to_dict()


def test_a_model_that_finds_nothing_does_not_score_100():
    masks = np.zeros((5, 4, 4), "uint8")
    masks[:, 0] = 255
    wrapper = tta.SegmentationTTAWrapper(lambda x: 0 * x[:, :1], FLIPS)
    close(tta.evaluate(wrapper, [(noise(5, 3, 4, 4), masks)]).score, 0.75 / 2)


@pytest.mark.parametrize(("classes", "holds_a_one"), [(2, True), (3, False)])
def test_255_is_ignored_if_the_user_says_so_or_there_are_more_classes(classes, holds_a_one):
    images = noise(6, classes, 5, 5)
    masks = np.where(noise(6, 5, 5, seed=1) < 0.3, 255, 0)
    masks[-1, 0, 0] = holds_a_one
    wrapper = tta.SegmentationTTAWrapper(identity, FLIPS)
    data, options = batched(images, masks, size=3), {"ignore_index": 255 if holds_a_one else None}
    report = Measurements.combine(measure(wrapper, [batch], **options) for batch in data).report()
    kept = masks != 255
    expected = metrics.jaccard_score(masks[kept], images.argmax(1)[kept], average="macro")
    close([report.score, tta.tune(wrapper, data, **options).tuning.baseline], [expected] * 2)
    close(report.ignored, 1 - kept.mean())
    assert f"ignored: {report.ignored:.2%}" in str(report)


@pytest.mark.parametrize("model", TWO_CLASSES)
def test_masks_of_0_and_255_with_a_stray_1_ask_for_ignore_index(model):
    images = noise(6, 2, 9, 11)
    masks = 255 * images.argmax(1)
    masks[-1, 0, 0] = 1
    wrapper, data = (
        tta.SegmentationTTAWrapper(TWO_CLASSES[model], FLIPS),
        batched(images, masks, size=5),
    )
    for analyse, metric in itertools.product((tta.evaluate, tta.tune), (None, lambda x, mask: 0)):
        with pytest.raises(ValueError, match=r"both 1 and 255.*Set ignore_index"):
            analyse(wrapper, data, metric=metric)
    with pytest.raises(ValueError, match=r"both 1 and 255.*ignore_index=7"):
        tta.evaluate(wrapper, data, ignore_index=7)
    kept = masks != 1
    answers = positional(images).argmax(1)[kept]
    expected = metrics.jaccard_score(masks[kept] // 255, answers, average="macro")
    close(tta.evaluate(wrapper, data, ignore_index=1).baseline, expected)


def test_ids_of_more_classes_ignore_255_though_the_first_batch_shows_only_two():
    images = np.float32([[0, 1, 1], [2, 1, 0]]).reshape(2, 1, 1, 3)
    masks = np.array([[[0, 1, 255]], [[2, 1, 255]]])
    wrapper = tta.SegmentationTTAWrapper(lambda x: x[:, 0].astype("int64"), [])
    report = tta.evaluate(wrapper, batched(images, masks, size=1))
    close([report.score, report.ignored], [1, 1 / 3])


def test_255_is_a_class_of_a_model_that_has_one():
    images = noise(1, 300, 1, 2)
    masks = np.array([[[images[0, :, 0, 0].argmax(), 255]]])
    wrapper = tta.SegmentationTTAWrapper(identity, [])
    assert tta.evaluate(wrapper, [(images, masks)], metric="accuracy").score == 0.5


@pytest.mark.parametrize("model", TWO_CLASSES)
def test_a_function_gets_masks_of_0_and_255_as_0_and_1(model):
    images = noise(5, 2, 4, 4)
    ids, seen = images.argmax(1), []
    masks = 255 * ids

    def metric(prediction, mask):
        seen.append(mask.max())
        return mask.sum()

    wrapper = tta.SegmentationTTAWrapper(TWO_CLASSES[model], FLIPS)
    close(tta.evaluate(wrapper, [(images, masks)], metric=metric).score, ids.sum() / 5)
    tta.tune(wrapper, [(images, masks)], metric=metric)
    assert (set(seen), masks.max()) == ({1}, 255)
    tta.evaluate(wrapper, [(images, masks)], metric=metric, ignore_index=255)
    assert seen[-1] == 255


@pytest.mark.parametrize("yes", [1, 255])
def test_one_channels_dice_is_the_foregrounds_and_image_dice_its_mean(yes):
    images, masks = noise(8, 1, 9, 11), noise(8, 9, 11, seed=1) > 0.7
    images[:2], masks[1:3] = 0, False  # Only the answer is empty, then both, then only the mask.
    answers = images[:, 0] > 0.5
    each = [metrics.f1_score(a.ravel(), b.ravel(), zero_division=1) for a, b in zip(masks, answers)]
    assert each[:3] == [0, 1, 0]
    expected = {
        "dice": metrics.f1_score(masks.ravel(), answers.ravel()),
        "image_dice": np.mean(each),
    }
    wrapper, data = (
        tta.SegmentationTTAWrapper(identity, HFLIP),
        batched(images, yes * masks, size=3),
    )
    for metric, score in expected.items():
        report, tuned = (x(wrapper, data, metric=metric) for x in (tta.evaluate, tta.tune))
        close([report.score, report.views[1]["score"], tuned.tuning.baseline], [score] * 3)
    blind = tta.SegmentationTTAWrapper(lambda x: 0 * x, HFLIP)
    assert tta.evaluate(blind, data, metric="dice").score == 0


def test_two_channels_are_cut_at_their_threshold():
    images = 4 * noise(60, 2, 4, 4) - 2
    second = softmax(images)[:, 1]
    masks = tta.SegmentationTTAWrapper(identity, FLIPS, threshold=0.8)
    labels = tta.ClassificationTTAWrapper(corner, FLIPS, threshold=0.8)
    for wrapper, targets in ((masks, second > 0.8), (labels, second[:, 0, 0] > 0.8)):
        report, tuned = (x(wrapper, [(images, targets)]) for x in (tta.evaluate, tta.tune))
        assert (report.baseline, tuned.tuning.baseline, tuned.tuning.adopted) == (1, 1, False)
    confidence = np.where(targets, second[:, 0, 0], 1 - second[:, 0, 0])
    close(report.calibration["baseline"]["error"], 1 - confidence.mean())


def test_the_padding_of_a_masked_array_is_not_scored():
    images = noise(2, 3, 6, 6)
    masks = np.ma.masked_array(images.argmax(1))
    masks[:, 4:] = 99
    masks[:, 4:] = np.ma.masked
    report = tta.evaluate(tta.SegmentationTTAWrapper(identity, FLIPS), [(images, masks)])
    assert (report.score, report.ignored) == (1, 0)
    assert sum(one["targets"] for one in report.classes) == 2 * 4 * 6


def test_one_channel_is_cut_at_its_threshold():
    images = noise(40, 1, 4, 4)
    masks = tta.SegmentationTTAWrapper(identity, FLIPS, threshold=0.8)
    assert tta.evaluate(masks, [(images, images[:, 0] > 0.8)]).score == 1
    labels = tta.ClassificationTTAWrapper(corner, FLIPS, threshold=0.8)
    assert tta.evaluate(labels, [(images, corner(images) > 0.8)]).baseline == 1
    with pytest.raises(ValueError, match="sigmoid"):
        tta.evaluate(masks, [(images * 5 - 1, images[:, 0] > 0.8)])


FORMS = {
    "rows": lambda hot: hot.astype("float32"),
    "lists of rows": lambda hot: hot.astype(int).tolist(),
    "lists of ids": lambda hot: [np.flatnonzero(row).tolist() for row in hot],
    "sets": lambda hot: [set(np.flatnonzero(row)) for row in hot],
    "padded ids": lambda hot: np.where(hot, np.arange(hot.shape[1]), -1)[:, ::-1],
}


@pytest.mark.parametrize("form", FORMS)
def test_multi_label_scores_agree_with_scikit_learn(form):
    hot = noise(80, 4, seed=1) < 0.4
    images = (0.7 * noise(80, 4, 2, 2) + 0.3 * hot[..., None, None]).round(1).astype("float32")
    images = (images * 16).round() / 16  # With ties, and with means that are exact.
    thresholds = [0.5, 0.4, 0.5, 0.6]
    wrapper = tta.ClassificationTTAWrapper(corner, FLIPS, multi_label=True, threshold=thresholds)
    data = [(images[part], FORMS[form](hot[part])) for part in (slice(30), slice(30, None))]
    report = tta.evaluate(wrapper, data)
    for side, scores in (("baseline", corner(images)), ("score", images.mean((2, 3)))):
        found = scores > thresholds
        close(getattr(report, side), metrics.f1_score(hot, found, average="macro"))
        close(report.metrics["accuracy"][side], 1 - metrics.hamming_loss(hot, found))
        precisions = metrics.average_precision_score(hot, scores, average=None)
        close([one["ap"][side] for one in report.classes], precisions)
        close(report.metrics["map"][side], precisions.mean())
    for metric in ("f1", "map"):
        close(
            tta.evaluate(wrapper, data, metric=metric).views[0]["score"],
            report.metrics[metric]["baseline"],
        )
    assert tta.tune(wrapper, data, metric="map").tuning.adopted


@pytest.mark.parametrize(
    ("classes", "target", "message"),
    [(2, [0, 1], "sets"), (4, [0, 0, 1], "no repeats"), (4, [4], "0 to 3")],
)
def test_a_multi_label_target_in_doubt_is_refused(classes, target, message):
    wrapper = tta.ClassificationTTAWrapper(corner, FLIPS, activation="sigmoid")
    with pytest.raises(ValueError, match=message):
        tta.evaluate(wrapper, [(noise(1, classes, 2, 2), [target])])


@pytest.mark.parametrize("yes", [1, 255])
def test_masks_with_a_plane_for_each_class(yes):
    images = noise(6, 3, 70, 80)
    planes = images + 0.3 * noise(*images.shape, seed=1) > 0.7
    wrapper = tta.SegmentationTTAWrapper(identity, FLIPS, multi_label=True)
    data = [(images, planes.astype("uint8") * yes)]
    report = tta.evaluate(wrapper, data)
    columns = (np.moveaxis(x, 1, -1).reshape(-1, 3) for x in (planes, images > 0.5))
    dice = metrics.f1_score(*columns, average=None)
    close([one["dice"]["score"] for one in report.classes], dice)
    close([report.score, tta.tune(wrapper, data).tuning.baseline], [dice.mean()] * 2)


def test_independent_classes_are_not_put_to_an_argmax_by_a_mask_of_ids():
    images = np.float32([0.9, 0.8, 0.1]).reshape(1, 3, 1, 1)
    wrapper = tta.SegmentationTTAWrapper(identity, [], multi_label=True)
    report = tta.evaluate(wrapper, [(images, np.zeros((1, 1, 1), int))])
    assert [one["dice"]["score"] for one in report.classes] == [1, 0]


@pytest.mark.parametrize("mode", ["mean", "max", "min", "vote", lambda views: views[0]])
@pytest.mark.parametrize("kind", ["label", "mask", "points", "heatmap", "own metric"])
def test_a_nan_in_any_view_is_an_error(kind, mode):
    images, calls = noise(5, 2, 4, 4), []
    function, output, targets = {
        "label": (corner, tta.Label, [0] * 5),
        "mask": (np.asarray, tta.Mask, images.argmax(1)),
        "points": (brightest, tta.Keypoints, brightest(images)),
        "heatmap": (np.asarray, tta.Heatmap, brightest(images)),
        "own metric": (corner, tta.Label, [0] * 5),
    }[kind]

    def model(x):
        calls.append(found := function(x).copy())
        found.flat[-1] = np.nan if len(calls) % 2 == 0 else 0
        return found

    mode = mode if output().takes(mode) else "mean"
    wrapper = tta.TTAWrapper(model, tta.HorizontalFlip(), output(flip_pairs=[]), merge_mode=mode)
    metric = (lambda prediction, target: 1) if kind == "own metric" else None
    for analyse in (tta.evaluate, tta.tune):
        with pytest.raises(ValueError, match="NaN"):
            analyse(wrapper, [(images, targets)], metric=metric)

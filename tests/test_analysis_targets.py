"""The forms that targets take: masks of 0 and 255, and classes that are independent."""

import pickle

import numpy as np
import pytest
from sklearn import metrics
from support import brightest, close, identity, noise, positional

import patta as tta
from patta.analysis.evaluation import Measurements, measure

FLIPS = tta.aliases.flip_transform()


def corner(x):
    return np.asarray(x)[:, :, 0, 0]


def untimed(report):
    return report.to_dict() | {"seconds": 0, "baseline_seconds": 0}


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
def test_255_is_ignored_if_any_mask_holds_a_1_or_there_are_more_classes(classes, holds_a_one):
    images = noise(6, classes, 5, 5)
    masks = np.where(noise(6, 5, 5, seed=1) < 0.3, 255, 0)
    masks[-1, 0, 0] = holds_a_one
    wrapper = tta.SegmentationTTAWrapper(identity, FLIPS)
    data = [(images[:3], masks[:3]), (images[3:], masks[3:])]
    report = Measurements.combine(measure(wrapper, [batch]) for batch in data).report()
    kept = masks != 255
    expected = metrics.jaccard_score(masks[kept], images.argmax(1)[kept], average="macro")
    close([report.score, tta.tune(wrapper, data).tuning.baseline], [expected] * 2)
    close(report.ignored, 1 - kept.mean())
    assert f"ignored: {report.ignored:.2%}" in str(report)


def test_1_and_255_together_are_refused_unless_255_is_ignored():
    data = [(noise(1, 2, 1, 3), [np.array([[0, 1, 255]])])]
    with pytest.raises(ValueError, match="both 1 and 255"):
        tta.evaluate(tta.SegmentationTTAWrapper(identity, FLIPS), data, ignore_index=None)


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
        tta.evaluate(masks, [(images * 5, images[:, 0] > 0.8)])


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
    wrapper = tta.TTAWrapper(model, tta.HorizontalFlip(), output(), merge_mode=mode)
    metric = (lambda prediction, target: 1) if kind == "own metric" else None
    for analyse in (tta.evaluate, tta.tune):
        with pytest.raises(ValueError, match="NaN"):
            analyse(wrapper, [(images, targets)], metric=metric)

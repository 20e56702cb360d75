import base64
import json
import pickle
from html.parser import HTMLParser

import cv2
import numpy as np
import paddle
import pytest
from analysis_support import (
    FLIPS,
    HFLIP,
    batched,
    classifier,
    corner,
    untimed,
    unwrapped,
)
from cli_support import photo, write
from scipy import stats
from sklearn import metrics
from support import Recorder, brightest, close, noise, positional, resized, softmax

import patta as tta
from patta.analysis.evaluation import Measurements, measure


def noisy_corners(count=300, classes=8, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    images = rng.normal(size=(count, classes, 2, 2)) + 1.2 * np.eye(classes)[labels, :, None, None]
    return images.astype("float32"), labels


def test_classification_agrees_with_scikit_learn():
    images, labels = noisy_corners()
    report = tta.evaluate(classifier(), batched(images, labels))
    sides = {"baseline": corner(images), "score": images.mean((2, 3))}
    for side, scores in sides.items():
        answers = scores.argmax(1)
        close(getattr(report, side), metrics.accuracy_score(labels, answers))
        close(report.metrics["top5"][side], metrics.top_k_accuracy_score(labels, scores, k=5))
        by_class = metrics.precision_recall_fscore_support(labels, answers)
        for name, expected in zip(("precision", "recall", "f1"), by_class):
            close([one[name][side] for one in report.classes], expected)
            close(report.metrics[name][side], expected.mean())
        confidence, right = softmax(scores).max(1), answers == labels
        bins = np.ceil(confidence * 15)
        error = sum(abs((right - confidence)[bins == i].sum()) for i in range(16)) / len(labels)
        close(report.calibration[side]["error"], error)
    old, new = (scores.argmax(1) == labels for scores in sides.values())
    assert (report.fixed, report.broken) == (np.sum(new & ~old), np.sum(old & ~new))
    assert (report.verdict, report.passes, report.images) == ("helps", 4, 300)
    alone = [np.mean(images[:, :, y, x].argmax(1) == labels) for x in (0, 1) for y in (0, 1)]
    close([view["score"] for view in report.views], alone)


def test_interval_is_the_paired_t_interval_when_each_image_is_a_group():
    images, labels = noisy_corners(90)
    report = tta.evaluate(classifier(), [(images, labels)], confidence=0.9)
    old, new = (1.0 * (x.argmax(1) == labels) for x in (corner(images), images.mean((2, 3))))
    close(report.interval, stats.ttest_rel(new, old).confidence_interval(0.9))


@pytest.mark.parametrize("random_labels", [False, True])
def test_no_gain_is_claimed_that_is_not_there(random_labels):
    claims = 0
    for seed in range(100, 120):
        images, labels = noisy_corners(200, 3, seed)
        if random_labels:
            labels = np.random.default_rng(seed + 50).permutation(labels)
        else:
            images = images[:, :, :1, :1] + noise(*images.shape, seed=seed) * [[0, 1], [1, 1]]
        claims += tta.evaluate(classifier(), [(images, labels)]).verdict == "helps"
    assert claims <= 1


def test_a_few_fixed_images_prove_nothing():
    images = np.tile(np.float32([[[1, 0]], [[0, 5]]]), (4, 1, 1, 1))
    report = tta.evaluate(classifier(policy=HFLIP), [(images, [1] * 4)])
    assert (report.gain, report.verdict) == (1, "cannot tell")
    assert "Only 4 did, and all 4 got better" in unwrapped(report)


@pytest.mark.parametrize(("slices", "what"), [(1, "images"), (3, "groups")])
def test_six_broken_scans_are_too_few_and_the_report_says_so(slices, what):
    """Eight coins are the fewest that all fall one way, either way, less than once in 100."""
    wrapper = tta.SegmentationTTAWrapper(positional, FLIPS)

    def report_on(scans):
        images = noise(scans * slices, 2, 8, 8)
        groups = np.arange(len(images)) // slices if slices > 1 else None
        return tta.evaluate(wrapper, [(images, positional(images).argmax(1))], groups=groups)

    report = report_on(6)
    assert report.verdict == "cannot tell"
    assert report.to_dict()["too_few"] == {"needed": 8, "changed": 6, "better": 0, "worse": 6}
    assert f"needs 8 {what} that change. Only 6 did, and all 6 got worse." in unwrapped(report)
    assert (report_on(8).verdict, report_on(8).too_few) == ("hurts", None)


@pytest.mark.parametrize(
    "policy", [[], HFLIP, tta.Scale([2]), tta.Zoom([2])], ids=["none", "flip", "scale", "zoom"]
)
@pytest.mark.parametrize("members", [1, 2])
def test_passes_count_tiles(policy, members):
    model, images = Recorder(), noise(5, 2, 24, 32)
    tiled = tta.Tiled(tta.Ensemble([model] * members), 8, overlap=0)
    wrapper, data = tta.SegmentationTTAWrapper(tiled, policy), [(images, images.argmax(1))]
    wrapper(images)
    passes = sum(shape[0] for shape in model.shapes) / 5
    report = tta.evaluate(wrapper, data)
    assert (report.baseline_passes, report.passes) == (12 * members, passes)
    assert f"passes an image | {12 * members}.00 | {passes:.2f}" in unwrapped(report)
    assert tta.tune(wrapper, data).tuning.passes == 12 * members


@pytest.mark.parametrize("policy", ["hflip", "multiscale:1,2", "five_crop:16"])
def test_a_pipelines_passes_count_tiles(tmp_path, policy):
    write(tmp_path / "masks/a.png", photo(tmp_path / "in/a.png", 24, 32).argmax(2).astype("uint8"))
    model, options = Recorder(), {"task": "segment", "mean": 0, "std": 1, "tile": 8, "overlap": 0}
    pipeline = tta.Pipeline(model, policy, **options)
    report = tta.evaluate(pipeline, tmp_path / "in", labels=tmp_path / "masks")
    model.shapes.clear()
    pipeline(tmp_path / "in/a.png")
    assert report.passes == sum(shape[0] for shape in model.shapes) > 12


@pytest.mark.parametrize("mode", ["mean", "sum", "max"])
def test_the_score_on_tiles_is_that_of_calling_the_wrapper(mode):
    images, masks = noise(2, 3, 13, 17), noise(2, 3, 13, 17, seed=1).argmax(1)
    wrapper = tta.SegmentationTTAWrapper(tta.Tiled(positional, 8, 4), FLIPS, mode)
    report = tta.evaluate(wrapper, [(images, masks)], metric="accuracy")
    close(report.score, np.mean(wrapper(images).numpy().argmax(1) == masks))


@pytest.mark.parametrize(
    "options",
    [
        {"early_exit": 0.3},
        {"early_exit": 0.5, "weights": [1, 3, 0, 2], "activation": "softmax"},
        {"weights": [0, 1, 2, 1]},
        {"merge_mode": "max"},
        {"merge_mode": "sum"},
        {"merge_mode": "vote"},
        {"merge_mode": "gmean", "activation": "softmax"},
        {"merge_mode": lambda views: views[1]},
    ],
)
def test_the_score_is_that_of_calling_the_wrapper(options):
    images, labels = noisy_corners()
    wrapper = classifier(**options)
    report, prediction = tta.evaluate(wrapper, batched(images, labels)), wrapper.predict(images)
    close(report.score, np.mean(prediction.value.numpy().argmax(1) == labels))
    close(report.passes, prediction.views_used.numpy().mean())
    close(report.baseline, np.mean(corner(images).argmax(1) == labels))


def test_a_crop_policy_is_compared_with_the_centre_crop_and_views_run_once():
    images = noise(40, 3, 7, 7)
    model = Recorder(corner)
    wrapper = tta.ClassificationTTAWrapper(model, tta.aliases.ten_crop_transform(3, 3))
    report = tta.evaluate(wrapper, iter(batched(images, images[:, :, 2, 2].argmax(1), size=20)))
    assert report.baseline == 1
    assert model.shapes == [(20, 3, 3, 3)] * 20


def test_data_loader_class_ids_and_one_logit():
    images, labels = noisy_corners(60, 2)
    loader = paddle.io.DataLoader(
        paddle.io.TensorDataset([paddle.to_tensor(images), paddle.to_tensor(labels[:, None])]),
        batch_size=16,
    )
    ids = tta.ClassificationTTAWrapper(lambda x: corner(x).argmax(1), FLIPS)
    logit = tta.ClassificationTTAWrapper(lambda x: np.diff(corner(x)), FLIPS, activation="sigmoid")
    for wrapper in (ids, logit):
        close(tta.evaluate(wrapper, loader).baseline, np.mean(corner(images).argmax(1) == labels))


def test_a_class_metric_and_a_users_metric():
    images, labels = noisy_corners(classes=3)
    data, scores = batched(images, labels), images.mean((2, 3))
    report = tta.evaluate(classifier(), data, metric="recall:b", class_names=["a", "b", "c"])
    close(report.score, np.mean(scores.argmax(1)[labels == 1] == 1))
    found = measure(classifier(), data, metric=lambda prediction, target: prediction[target])
    report = pickle.loads(pickle.dumps(found)).report()
    close(report.score, scores[np.arange(300), labels].mean())
    assert "custom" in str(report)


@pytest.mark.parametrize("size", [(9, 11), (18, 22)])
def test_masks_agree_with_scikit_learn(size):
    images = noise(10, 4, 9, 11)
    masks = np.random.default_rng(0).choice([0, 1, 2, 3, 255], (10, *size)).astype("uint8")
    wrapper = tta.SegmentationTTAWrapper(positional, tta.aliases.d4_transform())
    report = tta.evaluate(wrapper, batched(images, masks, size=4))
    for side, scores in (("baseline", positional(images)), ("score", wrapper(images).numpy())):
        answers = resized(scores, size).argmax(1)
        expected = metrics.jaccard_score(masks[masks != 255], answers[masks != 255], average=None)
        close([one["iou"][side] for one in report.classes], expected)
        close(getattr(report, side), expected.mean())


def test_a_crop_of_a_mask_is_scored_on_what_it_saw():
    images = noise(3, 3, 8, 8)
    wrapper = tta.SegmentationTTAWrapper(lambda x: x, tta.aliases.five_crop_transform(5, 5))
    report = tta.evaluate(wrapper, [(images, images.argmax(1))])
    assert [(view["weight"], view["score"]) for view in report.views] == [(0, 1)] + [(1, 1)] * 5


def test_pck_counts_visible_points_within_the_threshold():
    images = noise(6, 2, 10, 20)
    targets = np.concatenate([brightest(images), np.ones((6, 2, 1))], -1)
    targets[:2, 0, 0] += 2.1  # Beyond a tenth of the longer side.
    targets[2:, 0, 1] += 1.9
    targets[:3, 1] = 99, 99, 0
    scaled = tta.KeypointsTTAWrapper(
        lambda x: brightest(x) / [20, 10], FLIPS, scaled=True, flip_pairs=[]
    )
    heatmap = tta.TTAWrapper(
        lambda x: x == x.max([2, 3], keepdim=True), FLIPS, tta.Heatmap(flip_pairs=[])
    )
    pixels = tta.KeypointsTTAWrapper(brightest, FLIPS, flip_pairs=[])
    for wrapper, unit in ((pixels, 1), (heatmap, 1), (scaled, [20, 10, 1])):
        report = tta.evaluate(wrapper, [(images, targets / unit)], pck_threshold=0.1)
        close([report.baseline, report.score], [7 / 9] * 2)
        close([one["pck"]["score"] for one in report.classes], [4 / 6, 1])


def test_order_batches_and_shares_do_not_change_a_report():
    images, labels = noisy_corners()
    names = np.array([f"{i}.png" for i in range(300)])
    whole = tta.evaluate(classifier(), [(images, labels, names)], metric="f1")
    shares = [*np.array_split(np.random.default_rng(1).permutation(300), 2), []]
    parts = [
        measure(classifier(), batched(images[i], labels[i], names[i], size=7), metric="f1")
        for i in shares
    ]
    combined = Measurements.combine(pickle.loads(pickle.dumps(parts))).report()
    assert untimed(combined) == untimed(whole)
    assert combined.cases == whole.cases


def test_what_is_kept_does_not_follow_the_pixels_or_views():
    wrapper = tta.SegmentationTTAWrapper(positional, tta.aliases.d4_transform())
    batch = noise(10, 3, 16, 16), noise(10, 3, 16, 16, seed=1).argmax(1)
    few, many = (measure(wrapper, [batch] * count) for count in (5, 11))
    assert len(many.report().cases) <= 24
    assert (len(pickle.dumps(many)) - len(pickle.dumps(few))) / 60 < 500


def test_sensitivity_suggests_blur_for_the_class_that_likes_it():
    rng = np.random.default_rng(0)
    sigmas, labels = rng.uniform(0.3, 2, 400), np.arange(400) % 2
    images = np.stack(
        [cv2.GaussianBlur(noise(16, 16, seed=i), (0, 0), s) for i, s in enumerate(sigmas)]
    )
    images = (images - images.mean((1, 2), keepdims=True)) / images.std((1, 2), keepdims=True)
    images = (images * rng.uniform(1, 2, (400, 1, 1)) + rng.normal(size=(400, 1, 1)))[:, None]
    right = np.where(labels == 0, sigmas > 1, rng.random(400) < 0.7)
    answers = np.where(right, labels, 1 - labels)
    wrapper = tta.ClassificationTTAWrapper(lambda x: answers, [])
    report = tta.evaluate(wrapper, [(images, labels)], class_names=["soft", "other"])
    found = [(x["classes"], x["quality"], x["transform"]) for x in report.suggestions]
    assert found == [(["all", "soft"], "clarity", "GaussianBlur([3])")]
    fifths = np.array_split(np.argsort(images.mean((1, 2, 3))), 5)
    expected = [right[rows][labels[rows] == 1].mean() for rows in fifths]
    line = report.sensitivity["brightness"]["classes"][1]
    close([*line["fifths"], line["std"]], [*expected, np.std(expected)])
    assert "saturation" not in report.sensitivity


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_saved_reports_are_whole_and_names_stay_text(tmp_path):
    images, labels = noisy_corners(60, 4)
    classes = ["<script>alert(1)</script>", "[bold]a[/x] :cat:", "猫 $\\x$", "\x1b[2J"]
    names = [f'"><marquee>{i}' for i in range(60)]
    report = tta.evaluate(classifier(), [(images, labels, names)], class_names=classes)
    assert all(name in str(report) for name in classes[:3])
    assert "\x1b" not in str(report)
    report.save(tmp_path / "new/report.html")
    page = Page((tmp_path / "new/report.html").read_text("utf-8"))
    assert not page.tags & {"script", "marquee", "link"}
    assert all(name in page.text for name in [*classes, report.cases[0].name])
    assert len(page.sources) == 3 + len(report.cases)
    for source in page.sources:
        content = base64.b64decode(source.partition(";base64,")[2])
        assert cv2.imdecode(np.frombuffer(content, "uint8"), 1) is not None
    assert Page(report._repr_html_()).tags == {"iframe"}
    report.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text("utf-8"), parse_constant=pytest.fail)
    assert (saved["score"], saved["classes"][2]["name"]) == (report.score, classes[2])
    with pytest.raises(ValueError, match=r"\.json"):
        report.save(tmp_path / "report.txt")


IMAGES, LABELS = noisy_corners(6, 3)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no images"),
        ((IMAGES, LABELS), {}, "Each batch"),
        ([(IMAGES[0], 1)], {}, "DataLoader"),
        ([(IMAGES, LABELS[:4])], {}, "6 images, but 4 targets"),
        ([(IMAGES, LABELS + 3)], {}, "0 to 2"),
        ([(IMAGES, LABELS + 0.5)], {}, "class ids"),
        ([(IMAGES, np.eye(3)[LABELS])], {}, "one class id"),
        ([(IMAGES * np.nan, LABELS)], {}, "NaN"),
        ([(IMAGES, LABELS, ["a"] * 6)], {}, "name of its own"),
        ([(IMAGES, LABELS)], {"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ([(IMAGES, LABELS)], {"metric": "recall:cat"}, "class_names"),
        ([(IMAGES, LABELS)], {"metric": "recall:7"}, "no score"),
        ([(IMAGES, LABELS)], {"metric": lambda x, target: x}, "one number"),
        ([(IMAGES, LABELS)], {"output": "mask"}, "output='mask'"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tta.evaluate(classifier(), data, **options)


def channels_last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize(
    ("shape", "model", "options"),
    [
        ((6, 3, 4, 5, 6), lambda x: x, {}),
        ((6, 3, 5, 7), lambda x: x, {"pad_to_multiple": 4, "merge_mode": "sum"}),
        ((6, 3, 5, 7), lambda x: x.argmax(1), {}),
        ((6, 3, 5, 7), lambda x: x, {"data_format": "NHWC"}),
        ((6, 2, 5, 7), lambda x: x[:, 1] - x[:, 0], {"activation": "sigmoid", "merge_mode": "sum"}),
    ],
)
def test_masks_of_every_layout(shape, model, options):
    images = noise(*shape)
    data = [(channels_last(images) if "data_format" in options else images, images.argmax(1))]
    wrapper = tta.SegmentationTTAWrapper(model, FLIPS, **options)
    report = tta.evaluate(wrapper, data)
    assert (report.baseline, report.score, report.verdict) == (1, 1, "cannot tell")
    assert tta.tune(wrapper, data).tuning.views == [("plain", 1)]


def test_one_of_several_outputs_and_a_single_image():
    images = noise(1, 3, 5, 7)
    kinds = {"mask": tta.Mask(), "label": tta.Label()}
    wrapper = tta.TTAWrapper(lambda x: {"mask": x, "label": corner(x)}, FLIPS, kinds)
    for output, targets in (("mask", images.argmax(1)), ("label", corner(images).argmax(1))):
        report = tta.evaluate(wrapper, [(images, targets)], output=output)
        assert report.baseline == 1
        assert str(report).startswith("Cannot tell")
    with pytest.raises(ValueError, match="which to score"):
        tta.evaluate(wrapper, [(images, targets)])


def test_a_terminal_gets_a_progress_bar(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for progress in (False, True):
        report = tta.evaluate(classifier(), [(IMAGES, LABELS)], progress=progress)
        assert ("Evaluating" in capsys.readouterr().err) == progress
    assert "\x1b" not in str(report)

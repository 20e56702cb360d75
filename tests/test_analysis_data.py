"""The forms that data and models take in `evaluate` and `tune`."""

from dataclasses import dataclass

import cv2
import numpy as np
import paddle
import pytest
from analysis_support import (
    FLIPS,
    HFLIP,
    Samples,
    corner,
    loader,
)
from scipy import stats
from sklearn import metrics
from support import Recorder, close, identity, noise, positional, resized

import patta as tta
from patta.analysis import sensitivity
from patta.analysis.evaluation import Measurements, measure
from patta.kinds.kind import Bound
from patta.views.routes import Undone


class Stream(paddle.io.IterableDataset):
    def __init__(self, samples):
        self.samples = list(samples)

    def __iter__(self):
        return iter(self.samples)


@pytest.mark.parametrize("source", [Samples, Stream])
def test_a_dataset_of_several_sizes_is_batched(source):
    images = [*noise(4, 3, 5, 7), *map(paddle.to_tensor, noise(2, 3, 6, 4))]
    data = source((x, np.asarray(x).argmax(0), f"{i}.png") for i, x in enumerate(images))
    model = Recorder()
    wrapper = tta.SegmentationTTAWrapper(model, tta.HorizontalFlip())
    report = tta.evaluate(wrapper, data)
    assert (report.images, report.score) == (6, 1)
    assert model.shapes == [(4, 3, 5, 7)] * 2 + [(2, 3, 6, 4)] * 2
    assert tta.tune(wrapper, data).tuning.baseline == 1


@pytest.mark.parametrize("source", [Samples, loader])
def test_paddlesegs_dicts_are_scored_without_their_padding(source):
    """Each image was halved and padded, and its mask was left as it is."""
    small = noise(6, 3, 5, 6)
    images = np.pad(small, [(0, 0), (0, 0), (0, 3), (0, 2)], mode="edge")
    masks = resized(small, (10, 12)).argmax(1)
    steps = [("resize", (10, 12)), ("padding", (5, 6))]
    samples = [
        {"img": image, "label": mask[None], "trans_info": steps, "gt_fields": []}
        for image, mask in zip(images, masks)
    ]
    report = tta.evaluate(tta.SegmentationTTAWrapper(identity, FLIPS), source(samples))
    assert (report.score, report.ignored) == (1, 0)
    assert sum(one["targets"] for one in report.classes) == masks.size


@pytest.mark.parametrize(
    "source",
    [identity, lambda x: paddle.io.DataLoader(x), lambda x: paddle.io.Subset(x, range(len(x)))],
    ids=["dataset", "loader", "subset"],
)
def test_a_paddleseg_datasets_own_ignore_index_is_used(source):
    images, masks = noise(6, 3, 5, 6), noise(6, 3, 5, 6, seed=1).argmax(1)
    dataset = Samples({"img": image, "label": mask} for image, mask in zip(images, masks))
    dataset.ignore_index = 0
    wrapper = tta.SegmentationTTAWrapper(identity, HFLIP)
    for given, ignored in ((None, 0), (2, 2)):
        kept = masks != ignored
        expected = metrics.jaccard_score(masks[kept], images.argmax(1)[kept], average="macro")
        close(tta.evaluate(wrapper, source(dataset), ignore_index=given).baseline, expected)
        close(tta.tune(wrapper, source(dataset), ignore_index=given).tuning.baseline, expected)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("source", [Samples, loader])
def test_both_images_of_a_pair_get_every_view(source, nested):
    before, after = noise(6, 2, 5, 7), noise(6, 2, 5, 7, seed=1)
    columns = [list(zip(before, after))] if nested else [before, after]
    policy = [tta.HorizontalFlip(), tta.AdjustBrightness([3])]
    changes = tta.SegmentationTTAWrapper(lambda a, b: b - a, policy)
    data = source(zip(*columns, (after - before).argmax(1)))
    assert [view["score"] for view in tta.evaluate(changes, data).views] == [1] * 4
    assert tta.tune(changes, data).tuning.score == 1
    classes = tta.ClassificationTTAWrapper(lambda a, b: (b - a).mean([2, 3]), policy)
    data = source(zip(*columns, (after - before).mean((2, 3)).argmax(1)))
    assert [view["score"] for view in tta.evaluate(classes, data).views] == [1] * 4


def test_other_inputs_keep_their_values():
    images, depth, bias = noise(6, 3, 5, 7), noise(6, 1, 5, 7, seed=1), noise(6, 3, seed=2)
    seen = []

    def model(x, depth, bias):
        seen.append(np.sort(depth.numpy(), None))
        return (depth - bias[:, :, None, None]).abs()

    masks = np.abs(depth - bias[:, :, None, None]).argmax(1)
    wrapper = tta.SegmentationTTAWrapper(model, [tta.VerticalFlip(), tta.AdjustBrightness([3])])
    assert tta.evaluate(wrapper, [(images, depth, bias, masks, list("abcdef"))]).score == 1
    close(seen, [np.sort(depth, None)] * 4)


def test_numbers_after_the_targets_are_names():
    images = noise(30, 3, 2, 2)
    data = [(images, corner(images).argmax(1), np.arange(100, 130))]
    report = tta.evaluate(tta.ClassificationTTAWrapper(corner, FLIPS), data)
    assert {case.name[0] for case in report.cases} == {"1"}


def test_each_member_of_an_ensemble_has_its_own_score():
    images = noise(8, 3, 8, 8)
    members = [positional, identity]
    data = [(images, images.argmax(1))]
    policy = tta.OneOf([tta.HorizontalFlip(), tta.FiveCrops(4, 4)])
    ensemble = tta.Ensemble(members, weights=[1, 3])
    wrapper = tta.SegmentationTTAWrapper(ensemble, policy)
    report = tta.evaluate(wrapper, data, metric="accuracy")
    for found, model in zip(report.members, members):
        alone = tta.evaluate(tta.SegmentationTTAWrapper(model, policy), data, metric="accuracy")
        close([found["baseline"], found["score"]], [alone.baseline, alone.score])
    for score, model in ((report.baseline, ensemble), (report.score, wrapper)):
        close(score, np.mean(model(images).numpy().argmax(1) == images.argmax(1)))
    assert (len(report.members), report.passes, report.cost) == (2, 14, 2 * (2 + 5 / 4))
    assert [view["weight"] for view in report.views] == [1] * 7
    assert "Each member alone" in str(report)
    assert tta.tune(wrapper, data).tuning.members == [1]


@dataclass(frozen=True, repr=False)
class Heading(tta.base.Output):
    """A direction along the x axis, which a mirror reverses."""

    def bind(self, context):
        return BoundHeading(self, context)


class BoundHeading(Bound):
    def undo(self, x, route):
        return Undone(-x if route.view.reflects else x)


def test_a_users_own_kind_is_scored_by_a_function_or_as_its_base():
    images = noise(30, 3, 4, 4)
    slopes = (images[..., -1] - images[..., 0]).mean((1, 2))
    wrapper = tta.TTAWrapper(
        lambda x: (x[..., -1] - x[..., 0]).mean([1, 2]) + 0.5, tta.HorizontalFlip(), Heading()
    )
    options = {"metric": lambda found, target: -abs(found - target)}
    report = tta.evaluate(wrapper, [(images, slopes)], **options)
    close([report.baseline, report.score], [-0.5, 0])
    assert tta.tune(wrapper, [(images, slopes)], **options).tuning.adopted
    with pytest.raises(ValueError, match="function as metric"):
        tta.evaluate(wrapper, [(images, slopes)])

    class Roads(tta.Mask):
        pass

    wrapper = tta.TTAWrapper(identity, FLIPS, Roads())
    assert tta.evaluate(wrapper, [(images, images.argmax(1))]).metrics["miou"]["score"] == 1


def test_the_interval_rests_on_whole_groups():
    images = noise(60, 2, 2, 2)
    labels = images.mean((2, 3)).argmax(1)
    old, new = (1.0 * (x.argmax(1) == labels) for x in (corner(images), images.mean((2, 3))))
    expected = stats.ttest_rel(new, old).confidence_interval(0.9)
    frames = np.repeat(images, 10, 0), np.repeat(labels, 10)
    names = np.array([f"{i // 10}/{i}.png" for i in range(600)])
    wrapper = tta.ClassificationTTAWrapper(corner, FLIPS)
    report = tta.evaluate(wrapper, [frames], groups=np.arange(600) // 10, confidence=0.9)
    close(report.interval, expected)
    assert "600 images in 60 groups" in str(report)
    options = {"groups": lambda name: name.split("/")[0], "confidence": 0.9}
    parts = [measure(wrapper, [[x[i::2] for x in (*frames, names)]], **options) for i in (0, 1)]
    close(Measurements.combine(parts).report().interval, expected)
    assert tta.evaluate(wrapper, [frames], groups=["one"] * 600).verdict == "cannot tell"


@pytest.mark.parametrize(
    ("groups", "message"), [([0] * 5, "5 entries"), ([0] * 7, "7 entries"), (str, "no names")]
)
def test_bad_groups_are_named(groups, message):
    wrapper = tta.ClassificationTTAWrapper(corner, FLIPS)
    with pytest.raises(ValueError, match=message):
        tta.evaluate(wrapper, [(noise(6, 2, 2, 2), [0] * 6)], groups=groups)


def test_suggestions_are_few_and_ranked_and_opposite_advice_cancels():
    def split(quality, *stds):
        texts = [sensitivity.text_of(*remedy) for remedy in sensitivity.REMEDIES[quality]]
        classes = [
            {"name": str(i), "std": abs(std), "suggestion": texts[std > 0]}
            for i, std in enumerate(stds)
        ]
        return {"overall": {"name": "all", "std": 0.01, "suggestion": None}, "classes": classes}

    stds = {"clarity": (0.2, -0.2), "brightness": (0.1, -0.2), "contrast": (0.1, 0.3)}
    found = sensitivity.suggestions({name: split(name, *x) for name, x in stds.items()})
    assert [(x["transform"], x["classes"]) for x in found] == [
        ("AdjustContrast([1.2])", ["1", "0"]),
        ("AdjustBrightness([0.8])", ["1"]),
    ]


def test_a_pipeline_is_evaluated_and_tuned_on_files(tmp_path):
    pixels = (255 * noise(8, 3, 9, 11)).astype("uint8")
    for folder, planes in {"images": pixels[:, ::-1], "masks": pixels.argmax(1)[:, None]}.items():
        (tmp_path / folder).mkdir()
        for index, x in enumerate(planes):
            cv2.imwrite(str(tmp_path / folder / f"{index}.png"), np.moveaxis(x, 0, -1).astype("u1"))
    options = {"task": "segment", "mean": 0, "std": 1, "class_names": ["red", "green", "blue"]}
    pipeline = tta.Pipeline(positional, "flip", **options)
    report = tta.evaluate(pipeline, tmp_path / "images", labels=tmp_path / "masks")
    expected = tta.evaluate(pipeline.wrapper, [(pixels / np.float32(255), pixels.argmax(1))])
    close([report.baseline, report.score], [expected.baseline, expected.score])
    assert report.classes[1]["name"] == "green"
    tuned = tta.tune(pipeline, tmp_path / "images", 2, labels=tmp_path / "masks")
    assert len(tuned.tuning.views) == 2
    assert pipeline.tuning is None
    close(
        tuned(tmp_path / "images/0.png").value, tuned.wrapper(pixels[:1] / 255).numpy()[0].argmax(0)
    )
    with pytest.raises(ValueError, match="Pipeline"):
        tta.evaluate(pipeline.wrapper, [], labels=tmp_path / "masks")

import numpy as np
import pytest
from support import Classifier, Recorder, close, noise

import patta as tta
from patta.analysis import tuning

FLIPS = tta.aliases.flip_transform()


def corner(x):
    return np.asarray(x)[:, :, 0, 0]


def corners(deviations, count=600, seed=0):
    """The plain image, its horizontal flip, its vertical one and both have noise of their own."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=count)
    errors = rng.normal(size=(count, 4, 2, 2)) * np.reshape(deviations, (2, 2))
    return (errors + np.eye(4)[labels, :, None, None]).astype("float32"), labels


def classifier(model=corner, **options):
    return tta.ClassificationTTAWrapper(model, FLIPS, **options)


@pytest.mark.parametrize("options", [{}, {"activation": "softmax"}, {"merge_mode": "max"}])
def test_the_useful_views_are_found_in_one_run_of_each(options):
    model = Recorder(corner)
    wrapper = classifier(model, **options)
    tuned = tta.tune(wrapper, iter([corners([0.7, 9, 0.7, 9])]), max_views=2)
    assert len(model.shapes) == 4
    assert [name for name, _ in tuned.tuning.views] == ["plain", "VerticalFlip"]
    assert tta.evaluate(tuned, [corners([0.7, 9, 0.7, 9], seed=1)]).verdict == "helps"
    assert type(tuned) is type(wrapper)
    assert (len(wrapper.transforms), wrapper.tuning) == (4, None)
    assert "VerticalFlip" in str(tuned.tuning)


def test_a_better_view_gets_more_weight():
    tuned = tta.tune(classifier(), [corners([1.2, 0.7, 9, 9], 3000)])
    weights = dict(tuned.tuning.views)
    assert weights.keys() == {"plain", "HorizontalFlip"}
    assert weights["HorizontalFlip"] > weights["plain"]
    assert tuned.weights == list(weights.values())


def test_the_plain_model_is_returned_when_nothing_helps():
    images, labels = corners([0.3, 9, 9, 9])
    tuned = tta.tune(classifier(), [(images, labels)])
    close(tuned(images), corner(images))
    assert not tuned.tuning.adopted
    assert "plain model" in str(tuned.tuning)


def test_a_lucky_choice_is_not_taken_for_a_gain():
    """Among 64 views of random labels, the best always looks good on the images that chose it."""
    shifts = np.arange(8) / 8
    policy = [tta.HorizontalShift(shifts), tta.VerticalShift(shifts)]
    wrapper = tta.ClassificationTTAWrapper(corner, policy)
    found = [
        tta.tune(wrapper, [(noise(100, 2, 8, 8, seed=seed), np.arange(100) % 2)], 2).tuning
        for seed in range(20)
    ]
    assert sum(one.verdict == "helps" for one in found) <= 1
    assert sum(one.adopted for one in found) <= 4
    assert abs(np.mean([one.score for one in found]) - 0.5) < 0.04


def test_one_class_can_be_favoured():
    images, labels = corners([0.6, 0.6, 0.6, 0.6])
    images[:, 2, 1, 1] += 3
    tuned = tta.tune(classifier(), [(images, labels)], 1, metric="recall:2")
    assert tuned.tuning.views == [("HorizontalFlip + VerticalFlip", 1)]


@pytest.mark.parametrize("budget", [1.05, 2])
def test_early_exit_spends_the_budget(budget):
    images, labels = corners([0.8] * 4)
    tuned = tta.tune(classifier(), [(images, labels)], budget=budget)
    used = tuned.predict(images).views_used.numpy().mean()
    assert budget - 0.01 <= used <= budget
    close(tuned.tuning.passes, used)


def test_masks_are_tuned_from_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "IN_MEMORY", 1)
    rng = np.random.default_rng(0)
    images = noise(20, 3, 12, 12)
    upright = np.linspace(0, 1, 12)[:, None] * np.reshape([-1, 0, 1], (3, 1, 1))

    def model(x):
        return np.asarray(x) + upright + rng.normal(0, 0.2, x.shape)

    data = [(part, (part + upright).argmax(1)) for part in np.split(images, 4)]
    wrapper = tta.SegmentationTTAWrapper(model, tta.aliases.d4_transform())
    tuned = tta.tune(wrapper, data, 2, cache_dir=tmp_path)
    assert tuned.tuning.views == [("plain", 1), ("HorizontalFlip", 1)]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("crop", "size"), [((), (20, 24)), ((16, 18), (16, 18))])
def test_candidates_are_distinct_and_of_one_size(crop, size):
    model, pool = Recorder(corner), tta.aliases.candidate_transform(*crop)
    tta.ClassificationTTAWrapper(model, pool)(noise(1, 3, 20, 24))
    assert model.shapes == [(1, 3, *size)] * len(pool)


def test_with_views_shares_the_model_and_nothing_else():
    wrapper = classifier(Classifier(), weights=[1, 2, 3, 4])
    other = wrapper.with_views(tta.HorizontalFlip())
    assert other.model is wrapper.model
    assert (len(other.transforms), other.weights) == (2, None)
    other.model = Classifier()
    assert other.model is not wrapper.model


@pytest.mark.parametrize(
    ("count", "mode", "options", "message"),
    [
        (4, "mean", {}, "5 images or more"),
        (9, "mean", {"max_views": 0}, "max_views"),
        (9, "mean", {"budget": 0.5}, "budget"),
        (9, "max", {"budget": 2}, "budget"),
    ],
)
def test_bad_options_are_named(count, mode, options, message):
    with pytest.raises(ValueError, match=message):
        tta.tune(classifier(merge_mode=mode), [corners([1] * 4, count)], **options)

import tempfile

import numpy as np
import pytest
from analysis_support import (
    FLIPS,
    classifier,
    corner,
    unwrapped,
)
from cli_support import write
from paddle import nn
from PIL import Image
from support import Classifier, Recorder, close, noise, positional, resized, save, smooth

import patta as tta
from patta.analysis import search


def corners(deviations, count=600, seed=0):
    """The plain image, its horizontal flip, its vertical one and both have noise of their own."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=count)
    errors = rng.normal(size=(count, 4, 2, 2)) * np.reshape(deviations, (2, 2))
    return (errors + np.eye(4)[labels, :, None, None]).astype("float32"), labels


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
    """Among 25 views of random labels, the best always looks good on the images that chose it."""
    shifts = np.arange(5) / 5
    policy = [tta.HorizontalShift(shifts), tta.VerticalShift(shifts)]
    wrapper = tta.ClassificationTTAWrapper(corner, policy)
    found = [
        tta.tune(wrapper, [(noise(100, 2, 5, 5, seed=seed), np.arange(100) % 2)], 2).tuning
        for seed in range(20)
    ]
    assert sum(one.verdict == "helps" for one in found) <= 1
    assert sum(one.adopted for one in found) <= 4
    assert abs(np.mean([one.score for one in found]) - 0.5) < 0.04


def test_a_named_cost_is_spent_on_a_gain_that_few_images_cannot_prove():
    adopted = np.zeros(3, int)
    for seed in range(12):
        equal, worse = ([corners([0.5, x, x, x], 25, seed)] for x in (0.6, 9))
        adopted += [
            tta.tune(classifier(), equal).tuning.adopted,
            tta.tune(classifier(), equal, max_cost=4).tuning.adopted,
            tta.tune(classifier(), worse, max_cost=4).tuning.adopted,
        ]
    assert adopted[0] + 3 <= adopted[1]
    assert adopted[2] == 0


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


@pytest.mark.parametrize("room", [1, 100_000])
def test_masks_are_tuned_from_disk(room, monkeypatch, tmp_path):
    monkeypatch.setattr(search, "IN_MEMORY", room)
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


def by_size(deviations, seed=0):
    """Reads the label from any pixel, with more or less noise at each size of input."""
    rng = np.random.default_rng(seed)

    def model(x):
        return corner(x) + rng.normal(size=x.shape[:2]) * deviations[x.shape[-1]]

    return model


def flat_images(count=600, side=8):
    labels = np.arange(count) % 4
    return np.eye(4, dtype="float32")[labels, :, None, None] + np.zeros((side, side), "f4"), labels


SCALES = [tta.HorizontalFlip(), tta.Scale([0.5, 2])]


@pytest.mark.parametrize(
    ("max_cost", "cost", "passes"), [(1, 1, 1), (2.2, 2, 2), (4, 4, 1), (8, 8, 2)]
)
def test_the_best_views_within_a_cost_are_found(max_cost, cost, passes):
    wrapper = tta.ClassificationTTAWrapper(by_size({4: 9, 8: 1.2, 16: 0.5}), SCALES)
    tuned = tta.tune(wrapper, [flat_images()], max_cost=max_cost)
    report = tta.evaluate(tuned, [flat_images()])
    assert (
        (tuned.tuning.cost, tuned.tuning.passes) == (report.cost, report.passes) == (cost, passes)
    )


def test_the_trade_of_gain_against_cost_is_shown(tmp_path):
    wrapper = tta.ClassificationTTAWrapper(by_size({4: 9, 8: 1.2, 16: 0.5}), SCALES)
    tuning = tta.tune(wrapper, [flat_images()], max_cost=8).tuning
    options = {option.cost: option for option in tuning.options}
    gains = [options[cost].gain for cost in (2, 4, 8)]
    assert gains == sorted(gains)
    assert (options[2].limit, options[8].gain) == ("max_cost=2", tuning.gain)
    report = tta.evaluate(options[4].wrapper, [flat_images()])
    assert report.cost == 4
    assert options[4].interval[0] < report.gain < options[4].interval[1]
    assert "max_cost=4" in str(tuning)
    for name in ("tuning.html", "tuning.json"):
        tuning.save(tmp_path / name)
        assert "max_cost=4" in (tmp_path / name).read_text()
    assert "image/png" in tuning._repr_html_()


def test_a_row_that_holds_up_is_what_its_limit_gives_and_the_plain_one_gains_nothing():
    outcomes = set()
    for seed in range(8):
        data = [corners([0.9, 0.9, 1.2, 1.2], 40, seed)]
        for option in tta.tune(classifier(), data, max_cost=4).tuning.options:
            limit = float(option.limit.removeprefix("max_cost="))
            again = tta.tune(classifier(), data, max_cost=limit).tuning
            assert again.views == (option.views if option.holds_up else [("plain", 1)])
            assert option.views != [("plain", 1)] or (option.gain, *option.interval) == (0, 0, 0)
            outcomes.add(option.holds_up)
    assert outcomes == {True, False}


def test_a_budget_counts_cost_and_not_passes():
    model = Recorder(lambda x: corner(x) if x.shape[-1] == 2 else np.asarray(x)[:, :, -1, -1])
    images, labels = corners([1.5, 9, 9, 0.5])
    tuned = tta.tune(
        tta.ClassificationTTAWrapper(model, tta.Scale([2])), [(images, labels)], budget=2
    )
    model.shapes.clear()
    tuned(images)
    spent = (
        sum(batch * height * width for batch, _, height, width in model.shapes) / images[:, 0].size
    )
    assert 1.95 < spent <= 2
    close([tuned.tuning.cost, tuned.tuning.passes], [spent, 1 + (spent - 1) / 4])


def test_the_centre_crop_stays_the_baseline_of_the_whole_image():
    model = by_size({6: 9, 7: 0.9, 8: 0.6, 9: 9, 10: 9})
    wrapper = tta.ClassificationTTAWrapper(model, tta.aliases.candidate_transform(7, 7))
    tuned = tta.tune(wrapper, [flat_images()], max_cost=2.7)
    assert [name for name, _ in tuned.tuning.views] == ["whole image", "HorizontalFlip"]
    report = tta.evaluate(tuned, [flat_images()])
    assert (report.views[0]["name"], report.verdict) == ("FiveCrops(centre)", "helps")
    close(report.cost, 2 * 64 / 49)


@pytest.mark.parametrize("is_saved", [False, True])
def test_views_that_a_fixed_size_model_cannot_take_are_left_out(is_saved, tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(4 * 8 * 8, 4))
    model = tta.load_model(save(model, tmp_path / "m", [None, 4, 8, 8])) if is_saved else model
    pool = tta.aliases.candidate_transform()
    tuning = tta.tune(tta.ClassificationTTAWrapper(model, pool), [flat_images(10)] * 2).tuning
    assert set(tuning.left_out) == {view.name for view in pool.views if "Scale" in view.name}
    assert tuning.candidates == len(pool) - 4
    assert "Scale(0.75)" in str(tuning)


def test_the_members_of_an_ensemble_are_chosen_too():
    members = [lambda x: -corner(x), by_size({8: 0.9}), lambda x: -corner(x), by_size({8: 0.7}, 1)]
    wrapper = tta.ClassificationTTAWrapper(tta.Ensemble(members), tta.HorizontalFlip())
    tuned = tta.tune(wrapper, [flat_images()])
    assert (tuned.tuning.members, tuned.tuning.cost) == ([1, 3], 4)
    assert list(tuned.model.models) == members[1::2]
    assert len(wrapper.model.models) == 4
    assert tta.tune(wrapper, [flat_images()], max_cost=1).tuning.members == [3]


def test_the_transforms_that_a_report_suggests_are_candidates():
    rng = np.random.default_rng(0)
    labels, light = rng.integers(2, size=400), rng.uniform(0.6, 1.4, 400)
    images = (light * (0.85 + 0.5 * labels))[:, None, None, None] + np.zeros((1, 2, 2))

    def model(x):
        return np.c_[np.full(len(x), 1.4), corner(x)]

    data = [(images[labels == 1].astype("float32"), labels[labels == 1])]
    wrapper = tta.ClassificationTTAWrapper(model, [])
    report = tta.evaluate(wrapper, data)
    assert [line["transform"] for line in report.suggestions] == ["AdjustBrightness([1.2])"]
    assert tta.tune(wrapper, data, candidates=report).tuning.views == [("AdjustBrightness(1.2)", 1)]


def test_a_pipelines_suggestions_change_the_true_colours(tmp_path):
    for index, level in enumerate(np.linspace(90, 190, 200)):
        Image.new("RGB", (2, 2), (int(level),) * 3).save(tmp_path / f"{index}.png")
    (tmp_path / "list.txt").write_text("".join(f"{index}.png 1\n" for index in range(200)))

    def model(x):
        """Its threshold is the mean, which scaling the normalised values could never cross."""
        return np.c_[np.zeros(len(x), "float32"), corner(x)[:, 0]]

    pipeline = tta.Pipeline(model, "none", task="classify", mean=0.5, std=0.25)
    report = tta.evaluate(pipeline, tmp_path / "list.txt")
    for candidates in (report, tta.AdjustBrightness([1.2])):
        tuned = tta.tune(pipeline, tmp_path / "list.txt", candidates=candidates)
        assert tuned.tuning.views == [("AdjustBrightness(1.2)", 1)]
        assert tuned(np.full((2, 2, 3), 115, "uint8")).value == 1


def test_a_report_without_suggestions_adds_no_candidates(tmp_path):
    for index in range(6):
        write(tmp_path / f"{index % 3}/{index}.png", np.full((2, 2, 3), 9, "uint8"))
    pipeline = tta.Pipeline(corner, "hflip", task="classify", mean=0.5, std=0.25)
    report = tta.evaluate(pipeline, tmp_path)
    assert (
        report.suggestions,
        tta.tune(pipeline, tmp_path, candidates=report).tuning.candidates,
    ) == ([], 2)


def test_a_bet_against_the_held_out_score_is_explained():
    found = [tta.tune(classifier(), [corners([99] * 4, 100, x)], max_cost=3) for x in range(20)]
    losing = [x.tuning.adopted and x.tuning.gain < 0 for x in found]
    assert any(losing)
    assert ["may be chance" in unwrapped(x.tuning) for x in found] == losing


def test_copies_of_a_few_images_are_no_evidence_once_they_are_grouped():
    adopted = np.zeros(2, int)
    for seed in range(12):
        images, labels = (np.repeat(x, 30, 0) for x in corners([99] * 4, 10, seed))
        for place, groups in enumerate([None, np.arange(300) // 30]):
            adopted[place] += tta.tune(
                classifier(), [(images, labels)], groups=groups
            ).tuning.adopted
    assert adopted[0] >= 6
    assert adopted[1] <= 2


def test_large_masks_are_sampled_and_the_baseline_stays_exact(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open(tmp_path / "cache", "w+b"))  # noqa: SIM115
    images = smooth(10, 5, 150, 200)
    masks = images.argmax(1)
    masks[:, :20] = 255

    def model(x):
        return np.asarray(x) + 0.3 * noise(*x.shape[1:])

    wrapper = tta.SegmentationTTAWrapper(model, FLIPS)
    tuned = tta.tune(wrapper, [(images, masks)])
    report = tta.evaluate(tuned, [(images, masks)])
    close(tuned.tuning.baseline, report.baseline, 1e-9)
    close(tuned.tuning.score, report.score, 0.005)
    assert report.gain > 0.05
    assert 0 < (tmp_path / "cache").stat().st_size < 4 * images.nbytes / 5


@pytest.mark.parametrize("classes", [1, 3])
def test_samples_of_independent_classes_keep_the_baseline_exact(classes):
    images = smooth(6, classes, 60, 70)
    masks = (images > np.median(images)).astype("uint8") * 255

    def model(x):
        return (np.asarray(x) + 0.3 * noise(*x.shape[1:]) - 0.15).clip(0, 1)

    wrapper = tta.SegmentationTTAWrapper(model, FLIPS, multi_label=True)
    data = [(images[:4], masks[:4]), (images[4:], masks[4:])]
    baseline = tta.evaluate(wrapper, data).baseline
    assert 0.1 < baseline < 1
    close(tta.tune(wrapper, data).tuning.baseline, baseline, 1e-9)


def test_masks_of_several_sizes_share_a_batch():
    images = smooth(6, 3, 20, 20)
    masks = [resized(x, (side, side)).argmax(0) for x, side in zip(images, (10, 20, 30, 60, 70, 9))]
    wrapper = tta.SegmentationTTAWrapper(positional, tta.aliases.d4_transform())
    tuning, report = (
        tta.tune(wrapper, [(images, masks)]).tuning,
        tta.evaluate(wrapper, [(images, masks)]),
    )
    close(tuning.baseline, report.baseline)
    assert tuning.adopted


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
        (9, "mean", {"max_cost": 0.5}, "max_cost"),
        (9, "mean", {"groups": [0, 1, 2] * 3}, "5 groups or more"),
        (9, "max", {"budget": 2}, "budget"),
    ],
)
def test_bad_options_are_named(count, mode, options, message):
    with pytest.raises(ValueError, match=message):
        tta.tune(classifier(merge_mode=mode), [corners([1] * 4, count)], **options)

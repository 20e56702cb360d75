import numpy as np
import pytest
from support import Recorder, close, noise, positional

import patta as tta


def names(policy):
    return [view.name for view in policy.views]


def test_compose_is_a_product_with_the_last_transform_fastest():
    policy = tta.Compose([tta.HorizontalFlip(), tta.Scale([2])])
    assert str(policy).splitlines() == [
        "Compose of 4 views:",
        "  0: plain",
        "  1: Scale(2)",
        "  2: HorizontalFlip",
        "  3: HorizontalFlip + Scale(2)",
    ]


@pytest.mark.parametrize(
    ("alias", "count"),
    [("hflip", 2), ("vflip", 2), ("flip", 4), ("d4", 8), ("five_crop", 5), ("ten_crop", 10)],
)
def test_aliases_show_distinct_views(alias, count):
    policy = getattr(tta.aliases, f"{alias}_transform")()
    shown = {t.augment_image(noise(1, 1, 16, 16)).numpy().tobytes() for t in policy}
    assert len(policy) == len(shown) == count


def test_repeated_views_run_once_and_count_in_full():
    policy = tta.Compose([tta.HorizontalFlip(), tta.VerticalFlip(), tta.Rotate90([0, 90, 180])])
    x, model = noise(1, 2, 5, 7), Recorder(positional)
    result = tta.SegmentationTTAWrapper(model, policy)(x)
    views = [t.deaugment_mask(positional(t.augment_image(x))).numpy() for t in policy]
    assert (len(policy), len(model.shapes)) == (12, 8)
    close(result, np.mean(views, 0))


def test_one_of_nests_in_compose():
    one_of = tta.OneOf([tta.VerticalFlip(), tta.Scale([2, 3])])
    assert names(one_of) == ["plain", "VerticalFlip", "Scale(2)", "Scale(3)"]
    assert names(tta.Compose([tta.HorizontalFlip(), one_of]))[5] == "HorizontalFlip + VerticalFlip"


def test_random_views_are_seeded_and_never_plain_twice():
    parts = [tta.HorizontalFlip(), tta.Rotate(limit=30)]
    first, again, other = (tta.RandomViews(parts, 20, seed) for seed in (1, 1, 2))
    angles = [recipe[1][1] for recipe in first.recipes[1:]]
    assert names(first) == names(again) != names(other)
    assert len(first) == 21
    assert len(set(angles)) == 20
    assert max(map(abs, angles)) <= 30
    assert names(tta.RandomViews([tta.HorizontalFlip()], 5)).count("plain") == 1


def test_a_random_one_of_draws_one_transform_at_a_time():
    policy = tta.RandomViews([tta.OneOf([tta.HorizontalFlip(), tta.Rotate(limit=30)])], 9)
    assert all("+" not in name for name in names(policy))


def test_a_huge_policy_is_refused_but_can_be_drawn_from():
    parts = [tta.Add(range(1000))] * 6
    with pytest.raises(ValueError, match="10,000"):
        tta.Compose(parts)
    with pytest.raises(ValueError, match="10,000"):
        tta.RandomViews(parts, 10**12)
    assert len(tta.RandomViews(parts, 3)) == 4


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("none", tta.Compose([])),
        ("hflip", tta.Compose([tta.HorizontalFlip()])),
        ("five_crop:10x12", tta.Compose([tta.FiveCrops(10, 12)])),
        ("vflip + multiscale:1/2", tta.Compose([tta.VerticalFlip(), tta.Scale([0.5], "linear")])),
    ],
)
def test_a_wrapper_takes_aliases_as_text(text, policy):
    x, wrapper = noise(1, 2, 14, 18), tta.SegmentationTTAWrapper(positional, text)
    expected = tta.SegmentationTTAWrapper(positional, policy)(x)
    other = wrapper.with_views("d4")
    close(wrapper(x), expected)
    assert len(other.transforms) == 8
    other.transforms = text
    close(other(x), expected)


def test_text_takes_a_default_crop_and_names_a_misspelt_alias():
    def shape(text):
        return next(iter(tta.aliases.from_text(text, (4, 6)))).augment_image(noise(9, 9)).shape

    assert [list(shape(text)) for text in ("ten_crop", "ten_crop:5")] == [[4, 6], [5, 5]]
    with pytest.raises(ValueError, match="Did you mean 'hflip'"):
        tta.ClassificationTTAWrapper(positional, "hflp")

"""Random policies on odd sizes, against loops written in NumPy."""

import numpy as np
import paddle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from policy_support import GEOMETRY, ODD, naive_policies, naive_views
from support import centroid, close, identity, noise, positional

import patta as tta

pytestmark = pytest.mark.filterwarnings("ignore:A view mirrors")


def weighted_mean(views, weights):
    return np.nansum(views * weights, 0) / (~np.isnan(views) * weights).sum(0)


def votes(views):
    return np.where(np.isnan(views), np.nan, views == views.max(2, keepdims=True))


def upper_median(stack):
    return paddle.sort(stack, 0)[stack.shape[0] // 2]


def naive_upper_median(views, weights):
    return np.take_along_axis(np.sort(views, 0), (~np.isnan(views)).sum(0, keepdims=True) // 2, 0)[
        0
    ]


MERGES = {
    "mean": weighted_mean,
    "sum": lambda v, w: np.nansum(v * w, 0),
    "gmean": lambda v, w: np.exp(weighted_mean(np.log(v), w)),
    "tsharpen": lambda v, w: weighted_mean(v**0.5, w),
    "vote": lambda v, w: weighted_mean(votes(v), w),
    "max": lambda v, w: np.nanmax(v, 0),
    "min": lambda v, w: np.nanmin(v, 0),
    upper_median: naive_upper_median,
}


@given(naive_policies(), ODD, ODD, st.booleans(), st.booleans())
def test_the_engine_equals_a_naive_loop_in_every_mode(parts, height, width, gradients, batched):
    x, policy = noise(2, 3, height, width), tta.Compose([transform for transform, _ in parts])
    views = np.stack(list(naive_views(parts, x)))

    def model(image):
        return paddle.to_tensor(positional(image.numpy()), stop_gradient=not gradients)

    for mode, oracle in MERGES.items():
        weights = None if mode in ("max", "min", upper_median) else 0.5 + noise(len(policy))
        wrapper = tta.SegmentationTTAWrapper(
            model,
            policy,
            mode,
            weights=weights,
            differentiable=gradients,
            max_batch=6 if batched else None,
        )
        expected = oracle(views, None if weights is None else weights.reshape(-1, 1, 1, 1, 1))
        wrong = ~np.isclose(wrapper(x).numpy(), expected, atol=1e-4, rtol=1e-4)
        assert wrong.mean() <= (0.001 if mode == "vote" else 0), mode


@given(naive_policies(), ODD, ODD)
def test_the_manual_loop_and_predict_equal_a_naive_loop(parts, height, width):
    x, policy = noise(2, 3, height, width), tta.Compose([transform for transform, _ in parts])
    views = np.stack(list(naive_views(parts, x)))
    merger = tta.base.Merger()
    for transformer, expected in zip(policy, views):
        mask = transformer.deaugment_mask(positional(transformer.augment_image(x)))
        close(mask, np.nan_to_num(expected), atol=1e-4)
        merger.append(mask, coverage=transformer.coverage())
    close(merger.result, np.nanmean(views, 0), atol=1e-4)
    close(
        tta.SegmentationTTAWrapper(positional, policy).predict(x).std,
        np.nanstd(views, 0),
        atol=1e-4,
    )


@given(
    st.lists(st.sampled_from(GEOMETRY), min_size=1, max_size=4, unique=True),
    ODD,
    ODD,
    st.tuples(st.floats(0.45, 0.55), st.floats(0.45, 0.55)),
    st.integers(0, 99),
    st.sampled_from([1, 16]),
)
def test_a_spot_comes_back_as_mask_heatmap_and_keypoint(
    parts, height, width, place, seed, multiple
):
    spot = np.array(place) * (width, height) + (2, -1)
    rows, columns = np.indices((height, width)) + 0.5
    x = np.exp(-((columns - spot[0]) ** 2 + (rows - spot[1]) ** 2) / 4).astype("float32")[
        None, None
    ]

    def model(image):
        return image, image, centroid(image)

    kinds = [tta.Mask(), tta.Heatmap(), tta.Keypoints()]
    # One view at a time, so that errors cannot cancel out.
    for view in list(tta.RandomViews(parts, 3, seed))[1:]:
        policy = tta.Views([[], view])
        wrapper = tta.TTAWrapper(model, policy, kinds, weights=[1e-6, 1], pad_to_multiple=multiple)
        mask, heatmap, points = wrapper(x)
        for found in (centroid(mask), centroid(heatmap), points.numpy()):
            close(found[0, 0], spot, atol=0.15)


WARPS = [tta.Translate([(3, -2)]), tta.Rotate([20], fill=5), tta.Zoom([0.7])]
BLENDS = [
    *(tta.Scale([0.6, 1.5], mode) for mode in ("nearest", "linear", "bicubic", "area")),
    tta.Resize([(40, 56)], interpolation="linear", align_corners=True),
    tta.Zoom([1.3]),
    tta.GaussianBlur([5]),
    tta.Sharpen([3]),
    tta.Rotate90([90]),
    tta.HorizontalShift([0.3]),
    tta.FiveCrops(),
    *WARPS,
]


@settings(max_examples=100)
@given(st.sampled_from(WARPS), st.lists(st.sampled_from(BLENDS), min_size=1, max_size=3), st.data())
def test_fill_never_bleeds_into_a_result(warp, others, data):
    parts = data.draw(st.permutations([warp, *others]))
    view = [(part, data.draw(st.sampled_from(part.params[1:] or part.params))) for part in parts]
    x = np.full((1, 1, data.draw(ODD), data.draw(ODD)), 0.6, "float32")
    gradients = data.draw(st.booleans())
    wrapper = tta.SegmentationTTAWrapper(identity, tta.Views([[], view]), differentiable=gradients)
    prediction = wrapper.predict(paddle.to_tensor(x, stop_gradient=not gradients))
    close(prediction.value.numpy(), x, atol=2e-4)


@pytest.mark.parametrize("later", [tta.Scale([1.5], "linear"), tta.Zoom([0.8])], ids=repr)
@pytest.mark.parametrize("warp", WARPS[:2], ids=repr)
def test_only_the_cells_near_fill_lose_their_vote(warp, later):
    x = np.full((1, 1, 41, 47), 0.6, "float32")
    close(tta.SegmentationTTAWrapper(identity, [warp, later])(x), x)
    both, alone = (list(tta.Compose(parts))[-1] for parts in ([warp, later], [warp]))
    assert both.coverage(size=(41, 47)).sum() > 0.85 * alone.coverage(size=(41, 47)).sum()

import tracemalloc
from itertools import product

import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paddle import nn
from support import Recorder, close, identity, noise, positional, save

import patta as tta


@pytest.mark.parametrize("side", [9, 3])
def test_a_fixed_size_model_takes_any_size(tmp_path, side):
    model = tta.load_model(save(nn.ReLU(), tmp_path / "model", [1, 2, 4, 4]))
    x = noise(2, 2, side, side)
    close(tta.Tiled(model, 4, 1)(x), x)
    close(tta.SegmentationTTAWrapper(tta.Tiled(model, 4), tta.aliases.d4_transform())(x), x)


@given(
    st.integers(1, 50),
    st.integers(1, 50),
    st.sampled_from([0, 3, 0.5, (7, 1)]),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([None, 5]),
)
def test_a_local_model_gives_its_untiled_result(height, width, overlap, stride, max_batch):
    def model(x):
        x = np.asarray(x)
        return {
            "fine": x.repeat(2, 2).repeat(2, 3),
            "ids": (x[:, 0, ::stride, ::stride] * 9).astype(int),
        }

    x = noise(2, 2, height, width)
    result = tta.Tiled(model, (8, 12), overlap, max_batch=max_batch)(x)
    for key, expected in model(x).items():
        close(result[key], expected)


def test_there_are_no_seams():
    levels = iter(np.tile([0.0, 1.0], 50))
    result = tta.Tiled(lambda x: paddle.ones_like(x) * next(levels), 64, 32)(noise(1, 1, 64, 256))
    assert np.ptp(result.numpy()) == pytest.approx(1, abs=0.01)
    assert np.abs(np.diff(result.numpy())).max() < 0.06


def test_tiles_are_batched():
    model = Recorder()
    tta.Tiled(model, 4, 0, max_batch=4)(noise(1, 1, 12, 12))
    assert [shape[0] for shape in model.shapes] == [1, 4, 4]


def test_volumes_channels_last_and_aligned_arguments():
    volume, x = noise(1, 2, 7, 9, 5), noise(1, 9, 7, 3)
    close(tta.Tiled(identity, (4, 4, 3))(volume), volume)
    tiled = tta.Tiled(lambda image, other: image + other, 4, data_format="NHWC")
    wrapper = tta.SegmentationTTAWrapper(tiled, tta.aliases.d4_transform(), data_format="NHWC")
    close(wrapper(x, tta.Spatial(2 * x)), 3 * x)


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("activation", [None, "softmax"])
def test_flips_need_memory_only_for_what_is_returned(activation, members):
    x = noise(1, 8, 400, 400)
    tiled = tta.Tiled(tta.Ensemble([identity] * members), 64, 8)
    wrapper = tta.SegmentationTTAWrapper(tiled, tta.HorizontalFlip(), activation=activation)
    for run, returned in [(wrapper, 1), (wrapper.predict, 2.5)]:
        tracemalloc.start()
        run(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < (returned + 0.3) * x.nbytes


def blended(work, x, tile, step):
    """A naive mosaic of what `work` makes of each tile."""
    bell = np.sin(np.pi * (np.arange(tile) + 0.5) / tile) ** 2
    total, weights = 0, np.zeros(x.shape[2:])
    for top, left in product(*({*range(0, n - tile, step), n - tile} for n in x.shape[2:])):
        weight = np.zeros_like(weights)
        weight[top : top + tile, left : left + tile] = np.outer(bell, bell)
        y = np.asarray(work(x[..., top : top + tile, left : left + tile]))
        margins = [(top, x.shape[2] - top - tile), (left, x.shape[3] - left - tile)]
        total += np.pad(y, [(0, 0)] * (y.ndim - 2) + margins) * weight
        weights += weight
    return total / weights


@pytest.mark.parametrize("max_batch", [None, 7])
@pytest.mark.parametrize("mode", ["mean", "max", "gmean"])
def test_each_tile_gets_the_views_and_evaluate_scores_just_that(mode, max_batch):
    def wrap(model):
        views = tta.aliases.d4_transform()
        return tta.SegmentationTTAWrapper(model, views, mode, activation="softmax")

    x = noise(2, 3, 19, 23)
    tiled, alone = wrap(tta.Tiled(positional, 8, 3, max_batch=max_batch)), wrap(positional)
    found = tiled.predict(x)
    for index in range(4):
        close(found[index], blended(lambda tile, i=index: alone.predict(tile)[i], x, 8, 5))
    assert found.views_used.tolist() == [8, 8]
    report = tta.evaluate(tiled, [(x, tiled(x))], metric=lambda y, target: -abs(y - target).max())
    assert report.score == pytest.approx(0, abs=1e-6)
    assert report.baseline < -1e-3


def test_a_model_gets_its_tile_under_views_and_padding_that_would_change_it():
    def fixed(x):
        return x.reshape([1, 1, 6, 10])

    x = noise(1, 1, 15, 22)
    for views in (tta.aliases.d4_transform(), tta.Scale([2]), tta.HorizontalFlip()):
        close(tta.SegmentationTTAWrapper(tta.Tiled(fixed, (6, 10)), views, pad_to_multiple=4)(x), x)


def test_a_member_that_needs_its_whole_tile_gets_it():
    members = tta.Ensemble([identity, lambda x: x.reshape([1, 1, 128, 128])])
    x = noise(1, 1, 9, 12)
    close(tta.SegmentationTTAWrapper(tta.Tiled(members, 128), tta.HorizontalFlip())(x), x)


def test_one_channel_has_no_entropy_if_any_tile_shows_that_it_is_no_probability():
    x = noise(1, 1, 8, 24)
    x[..., -1] = 7
    found = tta.SegmentationTTAWrapper(tta.Tiled(identity, 8), tta.HorizontalFlip()).predict(x)
    assert found.entropy is None
    close(found.value, x)


def test_what_cannot_be_tiled():
    with pytest.raises(ValueError, match="less than tile"):
        tta.Tiled(identity, 8, 8)
    with pytest.raises(ValueError, match="blends maps"):
        tta.Tiled(lambda x: x.mean([2, 3]), 8)(noise(1, 1, 9, 9))
    with pytest.raises(ValueError, match="no whole stride"):
        tta.Tiled(lambda x: x[..., 1:-1, 1:-1], 8)(noise(1, 1, 9, 9))


def test_a_small_image_gets_only_the_padding_that_the_model_needs():
    model, x = Recorder(), noise(1, 1, 32, 70)
    close(tta.Tiled(model, 4000)(x), x)
    assert model.shapes == [(1, 1, 32, 70)]
    by_fours = Recorder(lambda x: x.reshape([1, 1, -1, x.shape[3] // 4, 4]).reshape(x.shape))
    close(tta.Tiled(by_fours, 4000)(x), x)
    assert by_fours.shapes[-1] == (1, 1, 32, 96)
    close(tta.Tiled(lambda x: x.reshape([1, 1, 256, 256]), 256)(x), x)


def test_a_wrapper_takes_the_layout_of_its_tiles():
    x, tiled = noise(1, 9, 7, 3), tta.Tiled(identity, 4, data_format="NHWC")
    close(tta.SegmentationTTAWrapper(tiled, tta.aliases.d4_transform())(x), x)

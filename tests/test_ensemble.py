import copy
import tracemalloc

import numpy as np
import paddle
import pytest
from paddle import nn
from support import (
    Recorder,
    SegNet,
    blob_detector,
    blobs,
    close,
    eager,
    identity,
    load_ending_in,
    noise,
    positional,
    resized,
    save,
    softmax,
)

import patta as tta
from patta import SegmentationTTAWrapper as Segment

FLIP = tta.aliases.hflip_transform()


def squared(x):
    return positional(x) ** 2


@pytest.mark.parametrize("max_batch", [None, 4])
def test_each_members_answer_to_each_view_is_a_view_of_its_own(max_batch):
    x, models = noise(2, 3, 5, 7), [positional, squared]
    views = [softmax(model(x[..., ::way]))[..., ::way] for model in models for way in (1, -1)]
    options = {"activation": "softmax", "max_batch": max_batch}
    wrapper = Segment(tta.Ensemble(models, weights=[1, 3]), FLIP, weights=[2, 1], **options)
    mean = np.average(views, 0, [2, 1, 6, 3])
    close(wrapper(x), mean)
    close(wrapper.predict(x).std, np.average((views - mean) ** 2, 0, [2, 1, 6, 3]) ** 0.5)
    assert wrapper.predict(x).views_used.tolist() == [4, 4]
    ensemble = tta.Ensemble(models)
    close(Segment(ensemble, FLIP, "max", **options)(x), np.max(views, 0))
    close(Segment(ensemble, FLIP, lambda stack: stack[2], **options)(x), views[2])


def test_alone_it_averages_each_output_and_may_hold_another():
    def scaled(by):
        return lambda x: {"mask": x * by, "label": x.mean([2, 3]) * by}

    x = noise(2, 3, 4, 5)
    result = tta.Ensemble([scaled(1), tta.Ensemble([scaled(2), scaled(4)])])(x)
    close(result["mask"], 2 * x)
    close(result["label"], 2 * x.mean((2, 3)))


@pytest.mark.parametrize("order", [(1, 2, 4), (4, 2, 1), (2, 1, 4)], ids=str)
def test_the_result_has_the_finest_stride_of_any_member(tmp_path, order):
    x, pools = noise(1, 2, 8, 12), [nn.AvgPool2D(stride) for stride in order]
    maps = [resized(eager(pool, x).numpy(), (8, 12)) for pool in pools]
    ensemble, expected = tta.Ensemble(pools), np.mean(maps, 0)
    wrapper = Segment(ensemble, FLIP)
    close(ensemble(x), expected)
    close(wrapper(x), expected)
    close(wrapper.predict(x).std, np.std(maps, 0))
    close(Segment(ensemble, FLIP, "max", max_batch=2)(x), np.max(maps, 0))
    close(tta.load_model(tta.export(wrapper, tmp_path, [None, 2, None, None]))(x), expected)

    tiles = np.concatenate([ensemble(x[..., left : left + 4]) for left in (0, 4, 8)], -1)
    tiled = Segment(tta.Tiled(ensemble, (8, 4), 0), FLIP)
    close(tiled.model(x), tiles)
    close(tiled(x), tiles)
    for scored, target in [(wrapper, expected), (tiled, tiles)]:
        report = tta.evaluate(scored, [(x, target)], metric=lambda a, b: -np.abs(a - b).max())
        close([report.baseline, report.score], [0, 0])


@pytest.mark.parametrize(
    ("strides", "passes"), [((2, 2), [8, 8]), ((1, 2), [8, 8]), ((2, 1), [9, 9])]
)
def test_only_a_finer_later_member_costs_more_passes(strides, passes):
    members = [Recorder(nn.AvgPool2D(stride)) for stride in strides]
    Segment(tta.Ensemble(members), tta.aliases.d4_transform())(noise(1, 2, 8, 8))
    assert [len(member.shapes) for member in members] == passes


def test_detectors_are_fused_in_a_wrapper_and_in_tiles():
    x = blobs(20, 40, (1, 14, 4, 22, 12))
    ensemble = tta.Ensemble([blob_detector, lambda x: [[]] * len(x)], weights=[2, 1])
    for model in (ensemble, tta.Tiled(ensemble, 20, 10)):
        close(tta.DetectionTTAWrapper(model, FLIP)(x)[0], [[1, 0.6, 14, 4, 22, 12]])


def test_saved_members_are_merged_before_their_argmax_and_exported(tmp_path):
    nets, x = [SegNet(), SegNet()], noise(1, 3, 10, 14) * 8 - 4
    members = [
        load_ending_in(tmp_path / str(i), net, lambda y: y.argmax(1)) for i, net in enumerate(nets)
    ]
    scores = Segment(tta.Ensemble(nets), FLIP)(x)
    wrapper = Segment(tta.Ensemble(members), FLIP)
    close(wrapper(x), scores.argmax(1))
    for exported, expected in [(wrapper, wrapper(x)), (Segment(tta.Ensemble(nets), FLIP), scores)]:
        close(
            tta.load_model(tta.export(exported, tmp_path / "tta", [None, 3, None, None]))(x),
            expected,
        )


def test_probabilities_are_not_averaged_with_logits(tmp_path):
    net, x = SegNet(), noise(1, 3, 8, 8)
    soft = load_ending_in(tmp_path, copy.deepcopy(net), lambda y: nn.functional.softmax(y, 1))
    ensemble = tta.Ensemble([soft, tta.load_model(save(net, tmp_path / "logits"))])
    with pytest.raises(ValueError, match="end in logits and softmax"):
        Segment(ensemble, FLIP)(x)
    with pytest.raises(ValueError, match="may be logits"):
        Segment(tta.Ensemble([net, soft]), FLIP)(x)
    close(Segment(ensemble, FLIP, activation="softmax")(x), Segment(soft, FLIP)(x))


def test_members_that_disagree_are_named():
    ensemble = tta.Ensemble([SegNet(4), SegNet(4), SegNet(5)])
    with pytest.raises(ValueError, match="member 0 gives 4 classes, but member 2 gives 5"):
        Segment(ensemble, FLIP)(noise(1, 3, 8, 8))
    with pytest.raises(TypeError, match="not a single Layer"):
        tta.Ensemble(SegNet().body)
    with pytest.raises(ValueError, match="2 values, for 1 models"):
        tta.Ensemble([identity], weights=[1, 2])
    with pytest.raises(ValueError, match="weights have no meaning"):
        Segment(tta.Ensemble([identity, identity], weights=[1, 2]), FLIP, "max")


def test_memory_does_not_grow_with_the_members():
    def peak(count):
        wrapper = Segment(tta.Ensemble([lambda x: np.array(x)] * count), FLIP)
        x = paddle.to_tensor(noise(1, 8, 128, 128))
        tracemalloc.start()
        wrapper(x)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(20) <= 1.2 * peak(2)

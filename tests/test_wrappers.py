import copy
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from support import Recorder, SegNet, close, eager, identity, noise, positional, smooth, softmax

import patta as tta
from patta import SegmentationTTAWrapper as Segment
from patta.base import DualTransform, ImageOnlyTransform

D4, FLIP = tta.aliases.d4_transform(), tta.aliases.hflip_transform()


def test_a_training_model_runs_in_eval_mode_and_is_left_as_it_was():
    model, x = SegNet(), noise(2, 3, 8, 8)
    expected = Segment(lambda image: eager(model, image), FLIP)(x)
    model.train()
    model.body[0].eval()
    modes = [layer.training for layer in model.sublayers()]
    wrapper = Segment(model, FLIP)
    with ThreadPoolExecutor(4) as pool:
        for result in [*pool.map(wrapper, [x] * 12), Segment(model.forward, FLIP)(x)]:
            close(result, expected)
            assert result.stop_gradient
    with pytest.raises(ValueError, match="channel"):
        wrapper(noise(1, 1, 8, 8))
    assert [layer.training for layer in model.sublayers()] == modes
    assert not model.body[1]._mean.numpy().any()


def test_differentiable_keeps_the_graph():
    x = paddle.to_tensor(noise(1, 2, 5, 7), stop_gradient=False)
    Segment(lambda image: image**2, D4, differentiable=True)(x).sum().backward()
    close(x.grad, 2 * x.numpy())


@pytest.mark.parametrize("convert", [paddle.to_tensor, np.array])
def test_a_model_that_writes_to_its_input_harms_nothing(convert):
    x = convert(noise(1, 1, 4, 4))
    close(Segment(lambda image: image.scale_(2), D4)(x), 2 * noise(1, 1, 4, 4))
    close(x, noise(1, 1, 4, 4))


def test_a_model_may_reuse_its_output_buffer():
    x, buffer = noise(1, 1, 4, 4), paddle.zeros([1, 1, 4, 4])
    for mode in ("mean", "max", lambda views: views.min(0)):
        close(Segment(lambda image: paddle.assign(image, buffer), D4, mode)(x), x)


def test_numpys_float64_suits_a_float32_model():
    model, x = SegNet(), noise(1, 3, 8, 8)
    close(Segment(model, FLIP)(x.astype("float64")), Segment(model, FLIP)(x))


def test_each_output_is_undone_and_merged_by_its_kind():
    x = noise(1, 3, 4, 6)

    def model(image):
        return {"mask": image, "score": image[:, :, 0, 0], "unused": None}

    kinds = {"mask": tta.Mask(), "score": tta.Label(merge_mode="max")}
    result = tta.TTAWrapper(model, D4, kinds)(x)
    close(result["mask"], x)
    close(result["score"], x[:, :, ::3, ::5].max((2, 3)))
    skipped, mask = tta.TTAWrapper(lambda image: (0, image), D4, (None, tta.Mask()))(x)
    assert skipped is None
    close(mask, x)


@pytest.mark.parametrize(
    ("output", "key", "message"),
    [
        ({"a": 0, "b": 0}, None, "'a', 'b'"),
        ({"a": 0}, "b", "not 'b'"),
        ([0], "b", "output_names"),
        ([0], 2, "1 output"),
        (None, None, "NoneType"),
    ],
)
def test_an_output_that_is_not_there_is_named(output, key, message):
    with pytest.raises((LookupError, TypeError), match=message):
        Segment(lambda x: output, FLIP, output_mask_key=key)(noise(1, 1, 2, 2))


@pytest.mark.parametrize("shape", [(3, 4, 4), (0, 3, 4, 4)])
def test_the_image_must_be_a_batch(shape):
    with pytest.raises(ValueError, match="must be a batch"):
        Segment(identity, FLIP)(noise(*shape))


def test_an_unmarked_argument_is_untouched_and_rules_out_batching():
    x, extra = noise(1, 1, 4, 4), noise(1, 5)
    model = Recorder(lambda image, same, *, flag: image * (same is extra and flag))
    close(Segment(model, D4, max_batch=8)(x, extra, flag=True), x)
    assert len(model.shapes) == 8


@pytest.mark.parametrize("max_batch", [None, 2, 7])
def test_marked_arguments_follow_the_views(max_batch):
    x, depth, gain = noise(3, 1, 5, 7), noise(3, 5, 7, seed=1), noise(3, seed=2)
    model = Recorder(lambda image, depth, gain: depth[:, None] * gain.reshape([-1, 1, 1, 1]))
    wrapper = Segment(model, [D4, tta.Add([5])], max_batch=max_batch)
    result = wrapper(x, tta.Spatial(depth), gain=tta.PerSample(gain))
    close(result, (depth * gain[:, None, None])[:, None])
    assert max(shape[0] for shape in model.shapes) == {None: 3, 2: 2, 7: 6}[max_batch]
    with pytest.raises(ValueError, match="image's size, 5 x 7"):
        wrapper(x, tta.Spatial(depth[:, :4]), gain=tta.PerSample(gain))
    with pytest.raises(ValueError, match="each of the 3 images"):
        wrapper(x, tta.Spatial(depth), gain=tta.PerSample(gain[:2]))


def test_batching_notices_a_model_that_drops_rows():
    with pytest.raises(ValueError, match="max_batch=1"):
        Segment(lambda x: x[:1], FLIP, max_batch=2)(noise(1, 1, 2, 2))


class Mirror(DualTransform):
    identity_param = 0

    def __init__(self):
        super().__init__("times", [1, 2])

    def apply_aug_image(self, image, times):
        return image.flip(-1) if times % 2 else image

    def apply_deaug_mask(self, mask, times):
        return self.apply_aug_image(mask, times)

    def apply_deaug_keypoints(self, keypoints, times):
        keypoints[..., 0] = 1 - keypoints[..., 0] if times % 2 else keypoints[..., 0]
        return keypoints


def test_a_users_transform_is_called_for_every_view():
    x, model = noise(1, 1, 5, 7), Recorder(positional)
    close(Segment(model, Mirror())(x), Segment(positional, FLIP, weights=[2, 1])(x))
    assert len(model.shapes) == 3
    close(tta.KeypointsTTAWrapper(lambda x: np.float32([[1, 2]]), Mirror())(x), [[8 / 3, 2]])
    with pytest.raises(NotImplementedError, match="Mirror must define apply_deaug_label"):
        tta.ClassificationTTAWrapper(paddle.flatten, Mirror())(x)


def test_a_users_transform_that_forgets_to_undo_its_size_is_caught():
    class Trim(ImageOnlyTransform):
        def apply_aug_image(self, image, by):
            return image[..., by:]

    with pytest.raises(ValueError, match="same shape"):
        Segment(identity, Trim("by", [0, 1]))(noise(1, 1, 4, 4))


def test_a_subclass_that_overrides_a_hook_is_obeyed():
    class Negating(tta.HorizontalFlip):
        def apply_deaug_label(self, label, apply=False, **params):
            return -label if apply else label

    def steer(x):
        return x[:, :, 0, 0] - x[:, :, 0, -1]

    x = noise(2, 1, 3, 5)
    close(tta.ClassificationTTAWrapper(steer, Negating())(x), steer(x))
    close(Segment(identity, [Negating(), tta.Scale([2])])(x), x)
    assert [t.deaugment_label(paddle.ones([1])).item() for t in tta.Compose([Negating()])] == [
        1,
        -1,
    ]


def test_wrappers_pickle_and_copy():
    wrapper, x = Segment(SegNet(), [D4, tta.GaussianBlur([3])]), noise(1, 3, 8, 8)
    close(copy.deepcopy(wrapper)(x), wrapper(x))
    close(pickle.loads(pickle.dumps(Segment(identity, D4)))(x), x)


@pytest.mark.parametrize("method", ["forward", "predict"])
def test_memory_does_not_grow_with_the_views(method):
    def peak(views):
        wrapper = Segment(lambda x: np.asarray(x).copy(), [FLIP, tta.Add(range(views // 2))])
        x = smooth(1, 8, 128, 128)
        tracemalloc.start()
        getattr(wrapper, method)(x)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(36) <= 1.2 * peak(4)


def test_a_missing_paddle_is_explained():
    code = (
        "import sys; sys.modules['paddle'] = None; import patta; patta.__version__; patta.Compose"
    )
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "needs PaddlePaddle" in error


@pytest.mark.gpu
def test_views_share_a_call_and_stay_on_the_gpu():
    x, model = smooth(2, 3, 16, 16), Recorder()
    policy = tta.Compose([D4, tta.Rotate([20]), tta.GaussianBlur([3])])
    result = Segment(model, policy)(paddle.to_tensor(x, place=paddle.CUDAPlace(0)))
    assert result.place.is_gpu_place()
    assert max(shape[0] for shape in model.shapes) == 32
    close(
        result, Segment(identity, policy)(paddle.to_tensor(x, place=paddle.CPUPlace())), atol=0.02
    )


class Hiding(paddle.nn.Layer):
    def __init__(self, net):
        super().__init__()
        self.parts = [net]  # A plain list is no sublayer.

    def forward(self, x):
        return self.parts[0](x)


@pytest.mark.parametrize(
    "hide", [lambda net: lambda x: net(x), lambda net: lambda x: net.forward(x), Hiding]
)
def test_a_layer_that_the_model_only_calls_runs_in_eval_mode_too(hide):
    net, x = SegNet(), noise(2, 3, 8, 8)
    close(Segment(hide(net), FLIP)(x), Segment(net, FLIP)(x))
    assert all(layer.training for layer in net.sublayers(include_self=True))
    assert not net.body[1]._mean.numpy().any()
    assert not hasattr(paddle.nn.Layer, "training")


def test_a_model_may_ask_for_dropout_and_other_threads_go_on_training():
    dropout, elsewhere, x = paddle.nn.Dropout(), paddle.nn.Dropout(), np.ones((1, 1, 9, 9), "f4")

    def sampling(image):
        dropout.train()
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: elsewhere.training).result()
        return dropout(image)

    assert set(Segment(sampling, [])(x).numpy().flat) == {0, 2}


def test_a_paddle_model_is_a_model():
    net, x = SegNet(), noise(1, 3, 8, 8)
    close(Segment(paddle.Model(net), FLIP)(x), Segment(net, FLIP)(x))


def test_a_second_image_must_be_marked():
    before, after = noise(1, 3, 4, 6), noise(1, 3, 4, 6, seed=1)
    wrapper = Segment(lambda before, after: after - before, [D4, tta.Multiply([3])])
    for unmarked in (after, after[:, 0], after[0, 0], [after], [tta.Spatial(after)]):
        with pytest.raises(ValueError, match=r"Spatial.*PerSample"):
            wrapper(before, unmarked)
    close(wrapper(before, tta.Spatial(after, image=True)), 2 * (after - before))
    close(wrapper(before, tta.Spatial(after)), after - 2 * before)


def test_markers_reach_a_wrapper_inside_tiles_or_another_wrapper():
    class Doubling(Segment):
        def forward(self, *args):
            return 2 * super().forward(*args)

    x, other = noise(1, 2, 9, 7), noise(1, 2, 9, 7, seed=1)
    inner = Segment(lambda image, other: image + other, D4)
    close(tta.Tiled(inner, 4)(x, tta.Spatial(other)), x + other)
    close(Segment(inner, D4)(x, tta.Spatial(other)), x + other)
    close(Segment(Doubling(inner.model, D4), D4)(x, tta.Spatial(other)), 2 * (x + other))


def test_an_option_that_is_set_later_takes_effect():
    x, wrapper = noise(1, 2, 5, 7), Segment(positional, FLIP)
    wrapper.merge_mode = "max"
    close(wrapper(x), Segment(positional, FLIP, "max")(x))
    wrapper.weights = [3, 1]
    with pytest.raises(ValueError, match="weights have no meaning"):
        wrapper(x)
    wrapper.merge_mode = "mean"
    close(wrapper(x), Segment(positional, FLIP, weights=[3, 1])(x))
    with pytest.raises(AttributeError, match="would change nothing"):
        wrapper.threshold = 0.9


def test_coverage_travels_with_an_undone_mask():
    ones, merger = paddle.ones([1, 2, 20, 30]), tta.base.Merger()
    for view in tta.Compose([tta.Rotate([-15, 15])]):
        merger.append(view.deaugment_mask(view.augment_image(ones)))
    close(merger.result, ones)


def test_a_hook_refuses_a_keyword_that_it_does_not_know():
    with pytest.raises(ValueError, match="Did you mean 'angle'"):
        tta.Rotate90([90]).apply_aug_image(noise(1, 1, 2, 3), angles=90)


def test_a_masked_image_is_refused_unless_nothing_is_masked():
    x = noise(1, 2, 5, 7)
    for model in (Segment(positional, FLIP), tta.Tiled(positional, 4)):
        with pytest.raises(ValueError, match="masked array"):
            model(np.ma.masked_less(x, 0.5))
        close(model(np.ma.masked_less(x, -1)), model(x))


@pytest.mark.parametrize("container", [list, tuple])
def test_a_key_reaches_into_the_first_item_of_a_list(container):
    def model(x):
        return container([{"m": x, "other": 2 * x}])

    x = noise(2, 3, 4, 5)
    close(tta.SegmentationTTAWrapper(model, "d4", output_mask_key="m")(x)["m"], x)


def test_options_that_change_in_place_change_the_next_call():
    x, model = noise(1, 2, 4, 6), Recorder(lambda x: {"a": positional(x)})
    tiled = tta.Tiled(model, 6)
    wrapper = tta.TTAWrapper(tiled, "hflip", {"a": tta.Mask()}, weights=[1, 1])
    both = wrapper(x)["a"]
    wrapper.weights[1] = 0
    plain = wrapper(x)["a"]
    assert not np.allclose(both, plain)
    wrapper.outputs["a"] = tta.Mask(activation="softmax")
    close(wrapper(x)["a"], softmax(plain.numpy()))
    tiled.tile = 2
    wrapper(x)
    assert model.shapes[-1][2:] == (2, 2)


class Cramped(Recorder):
    """A model that has memory for so many images."""

    def __init__(self, room):
        super().__init__(positional)
        self.room = room

    def __call__(self, x):
        output = super().__call__(x)
        if len(x) > self.room:
            raise MemoryError("Out of memory error on GPU 0.")
        return output


@pytest.mark.parametrize("tile", [None, 6])
@pytest.mark.parametrize("room", [1, 2, 7])
def test_the_batch_is_halved_when_memory_runs_out_and_stays_so(room, tile):
    def wrapped(model, max_batch):
        return Segment(tta.Tiled(model, tile, 2) if tile else model, D4, max_batch=max_batch)

    model, x = Cramped(room), noise(3, 2, 10, 10)
    wrapper = wrapped(model, max_batch=32)
    close(wrapper(x), wrapped(positional, max_batch=1)(x))
    assert sum(shape[0] > room for shape in model.shapes) in range(1, 6)
    model.shapes.clear()
    wrapper(x)
    assert room / 3 < max(shape[0] for shape in model.shapes) <= room


def test_memory_that_is_too_short_for_one_image_is_an_error():
    with pytest.raises(MemoryError, match="GPU 0"):
        Segment(Cramped(0), D4, max_batch=32)(noise(3, 2, 4, 4))

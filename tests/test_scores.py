"""Activations, independent classes, and saved models that end in an argmax."""

import copy
import warnings

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional as F
from support import (
    EndingIn,
    Recorder,
    Replay,
    SegNet,
    close,
    eager,
    identity,
    load_ending_in,
    noise,
    save,
    softmax,
)

import patta as tta
from patta import ClassificationTTAWrapper as Classify
from patta import SegmentationTTAWrapper as Segment

FLIP, D4 = tta.aliases.hflip_transform(), tta.aliases.d4_transform()
TWO, THREE = tta.Add([1]), tta.Add([1, 2])


def flip_mean(net, x):
    return (eager(net, x).numpy() + eager(net, x[..., ::-1].copy()).numpy()[..., ::-1]) / 2


@pytest.mark.parametrize("backend", ["auto", "jit"])
@pytest.mark.parametrize(("keepdim", "dtype"), [(False, "int32"), (True, "int64")])
def test_scores_are_merged_before_a_saved_models_argmax(tmp_path, backend, keepdim, dtype):
    net, x = SegNet(), noise(2, 3, 17, 23) * 8 - 4
    model = load_ending_in(tmp_path, net, lambda y: paddle.argmax(y, 1, keepdim, dtype), backend)
    plain, merged = (
        y.argmax(1, keepdims=keepdim) for y in (eager(net, x).numpy(), flip_mean(net, x))
    )
    assert (plain != merged).mean() > 0.05
    wrapper = Segment(model, FLIP)
    exported = tta.load_model(tta.export(wrapper, tmp_path / "tta", [None, 3, None, None]))
    for found, expected in [
        (model(paddle.to_tensor(x)), plain),
        (tta.Tiled(model, (17, 23))(x), plain),
        (wrapper(x), merged),
        (wrapper.predict(x).value, merged),
        (Segment(tta.Tiled(model, (17, 23)), FLIP)(x), merged),
        (Segment(Segment(model, []), FLIP)(x), merged),
        (exported(x), merged),
    ]:
        close(found, expected)
        assert found.numpy().dtype == dtype
    close(wrapper.predict(x).entropy, Segment(net, FLIP).predict(x).entropy)


def test_an_argmax_that_is_not_over_classes_is_kept(tmp_path):
    model = load_ending_in(tmp_path, nn.ReLU(), lambda y: y.flatten(2).argmax(1))
    x = noise(1, 3, 2, 2)
    close(Classify(model, THREE)(x), x.reshape(1, 3, 4).argmax(1))


def test_ids_that_no_view_could_outvote_cost_one_pass_and_one_warning():
    model, x = Recorder(lambda x: np.asarray(x).argmax(1)), noise(1, 3, 4, 5)
    wrapper = Segment(model, FLIP)
    with pytest.warns(UserWarning, match="could not outvote"):
        close(wrapper(x), x.argmax(1))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        wrapper(x)
        assert len(model.shapes) == 2
        Segment(model, FLIP, weights=[1, 2])(x)
    assert len(model.shapes) == 4
    wrapper.model = Replay([[[1.0]]], [[[3.0]]])
    close(wrapper(noise(1, 1, 1, 1)), [[[2]]])


@pytest.mark.parametrize("name", ["softmax", "sigmoid"])
def test_a_saved_models_own_activation_is_not_applied_again(tmp_path, name):
    net, x = SegNet(), noise(1, 3, 9, 12)
    end = (lambda y: F.sigmoid(y).clip(1e-6, 1)) if name == "sigmoid" else lambda y: F.softmax(y, 1)
    fast = tta.accelerate(EndingIn(net, end))
    model = load_ending_in(tmp_path, net, end)
    expected = Segment(net, FLIP, activation=name)(x)
    for inner in (model, tta.Tiled(model, (9, 12)), Segment(net, [], activation=name), fast):
        close(Segment(inner, FLIP, activation=name)(x), expected)
    found, live = Segment(model, FLIP).predict(x), Segment(net, FLIP, activation=name).predict(x)
    close(found.agreement, live.agreement)


def test_softmax_leaves_probabilities_alone():
    scores = np.float32([[0.99997, 0.00002, 0.00001], [3, 0, 1]])
    found = Classify(lambda x: scores, FLIP, activation="softmax")(noise(2, 1, 2, 2))
    close(found, [scores[0], softmax(scores)[1]])


def test_one_pixel_that_happens_to_add_up_to_1_is_still_logits():
    x = noise(1, 2, 3, 3)
    x[0, :, 0, 0] = 0.9, 0.1
    close(Segment(identity, [], activation="softmax")(x), softmax(x))


def test_one_channel_is_foreground_above_the_threshold():
    views = [[[0.6], [0.1]], [[0.7], [0.4]], [[0.2], [0.45]]]
    x = noise(2, 1, 2, 2)
    close(Classify(Replay(*views), THREE, "vote")(x), [[2 / 3], [0]])
    close(Classify(Replay(*views), THREE, "vote", threshold=0.3)(x), [[2 / 3], [2 / 3]])
    flat = Classify(Replay(*np.squeeze(views)), THREE, threshold=0.42).predict(x)
    close(flat.agreement, [2 / 3, 2 / 3])


def test_each_of_several_classes_has_its_own_threshold():
    model, x = Replay([[0.6, 0.6, 0.1]], [[0.9, 0.9, 0.4]]), noise(1, 1, 2, 2)
    wrapper = Classify(model, TWO, "vote", multi_label=True, threshold=[0.5, 0.7, 0.5])
    close(wrapper(x), [[1, 0.5, 0]])


def test_logits_of_independent_classes_point_to_sigmoid():
    x = noise(1, 2, 3, 3) * 5
    for wrapper, image in [
        (Segment(identity, FLIP, multi_label=True), x),
        (Segment(identity, FLIP, "vote"), x[:, :1]),
    ]:
        with pytest.raises(ValueError, match=r'outside 0\.\.1.*"sigmoid"'):
            wrapper(image)
    depth = Segment(identity, FLIP).predict(x[:, :1])
    close(depth.value, x[:, :1])
    assert depth.entropy is None


def test_classes_last_are_read_from_the_graph_or_the_kind(tmp_path):
    def as_paddlers(y):
        scores = F.softmax(y, 1).transpose([0, 2, 3, 1])
        return [paddle.argmax(y, 1), scores]

    net, x = SegNet(), noise(1, 3, 9, 12)
    expected = Segment(net, D4, activation="softmax")(x).numpy().transpose(0, 2, 3, 1)
    close(
        Segment(load_ending_in(tmp_path, net, as_paddlers), D4, output_mask_key=1)(x)[1], expected
    )
    live = Segment(EndingIn(net, as_paddlers), D4, output_mask_key=1, channels_last=True)
    close(live(x)[1], expected)


def test_nan_is_no_class(tmp_path):
    x = noise(1, 3, 4, 4)
    x[0, 1, 2, 2] = np.nan
    ids = load_ending_in(tmp_path, nn.Identity(), lambda y: (y * 2).argmax(1), "jit")
    for run in (
        Segment(identity, FLIP, "vote"),
        Segment(identity, FLIP).predict,
        Segment(ids, FLIP),
    ):
        with pytest.raises(ValueError, match="NaN"):
            run(x)


def test_a_wrappers_option_is_used_or_refused():
    x = noise(1, 2, 4, 4)
    wrapper = tta.TTAWrapper(identity, FLIP, tta.Heatmap(flip_pairs=[]), activation="sigmoid")
    close(wrapper(x), 1 / (1 + np.exp(-x)))
    for kind, option in [
        (tta.Boxes(), {"merge_mode": "max"}),
        (tta.Boxes(), {"activation": "sigmoid"}),
        (tta.Keypoints(), {"activation": "softmax"}),
    ]:
        with pytest.raises(ValueError, match="does not apply"):
            tta.TTAWrapper(identity, FLIP, kind, **option)


SIGMOIDS = {
    "bare": F.sigmoid,
    "reshaped": lambda y: F.sigmoid(y).clip(1e-6, 1)[:, :1].squeeze(1),
    "resized": lambda y: F.interpolate(F.sigmoid(y), scale_factor=2, mode="bilinear"),
}


@pytest.mark.parametrize("end", SIGMOIDS.values(), ids=SIGMOIDS)
def test_a_live_or_jit_loaded_models_own_sigmoid_is_not_applied_again(tmp_path, end):
    live, x = EndingIn(SegNet(), end), noise(2, 3, 4, 4)
    expected = flip_mean(live, x)
    from_files = paddle.jit.load(str(save(copy.deepcopy(live), tmp_path / "model")))
    for model in (live, lambda x: live(x), from_files, tta.Tiled(live, 4), tta.Ensemble([live])):
        wrapper = Segment(model, FLIP, activation="sigmoid")
        close(wrapper(x), expected)
        close(wrapper(x), expected)
    for model in (live, from_files):
        wrapper = Segment(model, FLIP, activation="sigmoid")
        exported = tta.load_model(tta.export(wrapper, tmp_path / "tta", [None, 3, 4, 4]), "jit")
        close(exported(paddle.to_tensor(x)), expected)
    assert all(weight.grad is None for weight in live.parameters())


def test_a_live_sigmoid_is_found_through_a_pipeline_and_through_tiles():
    live = EndingIn(SegNet(), F.sigmoid)
    plain, named = (
        tta.Pipeline(live, FLIP, task="segment", mean=0, std=1, activation=name)
        for name in (None, "sigmoid")
    )
    x = noise(1, 3, 12, 12)
    close(named.wrapper(x), plain.wrapper(x))
    tiled, zoom = tta.Tiled(EndingIn(SegNet(), F.sigmoid), 8), tta.Zoom([2])
    close(Segment(tiled, zoom, activation="sigmoid")(x), Segment(tiled, zoom)(x))


def test_each_output_gets_the_sigmoid_that_it_lacks(tmp_path):
    conv = nn.Conv2D(3, 2, 1, weight_attr=nn.initializer.Constant(0.3))  # Its logits lie in 0..1.
    live, x = EndingIn(conv, lambda y: [y, F.sigmoid(y)]), noise(1, 3, 12, 12)
    expected = F.sigmoid(eager(conv, x))
    for model in (live, paddle.jit.load(str(save(copy.deepcopy(live), tmp_path / "model")))):
        for found in tta.TTAWrapper(model, FLIP, [tta.Mask()] * 2, activation="sigmoid")(x):
            close(found, expected)


def test_a_models_end_is_looked_up_once():
    model = Recorder(F.sigmoid)
    wrapper = Segment(model, FLIP, activation="sigmoid")
    for _ in range(3):
        wrapper(noise(2, 1, 4, 4))
    assert [shape[0] for shape in model.shapes] == [2, 1, 2, 2, 2, 2, 2]


@pytest.mark.parametrize(
    "model",
    [lambda x: 1 / (1 + np.exp(-x.numpy())), lambda x: (F.sigmoid(x) + F.sigmoid(-x)) / 2],
    ids=["numpy", "two heads"],
)
def test_a_sigmoid_on_what_may_be_probabilities_is_refused(model):
    x = noise(1, 1, 12, 12)
    with pytest.raises(ValueError, match=r"lie in 0\.\.1 already"):
        Segment(model, FLIP, activation="sigmoid")(x)
    twice = F.sigmoid(paddle.to_tensor(model(paddle.to_tensor(x))))
    close(Segment(model, FLIP, activation=F.sigmoid)(x), twice)


@pytest.mark.parametrize("options", [{"activation": "sigmoid"}, {"multi_label": True}], ids=str)
def test_an_export_keeps_its_classes_independent(tmp_path, options):
    net = SegNet() if "activation" in options else EndingIn(SegNet(), lambda y: F.sigmoid(y) ** 2)
    wrapper, x = Segment(net, FLIP, **options), noise(1, 3, 9, 12)
    model = tta.load_model(tta.export(wrapper, tmp_path, [None, 3, None, None]))
    close(Segment(model, [], activation="sigmoid")(x), wrapper(x))
    assert Segment(model, []).predict(x).entropy.shape == [1, 4, 9, 12]


def test_a_saved_models_second_output_is_exported(tmp_path):
    model, x = (
        load_ending_in(tmp_path, SegNet(), lambda y: [y.mean([2, 3]), y * 2]),
        noise(1, 3, 9, 12),
    )
    wrapper = Segment(model, FLIP, output_mask_key=1)
    close(
        tta.load_model(tta.export(wrapper, tmp_path / "tta", [None, 3, None, None]))(x),
        wrapper(x)[1],
    )

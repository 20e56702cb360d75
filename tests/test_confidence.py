import numpy as np
import paddle
import pytest
from support import Recorder, Replay, SegNet, close, eager, load_ending_in, noise, softmax

import patta as tta
from patta.wrappers import plan_of

FOUR_VIEWS = tta.Add([1, 2, 3])


def entropy(p, axis):
    return -(p * np.log(p)).sum(axis)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("given", ["logits", "probabilities", "activation"])
@pytest.mark.parametrize(("kind", "shape"), [(tta.Label, (2, 5)), (tta.Mask, (2, 5, 3, 3))])
def test_measures_equal_their_definitions(kind, shape, given, gradients):
    logits, weights = noise(4, *shape) * 4, [1, 2, 3, 4]
    p = softmax(logits, 2)
    outputs = iter(p if given == "probabilities" else logits)
    wrapper = tta.TTAWrapper(
        lambda x: paddle.to_tensor(next(outputs), stop_gradient=False),
        FOUR_VIEWS,
        kind(activation="softmax" if given == "activation" else None),
        weights=weights,
        differentiable=gradients,
    )
    result = wrapper.predict(noise(2, 1, 3, 3))
    views = logits if given == "logits" else p
    mean = np.average(views, 0, weights)
    close(result.value.numpy(), mean)
    close(result.std.numpy(), np.average((views - mean) ** 2, 0, weights) ** 0.5)
    close(result.entropy.numpy(), entropy(np.average(p, 0, weights), 1))
    close(result.agreement.numpy(), np.average(views.argmax(2) == mean.argmax(1), 0, weights))
    assert result.views_used.tolist() == [4, 4]


def test_class_ids_have_agreement_but_no_deviation():
    wrapper = tta.ClassificationTTAWrapper(Replay([0], [2], [2], [2]), FOUR_VIEWS)
    result = wrapper.predict(noise(1, 1, 2, 2))
    assert (result.value.tolist(), result.std, result.agreement.tolist()) == ([2], None, [0.75])
    close(result.entropy, [entropy(np.array([0.25, 0.75]), 0)])


def test_sigmoid_measures_each_class_alone():
    model = Replay(*[[[9.0, -9.0]]] * 3, [[-9.0, -9.0]])
    result = tta.ClassificationTTAWrapper(model, FOUR_VIEWS, activation="sigmoid").predict(
        noise(1, 1, 2, 2)
    )
    close(result.agreement, [[0.75, 1]])
    close(result.entropy, [[entropy(np.array([0.25, 0.75]), 0), 0]], atol=2e-3)


def test_keypoints_have_a_deviation_only():
    model = Replay(*([[x, 1.0]] for x in (0.0, 0.0, 2.0, 2.0)))
    result = tta.KeypointsTTAWrapper(model, FOUR_VIEWS, output_keypoints_key=0).predict(
        noise(1, 1, 2, 2)
    )
    close(result.std[0], [[1, 0]])
    assert result.entropy == result.agreement == {0: None}


def corner_logits(x, gain=6):
    return x[:, :, 0, 0] * gain


def naive_early_exit(image, threshold=0.8):
    logits = [corner_logits(np.rot90(image[None], k, (2, 3)))[0] for k in (0, 2, 1, 3)]
    for k in range(1, 5):
        mean = np.mean(logits[:k], 0)
        *_, second, best = np.sort(softmax(mean, 0))
        if best - second > threshold * (1 - k / 4) or k == 4:
            return mean, k


@pytest.mark.parametrize("extra", [(), (6,), (tta.PerSample(np.full((40, 1), 6, "float32")),)])
def test_early_exit_is_decided_per_sample(extra):
    x, model = noise(40, 3, 2, 2), Recorder(corner_logits)
    wrapper = tta.ClassificationTTAWrapper(model, tta.Rotate90([90, 180, 270]), early_exit=True)
    result = wrapper.predict(x, *extra)
    means, counts = zip(*map(naive_early_exit, x))
    close(result.value, means)
    assert result.views_used.tolist() == list(counts)
    assert len(set(counts)) == 4
    if extra != (6,):
        assert sum(shape[0] for shape in model.shapes) == sum(counts)


def test_early_exit_starts_with_the_centre_crop():
    x = np.zeros((1, 2, 5, 5), "float32")
    x[0, 1, 1, 1] = 9
    wrapper = tta.ClassificationTTAWrapper(
        corner_logits, tta.aliases.ten_crop_transform(3, 3), early_exit=True
    )
    result = wrapper.predict(x)
    assert (result.value.tolist(), result.views_used.tolist()) == ([[0, 54]], [1])


@pytest.mark.parametrize("mode", ["mean", "max", "sum"])
@pytest.mark.parametrize("given", ["logits", "probabilities", "activation"])
@pytest.mark.parametrize(("kind", "shape"), [(tta.Label, (40, 2)), (tta.Mask, (1, 2, 6, 7))])
def test_two_channels_take_a_threshold_on_the_second(kind, shape, given, mode):
    logits = noise(4, *shape) * 4 - 2
    views = logits if given == "logits" else softmax(logits, 2)
    kind = kind(mode, threshold=0.45, activation="softmax" if given == "activation" else None)
    wrapper = tta.TTAWrapper(Replay(*(logits if kind.activation else views)), FOUR_VIEWS, kind)
    (outcome,) = plan_of(wrapper).outcomes(noise(shape[0], 1, 6, 7))
    merged = views.max(0) if mode == "max" else views.mean(0)
    p = softmax(merged) if given == "logits" else merged / merged.sum(1, keepdims=True)
    assert ((p[:, 1] > 0.45) != (p[:, 1] > 0.5)).any()
    close(outcome.bound.classes.decide(outcome.mean), p[:, 1:] > 0.45)


def test_a_saved_argmax_of_two_channels_follows_the_threshold(tmp_path):
    net, x = SegNet(2), noise(1, 3, 8, 8)
    model = load_ending_in(tmp_path, net, lambda y: y.argmax(1), "jit")
    p = softmax(eager(net, x).numpy())[:, 1]
    threshold = float(np.median(p))
    close(tta.SegmentationTTAWrapper(model, "none", threshold=threshold)(x), p > threshold)


def test_early_exit_measures_the_lead_from_a_threshold():
    p = np.float32([[0.12, 0.88], [0.95, 0.05]])
    options = {"threshold": 0.9, "early_exit": True}
    wrapper = tta.ClassificationTTAWrapper(lambda x: x[:, :, 0, 0], "hflip", **options)
    assert wrapper.predict(p[..., None, None]).views_used.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("count", "threshold", "message"), [(3, 0.3, "no meaning"), (2, [0.3, 0.4], "one threshold")]
)
def test_other_exclusive_classes_refuse_a_threshold(count, threshold, message):
    model = Replay(noise(1, count))
    with pytest.raises(ValueError, match=message):
        tta.ClassificationTTAWrapper(model, "none", "vote", threshold=threshold)(noise(1, 1, 2, 2))

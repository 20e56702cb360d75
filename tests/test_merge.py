import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Replay, close, identity, noise, softmax

import patta as tta
from patta.base import Merger

IMAGE = noise(1, 1, 2, 2)
THREE_VIEWS = tta.Add([1, 2])


def merged(mode, *outputs, **options):
    merger = Merger(mode, len(outputs), **options)
    for output in outputs:
        merger.append(paddle.to_tensor(output))
    return merger.result


def test_extremes_are_per_element():
    close(merged("max", [0.1, 0.9], [0.3, 0.2]), [0.3, 0.9])
    close(merged("min", [0.1, 0.9], [0.3, 0.2]), [0.1, 0.2])


def test_gmean_neither_underflows_nor_overflows():
    close(merged("gmean", *[[0.01, 0.05, 0.5, 20]] * 36), [0.01, 0.05, 0.5, 20])
    close(merged("gmean", [0.0, 1.0], [4.0, 4.0]), [0, 2])


@pytest.mark.parametrize("mode", ["gmean", "tsharpen"])
@pytest.mark.parametrize("gradients", [False, True])
def test_negative_scores_point_to_activation(mode, gradients):
    def model(x):
        return paddle.to_tensor([[-2.0]], stop_gradient=False)

    wrapper = tta.ClassificationTTAWrapper(model, THREE_VIEWS, mode, differentiable=gradients)
    with pytest.raises(ValueError, match='activation "softmax"'):
        wrapper(IMAGE)


def test_a_merger_can_be_read_and_then_fed_again():
    merger, first = Merger("sum"), paddle.to_tensor([1.0])
    merger.append(first)
    early = merger.result
    merger.append(first)
    assert (first.item(), early.item(), merger.result.item()) == (1, 1, 2)


def test_weights():
    close(merged("mean", [0.0], [1.0], [9.0], weights=[3, 1, 0]), [0.25])
    close(merged("sum", [1.0], [1.0], weights=[3, 1]), [4])
    with pytest.raises(ValueError, match="one more"):
        merged("mean", [0.0], [1.0], weights=[1])


def test_half_precision_adds_up_in_float32():
    result = merged("mean", *[np.float16([60000, 1e-3])] * 300)
    close(result, np.float16([60000, 1e-3]).astype("float32"))


def test_shapes_never_broadcast():
    with pytest.raises(ValueError, match=r"\[1, 2\].*\[2\]"):
        merged("mean", [[1.0, 2.0]], [1.0, 2.0])
    with pytest.raises(ValueError, match="nothing to merge"):
        print(Merger().result)


@pytest.mark.parametrize("mode", ["mean", "vote"])
def test_class_ids_merge_by_majority(mode):
    result = tta.SegmentationTTAWrapper(
        Replay(*(np.full((1, 2, 2), i) for i in (0, 2, 2))), THREE_VIEWS, mode
    )(IMAGE)
    assert result.dtype == paddle.int64
    close(result, np.full((1, 2, 2), 2))


def test_class_ids_refuse_other_modes():
    with pytest.raises(ValueError, match="class ids"):
        merged("max", [1], [2])


@given(st.integers(1, 9), st.integers(0, 99))
def test_majority_equals_counting(views, seed):
    rng = np.random.default_rng(seed)
    ids, weights = rng.choice([-1, 3, 255, 10**9], (views, 20)), 2.0 ** rng.permutation(views)
    expected = [max(set(pixel), key=lambda i: weights[pixel == i].sum()) for pixel in ids.T]
    assert merged("vote", *ids, weights=weights).tolist() == expected


def test_votes_on_scores_are_shares():
    close(merged("vote", [[9.0, 0, 1]], [[0.0, 1, 0]], [[0.0, 1, 1]]), [[1 / 3, 2 / 3, 0]])


def test_one_logit_takes_sigmoid_but_not_softmax():
    def run(activation, mode="mean"):
        model = Replay([[10.0]], [[-2.0]], [[-2.0]])
        return tta.ClassificationTTAWrapper(model, THREE_VIEWS, mode, activation=activation)(IMAGE)

    close(run("sigmoid"), [[0.41]], atol=0.005)
    close(run("sigmoid", "vote"), [[1 / 3]])
    close(run(paddle.abs), [[14 / 3]])
    with pytest.raises(ValueError, match="two or more classes"):
        run("softmax")


def test_soft_voting():
    logits = noise(3, 2, 5) * 9
    wrapper = tta.ClassificationTTAWrapper(Replay(*logits), THREE_VIEWS, activation="softmax")
    close(wrapper(noise(2, 1, 2, 2)), softmax(logits, 2).mean(0))


def test_a_callable_gets_every_view_in_the_policys_order():
    wrapper = tta.SegmentationTTAWrapper(
        identity, tta.Add([5, 0, 5, 1]), lambda v: v[0] + v[2] - v[3]
    )
    close(wrapper(IMAGE), IMAGE + 9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"merge_mode": "avg"}, "merge_mode='avg'"),
        ({"activation": "softmx"}, "Did you mean 'softmax'"),
        ({"weights": [1, 1]}, "2 values"),
        ({"weights": [0, 0, 0]}, "above 0"),
        ({"weights": [1, -1, 1]}, "at least 0"),
        ({"weights": [1, 1, 1], "merge_mode": "max"}, "no meaning"),
        ({"max_batch": 0}, "max_batch"),
        ({"data_format": "HWC"}, "data_format"),
        ({"flip_pairs": [(0, 1), (1, 2)]}, "repeats"),
        ({"early_exit": True, "merge_mode": "max"}, "early_exit"),
    ],
)
def test_bad_options_raise_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        tta.ClassificationTTAWrapper(identity, THREE_VIEWS, **options)

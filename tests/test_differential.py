"""Every back end against the eager Layer. `PATTA_CHAINS=1000` makes this a long run.

Each version of Paddle saves in its own format, so the two runs of the tests cover both.
"""

import os
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from differential import (
    assert_as_the_layer,
    chain,
    compare,
    exact_chain,
    odd_shapes,
    real_images,
    untried,
    with_statistics,
)
from paddle.vision import models
from support import eager, save

import patta as tta

CHAINS = int(os.environ.get("PATTA_CHAINS", "16"))
ARCHITECTURES = ["squeezenet1_1", "shufflenet_v2_x0_25", "mobilenet_v3_small"]
if "PATTA_CHAINS" in os.environ:
    ARCHITECTURES += ["resnet18", "resnext50_32x4d", "mobilenet_v1", "mobilenet_v2", "densenet121"]
    ARCHITECTURES += ["alexnet", "vgg11", "inception_v3", "shufflenet_v2_swish"]


def shapes_for(seed):
    """The last is large in one chain of eight, as some kernels change with the size."""
    return odd_shapes(seed, 3, 8, 50) + odd_shapes(seed, 1, *(8, 50) if seed % 8 else (150, 400))


@pytest.fixture(scope="module")
def saved_chain(tmp_path_factory):
    """A chain and its prefix."""

    @cache
    def saved(make, seed):
        net = make(seed)
        try:
            return net, save(net, tmp_path_factory.mktemp("chain") / "model")
        except ValueError:
            pytest.skip("Paddle cannot work out this chain's free sides")

    return saved


def on_openvino(prefix, seed):
    """Each image with its output, for free sides and then for fixed ones. Some are declined."""
    images = list(real_images(seed, shapes_for(seed)))
    try:
        free, fixed = untried(prefix), untried(prefix, [images[-1].shape])
    except RuntimeError as refusal:  # Such a model goes to Paddle Inference.
        pytest.skip(str(refusal))
    for model, x in [*((free, x) for x in images), (fixed, images[-1])]:
        with suppress(FloatingPointError):
            yield x, model(x)


@pytest.mark.parametrize("seed", range(CHAINS))
def test_a_chain_on_openvino(saved_chain, seed):
    net, prefix = saved_chain(chain, seed)
    for x, found in on_openvino(prefix, seed):
        assert_as_the_layer(net, x, found)


@pytest.mark.parametrize("seed", range(CHAINS))
def test_a_chain_of_steps_and_integers_on_openvino(saved_chain, seed):
    net, prefix = saved_chain(exact_chain, seed)
    for x, found in on_openvino(prefix, seed):
        np.testing.assert_array_equal(found, eager(net, x))


@pytest.mark.parametrize("make", [chain, exact_chain])
@pytest.mark.parametrize("seed", range(CHAINS // 2))
@pytest.mark.filterwarnings("ignore:.*slower path")
def test_a_chain_on_paddle_inference(saved_chain, make, seed):
    net, prefix = saved_chain(make, seed)
    model = tta.load_model(prefix, "inference")
    for x in real_images(seed, shapes_for(seed)):
        if make is chain:
            assert_as_the_layer(net, x, model(x).numpy())
        else:
            np.testing.assert_array_equal(model(x), eager(net, x))


@pytest.mark.parametrize("make", [chain, exact_chain])
def test_most_calls_are_not_declined(saved_chain, make):
    answered = [len(list(on_openvino(saved_chain(make, seed)[1], seed))) for seed in (3, 4, 5)]
    assert sum(answered) >= 8


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_real_architecture(name):
    net = with_statistics(getattr(models, name)(num_classes=7))
    model = tta.accelerate(net)
    compare(net, model, odd_shapes(0, 2, 225 if name == "alexnet" else 80, 230))
    assert model.backend == "openvino"

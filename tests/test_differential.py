"""Every back end against the eager Layer. `PATTA_CHAINS=1000` makes this a long run.

Each version of Paddle saves in its own format, so the two runs of the tests cover both.
"""

import os
from contextlib import suppress
from functools import cache

import pytest
from differential import chain, compare, odd_shapes, with_statistics
from paddle.vision import models
from support import save

import patta as tta

CHAINS = int(os.environ.get("PATTA_CHAINS", "16"))
ARCHITECTURES = ["squeezenet1_1", "shufflenet_v2_x0_25", "mobilenet_v3_small"]
if "PATTA_CHAINS" in os.environ:
    ARCHITECTURES += ["resnet18", "resnext50_32x4d", "mobilenet_v1", "mobilenet_v2", "densenet121"]
    ARCHITECTURES += ["alexnet", "vgg11", "inception_v3", "shufflenet_v2_swish"]


@pytest.fixture(scope="module")
def saved_chain(tmp_path_factory):
    """A chain and its prefix, which is None if Paddle cannot work out the chain's free sides."""

    @cache
    def saved(seed):
        net = chain(seed)
        with suppress(ValueError):
            return net, save(net, tmp_path_factory.mktemp("chain") / "model")
        return net, None

    return saved


@pytest.mark.parametrize("backend", ["auto", "inference"])
@pytest.mark.parametrize("seed", range(CHAINS))
@pytest.mark.filterwarnings("ignore:.*slower path")
def test_a_generated_chain(saved_chain, seed, backend):
    net, prefix = saved_chain(seed)
    if prefix is None:
        pytest.skip("Paddle cannot save this chain")
    compare(net, tta.load_model(prefix, backend), odd_shapes(seed, 6, 8, 50), seed)


def test_most_chains_are_compared_on_a_fast_back_end(saved_chain):
    prefixes = [saved_chain(seed)[1] for seed in range(6)]
    assert [tta.load_model(prefix).backend for prefix in prefixes if prefix].count("openvino") >= 3


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_real_architecture(name):
    net = with_statistics(getattr(models, name)(num_classes=7))
    model = tta.accelerate(net)
    compare(net, model, odd_shapes(0, 2, 225 if name == "alexnet" else 80, 230))
    assert model.backend == "openvino"

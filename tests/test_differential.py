"""Every back end against the eager Layer. `PATTA_CHAINS=1000` makes this a long run.

Each version of Paddle saves in its own format, so the two runs of the tests cover both.
"""

import os
from contextlib import suppress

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


@pytest.mark.parametrize("backend", ["auto", "inference"])
@pytest.mark.parametrize("seed", range(CHAINS))
@pytest.mark.filterwarnings("ignore:.*slower path")
def test_a_generated_chain(tmp_path, seed, backend):
    net = chain(seed)
    try:
        prefix = save(net, tmp_path / "model")
    except ValueError:
        pytest.skip("Paddle cannot work out the free sides of some chains")
    compare(net, tta.load_model(prefix, backend), odd_shapes(seed, 6, 8, 50), seed)


def test_most_chains_are_compared_on_a_fast_back_end(tmp_path):
    backends = []
    for seed in range(6):
        with suppress(ValueError):
            backends.append(tta.load_model(save(chain(seed), tmp_path / str(seed))).backend)
    assert backends.count("openvino") >= 3


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_real_architecture(name):
    net = with_statistics(getattr(models, name)(num_classes=7))
    model = tta.accelerate(net)
    compare(net, model, odd_shapes(0, 2, 225 if name == "alexnet" else 80, 230))
    assert model.backend == "openvino"

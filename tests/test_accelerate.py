import numpy as np
import paddle
import pytest
from paddle import nn
from support import SegNet, close, eager, noise

import patta as tta
from patta.runtime import live


def test_one_graph_serves_every_size_of_a_snapshot():
    net = SegNet()
    fast = tta.accelerate(net)
    assert net.training
    images = [noise(1 + i % 2, 3, 9 + i, 20 - i) for i in range(6)]
    expected = [eager(net, x) for x in images]
    net.body[0].weight.set_value(net.body[0].weight * 2)
    fast.train()
    for x, y in zip(images, expected):
        close(fast(x), y)
    assert len(fast.graphs) == 1


class Structured(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(3, 2, 1)

    def forward(self, x, unused, gain=None, double=False):
        mask = self.conv(x) * gain * (2 if double else 1)
        return {"mask": mask, "again": mask, "extra": (mask.mean([2, 3]) + 1, None)}


@pytest.mark.filterwarnings("ignore:.*slower path")
def test_arguments_and_outputs_keep_their_structure():
    net, x, gain = Structured(), paddle.to_tensor(noise(2, 3, 4, 5)), paddle.to_tensor([3.0])
    fast = tta.accelerate(net)
    for double in (False, True, False):
        found, expected = (model(x, x, gain=gain, double=double) for model in (fast, net))
        close(found["mask"], expected["mask"].numpy())
        close(found["extra"][0], expected["extra"][0].numpy())
        assert found["extra"][1] is None


class SizeInPython(nn.Layer):
    def forward(self, x):
        return x * paddle.to_tensor(np.linspace(0, 1, x.shape[-1], dtype="float32"))


def test_a_layer_that_needs_its_size_gets_a_bounded_set_of_graphs(monkeypatch):
    monkeypatch.setattr(live, "KEPT_GRAPHS", 2)
    fast = tta.accelerate(SizeInPython())
    for width in (4, 5, 6, 4):
        x = noise(1, 3, 4, width)
        close(fast(x), eager(SizeInPython(), x))
    assert len(fast.graphs) == 2


class Random(nn.Layer):
    def forward(self, x):
        return x * float(np.random.default_rng().uniform(1, 1e6))


class UsesNumpy(nn.Layer):
    def forward(self, x):
        return paddle.to_tensor(np.sort(x.numpy(), axis=-1))


@pytest.mark.parametrize("layer", [Random, UsesNumpy])
def test_a_layer_that_cannot_be_converted_says_why(layer):
    with pytest.raises(ValueError, match=f"{layer.__name__} cannot be accelerated: ."):
        tta.accelerate(layer())(noise(1, 3, 4, 4))
    assert paddle.in_dynamic_mode()


def test_a_bad_input_gets_the_layers_own_error():
    fast = tta.accelerate(SegNet())
    with pytest.raises(ValueError, match="channel"):
        fast(noise(1, 2, 8, 8))
    fast(noise(1, 3, 8, 8))
    assert not fast.size_bound

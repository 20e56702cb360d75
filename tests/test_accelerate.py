import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle import nn
from support import SegNet, close, eager, noise, save

import patta as tta
from patta.models import accelerate
from patta.models.backends.sandbox import SANDBOX
from patta.models.interface import adapt


def conversions_of(net):
    """A list that gains an item each time that the Layer, or a copy of it, is converted."""
    conversions = []

    def note(*_):
        if not paddle.in_dynamic_mode():
            conversions.append(None)

    net.register_forward_pre_hook(note)
    return conversions


def test_one_graph_serves_every_size_of_a_snapshot():
    net = SegNet()
    conversions, fast = conversions_of(net), tta.accelerate(net)
    assert net.training
    images = [noise(1 + i % 2, 3, 9 + i, 20 - i) for i in range(6)]
    expected = [eager(net, x) for x in images]
    net.body[0].weight.set_value(net.body[0].weight * 2)
    fast.train()
    with pytest.warns(match=r"refresh\(\)") as caught:
        found = list(map(fast, images))
    for x, y in zip(found, expected):
        close(x, y)
    assert sum("refresh()" in str(x.message) for x in caught) == 1
    assert len(conversions) == 1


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
    monkeypatch.setattr(accelerate, "KEPT_GRAPHS", 2)
    net, is_converted = SizeInPython(), []
    conversions, fast = conversions_of(net), tta.accelerate(net)
    for width in (4, 5, 6, 5, 4):
        x = noise(1, 3, 4, width)
        conversions.clear()
        close(fast(x), eager(net, x))
        is_converted.append(bool(conversions))
    assert is_converted == [True, True, True, False, True]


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
    net = SegNet()
    conversions, fast = conversions_of(net), tta.accelerate(net)
    with pytest.raises(ValueError, match="channel"):
        fast(noise(1, 2, 8, 8))
    fast(noise(1, 3, 8, 8))
    conversions.clear()
    fast(noise(1, 3, 9, 9))
    assert not conversions


def test_threads_that_start_during_the_conversion():
    net, x = SegNet(), noise(1, 3, 16, 16)
    fast, expected = tta.accelerate(net), eager(net, x)
    with ThreadPoolExecutor(30) as pool:
        calls = []
        for _ in range(30):
            calls.append(pool.submit(lambda: fast(paddle.to_tensor(x) * 1)))
            time.sleep(0.003)
    for call in calls:
        close(call.result(), expected)


def test_a_wrapper_is_refused():
    with pytest.raises(TypeError, match="not its TTA wrapper"):
        tta.accelerate(tta.SegmentationTTAWrapper(SegNet(), tta.HorizontalFlip()))


class Keyed(nn.Layer):
    def forward(self, x):
        return x * {96: 2.0}.get(x.shape[2], 1.0)


def hooked():
    net = nn.Sequential(nn.Conv2D(3, 2, 1))
    net[0].register_forward_pre_hook(lambda _, x: x[0] * 2 if x[0].shape[2] > 80 else x[0])
    return net


@pytest.mark.parametrize("build", [Keyed, hooked])
def test_python_code_that_looks_at_a_size_is_right_at_every_size(build):
    net = build()
    fast = tta.accelerate(net)
    for height in (8, 9, 10, 11, 12, 96, 13):
        x = noise(1, 3, height, 8)
        close(fast(x), eager(net, x))


def test_other_layers_are_not_run_again_at_new_sizes():
    net, shapes = SegNet(), []
    net.register_forward_pre_hook(lambda *_: shapes.append(paddle.in_dynamic_mode()))
    fast = tta.accelerate(net)
    assert fast.backend is None
    for height in range(8, 16):
        fast(noise(1, 3, height, 8))
    assert (sum(shapes), fast.backend) == (2, "openvino")


def test_many_channels_last_are_read_from_the_graph_and_then_any_size_is_served():
    net, calls = nn.Conv2D(6, 2, 1, data_format="NHWC", bias_attr=False), []
    net.register_forward_pre_hook(lambda *_: calls.append(None))
    fast = tta.accelerate(net)
    images = [noise(1, height, 9, 6) for height in range(8, 14)]
    found = [fast(x) for x in images[:2]]
    calls.clear()
    found += [fast(x) for x in images[2:]]
    assert not calls  # Neither converted nor compared again.
    for x, y in zip(images, found):
        close(y, x @ net.weight.numpy()[:, :, 0, 0].T)


def test_a_model_names_its_required_inputs_and_its_files(tmp_path):
    class Pair(nn.Layer):
        def forward(self, before, after, scale=1):
            return (before - after) * scale

    for model in (Pair(), paddle.Model(Pair()), tta.accelerate(Pair()), tta.Tiled(Pair(), 4)):
        assert adapt(model).required_inputs() == ["before", "after"]
        assert adapt(model).saved is None
    loaded = tta.load_model(save(SegNet(), tmp_path / "model"), "jit")
    assert adapt(loaded).required_inputs() == ["x"]
    assert adapt(tta.Tiled(loaded, 4)).saved.path.parent == tmp_path
    assert adapt(tta.Ensemble([loaded, loaded])).saved is None


class Shrinking(nn.Layer):
    def forward(self, x):
        return nn.functional.interpolate(x, [int(side * 0.7) for side in x.shape[2:]])


def test_a_size_is_rounded_as_python_rounds_it():
    net = Shrinking()
    conversions, fast = conversions_of(net), tta.accelerate(net)
    # 360 * 0.7 is just below 252, and is 252 in float32.
    for size, shrunk in [((360, 480), [251, 336]), ((33, 45), [23, 31]), ((360, 480), [251, 336])]:
        x = noise(1, 1, *size)
        assert list(fast(x).shape[2:]) == shrunk
        close(fast(x), eager(net, x))
    assert len(conversions) == 2  # One for any size, and one for the size that it gets wrong.


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 4)

    def forward(self, x):
        return self.gru(x.mean(2).transpose([0, 2, 1]))[0].mean(1)


def train(net, x):
    net.train()
    optimizer = paddle.optimizer.SGD(0.5, parameters=net.parameters())
    (net(paddle.to_tensor(x)) - 1).square().mean().backward()
    optimizer.step()


@pytest.mark.filterwarnings("error:.*refresh")
@pytest.mark.parametrize("build", [SegNet, Recurrent])
def test_refresh_takes_the_weights_with_no_new_conversion(build):
    net, x = build(), noise(2, 3, 10, 12)
    conversions, fast = conversions_of(net), tta.accelerate(net)
    close(fast(x), eager(net, x))
    for _ in range(2):
        before = fast(x)
        train(net, 3 * x)
        with pytest.warns(match="refresh"):
            close(fast(x), before)
        fast.refresh()
        assert net.training
        close(fast(x), eager(net, x))
        assert not np.allclose(fast(x), before, atol=1e-3)
    assert len(conversions) == 1


def test_refresh_starts_no_trial_and_nothing_is_left_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PATTA_CACHE_DIR", str(tmp_path / "cache"))
    net, x = SegNet(), noise(1, 3, 130, 130)
    fast = tta.accelerate(net)
    fast(x)
    train(net, x)
    fast.refresh()
    monkeypatch.setattr(SANDBOX, "run", lambda *_: pytest.fail("The back end was tried again."))
    close(fast(x), eager(net, x))
    assert fast.backend == "openvino"
    assert not (tmp_path / "cache").exists()


def test_a_frozen_layer_warns_of_new_statistics_and_of_its_head():
    net = nn.Sequential(*(nn.BatchNorm2D(3) for _ in range(12)), nn.Conv2D(3, 2, 1))
    for weight in net.parameters()[:-2]:
        weight.stop_gradient = True
    x, fast = noise(2, 3, 4, 4), tta.accelerate(net)
    net(paddle.to_tensor(x))
    with pytest.warns(match="refresh"):
        fast(x)
    fast.refresh()
    net[12].bias.set_value(net[12].bias + 1)
    with pytest.warns(match="refresh"):
        fast(x)


class Tempered(nn.Layer):
    def __init__(self):
        super().__init__()
        self.head, self.temperature = nn.Conv2D(3, 2, 1), 1.0

    def forward(self, x):
        return self.head(x) / self.temperature


def test_refresh_converts_again_when_more_than_the_weights_has_changed():
    net, x = Tempered(), noise(1, 3, 4, 5)
    fast = tta.accelerate(net)
    fast(x)
    for name, value in [("temperature", 2.0), ("head", nn.Conv2D(3, 5, 1))]:
        setattr(net, name, value)
        fast.refresh()
        close(fast(x), eager(net, x))

"""What is read from a saved graph: how its outputs end, and where its input has the channels."""

import warnings
from dataclasses import replace

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional as F
from support import SegNet, close, eager, noise, save

import patta as tta
from patta.models.files import SavedModel
from patta.models.interface import adapt
from patta.models.outputs import Argmax, OutputSpec, without_argmax

LAST = [0, 2, 3, 1]

# For each name: what the model does with its logits, the spec, and the scores of a cut output.
CASES = {
    "logits": (lambda y: y, OutputSpec(None, 1), None),
    "softmax": (lambda y: F.softmax(y, 1), OutputSpec("softmax", 1), None),
    "sigmoid": (F.sigmoid, OutputSpec("sigmoid", 1), None),
    "scaled sigmoid": (lambda y: F.sigmoid(y) * 255, OutputSpec(None, 1), None),
    "softmax along rows": (lambda y: F.softmax(y, -1), OutputSpec(None, 1), None),
    "complement": (lambda y: 1 - F.sigmoid(y), OutputSpec("sigmoid", 1), None),
    "flat sigmoid": (lambda y: F.sigmoid(y).flatten(1), OutputSpec("sigmoid"), None),
    "pooled softmax": (
        lambda y: F.softmax(y.mean([2, 3], keepdim=True), 1).flatten(1),
        OutputSpec("softmax", 1),
        None,
    ),
    "cropped softmax": (lambda y: F.softmax(y, 1)[:, :, 1:], OutputSpec("softmax", 1), None),
    "some of a softmax": (lambda y: F.softmax(y, 1)[:, 1:], OutputSpec(None, 1), None),
    "flat softmax": (lambda y: F.softmax(y, 1).flatten(1), OutputSpec(), None),
    "one plane": (lambda y: F.sigmoid(y[:, :1]).squeeze(1), OutputSpec("sigmoid"), None),
    "classifier": (lambda y: F.softmax(y.mean([2, 3])), OutputSpec("softmax", 1), None),
    "transposed": (lambda y: (y * y).exp().transpose(LAST), OutputSpec(None, 3), None),
    "PaddleRS scores": (lambda y: F.softmax(y, 1).transpose(LAST), OutputSpec("softmax", 3), None),
    "resized NHWC": (
        lambda y: F.interpolate(y.transpose(LAST), [4, 4], data_format="NHWC"),
        OutputSpec(None, 3),
        None,
    ),
    "PaddleSeg": (
        lambda y: y.argmax(1, dtype="int32"),
        OutputSpec(None, 1, Argmax(1, False, "int32")),
        lambda y: y,
    ),
    "after a softmax": (
        lambda y: F.softmax(y, 1).argmax(-3, keepdim=True).squeeze(1).astype("uint8"),
        OutputSpec("softmax", 1, Argmax(1, False, "uint8")),
        lambda y: F.softmax(y, 1),
    ),
    "static PaddleSeg": (
        lambda y: paddle.assign(y.transpose(LAST).argmax(3).unsqueeze(-1)),
        OutputSpec(None, 3, Argmax(3, True, "int64")),
        lambda y: y.transpose(LAST),
    ),
    "along rows": (
        lambda y: y.argmax(3),
        OutputSpec(None, 1, Argmax(3, False, "int64")),
        lambda y: y,
    ),
    "renumbered": (lambda y: y.argmax(1) + 1, OutputSpec(), None),
    "another axis added": (lambda y: y.argmax(1).unsqueeze(3), OutputSpec(), None),
    "through bool": (lambda y: y.argmax(1).astype("bool").astype("int32"), OutputSpec(), None),
    "flattened": (lambda y: y.argmax().unsqueeze(0), OutputSpec(), None),
}


class Headed(nn.Layer):
    def __init__(self, heads):
        super().__init__()
        self.net, self.heads = SegNet(), heads

    def forward(self, x):
        logits = self.net(x)
        return [head(logits) for head in self.heads]


@pytest.fixture
def saved_as(tmp_path):
    """Each version of Paddle saves in its own format."""
    return lambda layer, *shapes: SavedModel.read(save(layer, tmp_path / "model", *shapes))


def reopen(saved):
    program, specs = without_argmax(saved.program)
    return replace(saved, program=program), [x._replace(is_linear=False) for x in specs]


def test_each_output_has_its_ending_and_gives_its_scores(saved_as):
    heads, expected, scores = zip(*CASES.values())
    layer, x = Headed(heads), noise(2, 3, 10, 14)
    logits = eager(layer.net, x)
    opened, specs = reopen(saved_as(layer))
    assert dict(zip(CASES, specs)) == dict(zip(CASES, expected))
    with opened.on_disk() as prefix:
        inferred = tta.load_model(prefix)(x)
    for outputs in (inferred, opened.jit_layer()(paddle.to_tensor(x))):
        assert len(outputs) == len(heads)
        for found, head, uncovered in zip(outputs, heads, scores):
            close(found, (uncovered or head)(logits))


def test_an_argmax_is_dropped_unless_another_output_needs_it(saved_as):
    def both(y):
        ids = y.argmax(1)
        return ids, ids + 1

    alone, _ = reopen(saved_as(Headed([lambda y: y.argmax(1)])))
    assert "argmax" not in alone.program.graph.names
    layer, x = Headed([both]), noise(1, 3, 6, 8)
    logits = eager(layer.net, x).numpy()
    scores, renumbered = reopen(saved_as(layer))[0].jit_layer()(paddle.to_tensor(x))
    close(scores, logits)
    np.testing.assert_array_equal(renumbered, logits.argmax(1) + 1)


def test_a_model_without_an_argmax_is_left_as_it_is(saved_as):
    layer = nn.Sequential(nn.Conv2D(3, 2, 1, data_format="NHWC"), nn.Sigmoid())
    saved = saved_as(layer, [None, None, None, 3])
    opened, specs = reopen(saved)
    assert opened.content == saved.content
    assert specs == [OutputSpec("sigmoid", 3)]


AFTER_A_SIGMOID = [
    lambda p: p.flatten(1),
    lambda p: p.reshape([0, -1]),
    lambda p: p.flatten(1)[:, 1:],
    lambda p: p.flatten(1).chunk(2, 1)[1],
    lambda p: p.mean([2, 3]),
    lambda p: F.max_pool2d(p, 2).flatten(1).flip(1),
    lambda p: 1 - p.flatten(1),
]


def test_a_sigmoid_is_applied_once_whatever_rearranges_it(tmp_path):
    heads = [lambda y, then=then: then(F.sigmoid(y - 2)) for then in AFTER_A_SIGMOID]
    net, x = Headed([*heads, lambda y: y.flatten(1) - 2]), noise(2, 3, 4, 4)
    *expected, logits = eager(net, x)
    prefix = save(net, tmp_path / "model", [None, 3, 4, 4])
    models = tta.load_model(prefix), paddle.jit.load(str(prefix)), tta.accelerate(net), net
    for model in models:
        wrapper = tta.TTAWrapper(model, [], [tta.Label()] * (len(heads) + 1), activation="sigmoid")
        for found, right in zip(wrapper(x), [*expected, F.sigmoid(logits)]):
            close(found, right)


def test_saved_scores_in_0_to_1_get_a_sigmoid_only_if_they_are_logits(tmp_path):
    heads = [lambda y: y * 1e-3 + 0.5, lambda y: (F.sigmoid(y) + F.sigmoid(y * 2)) / 2]
    net, x = Headed(heads), noise(1, 3, 12, 12)
    model = tta.load_model(save(net, tmp_path / "model"))
    logits, unknown = (
        tta.SegmentationTTAWrapper(model, [], output_mask_key=key, activation="sigmoid")
        for key in (0, 1)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        close(logits(x)[0], F.sigmoid(eager(net, x)[0]))
    with pytest.raises(ValueError, match="already"):
        unknown(x)


class Stem(nn.Layer):
    def __init__(self, before, data_format):
        super().__init__()
        self.before, self.conv = before, nn.Conv2D(6, 2, 1, data_format=data_format)

    def forward(self, x):
        return self.conv(self.before(x))


FIRST = [0, 3, 1, 2]

# For each name: what comes before the convolution, its format, the input's sides, and the answer.
STEMS = {
    "NHWC": (lambda x: x, "NHWC", [256, 128, 6], True),
    "normalised": (lambda x: (x / 255 - x.mean()).transpose(FIRST), "NCHW", [256, 128, 6], True),
    "padded": (lambda x: F.pad(x.transpose(FIRST), [1] * 4, "reflect"), "NCHW", [6, 6, 6], True),
    "NCHW": (lambda x: paddle.ones([1]) - x, "NCHW", [6, 6, 6], False),
    "NCHW into NHWC": (lambda x: x.transpose(LAST), "NHWC", [6, 4, 3], False),
    "joined": (lambda x: paddle.concat([x.tanh(), x], 3), "NHWC", [8, 8, 3], True),
    "reshaped": (lambda x: x.reshape([0, 6, 4, 4]), "NCHW", [4, 4, 6], None),
}


@pytest.mark.parametrize("name", STEMS)
def test_the_layout_is_read_from_the_first_convolution(tmp_path, name):
    before, data_format, sides, is_last = STEMS[name]
    prefix = save(Stem(before, data_format), tmp_path / "model", [None, *sides])
    for model in (tta.load_model(prefix, check_shape=False), paddle.jit.load(str(prefix))):
        assert adapt(model).input_specs[0].channels_last is is_last


def test_a_wrapper_with_the_other_layout_is_refused(tmp_path):
    net, x = Stem(lambda x: x, "NHWC"), noise(1, 6, 6, 6)
    model = tta.load_model(save(net, tmp_path / "model", [None, 6, 6, 6]), "jit")
    with pytest.raises(ValueError, match="data_format"):
        tta.SegmentationTTAWrapper(model, tta.HorizontalFlip())(x)
    wrapper = tta.SegmentationTTAWrapper(model, tta.HorizontalFlip(), data_format="NHWC")
    close(wrapper(x), eager(net, x))
    with pytest.raises(ValueError, match="Zoom"):
        model(paddle.ones([1, 8, 8, 6]))


class Looping(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(3, 2, 1)

    def forward(self, x):
        y = self.conv(x)
        for _ in range(paddle.shape(x)[0]):
            y = y * 2
        if x.mean() > 0.9:
            y = -y
        return y.argmax(1)


@pytest.mark.filterwarnings("ignore:.*slower path")
def test_a_graph_with_a_loop_and_a_branch_is_read_and_cut(tmp_path):
    net = Looping()
    model = tta.load_model(save(net, tmp_path / "model"), "inference")
    (spec,) = adapt(model).output_specs
    assert (spec.argmax.axis, adapt(model).input_specs[0].channels_last) == (1, False)
    for x in (noise(2, 3, 4, 5), noise(3, 3, 4, 5) + 1):
        close(model(x), eager(net, x))

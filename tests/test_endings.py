"""What `reopen` reads from the end of a saved graph, and the scores that it uncovers."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional as F
from support import SegNet, close, eager, noise, save

import patta as tta
from patta.models.endings import Argmax, Ending, reopen
from patta.models.files import SavedModel

LAST = [0, 2, 3, 1]

# For each name: what the model does with its logits, the ending, and the scores of a cut output.
CASES = {
    "logits": (lambda y: y, Ending(None, 1), None),
    "softmax": (lambda y: F.softmax(y, 1), Ending("softmax", 1), None),
    "sigmoid": (F.sigmoid, Ending("sigmoid", 1), None),
    "scaled sigmoid": (lambda y: F.sigmoid(y) * 255, Ending(None, 1), None),
    "softmax along rows": (lambda y: F.softmax(y, -1), Ending(None, 1), None),
    "one plane": (lambda y: F.sigmoid(y[:, :1]).squeeze(1), Ending("sigmoid"), None),
    "classifier": (lambda y: F.softmax(y.mean([2, 3])), Ending("softmax", 1), None),
    "transposed": (lambda y: (y * y).exp().transpose(LAST), Ending(None, 3), None),
    "PaddleRS scores": (lambda y: F.softmax(y, 1).transpose(LAST), Ending("softmax", 3), None),
    "resized NHWC": (
        lambda y: F.interpolate(y.transpose(LAST), [4, 4], data_format="NHWC"),
        Ending(None, 3),
        None,
    ),
    "PaddleSeg": (
        lambda y: y.argmax(1, dtype="int32"),
        Ending(None, 1, Argmax(1, False, "int32")),
        lambda y: y,
    ),
    "after a softmax": (
        lambda y: F.softmax(y, 1).argmax(-3, keepdim=True).squeeze(1).astype("uint8"),
        Ending("softmax", 1, Argmax(1, False, "uint8")),
        lambda y: F.softmax(y, 1),
    ),
    "static PaddleSeg": (
        lambda y: paddle.assign(y.transpose(LAST).argmax(3).unsqueeze(-1)),
        Ending(None, 3, Argmax(3, True, "int64")),
        lambda y: y.transpose(LAST),
    ),
    "along rows": (lambda y: y.argmax(3), Ending(None, 1, Argmax(3, False, "int64")), lambda y: y),
    "renumbered": (lambda y: y.argmax(1) + 1, Ending(), None),
    "another axis added": (lambda y: y.argmax(1).unsqueeze(3), Ending(), None),
    "through bool": (lambda y: y.argmax(1).astype("bool").astype("int32"), Ending(), None),
    "flattened": (lambda y: y.argmax().unsqueeze(0), Ending(), None),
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


def test_each_output_has_its_ending_and_gives_its_scores(saved_as):
    heads, expected, scores = zip(*CASES.values())
    layer, x = Headed(heads), noise(2, 3, 10, 14)
    logits = eager(layer.net, x)
    opened, endings = reopen(saved_as(layer))
    assert dict(zip(CASES, endings)) == dict(zip(CASES, expected))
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
    assert not {"1.argmax", "arg_max"} & alone.program.operators
    layer, x = Headed([both]), noise(1, 3, 6, 8)
    logits = eager(layer.net, x).numpy()
    scores, renumbered = reopen(saved_as(layer))[0].jit_layer()(paddle.to_tensor(x))
    close(scores, logits)
    np.testing.assert_array_equal(renumbered, logits.argmax(1) + 1)


def test_a_model_without_an_argmax_is_left_as_it_is(saved_as):
    layer = nn.Sequential(nn.Conv2D(3, 2, 1, data_format="NHWC"), nn.Sigmoid())
    saved = saved_as(layer, [None, None, None, 3])
    opened, endings = reopen(saved)
    assert opened is saved
    assert endings == [Ending("sigmoid", 3)]

"""However a saved model resizes, pools or divides, the fast path gives the Layer's own result."""

import warnings

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional as F
from support import PADDLE_3, close, eager, noise, save

import patta as tta

pytestmark = pytest.mark.filterwarnings("error:.*slower path")


def bilinear(y, size=None, **options):
    return F.interpolate(y, size, mode="bilinear", **options)


def to_input(y, x):
    return bilinear(y, paddle.shape(x)[2:])


def used_twice(y, x):
    full = to_input(y, x)
    return [full, F.softmax(full, 1)]


def one_size_for_two(y, x):
    size = paddle.shape(x)[2:].astype("int32")
    return [bilinear(y, size), bilinear(y * 2, size)]


def in_a_branch(y, x):
    def pooled():
        return to_input(F.adaptive_avg_pool2d(y, 4), x)

    return paddle.static.nn.cond(x.mean() > 0, pooled, lambda: to_input(y, x))


# Each end of a model, and how many of its outputs are finished outside Paddle.
ENDS = {
    "size of the input": (to_input, 1),
    "fixed size": (lambda y, x: bilinear(y, [29, 5]), 1),
    "one free side": (lambda y, x: bilinear(y, [paddle.shape(x)[2], 31]), 1),
    "fixed side of 1": (lambda y, x: bilinear(y, [1, 7]), 0),
    "whole scale": (lambda y, x: bilinear(y, scale_factor=[2, 3]), 1),
    "softmax": (lambda y, x: F.softmax(to_input(y, x), 1), 1),
    "argmax": (lambda y, x: paddle.argmax(to_input(y, x), 1, dtype="int32"), 1),
    "argmax with its axis": (lambda y, x: paddle.argmax(to_input(y, x), 1, keepdim=True), 1),
    "two heads": (lambda y, x: [to_input(y, x), y.mean([2, 3]), to_input(y * 2, x)], 2),
    "one size for two": (one_size_for_two, 2),
    "before and after": (lambda y, x: [y, to_input(y, x)], 0),
    "two sizes": (lambda y, x: [bilinear(y, [9, 9]), to_input(y, x)], 1),
    "two in a row": (lambda y, x: to_input(bilinear(y, [7, 5]), x), 1),
    "used twice": (used_twice, 0),
    "softmax along rows": (lambda y, x: F.softmax(to_input(y, x), 2), 0),
    "argmax along rows": (lambda y, x: paddle.argmax(to_input(y, x), 2), 0),
    "broken scale": (lambda y, x: bilinear(y, scale_factor=1.5), 0),
    "corners": (lambda y, x: bilinear(y, [29, 31], align_corners=True), 0),
    "no half pixel": (lambda y, x: bilinear(y, [29, 31], align_mode=1), 0),
    "nearest": (lambda y, x: F.interpolate(y, [32, 32]), 0),
    "nearest by a broken scale": (lambda y, x: F.interpolate(y, scale_factor=1.5), 0),
    "nearest by a whole scale": (lambda y, x: F.interpolate(y, scale_factor=2), 0),
    "bicubic": (lambda y, x: F.interpolate(y, [29, 31], mode="bicubic"), 0),
    "inside": (lambda y, x: F.max_pool2d(to_input(y, x), 2), 0),
    "adaptive pool": (lambda y, x: F.adaptive_avg_pool2d(y, 4), 0),
    "pyramid pool": (lambda y, x: to_input(F.adaptive_avg_pool2d(y, [8, 4]), x), 1),
    "pool over its padding": (lambda y, x: F.avg_pool2d(y, 2, ceil_mode=True, exclusive=False), 0),
    "pool over SAME": (lambda y, x: F.avg_pool2d(y, 2, 2, "SAME", exclusive=False), 0),
    "division over the batch": (lambda y, x: y.mean(0, keepdim=True) / (y.abs() + 1), 0),
    "in a branch": (in_a_branch, 0),
    "channels last": (
        lambda y, x: bilinear(y.transpose([0, 2, 3, 1]), [9, 7], data_format="NHWC"),
        0,
    ),
}


class Net(nn.Layer):
    def __init__(self, end):
        super().__init__()
        self.conv, self.end = nn.Conv2D(3, 5, 3, 2, 1), paddle.jit.not_to_static(end)

    def forward(self, x):
        return self.end(self.conv(x), x)


@pytest.mark.parametrize("name", ENDS)
def test_the_end_of_a_model(tmp_path, name):
    end, heads = ENDS[name]
    net = Net(end)
    model = tta.load_model(save(net, tmp_path / "model"))
    # The first size is one at which ways of rounding agree, so the model's own check sees nothing.
    for x in (noise(1, 3, 32, 32), noise(2, 3, 30, 13), noise(1, 3, 17, 23)):
        found, expected = (paddle.utils.flatten(y) for y in (model(x), eager(net, x)))
        assert [y.dtype for y in found] == [y.dtype for y in expected]
        for pair in zip(found, expected):
            close(*pair)
    assert len(model.runner.path.heads) == (heads if PADDLE_3 else 0)


@pytest.mark.parametrize("live", [False, True])
def test_a_side_that_shrinks_to_1_at_a_later_size(tmp_path, live):
    net = Net(lambda y, x: to_input(y, F.max_pool2d(x, 16)))
    model = tta.accelerate(net) if live else tta.load_model(save(net, tmp_path / "model"))
    for size in [(128, 128), (64, 64), (48, 160), (200, 130), (20, 64), (64, 31)]:
        x = noise(1, 3, *size)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*slower path")
            close(model(x), eager(net, x))


def test_an_output_is_not_overwritten_by_the_next_call():
    model, x = tta.accelerate(Net(to_input)), noise(1, 3, 16, 16)
    first = model(x)
    kept = np.array(first)
    model(x + 1)
    close(first, kept)

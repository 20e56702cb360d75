"""However a saved model resizes, pools or divides, the fast path gives the Layer's own result."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional as F
from support import close, eager, noise, save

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


# Ways in which a model may end.
ENDS = {
    "size of the input": to_input,
    "fixed size": lambda y, x: bilinear(y, [29, 5]),
    "one free side": lambda y, x: bilinear(y, [paddle.shape(x)[2], 31]),
    "fixed side of 1": lambda y, x: bilinear(y, [1, 7]),
    "whole scale": lambda y, x: bilinear(y, scale_factor=[2, 3]),
    "softmax": lambda y, x: F.softmax(to_input(y, x), 1),
    "argmax": lambda y, x: paddle.argmax(to_input(y, x), 1, dtype="int32"),
    "argmax with its axis": lambda y, x: paddle.argmax(to_input(y, x), 1, keepdim=True),
    "two heads": lambda y, x: [to_input(y, x), y.mean([2, 3]), to_input(y * 2, x)],
    "one size for two": one_size_for_two,
    "before and after": lambda y, x: [y, to_input(y, x)],
    "two sizes": lambda y, x: [bilinear(y, [9, 9]), to_input(y, x)],
    "two in a row": lambda y, x: to_input(bilinear(y, [7, 5]), x),
    "used twice": used_twice,
    "softmax along rows": lambda y, x: F.softmax(to_input(y, x), 2),
    "argmax along rows": lambda y, x: paddle.argmax(to_input(y, x), 2),
    "broken scale": lambda y, x: bilinear(y, scale_factor=1.5),
    "corners": lambda y, x: bilinear(y, [29, 31], align_corners=True),
    "no half pixel": lambda y, x: bilinear(y, [29, 31], align_mode=1),
    "nearest": lambda y, x: F.interpolate(y, [32, 32]),
    "nearest by a broken scale": lambda y, x: F.interpolate(y, scale_factor=1.5),
    "nearest by a whole scale": lambda y, x: F.interpolate(y, scale_factor=2),
    "bicubic": lambda y, x: F.interpolate(y, [29, 31], mode="bicubic"),
    "inside": lambda y, x: F.max_pool2d(to_input(y, x), 2),
    "adaptive pool": lambda y, x: F.adaptive_avg_pool2d(y, 4),
    "pyramid pool": lambda y, x: to_input(F.adaptive_avg_pool2d(y, [8, 4]), x),
    "pool over its padding": lambda y, x: F.avg_pool2d(y, 2, ceil_mode=True, exclusive=False),
    "pool over SAME": lambda y, x: F.avg_pool2d(y, 2, 2, "SAME", exclusive=False),
    "division over the batch": lambda y, x: y.mean(0, keepdim=True) / (y.abs() + 1),
    "in a branch": in_a_branch,
    "channels last": lambda y, x: bilinear(y.transpose([0, 2, 3, 1]), [9, 7], data_format="NHWC"),
}

NOT_FOR_OPENVINO = (
    "bicubic",
    "pool over its padding",
    "pool over SAME",
    "in a branch",
    "channels last",
)


class Net(nn.Layer):
    def __init__(self, end):
        super().__init__()
        self.conv, self.end = nn.Conv2D(3, 5, 3, 2, 1), paddle.jit.not_to_static(end)

    def forward(self, x):
        return self.end(self.conv(x), x)


@pytest.mark.parametrize("name", ENDS)
@pytest.mark.parametrize("backend", ["auto", "inference"])
def test_the_end_of_a_model(tmp_path, name, backend):
    net = Net(ENDS[name])
    model = tta.load_model(save(net, tmp_path / "model"), backend)
    for x in (noise(1, 3, 32, 32), noise(2, 3, 30, 13), noise(1, 3, 17, 23)):
        found, expected = (paddle.utils.flatten(y) for y in (model(x), eager(net, x)))
        assert [y.dtype for y in found] == [y.dtype for y in expected]
        for pair in zip(found, expected):
            close(*pair)
    is_refused = backend == "inference" or name in NOT_FOR_OPENVINO
    assert model.backend == ("inference" if is_refused else "openvino")


@pytest.mark.parametrize("live", [False, True])
def test_a_side_that_shrinks_to_1_at_a_later_size(tmp_path, live):
    net = Net(lambda y, x: to_input(y, F.max_pool2d(x, 16)))
    model = tta.accelerate(net) if live else tta.load_model(save(net, tmp_path / "model"))
    for size in [(128, 128), (64, 64), (48, 160), (200, 130), (20, 64), (64, 31)]:
        x = noise(1, 3, *size)
        close(model(x), eager(net, x))


def test_an_output_is_not_overwritten_by_the_next_call():
    model, x = tta.accelerate(Net(to_input)), noise(1, 3, 16, 16)
    first = model(x)
    kept = np.array(first)
    model(x + 1)
    close(first, kept)

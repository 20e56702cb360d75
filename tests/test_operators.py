"""OpenVINO gives the eager Layer's numbers, or else refuses the graph or declines the call.

No trial stands between the two here, as a trial sees only some sizes and values.
"""

import json

import numpy as np
import paddle
import pytest
from differential import Link, over, untried
from paddle import nn
from paddle.nn import functional as F
from paddle.nn.quant import format as linear
from paddle.nn.quant import quant_layers
from support import close, eager, noise, save

import patta as tta
from patta.arrays.compat import PADDLE_3
from patta.models.programs import proto

BYTES = np.arange(3 * 16 * 16, dtype="float32").reshape(1, 3, 16, 16) % 256
ROW = np.float32([[[[1, 2, 3, 4, 5]]] * 3])


def int64(x):
    return x.astype("int64")


def masked(x):
    return F.softmax(paddle.where(x > 100, paddle.full_like(x, -np.inf), x / 50), 3)


def same_after_reflection():
    convolution = nn.Conv2D(3, 4, 3, padding="SAME", dilation=2)
    return nn.Sequential(nn.Pad2D(2, "reflect"), convolution)


def stride_after_a_gate():
    gate = Link(lambda x, a: x * F.sigmoid(a(x.mean([2, 3], keepdim=True))), nn.Conv2D(3, 3, 1))
    return nn.Sequential(gate, nn.Conv2D(3, 4, 1, 2, [1, 2, 3, 1]))


def pool_after_padding(pool):
    return Link(lambda x: pool(F.pad(x, [1, 1, 1, 1]), 3, 2, ceil_mode=True))


# Each is a Layer and an input, on which OpenVINO must give the result by itself.
COMPUTED = {
    "minus infinity": (Link(masked), BYTES % 16 * 10),
    "SAME with a dilation": (same_after_reflection(), BYTES / 255),
    "padding, then a mean": (pool_after_padding(F.avg_pool2d), BYTES),
    "padding, then a maximum": (pool_after_padding(F.max_pool2d), -1 - BYTES),
    "a negative size halved": (Link(lambda x: (8 - paddle.shape(x)[2:]) // 2), noise(1, 3, 53, 9)),
    "negative integers": (Link(lambda x: int64(x) // -7 * 10 + int64(x) % 7), BYTES - 128),
    "a large product": (Link(lambda x: int64(x) * 4_000_037 - int64(x) * 4_000_036), BYTES),
    "a quotient on a step": (Link(lambda x: paddle.floor(over(x, 41))), BYTES),
    "two factors before a step": (Link(lambda x: paddle.floor(over(x - 7, 255) * 85)), BYTES),
    "logits far apart": (nn.LogSoftmax(2), BYTES),
    "a stride after a gate": (stride_after_a_gate(), BYTES / 255),
    "a norm over two axes": (nn.LayerNorm([16, 16]), BYTES),
}


@pytest.mark.parametrize("name", COMPUTED)
def test_openvino_computes_what_the_layer_does(tmp_path, name):
    net, x = COMPUTED[name]
    shape = [None, 3, 16, 16] if "norm" in name else [None, 3, None, None]
    prefix = save(net, tmp_path / "model", shape)
    for model in (untried(prefix), untried(prefix, [x.shape])):
        close(model(x), eager(net, x))


def test_nan_is_not_greater_than_anything(tmp_path):
    net = Link(lambda x: paddle.where(x > 0, x, paddle.zeros_like(x)) + (x >= 1).astype("float32"))
    close(untried(save(net, tmp_path / "model", [3]))(np.float32([np.nan, 2, -1])), [0, 3, 0])


def after_a_root():
    return nn.Sequential(Link(paddle.sqrt), nn.Conv2D(3, 2, 1), nn.ReLU6(), nn.MaxPool2D(1))


# Each is a Layer, and a factor that takes `ROW` to where OpenVINO would go wrong.
DECLINED = {
    "the root of a negative number": (after_a_root(), -1),
    "0 over 0": (Link(lambda x: F.relu6(x / x.abs())), 0),
    "the log of 0": (Link(lambda x: F.relu6(x.log() - x.log().mean())), 0),
    "an index above 2**24": (Link(lambda x: (int64(x) + 1) % 641), 2**24),
    "an int64 product": (Link(lambda x: int64(x) * int64(x)), 100_000),
    "an int64 sum": (Link(lambda x: (int64(x) + 1).sum(3)), 2**28),
    "a cast to int64": (Link(int64), 2**40),
    "a cast to bytes": (Link(lambda x: x.astype("uint8")), 100),
}


@pytest.mark.parametrize("name", DECLINED)
def test_a_call_that_would_go_wrong_is_left_to_paddle(tmp_path, name):
    net, factor = DECLINED[name]
    model = untried(save(net, tmp_path / "model"))
    close(model(ROW), eager(net, ROW))
    with pytest.raises(FloatingPointError):
        model(ROW * factor)
    close(model(ROW), eager(net, ROW))


@pytest.mark.parametrize("name", ["the root of a negative number", "0 over 0", "logits far apart"])
def test_onednn_keeps_nan_and_the_floor_of_a_log_softmax(tmp_path, name):
    net, x = COMPUTED.get(name) or (DECLINED[name][0], ROW * DECLINED[name][1])
    close(untried(save(net, tmp_path / "model"), backend="inference")(x), eager(net, x))


def test_a_loaded_model_answers_a_call_that_openvino_declines(tmp_path):
    net = nn.Sequential(Link(lambda x: (x - 2.51) / (x - 2.51).abs()), *after_a_root()[1:])
    model, declined = tta.load_model(save(net, tmp_path / "model")), ROW.copy()
    declined[0, 0, 0, 2] = 2.51
    for x in (ROW, declined, ROW):
        close(model(x), eager(net, x))
    assert model.backend == "openvino"


def test_an_int64_input_is_not_cut_to_32_bits(tmp_path):
    spec = paddle.static.InputSpec([None], "int64", "x")
    paddle.jit.save(Link(lambda x: x.flip(0)), str(tmp_path / "model"), [spec])
    model = untried(tmp_path / "model")
    assert model(np.int64([2**30 + 1, 3])).tolist() == [3, 2**30 + 1]
    with pytest.raises(FloatingPointError):
        model(np.int64([2**40, 3]))


@pytest.mark.parametrize("gather", [paddle.gather, paddle.index_select, paddle.gather_nd])
def test_an_index_out_of_range_gives_no_value(tmp_path, gather):
    shape = [None, 1] if gather is paddle.gather_nd else [None]
    net = Link(lambda x: gather(x.flatten() * 10, int64(x)))
    model = untried(save(net, tmp_path / "model", shape))
    close(model(np.float32([2, 0, 1]).reshape(3, *shape[1:])), [10, 20, 0])
    for index in (3, 10**7, -4):
        with pytest.raises(FloatingPointError):
            model(np.float32([index, 0, 1]).reshape(3, *shape[1:]))


def test_a_reversed_slice_past_the_edge(tmp_path):
    prefix = save(Link(lambda x: paddle.strided_slice(x, [0], [-7], [-20], [-1])), tmp_path, [None])
    if not PADDLE_3:
        with pytest.raises(NotImplementedError, match="reversed slice"):
            untried(prefix)
        return
    model, x = untried(prefix), noise(9)
    close(model(x), x[-7:-20:-1])
    with pytest.raises(FloatingPointError):
        model(x[:5])


def add_attribute(prefix, name):
    """Switch an option on in the first convolution."""
    path = prefix.with_suffix(".json" if PADDLE_3 else ".pdmodel")
    if PADDLE_3:
        document = json.loads(path.read_bytes())
        ops = document["program"]["regions"][0]["blocks"][0]["ops"]
        entry = {"N": name, "AT": {"#": "0.a_bool", "D": True}}
        next(op for op in ops if op["#"] == "1.conv2d")["A"].append(entry)
        path.write_text(json.dumps(document))
    else:
        program = proto.ProgramDesc.FromString(path.read_bytes())
        convolution = next(op for op in program.blocks[0].ops if op.type == "conv2d")
        convolution.attrs.add(name=name, type=proto.BOOLEAN, b=True)
        path.write_bytes(program.SerializeToString())


@pytest.mark.parametrize("name", ["fuse_relu", "from_a_later_version"])
def test_an_attribute_that_is_not_understood_is_refused(tmp_path, name):
    prefix = save(nn.Conv2D(3, 2, 1), tmp_path / "model")
    add_attribute(prefix, name)
    with pytest.raises(NotImplementedError, match=f"conv2d with {name}=True"):
        untried(prefix)


def test_an_unknown_operator_is_refused(tmp_path):
    with pytest.raises(NotImplementedError, match="the operator atan"):
        untried(save(Link(paddle.atan), tmp_path / "model"))


@pytest.mark.parametrize("switch", [False, True])
def test_the_anchors_of_ssd(tmp_path, switch):
    def anchors(x):
        options = dict.fromkeys(["flip", "clip", "min_max_aspect_ratios_order"], switch)
        cells = x[:, :, ::4, ::3]
        found = paddle.vision.ops.prior_box(cells, x, [4, 9], [8, 30], [2, 3], **options)
        return paddle.concat(found, 3)

    net, x = Link(anchors), noise(1, 3, 17, 24)
    close(untried(save(net, tmp_path / "model", x.shape))(x), eager(net, x))


def trained_with_fake_quantisers(weights):
    options = {
        "weight_quantize_type": weights,
        "activation_quantize_type": "moving_average_abs_max",
    }
    net = quant_layers.QuantizedConv2D(nn.Conv2D(3, 4, 3), **options)
    net(paddle.to_tensor(BYTES / 300))  # It learns a range that the test's input exceeds.
    return net


def linear_quantisers(scales, axis):
    kinds = linear.LinearQuanter, linear.LinearDequanter
    return nn.Sequential(*(kind(scales, [0.0] * len(scales), axis) for kind in kinds))


QUANTISED = {
    "fake, by channel": lambda: trained_with_fake_quantisers("channel_wise_abs_max"),
    "fake, by tensor": lambda: trained_with_fake_quantisers("abs_max"),
    "linear, by channel": lambda: linear_quantisers([0.3, 0.9, 2.1], 1),
    "linear, by tensor": lambda: linear_quantisers([0.3], -1),
}


@pytest.mark.parametrize("name", QUANTISED)
def test_a_quantised_model_takes_the_same_steps(tmp_path, name):
    if PADDLE_3 and "fake" in name:
        pytest.skip("Paddle 3 cannot save these layers")
    net, x = QUANTISED[name](), noise(1, 3, 9, 9) * 2 - 1
    expected = eager(net, x)
    close(untried(save(net, tmp_path / "model", x.shape))(x), expected)

"""Seeded chains of operators, and the comparison of any Layer with its own saved model."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F
from support import eager, save

import patta as tta
from patta.models.backends.candidates import Candidate
from patta.models.backends.settings import Settings
from patta.models.files import SavedModel

WIDTH = 8  # Every link takes and gives so many channels.


class Link(nn.Layer):
    """A function of a map and of some layers, which Paddle converts as it is."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.parts = paddle.jit.not_to_static(function), nn.LayerList(layers)

    def forward(self, x):
        return self.function(x, *self.parts)


def size_of(x):
    return paddle.shape(x)[2:]


def convolution(pick):
    kernel, dilation = pick(1, 3, (1, 3), 2, 5), pick(1, 1, 2)
    padding = pick("SAME", 2, [1, 2, 3, 1]) if dilation == 1 and kernel != 5 else pick(4, "SAME")
    options = {"groups": pick(1, 2, WIDTH), "bias_attr": pick(None, False)}
    return nn.Conv2D(WIDTH, WIDTH, kernel, pick(1, 1, 2), padding, dilation, **options)


def transposed(pick):
    stride = pick(1, 2)
    return nn.Conv2DTranspose(
        WIDTH, WIDTH, pick(3, 4), stride, pick(0, 1), pick(0, stride - 1), groups=pick(1, 2, WIDTH)
    )


def activation(pick):
    return pick(
        nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.3), nn.PReLU(WIDTH), nn.PReLU(), nn.ELU(0.7),
        nn.GELU(), nn.GELU(True), nn.Hardswish(), nn.Hardsigmoid(), nn.Hardtanh(), nn.Mish(),
        nn.Silu(), nn.Swish(), nn.Sigmoid(), nn.Tanh(), nn.Softmax(1), nn.LogSoftmax(1),
        nn.Dropout(0.3, mode="downscale_in_infer"), Link(lambda x: F.hardsigmoid(x, 0.2, 0.4)),
    )  # fmt: skip


def norm(pick):
    return pick(nn.BatchNorm2D(WIDTH), nn.BatchNorm2D(WIDTH), nn.GroupNorm(2, WIDTH, 0.1))


def pool(pick):
    window = {"kernel_size": 3, "stride": pick(1, 2), "padding": 1, "ceil_mode": pick(False, True)}
    exclusive = window["ceil_mode"] or pick(False, True)
    cells = pick(1, 2, (3, 5))
    return pick(
        nn.MaxPool2D(**window),
        nn.AvgPool2D(**window, exclusive=exclusive),
        nn.MaxPool2D(3, 2, "SAME"),
        Link(
            lambda x: (
                x + F.interpolate(F.adaptive_avg_pool2d(x, cells), size_of(x), mode="bilinear")
            )
        ),
    )


def padded(pick):
    """OpenVINO likes to make such padding the next layer's own."""
    amounts, fill = pick([1, 1, 1, 1], [0, 1, 0, 1], [2, 0, 1, 3]), pick(0.0, 0.0, 0.5)
    mode, ceil_mode = pick("constant", "constant", "replicate"), pick(False, True)
    layer = pick(
        convolution(pick),
        transposed(pick),
        pool(pick),
        nn.AvgPool2D(2, 2, ceil_mode=ceil_mode),
        nn.MaxPool2D(2, pick(1, 2), ceil_mode=ceil_mode),
    )
    return Link(lambda x, layer: layer(F.pad(x, amounts, mode, fill)), layer)


def resize(pick):
    mode = pick("nearest", "bilinear")
    options = pick({}, {"align_corners": True}, {"align_mode": 1}) if mode == "bilinear" else {}
    scale, size = pick(2, 1.5, 0.75, [1, 3]), pick([9, 14], [21, 6], [1, 7])

    def there_and_back(x):
        return F.interpolate(F.max_pool2d(x, 3, 3, 1), size_of(x), mode=mode, **options)

    return pick(
        Link(lambda x: F.interpolate(x, scale_factor=scale, mode=mode, **options)),
        Link(lambda x: F.interpolate(x, size, mode=mode, **options)),
        Link(there_and_back),
    )


def attention(pick):
    def attend(x, query, key, layer_norm):
        tokens = layer_norm(query(x).reshape([0, 0, -1]).transpose([0, 2, 1]))
        keys = key(x).flatten(2)[:, :, :32]
        mixed = paddle.matmul(F.softmax(paddle.matmul(tokens, keys) * 0.3), keys, transpose_y=True)
        return x + mixed.transpose([0, 2, 1]).reshape(paddle.shape(x))

    query, key = nn.Conv2D(WIDTH, WIDTH, 1), nn.Conv2D(WIDTH, WIDTH, 3, 8, 1)
    return Link(attend, query, key, nn.LayerNorm(WIDTH, 1e-3))


def branches(pick):
    return pick(
        Link(lambda x, a, b: a(x) + b(x), activation(pick), nn.Conv2D(WIDTH, WIDTH, 3, 1, 1)),
        Link(
            lambda x, a: x * F.sigmoid(a(x.mean([2, 3], keepdim=True))), nn.Conv2D(WIDTH, WIDTH, 1)
        ),
        Link(lambda x, a: a(paddle.concat([x, x.abs().sqrt()], 1)), nn.Conv2D(2 * WIDTH, WIDTH, 1)),
        Link(lambda x, a: F.pixel_shuffle(a(x), 2), nn.Conv2D(WIDTH, 4 * WIDTH, 3, 2, 1)),
    )


def arithmetic(pick):
    return Link(
        pick(
            lambda x: x.max(1, keepdim=True) / (x.abs() + 1),
            lambda x: paddle.scale(x, 0.5, 0.2, bias_after_scale=False).clip(-0.5, 2),
            lambda x: paddle.maximum(x, x.sum(3, keepdim=True) * 0.1) - x.min(2, keepdim=True),
            lambda x: (x**2 + 1).rsqrt() + paddle.sin(x),
            lambda x: F.normalize(x + 2, axis=1),
            lambda x: paddle.where(x > 0, x, x * 0.1),
            lambda x: x.cumsum(1),
        )
    )


def move(pick):
    mode = pick("constant", "replicate")
    return Link(
        pick(
            lambda x: x.transpose([0, 1, 3, 2]),
            lambda x: x.flip([1, 3]),
            lambda x: x[:, :, ::2],
            lambda x: F.pad(x, [1, 2, 0, 3], mode, 0.5)[:, :, 1:, :-1],
            lambda x: paddle.roll(x, [1, -1], [1, 3]),
            lambda x: paddle.concat(paddle.split(x, [3, -1], 1)[::-1], 1),
            lambda x: paddle.stack(x.chunk(2, 1), 2).flatten(1, 2),
            lambda x: x[:, :2].tile([1, 4, 1, 1]),
            lambda x: x.unsqueeze([1, 4]).squeeze([1, 4]) * 2,
        )
    )


LINKS = (
    convolution,
    transposed,
    activation,
    norm,
    pool,
    padded,
    resize,
    attention,
    branches,
    arithmetic,
    move,
)


def whole(x, dtype):
    return x.astype(dtype)


def over(x, divisor):
    """Paddle 3 saves `x / 41` as a product, which differs from its own eager quotient."""
    return x / paddle.full([1], divisor, "float32")


def step(pick):
    """Whole numbers fall right on these steps, so the last digit before one decides."""
    divisor, shift, dtype = pick(3, 7, 41, 255, -6), pick(0, 1, -10, 128), pick("int32", "int64")
    return Link(
        pick(
            lambda x: paddle.floor(over(x, divisor)),
            lambda x: paddle.ceil(over(x - shift, divisor)),
            lambda x: paddle.floor(over(x, 255) * abs(divisor) + 0.5),
            lambda x: paddle.floor(x * 0.1 * divisor),
            lambda x: whole(x * 0.7 + shift, dtype).astype("float32"),
            lambda x: x * (over(x, divisor) >= 1).astype("float32"),
            lambda x: paddle.where(x == shift, x + 5, paddle.sign(x - 3) * x),
            lambda x: paddle.where(x.sqrt() > 2, x, -x),
            lambda x: paddle.where(x / x < 2, x, x + 1),
        )
    )


def integers(pick):
    divisor, dtype = pick(2, 7, 641, 4099, -3), pick("int32", "int64")
    function = pick(
        lambda n: n // divisor,
        lambda n: n % divisor,
        lambda n: (n * 4099 + 1) % divisor,
        lambda n: (n * 4099 + 1) // divisor,
        lambda n: n * 65537 - n * 65536,
        lambda n: n * n,
        lambda n: n.cumsum(3) % 1000,
        lambda n: n - n.max(2, keepdim=True),
        lambda n: paddle.maximum(n * 4099 + 1, n * 4099) - n * 4098,
        lambda n: n + (20 - whole(paddle.shape(n)[2], dtype)) // 3,
        lambda n: whole(whole(n, "uint8"), dtype),
        lambda n: n + whole(n.flatten(2).argmax(2).unsqueeze([2, 3]), dtype),
    )
    return Link(lambda x: function(whole(x, dtype)).astype("float32"))


def picker(seed):
    random = np.random.default_rng(seed)
    return lambda *choices: choices[random.integers(len(choices))]


def exact_chain(seed, length=3):
    """With no sum of floats in it, this one must give the very same numbers."""
    pick = picker(seed)
    links = [pick(step, step, integers, integers, move)(pick) for _ in range(length)]
    return nn.Sequential(Link(lambda x: paddle.concat([x, 9 - x, x[:, :2]], 1)), *links)


def chain(seed, length=6):
    pick = picker(seed)
    paddle.seed(seed)
    links = [pick(convolution, activation, *LINKS)(pick) for _ in range(length)]
    return with_statistics(nn.Sequential(nn.Conv2D(3, WIDTH, 3, 1, 1), *links))


def with_statistics(net):
    """A new batch norm changes next to nothing, so an engine could drop it unnoticed."""
    for layer in net.sublayers():
        if "BatchNorm" in type(layer).__name__:
            for weight in (layer._mean, layer.bias):
                weight.set_value(paddle.uniform(weight.shape, min=-0.3, max=0.3))
            for weight in (layer._variance, layer.weight):
                weight.set_value(paddle.uniform(weight.shape, min=0.6, max=1.4))
    return net


def compare(net, model, shapes, seed=0):
    """A blank call comes first, as it would fool a check on the user's first image."""
    random = np.random.default_rng(seed)
    model(np.zeros(shapes[0], "float32"))
    for shape in shapes:
        x = random.standard_normal(shape, "float32")
        pairs = zip(*(paddle.utils.flatten(y) for y in (model(x), eager(net, x))))
        for found, expected in ((a.numpy(), b.numpy()) for a, b in pairs):
            assert found.shape == expected.shape, shape
            assert np.abs(found - expected).max() <= 3e-4 * np.abs(expected).max(), shape


def real_images(seed, shapes):
    """Noise, bytes, reflectances and signed heights in turn, each with a corner of exact zeros."""
    random = np.random.default_rng(seed)
    for index, shape in enumerate(shapes):
        limits = [None, (0, 256), (0, 10_001), (-500, 500)][(seed + index) % 4]
        x = random.integers(*limits, shape) if limits else random.standard_normal(shape)
        x[..., : shape[2] // 3, : shape[3] // 2] = 0
        yield x.astype("float32")


def assert_as_the_layer(net, x, found):
    """Large values make some chains touchy. The slack grows by what a nudge of `x` does to them."""
    nudge = np.random.default_rng(0).uniform(1 - 1e-6, 1 + 1e-6, x.shape).astype("float32")
    expected, nudged = eager(net, x).numpy(), eager(net, x * nudge).numpy()
    is_finite = np.isfinite(expected) & np.isfinite(nudged)
    largest, moved = (np.abs(y[is_finite]).max(initial=0) for y in (expected, nudged - expected))
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-4 * largest + 30 * moved)


def odd_shapes(seed, count, low, high):
    random = np.random.default_rng(seed)
    return [(1 + i % 3, 3, *random.integers(low, high, 2).tolist()) for i in range(count)]


def untried(prefix, shapes=None, backend="openvino"):
    """A saved model's first output from a fast back end, with no trial that could hide a fault."""
    saved = SavedModel.read(prefix)
    shapes = shapes or [spec.shape for spec in saved.program.inputs]
    predictor = Candidate(backend, Settings(None, 1, "fp32")).factory(saved, shapes)()
    return lambda *inputs: predictor(inputs, 1)[0]


def loaded(net, folder, backend="auto"):
    return tta.load_model(save(net, folder / "model"), backend)

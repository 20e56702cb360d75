"""Small models and inputs, and oracles that share no code with patta."""

import cv2
import numpy as np
import paddle
from paddle import nn

import patta as tta

PADDLE_3 = not paddle.__version__.startswith("2.")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, dtype="float32")


def smooth(*shape, seed=0):
    coarse = noise(*shape[:-2], 4, 5, seed=seed)
    return resized(coarse, shape[-2:])


def resized(x, size, flag=cv2.INTER_LINEAR):
    planes = [
        cv2.resize(np.ascontiguousarray(p), tuple(size[::-1]), interpolation=flag)
        for p in x.reshape(-1, *x.shape[-2:])
    ]
    return np.reshape(planes, (*x.shape[:-2], *size))


def close(found, expected, atol=1e-5):
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=atol, rtol=1e-5)


def softmax(x, axis=1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def identity(x):
    return x


def positional(x):
    """Positive scores that depend on where a pixel is, so every view gives another answer."""
    x = np.asarray(x)
    ramps = noise(x.shape[1], *x.shape[2:], seed=7)
    return (np.abs(x) + 0.1) * (0.5 + ramps)


def brightest(x):
    """The centre of each channel's brightest pixel, as [B, K, 2]."""
    x = np.asarray(x)
    rows, columns = np.divmod(x.reshape(*x.shape[:2], -1).argmax(-1), x.shape[-1])
    return np.stack([columns, rows], -1).astype("float32") + 0.5


def centroid(x):
    """Each channel's centre of mass, as [B, K, 2]."""
    x = np.asarray(x)
    rows, columns = np.indices(x.shape[-2:]) + 0.5
    mass = x.sum((-2, -1)) + 1e-9
    return np.stack([(x * at).sum((-2, -1)) / mass for at in (columns, rows)], -1).astype("float32")


def blobs(height, width, *boxes):
    x = np.zeros((1, 2, height, width), "float32")
    for label, x1, y1, x2, y2 in boxes:
        x[0, label, y1:y2, x1:x2] = 1
    return x


def blob_detector(images):
    """Boxes around the bright blobs; the channel is the class."""
    return [
        np.reshape(
            [
                (label, 0.9, x, y, x + w, y + h)
                for label, plane in enumerate(image)
                for x, y, w, h, _ in cv2.connectedComponentsWithStats(
                    (plane > 0.5).astype("uint8")
                )[2][1:]
            ],
            (-1, 6),
        )
        for image in np.asarray(images)
    ]


class Recorder:
    """A model that notes the shape of every input."""

    def __init__(self, model=identity):
        self.model, self.shapes = model, []

    def __call__(self, x, *args, **kwargs):
        self.shapes.append(tuple(x.shape))
        return self.model(x, *args, **kwargs)


class Replay:
    """A model that returns the given outputs, one for each call."""

    def __init__(self, *outputs):
        self.outputs = iter(outputs)

    def __call__(self, x):
        return np.asarray(next(self.outputs))


class SegNet(nn.Layer):
    def __init__(self, classes=4, align_corners=False, mode="bilinear"):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2D(3, 8, 3, 2, 1),
            nn.BatchNorm2D(8),
            nn.ReLU(),
            nn.Dropout(),
            nn.Conv2D(8, classes, 3, 1, 1),
        )
        self.options = {"mode": mode, "align_corners": align_corners}

    def forward(self, x):
        return nn.functional.interpolate(self.body(x), paddle.shape(x)[2:], **self.options)


class Classifier(nn.Layer):
    def __init__(self, classes=6):
        super().__init__()
        self.conv, self.head = nn.Conv2D(3, 8, 3), nn.Linear(8, classes)

    def forward(self, x):
        return self.head(nn.functional.relu(self.conv(x)).mean([2, 3]))


def save(layer, prefix, *shapes, names="xyz"):
    layer.eval()
    shapes = shapes or [[None, 3, None, None]]
    specs = [paddle.static.InputSpec(shape, "float32", name) for shape, name in zip(shapes, names)]
    paddle.jit.save(layer, str(prefix), input_spec=specs)
    return prefix


def eager(layer, *inputs):
    layer.eval()
    with paddle.no_grad():
        return layer(*map(paddle.to_tensor, inputs))


class EndingIn(nn.Layer):
    def __init__(self, net, end):
        super().__init__()
        self.net, self.end = net, end

    def forward(self, x):
        return self.end(self.net(x))


def load_ending_in(folder, net, end, backend="auto"):
    """A saved model of `end(net(x))`."""
    return tta.load_model(save(EndingIn(net, end), folder / "model"), backend)

"""A small model for each task. It is sensitive to position and colour, so every view differs."""

import functools
from typing import NamedTuple

import numpy as np

from patta.arrays.compat import paddle

from .options import OBJECTS

F = paddle.nn.functional
COUNT = 4  # Of classes, points or boxes.

# No branch here depends on a tensor, and rewriting this source would be most of the time of a save.
as_written = paddle.jit.not_to_static


class Design(NamedTuple):
    """All of a case that its model depends on."""

    task: str
    ending: str
    finds_text: bool
    has_two_dates: bool
    has_two_outputs: bool
    channels_last: bool
    scaled: bool
    has_fixed_size: bool
    seed: int

    @classmethod
    def of(cls, case, seed):
        return cls(
            task="classify" if case["task"] == "score" else case["task"],
            ending=case["ending"],
            finds_text=case["toolkit"] == "paddleocr",
            has_two_dates=bool(case["after"]),
            has_two_outputs=case["output_index"] is not None and case["task"] not in OBJECTS,
            channels_last=bool(case["channels_last"]),
            scaled=bool(case["scaled"]),
            has_fixed_size=bool(case["any_size"]),
            seed=seed,
        )


def grid(x):
    """The x and the y of each pixel's far corner."""
    ones = paddle.ones_like(x[:, :1])
    return ones.cumsum(3), ones.cumsum(2)


def peaks(features, xs, ys):
    """The x and the y around which each feature is strongest, and a score, each `[B, COUNT]`."""
    mass = paddle.exp(features)
    total = mass.sum([2, 3])
    x, y = ((mass * at).sum([2, 3]) / total for at in (xs, ys))
    return x, y, F.sigmoid(features.mean([2, 3]))


class Net(paddle.nn.Layer):
    def __init__(self, design):
        super().__init__()
        self.design, self.gain = design, 1.0
        self.conv = paddle.nn.Conv2D(3, COUNT, 3, padding=1)
        self.set_weights(design.seed)
        self.eval()

    def set_weights(self, seed):
        rng = np.random.default_rng(seed)
        for parameter in self.conv.parameters():
            parameter.set_value(rng.normal(0, 0.2, parameter.shape).astype("float32"))

    def forward(self, image):
        return self.outputs(image)

    def features(self, image, xs, ys):
        return paddle.sin(self.conv(image) * self.gain + xs * 0.05 + ys * 0.03) * 3

    @as_written
    def outputs(self, image):
        xs, ys = grid(image)
        features = self.features(image, xs, ys)
        if self.design.has_two_outputs:
            return [self.head(features, xs, ys), self.head(-features, xs, ys)]
        return self.head(features, xs, ys)

    def head(self, features, xs, ys):
        design = self.design
        if design.task == "classify":
            return self.ended(features.mean([2, 3]))
        if design.task == "keypoints":
            x, y, score = peaks(features, xs, ys)
            if design.scaled:
                x, y = x / xs.max([2, 3]), y / ys.max([2, 3])
            return paddle.stack([x, y, score], 2)
        maps = self.maps(features, xs, ys)
        return maps.transpose([0, 2, 3, 1]) if design.channels_last else maps

    def maps(self, features, xs, ys):
        task = self.design.task
        if self.design.finds_text:  # As in a real one, the sides must be multiples of 32.
            coarse = F.interpolate(F.avg_pool2d(features, 32, ceil_mode=True), scale_factor=32)
            return F.sigmoid((features - coarse)[:, :1])
        if task == "segment":
            return self.ended(features)
        if task == "pose":
            x, y, score = (each.unsqueeze([2, 3]) for each in peaks(features, xs, ys))
            return (score + 2) * paddle.exp(((xs - x).square() + (ys - y).square()) * -0.005)
        if task == "flow":
            return features[:, :2]
        return F.sigmoid(features[:, : 3 if task == "restore" else 1])

    def ended(self, logits):
        if self.design.ending == "softmax":
            return F.softmax(logits, 1)
        if self.design.ending == "sigmoid":
            return F.sigmoid(logits)
        if self.design.ending == "argmax":
            return paddle.argmax(logits, 1, dtype="int32")
        return logits

    @as_written
    def objects(self, image, im_shape, scale_factor):
        """As PaddleDetection answers: a batch's rows and their counts, in the file's pixels."""
        xs, ys = grid(image)
        x, y, score = peaks(self.features(image, xs, ys), xs, ys)
        down, across = scale_factor[:, :1], scale_factor[:, 1:]
        half_height, half_width = im_shape[:, :1] * (score * 0.2 + 0.1), im_shape[:, 1:] * 0.2
        corners = [x - half_width, y - half_height, x + half_width, y + half_height]
        if self.design.task == "rotated":
            left, top, right, bottom = corners
            corners = [left, top + 1, right - 1, top, right, bottom - 1, left + 1, bottom]
        corners = [at / (down if i % 2 else across) for i, at in enumerate(corners)]
        label = paddle.ones_like(score).cumsum(1) - 1
        rows = paddle.stack([label, score, *corners], 2).flatten(0, 1)
        counts = paddle.full_like(score[:, 0], COUNT, "int32")
        if self.design.task != "instances":
            return rows, counts
        size = (im_shape[0] / scale_factor[0] + 0.5).astype("int32")
        ys = paddle.arange(size[0], dtype="int32").astype("float32").reshape([1, -1, 1]) + 0.5
        xs = paddle.arange(size[1], dtype="int32").astype("float32").reshape([1, 1, -1]) + 0.5
        left, top, right, bottom = (at.reshape([-1, 1, 1]) for at in corners)
        u, v = (xs - left) / (right - left), (ys - top) / (bottom - top)
        is_in_triangle = paddle.minimum(paddle.minimum(u, v), 1 - u - v) > 0
        return rows, counts, is_in_triangle.astype("int32")


class NetOfTwoDates(Net):
    def forward(self, image, later):
        return self.outputs(image - later * 0.5)


class Detector(Net):
    def forward(self, image, im_shape, scale_factor):
        return self.objects(image, im_shape, scale_factor)


class DetectorOfTwoDates(Net):
    def forward(self, image, later, im_shape, scale_factor):
        return self.objects(image - later * 0.5, im_shape, scale_factor)


def layer(design):
    if design.task in OBJECTS:
        return (DetectorOfTwoDates if design.has_two_dates else Detector)(design)
    return (NetOfTwoDates if design.has_two_dates else Net)(design)


def as_function(net):
    """A plain function with the Layer's parameters, which hides the Layer."""
    if net.design.task in OBJECTS:
        if net.design.has_two_dates:
            return lambda image, later, im_shape, scale_factor: net(
                image, later, im_shape, scale_factor
            )
        return lambda image, im_shape, scale_factor: net(image, im_shape, scale_factor)
    if net.design.has_two_dates:
        return lambda image, later: net(image, later)
    return lambda image: net(image)


@functools.cache
def saved_files(design, folder):
    """The bytes of each file of a model, which is saved under `folder` only once."""
    side = 32 if design.has_fixed_size else None
    shapes = {"image": [None, 3, side, side]}
    if design.has_two_dates:
        shapes["later"] = shapes["image"]
    if design.task in OBJECTS:
        shapes.update(im_shape=[None, 2], scale_factor=[None, 2])
    specs = [paddle.static.InputSpec(shape, "float32", name) for name, shape in shapes.items()]
    own = folder / "-".join(map(str, design))
    paddle.jit.save(layer(design), str(own / "model"), input_spec=specs)
    return {path.name: path.read_bytes() for path in own.iterdir()}

"""Saved models whose right answers are known, and a way to run the command in this process."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from PIL import Image
from support import save

from patta.arrays.compat import paddle
from patta.cli.app import main

PLAIN = ["--mean", "0", "--std", "1"]
ANY = [None, 3, None, None]
UNIT = {"type": "Normalize", "mean": [0], "std": [1]}


class Run(NamedTuple):
    status: int
    out: str
    err: str


def patta(*args, status=0):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(arg) for arg in args])
    run = Run(stop.value.code or 0, out.getvalue(), err.getvalue())
    assert run.status == status, run.out + run.err
    return run


def photo(path, height=12, width=18, seed=0):
    """Writes random colours, no two channels of a pixel alike, and returns them."""
    pixels = np.random.default_rng(seed).integers(0, 85, (height, width, 3)) * 3 + [0, 1, 2]
    write(path, pixels.astype("uint8"))
    return pixels.astype("uint8")


def write(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)


def read(path):
    with Image.open(path) as image:
        return np.asarray(image)


def table(folder):
    with open(Path(folder, "results.csv"), encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def contents(folder):
    """Every visible file's bytes."""
    files = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*")}
    return {name: p.read_bytes() for name, p in files.items() if p.is_file() and name[0] != "."}


class Of(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def configure(folder, content):
    Path(folder, "inference.yml").write_text(yaml.safe_dump(content))
    return folder


def segmenter(layer, *steps, folder="seg", shape=ANY):
    save(layer, f"{folder}/model", shape)
    return configure(folder, {"Deploy": {"transforms": list(steps or [UNIT])}})


def classifier(layer, **after):
    save(layer, "clas/model")
    steps = [{"NormalizeImage": {"mean": [0], "std": [1]}}]
    return configure("clas", {"PreProcess": {"transform_ops": steps}, "PostProcess": after})


def detector(layer, *steps, names=("im_shape", "image", "scale_factor"), shape=ANY, folder="det"):
    save(
        layer,
        f"{folder}/model",
        *[shape if n == "image" else [None, 2] for n in names],
        names=names,
    )
    steps = [*steps[:1], {"type": "NormalizeImage", "norm_type": "none"}, *steps[1:]]
    return configure(folder, {"Preprocess": steps, "label_list": ["other", "red"]})


def red_box(path="a.png"):
    pixels = np.zeros((40, 60, 3), "uint8")
    pixels[10:18, 8:28, 0] = 255
    write(path, pixels)
    return [[1, 0.9, 8, 10, 28, 18]]


class Channels(paddle.nn.Layer):
    """A pixel's class is its brightest channel."""

    def forward(self, x):
        return x * 4


class TwoChannels(paddle.nn.Layer):
    def forward(self, x):
        return x[:, :2] * 4


class FirstOrFifth(paddle.nn.Layer):
    """Class ids, as PaddleSeg exports: 5 where red is bright, and 0 elsewhere."""

    def forward(self, x):
        return (x[:, 0] > 0.5).astype("int32") * 5


class LeftColour(paddle.nn.Layer):
    """Scores: the mean colour of the four left columns, so that a flip matters."""

    def forward(self, x):
        return x[:, :, :, :4].mean([2, 3]) * 10


class Centroids(paddle.nn.Layer):
    """Each channel's centre of mass, as [B, 3, 2] in pixels."""

    def forward(self, x):
        ones, mass = paddle.ones_like(x), x.sum([2, 3])
        centres = [(x * (ones.cumsum(axis) - 0.5)).sum([2, 3]) / mass for axis in (3, 2)]
        return paddle.stack(centres, -1)


class RedBox(paddle.nn.Layer):
    """With PaddleDetection's inputs and outputs: the box around the red pixels, as class 1."""

    def forward(self, im_shape, image, scale_factor):
        red = (image[:, 0] > 0.5).astype("float32")
        xs, ys = (paddle.ones_like(red).cumsum(axis) for axis in (2, 1))
        x1, y1 = ((at + (1 - red) * 1e4).min([1, 2]) - 1 for at in (xs, ys))
        x2, y2 = ((at * red).max([1, 2]) for at in (xs, ys))
        down, across = scale_factor[:, 0], scale_factor[:, 1]
        one = im_shape[:, 0] * 0 + 1
        label = red.max([1, 2]) * 2 - 1
        rows = [label, one * 0.9, x1 / across, y1 / down, x2 / across, y2 / down]
        return paddle.stack(rows, 1), one.astype("int32")

"""Six-band, 16-bit scenes from file to file with a flip, beside PaddleSeg's sliding window.

Each part runs in a process of its own, so that its peak memory is its own. The large scene takes
about 3 GB in a temporary folder.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio

import patta as tta
from benchmarks import rivals
from benchmarks.memory import peak_mb
from patta.arrays.compat import paddle

nn, F = paddle.nn, paddle.nn.functional

BANDS, CLASSES, WHITE = 6, 5, 10_000
TILE, OVERLAP = 512, 64
SMALL, LARGE = 2_000, 20_000
WARM_UP = 4  # Seconds, as a size that keeps coming gets a faster engine.


def block(before, after, stride=1, dilation=1):
    convolution = nn.Conv2D(before, after, 3, stride, dilation, dilation, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(after), nn.ReLU())


class Net(nn.Layer):
    """A light encoder and decoder, which leaves little time to hide other work behind."""

    def __init__(self, width):
        super().__init__()
        small, middle, large = 16 * width, 32 * width, 64 * width
        self.fine = nn.Sequential(
            block(BANDS, small, 2), block(small, middle, 2), block(middle, middle)
        )
        self.coarse = nn.Sequential(
            block(middle, large, 2), block(large, large, 1, 2), block(large, large, 1, 4)
        )
        self.head = nn.Sequential(block(middle + large, middle), nn.Conv2D(middle, CLASSES, 1))

    def forward(self, x):
        fine = self.fine(x)
        coarse = F.interpolate(self.coarse(fine), scale_factor=2, mode="bilinear")
        logits = self.head(paddle.concat([fine, coarse], 1))
        return F.interpolate(logits, scale_factor=4, mode="bilinear")


def make(folder, width=1, *sides):
    """Random weights, and scenes of smooth ground under a few bits of noise."""
    paddle.seed(0)
    net, spec = Net(int(width)), paddle.static.InputSpec([None, BANDS, None, None])
    net.eval()
    paddle.jit.save(net, str(folder / "model/model"), [spec])
    rng = np.random.default_rng(0)
    ground = [cv2.resize(x, (SMALL, SMALL)) for x in rng.uniform(0, WHITE, (BANDS, 30, 30))]
    patch = (ground + rng.uniform(0, 16, (BANDS, SMALL, SMALL))).astype("uint16")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    form = {"tiled": True, "compress": "deflate", "predictor": 2, "zlevel": 1, "bigtiff": "yes"}
    for side in map(int, sides or (SMALL, LARGE)):
        with rasterio.open(
            folder / f"{side}.tif", "w", "GTiff", side, side, BANDS, dtype="uint16", **place, **form
        ) as file:
            for top in range(0, side, 256):
                rows = patch.take(range(top, min(top + 256, side)), 1, mode="wrap")
                window = (top, top + rows.shape[1]), (0, side)
                file.write(np.tile(rows, side // SMALL), window=window)


def pipeline_of(model):
    options = {"task": "segment", "mean": 0.5, "std": 0.5, "max_value": WHITE}
    return tta.Pipeline(model, "hflip", **options, tile=TILE, overlap=OVERLAP)


def pass_seconds(model, seconds):
    """The mean time of the model alone on a tile that is ready."""
    x, marks = np.random.default_rng(0).random((1, BANDS, TILE, TILE), "float32"), []
    while len(marks) < 2 or marks[-1] - marks[0] < seconds:
        model(x)
        marks.append(time.perf_counter())
    return np.diff(marks).mean()


def scene(folder, side, repeats=1):
    side, repeats, model = int(side), int(repeats), tta.load_model(folder / "model")
    pipeline = pipeline_of(model)
    pass_seconds(model, WARM_UP)
    before, start = pass_seconds(model, 2), time.perf_counter()
    for _ in range(repeats):
        pipeline.save(folder / f"{side}.tif", tempfile.mkdtemp(dir=folder))
    took = (time.perf_counter() - start) / repeats
    passes = 2 * int(np.ceil((side - OVERLAP) / (TILE - OVERLAP))) ** 2
    alone = passes * (before + pass_seconds(model, 2)) / 2
    print(
        f"{side} x {side} on {model.backend}: {took:.2f} s, {took / side**2 * 1e6:.3f} s per "
        f"megapixel, {took / alone:.2f}x its {passes} passes alone, peak {peak_mb():.0f} MB"
    )


def same(folder):
    pipeline = pipeline_of(folder / "model")
    pipeline.save(folder / f"{SMALL}.tif", folder / "out", overwrite=True)
    with rasterio.open(folder / f"{SMALL}.tif") as file:
        expected = pipeline(file.read().transpose(1, 2, 0)).value
    with rasterio.open(folder / f"out/masks/{SMALL}.tif") as file:
        differing = np.sum(file.read(1) != expected)
    print(f"file against array: {differing} pixels differ, with {len(np.unique(expected))} classes")


def paddleseg(folder):
    """It needs the scene in memory, and leaves reading and writing to its caller."""
    infer, layer = rivals.paddleseg_infer(), paddle.jit.load(str(folder / "model/model"))
    with rasterio.open(folder / f"{SMALL}.tif") as file:
        x = paddle.to_tensor(file.read(out_dtype="float32")[None] * (2 / WHITE) - 1)
    window = {"is_slide": True, "crop_size": [TILE] * 2, "stride": [TILE - OVERLAP] * 2}
    start = time.perf_counter()
    with paddle.no_grad():
        infer.aug_inference(lambda tile: [layer(tile)], x, [], [1.0], True, **window)
    took = time.perf_counter() - start
    print(
        f"PaddleSeg, {SMALL} x {SMALL}: {took:.2f} s, {took / SMALL**2 * 1e6:.3f} s per megapixel, "
        f"peak {peak_mb():.0f} MB"
    )


PARTS = ["make", "same", f"scene {SMALL} 10", f"scene {LARGE}", "paddleseg"]
PARTS += [f"make 2 {SMALL}", f"scene {SMALL} 5"]  # A model of twice the width.

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where a single part finds its files")
    parser.add_argument("part", nargs="*", help=f"one of {PARTS}; all if left out")
    options = parser.parse_args()
    if options.part:
        globals()[options.part[0]](options.folder, *options.part[1:])
        sys.exit()
    with tempfile.TemporaryDirectory() as temporary:
        for part in PARTS:
            command = [sys.executable, "-m", "benchmarks.scenes", "--folder", temporary]
            subprocess.run([*command, *part.split()], check=True)

"""Start-up, memory, huge images, volumes, box fusion and exported models.

Each part runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np

import patta as tta
from benchmarks.memory import peak_mb
from benchmarks.worker import settle


def seconds(run, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def noise(*shape):
    return np.random.default_rng(0).random(shape, "float32")


def startup(path):
    x, models = noise(1, 3, 360, 480), []
    print(f"import Paddle: {seconds(lambda: import_module('patta.arrays.compat')):.2f} s")
    print(f"import the rest: {seconds(lambda: tta.load_model):.2f} s")
    print(f"load_model: {seconds(lambda: models.append(tta.load_model(path))):.2f} s")
    print(f"first call: {seconds(lambda: models[0](x)):.2f} s")
    from examples.resnet18 import resnet18

    layer, x = resnet18(), noise(1, 3, 224, 224)
    print(f"accelerate ResNet-18 and call it: {seconds(lambda: tta.accelerate(layer)(x)):.2f} s")


def first_result(path, form):
    """Loading plus the first result of a U-Net, beside OpenVINO's own. Imports are not counted."""
    from benchmarks import by_hand, peers

    folder, x = peers.saved_architecture("U-Net"), noise(1, 3, 384, 512)
    load = tta.load_model  # This imports the library.
    ours = seconds(lambda: load(folder / form)(x))
    theirs = seconds(
        lambda: by_hand.compiled(folder / "pdmodel/model", {"image": list(x.shape)})(x)
    )
    print(f"U-Net from .{form}: {ours:.2f} s, OpenVINO {theirs:.2f} s ({ours / theirs:.1f}x)")


def views(path, count):
    policy = [tta.aliases.flip_transform(), tta.Add(np.arange(int(count) // 4) / 100)]
    wrapper = tta.SegmentationTTAWrapper(tta.load_model(path), policy)
    seconds(lambda: wrapper(noise(1, 3, 360, 480)), 3)
    print(f"{count} views of 360 x 480: peak {peak_mb():.0f} MB")


def sizes(path):
    model, peaks = tta.load_model(path), []
    for index in range(600):
        model(noise(1, 3, 300 - index % 30 * 4, 400 - index // 30 * 4))
        peaks.append(peak_mb())
    print(f"peak after 60 and 600 different sizes: {peaks[59]:.0f} MB, {peaks[-1]:.0f} MB")


def tiles(path, side):
    x = noise(1, 3, int(side), int(side))
    wrapper = tta.SegmentationTTAWrapper(
        tta.Tiled(tta.load_model(path), 512, 64), tta.aliases.hflip_transform()
    )
    took, needed = seconds(lambda: wrapper(x)), x.nbytes * (3 + 11) / 3 / 2**20
    print(
        f"{side} x {side}, tiled, with a flip: {took:.1f} s, {took / x[0, 0].size * 1e6:.2f} s per "
        f"megapixel, peak {peak_mb():.0f} MB (input and output: {needed:.0f} MB)"
    )


def volumes(path):
    nn = import_module("paddle.nn")
    layer = nn.Sequential(nn.Conv3D(1, 16, 3, padding=1), nn.ReLU(), nn.Conv3D(16, 4, 3, padding=1))
    x = noise(1, 1, 48, 96, 96)
    for name, model in [("as it is", layer), ("accelerated", tta.accelerate(layer))]:
        wrapper = tta.SegmentationTTAWrapper(model, tta.aliases.flip3d_transform())
        print(f"eight flips of 48 x 96 x 96, {name}: {seconds(lambda f=wrapper: f(x), 3):.2f} s")


def boxes(path):
    rng = np.random.default_rng(0)
    for count, side in [(1000, 1000), (10000, 3160)]:
        corners = rng.uniform(0, side - 80, (count, 2))
        rows = np.c_[
            np.zeros(count), rng.random(count), corners, corners + rng.uniform(20, 80, (count, 2))
        ]

        def detector(image, rows=rows):
            return [rows + np.pad(rng.normal(0, 1, (len(rows), 4)), [(0, 0), (2, 0)])]

        wrapper, x = tta.DetectionTTAWrapper(detector, tta.Add(range(8))), noise(1, 1, side, side)
        print(
            f"{count} boxes of one class x 8 views: {seconds(lambda f=wrapper, x=x: f(x), 3):.2f} s"
        )


def exported(path):
    x = noise(1, 3, 360, 480)
    scales = [tta.HorizontalFlip(), tta.Scale([0.75, 1.25], "linear")]
    for name, policy in [("D4", tta.aliases.d4_transform()), ("flip x 3 scales", scales)]:
        wrapper = tta.SegmentationTTAWrapper(tta.load_model(path), policy)
        with tempfile.TemporaryDirectory() as folder:
            saved = tta.load_model(tta.export(wrapper, folder, [None, 3, None, None]))
        for run in (wrapper, saved):
            settle(lambda f=run: f(x))
        ours, graph = (seconds(lambda f=run: f(x), 9) * 1000 for run in (wrapper, saved))
        print(f"{name} at 360 x 480: wrapper {ours:.0f} ms, exported {graph:.0f} ms")


PARTS = [
    "startup",
    "first_result json",
    "first_result pdmodel",
    "views 4",
    "views 36",
    "sizes",
    "tiles 2500",
    "tiles 10000",
    "volumes",
    "boxes",
    "exported",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("part", nargs="*", help=f"one of {PARTS}; all if left out")
    options = parser.parse_args()
    if options.part:
        globals()[options.part[0]](options.data / "camvid/model-paddle3", *options.part[1:])
    for part in () if options.part else PARTS:
        command = [sys.executable, "-m", "benchmarks.scale", "--data", options.data, *part.split()]
        subprocess.run(command, check=True)

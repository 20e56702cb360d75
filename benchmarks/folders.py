"""How near `patta predict` comes to the wrapper's in-memory rate, and how its memory grows.

Each run is a process of its own, on a folder of links to the data set's images. The rate is taken
between a small run and a large one, so it leaves out the start-up, which is shown beside it.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import patta as tta
from benchmarks import datasets
from examples.resnet18 import MEAN, STD, normalised, resnet18
from patta.arrays.compat import paddle

BATCH = 8  # The command's default.

COMMAND = """
import atexit
from benchmarks.memory import peak_mb
from patta.cli.app import main
atexit.register(lambda: print(peak_mb()))
main()
"""


def end_to_end(model, files, count, flags):
    """Seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/in")
        for index, file in zip(range(count), itertools.cycle(files)):
            os.symlink(file.resolve(), f"{folder}/in/{index:06}{file.suffix}")
        args = ["predict", str(model), f"{folder}/in", "--out", f"{folder}/out", *flags.split()]
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-c", COMMAND, *args], text=True)
        return time.perf_counter() - start, float(output.splitlines()[-1])


def in_memory(wrapper, images, count):
    """Images a second, on batches that are ready."""
    batches = np.split(images[: len(images) // BATCH * BATCH], len(images) // BATCH)
    calls = max(count // BATCH, 1)
    for batch in batches[:2]:
        wrapper(batch)
    start = time.perf_counter()
    for batch in itertools.islice(itertools.cycle(batches), calls):
        wrapper(batch)
    return calls * BATCH / (time.perf_counter() - start)


def compare(title, wrapper, images, files, flags, counts):
    rate, runs = [], []
    for count in counts:  # In turns, so that a drift in the machine's speed meets both.
        runs.append(end_to_end(wrapper.model.saved.path, files, count, flags))
        rate.append(in_memory(wrapper, images, counts[1] // 8))
    (short, low), (long, high) = runs
    steady, ideal = (counts[1] - counts[0]) / (long - short), np.mean(rate)
    print(
        f"{title}: {ideal:.1f} images/s in memory, {steady:.1f} end to end ({steady / ideal:.0%}) "
        f"after {short - counts[0] / steady:.1f} s of start-up; {counts[1] / long / ideal:.0%} "
        f"with it, at {counts[1]:,} images\n"
        f"  peak memory: {low:.0f} MB at {counts[0]:,} images, {high:.0f} MB at {counts[1]:,}",
        flush=True,
    )


def segmentation(data, count):
    model = tta.load_model(data / "camvid/model-paddle2")
    compare(
        "CamVid, 180 x 240, hflip",
        tta.SegmentationTTAWrapper(model, tta.aliases.hflip_transform()),
        datasets.camvid(data)[0],
        sorted((data / "camvid/val/images").iterdir()),
        "--task segment --tta hflip --mean 0.5 --std 0.5",
        (count // 10, count),
    )


def classification(data, count):
    files = sorted(data.glob("imagenet-sample/*/*"))
    mean, std = (",".join(map(str, values)) for values in (MEAN, STD))
    with tempfile.TemporaryDirectory() as folder:
        spec = paddle.static.InputSpec([None, 3, 224, 224])
        paddle.jit.save(resnet18(), f"{folder}/model", [spec])
        compare(
            "ResNet-18, 224 x 224, hflip",
            tta.ClassificationTTAWrapper(tta.load_model(folder), tta.aliases.hflip_transform()),
            np.stack([normalised(datasets.read_rgb(file), 224) for file in files[:64]]),
            files,
            f"--task classify --tta hflip --mean {mean} --std {std} --resize-short 256 --crop 224",
            (count // 10, count),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--images", type=int, default=10_000, help="in the largest run")
    options = parser.parse_args()
    segmentation(options.data, options.images)
    classification(options.data, options.images // 10)

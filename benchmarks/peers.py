"""Times patta beside PaTTA, PaddleSeg, ttach and a loop written by hand on OpenVINO.

They take turns, on the same weights. It needs Paddle 3, and PicoDet needs PaddleDetection's source
in the folder that the variable PPDET names.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import datasets, rivals
from examples import resnet18
from patta import functional
from patta.arrays.compat import paddle
from patta.models.backends.settings import has_bf16

ALL = ("PaTTA", "ttach", "jit", "passes", "patta")


class Work(NamedTuple):
    title: str
    job: str
    images: str
    libraries: tuple = ALL
    count: int = 1
    precision: str = "fp32"
    saved_as: str = "model-paddle3"
    tolerance: float = 1e-4  # Of the result, relative to the first library's.


FEW = ("PaTTA", "ttach", "passes", "patta")
WORKS = [
    Work("ResNet-18, ten crops", "crops", "imagenet", count=2),
    Work("ResNet-18, ten crops, bf16", "crops", "imagenet", FEW, 2, "bf16", tolerance=0.03),
    Work("ResNet-18, early exit", "early", "imagenet", FEW, count=2, tolerance=1),
    Work("CamVid, D4", "d4", "camvid"),
    Work("CamVid, D4, .pdmodel", "d4", "camvid", FEW, saved_as="model-paddle2"),
    Work("CamVid, D4, bf16", "d4", "camvid", FEW, precision="bf16", tolerance=0.03),
    Work("CamVid, D4, bf16, .pdmodel", "d4", "camvid", FEW, 1, "bf16", "model-paddle2", 0.03),
    Work("CamVid, flip x 3 scales", "scales", "camvid", (*ALL, "PaddleSeg")),
    Work("CamVid, tiles of 1664 x 2048", "tiles", "large", ("PaddleSeg", *ALL[2:]), tolerance=1),
    Work("Undo and merge, D4", "merge", "logits", ("PaTTA", "ttach", "patta")),
]
BY_HAND = ("OpenVINO", "pdmodel", "json", "accelerate", "bf16")[: 4 + has_bf16()]
ARCHITECTURES = {
    "MobileNetV3": ("classifier", "2x224x224"),
    "ResNet-50": ("classifier", "2x224x224"),
    "PP-LiteSeg": ("segmenter", "1x384x512"),
    "SegFormer": ("segmenter", "1x384x512"),
    "TopFormer": ("segmenter", "1x384x512"),
    "OCRNet": ("segmenter", "1x384x512"),
    "PicoDet": ("detector", "1x320x320"),
    # These were first timed after the runtime was written.
    "MobileNetV2": ("classifier", "1x96x96"),
    "DenseNet-121": ("classifier", "4x160x160"),
    "BiSeNetV2": ("segmenter", "1x192x256"),
    "Fast-SCNN": ("segmenter", "1x768x1024"),
}
WORKS += [
    Work(f"{name}, four flips", job, size, BY_HAND, int(size[0]), saved_as=name, tolerance=1e-3)
    for name, (job, size) in ARCHITECTURES.items()
    if name != "PicoDet" or "PPDET" in os.environ
]
EARLY_EXIT_IMAGES = 200  # Its cost depends on the image; that of the other libraries does not.


def prepare(data, folder):
    frame = datasets.camvid(data)[0][:1]
    np.save(folder / "imagenet.npy", datasets.imagenet(data, step=1000 // EARLY_EXIT_IMAGES)[0])
    np.save(folder / "camvid.npy", functional.resize(frame, (360, 480), "linear"))
    np.save(folder / "large.npy", np.tile(frame, (1, 1, 10, 9))[..., :1664, :2048])
    np.save(folder / "logits.npy", np.random.default_rng(0).random((1, 19, 512, 512), "float32"))
    np.savez(folder / "resnet18.npz", **resnet18.weights())
    spec = paddle.static.InputSpec([None, 3, 224, 224])
    paddle.jit.save(resnet18.resnet18(), str(folder / "resnet18"), [spec])
    layer = paddle.jit.load(str(data / "camvid/model-paddle3/model"))
    weights = {p.name.rsplit("_", 1)[0]: p for p in layer.parameters()}
    np.savez(folder / "camvid.npz", **{name: value.numpy() for name, value in weights.items()})


def saved_architecture(name):
    """The folder that holds it in both formats. It is kept for the next run."""
    folder = rivals.HOME / "models" / name
    for form, python in (("json", sys.executable), ("pdmodel", rivals.paddle2_python())):
        if not (folder / form).exists():
            command = [python, "-m", "benchmarks.architectures", name, folder / form / "model"]
            subprocess.run(command, check=True)
    return folder


def start(work, library, data, folder):
    ours = library in ("patta", "passes")
    camvid = data / "camvid" / (work.saved_as if ours else "model-paddle3") / "model"
    path = folder / "resnet18" if work.images == "imagenet" else camvid
    if work.libraries == BY_HAND:
        path = saved_architecture(work.saved_as)
    count = EARLY_EXIT_IMAGES if ours and work.job == "early" else work.count
    python = rivals.torch_python() if library == "ttach" else sys.executable
    arguments = [library, work.job, path, work.images, count, work.precision, folder]
    with (folder / f"{library}.log").open("w") as log:
        command = [python, "-m", "benchmarks.worker", *map(str, arguments)]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        )


def run_once(worker, log):
    time.sleep(0.25)  # The last worker's threads spin for 0.2 s before they sleep.
    print(file=worker.stdin, flush=True)
    return json.loads(read(worker, "result", log))


def read(worker, word, log):
    for line in worker.stdout:
        if line.startswith(word):
            return line.removeprefix(word)
    sys.exit(log.read_text())


def measure(work, data, folder, rounds):
    if work.libraries == BY_HAND:
        batch, *size = map(int, work.images.split("x"))
        images = np.random.default_rng(0).standard_normal((batch, 3, *size), "float32")
        np.save(folder / f"{work.images}.npy", images)
    workers = {library: start(work, library, data, folder) for library in work.libraries}
    runs = {library: [] for library in workers}
    for library, worker in workers.items():
        read(worker, "ready", folder / f"{library}.log")
    for _ in range(rounds):
        for library, worker in workers.items():
            runs[library].append(run_once(worker, folder / f"{library}.log"))
    for worker in workers.values():
        worker.communicate()
    expected = np.load(folder / f"{work.libraries[0]}.npy")
    rows = {}
    for library, timed in runs.items():
        found = np.load(folder / f"{library}.npy")[: len(expected)]
        error = np.abs(found - expected).max() / np.abs(expected).max()
        agreement = np.mean(found.argmax(1) == expected.argmax(1))
        # With random weights, classes nearly tie, so bf16's error is only reported.
        if library != "bf16" and (error > work.tolerance or agreement < 0.95):
            sys.exit(
                f"{work.title}: {library} differs by {error:.1e}; {agreement:.1%} of classes agree"
            )
        low, median, high = np.percentile([seconds * 1000 for seconds, _ in timed], [25, 50, 75])
        rows[library] = {"ms": median, "spread": high - low, "mb": timed[-1][1], "error": error}
    return rows


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    for index, peer in enumerate(("PaTTA", "PaddleSeg", "ttach")):
        places = [i + (index - 1) * 0.28 for i, rows in enumerate(results.values()) if peer in rows]
        gains = [
            rows[peer]["ms"] / rows["patta"]["ms"] for rows in results.values() if peer in rows
        ]
        axes.bar_label(axes.barh(places, gains, 0.27, label=peer), fmt=" %.1fx", fontsize=8)
    axes.set(xscale="log", xlim=(1, 100), xlabel="Times faster than the other library")
    axes.set_yticks(range(len(results)), results)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="run the works whose title matches this")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    rivals.old_patta(), rivals.paddleseg_infer()
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        works = [work for work in WORKS if re.search(options.only, work.title)]
        works = [work for work in works if work.precision == "fp32" or has_bf16()]
        if any(work.libraries != BY_HAND for work in works):
            prepare(options.data, Path(folder))
        for work in works:
            rows = results[work.title] = measure(work, options.data, Path(folder), options.rounds)
            print(f"\n{work.title} (ms per image: median, interquartile range)")
            for library, row in rows.items():
                # How many times faster patta is: than this library, or than the loop by hand.
                slow, fast = (rows["OpenVINO"], row) if "OpenVINO" in rows else (row, rows["patta"])
                print(
                    f"  {library:10} {row['ms']:8.1f} {row['spread']:6.1f} "
                    f"{slow['ms'] / fast['ms']:6.2f}x {row['mb']:6.0f} MB  "
                    f"off by {row['error']:.0e}",
                    flush=True,
                )
    if options.plot:
        plot({title: rows for title, rows in results.items() if "patta" in rows}, options.plot)


if __name__ == "__main__":
    main()

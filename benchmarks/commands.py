"""Times the whole of `patta predict`, start-up included, against a script written by hand.

Both run the trained portrait model with a flip, as processes of their own, and take turns. Their
masks must agree.
"""

import argparse
import compileall
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from patta.models.backends.settings import has_bf16

SIDE = 192  # As the model's config says.


def seconds(*command):
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def compare(title, model, files, count, rounds, flags=()):
    with tempfile.TemporaryDirectory() as folder:
        images, by_hand, by_patta = (Path(folder, name) for name in ("in", "hand", "patta"))
        images.mkdir()
        for index, file in zip(range(count), itertools.cycle(files)):
            (images / f"{index:05}{file.suffix}").symlink_to(file.resolve())
        script = ["benchmarks/script.py", model / "model.pdmodel", images, by_hand, SIDE]
        command = ["-m", "patta", "predict", model, images, "--tta", "hflip", "--out", by_patta]
        times = []
        for _ in range(rounds):
            for out in (by_hand, by_patta):
                shutil.rmtree(out, ignore_errors=True)
            times.append((seconds(*script), seconds(*command, *flags)))
        same = np.mean(
            [
                np.mean(cv2.imread(str(x)) == cv2.imread(str(by_patta / "masks" / x.name)))
                for x in by_hand.iterdir()
            ]
        )
    assert same > 0.99, f"Only {same:.2%} of the pixels agree."
    hand, patta = np.median(times, 0)
    ratio = np.median([a / b for a, b in times])
    print(f"{title}: by hand {hand:.2f} s, patta {patta:.2f} s, {ratio:.2f}x; {same:.3%} the same")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    model, rounds = options.data / "portraits/model", options.rounds
    compileall.compile_dir("patta", quiet=1)  # As pip does when it installs a package.
    files = sorted((options.data / "portraits/images").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PATTA_CACHE_DIR"] = folder  # So that the first run finds no passed trial.
        compare("One portrait, first run", model, files, 1, 1)
        compare("One portrait", model, files, 1, 3 * rounds)
        for count in (100, 1000):
            compare(f"{count:,} portraits", model, files, count, rounds)
        if has_bf16():
            compare("1,000 portraits in bf16", model, files, 1000, rounds, ["--precision", "bf16"])
        large = [Path(folder, file.name) for file in files[:10]]
        for file, path in zip(files, large):
            cv2.imwrite(str(path), cv2.resize(cv2.imread(str(file)), (4000, 3000)))
        compare("30 portraits of 12 megapixels", model, large, 30, rounds)


if __name__ == "__main__":
    main()

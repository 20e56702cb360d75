"""Compares `patta predict --tta none` with PaddleDetection's own deploy code, box by box.

The checkout is PaddleDetection's source, and each export a folder that its exporter wrote. The
toolkit leaves boxes that reach past the image as they are, so its boxes are clipped to compare.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

from patta.arrays.compat import paddle
from patta.pipeline.inputs import find

PIXELS, SCORE = 0.5, 1e-3  # Within these, two boxes of one class are the same.


class PlainConfig(paddle.inference.Config):
    """On a CPU, Paddle 3.3 fails in the toolkit's reuse of memory, and in oneDNN's passes."""

    def enable_memory_optim(self):
        self.disable_mkldnn()


def toolkits_boxes(checkout, export, images):
    for name in ("imgaug", "imgaug.augmenters"):  # It is imported, but only lane detectors use it.
        sys.modules[name] = MagicMock()
    sys.path.insert(0, str(checkout / "deploy/python"))
    import infer

    infer.Config = PlainConfig
    with redirect_stdout(None):
        detector = infer.Detector(str(export))
    for image in images:
        detector.preprocess([image])
        rows = detector.predict()["boxes"].astype("float64").reshape(-1, 6)
        with Image.open(image) as opened:
            rows[:, 2:] = rows[:, 2:].clip(0, opened.size * 2)
        yield rows[(rows[:, 0] >= 0) & (rows[:, 1] > 0) & (rows[:, 4:] > rows[:, 2:4]).all(1)]


def pattas_boxes(export, images, backend):
    with tempfile.TemporaryDirectory() as out:
        flags = ["--tta", "none", "--backend", backend, "--format", "jsonl", "--out", out]
        subprocess.check_output([sys.executable, "-m", "patta", "predict", export, *images, *flags])
        rows = list(map(json.loads, Path(out, "results.jsonl").read_text().splitlines()))
    columns = ("class", "score", "x1", "y1", "x2", "y2")
    for image in images:
        own = [row for row in rows if row["file"] == Path(image).name and row["score"]]
        yield np.reshape([[row[name] for name in columns] for row in own], (-1, 6))


def matched(ours, theirs):
    """The gaps in score and in pixels of boxes that are the same, and how many others tie.

    A detector keeps a fixed number of boxes, so rounding decides among those of the lowest score.
    """
    apart = np.abs(ours[:, None] - theirs)
    score, pixels = apart[..., 1], apart[..., 2:].max(-1)
    cost = np.minimum(apart[..., 0] * 2 + np.maximum(score / SCORE, pixels / PIXELS), 1)
    pairs = linear_sum_assignment(cost)
    is_same = cost[pairs] < 1
    is_lowest = ours[pairs[0], 1] < theirs[:, 1].min(initial=1) + 1e-6
    return np.stack([score[pairs], pixels[pairs]], 1)[is_same], (is_lowest & ~is_same).sum()


def compare(checkout, export, images, backend):
    ours = list(pattas_boxes(export, images, backend))
    theirs = list(toolkits_boxes(checkout, export, images))
    gaps, ties = zip(*map(matched, ours, theirs))
    same = np.concatenate(gaps)
    counts = [sum(map(len, boxes)) for boxes in (theirs, ours)]
    score, pixels = same.max(0, initial=0)
    print(
        f"{export.name}: the toolkit gives {counts[0]} boxes and patta {counts[1]}; {len(same)} "
        f"are the same, within {pixels:.3f} pixels and {score:.0e} in score; {sum(ties)} others "
        "tie for the last place",
        flush=True,
    )
    return len(same) + sum(ties) == max(counts) > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("exports", type=Path, nargs="+")
    parser.add_argument("--images", type=Path, required=True, help="a folder without subfolders")
    parser.add_argument("--count", type=int, default=8)
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    files = [sample.path for sample in find([options.images])[1][: options.count]]
    agreed = [compare(options.checkout, x, files, options.backend) for x in options.exports]
    sys.exit(not all(agreed))

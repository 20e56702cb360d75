"""Compares `patta predict --tta none` with PaddleDetection's own deploy code, row by row.

The checkout is PaddleDetection's source, and each export a folder that its exporter wrote. The
toolkit leaves upright boxes that reach past the image as they are, so they are clipped to compare.
Each export also runs with `hflip`.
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
import yaml
from PIL import Image
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from patta.arrays.compat import paddle
from patta.merging import runs
from patta.pipeline.inputs import find

PIXELS, SCORE = 0.5, 1e-3  # Within these, two boxes or points of one class are the same.
MASK_IOU = 0.99  # And from this, two masks.

CORNERS = ("x", "y", *(f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"))


class PlainConfig(paddle.inference.Config):
    """On a CPU, Paddle 3.3 fails in the toolkit's reuse of memory, and in oneDNN's passes."""

    def enable_memory_optim(self):
        self.disable_mkldnn()


def toolkits_results(checkout, export, images):
    """For each image, rows of class, score and coordinates, and their masks if there are any."""
    for name in ("imgaug", "imgaug.augmenters"):  # It is imported, but only lane detectors use it.
        sys.modules[name] = MagicMock()
    sys.path.insert(0, str(checkout / "deploy/python"))
    import infer
    import keypoint_infer

    infer.Config = PlainConfig
    arch = yaml.safe_load((export / "infer_cfg.yml").read_text())["arch"]
    make, read = {
        "SOLOv2": (infer.DetectorSOLOv2, masks_of),
        "HRNet": (keypoint_infer.KeyPointDetector, points_of),
    }.get(arch, (infer.Detector, boxes_of))
    with redirect_stdout(None):
        detector = make(str(export))
    for image in images:
        with Image.open(image) as opened:
            yield read(
                detector.postprocess(detector.preprocess([image]), detector.predict()), opened
            )


def boxes_of(result, image):
    rows = result["boxes"].astype("float64")
    kept = (rows[:, 0] >= 0) & (rows[:, 1] > 0)
    if rows.shape[1] == 6:
        rows[:, 2:] = rows[:, 2:].clip(0, image.size * 2)
        kept &= (rows[:, 4:] > rows[:, 2:4]).all(1)
    return rows[kept], result["masks"][kept] > 0 if "masks" in result else None


def masks_of(result, image):
    """SOLOv2 has no boxes, so those around its masks stand in."""
    outputs = [result[name] for name in ("segm", "boxes_num", "label", "score")]
    # The toolkit names them by their place, but Paddle 3 saves them by sorted key.
    masks, _, labels, scores = outputs if outputs[0].ndim == 3 else [outputs[3], *outputs[:3]]
    kept = (scores > 0) & masks.any((1, 2))
    boxes = [Image.fromarray(mask).getbbox() for mask in masks[kept]]
    return np.c_[labels[kept], scores[kept], np.reshape(boxes, (-1, 4))], masks[kept] > 0


def points_of(result, image):
    """A heatmap that is nowhere above 0 has no point, and the toolkit gives a corner for it."""
    (points,) = result["keypoint"]
    return np.c_[np.arange(len(points)), points[:, [2, 0, 1]]][points[:, 2] > 0], None


def pattas_results(export, images, backend, policy):
    with tempfile.TemporaryDirectory() as out:
        flags = ["--tta", policy, "--backend", backend, "--format", "jsonl", "--out", out]
        subprocess.check_output([sys.executable, "-m", "patta", "predict", export, *images, *flags])
        rows = list(map(json.loads, Path(out, "results.jsonl").read_text().splitlines()))
    columns = [name for name in ("class", "point", "score", *CORNERS) if name in rows[0]]
    for image in images:
        own = [row for row in rows if row["file"] == Path(image).name and (row["score"] or 0) > 0]
        yield np.reshape([[row[name] for name in columns] for row in own], (-1, len(columns))), own


def mask_iou(row, theirs):
    lengths = runs.of_text(row["rle"], theirs.shape)
    ours = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
    either = np.count_nonzero(ours | theirs.ravel("F"))
    return np.count_nonzero(ours & theirs.ravel("F")) / either if either else 1


def matched(found, expected):
    """The gaps in score, pixels and mask IoU of rows that are the same, and how many others tie.

    A detector keeps a fixed number of boxes, so rounding decides among those of the lowest score.
    """
    (ours, rows), (theirs, masks) = found, expected
    units = [0.5, SCORE, *[PIXELS] * (ours.shape[1] - 2)]
    near = KDTree(ours / units).query_ball_tree(KDTree(theirs / units), 1, p=np.inf)
    pairs = [(i, j) for i, others in enumerate(near) for j in others]
    ious = {(i, j): 1 if masks is None else mask_iou(rows[i], masks[j]) for i, j in pairs}
    alike = np.reshape([pair for pair in pairs if ious[pair] >= MASK_IOU], (-1, 2)).astype(int)
    graph = coo_matrix((np.ones(len(alike)), alike.T), (len(ours), len(theirs))).tocsr()
    partners = maximum_bipartite_matching(graph, "column")
    gaps = [
        [apart[1], apart[2:].max(), 1 - ious[i, j]]
        for i, j in enumerate(partners)
        if j >= 0 and (apart := np.abs(ours[i] - theirs[j])).size
    ]
    is_lowest = ours[:, 1] < theirs[:, 1].min(initial=1) + 1e-6
    return np.reshape(gaps, (-1, 3)), (is_lowest & (partners < 0)).sum()


def compare(checkout, export, images, backend):
    ours, flipped = (list(pattas_results(export, images, backend, x)) for x in ("none", "hflip"))
    theirs = list(toolkits_results(checkout, export, images))
    gaps, ties = zip(*map(matched, ours, theirs))
    same = np.concatenate(gaps)
    counts = [sum(len(rows) for rows, _ in results) for results in (theirs, ours, flipped)]
    score, pixels, mask = same.max(0, initial=0)
    masks = "" if theirs[0][1] is None else f", with masks of IoU {1 - mask:.4f} or more"
    print(
        f"{export.name}: the toolkit gives {counts[0]} rows and patta {counts[1]}; {len(same)} "
        f"are the same, within {pixels:.3f} pixels and {score:.0e} in score{masks}; {sum(ties)} "
        f"others tie for the last place; hflip gives {counts[2]}",
        flush=True,
    )
    return len(same) + sum(ties) == max(counts[:2]) > 0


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

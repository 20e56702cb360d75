"""How long it takes to undo and fuse eight views of many objects, beside one pass of a real model.

The views are replayed, so the time is patta's alone. `--instances` and `--rotated` are exports of
such models, as Mask R-CNN and PP-YOLOE-R, and are timed on one photograph.
"""

import argparse
import itertools
import time
from pathlib import Path

import cv2
import numpy as np

import patta as tta

VIEWS = tta.Add(range(8))


def fastest(work, turns=3):
    marks = [time.perf_counter()]
    for _ in range(turns):
        work()
        marks.append(time.perf_counter())
    return min(np.diff(marks))


def scatter(count, size, side, rng):
    """The centres and sides of objects in each view, about a pixel apart between views."""
    centres = rng.uniform(side, np.subtract(size[::-1], side), (count, 2))
    sides = rng.uniform(side / 3, side, (count, 2))
    return [(centres + rng.normal(0, 0.7, centres.shape), sides) for _ in VIEWS.params]


def heads(count, rng):
    return np.c_[np.arange(count) % 15, rng.uniform(0.3, 1, count)]


def upright(count, size, side, rng):
    views = scatter(count, size, side, rng)
    return [np.c_[heads(count, rng), at - sides / 2, at + sides / 2] for at, sides in views]


def rotated(count, size, side, rng):
    angles = rng.uniform(0, 180, count)
    return [
        np.c_[heads(count, rng), [cv2.boxPoints(box).ravel() for box in zip(*view, angles)]]
        for view in scatter(count, size, side, rng)
    ]


def instances(count, size, side, rng):
    """Whole masks, as the models give them. The views share them, which spares memory only."""
    views, masks = upright(count, size, side, rng), np.zeros((count, *size), "uint8")
    for mask, (_, _, x1, y1, x2, y2) in zip(masks, views[0]):
        cv2.ellipse(mask, (((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1), 0), 1, -1)
    return [(rows, masks) for rows in views]


def fusing(kind, answers, size):
    replies = itertools.cycle(answers)
    wrapper = tta.TTAWrapper(lambda x: [next(replies)], VIEWS, kind)
    image = np.zeros((1, 1, *size), "float32")

    def work():
        (found,) = wrapper(image)
        if isinstance(kind, tta.Instances):
            list(found.patches())

    return fastest(work)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=Path)
    parser.add_argument("--rotated", type=Path)
    parser.add_argument("--image", type=Path)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    # Ten times the boxes lie in ten times the area, as in a larger scene. Masks keep their image.
    for kind, make, side, export, cases in [
        (tta.Boxes(), upright, 60, None, [(1000, (1024, 1024)), (10_000, (3238, 3238))]),
        (
            tta.RotatedBoxes(),
            rotated,
            60,
            options.rotated,
            [(1000, (1024, 1024)), (10_000, (3238, 3238))],
        ),
        (
            tta.Instances(),
            instances,
            200,
            options.instances,
            [(100, (800, 1333)), (1000, (800, 1333))],
        ),
    ]:
        for count, size in cases:
            seconds = fusing(kind, make(count, size, side, rng), size)
            print(
                f"{kind}: {count:,} objects in {size[0]} x {size[1]}: {seconds:.2f} s", flush=True
            )
        if export:
            pipeline = tta.Pipeline(export, "none")
            print(f"  one pass of {export.name}: {fastest(lambda: pipeline(options.image)):.2f} s")  # noqa: B023


if __name__ == "__main__":
    main()

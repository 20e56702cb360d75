"""What an Ensemble costs beside its members' passes and merges, and how its memory grows."""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np

import patta as tta
from benchmarks import datasets

MEMBERS, TURNS, WARM_UP = 5, 30, 12  # Warming up is in seconds, as a model speeds up at first.
FLIP = tta.aliases.hflip_transform()


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_mb(members, x):
    wrapper = tta.SegmentationTTAWrapper(tta.Ensemble(members), FLIP)
    tracemalloc.start()
    wrapper(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main(data):
    x = datasets.camvid(data)[0][:2]
    members = [tta.load_model(data / "camvid/model-paddle3") for _ in range(MEMBERS)]
    ensemble = tta.SegmentationTTAWrapper(tta.Ensemble(members), FLIP)
    both = np.concatenate([x, x[..., ::-1]])

    def by_hand():
        total = 0
        for member in members:
            plain, mirrored = np.split(member(both).numpy(), 2)
            total += plain
            total += mirrored[..., ::-1]
        return total / (2 * MEMBERS)

    np.testing.assert_allclose(ensemble(x).numpy(), by_hand(), atol=1e-4)
    start = time.perf_counter()
    while time.perf_counter() < start + WARM_UP:
        by_hand()
    ratios = [seconds(lambda: ensemble(x)) / seconds(by_hand) for _ in range(TURNS)]
    print(f"{MEMBERS} members take {np.median(ratios):.2f}x the time of a loop by hand")
    print(f"Peak of arrays: {peak_mb(members[:2], x):.0f} MB with 2 members,", end=" ")
    print(f"{peak_mb(members * 4, x):.0f} MB with {4 * MEMBERS}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    main(parser.parse_args().data)

"""How the runtime behaves before its steady state, on a quantised model, and on new weights."""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import patta as tta
from benchmarks import by_hand
from benchmarks.peers import saved_architecture
from examples.resnet18 import MEAN, STD
from patta.arrays.compat import paddle

ROUNDS = 3
TEXT_THRESHOLD = 0.3  # As in PaddleOCR's config.


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


def first_second():
    """The time of a call, in the second that follows the first result."""

    def per_call(run):
        run()
        times = []
        while sum(times) < 1:
            times.append(seconds(run))
        return np.mean(times)

    folder, x, ratios = saved_architecture("SegFormer"), noise(1, 3, 384, 512), []
    for _ in range(ROUNDS):
        wrapper = tta.SegmentationTTAWrapper(tta.load_model(folder / "json"), "flip")
        hand = per_call(by_hand.segmenter(folder / "pdmodel/model", x))
        ratios.append(hand / per_call(partial(wrapper, x)))
    print(f"SegFormer in its first second: {np.median(ratios):.2f}x a loop by hand")


def slowest_call(data):
    def ratio():
        wrapper = tta.SegmentationTTAWrapper(tta.load_model(data / "portraits/model"), "hflip")
        call = partial(wrapper, noise(1, 3, 192, 192))
        _, *times = (seconds(call) for _ in range(1000))
        return max(times) / np.median(times)

    ratios = ", ".join(f"{ratio():.1f}x" for _ in range(ROUNDS))
    print(f"The slowest of 1,000 calls after the first, over the median: {ratios}")


def drawn_page():
    page = Image.new("RGB", (960, 736), "white")
    for top in range(30, 700, 45):
        text = f"Line {top} of a page, in letters of {16 + top // 60} pixels"
        font = ImageFont.load_default(16 + top // 60)
        ImageDraw.Draw(page).text((40 + top // 4, top), text, "black", font)
    return page


def quantised(data):
    pixels = np.asarray(drawn_page())[..., ::-1] / 255
    page = ((pixels - MEAN) / STD).transpose(2, 0, 1)[None].astype("float32", order="C")
    full, small = (tta.load_model(data / "ocr" / name) for name in ("float", "quantised"))
    full(page)
    found = small(page).numpy() > TEXT_THRESHOLD
    plain = small.runtime.plain([page], 1)[0] > TEXT_THRESHOLD
    ratios = [seconds(partial(small, page)) / seconds(partial(full, page)) for _ in range(20)]
    iou = (found & plain).sum() / (found | plain).sum()
    print(f"The quantised text detector: {np.median(ratios):.2f}x the float's time; IoU {iou:.3f}")


def refresh():
    def ratio():
        layer, x, models = paddle.vision.models.resnet18(), noise(1, 3, 224, 224), []
        first = seconds(lambda: models.append(tta.accelerate(layer)) or models[0](x))
        layer.fc.weight.set_value(layer.fc.weight * 0.9)
        return seconds(lambda: models[0].refresh() or models[0](x)) / first

    median = np.median([ratio() for _ in range(ROUNDS)])
    print(f"refresh() and a call on ResNet-18: {median:.2f} of accelerate and a call")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    options = parser.parse_args()
    first_second()
    slowest_call(options.data)
    quantised(options.data)
    refresh()

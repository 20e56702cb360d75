"""Times every transform, merge mode and wrapper beside PaTTA, on small and large inputs."""

import argparse
import time
from functools import partial

import numpy as np

import patta as tta
from benchmarks import rivals
from patta.arrays.compat import paddle
from patta.merging.merge import MODES

SHAPES = [
    (1, 3, 32, 32),
    (32, 3, 32, 32),
    (1, 3, 256, 256),
    (32, 3, 256, 256),
    (1, 3, 2048, 2048),
    (32, 1, 2048, 2048),
]

TRANSFORMS = {
    "HorizontalFlip": lambda t: t.HorizontalFlip(),
    "VerticalFlip": lambda t: t.VerticalFlip(),
    "Rotate90": lambda t: t.Rotate90([90]),
    "Scale nearest": lambda t: t.Scale([0.5]),
    "Scale linear": lambda t: t.Scale([0.5], "bilinear", False),
    "Add": lambda t: t.Add([1]),
    "Multiply": lambda t: t.Multiply([2]),
    "HorizontalShift": lambda t: t.HorizontalShift([0.1]),
    "VerticalShift": lambda t: t.VerticalShift([0.1]),
    "Transpose": lambda t: t.Transpose(),
    "Rotate": lambda t: t.Rotate([20]),
    "Translate": lambda t: t.Translate([(3, 3)]),
    "Zoom": lambda t: t.Zoom([1.2]),
    "AdjustBrightness": lambda t: t.AdjustBrightness([1.1]),
    "AdjustContrast": lambda t: t.AdjustContrast([1.1]),
    "AdjustSaturation": lambda t: t.AdjustSaturation([1.1]),
    "AdjustHue": lambda t: t.AdjustHue([0.1]),
    "GaussianNoise": lambda t: t.GaussianNoise([0.1]),
    "AverageBlur": lambda t: t.AverageBlur([3]),
    "GaussianBlur": lambda t: t.GaussianBlur([3]),
    "Sharpen": lambda t: t.Sharpen([3]),
}


def loop(transform, library, x):
    policy = library.Compose([transform(library)])
    # PaTTA cannot run nearest scaling with its own default of align_corners=None.
    for part in getattr(policy, "aug_transforms", ()):
        part.align_corners = False
    return lambda: [view.deaugment_mask(view.augment_image(x)) for view in policy]


def loop_with_gradients(transform, library, x):
    """As in a program that leaves gradients on. PaTTA's Rotate90 drops them, so it has no row."""
    x = x.detach()
    x.stop_gradient = False
    return paddle.enable_grad()(loop(transform, library, x))


def merge(mode, library, x):
    def run():
        merger = library.base.Merger(mode, 4)
        for _ in range(4):
            merger.append(x)
        return merger.result

    return run


def bare_mean(library, x):
    """The least that a mean must do if it cannot rely on the first output staying as it is."""

    def run():
        total = x.clone()
        for _ in range(3):
            paddle._C_ops.add_(total, x)
        return total / 4

    return run if library is tta else merge("mean", library, x)


def wrap(kind, library, x):
    aliases, side = library.aliases, x.shape[-1]
    label = paddle.rand([len(x), 10])
    if kind == "Segmentation":
        wrapper = library.SegmentationTTAWrapper(lambda image: [image], aliases.d4_transform())
    elif kind == "Resize":
        resize = library.Resize([(side // 2,) * 2], (side, side), "bilinear", False)
        wrapper = library.SegmentationTTAWrapper(lambda image: [image], library.Compose([resize]))
    elif kind == "Classification":
        crops = aliases.ten_crop_transform(side * 7 // 8, side * 7 // 8)
        wrapper = library.ClassificationTTAWrapper(lambda image: label, crops)
    else:
        wrapper = library.KeypointsTTAWrapper(
            lambda image: label, aliases.flip_transform(), scaled=True
        )
    return lambda: wrapper(x)


CASES = {
    **{f"loop, {name}": partial(loop, transform) for name, transform in TRANSFORMS.items()},
    **{
        f"loop with gradients, {name}": partial(loop_with_gradients, TRANSFORMS[name])
        for name in ("HorizontalFlip", "VerticalFlip", "Scale nearest", "Scale linear")
    },
    **{f"Merger, {mode}": partial(merge, mode) for mode in MODES},
    "Paddle's operators for that mean, with no checks": bare_mean,
    **{
        f"wrapper, {kind}": partial(wrap, kind)
        for kind in ("Segmentation", "Resize", "Classification", "Keypoints")
    },
}


def fastest_ms(runs, budget=0.3):
    """The functions take four turns, and more until the budget of seconds is spent.

    A median would mostly show whether a virtual machine had given its idle memory away.
    """
    times, end = [], time.perf_counter() + budget
    while len(times) < 4 or time.perf_counter() < end:
        marks = [time.perf_counter()]
        for run in runs:
            run()
            marks.append(time.perf_counter())
        times.append(np.diff(marks))
    return 1000 * np.min(times, 0)


def cell(case, old, x):
    """Our time and, where PaTTA can do the job at all, how many times faster that is."""
    tiny = x[:1, :, :32, :32]
    try:
        case(tta, tiny)()
    except ValueError:  # Colour needs three channels.
        return "-"
    try:
        case(old, tiny)()
    except (AttributeError, TypeError, ValueError, IndexError):
        return f"{fastest_ms([case(tta, x)])[0]:.3g}"
    ours, theirs = fastest_ms([case(tta, x), case(old, x)])
    return f"{ours:.3g} ({theirs / ours:.1f}x)"


def models(old):
    """Whole wrappers on models that nothing was tuned to."""
    nn = paddle.nn

    class Transformer(nn.Layer):
        def __init__(self):
            super().__init__()
            self.patches, self.head = nn.Conv2D(3, 192, 16, 16), nn.Linear(192, 1000)
            self.body = nn.TransformerEncoder(
                nn.TransformerEncoderLayer(192, 3, 768, activation="gelu"), 6
            )

        def forward(self, x):
            return self.head(self.body(self.patches(x).flatten(2).transpose([0, 2, 1])).mean(1))

    for layer in (paddle.vision.models.mobilenet_v2(), Transformer()):
        layer.eval()
        fast = tta.accelerate(layer)
        for shape in [(1, 3, 32, 32), (32, 3, 32, 32), (1, 3, 224, 224), (8, 3, 224, 224)]:
            x, flips = paddle.rand(shape), tta.aliases.flip_transform()
            wrappers = [tta.ClassificationTTAWrapper(model, flips) for model in (layer, fast)]
            wrappers.append(old.ClassificationTTAWrapper(layer, old.aliases.flip_transform()))
            wrappers[1](x)
            live, ours, theirs = fastest_ms([partial(wrapper, x) for wrapper in wrappers], 2)
            print(
                f"{type(layer).__name__} {shape}:",
                f"{ours:.3g} ms accelerated ({theirs / ours:.1f}x),",
                f"{live:.3g} ms as it is ({theirs / live:.2f}x)",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    parser.add_argument("--shapes", type=int, default=len(SHAPES), help="run the first so many")
    options = parser.parse_args()
    paddle.set_grad_enabled(False)
    old, shapes = rivals.old_patta(), SHAPES[: options.shapes]
    inputs = [paddle.to_tensor(np.random.default_rng(0).random(s, "float32")) for s in shapes]
    print(
        "| ms (times faster than PaTTA) |", " | ".join(" x ".join(map(str, s)) for s in shapes), "|"
    )
    print("|---" * (len(shapes) + 1) + "|")
    for name, case in CASES.items():
        if options.only in name:
            print(f"| {name} |", " | ".join(cell(case, old, x) for x in inputs), "|", flush=True)
    if options.only in "models":
        models(old)


if __name__ == "__main__":
    main()

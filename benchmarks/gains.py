"""What `evaluate` and `tune` find on both data sets, and how often a verdict is a false alarm."""

import argparse
from pathlib import Path

import numpy as np

import patta as tta
from benchmarks import datasets
from examples.resnet18 import resnet18
from patta.arrays.compat import PADDLE_3

RUNS = 20


def batches(images, targets, rows=None, size=8):
    rows = np.arange(len(images)) if rows is None else rows
    return [(images[part], targets[part]) for part in np.split(rows, range(size, len(rows), size))]


def summary(report):
    low, high = (100 * end for end in report.interval)
    return (
        f"{100 * report.baseline:.2f} -> {100 * report.score:.2f} "
        f"({low:+.2f} to {high:+.2f}, {report.verdict})"
    )


def corner(x):
    return np.asarray(x)[:, :, 0, 0]


def logits_of(pool, data, cache):
    """`[images, classes, 1, views]` from the model, and the labels."""
    if cache and cache.exists():
        with np.load(cache) as saved:
            return saved["logits"], saved["labels"]
    images, labels = datasets.imagenet(data)
    parts = []

    def keep(views):
        parts.append(views.numpy().transpose(1, 2, 0)[:, :, None])
        return views.mean(0)

    wrapper = tta.ClassificationTTAWrapper(tta.accelerate(resnet18()), pool, keep)
    for x, _ in batches(images, labels):
        wrapper(x)
    if cache:
        with cache.open("wb") as file:
            np.savez(file, logits=np.concatenate(parts), labels=labels)
    return np.concatenate(parts), labels


def imagenet(options):
    """The model sees each view once. The splits replay its logits, a shift for each view."""
    pool = tta.aliases.candidate_transform(224, 224)
    logits, labels = logits_of(pool, options.data, options.cache)
    shift = tta.HorizontalShift([0])
    recipes = {view: [(shift, -place / len(pool))] for place, view in enumerate(pool.views)}

    def replayed(policy, **settings):
        tasks = tta.ClassificationTTAWrapper(corner, policy).tasks
        views = tta.Views(recipes[task.view] for task in tasks)
        return tta.ClassificationTTAWrapper(corner, views, **settings)

    def scored(wrapper, rows=None):
        return tta.evaluate(wrapper, batches(logits, labels, rows, 100))

    ten_crops = tta.aliases.ten_crop_transform(224, 224)
    for name, activation in {"logits": None, "probabilities": "softmax"}.items():
        report = scored(replayed(ten_crops, activation=activation))
        print(f"ImageNet, ten crops, mean of {name}: {summary(report)}", flush=True)
    print("Unseen half: centre crop, ten crops, tuned, its passes, budget 1.05, its passes")
    lines = []
    for seed in range(options.splits):
        seen, unseen = np.split(np.random.default_rng(seed).permutation(len(labels)), 2)
        ten = scored(replayed(ten_crops), unseen)
        lines.append([100 * ten.baseline, 100 * ten.score])
        for budget in (None, 1.05):
            tuned = tta.tune(replayed(pool), batches(logits, labels, seen, 100), 4, budget=budget)
            report = scored(tuned, unseen)
            lines[-1] += [100 * report.score, report.passes]
        print(f"  split {seed}:", *(f"{x:.2f}" for x in lines[-1]), flush=True)
    print("  mean:   ", *(f"{x:.2f}" for x in np.mean(lines, 0)))


def camvid(options):
    images, masks = datasets.camvid(options.data)
    model = tta.load_model(options.data / "camvid" / f"model-paddle{2 + PADDLE_3}")
    d4 = tta.SegmentationTTAWrapper(model, tta.aliases.d4_transform())
    policies = {
        "flip": tta.aliases.hflip_transform(),
        "flip x scales": [tta.HorizontalFlip(), tta.Scale([0.75, 1, 1.25], "linear")],
        "D4": d4.transforms,
    }
    for name, policy in policies.items():
        report = tta.evaluate(d4.with_views(policy), batches(images, masks))
        print(f"CamVid, {name}: {summary(report)}", flush=True)
    tuned = tta.tune(d4, batches(images[:50], masks[:50]))
    report = tta.evaluate(tuned, batches(images[50:], masks[50:]))
    print(f"CamVid, tuned from D4 on 50 frames, on the rest: {summary(report)}", tuned.tuning.views)


def false_alarms(options):
    """Two settings in which the expected gain is zero or less."""
    for setting in ("noise around one prediction", "random labels"):
        claims = np.zeros(3, int)
        for seed in range(RUNS):
            rng = np.random.default_rng(seed)
            labels = rng.integers(5, size=500)
            # The model reads a corner, so each flip gets the scores that are stored in another.
            images = rng.normal(size=(500, 5, 2, 2)).astype("float32")
            if setting != "random labels":
                prediction = np.eye(5)[labels] * 1.5 + rng.normal(size=(500, 5))
                images[:, :, 0, 0] = 0
                images = 0.3 * images + prediction[..., None, None].astype("float32")
            flips = tta.aliases.flip_transform()
            wrapper = tta.ClassificationTTAWrapper(corner, flips)
            tuning = tta.tune(wrapper, [(images, labels)]).tuning
            verdict = tta.evaluate(wrapper, [(images, labels)]).verdict
            claims += [verdict == "helps", tuning.verdict == "helps", tuning.adopted]
        print(
            f"Of {RUNS} runs with {setting}: evaluate says 'helps' in {claims[0]}, tune says so "
            f"in {claims[1]} and leaves the plain model in {claims[2]}",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (false_alarms, camvid, imagenet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--cache", type=Path, help="a file that keeps the ImageNet logits")
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options)

"""What `evaluate` and `tune` find on both data sets, and how often a verdict is a false alarm."""

import argparse
import time
from functools import cache, partial
from pathlib import Path

import numpy as np

import patta as tta
from benchmarks import classifiers, datasets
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


@cache
def photographs(folder, step):
    return datasets.imagenet(folder, step)


@cache
def accelerated(name):
    return tta.accelerate(classifiers.MODELS[name]())


def logits_of(name, view, options):
    """The model sees each view of each photograph once."""
    file = options.cache / f"every-{options.step}" / f"{name} {view.view.name}.npy"
    if not file.exists():
        wrapper = tta.ClassificationTTAWrapper(accelerated(name), tta.Views([view]))
        found = [wrapper(x).numpy() for x, _ in batches(*photographs(options.data, options.step))]
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, np.concatenate(found))
    return np.load(file)


class Replay:
    """A model that looks up the real one's logits, by a thumbnail that stands for the photograph.

    Thumbnails of 32 x 32 with crops of 28 have the same views, at the same costs, as 256 and 224.
    """

    def __init__(self, name, aliases, options):
        self.labels = datasets.imagenet_files(options.data, options.step)[1]
        self.images = np.random.default_rng(0).random((len(self.labels), 1, 32, 32), "float32")
        self.logits = {}
        for alias in aliases:
            for small, real in zip(alias(28, 28), alias(224, 224)):
                keys = self.keys(small.augment_image(self.images))
                self.logits.update(zip(keys, logits_of(name, real, options)))

    @staticmethod
    def keys(x):
        return [image.tobytes() for image in np.asarray(x)]

    def __call__(self, x):
        return np.stack([self.logits[key] for key in self.keys(x)])

    def wrapper(self, alias, **settings):
        return tta.ClassificationTTAWrapper(self, alias(28, 28), **settings)

    def halves(self, seed):
        return np.split(np.random.default_rng(seed).permutation(len(self.labels)), 2)

    def data(self, rows=None):
        return batches(self.images, self.labels, rows, 250)


def aliases(options):
    """The alias was chosen on ResNet-18 alone."""
    both = tta.aliases.ten_crop_transform, tta.aliases.wide_crop_transform
    for name in options.models:
        replay = Replay(name, both, options)
        for alias in both:
            report = tta.evaluate(replay.wrapper(alias), replay.data())
            print(f"{name}, {alias.__name__}, cost {report.cost:g}: {summary(report)}", flush=True)


def imagenet(options):
    replay = Replay("resnet18", [tta.aliases.candidate_transform], options)
    pool = replay.wrapper(tta.aliases.candidate_transform)
    fixed = {
        "ten crops": tta.aliases.ten_crop_transform,
        "wide crop": tta.aliases.wide_crop_transform,
    }
    limits = {"max_cost=3": {"max_cost": 3}, "budget=1.5": {"budget": 1.5}}
    lines = {name: [] for name in (*fixed, *limits)}
    for seed in range(options.seed, options.seed + options.splits):
        seen, unseen = replay.halves(seed)
        wrappers = [replay.wrapper(alias) for alias in fixed.values()]
        wrappers += [tta.tune(pool, replay.data(seen), **limit) for limit in limits.values()]
        for found, wrapper in zip(lines.values(), wrappers):
            report = tta.evaluate(wrapper, replay.data(unseen))
            found.append((100 * report.baseline, 100 * report.gain, report.cost))
        print(f"  split {seed}:", *(f"{found[-1][1]:+.1f}" for found in lines.values()), flush=True)
    for name, found in lines.items():
        baseline, gains, costs = np.transpose(found)
        print(
            f"Unseen half, {name}: {baseline.mean():.2f} {gains.mean():+.2f} "
            f"({gains.min():+.1f} to {gains.max():+.1f}), cost {costs.mean():.2f}"
        )


def fastest(*jobs, turns=3):
    """The least time of each, taken in turns so that a busy moment cannot favour one."""
    seconds = np.zeros((turns, len(jobs)))
    for turn, place in np.ndindex(seconds.shape):
        started = time.perf_counter()
        jobs[place]()
        seconds[turn, place] = time.perf_counter() - started
    return seconds.min(0)


def call_on_each(function, inputs):
    return [function(x) for x in inputs]


def budget_time(options):
    """Each split's policy for budget=1.5, on the real model and unseen images, against a loop."""
    replay = Replay("resnet18", [tta.aliases.candidate_transform], options)
    pool = replay.wrapper(tta.aliases.candidate_transform)
    real = {view.view.name: view for view in tta.aliases.candidate_transform(224, 224)}
    by_hand = classifiers.ten_crops_on_openvino(classifiers.MODELS["resnet18"]())
    lines = []
    for seed in range(options.seed, options.seed + options.splits):
        seen, unseen = replay.halves(seed)
        small, rows = tta.tune(pool, replay.data(seen), budget=1.5), unseen[:96]
        views = [real[view.name] for view in small.transforms.views]
        tuned = tta.ClassificationTTAWrapper(
            accelerated("resnet18"), views, weights=small.weights, early_exit=small.early_exit
        )
        images = photographs(options.data, options.step)[0][rows]
        seconds = fastest(
            partial(call_on_each, by_hand, images[:12]),
            partial(call_on_each, tuned, np.split(images, 12)),
            partial(call_on_each, tuned, images[:, None]),
            turns=2,
        )
        lines.append(
            [*(1000 * seconds / [12, 96, 96]), tta.evaluate(small, replay.data(rows)).cost]
        )
        print(f"  split {seed}:", *(f"{x:.2f}" for x in lines[-1]), small.tuning.views, flush=True)
    theirs, batched, single, cost = np.mean(lines, 0)
    print(
        f"Ten crops by hand take {theirs:.0f} ms an image. budget=1.5 costs {cost:.2f}, and takes"
    )
    for name, ours in {"in batches of 8": batched, "one by one": single}.items():
        print(f"  {ours:.1f} ms {name}: {theirs / ours:.1f}x faster")


def segmenter(options, policy):
    model = tta.load_model(options.data / "camvid" / f"model-paddle{2 + PADDLE_3}")
    return tta.SegmentationTTAWrapper(model, policy)


def camvid(options):
    images, masks = datasets.camvid(options.data)
    policies = {
        "flip": tta.aliases.hflip_transform(),
        "scales": tta.Scale([0.75, 1, 1.25], "linear"),
        "D4": tta.aliases.d4_transform(),
    }
    for name, policy in policies.items():
        report = tta.evaluate(segmenter(options, policy), batches(images, masks))
        print(f"CamVid, {name}: {summary(report)}", flush=True)
    pool = tta.aliases.candidate_transform()
    tones = tta.OneOf([tta.AdjustBrightness([0.8, 1.2]), tta.AdjustContrast([0.8, 1.2])])
    settings = {
        "D4": (policies["D4"], {}),
        "the pool": (pool, {}),
        "the pool, max_cost=3": (pool, {"max_cost": 3}),
        "the pool and tones": (pool, {"candidates": tones}),
    }
    first, last = np.split(np.arange(len(images)), [50])
    for name, (policy, more) in settings.items():
        for seen, unseen in ((first, last), (last, first)):
            tuned = tta.tune(segmenter(options, policy), batches(images, masks, seen), **more)
            report = tta.evaluate(tuned, batches(images, masks, unseen))
            print(f"CamVid, {name}, tuned on frames {seen[0]} to {seen[-1]}: {summary(report)}")
            print(" ", tuned.tuning.views, flush=True)


def overheads(options):
    """On CamVid's first 50 frames: `evaluate` against the wrapper, `tune` against its passes."""
    images, masks = datasets.camvid(options.data)
    data = batches(images[:50], masks[:50])
    d4 = segmenter(options, tta.aliases.d4_transform())
    alone, whole = fastest(
        lambda: [d4(x) for x, _ in data], lambda: tta.evaluate(d4, data), turns=7
    )
    print(f"evaluate with D4: {whole:.2f} s, {whole / alone:.2f}x the wrapper", flush=True)
    for name, pool in {"D4": d4.transforms, "the pool": tta.aliases.candidate_transform()}.items():
        views = [np.ascontiguousarray(view.augment_image(x)) for x, _ in data for view in pool]
        passes, whole = fastest(
            lambda views=views: [d4.model(x).shape for x in views],
            partial(tta.tune, d4.with_views(pool), data),
            turns=5,
        )
        print(f"tune from {name}: {whole:.2f} s, {whole / passes:.2f}x its passes", flush=True)


def false_alarms(options):
    """Two settings in which the expected gain is zero or less."""
    for setting in ("noise around one prediction", "random labels"):
        claims = np.zeros(4, int)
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
            limited = tta.tune(wrapper, [(images, labels)], max_cost=3).tuning
            helps = "helps" in (tuning.verdict, limited.verdict)
            claims += [verdict == "helps", helps, tuning.adopted, limited.adopted]
        print(
            f"Of {RUNS} runs with {setting}: evaluate says 'helps' in {claims[0]}, tune says so "
            f"in {claims[1]} and leaves the plain model in {claims[2]}, "
            f"or in {claims[3]} with max_cost=3",
            flush=True,
        )


if __name__ == "__main__":
    made = (false_alarms, camvid, overheads, imagenet, aliases, budget_time)
    parts = {part.__name__: part for part in made}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--step", type=int, default=1, help="2 takes every second photograph")
    parser.add_argument("--seed", type=int, default=0, help="of the first split")
    parser.add_argument("--splits", type=int, default=25)
    parser.add_argument(
        "--models", nargs="+", choices=classifiers.MODELS, default=classifiers.MODELS
    )
    parser.add_argument("--cache", type=Path, default="build/logits", help="keeps ImageNet logits")
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options)

"""The scores of stock policies on both data sets, in each saved format and precision."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import patta as tta
from benchmarks import datasets
from examples.resnet18 import resnet18
from patta.arrays.compat import PADDLE_3, paddle
from patta.models.backends.settings import has_bf16

PRECISIONS = ("fp32", "bf16") if has_bf16() else ("fp32",)


def answers(wrapper, images):
    return np.concatenate(
        [wrapper(x).numpy().argmax(1) for x in np.array_split(images, len(images) // 8)]
    )


def mean_iou(found, masks):
    kept = masks != 255
    confusion = np.bincount(masks[kept] * 11 + found[kept], minlength=121).reshape(11, 11)
    hits = np.diag(confusion)
    return 100 * np.mean(hits / (confusion.sum(0) + confusion.sum(1) - hits))


def segmentation(data):
    images, masks = datasets.camvid(data)
    policies = {
        "none": tta.Compose([]),
        "flip": tta.aliases.hflip_transform(),
        "flip x scales": [tta.HorizontalFlip(), tta.Scale([0.75, 1, 1.25], "linear")],
        "D4": tta.aliases.d4_transform(),
    }
    for folder in ("model-paddle2", "model-paddle3")[: 1 + PADDLE_3]:
        for precision in PRECISIONS:
            model = tta.load_model(data / "camvid" / folder, precision=precision)
            scores = []
            for name, policy in policies.items():
                found = answers(tta.SegmentationTTAWrapper(model, policy), images)
                scores.append(f"{name} {mean_iou(found, masks):.2f}")
            print(f"CamVid mIoU, {folder}, {precision}: {', '.join(scores)}", flush=True)


def classification(data):
    images, labels = datasets.imagenet(data)
    ten_crops = tta.aliases.ten_crop_transform(224, 224)
    with tempfile.TemporaryDirectory() as folder:
        spec = paddle.static.InputSpec([None, 3, 224, 224])
        paddle.jit.save(resnet18(), f"{folder}/model", [spec])
        models = {
            precision: tta.load_model(folder, precision=precision) for precision in PRECISIONS
        }
    for precision, model in models.items():
        # One pass over the views gives all three rows.
        stacked = []

        def keep(views, stacked=stacked):
            stacked.append(views.numpy())
            return views.mean(0)

        by_logits = answers(tta.ClassificationTTAWrapper(model, ten_crops, keep), images)
        views = np.concatenate(stacked, axis=1)
        by_probabilities = paddle.nn.functional.softmax(paddle.to_tensor(views)).numpy().mean(0)
        early = tta.ClassificationTTAWrapper(model, ten_crops, early_exit=True)
        stops = [early.predict(x) for x in np.array_split(images, len(images) // 8)]
        by_early_exit = np.concatenate([stop.value.numpy().argmax(1) for stop in stops])
        print(
            f"ImageNet top-1, {model.saved.path.suffix}, {precision}: "
            f"centre crop {100 * np.mean(views[4].argmax(1) == labels):.1f}, "
            f"ten crops {100 * np.mean(by_logits == labels):.1f}, "
            f"as probabilities {100 * np.mean(by_probabilities.argmax(1) == labels):.1f}, "
            f"early exit {100 * np.mean(by_early_exit == labels):.1f} with "
            f"{np.concatenate([stop.views_used.numpy() for stop in stops]).mean():.2f} views and "
            f"{100 * np.mean(by_early_exit == by_logits):.1f}% of answers unchanged",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    segmentation(data)
    classification(data)

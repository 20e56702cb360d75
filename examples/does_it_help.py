"""Asks whether ten crops help a ResNet-18, then finds four views and saves them.

    python -m examples.does_it_help FOLDER

FOLDER holds one folder of photographs for each of ImageNet's classes, in the classes' order.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

import patta as tta
from examples.resnet18 import normalised, resnet18


def batches(pairs, size=8):
    for start in range(0, len(pairs), size):
        files, labels = zip(*pairs[start : start + size])
        images = [cv2.cvtColor(cv2.imread(str(file)), cv2.COLOR_BGR2RGB) for file in files]
        names = [f"{file.parent.name}/{file.name}" for file in files]
        yield np.stack([normalised(image) for image in images]), labels, names


def main(folder, out, step):
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    pairs = [(file, label) for label, path in enumerate(classes) for file in sorted(path.iterdir())]
    pairs, model = pairs[::step], tta.accelerate(resnet18())

    ten_crops = tta.ClassificationTTAWrapper(model, tta.aliases.ten_crop_transform(224, 224))
    report = tta.evaluate(ten_crops, batches(pairs), class_names=[path.name for path in classes])
    print(report)
    report.save(out / "report.html")

    pool = ten_crops.with_views(tta.aliases.candidate_transform(224, 224))
    tuned = tta.tune(pool, batches(pairs), max_views=4)
    print(tuned.tuning)
    tta.save_policy(tuned, out / "policy.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("output"), help="where to save")
    parser.add_argument("--step", type=int, default=1, help="use every so many images")
    main(**vars(parser.parse_args()))

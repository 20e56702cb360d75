"""Reads the two data sets that docs/performance.md describes."""

from pathlib import Path

import cv2
import numpy as np

from examples.resnet18 import normalised


def read_rgb(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def imagenet_files(folder, step=1):
    """The photographs' paths and their classes, from one folder per class."""
    folder = Path(folder)
    folder = folder / "imagenet-sample" if (folder / "imagenet-sample").is_dir() else folder
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    pairs = [(file, label) for label, path in enumerate(classes) for file in sorted(path.iterdir())]
    files, labels = zip(*pairs[::step])
    return files, np.array(labels)


def imagenet(folder, step=1):
    """Normalised 256 x 256 images and their classes."""
    files, labels = imagenet_files(folder, step)
    return np.stack([normalised(read_rgb(file)) for file in files]), labels


def camvid(folder):
    """The validation frames in -1..1, and their masks."""
    folder = Path(folder)
    folder = folder / "camvid" if (folder / "camvid").is_dir() else folder
    files = sorted((folder / "val/images").iterdir())
    images = np.stack([read_rgb(file) for file in files]).transpose(0, 3, 1, 2)
    masks = [cv2.imread(str(folder / f"val/masks/{file.stem}.png"), 0) for file in files]
    return np.ascontiguousarray(images, "float32") / 127.5 - 1, np.stack(masks).astype("int64")

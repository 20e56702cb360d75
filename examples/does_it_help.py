"""Ask whether flips help a model, then keep only the views that do."""

import numpy as np

import patta as tta


def model(images):
    """Reads one corner, so a mirror gives it a second look and upside down it is lost."""
    return images[:, :, 0, 0]


rng = np.random.default_rng(0)
labels = rng.integers(3, size=600)
images = rng.normal(size=(600, 3, 2, 2)).astype("float32")
images[:, :, 0] += 1.5 * np.eye(3)[labels, :, None]
images[:, :, 1] *= 5

wrapper = tta.ClassificationTTAWrapper(model, tta.aliases.flip_transform())
print(tta.evaluate(wrapper, [(images, labels)], class_names=["cat", "dog", "fox"]))
print(tta.tune(wrapper, [(images, labels)]).tuning)

"""What the tests of `evaluate` and `tune` share."""

import numpy as np
import paddle

import patta as tta

FLIPS = tta.aliases.flip_transform()
HFLIP = tta.aliases.hflip_transform()


def corner(x):
    """Each flip brings other scores to the corner."""
    return np.asarray(x)[:, :, 0, 0]


def classifier(model=corner, policy=FLIPS, **options):
    return tta.ClassificationTTAWrapper(model, policy, **options)


def batched(*columns, size=32):
    return [tuple(x[i : i + size] for x in columns) for i in range(0, len(columns[0]), size)]


def untimed(report):
    return report.to_dict() | {"seconds": 0, "baseline_seconds": 0}


def unwrapped(report):
    """Its text on one line."""
    return " ".join(str(report).split())


class Samples(paddle.io.Dataset):
    def __init__(self, samples):
        self.samples = list(samples)

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index]


def loader(samples):
    return paddle.io.DataLoader(Samples(samples), batch_size=4)

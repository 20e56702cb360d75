"""A photograph, and a pretrained ResNet-18 that names what it shows. Needs the `examples` extra."""

import json
from pathlib import Path

from resnet18 import downloaded, normalised, resnet18
from skimage import data

import patta as tta


def cat():
    """Stefan van der Walt's cat (CC0), which scikit-image ships, as a batch of one."""
    return normalised(data.chelsea())[None]


def print_top_three(probabilities):
    config = json.loads(Path(downloaded("microsoft/resnet-50", "config.json")).read_bytes())
    for share, label in zip(*probabilities[0].topk(3)):
        print(f"  {share.item():6.1%}  {config['id2label'][str(label.item())]}")


if __name__ == "__main__":
    model = tta.accelerate(resnet18())
    crops = tta.aliases.ten_crop_transform(224, 224)
    print("Ten crops:")
    print_top_three(tta.ClassificationTTAWrapper(model, crops, activation="softmax")(cat()))

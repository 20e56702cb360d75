"""A pretrained ResNet-18 and its preprocessing, for the other examples and the benchmarks.

The weights are timm's `resnet18.a1_in1k`, 47 MB, which Hugging Face's client downloads once.
"""

import os

import cv2
import numpy as np
from safetensors.numpy import load_file

MEAN = np.float32([0.485, 0.456, 0.406])
STD = np.float32([0.229, 0.224, 0.225])


def downloaded(repository, name="model.safetensors"):
    # The client reads this on import. Without it, each download reports what is installed.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


def weights():
    """By their names in PyTorch."""
    return load_file(downloaded("timm/resnet18.a1_in1k"))


def resnet18():
    from patta.arrays.compat import paddle

    state = {
        name.replace("running_mean", "_mean").replace("running_var", "_variance"): value
        for name, value in weights().items()
        if not name.endswith("num_batches_tracked")
    }
    state["fc.weight"] = state["fc.weight"].T.copy()
    model = paddle.vision.models.resnet18()
    model.set_state_dict(state)
    model.eval()
    return model


def normalised(rgb, side=256):
    """The central square of an `[H, W, 3]` uint8 image, as `[3, side, side]` floats."""
    height, width = (round(length * side / min(rgb.shape[:2])) for length in rgb.shape[:2])
    rgb = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
    top, left = (height - side) // 2, (width - side) // 2
    square = rgb[top : top + side, left : left + side].astype("float32") / 255
    return np.ascontiguousarray(((square - MEAN) / STD).transpose(2, 0, 1))

"""Real architectures with seeded random weights. Run as a program, it saves one."""

import os
import sys
from unittest.mock import MagicMock

import numpy as np

from benchmarks import rivals
from patta.arrays.compat import paddle

CLASSES = 19


class PicoDet(paddle.nn.Layer):
    """With its boxes decoded and selected, as PaddleDetection exports it."""

    def __init__(self):
        super().__init__()
        checkout = os.environ["PPDET"]
        for part in ("", ".augmenters", ".augmentables.lines", ".augmentables.segmaps"):
            sys.modules["imgaug" + part] = MagicMock()  # Only its training data needs these.
        sys.modules["imgaug.augmentables"], np.sctypes = MagicMock(), {}
        rivals.provide_for_toolkits()
        sys.path.insert(0, checkout)
        from ppdet.core.workspace import create, load_config

        config = load_config(f"{checkout}/configs/picodet/picodet_s_320_coco_lcnet.yml")
        self.net = create(config.architecture)

    def forward(self, image, scale_factor):
        found = self.net({"image": image, "scale_factor": scale_factor})
        return found["bbox"], found["bbox_num"]


def _layer(name):
    if name == "PicoDet":
        return PicoDet()
    if name in ("MobileNetV3", "ResNet-50", "DenseNet-121", "MobileNetV2"):
        zoo = paddle.vision.models
        return {
            "MobileNetV3": zoo.mobilenet_v3_small,
            "ResNet-50": zoo.resnet50,
            "DenseNet-121": zoo.densenet121,
            "MobileNetV2": zoo.mobilenet_v2,
        }[name]()
    zoo = rivals.paddleseg_models()
    return {
        "PP-LiteSeg": lambda: zoo.PPLiteSeg(CLASSES, zoo.STDC1()),
        "SegFormer": lambda: zoo.SegFormer(CLASSES, zoo.MixVisionTransformer_B0(), 256),
        "TopFormer": lambda: zoo.TopFormer(CLASSES, zoo.TopTransformer_Base()),
        "OCRNet": lambda: zoo.OCRNet(CLASSES, zoo.HRNet_W18(), [0]),
        "BiSeNetV2": lambda: zoo.BiSeNetV2(CLASSES),
        "Fast-SCNN": lambda: zoo.FastSCNN(CLASSES),
        "U-Net": lambda: zoo.UNet(CLASSES),
    }[name]()


def _take_statistics(norm, inputs):
    norm._mean.set_value(inputs[0].mean([0, 2, 3]))
    norm._variance.set_value(inputs[0].var([0, 2, 3]) + 10 * inputs[0].square().mean())


def build(name):
    """The weights are kept in a file, so that both versions of Paddle have the same."""
    paddle.seed(0)
    layer, file = _layer(name), rivals.HOME / "models" / name / "weights.npz"
    layer.eval()
    if not file.exists():
        _calibrate(layer, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, **{key: value.numpy() for key, value in layer.state_dict().items()})
    assert layer.set_state_dict(dict(np.load(file))) == ([], [])
    return layer


def _calibrate(layer, name):
    """Show its batch norms some noise, as the outputs would otherwise fade to nothing."""
    norms = [x for x in layer.sublayers() if "BatchNorm" in type(x).__name__]
    hooks = [norm.register_forward_pre_hook(_take_statistics) for norm in norms]
    with paddle.no_grad():
        if name == "PicoDet":
            layer(paddle.randn([1, 3, 320, 320]), paddle.ones([1, 2]))
        else:
            layer(paddle.randn([2, 3, 64, 64]))
    for hook in hooks:
        hook.remove()


def save(name, prefix):
    spec = paddle.static.InputSpec
    specs = [spec([None, 3, None, None], name="image")]
    if name == "PicoDet":
        specs = [spec([None, 3, 320, 320], name="image"), spec([None, 2], name="scale_factor")]
    paddle.jit.save(build(name), prefix, specs)


if __name__ == "__main__":
    save(*sys.argv[1:])

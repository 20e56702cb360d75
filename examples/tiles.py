"""Run a model that was saved for 128 x 128 on a much larger image, with flips."""

import tempfile

import numpy as np
import paddle

import patta as tta

with tempfile.TemporaryDirectory() as folder:
    net = paddle.nn.Conv2D(3, 2, 3, padding=1)
    paddle.jit.save(net, f"{folder}/model", [paddle.static.InputSpec([None, 3, 128, 128])])
    model = tta.Tiled(tta.load_model(folder), tile=128, overlap=32)

image = np.random.default_rng(0).random((1, 3, 1000, 1500), "float32")
print("mask:", list(tta.SegmentationTTAWrapper(model, tta.aliases.flip_transform())(image).shape))

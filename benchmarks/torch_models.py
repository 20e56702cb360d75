"""The two benchmark models in PyTorch, as functions of the same weights."""

import numpy as np
import torch
from torch.nn import functional as F


def _load(path):
    return {name: torch.from_numpy(value) for name, value in np.load(path).items()}


def resnet18(path):
    w = _load(path)

    def conv(x, name, norm, stride=1):
        kernel = w[f"{name}.weight"]
        x = F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts))

    def forward(x):
        x = F.max_pool2d(conv(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for at in (f"layer{layer}.{block}" for layer in range(1, 5) for block in range(2)):
            shrinks = f"{at}.downsample.0.weight" in w
            y = conv(x, f"{at}.conv1", f"{at}.bn1", 2 if shrinks else 1).relu_()
            skip = conv(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if shrinks else x
            x = conv(y, f"{at}.conv2", f"{at}.bn2").add_(skip).relu_()
        return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])

    return forward


def camvid(path):
    w = _load(path)

    def block(x, index, stride=1, dilation=1):
        x = F.conv2d(x, w[f"conv2d_{index}.w_0"], None, stride, dilation, dilation)
        parts = ("w_1", "w_2", "w_0", "b_0")
        return F.batch_norm(x, *(w[f"batch_norm2d_{index}.{part}"] for part in parts)).relu_()

    def forward(x):
        fine = block(block(block(x, 0, 2), 1, 2), 2)
        coarse = block(block(block(fine, 3, 2), 4, 1, 2), 5, 1, 4)
        both = torch.cat([fine, F.interpolate(coarse, fine.shape[2:], mode="bilinear")], 1)
        logits = F.conv2d(block(both, 6), w["conv2d_7.w_0"], w["conv2d_7.b_0"])
        return F.interpolate(logits, x.shape[2:], mode="bilinear")

    return forward
